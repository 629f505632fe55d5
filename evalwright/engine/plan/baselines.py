"""A run's baseline: an agent run alongside, or stored transcripts that are graded afresh."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from evalwright.core.errors import Refusal, located, suggest
from evalwright.core.notices import collect_warnings, warn
from evalwright.core.selectors import LATEST, StoreSelector, VariantSelector, VersionSelector
from evalwright.core.text import count, quote
from evalwright.core.transcript import Transcript
from evalwright.engine.library.tests import batches
from evalwright.engine.plan.other_stores import OtherRun, copy_answers
from evalwright.engine.plan.selection import pick_variant
from evalwright.engine.plan.variants import VariantRequest, choose_variants
from evalwright.host.project import Project
from evalwright.storage import definitions, plans, runs, transcripts
from evalwright.storage.definitions import Version
from evalwright.storage.review import corrections
from evalwright.storage.runs import OTHER_STORE, Run, Variant
from evalwright.storage.sqlite.transactions import Tx

NAME = "baseline"
RECORDED = "recorded"
"""The selector for the tests' own recordings."""


@dataclass(frozen=True)
class Baseline:
    """What a run's candidates are compared with."""

    label: str
    variant: Variant
    alongside: bool = False
    """Whether it is an agent that the run calls."""
    source: tuple[Run, int] | None = None
    """The run and the variant's number, if its transcripts are copied from a run."""
    other: OtherRun | None = None
    """The run, if it is one of another store."""

    def ahead_of(self, candidates: list[Variant]) -> list[Variant]:
        """A run's variants: this one, under a name that no candidate has, and then the candidates."""
        taken = any(variant.name == NAME for variant in candidates)
        return [dataclasses.replace(self.variant, name=f"{NAME}*" if taken else NAME), *candidates]


async def names_run(tx: Tx, selector: str) -> bool:
    """Whether a baseline's selector names a run. An agent that is called "latest" comes before the newest run."""
    if selector.lower() == LATEST and await definitions.find(tx, "agent", selector):
        return False
    return await runs.find(tx, VariantSelector.parse(selector).run) is not None


async def choose(
    tx: Tx,
    project: Project,
    selector: str,
    candidates: list[Variant],
    segment: str | None,
    version_ids: Sequence[int] = (),
) -> Baseline:
    """Find the baseline that a selector names: "recorded", a run here or in another store, "pinned", or an agent.

    `version_ids` are the new run's tests, whose answers are copied at once from another store.
    """
    with located("baseline"):
        first = candidates[0]
        if selector == RECORDED:
            variant = Variant(NAME, agent_id=first.agent_id, agent_name=first.agent_name, levels={"recorded": True})
            return Baseline(RECORDED, variant)
        in_store = StoreSelector.parse(selector)
        if in_store and not await definitions.find(tx, "agent", VersionSelector.parse(selector).name):
            return _of_other_store(await copy_answers(tx, project, in_store, version_ids), first)
        if await names_run(tx, selector):
            run, variants, number = await pick_variant(tx, selector)
            if run.active:
                raise Refusal(f"{run.ref} is still {run.status}. Wait for it with get_run(wait_s=...).")
            return Baseline(run.selector(variants, number), variants[number], source=(run, number))
        if selector == "pinned":
            if len({variant.agent_id for variant in candidates}) > 1:
                raise Refusal(
                    "there are several agents, so write AGENT@pinned to say whose pinned version is the baseline"
                )
            selector = str(VersionSelector(first.agent_name, pinned=True))
        elif not await definitions.find(tx, "agent", VersionSelector.parse(selector).name):
            known = [RECORDED, "pinned", *await definitions.names(tx, "agent")]
            raise Refusal(f"{quote(selector)} is neither a run nor an agent. {suggest(selector, known)}")
        # The baseline is meant to be out of date, so warnings about that are dropped.
        with collect_warnings():
            [variant] = await choose_variants(tx, project, VariantRequest([selector], segment=segment))
    if any(variant.hash == candidate.hash for candidate in candidates):
        warn("same_agent", f"The baseline {variant.agent} is the same as the candidate, so any difference is chance.")
    return Baseline(variant.agent, variant, alongside=True)


def _of_other_store(other: OtherRun, candidate: Variant) -> Baseline:
    if other.left_behind:
        warn(
            "baseline_in_part",
            f"This run leaves out {count(len(other.left_behind), 'test')} of {other.label}. If you chose the "
            "remaining tests by their results in that run, the comparison is biased, and Evalwright cannot "
            "detect that.",
        )
    # Its agent is not saved here, so it is filed under the candidate's, as recordings are.
    variant = Variant(NAME, candidate.agent_id, candidate.agent_name, levels={OTHER_STORE: other.agent})
    return Baseline(other.label, variant, other=other)


async def copy_trials(
    tx: Tx, baseline: Baseline, run: Run, version_ids: Sequence[int], *, keep_imported: bool = False
) -> None:
    """Give a run the trials of a stored baseline. It refuses a baseline that has none of the run's tests."""
    if baseline.source:
        source_run, source_variant = baseline.source
        covered = await plans.copy_baseline(tx, source_run, source_variant, run, keep_imported=keep_imported)
        lacking = f"{baseline.label} has no result for"
    elif baseline.other:
        covered = await _add_answers(tx, run, version_ids, baseline.other, keep_imported=keep_imported)
        lacking = f"{baseline.label} has no result for"
    else:
        covered = await _add_recordings(tx, run, version_ids)
        lacking = "there is no recording in"
    if not covered:
        raise Refusal(f"baseline: {lacking} any of these tests. Tests pair by name, and must have the same input.")
    if missing := len(version_ids) - covered:
        warn("baseline_incomplete", f"Left out of the baseline: {lacking} {count(missing, 'test')} with today's input.")


async def _add_answers(tx: Tx, run: Run, version_ids: Sequence[int], other: OtherRun, *, keep_imported: bool) -> int:
    """Add another store's answers as the trials of the baseline, and return how many tests have one."""
    numbers = itertools.count(await plans.last_number(tx, run) + 1)
    trials = [
        plans.RecordedTrial(
            number=next(numbers),
            position=position,
            repetition=answer.repetition,
            transcript_id=answer.transcript_id,
            imported_pass=answer.imported_pass if keep_imported else None,
        )
        for position, version_id in enumerate(version_ids)
        for answer in other.answers.get(version_id, ())
    ]
    await plans.add_recorded(tx, run, trials)
    return len(other.answers)


async def _add_recordings(tx: Tx, run: Run, version_ids: Sequence[int]) -> int:
    """Add each test's recording as a trial of the baseline, and return how many tests have one."""
    last_number = await plans.last_number(tx, run)
    added = 0
    for batch in batches(list(enumerate(version_ids))):
        tests = await definitions.by_version_ids(tx, [version_id for _, version_id in batch])
        trials = []
        for (position, _), test in zip(batch, tests, strict=True):
            if "recording" not in test.spec:
                continue
            added += 1
            trial = plans.RecordedTrial(
                number=last_number + added,
                position=position,
                repetition=0,
                transcript_id=await _transcript_of_recording(tx, test),
                imported_pass=None,
            )
            trials.append(trial)
        await plans.add_recorded(tx, run, trials)
    return added


async def _transcript_of_recording(tx: Tx, test: Version) -> int:
    """The id of the transcript that a test was promoted from, so that its corrections apply, or else of a new one."""
    transcript_id = await corrections.recorded_from(tx, test)
    if transcript_id is None:
        [transcript_id] = await transcripts.add(tx, [Transcript.model_validate(test.spec["recording"])])
    return transcript_id
