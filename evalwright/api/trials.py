"""A run's trials as Python objects, read a page at a time, and as a data frame."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from evalwright.core.scores import Outcome, Score, weighted_score
from evalwright.core.text import count
from evalwright.core.transcript import Transcript, Usage
from evalwright.engine.exports import reader
from evalwright.engine.exports.reader import ExportedTrial, ExportScope
from evalwright.engine.exports.scores import trial_scores
from evalwright.engine.plan.selection import pick_variants
from evalwright.storage import trials
from evalwright.storage.held_out import count_held_out_tests
from evalwright.tools.operation import Call

if TYPE_CHECKING:
    import pandas

_PAGE_SIZE = 200
_PASSED: dict[Outcome, bool] = {"passed": True, "failed": False}
_NOT_COLUMNS = ("scores", "graders", "transcript")


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One test, put once to one variant. Its figures are not rounded."""

    trial_id: str
    test: str
    variant: str
    repetition: int
    outcome: Outcome
    passed: bool | None
    """None if it errored, is ungraded or is pending. The pass rate leaves those out too."""
    reason: str
    score: float | None
    """The weighted mean of its graders' scores."""
    input: Any
    """The test's input, or else its messages or its vars."""
    expected: Any
    output: str | None
    tags: list[str]
    latency_ms: float | None
    cost_usd: float | None
    prompt_tokens: int | None
    completion_tokens: int | None
    scores: dict[str, float] = field(repr=False)
    """Its values of the run's scores, by their names in the summary."""
    graders: dict[str, Score] = field(repr=False)
    """Each grader's result, with its `verdict` and `reason`."""
    transcript: Transcript | None = field(repr=False)


class TrialPages:
    """Reads the trials of a run's candidates in the run's own order. No transaction stays open between two pages."""

    def __init__(self, selector: str, *, include_holdout: bool) -> None:
        self._selector = selector
        self._include_holdout = include_holdout
        self._scope: ExportScope | None = None
        self._values: dict[int, dict[str, float]] = {}
        self._last_number = 0

    async def open(self, call: Call) -> list[str]:
        """Find the run, and return a warning for each reason why its rows will not add up to its summary."""
        await call.lab.mark_dead_runs()
        async with call.lab.db.long_read() as tx:
            run, variants, numbers = await pick_variants(tx, self._selector)
            self._scope = ExportScope(run, variants, numbers, holdout=self._include_holdout)
            self._values = await trial_scores(tx, self._scope)
            held_out, _ = await count_held_out_tests(tx, run)
        warnings = []
        if held_out and not self._include_holdout:
            warnings.append(f"{run.ref} has {count(held_out, 'held-out test')}, left out here but not in its summary.")
        if run.active:
            warnings.append(f"{run.ref} is still {run.status}, so some of its trials are pending.")
        return warnings

    async def next_page(self, call: Call) -> list[Trial]:
        """The next trials, or none at the end."""
        scope = self._scope
        assert scope is not None
        async with call.lab.db.read() as tx:
            page = await trials.in_order(
                tx, scope.run, scope.numbers, self._last_number, _PAGE_SIZE, holdout=scope.holdout
            )
            exported = await reader.read_page(tx, scope, page)
        if page:
            self._last_number = page[-1].number
        return [_trial(item, self._values.get(item.trial.number, {})) for item in exported]


def _trial(exported: ExportedTrial, values: dict[str, float]) -> Trial:
    row = exported.trial
    spec = exported.test.spec
    transcript = exported.transcript
    usage = transcript.usage if transcript else Usage(unpriced_calls=1)
    return Trial(
        trial_id=exported.id,
        test=row.test,
        variant=exported.variant.name,
        repetition=row.repetition,
        outcome=row.outcome,
        passed=_PASSED.get(row.outcome),
        reason=row.reason,
        score=weighted_score(exported.scores),
        input=spec.get("input", spec.get("messages", spec.get("vars"))),
        expected=spec.get("expected"),
        output=transcript.output if transcript else None,
        tags=spec.get("tags", []),
        latency_ms=transcript.latency_ms if transcript else None,
        cost_usd=usage.cost_usd,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        scores=values,
        graders={score.grader: score for score in exported.scores},
        transcript=transcript,
    )


def as_row(trial: Trial) -> dict[str, Any]:
    """A trial's plain fields, with a column for each grader's verdict and each score, named as in the CSV export."""
    row = {column: getattr(trial, column) for column in _columns()}
    row |= {f"grader:{name}": score.verdict for name, score in trial.graders.items()}
    return row | {f"score:{name}": value for name, value in trial.scores.items()}


def _columns() -> list[str]:
    return [item.name for item in fields(Trial) if item.name not in _NOT_COLUMNS]


def data_frame(rows: list[dict[str, Any]]) -> "pandas.DataFrame":
    import pandas

    frame = pandas.DataFrame(rows) if rows else pandas.DataFrame(columns=_columns())
    # As objects, these would hold None, which `mean` and `~` handle badly.
    numbers = dict.fromkeys(("score", "latency_ms", "cost_usd"), "float64")
    return frame.astype(numbers | {"passed": "boolean", "prompt_tokens": "Int64", "completion_tokens": "Int64"})
