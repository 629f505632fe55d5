"""`evalwright follow` and `--follow`."""

import json
import signal
import threading
from contextlib import contextmanager
from tempfile import TemporaryFile

import pytest
from support import Raw, chat, cli, echo_tests, eventually, planned
from support.agents import CENT, model_bot
from support.capture import PLAIN_PYTHON, captured
from support.claude_code import INIT, fake_claude, reply, result
from support.processes.forks import Forked
from support.servers.anthropic_api import anthropic_reply, claude_env, messages_text, tool_use
from support.servers.provider import steps

from evalwright.engine.execute.capture_guard import GREETING

pytestmark = pytest.mark.slow

KEY = "sk-follow-0123456789abcdef"
ONE_TOOL = ["model_call", "tool_call", "tool_result", "model_call"]


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def types(events, test):
    return [event["type"] for event in events if event.get("test") == test]


def feeds(root):
    return list((root / ".evalwright" / "evalwright.db-run").glob("*.feed"))


@contextmanager
def started(root, *words):
    """A command that goes on in the background, and the file of its output."""
    path = root / "followed.txt"
    with TemporaryFile() as stdin, path.open("w") as stdout:
        process = Forked(words, cwd=root, stdin=stdin, stdout=stdout, stderr=stdout)
    try:
        yield process, path
    finally:
        process.send_signal(signal.SIGKILL)


async def test_another_process_sees_calls_in_flight_without_secrets_or_held_out_tests(user, root, server, monkeypatch):
    monkeypatch.setenv("BOT_LOGIN", KEY)
    results = [{"tool": "find", "output": f"order of {KEY} " + "x" * 5_000}]
    tests = [
        {"name": "open", "input": "visible", "tool_results": results},
        {"name": "HIDDEN", "input": "HIDDEN", "tool_results": [{"tool": "find", "output": "HIDDEN"}], "holdout": True},
    ]
    await model_bot(user, server, tests, tools=[{"name": "find"}], api_key_env="BOT_LOGIN", price=CENT)
    attached = threading.Event()

    def script(request):
        is_first = len(request.body["messages"]) == 1
        (attached if is_first else server.release).wait(60)
        return planned(("find", {"key": KEY}))(request)

    server.script = script
    run = await user.start_run(agent="bot")
    with started(root, "follow", "--json") as (process, output):
        await eventually(lambda: feeds(root) and "run_started" in output.read_text())
        # The driver removes a dead follower's feed, which shows that it has looked since the live one came.
        (dead := feeds(root)[0].with_name("all.dead.feed")).touch()
        await eventually(lambda: not dead.exists())
        attached.set()
        await eventually(lambda: "tool_result" in output.read_text())
        assert (await user.get_run(run_id=run["run_id"]))["summary"]["pending"] == 2
        assert KEY not in feeds(root)[0].read_text()
        server.release.set()
        await eventually(lambda: process.poll() is not None)

    text = output.read_text()
    events = lines(text)
    assert [event["type"] for event in events] == ["run_started", *ONE_TOOL, "ungraded", "run_completed", "reply"]
    _, model_call, tool_call, tool_result, *_ = events
    assert (model_call["model"], model_call["prompt_tokens"], model_call["cost_usd"]) == ("served-model-001", 10, 0.01)
    assert (tool_call["tool"], tool_call["arguments"]) == ("find", {"key": "${BOT_LOGIN}"})
    assert tool_result["output"].startswith("order of ${BOT_LOGIN} x") and len(tool_result["output"]) < 2_100
    assert KEY not in text and "HIDDEN" not in text and not feeds(root)


async def test_the_flag_shows_every_call_of_captured_apps_and_claude_code_in_a_detached_batch(user, root, provider):
    provider.script = steps(("find_order", {"id": 7}))
    await user.save_agent(name="app", spec=captured(user, provider, PLAIN_PYTHON))
    await user.linked([{"name": "of-app", "input": "Find 7."}], agent="app", suite="app")
    read = tool_use("Read", file_path="a")
    answer = {
        "type": "user",
        "message": {"content": [{"type": "tool_result", "tool_use_id": read["id"], "content": "A"}]},
    }
    start = {"type": "message_start", "message": {"id": "m2", "model": "m", "usage": {"input_tokens": 10}}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}}
    first, last = ({"type": "stream_event", "event": event} for event in (start, end))
    spec = fake_claude(root, INIT, reply(read), answer, first, reply("done", id="m2"), last, result())
    await user.save_agent(name="claude", spec=spec | {"price": CENT})
    await user.linked([{"name": "of-claude", "input": "Read a."}], agent="claude", suite="claude")

    events = lines(cli(root, "start-batch", "--detach", "--follow", "--json").stdout)
    assert types(events, "of-app") == types(events, "of-claude") == [*ONE_TOOL, "ungraded"]
    for test, output, costs in (("of-app", 'find_order: {"id": 7}', [0.01, 0.01]), ("of-claude", "A", [None, 0.01])):
        own = [event for event in events if event.get("test") == test]
        assert (own[2]["output"], [own[0].get("cost_usd"), own[3]["cost_usd"]]) == (output, costs)
    assert [row["status"] for row in events[-1]["runs"]] == ["completed"] * 2


async def test_people_get_a_line_for_each_event_and_a_resume_starts_from_there(user, root, server):
    await model_bot(user, server, echo_tests(1), price=CENT)
    server.replies(Raw(401, "no\n\x1b[31mentry"), chat("q0"))
    first = cli(root, "start-run", "bot", "--follow")
    resumed = cli(root, "resume-run", "latest", "--retry-errors", "--follow")
    replayed = cli(root, "follow", "latest", "--after-event", "1")

    def shown(done):
        return [line.split()[2] for line in done.stdout.partition("run id:")[0].splitlines()]

    assert shown(first) == ["run_started", "model_call", "errored", "run_completed"] and "\x1b" not in first.stdout
    assert shown(resumed) == ["run_resumed", "model_call", "passed", "run_completed"]
    assert "t0  served-model-001, 10 tokens in, 5 out, $0.01" in resumed.stdout
    assert shown(replayed) == ["errored", "run_completed", "run_resumed", "passed", "run_completed"]
    assert (first.returncode, resumed.returncode, replayed.returncode) == (3, 0, 0)
    assert cli(root, "follow", "r_absent").returncode == 2


async def test_a_long_run_is_shown_once_and_in_order_and_then_meets_its_gate(user, root, server):
    config = {
        "agents": [{"name": "bot", **server.model()}],
        "suites": [{"name": "main", "tests": echo_tests(11, wrong={0})}],
        "links": {"bot": ["main"]},
        "gates": [{"name": "release", "min_pass_rate": 1}],
    }
    user.write("evalwright.yaml", json.dumps(config))
    done = cli(root, "run", "--repetitions", "25", "--detach", "--follow", "--json")
    live = lines(done.stdout)
    by_trial = {}
    for event in live[1:-2]:
        by_trial.setdefault(event["trial_id"], []).append(event["type"])
    assert len(by_trial) == 275 and set(map(tuple, by_trial.values())) == {
        ("model_call", "passed"),
        ("model_call", "failed"),
    }
    assert done.returncode == live[-1]["exit_code"] == 1
    stored = lines(cli(root, "follow", "--json").stdout)[:-1]
    assert stored == [event for event in live if "number" in event]
    assert [event["number"] for event in stored] == list(range(1, 278))


async def test_the_real_claude_code_shows_each_call_once_with_live_or_mocked_tools(user, root, server, tmp_path):
    env = claude_env(server, tmp_path / "home")
    server.script = lambda request: (
        anthropic_reply("OK")
        if "tool_result" in messages_text(request) or GREETING in messages_text(request)
        else anthropic_reply(tool_use("Bash", command="echo ran"))
    )
    spec = {"kind": "claude_code", "model": "claude-sonnet-4-5", "allowed_tools": ["Bash"]}
    await user.save_agent(name="plain", spec=spec)
    await user.linked([{"name": "live", "input": "Go."}], agent="plain", suite="live")
    await user.save_agent(name="captured", spec=spec | {"capture": True})
    mocked = {"name": "mocked", "input": "Go.", "tool_results": [{"tool": "Bash", "output": "canned"}]}
    await user.linked([mocked], agent="captured", suite="mocked")

    events = lines(cli(root, "start-batch", "--follow", "--json", env=env).stdout)
    outputs = {event["test"]: event["output"] for event in events if event["type"] == "tool_result"}
    assert outputs == {"live": "ran", "mocked": "canned"}
    assert sorted(types(events, "live")) == sorted([*ONE_TOOL, "ungraded"])
    # A call before these shows that the app's calls reach the gateway.
    assert types(events, "mocked") == ["model_call", *ONE_TOOL, "ungraded"]
    assert all(event["cost_usd"] > 0 for event in events if event["type"] == "model_call")
