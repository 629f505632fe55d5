"""The retrieval grader, and its metrics of a ranking."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from evalwright.core import jsontext
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.scores import Aspect
from evalwright.core.spec import decoded
from evalwright.core.text import places_to_tell_apart, quote
from evalwright.core.transcript import Passage, Transcript
from evalwright.graders.base import CannotGrade, Context, Evidence, Finding, ValueGrader

MAX_K = 10_000
MAX_GAIN = 10**9
_FORMS = "a list of ids, or an object of ids and their gains"


def ranking_metrics(ranking: Sequence[str | None], gains: Mapping[str, float], k: int) -> dict[str, float]:
    """Recall, precision, MRR and nDCG of the first k ids, as trec_eval defines them.

    `gains` has the relevant ids. One that comes again takes up a place, and gains nothing there.
    """
    unseen = dict(gains)
    gained = [0.0 if key is None else unseen.pop(key, 0.0) for key in ranking[:k]]
    ranks = [rank for rank, gain in enumerate(gained, start=1) if gain]
    ideal = sorted(gains.values(), reverse=True)[:k]
    return {
        "recall": len(ranks) / len(gains),
        "precision": len(ranks) / k,
        "mrr": 1 / ranks[0] if ranks else 0.0,
        "ndcg": min(1.0, _discounted(gained) / _discounted(ideal)),
    }


def _discounted(gains: Iterable[float]) -> float:
    return math.fsum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, start=1))


class Retrieval(ValueGrader):
    """The reply's context has the relevant passages among its first k. The value is [id, ...] or {id: gain}. It gives
    the metrics recall, precision, mrr and ndcg."""

    example: ClassVar[dict[str, Any]] = {"type": "retrieval", "k": 5, "value": ["returns", "shipping"]}
    evidence: ClassVar[Evidence] = "context"

    k: int = Field(10, ge=1, le=MAX_K, description="How many of the first passages are graded.")
    metric: Literal["recall", "precision", "mrr", "ndcg"] = Field(
        "recall", description="The metric that decides whether the trial passes."
    )
    threshold: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The lowest value of the metric that passes. Default: the value that a perfect ranking gets.",
    )

    def _gains(self, test: TestSpec) -> dict[str, float]:
        """The gain of each relevant id, the highest first."""
        wanted = decoded(self.wanted(test))
        if isinstance(wanted, dict):
            gains = wanted
        else:
            ids = wanted if isinstance(wanted, list) else [wanted]
            if not all(type(item) in (str, int) for item in ids):
                raise Refusal(f"the value should be {_FORMS}, got {quote(wanted)}")
            gains = dict.fromkeys(map(str, ids), 1)
        if not all(jsontext.is_number(gain) and 0 <= gain <= MAX_GAIN for gain in gains.values()):
            raise Refusal(f"a gain should be a number from 0 to {MAX_GAIN:,}, got {quote(wanted)}")
        relevant = sorted((key for key in gains if key and gains[key]), key=gains.__getitem__, reverse=True)
        if not relevant:
            raise Refusal(f"{quote(wanted)} has no relevant id, so recall and ndcg would mean nothing")
        return {key: float(gains[key]) for key in relevant}

    def check_test(self, test: TestSpec) -> None:
        self._gains(test)

    def aspect(self) -> Aspect | None:
        return None

    def may_read_expected(self, test: TestSpec) -> bool:
        return self.value is None

    def perfect_reply(self, test: TestSpec) -> Transcript:
        return Transcript(context=[Passage(id=key) for key in self._gains(test)])

    async def grade(self, context: Context) -> Finding:
        passages = context.transcript.context
        if passages is None:
            why = context.transcript.unread.get("context", "have the agent give it, or [] if it retrieved nothing")
            raise CannotGrade(f"the reply has no context: {why}")
        gains = self._gains(context.test)
        ranking = [passage.text if passage.id is None else passage.id for passage in passages]
        metrics = ranking_metrics(ranking, gains, self.k)
        value = metrics[self.metric]
        threshold = self.threshold or ranking_metrics(list(gains), gains, self.k)[self.metric]
        # A value that is exactly the threshold must not fail by a rounding error.
        passed = round(value, 9) >= round(threshold, 9)

        top = set(ranking[: self.k])
        missed = [key for key in gains if key not in top]
        places = places_to_tell_apart(value, threshold)
        got = f"{value:.{places}g} for {quote(ranking[: self.k])}"
        if missed:
            got += f", without {quote(missed)}"
        subject = "" if passed else self._how_missed(passages, set(ranking), missed, found_any=bool(metrics["recall"]))
        wanted = f"{self.metric}@{self.k} >= {threshold:.{places}g}"
        return Finding(passed, wanted, got, score=value, metrics=metrics, subject=subject)

    def _how_missed(
        self, passages: list[Passage], retrieved: set[str | None], missed: list[str], *, found_any: bool
    ) -> str:
        """The subject of a failure."""
        if not passages:
            return "nothing was retrieved"
        if all(key in retrieved for key in missed):
            return "the relevant passages rank too low"
        if found_any:
            return "some relevant passages are missing"
        has_ids = any(passage.id is not None for passage in passages)
        return "no relevant passage" if has_ids else "the passages have no ids"
