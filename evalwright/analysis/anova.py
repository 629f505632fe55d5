"""Repeated-measures ANOVA for any number of crossed factors, where cells may be missing.

A term is a set of orthonormal contrasts between the cells, and each subject has a score on each of them.
In a complete design that is the textbook analysis. Otherwise the contrasts are those of Type II sums of squares.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

    Matrix = NDArray[float64]

MAX_CROSSED = 5
"""Fifty variants cannot cross more factors than this. With more, there are only main effects."""
_NOTHING = 1e-9

Levels = tuple[str, ...]


@dataclass(frozen=True)
class Term:
    """Where it cannot be tested, its figures are None and `why_null` says why."""

    name: str
    df: tuple[int, int] | None = None
    """Before the correction for sphericity."""
    f: float | None = None
    p: float | None = None
    """After the Greenhouse-Geisser correction."""
    epsilon: float | None = None
    eta_squared: float | None = None
    """Partial."""
    why_null: str | None = None


def repeated_measures(
    factors: Sequence[str], cells: Sequence[Levels], columns: Sequence[Sequence[float]]
) -> list[Term]:
    """Each cell has a level of every factor, and a column with every subject's value."""
    import numpy as np

    values = np.array(columns, dtype=float).T
    highest = len(factors) if len(factors) <= MAX_CROSSED else 1
    return [
        _test(":".join(factors[index] for index in term), values @ _contrasts(cells, term), len(term))
        for order in range(1, highest + 1)
        for term in combinations(range(len(factors)), order)
    ]


def _contrasts(cells: Sequence[Levels], term: tuple[int, ...]) -> "Matrix":
    """What the term can tell apart, and no term that does not contain it can."""
    import numpy as np

    every = range(len(cells[0]))
    others = _basis(np.hstack([_indicators(cells, (index for index in every if index != one)) for one in term]))
    own = _indicators(cells, term)
    return _basis(own - others @ (others.T @ own))


def _indicators(cells: Sequence[Levels], factors: Iterable[int]) -> "Matrix":
    import numpy as np

    kept = list(factors)
    keys = [tuple(cell[index] for index in kept) for cell in cells]
    return np.array([[key == group for group in dict.fromkeys(keys)] for key in keys], dtype=float)


def _basis(columns: "Matrix") -> "Matrix":
    import numpy as np

    vectors, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(vectors[:, lengths > _NOTHING], dtype=float)


def _test(name: str, scores: "Matrix", order: int) -> Term:
    from scipy.special import fdtrc

    subjects, df = scores.shape
    if not df:
        lacking = (
            "no two variants differ in this factor alone" if order == 1 else "the cells that cross these are missing"
        )
        return Term(name, why_null=lacking)
    if subjects < 2:
        return Term(name, why_null="it takes at least two independent tests")
    means = scores.mean(axis=0)
    products = (scores - means).T @ (scores - means)
    effect, error, df_error = subjects * float(means @ means), float(products.trace()), df * (subjects - 1)
    if error < _NOTHING**2 * scores.size:
        same = "zero" if effect < _NOTHING**2 * scores.size else "the same"
        return Term(name, (df, df_error), why_null=f"the effect is {same} on every test, so F has no error term")
    f = effect / error * (subjects - 1) if effect > _NOTHING**2 else 0.0
    epsilon = min(1.0, error**2 / (df * float((products**2).sum())))
    p = float(fdtrc(df * epsilon, df_error * epsilon, f))
    return Term(name, (df, df_error), f, p, epsilon, f / (f + subjects - 1))
