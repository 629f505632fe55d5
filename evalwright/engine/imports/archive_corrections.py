"""Bringing an exported run's corrections into the store, without repeating those that it has."""

from typing import NamedTuple

from evalwright.analysis.review import verdicts
from evalwright.core.corrections import Correction
from evalwright.core.runs import trial_id
from evalwright.host.secrets import Masker
from evalwright.storage.archives import RestoredTrial
from evalwright.storage.review import corrections
from evalwright.storage.review.corrections import CorrectionKeys
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

# Above every real id, so that a stored correction counts as the later of two, whatever ids the other store gave.
_NEWEST_ID = 2**62


class _MissingCorrection(NamedTuple):
    correction: Correction
    trial_number: int
    keys: CorrectionKeys
    made_on_trial: bool
    """Whether it was made on this trial's transcript, as opposed to an identical one."""


class ArchiveCorrections:
    """Collects the corrections of an export trial by trial, and then saves those that the store lacks."""

    def __init__(self, tx: Tx, masker: Masker) -> None:
        self._tx = tx
        self._masker = masker
        # By their ids in the exporting store, and their tests.
        self._missing: dict[tuple[int, CorrectionKeys], _MissingCorrection] = {}
        self.applied_up_to = 0
        """The id, in this store, of the last correction that the exported outcomes reflect."""

    async def collect(self, trial: RestoredTrial, keys: CorrectionKeys) -> None:
        archived = trial.line
        if not archived.corrections or archived.transcript is None:
            return
        [of_test] = await corrections.for_trials(self._tx, [(keys, trial.transcript_id)])
        stored = verdicts.concerning(of_test, archived.transcript, trial.transcript_id)
        stored += [correction for correction in of_test if correction.scope == "item"]
        for exported in archived.corrections:
            # One that the store has, or has had overruled since, must not come back as its author's latest word.
            successors = [correction for correction in stored if _is_same_or_overrules(correction, exported)]
            if not successors:
                self._note_missing(exported, trial, keys)
            elif exported.id <= archived.origin.run.settings.corrections_up_to:
                copies = [correction.id for correction in successors if correction.at == exported.at]
                self.applied_up_to = max([self.applied_up_to, *copies])

    def _note_missing(self, exported: Correction, trial: RestoredTrial, keys: CorrectionKeys) -> None:
        """Note a correction once, though identical trials all list it. The trial that it was made on is preferred."""
        made_on_trial = exported.transcript_id == trial.line.origin.transcript_id
        noted = self._missing.get((exported.id, keys))
        if noted is None or (made_on_trial and not noted.made_on_trial):
            moved = exported.model_copy(update={"transcript_id": trial.transcript_id})
            self._missing[exported.id, keys] = _MissingCorrection(moved, trial.number, keys, made_on_trial)

    async def save(self, run: Run, exported_up_to: int) -> None:
        """Save them in their first order, which decides what replaces what, and which of them the outcomes reflect.

        `exported_up_to` is the exported run's `corrections_up_to`.
        """
        for (exported_id, _), missing in sorted(self._missing.items()):
            update = {"id": 0, "trial_id": trial_id(run.ref, missing.trial_number)}
            correction = self._masker.record(missing.correction.model_copy(update=update))
            await corrections.add(self._tx, run, missing.trial_number, missing.keys, [correction])
            if exported_id <= exported_up_to:
                self.applied_up_to = await corrections.last_id(self._tx)


def _is_same_or_overrules(stored: Correction, exported: Correction) -> bool:
    return stored.at >= exported.at and stored.model_copy(update={"id": _NEWEST_ID}).replaces(exported)
