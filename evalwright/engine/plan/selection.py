"""Which tests a run takes, and which of a run's variants a selector names."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from evalwright.core.errors import Refusal, some, suggest
from evalwright.core.notices import warn
from evalwright.core.selectors import VariantSelector, VersionSelector
from evalwright.core.settings import TestChoice
from evalwright.core.text import quote
from evalwright.engine.library.fixtures import FixtureStore
from evalwright.engine.library.tests import batches
from evalwright.host.project import Project
from evalwright.storage import definitions, runs
from evalwright.storage.queries import changed_tests, definition_lists
from evalwright.storage.queries.definition_lists import DefinitionFilter
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx

_CHOICES_SHOWN = 10
_VersionIds = dict[int, int]
"""The id of one version of each test, by the test's id."""


@dataclass(frozen=True)
class TestSelection:
    """The tests that a caller asked for. Without tests or suites, the agents' linked tests are taken."""

    tests: Sequence[str] = ()
    suites: Sequence[str] = ()
    tags: Sequence[str] = ()


class OfAgent(Protocol):
    """The part of a variant that its linked tests depend on."""

    @property
    def agent_id(self) -> int: ...

    @property
    def agent_name(self) -> str: ...


async def choose_tests(
    tx: Tx, project: Project, variants: Sequence[OfAgent], selection: TestSelection
) -> Sequence[int]:
    """The version ids of a run's tests, in the order that they were first saved. Every variant takes the same."""
    filters = await _in_suites(tx, selection.suites)
    named, pinned = await _named(tx, selection.tests)
    takes_links = not (filters or named)
    if takes_links:
        filters = _linked(variants)
    chosen = await definition_lists.union(tx, filters, with_ids=named)
    if takes_links:
        await _warn_if_links_differ(tx, filters, len(chosen.ids))
    if selection.tags:
        tagged = await _with_tags(tx, selection.tags)
        # If no test was chosen, they are all the store's that have the tags.
        chosen = await definition_lists.union(tx, filters if chosen.ids else [tagged], with_ids=named, only=tagged)
        if not chosen.ids:
            raise Refusal(f"none of the chosen or linked tests has the tag {some(selection.tags)}")
    if not chosen.ids:
        name = variants[0].agent_name
        raise Refusal(
            f"the agent {name!r} has no linked tests. "
            f"Call link_tests(agent={name!r}, suite=...), or give tests, suites or tags."
        )
    latest_or_named = array("q", map(named.get, chosen.ids, chosen.version_ids))
    fixture_store = FixtureStore(tx, project)
    version_ids = array("q")
    for batch in batches(latest_or_named):
        version_ids.extend(await fixture_store.refresh(batch, pinned))
    return version_ids


async def how_chosen(
    tx: Tx, variants: Sequence[Variant], selection: TestSelection, version_ids: Sequence[int]
) -> TestChoice:
    """How a run's tests were chosen. Naming all of the linked tests counts as taking the links."""
    if not (selection.tests or selection.suites or selection.tags):
        return "links"
    linked = await definition_lists.union(tx, _linked(variants))
    if len(linked.ids) == len(version_ids) and await _are_versions_of(tx, version_ids, linked.ids):
        return "links"
    return "picked" if selection.tests or selection.tags else "suites"


async def _are_versions_of(tx: Tx, version_ids: Sequence[int], test_ids: Sequence[int]) -> bool:
    """Whether they are versions of just these tests. Both are in the order of the tests' ids."""
    for version_batch, test_batch in zip(batches(version_ids), batches(test_ids), strict=True):
        if await changed_tests.test_ids(tx, version_batch) != set(test_batch):
            return False
    return True


async def _in_suites(tx: Tx, selectors: Sequence[str]) -> list[DefinitionFilter]:
    suite_ids = []
    for selector in selectors:
        suite = await definitions.get_unversioned(tx, "suite", selector)
        if not await definition_lists.count(tx, DefinitionFilter.all_tests(suite_id=suite.id)):
            raise Refusal(f"the suite {suite.name!r} has no tests. Add some with save_tests or import_tests.")
        suite_ids.append(suite.id)
    return [DefinitionFilter("test", holdout=None, suite_ids=suite_ids)] if suite_ids else []


async def _named(tx: Tx, selectors: Sequence[str]) -> tuple[_VersionIds, set[int]]:
    """The named tests, and the version ids of those that were asked for by number."""
    named: _VersionIds = {}
    pinned = set()
    for selector in selectors:
        test = await definitions.get(tx, "test", selector)
        if VersionSelector.parse(selector).version is not None:
            pinned.add(test.version_id)
        if named.setdefault(test.id, test.version_id) != test.version_id:
            raise Refusal(f"a run takes one version of a test, and {test.name!r} is given in two")
    return named, pinned


async def _with_tags(tx: Tx, tags: Sequence[str]) -> DefinitionFilter:
    """The tests that have any of the tags. A tag that no test has is refused."""
    known = await definitions.all_tags(tx)
    for tag in tags:
        if not await definition_lists.count(tx, DefinitionFilter.all_tests(tags=[tag])):
            raise Refusal(f"no test has the tag {tag!r}. {suggest(tag, known, label='Tags')}")
    return DefinitionFilter.all_tests(tags=tags)


def _linked(variants: Sequence[OfAgent]) -> list[DefinitionFilter]:
    """The tests that are linked to each of the variants' agents."""
    return [DefinitionFilter.all_tests(agent_id=agent_id) for agent_id in {variant.agent_id for variant in variants}]


async def _warn_if_links_differ(tx: Tx, linked: Sequence[DefinitionFilter], in_all: int) -> None:
    if len(linked) > 1 and min([await definition_lists.count(tx, tests) for tests in linked]) < in_all:
        warn(
            "linked_tests_differ",
            f"The agents' linked tests differ. To keep the comparison fair, each takes all {in_all:,} tests.",
        )


def variant_number(variants: list[Variant], name: str) -> int:
    """The number of the variant with this name, or else of the only one whose name or agent is it in any case."""
    names = [variant.name for variant in variants]
    if name in names:
        return names.index(name)
    for labels in (names, [variant.agent for variant in variants]):
        matches = [number for number, label in enumerate(labels) if label.casefold() == name.casefold()]
        if len(matches) == 1:
            return matches[0]
    raise Refusal(f"the run has no variant {quote(name)}. {suggest(name, names)}")


async def pick_variants(tx: Tx, selector: str) -> tuple[Run, list[Variant], list[int]]:
    """A run, its variants, and those that RUN_ID or RUN_ID/VARIANT stands for: by default, all but a baseline."""
    ref, name = VariantSelector.parse(selector)
    run = await runs.get(tx, ref)
    variants = await runs.variants(tx, run)
    numbers = [variant_number(variants, name)] if name else run.settings.candidate_numbers(len(variants))
    return run, variants, numbers


async def pick_variant(tx: Tx, selector: str) -> tuple[Run, list[Variant], int]:
    """Like `pick_variants`, but it refuses a selector that stands for more than one."""
    run, variants, numbers = await pick_variants(tx, selector)
    if len(numbers) > 1:
        choices = some((run.selector(variants, number) for number in numbers), _CHOICES_SHOWN)
        raise Refusal(f"{run.ref} has several variants; name one: {choices}")
    return run, variants, numbers[0]
