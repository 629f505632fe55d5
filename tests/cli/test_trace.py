"""`evalwright trace`, against a stand-in for Claude Code."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import cli, cli_process, counts, eventually
from support.claude_code import INIT, fake_claude, reply, result

from evalwright.cli.tracing.claude_args import ClaudeArguments


@pytest.mark.parametrize(
    ("words", "prompt", "converted"),
    [
        ("-p --model sonnet hi", "hi", True),
        ("--allowedTools Read Edit --verbose hi", "hi", True),
        ("--allowedTools=Read hi --output-format=json", "hi", True),
        ("--resume --no-chrome hi --output-format json --verbose", "hi", False),
        ("--system-prompt --verbose --output-format json -- --hi", "--hi", True),
        ("--output-format stream-json --add-dir a b", None, False),
    ],
)
def test_trace_finds_the_prompt_among_the_arguments(words, prompt, converted):
    arguments = ClaudeArguments.read(words.split())
    assert (arguments.prompt, arguments.converted) == (prompt, converted)


async def test_trace_stores_a_run_that_the_saved_test_grades(user):
    fake_claude(user.root, INIT, reply("Paris"), result("Paris"), then="echo note >&2")
    key = "sk-0123456789abcdefghij"
    test = {"name": "traces/capital", "input": "Capital?\n${MY_KEY}", "expected": "Paris"}
    await user.save_tests(tests=[test | {"graders": [{"type": "equals"}]}])
    words = ("trace", "--program", "./claude", "--test", "capital", "--", "Capital?")
    done = cli_process(user.root, *words, input=key, env=os.environ | {"MY_KEY": key})
    assert (done.returncode, done.stdout, done.stderr) == (0, "Paris\n", "note\n")
    assert (user.root / "stdin").read_text() == key
    [row] = (await user.list_runs(agent="claude-code", type="import"))["items"]
    run = await user.get_run(run_id=row["run_id"])
    assert (counts(run), run["summary"]["cost_usd"]) == ({"passed": 1}, 0.25)


def test_trace_passes_everything_through_when_it_cannot_store(root):
    fake_claude(root, INIT, result("Paris"), then="echo note >&2; exit 7")
    (root / "not-a-store").write_text("text " * 100)
    words = ("trace", "--program", "./claude", "--db", "not-a-store")
    done = cli(root, *words, "--", "hi", input="")
    assert (done.returncode, done.stdout, done.stderr) == (7, "Paris\n", "note\n")
    assert "was not stored" in cli(root, *words, "--report", "--", "hi", input="").stderr


async def test_trace_passes_a_signal_on_and_does_not_blame_the_agent(user):
    fake_claude(user.root, INIT, reply("hm"), then="touch started; exec sleep 60")
    command = [sys.executable, "-m", "evalwright", "trace", "--program", "./claude", "--", "hi"]
    with subprocess.Popen(command, cwd=user.root, stdin=subprocess.DEVNULL) as trace:
        await eventually((user.root / "started").exists)
        trace.terminate()
        assert trace.wait(60) == -signal.SIGTERM
    [row] = (await user.list_runs())["items"]
    assert counts(await user.get_run(run_id=row["run_id"])) == {"errored": 1}


def test_trace_writes_its_raw_logs_with_secrets_masked(root):
    key = "sk-0123456789abcdefghij"
    fake_claude(root, INIT, reply(key), result("Paris"), then="echo note >&2; exit 7")
    words = ("trace", "--program", "./claude", "--log-dir")
    done = cli(root, *words, "logs", "--", "Capital?", input=f"Use {key}", env=os.environ | {"MY_KEY": key})
    assert (done.returncode, done.stdout, done.stderr) == (7, "Paris\n", "note\n")
    [folder] = (root / "logs").iterdir()
    logs = {file.name: file.read_text() for file in folder.iterdir()}
    assert logs["stdout.jsonl"] == (root / "stream").read_text().replace(key, "${MY_KEY}")
    assert (logs["stdin.txt"], logs["stderr.txt"]) == ("Use ${MY_KEY}", "note\n")
    run_id = json.loads(cli(root, "get-run", "latest", "--json").stdout)["run_id"]
    assert json.loads(logs["call.json"]) == {"arguments": ["Capital?"], "exit_code": 7, "run_id": run_id}

    blocked = cli(root, *words, "stream", "--report", "--", "Capital?")
    assert (blocked.returncode, blocked.stdout) == (7, "Paris\n")
    assert "stored as r_" in blocked.stderr and "the logs were not written" in blocked.stderr
