"""The words that a report's author puts at its top."""

from typing import NamedTuple


class Heading(NamedTuple):
    """A report's title and overview. Both are plain text."""

    title: str | None = None
    overview: str | None = None


NO_HEADING = Heading()
