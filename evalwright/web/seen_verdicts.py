"""Keeping track of the verdicts that the viewer has shown to its person."""

from contextlib import suppress

from evalwright.core.corrections import fingerprint
from evalwright.engine.exports.reader import ExportedTrial
from evalwright.storage.database import Database, StoreError
from evalwright.storage.review import sightings
from evalwright.storage.review.corrections import CorrectionKeys
from evalwright.storage.review.sightings import Sighting
from evalwright.storage.sqlite.transactions import Tx

_WAIT_S = 0.2
_NO_GRADER = ""
"""Stands for the grader of a trial that failed without being graded, as by a crash."""


class SeenVerdicts:
    """One person's sightings. While the store is locked they are kept here, so that reading never waits for it."""

    def __init__(self, db: Database, person: str) -> None:
        self._db = db
        self._person = person
        self._unsaved: set[Sighting] = set()

    async def note(self, exported: ExportedTrial, grader: str | None = None) -> None:
        """Record that a trial's verdicts are being shown: one grader's, or else all that it has."""
        async with self._db.read() as tx:
            await self.add(tx, exported, grader)
        await self.save()

    async def add(self, tx: Tx, exported: ExportedTrial, grader: str | None = None) -> None:
        """Record the same as `note`, but only in memory. Call `save` after the last of many trials."""
        shown = {score.grader for score in exported.scores if grader in (None, score.grader)}
        if grader is None and not shown and exported.trial.outcome == "failed":
            shown = {_NO_GRADER}
        new = shown - await self._graders_seen(tx, exported)
        self._unsaved |= {Sighting(*self._key(exported), name) for name in new}

    async def save(self) -> None:
        """Store those that are not stored yet, unless the store cannot be written to now."""
        if saving := set(self._unsaved):
            with suppress(StoreError):
                async with self._db.write(wait_s=_WAIT_S) as tx:
                    await sightings.add(tx, saving)
                self._unsaved -= saving

    async def includes(self, tx: Tx, exported: ExportedTrial, grader: str | None) -> bool:
        """Whether the person has seen this grader's verdict. For the whole trial, that of any grader counts."""
        seen = await self._graders_seen(tx, exported)
        return bool(seen) if grader is None else grader in seen

    async def _graders_seen(self, tx: Tx, exported: ExportedTrial) -> set[str]:
        key = self._key(exported)
        unsaved = {item.grader for item in self._unsaved if (item.person, item.test_key, item.output) == key}
        return unsaved | await sightings.graders_seen(tx, *key)

    def _key(self, exported: ExportedTrial) -> tuple[str, str, str]:
        """The fields of a sighting of this trial, apart from the grader."""
        output = fingerprint(exported.transcript) if exported.transcript else None
        return self._person, CorrectionKeys.of(exported.test).question, output or str(exported.trial.transcript_id)
