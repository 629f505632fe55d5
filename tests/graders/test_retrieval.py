"""The retrieval grader. Its metrics are checked against trec_eval's."""

import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.graders import parse_grader
from evalwright.graders.retrieval import ranking_metrics

IDS = st.sampled_from([f"d{number}" for number in range(12)])
# The input is the context to reply with.
AGENT = """
import json
def answer(case):
    return {"response": "ok", "context": json.loads(case["input"])}
"""


@given(st.lists(IDS, unique=True, min_size=1), st.dictionaries(IDS, st.integers(1, 4), min_size=1), st.integers(1, 15))
def test_metrics_equal_trec_evals(ranking, gains, k):
    def trec_eval(measures, ranked):
        run = {"q": {key: float(-rank) for rank, key in enumerate(ranked)}}
        return pytrec_eval.RelevanceEvaluator({"q": gains}, measures).evaluate(run)["q"]

    oracle = trec_eval({f"recall.{k}", f"P.{k}", f"ndcg_cut.{k}"}, ranking)
    assert ranking_metrics(ranking, gains, k) == pytest.approx(
        {
            "recall": oracle[f"recall_{k}"],
            "precision": oracle[f"P_{k}"],
            "ndcg": oracle[f"ndcg_cut_{k}"],
            # trec_eval has no cut-off for this one.
            "mrr": trec_eval({"recip_rank"}, ranking[:k])["recip_rank"],
        }
    )


def test_a_repeated_id_gains_once():
    metrics = ranking_metrics(["a", "a", "b"], {"a": 1, "b": 1}, k=2)
    assert (metrics["recall"], metrics["precision"]) == (0.5, 0.5)


async def test_verdicts_metrics_and_clusters(user):
    cases = {
        "perfect": ('[{"id": "a"}, {"id": 7}]', ["a", 7], "passed", ""),
        "more than k are relevant": ('["a", "b"]', ["a", "b", "c"], "passed", ""),
        "low": ('["x", "y", "a"]', "a", "failed", 'wanted recall@2 >= 1, got 0 for ["x","y"], without ["a"]'),
        "gain of 0": ('[{"id": "x"}]', {"a": 2, "x": 0}, "failed", 'without ["a"]'),
        "empty": ("[]", ["a"], "failed", "got 0 for []"),
        "silent": ("null", ["a"], "errored", "the reply has no context"),
    }
    await user.python_agent(AGENT)
    graders = [{"type": "retrieval", "k": 2}]
    await user.linked(
        [{"name": name, "input": case[0], "expected": case[1], "graders": graders} for name, case in cases.items()]
    )
    run = await user.run()
    for row in await user.all_rows(run["run_id"]):
        *_, outcome, reason = cases[row["test"]]
        assert row["outcome"] == outcome and reason in row.get("reason", ""), row
    ndcg = run["summary"]["scores"]["retrieval.ndcg"]
    assert (ndcg["mean"], ndcg["tests"], ndcg["mean_if_errors_fail"]) == (0.4, 5, pytest.approx(1 / 3, abs=1e-3))
    clusters = str((await user.list_failures(run_id=run["run_id"]))["clusters"])
    assert "rank too low" in clusters and "nothing was retrieved" in clusters


@pytest.mark.parametrize(
    ("expected", "cause"),
    [([], "no relevant id"), ({"a": 0}, "no relevant id"), ({"a": -1}, "a gain"), ([{"id": "a"}], "a list of ids")],
)
def test_a_value_without_relevant_ids_is_refused(expected, cause):
    with pytest.raises(Refusal, match=cause):
        parse_grader({"type": "retrieval"}).check_test(TestSpec(name="t", input="q", expected=expected))
