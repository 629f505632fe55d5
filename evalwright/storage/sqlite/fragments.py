"""The pieces of SQL that several modules share, and the conventions that they assume.

Tables go by these aliases: `t` for trials, `r` for run_tests, `v` for versions, `d` for definitions, `s` for scores.

The store is never analysed, so SQLite has no statistics to plan by, and a bad plan reads a million trials for one
page. These spellings fix the plan on purpose. Compare EXPLAIN QUERY PLAN before you simplify one:

- `CROSS JOIN` is an inner join that keeps the tables in the order written.
- `INDEXED BY` names the index to use.
- `LIMIT -1` is no limit. It keeps a subquery from being merged into the outer query, so that it is computed once.
- A unary `+` before a column keeps that condition from choosing an index.
"""

from collections.abc import Iterable
from typing import Any

from evalwright.core.jsontext import dumps
from evalwright.core.runs import ACTIVE
from evalwright.core.scores import CORRECTION, OUTCOMES

# The values of trials.outcome. They sort worst first, so `outcome < PENDING` matches every finished trial.
FAILED = OUTCOMES.index("failed")
ERRORED = OUTCOMES.index("errored")
PASSED = OUTCOMES.index("passed")
PENDING = OUTCOMES.index("pending")

ACTIVE_STATUSES = repr(ACTIVE)
"""The statuses of a run that has not ended, as a list for IN."""

IS_RERUN = "t.variant < 0"
"""The condition that the trial `t` is a rerun, made to confirm a flip. See `stored_variant`."""
IS_PLANNED = "t.variant >= 0"
VARIANT = f"iif({IS_RERUN}, -1 - t.variant, t.variant)"
"""The number of the variant of the trial `t`, whether it is a rerun or not."""

IS_VISIBLE = "NOT d.holdout"
"""The condition that `d` may be shown. `held_out` states the rule."""
IS_HELD_OUT = "d.holdout"

IS_REGRESSION_SUITE = "suite.kind = 'suite' AND NOT suite.archived AND json_extract(v.spec, '$.type') = 'regression'"
"""The condition that the definition `suite`, whose latest version is `v`, is a regression suite in use."""

JOIN_RUN_TEST = "CROSS JOIN run_tests r ON r.run_id = t.run_id AND r.position = t.position"
"""From a trial `t` to its test's row `r` in the run's plan."""
JOIN_TRIALS = "CROSS JOIN trials t INDEXED BY trials_by_test ON t.run_id = r.run_id AND t.position = r.position"
"""From a test `r` in a run's plan to its trials `t`."""
JOIN_SCORES = "CROSS JOIN scores s ON (s.run_id, s.trial, s.attempt) = (t.run_id, t.number, t.attempt)"
"""From a trial `t` to the scores `s` of its latest attempt."""

JOIN_VERSION_OF_ANY_TEST = "CROSS JOIN versions v ON v.id = r.version_id"
"""From a test `r` in a run's plan to its version `v`, whether it is held out or not."""
JOIN_ANY_TEST = f"{JOIN_VERSION_OF_ANY_TEST} CROSS JOIN definitions d ON d.id = v.definition_id"
"""From a test `r` in a run's plan to its version `v` and its definition `d`, whether it is held out or not."""
JOIN_VISIBLE_TEST = f"{JOIN_ANY_TEST} AND {IS_VISIBLE}"
"""The same, without held-out tests. This is the join for rows that will be shown."""
JOIN_HELD_OUT_TEST = f"{JOIN_ANY_TEST} AND {IS_HELD_OUT}"
"""The same, with only held-out tests, for counting them."""


def stored_variant(variant: int, *, rerun: bool) -> int:
    """The value of trials.variant.

    A rerun was chosen by an outcome, and would bias any figure that it entered. So it is stored under a negative
    number, where a query for a variant's trials cannot come upon it. A query for all of a run's needs `IS_PLANNED`.
    """
    return -1 - variant if rerun else variant


def listed(parameter: str) -> str:
    """A subquery for IN that gives the items of a named parameter, whose value comes from `json_list`.

    A list travels as one JSON array because SQLite limits the number of parameters in a statement.
    """
    return f"(SELECT value FROM json_each(:{parameter}))"


def json_list(items: Iterable[Any]) -> str:
    """The value for a parameter that `listed` reads."""
    return dumps(list(items))


def is_from_grader(score: str) -> str:
    """The condition that the score with this alias is a grader's, and does not stand for a correction."""
    return f"{score}.grader != '{CORRECTION}' AND {score}.grader NOT GLOB '{CORRECTION}:*'"
