"""Traces are graded as they arrive, and what comes late for them is counted once."""

import re
import time

import anyio
import pytest
from support.live_traffic import SAYS_OK, call, chat_attributes, judge, record, span, trace_id
from support.pages.browser import browser_page
from support.pages.viewer import served_in_thread
from support.store import query
from support.waiting import eventually

pytestmark = pytest.mark.slow

GATES = [{"name": "live", "min_pass_rate": 0.5}]
TOOL_CALL = {"type": "tool_call", "id": "c1", "name": "find_order", "arguments": {}}


def usage(tokens):
    return {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 1, "gen_ai.request.model": "gpt-4o"}


async def test_an_open_window_shows_its_results_and_passes_no_gate_even_with_the_monitor_down(monitor, user):
    monitor.configure(gates=GATES, gate="live")
    await monitor.start()
    monitor.send(span(1, attributes={"gen_ai.operation.name": "chat"}))
    await eventually(lambda: "nothing to score so far\n  Left out: 1 trace with model calls" in monitor.log)
    monitor.send(call(2), call(3, "no"))
    await eventually(lambda: "1 passed, 1 failed so far" in monitor.log)
    monitor.send(call(4))
    await monitor.reaches(passed=2, failed=1)

    run = await user.get_run(run_id="latest")
    assert (run["status"], run["summary"]["total"], run["summary"]["pass_rate"]) == ("running", 3, 0.666667)
    assert "still open" in run["warnings"][-1]
    [failed] = await user.all_rows(run["run_id"], only_failed=True)
    assert (await user.get_trial(trial_id=failed["trial_id"]))["transcript"]["output"] == "no"
    assert monitor.windows() == []

    monitor.stop()
    assert (await user.resume_run(run_id=run["run_id"], wait_s=30))["status"] == "completed"
    assert (await user.check_gate(run_id=run["run_id"], policy="live"))["verdict"] == "insufficient_evidence"
    assert (await user.list_runs(trend=True))["items"] == []

    await monitor.start()
    monitor.send(call(5))
    await monitor.reaches(passed=3, failed=1)
    [window] = monitor.drain()
    assert (window["run_id"], window["status"], window["verdict"]) == (run["run_id"], "completed", "pass")
    assert not any("still open" in warning for warning in window["warnings"])


async def test_a_trace_is_graded_only_once_it_is_quiet(monitor, server):
    monitor.configure(graders=[judge(server)], quiet="1s")
    await monitor.start()
    monitor.send(span(1), call(1, "a draft", number=2, parent=1))
    await anyio.sleep(0.4)
    monitor.send(call(1, "the answer", number=3, parent=1))
    await monitor.reaches(passed=1)
    [request] = server.requests
    assert "the answer" in str(request.body)


def early_and_late_spans(first, at_s):
    """Two requests' worth of spans. The second changes each trace of the first in another way."""

    def child(trace, answer, attributes, number):
        return call(first + trace, answer, attributes, number=number, parent=1, at_s=at_s + number)

    roots = [span(first + trace, at_s=at_s) for trace in range(1, 6)]
    early = [
        call(first, "ok", {"arm": "a"} | usage(1), at_s=at_s),
        *roots,
        child(1, "no", {"arm": "a"} | usage(10), 2),
        child(2, "ok", usage(100), 2),
        child(3, "ok", {"arm": "a"}, 2),
        child(4, "ok", {"arm": "a"}, 2),
    ]
    late = [
        # The first trace turns out to be a step of a tool loop, and is left out.
        call(first, TOOL_CALL, {"arm": "a"} | usage(1), at_s=at_s),
        child(1, "ok", usage(1_000), 3),
        span(first + 2, 3, parent=1, attributes={"arm": "b", "user.id": "u1"}, at_s=at_s),
        span(first + 3, 3, parent=1, attributes={"bought": True}, at_s=at_s),
        child(4, "ok", {"arm": "a"}, 2),
        span(first + 5, 2, parent=1, attributes=chat_attributes("no") | {"arm": "b", "user.id": "u1"}, at_s=at_s),
    ]
    return early, late


async def test_late_spans_give_the_run_that_prompt_ones_would_have(monitor, user, root):
    monitor.configure(arm="arm", cluster="user.id", outcomes={"bought": {"default": False}})
    at_s = time.time()
    await monitor.start()
    early, late = early_and_late_spans(0, at_s)
    monitor.send(*early)
    await monitor.reaches(passed=4, failed=1)
    monitor.send(*late)
    await eventually(lambda: query(root, "SELECT count(*) FROM trials WHERE attempt AND outcome = 3") == [(2,)])
    [revised] = monitor.drain()
    assert query(root, "SELECT count(*) FROM trials WHERE attempt") == [(2,)]

    await monitor.start()
    early, late = early_and_late_spans(10, at_s)
    monitor.send(*early, *late)
    [prompt] = monitor.drain()

    async def summaries(run_id):
        variants = (await user.get_run(run_id=run_id))["variants"]
        return {variant["name"]: variant["summary"] for variant in variants}

    wanted = await summaries(prompt["run_id"])
    assert {arm: (summary["passed"], summary["total"]) for arm, summary in wanted.items()} == {"a": (3, 3), "b": (1, 2)}
    assert await summaries(revised["run_id"]) == wanted
    assert revised["warnings"] == prompt["warnings"]

    rescored = await user.rescore(run_id=revised["run_id"], wait_s=30)
    assert await summaries(rescored["run_id"]) == wanted
    await user.export(run_id=revised["run_id"], format="jsonl", path="window.jsonl")
    imported = await user.import_run(path="window.jsonl", agent="bot", wait_s=30)
    assert await summaries(imported["run_id"]) == wanted
    tests = await user.list_tests(suite="live-shop")
    assert f"live-shop/{trace_id(0)}" not in {test["name"] for test in tests["items"]}
    assert query(root, "PRAGMA foreign_key_check") == []


async def test_a_judge_is_asked_again_only_if_its_question_has_changed(monitor, server, root):
    monitor.configure(graders=[judge(server), SAYS_OK], cluster="user.id")
    await monitor.start()
    monitor.send(span(1), call(1, number=2, parent=1), span(2), call(2, "no", number=2, parent=1))
    await monitor.reaches(passed=1, failed=1)
    monitor.send(span(1, 3, parent=1, attributes={"user.id": "u1"}), call(2, number=3, parent=1))
    await monitor.reaches(passed=2)
    assert query(root, "SELECT attempt FROM trials") == [(1,), (1,)]
    assert len(server.requests) == 3


async def test_a_batch_that_was_stored_just_before_a_kill_is_not_stored_twice(monitor, server, root):
    monitor.configure(graders=[judge(server)])
    dies = "import os; from evalwright.storage.monitor import spool; spool.mark_read = lambda *_: os._exit(9)"
    await monitor.start(prelude=dies)
    monitor.send(call(1), call(2))
    await eventually(lambda: monitor.process.poll() == 9)
    assert monitor.counts() == {"pending": 2}
    [window] = monitor.drain()
    assert (window["counts"], window.get("warnings")) == ({"passed": 2}, None)
    assert (len(server.requests), query(root, "SELECT count(*) FROM transcripts")) == (2, [(2,)])


async def test_a_cancelled_window_keeps_its_later_traces_pending(monitor, user):
    monitor.configure(gates=GATES, gate="live")
    await monitor.start()
    monitor.send(call(1))
    await monitor.reaches(passed=1)
    assert (await user.cancel_run(run_id="latest"))["status"] == "cancelled"
    monitor.send(call(2))
    await monitor.reaches(passed=1, pending=1)
    [window] = monitor.drain(code=3)
    assert (window["status"], window["counts"]) == ("cancelled", {"passed": 1, "pending": 1})


async def test_an_outcome_counts_after_its_window_has_closed(monitor, user):
    monitor.configure(arm="arm", outcomes={"bought": {"default": False}})
    first_sent = [call(number, "ok", {"arm": "ab"[number // 4], "bought": False}) for number in range(8)]
    await monitor.start()
    monitor.send(*first_sent)
    run = monitor.drain()[0]["run_id"]

    await monitor.start()
    monitor.send_logs(*(record(number, attributes={"bought": True}) for number in (0, 4, 5, 6)))
    [only_outcomes] = monitor.drain()
    assert "run_id" not in only_outcomes and "warnings" not in only_outcomes

    # What is sent again is older than the outcomes, and must not undo them.
    await monitor.start()
    monitor.send(*first_sent)
    assert "came for 8 traces that an earlier window had scored" in monitor.drain()[0]["warnings"][0]

    compared = await user.compare_runs(
        baseline=f"{run}/a", candidate=f"{run}/b", paired=False, metric="imported_scores.bought"
    )
    assert compared["delta"] == 0.5
    assert sum("came after the window had closed" in warning for warning in compared["warnings"]) == 1
    variants = (await user.get_run(run_id=run))["variants"]
    assert [variant["summary"]["scores"]["imported_scores.bought"]["mean"] for variant in variants] == [0.25, 0.75]


async def test_the_viewer_follows_an_open_window_as_it_gains_traces_and_arms(monitor, root):
    from playwright.async_api import expect

    monitor.configure(arm="arm")
    await monitor.start()
    monitor.send(call(1), arm="first")
    with served_in_thread(root) as address:
        async with browser_page() as page:
            await page.goto(address)
            await page.get_by_role("link", name=re.compile("^shop ")).click()
            await expect(page.locator(".live")).to_have_text("1running")
            monitor.send(call(2, "no"), arm="first")
            await expect(page.locator("#verdict")).to_contain_text("1 passed, 1 failed")
            await expect(page.locator("a.trial").first).to_contain_text("failed")
            monitor.send(call(3), arm="second")
            await expect(page.locator(".live")).to_have_text("3running")
            await expect(page.locator("main")).to_contain_text("second")
            await expect(page.locator("main")).to_contain_text("This window is still open")
