"""The generated command reference has every command, and every flag that the parser takes."""

import argparse
import re

from support import REPO

from evalwright.cli.main import command_parsers

PAGE = (REPO / "docs/reference/commands.md").read_text()


def section(heading):
    return PAGE.partition(f"# {heading}\n")[2].partition("\n#")[0]


def test_each_command_has_the_flags_that_its_help_shows():
    for name, parser in command_parsers().items():
        text = section(name)
        assert text, name
        if "none of the [shared flags]" not in text:
            text += section("Shared flags")
        if "[executor flags]" in text:
            text += section("Executor flags")
        written = set(re.findall(r"`--(?:\[no-\])?([\w-]+)", text))
        shown = [action for action in parser._actions if action.option_strings and action.help != argparse.SUPPRESS]
        assert written == {action.option_strings[0].lstrip("-") for action in shown} - {"h"}, name


def test_every_row_has_a_meaning():
    assert re.findall(r"^\| `.*\|  \|$", PAGE, re.M) == []
