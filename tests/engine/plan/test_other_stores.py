"""A baseline from another project's store."""

import sqlite3
from contextlib import closing

import pytest
from support import echo_tests
from support.processes.http_server import remote, serving
from support.processes.neighbours import neighbour

RIGHT_BUT_FOR_Q0 = "def answer(case):\n    return case['input'].replace('q0', 'no')\n"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
async def test_only_equal_questions_pair_and_they_are_graded_here(user):
    async with neighbour(user) as other:
        await other.python_agent(RIGHT_BUT_FOR_Q0, name="old")
        await other.linked(echo_tests(6, wrong=[1]), agent="old")
        source = (await other.run(agent="old", repetitions=2))["run_id"]
    before = contents(other.root)
    await user.python_agent()
    tests = echo_tests(5)
    tests[4] |= {"input": "new", "expected": "new"}
    await user.linked(tests[::-1])

    run = await user.run(baseline="store:../other")
    baseline = run["baseline"]
    assert (baseline["source"], baseline["agent"]) == (f"store:../other#{source}", "old@1 of another store")
    assert (baseline["summary"]["passed"], baseline["summary"]["failed"]) == (6, 2)
    assert any("leaves out 1 test of store:" in warning for warning in run["warnings"])
    compared = await user.compare_runs(candidate=run["run_id"], baseline=baseline["source"])
    assert (compared["paired_tests"], compared["delta"], compared["changes"][0]["test"]) == (4, 0.25, "t0")
    gate = await user.check_gate(run_id=run["run_id"], policy={"max_drop": 1})
    assert gate["verdict"] == "insufficient_evidence"
    assert "current input of 1 test" in gate["checks"][0]["note"]
    assert contents(other.root) == before
    assert (await user.list_tests())["total"] == 5

    plain = (await user.run())["run_id"]
    assert "Call rescore(" in await user.refused("compare_runs", candidate=plain, baseline="store:../other")
    async with neighbour(user) as other:
        # This run is still in the open store's log.
        await other.run(agent="old", tests=["t0", "t1"])
        rescored = await user.rescore(run_id=plain, baseline="store:../other/.evalwright/evalwright.db", wait_s=60)
    assert (await user.compare_runs(candidate=rescored["run_id"]))["delta"] == 0.5
    again = await user.rescore(run_id=run["run_id"], baseline=plain, wait_s=60)
    assert (await user.check_gate(run_id=again["run_id"], policy={"max_drop": 1}))["verdict"] == "pass"


async def test_what_is_no_store_is_refused(user):
    await user.python_agent()
    await user.linked(echo_tests(1))
    user.write("notes.txt", "text " * 100)
    with closing(sqlite3.connect(user.root / "shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id)")
    for path, said in (
        ("../absent", "there is no store at"),
        ("notes.txt", "cannot be read as a store"),
        ("shop.db", "is not an Evalwright store"),
        (".#r_absent", "r_absent"),
    ):
        assert said in await user.refused("start_run", agent="bot", baseline=f"store:{path}")
    assert not (await user.list_runs())["items"]


@pytest.mark.slow
async def test_a_part_of_a_run_is_refused_even_once_it_is_rescored(user, server):
    async with neighbour(user) as other:
        await other.save_agent(name="bot", spec=server.model(price={"input": 100, "output": 200}))
        await other.linked(echo_tests(3))
        stopped = (await other.run(max_cost_usd=0.0001, concurrency=1))["run_id"]
        rescored = await other.rescore(run_id=stopped, wait_s=60)
    assert rescored["status"] == "completed"
    await user.python_agent()
    await user.linked(echo_tests(3))

    for source, said in ((stopped, "only a completed run"), (rescored["run_id"], "2 unfinished trials")):
        assert said in await user.refused("start_run", agent="bot", baseline=f"store:../other#{source}")


@pytest.mark.slow
async def test_over_http_no_other_store_is_read(user, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(1))
    run_id = (await user.run())["run_id"]
    with serving(user.root) as process:
        async with remote(process.url, user.root) as caller:
            assert "over HTTP" in await caller.refused("start_run", agent="bot", baseline="store:.")
            assert "over HTTP" in await caller.refused("rescore", run_id=run_id, baseline="store:.")
