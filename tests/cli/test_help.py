"""`evalwright --help`."""

import argparse

from evalwright.cli import command_list, main


def test_every_command_is_listed_once_under_its_job_in_whole_sentences():
    parser = main._parser([])
    [commands] = [action.choices for action in parser._actions if action.nargs == argparse.PARSER]
    listed = [name for summaries in command_list.GROUPS.values() for name in summaries]
    assert sorted(listed) == sorted(commands), "give each command a line in cli/command_list.py"

    shown = parser.format_help()
    assert "Compare and release:\n  compare-runs" in shown
    for summary in command_list.SUMMARIES.values():
        assert f"  {summary}\n" in shown
        assert summary.endswith(".") and len(summary) <= command_list.SUMMARY_CHARS
