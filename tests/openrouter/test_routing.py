"""The audit of who served each call, in summaries, gates and comparisons."""

import json
import subprocess
import sys

import pytest
from support import echo_tests
from support.openrouter import TABLE_PRICE, app, check, command, model, saved, warnings_of
from support.servers.openrouter import CALL_USD, MODEL
from support.servers.provider import Say

pytestmark = pytest.mark.slow
CLEAN = "require_clean_routing"
VERTEX = {"only": ["google-vertex"]}


def strays_on(text, provider="Groq"):
    return lambda body: provider if text in json.dumps(body["messages"]) else None


@pytest.mark.parametrize("params", [{"provider": VERTEX}, {"extra_body": {"provider": VERTEX}}])
async def test_a_routing_violation_fails_the_gate(user, openrouter, params):
    await saved(user, {"model": f"openrouter/{MODEL}", "params": params})
    clean = await user.run()
    assert [seen.body["provider"] for seen in openrouter.model_calls] == [VERTEX] * 3
    assert clean["summary"]["routing"] == {"calls": 3, "clean": 3, "providers": {"Google": 3}}
    assert clean["summary"]["cost_by_source"] == {"billed": 3 * CALL_USD}
    policy = {CLEAN: True, "require_billed_cost": True}
    assert (await user.check_gate(run_id=clean["run_id"], policy=policy))["verdict"] == "pass"

    openrouter.serves = strays_on("q1", "Google AI Studio")
    strayed = await user.run(baseline=clean["run_id"])

    assert strayed["summary"]["pass_rate"] == 1
    assert "Google AI Studio served 1 call of the agent" in warnings_of(strayed)
    status, gate = command(user.root, "check-gate", strayed["run_id"], json.dumps(policy))
    assert (status, gate["verdict"], gate["checks"][0]["name"], gate["checks"][0]["value"]) == (1, "fail", CLEAN, 1)
    comparison = warnings_of(await user.compare_runs(candidate=strayed["run_id"]))
    assert "served by Google (100%), and the candidate by Google (67%), Google AI Studio (33%)" in comparison
    row = next(row for row in strayed["results"] if row["test"] == "t1")
    [call] = (await user.get_trial(trial_id=row["trial_id"]))["transcript"]["model_calls"]
    assert call["routing"] == {"pins": VERTEX, "served_by": "Google AI Studio", "verdict": "violation"}


async def test_what_is_not_shown_to_be_clean_does_not_pass(user, openrouter, server):
    await saved(user, model(openrouter, {"order": ["google-vertex"]}))
    found = await check(user, await user.run(), CLEAN)
    assert found["verdict"] == "insufficient_evidence" and "3 calls had no pins" in found["note"]

    await saved(user, server.model())
    found = await check(user, await user.run(), CLEAN)
    assert found["verdict"] == "insufficient_evidence" and "through OpenRouter" in found["note"]

    openrouter.tells_provider = False
    openrouter.fail("GET", "/generation", 401)
    await saved(user, model(openrouter, VERTEX))
    run = await user.run()
    found = await check(user, run, CLEAN)
    assert found["verdict"] == "insufficient_evidence" and "3 calls of the agent had no known provider" in found["note"]

    openrouter.recover()
    assert command(user.root, "fill-costs", run["run_id"])[1]["filled"] == 3
    assert (await check(user, run, CLEAN))["verdict"] == "pass"


async def test_a_name_that_could_not_be_matched_to_its_slug_is_settled_later(user, openrouter):
    openrouter.fail("GET", "/providers")
    await saved(user, model(openrouter, VERTEX))
    run = await user.run()
    assert (await check(user, run, CLEAN))["verdict"] == "insufficient_evidence"

    openrouter.recover()
    command(user.root, "fill-costs", run["run_id"])

    assert (await check(user, run, CLEAN))["verdict"] == "pass"


async def test_comparisons_warn_only_if_the_routing_differs(user, openrouter):
    await saved(user, model(openrouter, VERTEX))
    first = await user.run()
    same = await user.run(baseline=first["run_id"])
    assert "routing" not in warnings_of(await user.compare_runs(candidate=same["run_id"]))

    both = await user.run(matrix={"params.provider": {"a": VERTEX, "b": {"only": ["deepinfra"]}}})

    assert "The routing differs" in warnings_of(await user.analyze_run(run_id=both["run_id"]))


@pytest.mark.parametrize("stream", [False, True])
async def test_an_app_is_held_to_the_pins_in_its_own_requests(user, openrouter, stream):
    openrouter.serves = strays_on("q1")
    await saved(user, app(user, {"provider": VERTEX, "stream": stream}), tests=2)

    run = await user.run()

    assert run["summary"]["routing"] == {"calls": 2, "clean": 1, "violation": 1, "providers": {"Google": 1, "Groq": 1}}
    assert run["summary"]["cost_by_source"] == {"billed": 2 * CALL_USD}
    assert (await check(user, run, CLEAN))["verdict"] == "fail"
    assert not any(seen.path == "/generation" for seen in openrouter.requests)


async def test_the_gateway_adds_a_specs_pins_and_reuses_no_call_from_under_others(user, openrouter):
    own = {"provider": {"order": ["groq"], "allow_fallbacks": False, "zdr": True}}
    await saved(user, app(user, own, openrouter={"providers": ["google-vertex"]}), tests=1)
    await user.run()
    assert openrouter.model_calls[0].body["provider"] == VERTEX | {"zdr": True}
    again = await user.run(reuse_calls=True)
    assert again["summary"]["model_calls"]["reused"] == 1
    assert (await check(user, again, CLEAN))["verdict"] == "pass"

    await saved(user, app(user, own, openrouter={"providers": ["deepinfra"]}), tests=1)
    other = await user.run(reuse_calls=True)

    assert (other["summary"]["model_calls"]["live"], other["summary"]["routing"]["providers"]) == (1, {"DeepInfra": 1})


async def test_judges_and_users_are_held_to_their_own_pins(user, openrouter):
    openrouter.script = lambda body: Say('{"reasoning": "Fine.", "verdict": "pass"}')
    await user.save_agent(name="bot", spec={"kind": "model", **model(openrouter, VERTEX)})
    judge = {"type": "judge", "criterion": "JUDGED", **model(openrouter, VERTEX)}
    person = {"goal": "SIMULATED", "max_turns": 2, **model(openrouter)}
    await user.linked([{"name": "t", "input": "Hi", "graders": [judge], "user": person}])
    run = await user.run()
    assert run["summary"]["simulated_user"]["routing"] == {"calls": 1, "unpinned": 1, "providers": {"DeepInfra": 1}}
    assert run["summary"]["judge_cost"]["cost_usd"] == CALL_USD
    found = await check(user, run, CLEAN)
    assert found["verdict"] == "pass"
    assert "the endpoint or the quantization; 1 call of simulated users had no pins" in found["note"]

    openrouter.serves = strays_on("JUDGED")
    run = await user.run()
    calls = len(openrouter.model_calls)
    rescored = await user.rescore(run_id=run["run_id"], wait_s=60)

    assert len(openrouter.model_calls) == calls
    for graded in (run, rescored):
        found = await check(user, graded, CLEAN)
        assert found["verdict"] == "fail" and "Groq served 1 call of judges" in found["note"]


async def test_a_billed_agent_passes_with_a_note_of_its_unbilled_judge(user, openrouter):
    def script(body):
        openrouter.tells_cost = "JUDGED" not in str(body["messages"])
        return Say('{"reasoning": "Fine.", "verdict": "pass"}')

    openrouter.script = script
    await user.save_agent(name="bot", spec={"kind": "model", **model(openrouter)})
    judge = {"type": "judge", "criterion": "JUDGED", **model(openrouter, price=TABLE_PRICE)}
    await user.linked([{"name": "t", "input": "Hi", "graders": [judge]}])

    found = await check(user, await user.run(), "require_billed_cost")

    assert found["verdict"] == "pass" and "only the agent; 1 call by judges" in found["note"]


async def test_a_run_that_does_not_use_openrouter_imports_none_of_it(user, openrouter, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(1))
    script = """if True:
        import sys
        from evalwright.cli.main import main
        for words in ("start-run bot --dry-run", "start-run bot", "check-gate latest {\\"min_pass_rate\\":1}"):
            sys.argv[1:] = words.split()
            try:
                main()
            except SystemExit as end:
                assert end.code == 0, words
        print([name for name in sys.modules if "openrouter" in name])
    """

    done = subprocess.run([sys.executable, "-c", script], cwd=user.root, capture_output=True, text=True, check=True)

    assert done.stdout.splitlines()[-1] == "[]"
    assert not openrouter.requests
