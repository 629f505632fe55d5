"""The generated field reference has every field that `describe` shows, each with a type and a description."""

import re

import pytest
from support import REPO

from evalwright.agents import AGENTS
from evalwright.graders import GRADERS
from evalwright.tools.schemas import schema_of

PAGE = (REPO / "docs/reference/fields.md").read_text()


def rows(heading):
    section = PAGE.partition(f"# {heading}\n")[2].partition("\n#")[0]
    return dict(re.findall(r"^\| `(\w+)` \| (.*) \|$", section, re.M))


@pytest.mark.parametrize(("noun", "members"), [("agent", AGENTS), ("grader", GRADERS)])
def test_the_shared_table_and_each_ones_own_have_all_its_fields(noun, members):
    for name, model in members.items():
        listed = rows(f"{noun.title()}s") | rows(f"`{name}` {noun}")
        assert listed.keys() == schema_of(model)["properties"].keys(), name


def test_every_field_has_a_description():
    assert re.findall(r"^\| `\w+` .*\|  \|$", PAGE, re.M) == []


def test_a_row_has_the_type_the_limits_and_the_default():
    assert rows("`similarity` grader")["threshold"].startswith("number > 0 and ≤ 1 | `0.8` | ")
    assert rows("`command` agent")["capture"].startswith("boolean or [Capture](#capture) | `false` | ")
    assert rows("Simulated user")["goal"].startswith("string | required | ")
