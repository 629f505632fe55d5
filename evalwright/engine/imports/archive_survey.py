"""The first pass over a jsonl export: checking that it is one run, and finding which part of it the file holds."""

from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from anyio import from_thread

from evalwright.core.archived import ArchivedTrial
from evalwright.core.errors import Refusal, located
from evalwright.core.runs import MAX_TRIALS, MAX_VARIANTS
from evalwright.core.settings import BASELINE, Settings
from evalwright.formats.readers.records import read_records


class ArchiveLine(NamedTuple):
    """A trial of an export, and its place in the file."""

    where: str
    archived: ArchivedTrial


def read_lines(path: Path, encoding: str | None) -> Generator[ArchiveLine, None, None]:
    for record in read_records(path, encoding):
        with located(record.where):
            archived = ArchivedTrial.read(record.fields)
        yield ArchiveLine(record.where, archived)


@dataclass
class Survey:
    """What the file holds, which is only a part of its run if it was filtered. Numbers are the exported run's."""

    first: ArchivedTrial
    variants: dict[int, ArchivedTrial] = field(default_factory=dict)
    """The first trial of each variant, by the variant's number."""
    trials_per_variant: Counter[int] = field(default_factory=Counter)
    """Reruns are not counted."""
    trial_numbers: set[int] = field(default_factory=set)
    test_names: dict[int, str] = field(default_factory=dict)
    """By position."""
    repetitions: int = 1
    """The most that any candidate's test has."""

    def settings(self) -> Settings:
        """The exported run's settings, fitted to the part of it that the file holds."""
        settings = self.first.origin.run.settings
        changes: dict[str, Any] = {"repetitions": max(settings.repetitions, self.repetitions)}
        if BASELINE not in self.variants or len(self.variants) == 1:
            # The stopping rule stays: it says how these trials were chosen.
            changes |= {"baseline": None, "baseline_alongside": False, "confirm": False, "reruns_baseline": False}
        return settings.model_copy(update=changes)

    def add(self, archived: ArchivedTrial) -> None:
        origin = archived.origin
        self.trial_numbers.add(origin.number)
        self.variants.setdefault(origin.variant.number, archived)
        if archived.rerun:
            return
        self.trials_per_variant[origin.variant.number] += 1
        if not origin.run.settings.is_baseline(origin.variant.number):
            self.repetitions = max(self.repetitions, archived.repetition + 1)


def survey_lines(lines: Iterable[ArchiveLine]) -> Survey:
    """Read a whole export, and refuse one that cannot be a single run. Call it in a worker thread."""
    survey = None
    cells: set[tuple[int, int, int]] = set()
    for where, archived in lines:
        from_thread.check_cancelled()
        if survey is None:
            survey = Survey(archived)
        origin = archived.origin
        cell = (origin.variant.number, origin.position, archived.repetition)
        with located(where):
            if archived.run_id != survey.first.run_id:
                raise Refusal(
                    f"belongs to {archived.run_id}, but earlier lines belong to {survey.first.run_id}. A file can "
                    "have only one run."
                )
            if origin.number in survey.trial_numbers or cell in cells:
                raise Refusal("repeats the trial of an earlier line")
            if survey.test_names.setdefault(origin.position, archived.test) != archived.test:
                raise Refusal("gives its test a different name than an earlier line does")
        cells.add(cell)
        survey.add(archived)
        # A baseline does not count towards the limit on variants.
        if len(cells) > MAX_TRIALS or len(survey.variants) > MAX_VARIANTS + 1:
            raise Refusal(f"a run can have at most {MAX_TRIALS:,} trials and {MAX_VARIANTS} variants")
    assert survey is not None
    if len(set(survey.test_names.values())) < len(survey.test_names):
        raise Refusal("two of its tests have the same name")
    if len({archived.variant for archived in survey.variants.values()}) < len(survey.variants):
        raise Refusal("two of its variants have the same name")
    return survey
