"""The verdicts that the viewer has shown to each person. A label that is given after one is not blind."""

from collections.abc import Iterable
from typing import NamedTuple

from evalwright.storage.sqlite.transactions import Tx


class Sighting(NamedTuple):
    """That a person was shown a grader's verdict on an output. It holds for identical outputs, and after a rescore."""

    person: str
    test_key: str
    """The `question` of the test's `CorrectionKeys`."""
    output: str
    """The transcript's fingerprint, or else its id."""
    grader: str


async def add(tx: Tx, sightings: Iterable[Sighting]) -> None:
    await tx.many("INSERT OR IGNORE INTO sightings (person, test_key, output, grader) VALUES (?, ?, ?, ?)", sightings)


async def graders_seen(tx: Tx, person: str, test_key: str, output: str) -> set[str]:
    """The graders whose verdicts on an output this person was shown."""
    sql = "SELECT grader FROM sightings WHERE person = ? AND test_key = ? AND output = ?"
    return set(await tx.column(sql, person, test_key, output))
