"""compare_runs, through a real client."""

import json
import shutil

import pytest
from support import Raw, chat, echo_tests, public_data
from support.verdicts.results import imported


@pytest.mark.slow
async def test_gsm8k_verification_beats_finetuning(user):
    shutil.copy(public_data("gsm8k/example_model_solutions.jsonl"), user.root / "gsm8k.jsonl")
    runs = []
    for system in ("175b_finetuning", "175b_verification"):
        mapping = {"input": "question", "output": f"{system}.solution", "passed": f"{system}.is_correct"}
        runs.append((await user.import_run(path="gsm8k.jsonl", agent=system, mapping=mapping, wait_s=90))["run_id"])

    found = await user.compare_runs(baseline=runs[0], candidate=runs[1])

    assert [found[key] for key in ("verdict", "paired_tests", "improved", "regressed")] == ["better", 1319, 360, 76]
    assert (found["delta"], found["method"]) == (0.215315, "exact McNemar")
    assert found["p_value"] == pytest.approx(2.891e-45, rel=2e-4, abs=0)
    assert "warnings" not in found and len(json.dumps(found)) < 4_000


async def test_real_flips_are_told_from_flaky_tests(user):
    old = await imported(user, "old", ["ppp", "ppp", "fff", "p", "ppp"], cost_usd=0.02, latency_ms=100)
    new = await imported(user, "new", ["ppf", "fff", "ppp", "f", "ppp"], cost_usd=0.03, latency_ms=50)

    found = await user.compare_runs(baseline=old, candidate=new, limit=3)

    assert found["flips"] == {"improved": {"real": 1}, "regressed": {"real": 1, "unconfirmed": 1, "flaky": 1}}
    assert [row["test"] for row in found["changes"]] == ["main/t1", "main/t3", "main/t0"]
    assert (await user.get_trial(trial_id=found["changes"][2]["trial_id"]))["outcome"] == "failed"
    [last] = (await user.compare_runs(baseline=old, candidate=new, offset=found["next_offset"]))["changes"]
    assert (last["test"], last["baseline"], last["candidate"]) == ("main/t2", "0/3", "3/3")
    assert found["cost_per_trial_usd"] == {"baseline": 0.02, "candidate": 0.03, "change": 0.5}
    assert found["p95_latency_ms"]["change"] == -0.5
    assert found["verdict"] == "undecided" and found["tests_to_settle"] > 5 and "too few" in found["reason"]


async def test_it_shows_the_diff_and_finds_a_runs_own_baseline(user):
    await user.python_agent("def answer(case):\n    return 'no'\n")
    await user.linked(echo_tests(7))
    old = (await user.run())["run_id"]
    await user.python_agent(description="mended")
    new = (await user.run(baseline=old))["run_id"]

    found = await user.compare_runs(candidate=new)

    assert (found["verdict"], found["improved"], found["baseline"]["agent"]) == ("better", 7, "bot@1")
    assert "-    return 'no'\n+    return case['input']" in found["source_diff"]["bot.py"]
    assert found["spec_diff"] == [{"field": "description", "baseline": None, "candidate": "mended"}]
    for same in (old, old.upper(), new, f"{new}/baseline"):
        assert await user.compare_runs(baseline=same, candidate=new) == found
    assert "no baseline of its own" in await user.refused("compare_runs", candidate=old)
    assert "baseline: no run" in await user.refused("compare_runs", baseline="r_none", candidate=new)
    elsewhere = await imported(user, "other", "pp", suite="other")
    assert "no test in common" in await user.refused("compare_runs", baseline=elsewhere, candidate=new)


async def test_it_flags_what_is_unfair_and_never_names_a_held_out_test(user, server):
    tests = echo_tests(8)
    tests[5] |= {"name": "secret-a", "holdout": True}
    tests[6] |= {"name": "secret-b", "holdout": True}
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(tests[:7])
    old = (await user.run())["run_id"]
    edited = [tests[0] | {"input": "new"}, tests[1] | {"expected": "x"}, tests[6] | {"input": "new"}, tests[7]]
    await user.linked(edited)
    await user.archive(kind="test", name="t2")
    replies = {"q3": Raw(503), "q5": chat("wrong", model="next")}
    server.script = lambda request: replies.get(request.text) or chat(request.text, model="next")
    new = (await user.run(retries=0))["run_id"]

    found = await user.compare_runs(baseline=old, candidate=new)

    assert (found["paired_tests"], found["regressed"], len(found["changes"])) == (3, 2, 1)
    for flag in (
        "expected values of 1 test (t1)",
        "input changed: 2 tests (t0)",
        "dropped them: 1 test (t2)",
        "lacks them: 1 test (t7)",
        "0 in the baseline, 1 in the candidate",
        "do not differ in model: served-model-001, then next",
    ):
        assert flag in " ".join(found["warnings"])
    assert "secret" not in json.dumps(found)
    assert found["next"][0] == f"rescore(run_id='{new}', baseline='{old}')"


async def test_it_flags_shared_transcripts_and_corrections(user):
    old = await imported(user, "old", "ppf")
    [row] = await user.all_rows(old, only_failed=True)
    await user.correct(corrections=[{"trial_id": row["trial_id"], "verdict": "pass", "by": "m", "source": "model"}])
    new = (await user.rescore(run_id=old, wait_s=90))["run_id"]

    warnings = " ".join((await user.compare_runs(baseline=old, candidate=new))["warnings"])

    assert "the same transcripts in 3 trials" in warnings
    assert "A model's corrections were applied to 1 trial of the candidate" in warnings
    assert "Later corrections to 1 trial of the baseline" in warnings


async def test_a_stopped_run_gets_the_anytime_valid_result_from_either_side(user, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.save_agent(name="old", spec=server.model(prompt="no"))
    await user.linked(echo_tests(80))
    full = (await user.run(agent="old", suites=["main"]))["run_id"]
    run = (await user.run(baseline=full, until_decided=True, concurrency=2))["run_id"]

    found, back = await user.compare_runs(candidate=run), await user.compare_runs(baseline=run, candidate=full)

    assert (found["verdict"], found["method"], found["settled_after"]) == ("better", "anytime-valid", 9)
    assert (back["verdict"], back["p_value"], back["interval"][1]) == ("worse", found["p_value"], -found["interval"][0])
    assert not any("pending" in warning for warning in found["warnings"])
