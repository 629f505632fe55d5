"""Errors that are meant to be read by the caller, and helpers for wording them."""

import difflib
import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Self

_MAX_SUGGESTIONS = 3
_MIN_SIMILARITY = 0.6
_COMPARED_CHARS = 200
_LISTED_NAMES = 25
_FIELD = re.compile(r"(\w+)(?:\[(\d+)\])?")

Keys = tuple[str | int, ...]
"""The way to a part of a document: the names of fields, and the positions or names of lists' items."""


class Refusal(ValueError):
    """A request that cannot be carried out. The message says why, and what would work."""

    keys: Keys = ()
    """The part of the input that is wrong, as far as that is known. A file's reader turns it into a line."""

    def at(self, *keys: str | int) -> Self:
        self.keys = keys
        return self


class GateRefusal(Refusal):
    """A request that needed a gate to pass, which it did not. `verdict` is the gate's."""

    def __init__(self, message: str, verdict: str = "fail") -> None:
        super().__init__(message)
        self.verdict = verdict


class ServiceError(Refusal):
    """A request that an outside service did not carry out. `status` is None if no reply came that could be read."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        """Whether the same request may work later. If so, it may also have been carried out."""
        if self.status is None or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return True
        return self.status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class Place(str):
    """A place as messages word it, with the keys that lead there."""

    keys: Keys

    @classmethod
    def of(cls, text: str, *keys: str | int) -> Self:
        place = cls(text)
        place.keys = keys
        return place


class located:
    """A context manager that prefixes any refusal raised inside it with the place that it concerns.

    For example:

        with located("message 3"):
            raise Refusal("has no content")  # becomes "message 3: has no content"

    If the place is a `Place`, or a field such as "graders[2]", it also goes before the refusal's keys.
    """

    __slots__ = ("_where",)

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Refusal):
            raise type(error)(f"{self._where}: {error}").at(*self._keys_to(error)) from None

    def _keys_to(self, refusal: Refusal) -> Keys:
        if isinstance(self._where, Place):
            return (*self._where.keys, *refusal.keys)
        field = _FIELD.fullmatch(self._where)
        if field is None:
            # The refusal's own keys start from somewhere else, such as another file.
            return ()
        name, index = field.groups()
        return (name, *refusal.keys) if index is None else (name, int(index), *refusal.keys)


def suggest(wrong: str, known: Iterable[str], *, label: str = "Valid") -> str:
    """A sentence that offers the nearest names, or else the valid ones."""
    names = list(known)
    similar = difflib.get_close_matches(wrong[:_COMPARED_CHARS], names, n=_MAX_SUGGESTIONS, cutoff=_MIN_SIMILARITY)
    if wrong and not similar:
        similar = [name for name in names if wrong.casefold() in name.casefold()][:_MAX_SUGGESTIONS]
    if similar:
        return f"Did you mean {' or '.join(map(repr, similar))}?"
    return f"{label}: {some(names, _LISTED_NAMES)}." if names else "There are none yet."


def some(names: Iterable[str], limit: int = 3) -> str:
    """The first few names, and how many more there are, such as "a, b, c and 2 more"."""
    listed = list(names)
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def innermost(error: BaseException) -> BaseException:
    """The first real exception inside the groups that task groups wrap around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
