"""Costs that OpenRouter's replies lack are filled in, and every figure then agrees."""

import pytest
from support import counts
from support.openrouter import ESTIMATE_USD, TABLE_PRICE, app, check, command, model, saved, warnings_of
from support.servers.openrouter import CALL_USD, KEY, error

from evalwright.host.project import Project
from evalwright.storage import run_totals, runs
from evalwright.storage.database import Database

pytestmark = pytest.mark.slow
BILLED = "require_billed_cost"


@pytest.fixture
def late(openrouter):
    """An OpenRouter whose replies have no cost, and whose records cannot be had until it recovers."""
    openrouter.tells_cost = False
    openrouter.fail("GET", "/generation", 403)
    return openrouter


async def summary_of(user, run):
    return (await user.get_run(run_id=run["run_id"]))["summary"]


async def spending(user, run):
    """What a run's budget counts: the dollars that it paid, and its calls of unknown cost."""
    project = Project.at(user.root)
    db = Database(project.db, project.root)
    async with db.read() as tx:
        totals = await run_totals.get(tx, await runs.get(tx, run["run_id"]))
    await db.close()
    return round(sum(item.paid_usd for item in totals), 9), sum(item.unpriced_calls for item in totals)


async def test_a_run_waits_for_the_records_as_it_ends(user, openrouter):
    openrouter.tells_cost = False
    not_yet = iter([error(404, "Generation not found")] * 4)
    openrouter.intercept = lambda seen: next(not_yet, None) if seen.path == "/generation" else None
    await saved(user, model(openrouter, price=TABLE_PRICE))

    run = await user.run()

    assert (run["summary"]["cost_usd"], run["summary"]["cost_by_source"]) == (3 * CALL_USD, {"billed": 3 * CALL_USD})
    assert not warnings_of(run)
    assert sum(seen.path == "/generation" for seen in openrouter.requests) == 4 + 3


@pytest.mark.parametrize("price", [TABLE_PRICE, None], ids=["estimated", "unknown"])
async def test_late_costs_are_filled_in_wherever_the_calls_count(user, late, price):
    await saved(user, model(late, price=price))
    run = await user.run()
    before = 3 * ESTIMATE_USD if price else None
    assert (run["summary"]["cost_usd"], run["summary"]["routing"]["unbilled"]) == (before, 3)
    assert f"evalwright fill-costs {run['run_id']}" in warnings_of(run)
    rescored = await user.rescore(run_id=run["run_id"], wait_s=60)
    reusing = await user.run(reuse=True)
    late.tells_cost = True
    candidate = await user.run(baseline=run["run_id"])
    status, reply = command(user.root, "fill-costs", run["run_id"])
    assert (status, reply["waiting"]) == (3, 3) and "403" in warnings_of(reply) and KEY not in str(reply)

    late.recover()
    status, reply = command(user.root, "fill-costs", run["run_id"])

    assert (status, reply["filled"], reply["cost_usd_before"], reply["cost_usd"]) == (0, 3, before, 3 * CALL_USD)
    assert set(reply["also_changed"]) == {other["run_id"] for other in (rescored, reusing, candidate)}
    for each in (run, rescored, reusing, candidate):
        read = await user.get_run(run_id=each["run_id"])
        assert read["summary"]["cost_usd"] == 3 * CALL_USD and "fill-costs" not in warnings_of(read)
        assert read["summary"]["cost_by_source"] == {"billed": 3 * CALL_USD}
        assert read["summary"]["prompt_tokens"] == 30
        trial = await user.get_trial(trial_id=read["results"][0]["trial_id"])
        assert trial["transcript"]["cost_usd"] == CALL_USD
        limit = await check(user, each, "max_cost_usd", max_cost_usd=0.01, require_billed_cost=True)
        assert (limit["verdict"], limit["value"]) == ("fail", 3 * CALL_USD)
        assert (await check(user, each, BILLED))["verdict"] == "pass"
    assert read["baseline"]["summary"]["cost_usd"] == 3 * CALL_USD
    assert (await user.compare_runs(candidate=candidate["run_id"], metric="cost_usd"))["delta"] == 0
    paid = [await spending(user, each) for each in (run, rescored, reusing, candidate)]
    assert paid == [(3 * CALL_USD, 0), (0, 0), (0, 0), (3 * CALL_USD, 0)]

    assert command(user.root, "fill-costs", run["run_id"])[1]["filled"] == 0
    assert (await summary_of(user, run))["cost_usd"] == 3 * CALL_USD


async def test_a_policy_that_needs_billed_costs_is_not_passed_on_estimates(user, late):
    await saved(user, model(late, price=TABLE_PRICE))
    first = await user.run()
    run = await user.run(baseline=first["run_id"])
    limits = {"max_cost_usd": 0.01, "max_cost_per_trial_usd": 0.003, "max_scores": {"cost_usd": 0.003}}

    async def verdicts(**policy):
        gate = await user.check_gate(run_id=run["run_id"], policy=limits | policy)
        return gate["verdict"], {item["verdict"] for item in gate["checks"] if item["name"].startswith("max_")}

    unknown = "insufficient_evidence"
    assert await verdicts() == ("pass", {"pass"})
    assert await verdicts(require_billed_cost=True) == (unknown, {unknown})
    assert await verdicts(allow_estimates=False, max_score_drop={"cost_usd": 1}) == (unknown, {unknown})
    assert await verdicts(require_billed_cost=True, allow_estimates=True) == ("warn", {"pass"})
    assert "at least one check" in await user.refused("check_gate", run_id="latest", policy={"allow_estimates": True})


async def test_a_cost_that_an_app_reports_is_not_billed(user):
    await user.python_agent("def answer(case):\n    return {'response': 'q0', 'metrics': {'cost': 0}}\n")
    await user.linked([{"name": "t", "input": "q0", "graders": [{"type": "equals", "value": "q0"}]}])

    assert (await check(user, await user.run(), BILLED))["verdict"] == "insufficient_evidence"


async def test_with_the_callers_own_key_the_providers_bill_is_added_to_the_fee(user, openrouter):
    openrouter.byok_usd = 0.08
    await saved(user, model(openrouter), tests=1)

    assert (await user.run())["summary"]["cost_usd"] == pytest.approx(0.08 + CALL_USD)


async def test_a_reused_call_gets_its_cost_and_is_not_paid_again(user, late):
    await saved(user, app(user, price=TABLE_PRICE), tests=1)
    await user.run()
    again = await user.run(reuse_calls=True)
    late.recover()

    command(user.root, "fill-costs", again["run_id"])

    summary = await summary_of(user, again)
    assert (summary["cost_usd"], summary["paid_usd"], summary["model_calls"]["reused"]) == (CALL_USD, 0, 1)


async def test_a_flows_steps_and_an_attempt_that_was_retried_are_filled_in(user, late):
    await user.save_agent(name="step", spec={"kind": "model", **model(late)})
    steps = [{"name": "first", "agent": "step"}, {"name": "second", "agent": "step"}]
    await saved(user, {"kind": "flow", "steps": steps}, tests=1)
    late.intercept = lambda seen: error(403, "No") if seen.method == "GET" or len(late.model_calls) == 2 else None
    run = await user.run()
    assert counts(run) == {"errored": 1}
    run = await user.resume_run(run_id=run["run_id"], retry_errors=True, wait_s=60)
    late.recover()

    assert command(user.root, "fill-costs", run["run_id"])[1]["filled"] == 3

    assert (await summary_of(user, run))["cost_usd"] == 3 * CALL_USD
    assert await spending(user, run) == (3 * CALL_USD, 0)
    trial = await user.only_trial(run)
    assert trial["transcript"]["cost_usd"] == 2 * CALL_USD
    assert [step["cost_usd"] for step in trial["transcript"]["flow"]] == [CALL_USD] * 2


async def test_a_grader_that_saw_an_estimate_is_pointed_out(user, openrouter):
    openrouter.tells_cost = False
    await user.save_agent(name="bot", spec={"kind": "model", **model(openrouter, price=TABLE_PRICE)})
    await user.linked([{"name": "t", "input": "Hi", "graders": [{"type": "limits", "max_cost_usd": 0.003}]}])

    run = await user.run()

    assert counts(run) == {"passed": 1} and "rescore grades them anew" in warnings_of(run)
    assert counts(await user.rescore(run_id=run["run_id"], wait_s=60)) == {"failed": 1}


async def test_a_run_without_openrouter_has_nothing_to_fill_in(user, openrouter, server):
    await saved(user, server.model(), tests=1)
    await user.run()

    status, reply = command(user.root, "fill-costs", "latest")

    assert status == 2 and "known to have called OpenRouter" in reply["error"] and not openrouter.requests
