"""The tools as commands: their output, their exit codes and Ctrl-C."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest
import yaml
from support import cli, cli_process, echo_tests, eventually

from evalwright.formats.config_files import portable_yaml
from evalwright.tools import OPERATIONS


def prepare(root, spec, tests):
    (root / "tests.json").write_text(json.dumps(tests))
    for words in (
        ["save-agent", "bot", json.dumps(spec)],
        ["save-tests", "@tests.json", "--suite", "main"],
        ["link-tests", "bot", "--suite", "main"],
    ):
        done = cli(root, *words)
        assert done.returncode == 0, done.stderr


def test_the_loop_from_a_terminal(root, server):
    tests = echo_tests(3, wrong={1})
    tests[1] |= {"name": "[bold]one[/bold]", "input": "\x1b[2J\x9b", "vars": {"summary": "x", "next": 3}}
    prepare(root, server.model(), tests)

    started = cli(root.parent, "--root", "project", "start-run", "bot", "--seeds", "1", "2", "--json")
    run = json.loads(started.stdout)
    table = cli(root, "get-run", run["run_id"], "--only-failed", "--no-compact")

    assert (started.returncode, run["status"], run["summary"]["failed"]) == (0, "completed", 2)
    assert "pass rate 66.7%" in table.stdout and "[bold]one[/bold]" in table.stdout and "t2" not in table.stdout
    assert '"summary": "x"' in cli(root, "get-trial", run["results"][0]["trial_id"]).stdout
    assert "\x1b" not in table.stdout and "\x9b" not in table.stdout


def test_exit_codes(root, server):
    prepare(root, server.model(), [{"name": "t", "input": "x"}])
    unknown = cli(root, "get-run", "r_nope")
    assert (unknown.returncode, unknown.stdout) == (2, "") and "no run" in unknown.stderr
    assert cli(root, "start-run", "bot", "--bogus").returncode == 2
    assert cli(root, "start-run", "bot", "--dry-run").returncode == 0
    assert cli(root, "start-run", "bot").returncode == 3, "a run that graded nothing is no evidence"


@pytest.mark.slow
async def test_ctrl_c_stops_a_run_resumably_and_a_terminal_gets_a_progress_bar(root, server):
    server.hold_after(2)
    prepare(root, server.model(), echo_tests(5))
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    command = [sys.executable, "-m", "evalwright", "start-run", "bot", "--concurrency", "1", "--json"]
    screen = bytearray()

    def shown():
        with open(ours, "rb", buffering=0, closefd=False) as terminal:
            screen.extend(terminal.read() or b"")
        return b"2/5" in screen

    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        try:
            await eventually(shown)
        finally:
            process.send_signal(signal.SIGINT)
        run = json.loads(process.communicate(timeout=60)[0])
    server.release.set()

    assert (process.returncode, run["status"], run["summary"]["pending"]) == (3, "cancelled", 3)
    assert cli(root, "resume-run", run["run_id"]).returncode == 0


def test_every_tool_is_a_command(root):
    listing = cli(root, "--help").stdout
    assert all(name.replace("_", "-") in listing for name in OPERATIONS)
    assert "--max-cost-usd" in cli(root, "start-run", "--help").stdout


@pytest.mark.slow
def test_the_demo_finds_the_bug_and_checks_the_fix(root):
    done = cli_process(root, "demo")
    assert done.returncode == 0, done.stderr
    assert "refunds@1: 6 passed, 2 failed" in done.stdout and "refunds@2: 8 passed, 0 failed" in done.stdout
    assert "  contains: passed\n  tool_calls: passed\n  end_state: failed\n" in done.stdout
    assert done.stdout.count("  refunds: inserted") == 2
    assert "2 tests improved and 0 regressed.\nverdict: undecided" in done.stdout
    assert "verdict on refunds@1: fail" in done.stdout and done.stdout.endswith("verdict on refunds@2: pass\n")
    assert not list(root.iterdir())


async def test_yaml_holds_the_same_values_as_json(user):
    awkward = ["no", "1e3", "0o17", "2026-01-01", "~", "a: b\n c\n", "\x1b[2J", "é\u2028", 1e-07, None]
    await user.save_tests(tests=[{"name": "t", "input": "q", "vars": {"values": awkward}}])
    await user.python_agent()
    await user.run(tests=["t"])
    for words in (["get-run", "latest", "--no-compact"], ["get-run", "r_absent"], ["run", "--config", "absent.yaml"]):
        as_json = cli(user.root, *words, "--json")
        as_yaml = cli(user.root, *words, "--yaml")
        assert not as_yaml.stdout.startswith("{")
        assert (as_yaml.returncode, yaml.safe_load(as_yaml.stdout)) == (as_json.returncode, json.loads(as_json.stdout))
    assert "leave out --yaml" in cli(user.root, "follow", "--yaml").stderr


@pytest.mark.parametrize("text", ["1e3", "123e4567", "0o17"])
def test_yaml_quotes_a_text_that_version_1_2_would_read_as_a_number(text):
    assert portable_yaml([text]) == f'- "{text}"\n'
