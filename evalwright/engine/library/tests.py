"""Saving tests, and the suites that they go into."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from evalwright.core.cases import TestSpec
from evalwright.core.errors import located, some
from evalwright.core.notices import Notice
from evalwright.core.spec import check_name
from evalwright.core.text import count
from evalwright.engine.library.frozen_graders import GraderFreezer, normalised, ungraded_warning
from evalwright.storage import definitions, links
from evalwright.storage.definitions import Change, Draft, Saved, Version
from evalwright.storage.held_out import any_held_out
from evalwright.storage.sqlite.transactions import Tx

BATCH = 500
_SUITES_SHOWN = 5
T = TypeVar("T")


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """The items in slices small enough for one query each."""
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


async def read_versions(tx: Tx, version_ids: Sequence[int]) -> AsyncIterator[Version]:
    """These versions in order, read a batch at a time."""
    for batch in batches(version_ids):
        for version in await definitions.by_version_ids(tx, batch):
            yield version


async def ensure_suite(tx: Tx, selector: str) -> Version:
    """The suite of this name, which is created if it is new and restored if it is archived."""
    with located("suite"):
        existing = await definitions.find(tx, "suite", check_name(selector))
    draft = Draft(existing.name, existing.spec) if existing else Draft(selector, {})
    await definitions.save(tx, "suite", [draft])
    return await definitions.get(tx, "suite", draft.name)


@dataclass
class TestSaver:
    """Saves tests batch by batch, and sums up what happened to them."""

    tx: Tx
    freezer: GraderFreezer
    suite: Version | None
    counts: Counter[Change] = field(default_factory=Counter)
    # The names of other suites whose tests were changed, as an ordered set.
    _other_suites: dict[str, None] = field(default_factory=dict)
    _restored: int = 0
    _revealed: int = 0
    _ungraded: int = 0

    async def save(self, tests: Sequence[tuple[str, TestSpec]]) -> list[tuple[Saved, str]]:
        """Save tests, each given with the place that it came from. Returns each one's version and grading key."""
        grading_keys = []
        drafts = []
        for where, test in tests:
            with located(where):
                test.graders = normalised(test.graders)
                files = await self.freezer.fixture_store.normalise(test)
                grading = await self.freezer.freeze(test)
            grading_keys.append(grading.key)
            drafts.append(Draft(test.name, test.stored(), files))
            if not grading.decides:
                self._ungraded += 1
        if await any_held_out(self.tx):
            visible_names = [test.name for _, test in tests if not test.holdout]
            before = await definitions.by_names(self.tx, "test", visible_names)
            self._revealed += sum(old.holdout for old in before.values())

        saved = await definitions.save(self.tx, "test", drafts)
        self.counts.update(item.change for item in saved)
        self._restored += sum(item.restored for item in saved)
        await self._note_other_suites([item.id for item in saved if item.change == "updated"])
        if self.suite:
            await links.add(self.tx, self.suite.id, [item.id for item in saved])
        return list(zip(saved, grading_keys, strict=True))

    async def _note_other_suites(self, changed_test_ids: list[int]) -> None:
        suites_by_test = await links.suites_of(self.tx, changed_test_ids)
        for names in suites_by_test.values():
            self._other_suites.update({name: None for name in names if not self.suite or name != self.suite.name})

    def warnings(self, *, ungraded: bool = True) -> list[Notice]:
        """The warnings on all that was saved. `ungraded=False` leaves out the one about tests without graders."""
        warnings = []
        if self._other_suites:
            suites = some(self._other_suites, _SUITES_SHOWN)
            text = f"Tests that belong to another suite were changed there too: {suites}."
            warnings.append(Notice("shared_tests_changed", text))
        if self._revealed:
            text = f"Saved without holdout, and so no longer held out: {count(self._revealed, 'test')}."
            warnings.append(Notice("no_longer_held_out", text))
        if self._restored:
            warnings.append(Notice("tests_restored", f"Saving restored {count(self._restored, 'archived test')}."))
        if self._ungraded and ungraded:
            warnings.append(ungraded_warning(self._ungraded))
        return warnings
