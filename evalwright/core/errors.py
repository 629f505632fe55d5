"""Errors that are meant to be read by the caller."""

import difflib
from collections.abc import Iterable


class Refusal(ValueError):
    """A request that cannot be carried out. The message says why, and what would work."""


class GateRefusal(Refusal):
    """Something that needed a gate to pass, which did not."""

    def __init__(self, message: str, verdict: str = "fail") -> None:
        super().__init__(message)
        self.verdict = verdict


class located:
    """Prefix any refusal raised inside with the place that it concerns."""

    __slots__ = ("_where",)

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Refusal):
            raise type(error)(f"{self._where}: {error}") from None


def suggest(wrong: str, known: Iterable[str], *, label: str = "Valid") -> str:
    """A sentence that offers the nearest names, or else the valid ones."""
    names = list(known)
    near = difflib.get_close_matches(wrong[:200], names, n=3, cutoff=0.6)
    near = near or [name for name in names if wrong and wrong.casefold() in name.casefold()][:3]
    if near:
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"{label}: {some(names, 25)}." if names else "There are none yet."


def some(names: Iterable[str], limit: int = 3) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def innermost(error: BaseException) -> BaseException:
    """The first real exception inside the groups that task groups wrap around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
