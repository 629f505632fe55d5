"""The verdicts that the viewer has shown to each person. A label that is given after one is not blind."""

from collections.abc import Iterable
from typing import NamedTuple

from evalwright.storage.database import Tx

EVERY_GRADER = ""


class Sighting(NamedTuple):
    """That a person was shown a verdict on an output. It holds for identical outputs, and after a rescore."""

    person: str
    test_key: str
    """The `question` of the test's `CorrectionKeys`."""
    output: str
    """The transcript's fingerprint, or else its id."""
    grader: str
    """The one grader whose verdict it was, or `EVERY_GRADER`."""


async def add(tx: Tx, sightings: Iterable[Sighting]) -> None:
    await tx.many("INSERT OR IGNORE INTO sightings (person, test_key, output, grader) VALUES (?, ?, ?, ?)", sightings)


async def of_same_output(tx: Tx, sighting: Sighting) -> set[Sighting]:
    """The same person's sightings of the same output, whatever their grader."""
    graders = await tx.column(
        "SELECT grader FROM sightings WHERE person = :person AND test_key = :test_key AND output = :output",
        **sighting._asdict(),
    )
    return {sighting._replace(grader=grader) for grader in graders}
