"""How callers name a version of a saved thing, and a variant of a run."""

from typing import NamedTuple, Self

PINNED = "@pinned"
LATEST = "latest"
"""Stands for the id of the newest run."""
_STORE = "store:"
# A longer number would not fit SQLite's integers.
_MAX_VERSION_DIGITS = 14


class VersionSelector(NamedTuple):
    """`name`, `name@3` or `name@pinned`. A name may hold an @ of its own, as in `shop@prod`."""

    name: str
    version: int | None = None
    pinned: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.endswith(PINNED):
            return cls(text.removesuffix(PINNED), pinned=True)
        name, at, number = text.rpartition("@")
        if at and number.isdecimal() and len(number) <= _MAX_VERSION_DIGITS:
            return cls(name, int(number))
        return cls(text)

    @property
    def is_latest(self) -> bool:
        """Whether it is a bare name, which stands for the latest version."""
        return self.version is None and not self.pinned

    def __str__(self) -> str:
        if self.pinned:
            return self.name + PINNED
        return self.name if self.version is None else f"{self.name}@{self.version}"


class VariantSelector(NamedTuple):
    """`RUN_ID` or `RUN_ID/VARIANT`. A variant's name may hold slashes, as in `openai/gpt-6-sol`."""

    run: str
    variant: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        run, _, variant = text.partition("/")
        return cls(run, variant or None)

    def __str__(self) -> str:
        return f"{self.run}/{self.variant}" if self.variant else self.run


class WindowRange(NamedTuple):
    """`FIRST..LAST/ARM`: one arm of a rule's windows of live traffic. Without LAST, it goes up to the newest."""

    first: str
    last: str | None
    arm: str | None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The range, or None if the text is of another kind."""
        refs, arm = VariantSelector.parse(text)
        first, dots, last = refs.partition("..")
        return cls(first, last or None, arm) if dots and not text.startswith(_STORE) else None


class StoreSelector(NamedTuple):
    """`store:PATH#RUN_ID`: a run of another project's store. Without `#RUN_ID`, it is the newest one there."""

    path: str
    run: str
    """As a `VariantSelector` is written."""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The selector, or None if the text is of another kind."""
        if not text.startswith(_STORE):
            return None
        path, _, run = text.removeprefix(_STORE).partition("#")
        return cls(path, run or LATEST)

    def __str__(self) -> str:
        return f"{_STORE}{self.path}#{self.run}"
