"""Taking a baseline's answers from another project's store. Its tests, graders and corrections stay there."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evalwright.core.errors import Refusal, located
from evalwright.core.selectors import StoreSelector
from evalwright.core.text import count
from evalwright.engine.library.tests import read_versions
from evalwright.engine.plan.selection import pick_variant
from evalwright.host import trust
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.storage import archives, definitions, run_totals, transcripts, trials
from evalwright.storage.copies.other_stores import read_other_store
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

_PAGE = 200


class Answer(NamedTuple):
    """One trial of the other run, whose transcript is now in this store."""

    repetition: int
    transcript_id: int
    imported_pass: bool | None


@dataclass
class OtherRun:
    """What a run of another store has for the tests of a new run."""

    label: str
    agent: str
    repetitions: int
    answers: dict[int, list[Answer]] = field(default_factory=lambda: defaultdict(list))
    """By the id of the test's version in this store."""
    left_behind: set[str] = field(default_factory=set)
    """The names of its tests that the new run does not take."""
    unmatched: set[str] = field(default_factory=set)
    """The names of those that it does take, but that had another input there."""


async def copy_answers(tx: Tx, project: Project, selector: StoreSelector, version_ids: Sequence[int]) -> OtherRun:
    """Store the other run's transcripts of those of the tests that have the same name and input there."""
    path = _store_path(project, selector.path)
    questions = {test.name: (test.input_hash, test.version_id) async for test in read_versions(tx, version_ids)}
    async with read_other_store(path) as other_tx:
        with located(selector.path):
            run, variants, number = await pick_variant(other_tx, selector.run)
            await _check_whole(other_tx, run, number)
        label = str(selector._replace(run=run.selector(variants, number)))
        other = OtherRun(label, variants[number].agent, run.settings.repetitions)
        last_number = 0
        while page := await trials.in_order(other_tx, run, [number], last_number, _PAGE, holdout=True, reruns=False):
            last_number = page[-1].number
            paired = await _pair(other_tx, page, questions, other)
            await _copy_page(tx, other_tx, run, paired, other)
    return other


def _store_path(project: Project, path: str) -> Path:
    """The store that a path names, or that of the project that it names. It may be outside this project."""
    if trust.restricted():
        raise Refusal("another store cannot be read over HTTP. Export its run as jsonl, and import that.")
    place = project.root / path
    store = Project.at(place).db if os.path.isdir(place) else place
    if not os.path.isfile(store):
        raise Refusal(f"there is no store at {store}")
    return store.resolve()


async def _check_whole(other_tx: Tx, run: Run, variant: int) -> None:
    """Refuse a run that has only a part of its trials, since this store could not tell how that part was chosen."""
    if run.status != "completed":
        raise Refusal(f"{run.ref} is {run.status}, and only a completed run can be another project's baseline")
    # A rescore or an import is completed even if the run that it took its trials from was not.
    if unfinished := (await run_totals.get(other_tx, run))[variant].unfinished:
        raise Refusal(f"{run.ref} has {count(unfinished, 'unfinished trial')}, so it is not a fair sample")
    if run.settings.stopping or run.settings.rescores_settled:
        raise Refusal(
            f"{run.ref} ran with until_decided, so it is not a fair sample. Choose a run that was made without it."
        )


async def _pair(
    other_tx: Tx, page: list[trials.TrialRow], questions: dict[str, tuple[str | None, int]], other: OtherRun
) -> list[tuple[trials.TrialRow, int]]:
    """The trials that answered one of the questions, each with the id of that test's version in this store."""
    paired = []
    tests = await definitions.by_version_ids(other_tx, [trial.version_id for trial in page])
    for trial, test in zip(page, tests, strict=True):
        if test.name not in questions:
            other.left_behind.add(test.name)
            continue
        input_hash, version_id = questions[test.name]
        if test.input_hash == input_hash and trial.transcript_id is not None:
            paired.append((trial, version_id))
        else:
            other.unmatched.add(test.name)
    return paired


async def _copy_page(
    tx: Tx, other_tx: Tx, run: Run, paired: list[tuple[trials.TrialRow, int]], other: OtherRun
) -> None:
    old_ids = [trial.transcript_id for trial, _ in paired if trial.transcript_id is not None]
    by_id = await transcripts.get_many(other_tx, old_ids)
    masker = Masker()
    new_ids = await transcripts.add(tx, [masker.record(by_id[old_id]) for old_id in old_ids])
    details = await archives.details(other_tx, run, [trial.number for trial, _ in paired])
    for (trial, version_id), new_id in zip(paired, new_ids, strict=True):
        other.answers[version_id].append(Answer(trial.repetition, new_id, details[trial.number]["imported_pass"]))
