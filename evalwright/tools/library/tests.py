"""The operations that save, link and list tests."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, some
from evalwright.core.jsontext import as_text
from evalwright.core.spec import Name, Spec
from evalwright.core.text import count
from evalwright.engine.library.frozen_graders import GraderFreezer
from evalwright.engine.library.tests import TestSaver, batches, ensure_suite
from evalwright.storage import definitions, links
from evalwright.storage.copies.long_writes import long_write
from evalwright.storage.definitions import Version
from evalwright.storage.queries import definition_lists
from evalwright.storage.queries.definition_lists import DefinitionFilter
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.library.definitions import SearchOptions
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import PAGE_CHARS, Advice, Reply, at_most, clip, fill_page, hint, run_hint, size, within

MAX_TESTS_PER_CALL = 10_000
_INPUT_CHARS = 80
_EXPECTED_CHARS = 40
_TAGS_SHOWN = 20


class SaveTests(Spec):
    tests: list[TestSpec] = Field(min_length=1, max_length=MAX_TESTS_PER_CALL)
    suite: Name | None = Field(None, description="Add them to this suite, which is created if it is new.")


class SavedTests(Advice):
    created: int
    updated: int
    unchanged: int
    suite: str | None = None

    @classmethod
    def of(cls, saver: TestSaver, warnings: Sequence[str]) -> Self:
        return cls(
            created=saver.counts["created"],
            updated=saver.counts["updated"],
            unchanged=saver.counts["unchanged"],
            suite=saver.suite.name if saver.suite else None,
            warnings=list(warnings),
        )


@operation("write", "tests", reads_runs=False)
async def save_tests(call: Call, args: SaveTests) -> SavedTests:
    """Create or replace tests by name. A test needs a grader to pass or fail. Grader types include equals,
    contains, regex, numeric, json_schema, tool_calls, judge and python, and describe(topic=TYPE) has the options of
    each.

    Others are similarity, json_path, end_state, pairwise, limits and command, and describe lists them all. A
    grader's value defaults to the test's expected. A test without a grader is ungraded. If any test is wrong, none
    is saved.
    """
    if repeated := [name for name, times in Counter(test.name for test in args.tests).items() if times > 1]:
        raise Refusal(f"tests: each name can be given once, but these repeat: {some(repeated)}")

    async def save(tx: Tx) -> TestSaver:
        suite = await ensure_suite(tx, args.suite) if args.suite else None
        saver = TestSaver(tx, GraderFreezer(tx, call.lab.project, for_run=False), suite)
        for batch in batches(args.tests):
            # Saving puts a test into its stored form, and a second try must start from the given one.
            await saver.save([(f"test {test.name!r}", test.model_copy()) for test in batch])
        return saver

    saver = await long_write(call.lab.db, save)
    return SavedTests.of(saver, saver.warnings())


class LinkTests(Spec):
    agent: str
    tests: list[str] | None = None
    suite: str | None = None

    @model_validator(mode="after")
    def _has_tests_or_suite(self) -> Self:
        if not self.tests and not self.suite:
            raise Refusal("give tests or a suite")
        return self


class Linked(Advice):
    linked: int
    already_linked: int
    total: int = Field(description="All the tests that the agent now has.")


class Unlinked(Advice):
    unlinked: int
    total: int


class _LinkTargets(NamedTuple):
    """What a call of link_tests or unlink_tests names."""

    agent: Version
    member_ids: list[int]
    """The tests and the suite to link or unlink."""
    test_ids: set[int]
    """The tests that those stand for, the suite's included."""


async def _targets(tx: Tx, args: LinkTests, *, archived_too: bool) -> _LinkTargets:
    agent = await definitions.get_unversioned(tx, "agent", args.agent)
    member_ids = []
    for name in args.tests or ():
        test = await definitions.get_unversioned(tx, "test", name, archived_too=archived_too)
        member_ids.append(test.id)
    test_ids = set(member_ids)
    if args.suite:
        suite = await definitions.get_unversioned(tx, "suite", args.suite, archived_too=archived_too)
        member_ids.append(suite.id)
        test_ids.update(await links.members(tx, suite.id, "test"))
    return _LinkTargets(agent, member_ids, test_ids)


async def _linked_tests(tx: Tx, agent: Version) -> set[int]:
    return set(await definition_lists.version_ids(tx, DefinitionFilter.all_tests(agent_id=agent.id)))


@operation("write", "agent", reads_runs=False)
async def link_tests(call: Call, args: LinkTests) -> Linked:
    """Choose the tests, or a whole suite, that start_run uses for this agent by default.

    Tests that join a linked suite later are run too. Linking twice is harmless. The numbers in the reply count
    tests.
    """
    async with call.lab.db.write() as tx:
        agent, member_ids, test_ids = await _targets(tx, args, archived_too=False)
        before = await _linked_tests(tx, agent)
        await links.add(tx, agent.id, member_ids)
    return Linked(
        linked=len(test_ids - before),
        already_linked=len(test_ids & before),
        total=len(test_ids | before),
        next=[run_hint(agent=agent.name)],
    )


@operation("write", "agent", reads_runs=False)
async def unlink_tests(call: Call, args: LinkTests) -> Unlinked:
    """Undo link_tests. The tests themselves and past runs stay."""
    async with call.lab.db.write() as tx:
        agent, member_ids, test_ids = await _targets(tx, args, archived_too=True)
        before = await _linked_tests(tx, agent)
        await links.remove(tx, agent.id, member_ids)
        after = await _linked_tests(tx, agent)
    reply = Unlinked(unlinked=len(before - after), total=len(after))
    if kept := len(test_ids & after):
        reply.warnings = [
            f"{count(kept, 'test')} of these stay linked, by name or through a linked suite. "
            "Unlink that too, or take them out of the suite."
        ]
    return reply


class ListTests(SearchOptions):
    agent: str | None = Field(None, description="Only the tests linked to this agent.")
    suite: str | None = None
    tag: str | None = None
    compact: bool = Field(True, description="If false, each test's whole spec is given.")


class ListedTest(Reply):
    model_config = ConfigDict(extra="allow")

    name: str
    version: int


class TestList(Advice):
    items: list[ListedTest]
    total: int
    held_out: int = Field(0, description="Tests beside these, which are never listed.")
    next_cursor: str | None


@operation("read", reads_runs=False)
async def list_tests(call: Call, args: ListTests) -> TestList:
    """List saved tests by agent, suite, tag or text. Use compact=false before you edit one, since save_tests
    replaces the whole spec.

    A compact row has the start of the input and the types of the graders.
    """
    async with call.lab.db.read() as tx:
        agent = await definitions.get(tx, "agent", args.agent, archived_too=True) if args.agent else None
        suite = await definitions.get(tx, "suite", args.suite, archived_too=True) if args.suite else None
        wanted = DefinitionFilter(
            "test",
            archived=args.archived,
            text=args.q,
            agent_id=agent.id if agent else None,
            suite_id=suite.id if suite else None,
            tags=[args.tag] if args.tag else [],
        )
        # A search that counted held-out tests could spell out their contents.
        held_out = 0 if args.q else await definition_lists.count(tx, dataclasses.replace(wanted, holdout=True))
        total = await definition_lists.count(tx, wanted)
        page = await definition_lists.page(tx, wanted, limit=args.limit, offset=args.start)
    items = fill_page([_compact_row(test) if args.compact else _full_row(test) for test in page])
    reply = TestList(items=items, total=total, held_out=held_out, next_cursor=args.next_cursor(len(items), total))
    if not args.compact:
        clipped = [test for test in page[: len(items)] if size(test.spec) > PAGE_CHARS]
        reply.next = [hint("describe", topic=test.name, kind="test") for test in clipped]
    return reply


def _full_row(test: Version) -> ListedTest:
    return ListedTest(**within(test.spec, PAGE_CHARS) | {"name": test.name, "version": test.version})


def _compact_row(test: Version) -> ListedTest:
    spec = TestSpec.from_stored(test.spec)
    fields: dict[str, Any] = {
        "input": clip(spec.case().input or as_text(spec.messages or spec.vars), _INPUT_CHARS),
        "expected": "" if spec.expected is None else clip(as_text(spec.expected), _EXPECTED_CHARS),
        "graders": [grader.get("type") or grader["use"] for grader in spec.graders],
        "tags": spec.tags[: at_most(_TAGS_SHOWN)],
    }
    return ListedTest(name=test.name, version=test.version, **{key: value for key, value in fields.items() if value})
