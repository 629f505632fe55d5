"""Which traces become which trials, and what can be done with a window's run."""

import json
import time

import anyio
import pytest
from support.live_traffic import call, record, span, trace_id
from support.processes.command_line import cli
from support.store import query
from support.waiting import eventually

pytestmark = pytest.mark.slow

TOOL_CALL = {"type": "tool_call", "id": "c1", "name": "find_order", "arguments": {}}
NO_MESSAGES = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 5}


async def outcomes(user, window):
    """The outcome of each trace, by its number."""
    numbers = {f"live-shop/{trace_id(number)}": number for number in range(100)}
    return {numbers[row["test"]]: row["outcome"] for row in await user.all_rows(window["run_id"])}


async def test_only_a_wrong_answer_is_a_failure(monitor, user):
    monitor.configure(match={"region": "eu"})
    await monitor.start()
    monitor.send(
        call(1),
        call(2, "no"),
        span(3, attributes=NO_MESSAGES),
        span(4),
        call(5, TOOL_CALL),
        call(6, attributes={"gen_ai.input.messages": '[{"role": "us'}),
        call(7, TOOL_CALL, number=2, parent=1),
        call(8, number=2, parent=1),
        span(9, attributes=NO_MESSAGES),
        call(10, number=2, parent=1),
        region="eu",
    )
    monitor.send(call(11, "no"), region="us")
    monitor.send(span(10), call(1), region="eu")
    messages = [
        record(9, event="gen_ai.user.message", body={"content": "Hi"}),
        record(9, event="gen_ai.choice", body={"index": 0, "message": {"content": "ok"}}),
    ]
    monitor.send_logs(*messages)
    monitor.send_logs(*messages)
    [window] = monitor.drain()
    assert await outcomes(user, window) == {
        **dict.fromkeys([1, 8, 9, 10], "passed"),
        2: "failed",
        7: "errored",
    }
    warnings = " ".join((await user.get_run(run_id=window["run_id"]))["warnings"])
    for text in (
        "1 trace with model calls but no messages. Instrumentations record messages only if you turn that on",
        "1 trace with no model call",
        "1 trace that the rule's match does not fit",
        "1 trace of one model call that ends in tool calls",
        f"trace {trace_id(6)}: span 0000000000000001: gen_ai.input.messages: is not JSON",
        "The root span of 2 traces did not come",
    ):
        assert text in warnings


async def test_a_window_without_messages_makes_no_run_and_says_why(monitor, user):
    monitor.configure(gates=[{"name": "live", "min_pass_rate": 0.9}], gate="live")
    await monitor.start()
    monitor.send(span(1, attributes=NO_MESSAGES))
    monitor.stop()
    done = monitor.command("--drain")
    assert "nothing to score" in done.stdout and "CAPTURE_MESSAGE_CONTENT" in done.stdout
    assert done.returncode == 3
    assert (await user.list_runs())["total"] == 0


async def test_windows_follow_the_monitors_clock_and_take_each_trace_once(monitor, user):
    monitor.configure(window="1s", grace="0s")
    await monitor.start()
    skewed = [call(1, at_s=time.time() - 10**7), call(2, "no", at_s=time.time() + 10**7)]
    monitor.send(*skewed, *(call(number) for number in range(10, 20)), call(3, number=2, parent=1))
    [first] = await eventually(monitor.windows)
    assert first["counts"] == {"passed": 11, "failed": 1}

    monitor.stop()
    await monitor.start()
    monitor.send(*skewed, span(3))
    await eventually(lambda: len(monitor.windows()) == 2)
    second = monitor.windows()[1]
    assert await outcomes(user, second) == {3: "passed"}
    assert "came for 2 traces that an earlier window had scored" in second["warnings"][0]

    trend = await user.list_runs(trend=True)
    assert [(row["run_id"], row["total"]) for row in trend["items"]] == [(second["run_id"], 1), (first["run_id"], 12)]
    assert "tests_changed" not in trend["items"][0]
    [failed] = await user.all_rows(first["run_id"], only_failed=True)
    assert failed["trial_id"] in json.dumps(await user.list_failures(run_id=first["run_id"]))
    label = {"verdict": "pass", "source": "model", "why": "Fair.", "by": "tester"}
    await user.correct(corrections=[{"trial_id": failed["trial_id"], **label}])
    assert (await user.rescore(run_id=first["run_id"], wait_s=30))["summary"]["passed"] == 12
    assert (await user.list_runs(trend=True))["total"] == 2
    await user.promote(run_id=first["run_id"], trials=[failed["trial_id"]], suite="kept")
    assert (await user.list_tests(suite="kept"))["total"] == 1


async def test_a_window_waits_for_late_spans_after_a_restart_too(monitor):
    monitor.configure(window="1s", grace="2s")
    await monitor.start()
    monitor.send(span(1))
    monitor.stop()
    await anyio.sleep(3)
    await monitor.start()
    await anyio.sleep(0.3)
    monitor.send(call(1, number=2, parent=1))
    [window] = await eventually(monitor.windows)
    assert window["counts"] == {"passed": 1}


async def test_arms_compare_on_graders_and_on_outcomes_that_come_later(monitor, user, root):
    monitor.configure(arm="arm", outcomes={"bought": {"default": False}, "wait_s": {"lower_is_better": True}})
    await monitor.start()
    crash = {"status": {"code": 2, "message": "boom"}}
    monitor.send_logs(
        *(record(number, attributes={"bought": True}, at_s=time.time() + 60) for number in range(100, 130))
    )
    monitor.send(
        *(call(number, "ok" if number < 20 else "no", {"wait_s": 9 + number % 2}) for number in range(50)), arm="A"
    )
    monitor.send(*(call(number, "ok", {"bought": False, "wait_s": 2.5}) for number in range(100, 140)), arm="B")
    agent = {"gen_ai.operation.name": "invoke_agent"}
    monitor.send(*(call(number, "ok", agent, **crash) for number in range(140, 150)), arm="B")
    monitor.send(*(span(number, 2, parent=1, attributes={"bought": 1}) for number in range(10)))
    monitor.send(call(200))
    [window] = monitor.drain()
    assert "The mean of wait_s leaves out 11 traces" in window["warnings"][0]

    run = window["run_id"]
    sides = {"baseline": f"{run}/a", "candidate": f"{run}/b", "paired": False}
    graded = await user.compare_runs(**sides)
    assert (graded["verdict"], graded["delta"]) == ("better", 0.4)
    # The ten that crashed bought nothing. Left out, they would make it 30 of 40.
    bought = await user.compare_runs(**sides, metric="imported_scores.bought")
    assert (bought["verdict"], bought["delta"], bought["candidate"]["tests"]) == ("better", 0.4, 50)
    waited = await user.compare_runs(**sides, metric="imported_scores.wait_s")
    assert (waited["verdict"], waited["delta"]) == ("better", -7)
    assert sum("leaves out 11 traces" in warning for warning in waited["warnings"]) == 1
    assert cli(root, "compare-runs", f"{run}/a", f"{run}/b", "--no-paired").returncode == 0
    assert "boom" in json.dumps(await user.list_failures(run_id=f"{run}/b"))
    trend = await user.list_runs(trend=True)
    assert {row["variant"]: row["total"] for row in trend["items"]} == {"a": 50, "b": 50, "unassigned": 1}


async def test_the_traces_of_one_user_count_as_one_unit(monitor, user):
    monitor.configure(graders=[], arm="arm", cluster="user.id", outcomes={"bought": {}})
    await monitor.start()
    for arm, first in (("a", 0), ("b", 100)):
        calls = [call(first + n, "ok", {"user.id": f"{arm}{n % 2}", "bought": arm == "b"}) for n in range(30)]
        monitor.send(*calls, arm=arm)
    run = monitor.drain()[0]["run_id"]
    reply = await user.compare_runs(
        baseline=f"{run}/a", candidate=f"{run}/b", paired=False, metric="imported_scores.bought"
    )
    assert (reply["verdict"], reply["delta"]) == ("undecided", 1)


def after_tools(trace, tool):
    """The last call of a tool loop that has no span around it."""
    sent = [
        {"role": "user", "parts": [{"type": "text", "content": "Where is my order?"}]},
        {"role": "assistant", "parts": [TOOL_CALL | {"name": tool}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "done"}]},
    ]
    return call(trace, attributes={"gen_ai.input.messages": json.dumps(sent)})


async def test_a_loop_without_a_span_counts_once_and_is_graded_on_all_its_calls(monitor, user):
    monitor.configure(graders=[{"type": "tool_calls", "forbidden": ["delete_order"]}])
    await monitor.start()
    monitor.send(call(1, TOOL_CALL), after_tools(2, "find_order"))
    monitor.send(call(3, TOOL_CALL | {"name": "delete_order"}), after_tools(4, "delete_order"))
    monitor.send(call(5, TOOL_CALL), span(6, attributes={"gen_ai.operation.name": "execute_tool"}))
    [window] = monitor.drain()
    assert await outcomes(user, window) == {2: "passed", 4: "failed"}
    warnings = " ".join(window["warnings"])
    assert "About 1 trace asked for tools, and no later call" in warnings
    assert "no messages" not in warnings


async def test_a_request_that_ends_in_an_error_never_passes(monitor, user):
    monitor.configure()
    await monitor.start()
    error = {"status": {"code": 2, "message": "KeyError: 'total'"}}
    monitor.send(span(1, **error), call(1, number=2, parent=1))
    monitor.send(span(2), call(2, number=2, parent=1), span(2, number=3, parent=1, **error))
    monitor.send(span(3, **error))
    [window] = monitor.drain()
    assert await outcomes(user, window) == {1: "failed", 2: "passed"}
    assert "1 trace that ended in an error with no messages" in window["warnings"][0]


async def test_a_prune_removes_the_tests_of_its_windows_but_for_those_in_use(monitor, user, root):
    monitor.configure()
    await monitor.start()
    monitor.send(call(1, "no"), call(2), call(3), call(4))
    [old] = monitor.drain()
    await user.promote(run_id=old["run_id"], suite="kept")
    await user.python_agent(name="fixed")
    await user.run(agent="fixed", tests=[f"live-shop/{trace_id(2)}"])
    await monitor.start()
    monitor.send(call(5))
    monitor.drain()

    pruned = cli(root, "prune", "--keep", "2", "--json")
    assert json.loads(pruned.stdout)["removed"]["tests"] == 2
    left = await user.list_tests(suite="live-shop")
    assert {test["name"] for test in left["items"]} == {f"live-shop/{trace_id(number)}" for number in (1, 2, 5)}
    assert query(root, "SELECT count(*) FROM seen_records") == [(3,)]
    assert query(root, "PRAGMA foreign_key_check") == []
    assert (await user.run(agent="fixed", suites=["kept"]))["summary"]["failed"] == 1


async def test_a_window_takes_only_so_many_arms_and_a_full_one_leaves_the_rest_to_another(monitor):
    monitor.configure(arm="arm", grace="0s")
    await monitor.start(prelude="from evalwright.engine.monitor import scorer; scorer.MAX_WINDOW_TRACES = 52")
    monitor.send(*(call(number, "ok", {"arm": number}) for number in range(60)))
    [window] = await eventually(monitor.windows)
    assert window["counts"] == {"passed": 50}
    assert "2 traces of arms beyond the first 50" in window["warnings"][0]
    assert "closed early" in window["warnings"][1]
    [rest] = monitor.drain()
    assert (rest["counts"], rest["start"]) == ({"passed": 8}, window["end"])
