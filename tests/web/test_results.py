"""The viewer's results: each figure is the tool's, and the server finds the trials that a filter names."""

import json

import pytest
from support import Raw, echo_tests
from support.pages.viewer import PERSON, viewer

from evalwright.web import details

pytestmark = pytest.mark.slow

AGENT = """
BROKEN = {broken}

def answer(case):
    text = case["input"]
    tool = "find_order" if text == "q3" else "look_up"
    call = {{"tool": tool, "arguments": {{"city": "Zürich " + text}}, "output": "ok"}}
    response = "no idea" if text in BROKEN or " " in text else text
    return {{"response": response, "tool_calls": [call], "metrics": {{"cost": 0.01}}}}
"""


async def two_versions(user):
    """The ids of two runs of nine tests. The second breaks t1 and t2, and mends t0. One test is held out."""
    tests = [test | {"tags": ["odd" if n % 2 else "even"]} for n, test in enumerate(echo_tests(8))]
    tests[4] = {key: value for key, value in tests[4].items() if key != "input"} | {
        "messages": [{"role": "system", "content": "Wombats rule."}, {"role": "user", "content": "q4"}]
    }
    tests.append(tests[0] | {"name": "sealed", "input": "hidden words", "expected": "hidden words", "holdout": True})
    await user.python_agent(AGENT.format(broken=["q0"]))
    await user.linked(tests)
    old = await user.run()
    await user.python_agent(AGENT.format(broken=["q1", "q2"]))
    return old["run_id"], (await user.run())["run_id"]


async def test_each_figure_is_the_tools(user):
    old, new = await two_versions(user)
    async with viewer(user.root) as ask:
        home = await ask("home")
        listed = await user.list_runs()
        assert all(item.items() <= row.items() for row, item in zip(home["items"], listed["items"], strict=True))
        assert await ask("trend", agent="bot") == await user.list_runs(agent="bot", trend=True)
        run = await user.get_run(run_id=new, breakdown=True)
        assert (await ask("status", run=new))["summary"] == run["summary"]

        overview = await ask("overview", run=new, baseline=old)
        details = await ask("details", run=new, baseline=old)
    summaries = [column["summary"] for column in overview["columns"]]
    assert summaries == [run["summary"], (await user.get_run(run_id=old))["summary"]]
    assert (details["by_grader"], details["by_tag"]) == (run["by_grader"], run["by_tag"])
    compared = await user.compare_runs(baseline=old, candidate=new, limit=100)
    changes = compared.pop("changes")
    assert {key: overview["comparisons"][0][key] for key in compared} == compared
    assert [{key: row[key] for key in changes[0]} for row in details["changes"][0]] == changes
    clusters = (await user.list_failures(run_id=new))["clusters"]
    assert [(row["id"], row["tests"]) for row in details["clusters"]] == [
        (row["cluster"], row["tests"]) for row in clusters
    ]


async def test_filters_and_searches(user):
    old, new = await two_versions(user)
    label = {"trial_id": f"t_{new[2:]}_2", "verdict": "pass", "by": PERSON, "source": "human"}
    await user.correct(corrections=[label])
    [cluster] = (await user.list_failures(run_id=new))["clusters"]
    [grader] = [part["name"] for part in (await user.get_run(run_id=new, breakdown=True))["by_grader"]]
    async with viewer(user.root) as ask:

        async def found(offset=0, limit=50, **wanted):
            reply = await ask("table", run=new, baseline=old, filter=wanted, offset=offset, limit=limit)
            assert limit < 50 or reply["total"] == len(reply["rows"])
            return " ".join(("new:", "old:")[row["column"]] + row["test"] for row in reply["rows"])

        everything = (await found()).split()
        assert everything[:4] == ["new:t1", "new:t2", "old:t0", "new:t0"] and len(everything) == 16
        assert [name for start in range(0, 18, 3) for name in (await found(start, 3)).split()] == everything
        assert await found(outcome="failed") == await found(grader=grader) == "new:t1 new:t2 old:t0"
        assert await found(outcome="failed", variant=1) == "old:t0"
        assert await found(change="regressed") == await found(cluster=cluster["cluster"]) == "new:t1 new:t2"
        assert await found(change="improved") == "new:t0"
        assert await found(change="regressed", tag="odd") == await found(label="pass") == "new:t1"
        assert await found(label="none", outcome="failed") == "new:t2 old:t0"
        assert await found(test="t5") == await found(search="ZÜRICH q5") == "new:t5 old:t5"
        assert await found(search="find_ord") == await found(search='"city": "zürich q3"') == "new:t3 old:t3"
        assert await found(search="no idea", variant=0) == "new:t1 new:t2"
        assert await found(search="look_up", label="none", variant=0) == "new:t2 new:t0 new:t4 new:t5 new:t6 new:t7"
        assert await found(search=label["trial_id"]) == "new:t1"
        for nothing in (
            {"label": "fail"},
            {"tag": "x"},
            *({"search": text} for text in ("wombats", "role", "%", "\0")),
        ):
            assert await found(**nothing) == ""
        [row] = (await ask("table", run=new, filter={"search": "find_order"}))["rows"]
        assert row["match"].startswith("find_order")
        assert "outcome" in (await ask("table", 400, run=new, filter={"outcome": "lost"}))["error"]

        counterpart = (await ask("counterpart", run=new, baseline=old, trial_id=label["trial_id"]))["counterpart"]
        assert counterpart["id"] == f"t_{old[2:]}_2" and counterpart["parting"]["kind"] == "text"
        assert await ask("counterpart", run=new, trial_id=label["trial_id"]) == {"counterpart": None}


async def test_held_out_tests_are_counted_and_never_shown(user):
    old, new = await two_versions(user)
    compared = {"run": new, "baseline": old}
    async with viewer(user.root) as ask:
        replies = [await ask(name, **compared) for name in ("status", "overview", "details", "table")]
        assert replies[0]["summary"]["total"] == 9
        assert "sealed" not in json.dumps(replies) and "hidden words" not in json.dumps(replies)
        for wanted in ({"search": "hidden"}, {"search": "sealed"}, {"test": "sealed"}):
            assert await ask("table", **compared, filter=wanted) == {"rows": [], "total": 0}
        for name, more in (("card", {}), ("locate", {}), ("counterpart", compared)):
            assert "held out" in (await ask(name, 400, trial_id=f"t_{new[2:]}_9", **more))["error"]

        # What the server has kept must not outlast a test's being held out.
        await user.save_tests(tests=[echo_tests(2)[1] | {"holdout": True}])
        replies = [await ask("details", **compared), await ask("table", **compared, filter={"search": "q1"})]
        assert '"t1"' not in json.dumps(replies)


async def test_a_search_follows_a_run_that_is_going(user, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(3, wrong=[2]))
    server.hold_after(2)
    run_id = (await user.run(wait_s=0, concurrency=1))["run_id"]
    await user.until(run_id, lambda run: run["summary"]["pending"] == 1)
    async with viewer(user.root) as ask:
        [row] = (await ask("table", run=run_id, filter={"search": "q2"}))["rows"]
        assert row["outcome"] == "pending"
        server.release.set()
        [failure] = (await user.get_run(run_id=run_id, wait_s=60, only_failed=True))["results"]
        [row] = (await ask("table", run=run_id, filter={"search": failure["reason"]}))["rows"]
        assert row["id"] == failure["trial_id"]


async def test_a_large_runs_details_are_the_same_from_a_child_process(user, monkeypatch):
    old, new = await two_versions(user)
    compared = {"run": new, "baseline": old}
    async with viewer(user.root) as ask:
        in_process = await ask("details", **compared)
    monkeypatch.setattr(details, "MAX_TRIALS_IN_PROCESS", 1)
    async with viewer(user.root) as ask:
        assert await ask("details", **compared) == in_process
        [cluster] = in_process["clusters"]
        assert (await ask("table", **compared, filter={"cluster": cluster["id"]}))["total"] == 2


async def test_details_that_are_kept_follow_a_resumed_run(user, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(2))
    answer = server.script
    server.script = lambda request: Raw(503)
    run_id = (await user.run(retries=0))["run_id"]
    async with viewer(user.root) as ask:

        async def clusters():
            await ask("overview", run=run_id)
            return (await ask("details", run=run_id))["clusters"]

        assert [cluster["trials"] for cluster in await clusters()] == [2]
        server.script = answer
        await user.resume_run(run_id=run_id, retry_errors=True, wait_s=60)
        assert await clusters() == []
