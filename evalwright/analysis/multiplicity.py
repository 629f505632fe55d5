"""Adjusting p-values for the number of questions asked."""

from collections.abc import Sequence
from typing import Literal

Method = Literal["holm", "bh", "none"]


def adjusted(p_values: Sequence[float | None], method: Method) -> list[float | None]:
    """Holm's or Benjamini and Hochberg's, in the order given. A None is no part of the family, and stays None."""
    result = list(p_values)
    family = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    if method == "holm":
        highest = 0.0
        for smaller, (p, index) in enumerate(family):
            result[index] = highest = max(highest, min(1.0, p * (len(family) - smaller)))
    elif method == "bh":
        lowest = 1.0
        for rank, (p, index) in reversed(list(enumerate(family, 1))):
            result[index] = lowest = min(lowest, p * len(family) / rank)
    return result
