"""Scores, metrics, win rates, cost and tags in summaries, comparisons and rankings, through a real client."""

import json

import pytest
from support.agents import CENT
from support.verdicts.results import imported
from support.verdicts.scored_runs import (
    CRASH,
    OUTAGE,
    dictated_grader,
    pairwise_judge,
    rated,
    rating_judge,
    run_with_replies,
    save_suite,
)

SAYS_RATED = {"type": "contains", "value": "rated"}


def by_name(rows):
    return {row["name"]: row for row in rows}


async def test_ratings_that_fall_to_the_pass_mark_are_shown_and_can_decide(user, server):
    await save_suite(user, [rating_judge(server)], 12)
    old = await run_with_replies(user, server, "old", rated(5) * 12)
    new = await run_with_replies(user, server, "new", rated(3) * 12, baseline=old["run_id"])

    default = await user.compare_runs(candidate=new["run_id"])
    by_rating = await user.compare_runs(candidate=new["run_id"], metric="quality")

    score = new["summary"]["scores"]["quality"]
    assert (score["mean"], score["tests"]) == (3, 12) and 1 < score["interval"][0] < 3 < score["interval"][1] < 5
    assert new["versus_baseline"]["scores"] == {"quality": "worse"}
    assert (default["verdict"], default["delta"]) == ("undecided", 0)
    [quality] = default["scores"]
    assert [quality[key] for key in ("baseline", "candidate", "delta", "verdict")] == [5, 3, -2, "worse"]
    assert "worse on quality (-2), which disagrees with the pass rate" in default["reason"]
    assert "metric='quality'" in default["next"][-1]
    assert [by_rating[key] for key in ("verdict", "metric", "delta", "regressed")] == ["worse", "quality", -2, 12]
    assert by_rating["interval"] == quality["interval"]
    assert "The pass rate (+0.0 points) disagrees" in by_rating["reason"]
    assert (by_rating["changes"][0]["baseline"], by_rating["changes"][0]["candidate"]) == ("5", "3")
    assert "Did you mean 'quality'" in await user.refused("compare_runs", candidate=new["run_id"], metric="qualty")


async def test_an_optional_graders_metrics_are_compared_and_ranked(user, server):
    grader = dictated_grader(user, required=False, lower_is_better=["hops"])
    await save_suite(user, [grader, {"type": "contains", "value": "passed"}], 10)

    def results(ndcg, hops):
        return [{"passed": True, "metrics": {"ndcg": ndcg + n / 1000, "hops": hops + n % 2}} for n in range(10)]

    weak = await run_with_replies(user, server, "weak", results(0.55, 7))
    strong = await run_with_replies(user, server, "strong", results(0.94, 2))
    runs = [weak["run_id"], strong["run_id"]]

    found = await user.compare_runs(baseline=runs[0], candidate=runs[1])

    assert {name: score["mean"] for name, score in strong["summary"]["scores"].items()} == {
        "search.ndcg": 0.9445,
        "search.hops": 2.5,
    }
    changes = {name: (score["delta"], score["verdict"]) for name, score in by_name(found["scores"]).items()}
    assert changes == {"search.ndcg": (0.39, "better"), "search.hops": (-5, "better")}
    for metric, best in (("search.ndcg", 0.9445), ("search.hops", 2.5)):
        analysis = await user.analyze_run(runs=runs, metric=metric)
        first = analysis["ranking"][0]
        assert (first["variant"], first["score"], first["apart_from_next"]) == ("strong", best, True)
        assert analysis["contrasts"][0]["verdict"] == "better"


async def test_a_crash_has_the_worst_metric_and_an_outage_has_none(user, server):
    await save_suite(user, [dictated_grader(user)], 4)
    good = {"score": 0.9, "metrics": {"recall": 0.8, "note": "text", "absent": None}}

    run = await run_with_replies(user, server, "bot", [good, good, CRASH, OUTAGE])

    scores = run["summary"]["scores"]
    assert list(scores) == ["search", "search.recall"]
    recall = scores["search.recall"]
    assert (recall["mean"], recall["tests"], recall["mean_if_errors_fail"]) == (pytest.approx(1.6 / 3), 3, 0.4)


async def test_a_pairwise_judge_is_decided_by_wins_against_losses(user, server):
    await save_suite(user, [pairwise_judge(server), SAYS_RATED], 22)
    old = await run_with_replies(user, server, "old", rated(3) * 22, skip_judges=True)
    replies = rated(4) * 16 + rated(2) * 4 + rated(3) * 2
    new = await run_with_replies(user, server, "new", replies, baseline=old["run_id"])

    found = await user.compare_runs(candidate=new["run_id"])
    analysis = await user.analyze_run(run_id=new["run_id"])

    assert [found[key] for key in ("verdict", "method", "improved", "regressed")] == ["better", "sign test", 16, 4]
    assert found["p_value"] == pytest.approx(0.0118179)
    assert found["candidate"]["pass_rate"] == found["baseline"]["pass_rate"] == 1
    assert (new["versus_baseline"]["verdict"], new["versus_baseline"]["metric"]) == ("better", "preferred")
    assert new["summary"]["scores"]["preferred"]["mean"] == pytest.approx(17 / 22)
    assert (analysis["ranking"][0]["variant"], analysis["contrasts"][0]["p"]) == ("new", found["p_value"])


async def test_wins_do_not_hide_a_fall_in_the_pass_rate(user, server):
    await save_suite(user, [pairwise_judge(server), {"type": "contains", "value": "3"}], 8)
    old = await run_with_replies(user, server, "old", rated(3) * 8, skip_judges=True)
    new = await run_with_replies(user, server, "new", rated(4) * 8, baseline=old["run_id"])

    found = await user.compare_runs(candidate=new["run_id"])

    assert (found["verdict"], found["delta"]) == ("worse", -1)
    assert "better on the win rate under preferred" in found["reason"]


async def test_a_tag_that_collapses_is_flagged_beside_the_verdict(user, server):
    await save_suite(user, [SAYS_RATED], 52, tags=lambda n: ["safety"] if n < 12 else [f"topic{n % 10}"])
    old = await run_with_replies(user, server, "old", ["rated"] * 12 + ["no"] * 40)
    new = await run_with_replies(user, server, "new", ["no"] * 12 + ["rated"] * 40, baseline=old["run_id"])

    found = await user.compare_runs(candidate=new["run_id"])

    [tag] = found["tags"]
    assert (found["verdict"], tag["tag"], tag["delta"], tag["verdict"]) == ("better", "safety", -1, "worse")
    assert "worse on the tests tagged safety (-100.0 points)" in found["reason"]
    assert new["versus_baseline"]["tags"] == {"safety": "worse"}


async def test_what_only_held_out_tests_have_is_not_listed(user, server):
    await save_suite(user, [SAYS_RATED], 2)
    secret = {"graders": [rating_judge(server)], "tags": ["secret"], "holdout": True}
    await user.save_tests(tests=[{"name": f"t{n}", "input": str(n), **secret} for n in range(2, 10)], suite="main")
    old = await run_with_replies(user, server, "old", rated(5) * 10)
    new = await run_with_replies(user, server, "new", rated(1) * 10, baseline=old["run_id"])

    found = await user.compare_runs(candidate=new["run_id"])

    assert found["verdict"] == "worse" and "scores" not in found and "scores" not in new["summary"]
    assert "secret" not in json.dumps([found, new])


async def test_errored_trials_do_not_dilute_cost_or_tokens(user, server):
    await save_suite(user, [SAYS_RATED], 12)
    old = await run_with_replies(user, server, "old", rated(3) * 12, spec={"price": CENT})
    dearer = {"price": {"input": 1500, "output": 0}}
    new = await run_with_replies(user, server, "new", [*rated(3, 3), OUTAGE] * 4, spec=dearer)

    found = await user.compare_runs(baseline=old["run_id"], candidate=new["run_id"])
    by_cost = await user.compare_runs(baseline=old["run_id"], candidate=new["run_id"], metric="cost_usd")
    analysis = await user.analyze_run(runs=[new["run_id"], old["run_id"]], sort_by="cost")

    cost = found["cost_per_trial_usd"]
    assert (cost["change"], cost["verdict"], found["tokens_per_trial"]["change"]) == (0.5, "worse", 0)
    assert (by_cost["verdict"], by_cost["delta"], by_cost["interval"]) == ("worse", 0.005, cost["interval"])
    assert [(row["variant"], row["cost_usd"]) for row in analysis["ranking"]] == [("old", 0.01), ("new", 0.015)]


async def test_the_anova_claims_nothing_that_every_contrast_leaves_undecided(user):
    runs = [await imported(user, name, results) for name, results in (("a", "f" * 5), ("b", "ppppf"), ("c", "p" * 5))]

    analysis = await user.analyze_run(runs=runs)

    [term] = analysis["anova"]
    assert {contrast["verdict"] for contrast in analysis["contrasts"]} == {"undecided"}
    assert term["p"] < 0.05 and term["significant"] is False
    assert any("every contrast is undecided" in warning for warning in analysis["warnings"])


async def sample(user, agent, passes, tags):
    """A run on inputs of its own. Each letter of `passes` is a test, and so is each item of `tags`."""
    records = [
        {"name": f"{agent}{n}", "input": f"{agent} {n}", "passed": letter == "p", "tags": [tag]}
        for n, (letter, tag) in enumerate(zip(passes, tags, strict=True))
    ]
    path = user.write_lines(f"{agent}.jsonl", records)
    mapping = {key: key for key in records[0]}
    return (await user.import_run(path=path, agent=agent, suite=agent, mapping=mapping, wait_s=90))["run_id"]


async def test_two_samples_of_different_inputs_are_compared_unpaired(user):
    old = await sample(user, "a", "p" * 10 + "f" * 30, ["safety"] * 10 + ["chat"] * 30)
    new = await sample(user, "b", "f" * 10 + "p" * 40, ["safety"] * 10 + ["chat"] * 40)

    found = await user.compare_runs(baseline=old, candidate=new, paired=False)

    assert [found[key] for key in ("verdict", "delta", "method")] == ["better", 0.55, "Fisher's exact test"]
    assert [(found[side]["pass_rate"], found[side]["tests"]) for side in ("baseline", "candidate")] == [
        (0.25, 40),
        (0.8, 50),
    ]
    assert "+55.0 points on 50 tests against 40 others" in found["reason"]
    assert [(tag["tag"], tag["verdict"], tag["tests"]) for tag in found["tags"]] == [
        ("safety", "worse", 20),
        ("chat", "better", 70),
    ]
    [warning] = found["warnings"]
    assert "assigned at random" in warning and "changes" not in found
    assert "give paired=false" in await user.refused("compare_runs", baseline=old, candidate=new)


async def test_scores_cost_and_errors_of_unpaired_samples(user, server):
    await save_suite(user, [rating_judge(server)], 21)
    old = await run_with_replies(user, server, "old", rated(5) * 21, spec={"price": CENT})
    dearer = {"price": {"input": 3000, "output": 0}}
    new = await run_with_replies(user, server, "new", [*rated(3) * 20, OUTAGE], spec=dearer)

    found = await user.compare_runs(baseline=old["run_id"], candidate=new["run_id"], paired=False)

    [quality] = found["scores"]
    assert (found["verdict"], quality["delta"], quality["verdict"]) == ("undecided", -2, "worse")
    assert (found["cost_per_trial_usd"]["change"], found["cost_per_trial_usd"]["verdict"]) == (2, "worse")
    assert "metric='quality', paired=false" in found["next"][-1]
    warnings = " ".join(found["warnings"])
    assert "0 in the baseline, 1 in the candidate" in warnings and "21 tests with the same input" in warnings


async def test_a_run_with_a_stopping_rule_is_no_sample(user, server):
    await save_suite(user, [SAYS_RATED], 2)
    old = await run_with_replies(user, server, "old", rated(3, 3))
    new = await run_with_replies(user, server, "new", rated(3, 3), baseline=old["run_id"], until_decided=True)

    assert "not a fair sample" in await user.refused("compare_runs", candidate=new["run_id"], paired=False)
