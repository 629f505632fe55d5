"""analyze_run, through a real client."""

import itertools
import json
import random
import shutil

import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from support import Raw, chat, echo_tests, public_data


async def imported(user, agent, results, *, levels=None, suite="s", **fields):
    """Each result is a test's trials, such as "110". None leaves the test out."""
    records = [
        {"name": f"t{n}", "input": f"q{n}", "output": "x", "passed": trial == "1", **fields}
        for n, trials in enumerate(results)
        for trial in trials or ""
    ]
    path = user.write_lines(f"{agent}.jsonl", records)
    mapping = {key: key for key in records[0]}
    run = await user.import_run(path=path, agent=agent, suite=suite, mapping=mapping, levels=levels or {}, wait_s=60)
    return run["run_id"]


def first(passes, tests=30):
    return "1" * passes + "0" * (tests - passes)


def column(reply, key):
    return [row.get(key) for row in reply["ranking"]]


def terms(reply):
    return {term["term"]: term for term in reply["anova"]}


def warned(reply, text):
    return any(text in warning for warning in reply.get("warnings", ()))


@pytest.mark.slow
async def test_gsm8k_is_a_two_by_two_design(user):
    shutil.copy(public_data("gsm8k/example_model_solutions.jsonl"), user.root / "gsm8k.jsonl")
    runs = []
    for size, method in itertools.product(("6b", "175b"), ("finetuning", "verification")):
        system = f"{size}_{method}"
        mapping = {"input": "question", "output": f"{system}.solution", "passed": f"{system}.is_correct"}
        run = await user.import_run(path="gsm8k.jsonl", agent=system, mapping=mapping, levels={"size": size}, wait_s=90)
        runs.append({"run_id": run["run_id"], "levels": {"method": method}})

    reply = await user.analyze_run(runs=runs)

    size = terms(reply)["size"]
    assert size["f"] == pytest.approx(220.2408, abs=5e-5) and size["df"] == [1, 1318] and size["significant"]
    assert list(terms(reply)) == ["size", "method", "size:method"]
    assert next(iter(reply)) == "conclusion" and reply["conclusion"].startswith("175b_verification ranks first")
    assert column(reply, "pass_rate")[2:] == pytest.approx([458 / 1319, 286 / 1319], abs=1e-6)
    [pair] = [c for c in reply["contrasts"] if (c["a"], c["b"]) == ("175b_verification", "175b_finetuning")]
    assert pair["delta"] == 0.215315 and pair["p"] == pytest.approx(2.891e-45, rel=1e-3, abs=0)


async def test_a_matrix_run_finds_the_factor_that_matters(user, server):
    def script(request):
        careful = request.body["messages"][0]["content"] == "Careful."
        return chat(request.text if careful or int(request.text[1:]) >= 12 else "no")

    server.script = script
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(20))
    matrix = {"system": {"careful": "Careful.", "quick": "Quick."}, "params.temperature": [0, 1]}
    run = await user.run(matrix=matrix, repetitions=2)

    reply = await user.analyze_run(run_id=run["run_id"])

    system, temperature, _ = reply["anova"]
    assert system["f"] == pytest.approx(stats.ttest_1samp([1] * 12 + [0] * 8, 0).statistic ** 2)
    assert temperature["f"] is None and "zero on every test" in temperature["why_null"]
    assert column(reply, "rank") == [1, 1, 3, 3] and column(reply, "apart_from_next") == [False, True, False, None]
    assert "ties for first" in reply["conclusion"] and "pass^2" in reply["method"]
    assert reply["ranking"][0]["levels"]["system"] == "careful" and column(reply, "tokens") == [15] * 4


async def test_a_correction_can_take_a_verdict_away_and_contrasts_match_compare_runs(user):
    runs = [await imported(user, name, first(passes)) for name, passes in (("a", 22), ("b", 16), ("c", 10))]
    raw = [stats.binomtest(0, flips).pvalue for flips in (6, 6, 12)]

    corrections = [("none", None, True), ("holm", "holm", False), ("bh", "fdr_bh", True), ("fdr_bh", "fdr_bh", True)]
    for correction, method, apart in corrections:
        reply = await user.analyze_run(runs=runs, correction=correction)
        wanted = multipletests(raw, method=method)[1] if method else raw
        assert [c["p_adjusted"] for c in reply["contrasts"]] == pytest.approx(wanted, rel=1e-5)
        assert column(reply, "apart_from_next") == [apart, apart, None]
        assert ("cannot be told apart from b." in reply["conclusion"]) != apart

    alone = await user.compare_runs(baseline=runs[1], candidate=runs[0])
    pair = reply["contrasts"][0]
    assert pair["verdict"] == alone["verdict"] and list(terms(reply)) == ["variant"]
    assert [pair["delta"], pair["p"], *pair["interval"]] == pytest.approx(
        [alone["delta"], alone["p_value"], *alone["interval"]], abs=1e-4
    )


async def test_the_anova_of_two_variants_claims_no_more_than_their_exact_contrast(user):
    reply = await user.analyze_run(runs=[await imported(user, f"a{passes}", first(passes, 12)) for passes in (3, 8)])
    [term], [pair] = reply["anova"], reply["contrasts"]
    assert term["p"] < 0.05 < pair["p"] and term["significant"] is False


async def outage_run(user, server, tests, fails):
    """Model a answers wrongly where `fails`; on those tests, model b's provider is down."""

    def script(request):
        if not fails(request.body["model"], int(request.text[1:])):
            return chat(request.text)
        return Raw(503) if request.body["model"] == "b" else chat("wrong")

    server.script = script
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(tests))
    return (await user.run(models=["openai/b", "openai/a"], retries=0))["run_id"]


async def test_an_error_does_not_outrank_a_failure(user, server):
    run = await outage_run(user, server, 2, lambda model, n: n == 1)
    for sort_by in ("composite", "correctness", "reliability"):
        reply = await user.analyze_run(run_id=run, sort_by=sort_by)
        assert column(reply, "variant") == ["openai/a", "openai/b"] and column(reply, "pass_rate") == [0.5, 0.5]
    assert warned(reply, "openai/b has 1") and "retry_errors=true" in reply["next"][1]


async def test_an_outage_is_not_an_effect(user, server):
    run = await outage_run(user, server, 24, lambda model, n: (model, n % 3) == ("b", 0) or (model, n) == ("a", 1))
    reply = await user.analyze_run(run_id=run)
    [model] = reply["anova"]
    assert model["p"] < 0.05 and model["significant"] is False
    assert reply["contrasts"][0]["verdict"] == "undecided" and column(reply, "apart_from_next") == [False, None]


async def test_each_order_and_the_pareto_front(user):
    runs = [
        await imported(user, "dear", ["111"] * 20 + ["000"] * 10, cost_usd=0.05, latency_ms=900),
        await imported(user, "flaky", ["110"] * 27 + ["111"] * 3, cost_usd=0.01, latency_ms=100),
        await imported(user, "cheap", ["111"] * 9 + ["000"] * 21, cost_usd=0.001, latency_ms=500),
        await imported(user, "unpriced", ["111"] * 30),
    ]
    for sort_by, order, apart in (
        ("correctness", "unpriced flaky dear cheap", [True, False, True, None]),
        ("reliability", "unpriced dear cheap flaky", [True, True, False, None]),
        ("composite", "unpriced dear flaky cheap", [True, False, True, None]),
        ("latency", "flaky cheap dear unpriced", [True, True, None, None]),
        ("cost", "cheap flaky dear unpriced", [True, True, None, None]),
    ):
        reply = await user.analyze_run(runs=runs, sort_by=sort_by)
        assert (column(reply, "variant"), column(reply, "apart_from_next")) == (order.split(), apart), sort_by

    _, flaky, _, unpriced = reply["ranking"]
    assert flaky["composite"] == pytest.approx(0.7 * 0.7 + 0.3 * 0.1) and flaky["flaky"] == 27
    assert flaky["cost_per_success_usd"] == pytest.approx(0.01 / 0.7, rel=1e-5)
    assert (unpriced["rank"], unpriced["cost_usd"]) == (None, None) and "90 of 90" in unpriced["why_null"]["cost_usd"]
    assert reply["pareto"] == ["cheap", "flaky"] and "1 variant of unknown cost aside" in reply["conclusion"]
    assert "passes less often than flaky, dear, unpriced" in reply["conclusion"]


async def test_a_partial_matrix_is_analysed_where_it_can_be(user):
    runs = [
        await imported(user, "a", first(25), levels={"model": "big", "prompt": 1}),
        await imported(user, "b", first(15), levels={"model": "small", "prompt": 1}),
        await imported(user, "c", [None] * 5 + list(first(15, 25)), levels={"model": "big", "prompt": 2}),
        await imported(user, "stub", "11", levels={"model": "small", "prompt": 2}),
    ]
    reply = await user.analyze_run(runs=runs)

    assert reply["tests"] == 25 and column(reply, "pass_rate") == [0.8, 0.6, 0.4]
    assert terms(reply)["model"]["f"] == pytest.approx(stats.ttest_1samp([1] * 10 + [0] * 15, 0).statistic ** 2)
    assert terms(reply)["model:prompt"]["f"] is None and "missing" in terms(reply)["model:prompt"]["why_null"]
    for text in ("stub (2 tests graded)", "25 of 30 tests", "lacks 1 cell (model=small, prompt=2)"):
        assert warned(reply, text), text
    assert [c.get("paired_tests") for c in reply["contrasts"]] == [None, None, 30]


async def test_duplicate_confounded_and_unlabelled_cells(user):
    a, b, c = [await imported(user, name, first(passes)) for name, passes in (("a", 20), ("b", 24), ("c", 10))]

    def at(run, **levels):
        return {"run_id": run, "levels": levels}

    doubled = await user.analyze_run(runs=[at(a, size=1), at(b, size="1"), at(c, size=2)])
    wanted = stats.ttest_1samp([1] * 10 + [0.5] * 4 + [0] * 16, 0).statistic ** 2
    assert terms(doubled)["size"]["f"] == pytest.approx(wanted) and warned(doubled, "a and b")

    confounded = await user.analyze_run(runs=[at(a, x=1, y=1), at(c, x=2, y=2)])
    assert [term["term"] for term in confounded["anova"] if term["f"]] == ["variant"]

    unlabelled = await user.analyze_run(runs=[at(a, size=1), b, at(c, size=2)])
    assert terms(unlabelled)["size"]["df"] == [1, 29] and warned(unlabelled, "lack of a level of size: b")


async def test_clusters_are_the_subjects_and_held_out_tests_count_unnamed(user):
    await user.python_agent()
    await user.python_agent("def answer(case):\n    return case['input'][:2]\n", name="short")
    tests = [test | {"cluster": f"c{n // 5}", "holdout": n == 12} for n, test in enumerate(echo_tests(20))]
    tests[12]["name"] = "sealed-name"
    await user.save_tests(tests=tests, suite="main")
    run = await user.run(agents=["bot", "short"], suites=["main"])

    reply = await user.analyze_run(run_id=run["run_id"], per_grader=True)

    assert (reply["tests"], reply["clusters"]) == (20, 4) and "sealed-name" not in json.dumps(reply)
    [agent] = reply["anova"]
    assert agent["df"] == [1, 3] and agent["p"] == pytest.approx(stats.ttest_1samp([0, 0, 1, 1], 0).pvalue, rel=1e-5)
    assert column(reply, "apart_from_next") == [False, None]


async def test_per_grader_shows_where_the_difference_lies(user):
    await user.python_agent()
    await user.python_agent(
        "def answer(case):\n    return case['input'] + '!' * (len(case['input']) - 2)\n", name="loud"
    )
    graders = [{"type": "equals"}, {"type": "contains"}]
    await user.save_tests(tests=[test | {"graders": graders} for test in echo_tests(20)], suite="main")
    run = await user.run(agents=["bot", "loud"], suites=["main"])

    contains, equals = (await user.analyze_run(run_id=run["run_id"], per_grader=True))["per_grader"]

    assert contains["pass_rates"] == {"bot": 1, "loud": 1} and contains["anova"][0]["f"] is None
    assert equals["pass_rates"] == {"bot": 1, "loud": 0.5} and equals["anova"][0]["f"] == 19
    assert equals["contrasts"][0]["p_adjusted"] == pytest.approx(2 * stats.binomtest(0, 10).pvalue, rel=1e-5)


async def test_a_cancelled_run_is_ranked_on_what_finished(user, server):
    server.hold_after(21)
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(30))
    run = await user.run(models=["openai/a", "openai/b"], concurrency=1, wait_s=0)
    await user.until(run["run_id"], lambda run: run["summary"]["passed"] == 21)
    await user.cancel_run(run_id=run["run_id"])

    reply = await user.analyze_run(run_id=run["run_id"])

    assert reply["tests"] == 10 and warned(reply, "is cancelled") and warned(reply, "10 of 30 tests")


async def test_a_stopping_rule_is_kept_to(user):
    await user.python_agent()
    await user.python_agent("def answer(case):\n    return 'no'\n", name="old")
    await user.linked(echo_tests(60))
    run = (await user.run(baseline="old", until_decided=True))["run_id"]

    reply = await user.analyze_run(run_id=run)

    alone = await user.compare_runs(baseline=f"{run}/baseline", candidate=f"{run}/bot")
    [pair] = reply["contrasts"]
    assert column(reply, "variant") == ["bot", "baseline"] and warned(reply, "until_decided")
    assert pair["p"] == pytest.approx(alone["p_value"], rel=1e-2)
    assert pair["p"] > 2 * stats.binomtest(0, reply["tests"]).pvalue


@pytest.mark.slow
async def test_fifty_variants_with_long_names_fit_and_page(user):
    draw, runs = random.Random(5), []
    for n in range(50):
        levels = {"a": f"{n % 5}" * 90, "b": n // 5 % 5, "c": n // 25}
        results = draw.choices(["00", "01", "11"], k=6)
        runs.append(await imported(user, f"{'é' * 90}{n}", results, levels=levels, cost_usd=n / 7, latency_ms=n / 3))

    reply = await user.analyze_run(runs=runs, per_grader=True)
    last = await user.analyze_run(runs=runs, offset=1_220)

    assert len(set(column(reply, "variant"))) == 50 and len(reply["anova"]) == 7
    assert reply["next_offset"] == len(reply["contrasts"]) > 5
    assert len(last["contrasts"]) == 5 and "next_offset" not in last
    assert "at most 50" in await user.refused("analyze_run", runs=[*runs, runs[0]])


async def test_refusals_say_what_would_work(user):
    one, other = await imported(user, "a", "10"), await imported(user, "b", "10", suite="other")
    await user.python_agent()
    await user.linked([{"name": "free", "input": "hi"}])
    ungraded = (await user.run())["run_id"]

    for arguments, message in (
        ({}, "either run_id"),
        ({"run_id": one, "runs": [other]}, "either run_id"),
        ({"runs": [one, f"{one}/a"]}, "given twice"),
        ({"runs": [one, other]}, "one suite"),
        ({"runs": [{"run_id": one, "level": {}}]}, "Did you mean 'levels'"),
        ({"run_id": f"{one}/z"}, "no variant"),
        ({"run_id": ungraded}, "no trial has a verdict"),
        ({"run_id": one, "sort_by": "speed"}, "latency"),
        ({"run_id": one, "offset": 1}, "only 0 contrasts"),
    ):
        assert message in await user.refused("analyze_run", **arguments)
    alone = await user.analyze_run(run_id=one)
    assert "nothing is compared" in alone["conclusion"] and alone["anova"] == alone["contrasts"] == []
