"""Listing the trials of a run that match a filter, for the viewer. Held-out tests are left out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from evalwright.core.scores import MEASURES_ONLY, OUTCOMES, Outcome
from evalwright.storage.held_out import any_held_out
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import JOIN_RUN_TEST, JOIN_VISIBLE_TEST, json_list, listed
from evalwright.storage.sqlite.transactions import Tx

_HAS_SCORE = """EXISTS (
    SELECT 1 FROM scores s WHERE (s.run_id, s.trial, s.attempt) = (t.run_id, t.number, t.attempt) AND {}
)"""
_VERDICT = "coalesce(json_extract(s.body, '$.corrected'), json_extract(s.body, '$.outcome'))"
# By the field of `TrialFilter` that is its parameter.
_CONDITIONS = {
    "outcome": "t.outcome = :outcome",
    "numbers": f"t.number IN {listed('numbers')}",
    "without": f"t.number NOT IN {listed('without')}",
    "tests": f"""t.position IN (
        SELECT position FROM run_tests WHERE run_id = :run_id AND +version_id IN (
            SELECT version.id
            FROM definitions test
            CROSS JOIN versions version ON version.definition_id = test.id
            WHERE test.kind = 'test' AND test.folded_name IN {listed("folded_tests")} AND test.name IN {listed("tests")}
        )
    )""",
    "tag": "EXISTS (SELECT 1 FROM json_each(v.spec, '$.tags') WHERE value = :tag)",
    "grader": _HAS_SCORE.format(
        f"s.grader = :grader AND s.grader NOT IN {listed('measures')} AND {_VERDICT} != 'passed'"
    ),
    "predicted": _HAS_SCORE.format("json_extract(s.body, '$.label') = :predicted"),
}


@dataclass(frozen=True)
class TrialFilter:
    """Which of a run's trials to list. A field that is None matches every trial."""

    variants: Sequence[int]
    outcome: Outcome | None = None
    numbers: Collection[int] | None = None
    without: Collection[int] | None = None
    """The numbers of trials to leave out."""
    tests: Collection[str] | None = None
    tag: str | None = None
    grader: str | None = None
    """A grader that failed the trial or errored on it, after corrections."""
    predicted: str | None = None
    """The class that a grader of labels read in the reply."""


class Listed(NamedTuple):
    """A trial that matches."""

    outcome: int
    """An index into `OUTCOMES`."""
    number: int


async def worst_first(tx: Tx, run: Run, wanted: TrialFilter, limit: int) -> tuple[list[Listed], int]:
    """The first trials that match, and how many match in all."""
    source, values = await _source(tx, run, wanted)
    rows = await tx.all(
        f"""
        WITH matching AS MATERIALIZED (SELECT t.outcome, t.number {source})
        SELECT outcome, number, (SELECT count(*) FROM matching) AS total
        FROM matching
        ORDER BY outcome, number
        LIMIT :limit
        """,
        limit=max(limit, 1),
        **values,
    )
    return [Listed(row["outcome"], row["number"]) for row in rows[:limit]], rows[0]["total"] if rows else 0


async def count_visible(tx: Tx, run: Run, variants: Sequence[int]) -> int:
    _, total = await worst_first(tx, run, TrialFilter(variants), limit=0)
    return total


async def positions_of(tx: Tx, run: Run, test_id: int) -> list[int]:
    """Where a run has any version of this test."""
    return await tx.column(
        """
        SELECT position
        FROM run_tests
        WHERE run_id = :run_id AND version_id IN (SELECT id FROM versions WHERE definition_id = :test_id)
        """,
        run_id=run.id,
        test_id=test_id,
    )


async def _source(tx: Tx, run: Run, wanted: TrialFilter) -> tuple[str, dict[str, Any]]:
    """The FROM and WHERE clauses for the trials `t` that match, and their parameters."""
    values: dict[str, Any] = {
        "run_id": run.id,
        "variants": json_list(wanted.variants),
        "measures": json_list(MEASURES_ONLY),
    }
    conditions = ["t.run_id = :run_id", f"+t.variant IN {listed('variants')}"]
    last_number = max(wanted.numbers or (), default=0)
    if wanted.numbers and 2 * len(wanted.numbers) > last_number:
        # A search for a common word finds nearly every trial, and a list of the others is quicker to check.
        others = set(range(1, last_number)).difference(wanted.numbers)
        wanted = replace(wanted, numbers=None, without=others.union(wanted.without or ()))
        conditions.append("t.number <= :last_number")
        values["last_number"] = last_number
    for name, condition in _CONDITIONS.items():
        value = getattr(wanted, name)
        if value is not None:
            conditions.append(condition)
            values[name] = value if isinstance(value, str) else json_list(value)
    if wanted.outcome is not None:
        values["outcome"] = OUTCOMES.index(wanted.outcome)
    if wanted.tests is not None:
        values["folded_tests"] = json_list(name.casefold() for name in wanted.tests)
    needs_tests = wanted.tag is not None or await any_held_out(tx)
    joins = f"{JOIN_RUN_TEST} {JOIN_VISIBLE_TEST}" if needs_tests else ""
    return f"FROM trials t {joins} WHERE {' AND '.join(conditions)}", values


async def last_number(tx: Tx, run: Run) -> int:
    """The highest number among the run's trials, or 0 if it has none."""
    return await tx.value("SELECT max(number) FROM trials WHERE run_id = ?", run.id) or 0
