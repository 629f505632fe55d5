"""Saves everything in evalwright.yaml to the store. Any front end can call `load_config_file`."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from anyio import to_thread

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Place, Refusal, located, some, suggest
from evalwright.core.selectors import VersionSelector
from evalwright.core.spec import check_name
from evalwright.core.text import count, quote
from evalwright.engine.imports.tests import Importer
from evalwright.engine.lab import Lab
from evalwright.engine.library.definitions import SimpleKind, save
from evalwright.engine.library.frozen_graders import GraderFreezer, normalised
from evalwright.engine.library.tests import TestSaver, batches
from evalwright.formats import config_files
from evalwright.formats.config_files import MergedConfig
from evalwright.formats.fields import objects_of
from evalwright.host.project import CONFIG_FILE, Project
from evalwright.s3.addresses import Address, is_address
from evalwright.s3.downloads import downloaded
from evalwright.storage import definitions, links
from evalwright.storage.copies.long_writes import long_write
from evalwright.storage.definitions import Draft, Kind, Saved
from evalwright.storage.queries import definition_lists
from evalwright.storage.queries.definition_lists import DefinitionFilter
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files.import_tests import ImportTests
from evalwright.tools.library.config_schema import NOT_IN_MATRICES, Config, ConfigSuite, Link
from evalwright.tools.run.start import StartRun

SECTIONS: dict[str, SimpleKind] = {
    "groups": "group",
    "graders": "grader",
    "tools": "tool",
    "agents": "agent",
    "gates": "policy",
}
"""The sections whose items are saved as they stand, with the kind of each, in the order of saving."""


@dataclass(frozen=True)
class LoadedConfig:
    """What a config file holds, and what loading it changed."""

    files: list[str]
    """The files that were read: those that it extends, and then itself."""
    changed: list[str]
    """What is new or has a new version, such as "agent bot@2". Tests are counted in `tests` instead."""
    unchanged: int
    tests: dict[str, int]
    """How many tests were created, updated and unchanged."""
    agents: list[str]
    """The agents that have links."""
    matrices: list[str]
    gates: list[str]
    warnings: list[str]


async def load_config_file(lab: Lab, path: str = CONFIG_FILE, *, dry_run: bool = False) -> LoadedConfig:
    """Save a config file and the files that it extends, all or nothing. A mistake in them raises `Refusal`.

    A dry run does the same work and rolls it back, so it finds the same mistakes.
    """
    merged = await to_thread.run_sync(config_files.read, lab.project, path)
    async with AsyncExitStack() as stack:
        # Downloads come first, so that the store is not locked while they last.
        copies = {}
        for address in _addresses_in_s3(merged):
            copies[address] = await stack.enter_async_context(downloaded(lab.project, str(address), keep=not dry_run))
        return await long_write(lab.db, lambda tx: _Loader(tx, lab.project, merged, copies).load(), keep=not dry_run)


def _addresses_in_s3(merged: MergedConfig) -> list[Address]:
    """The addresses that the suites import from, each once. The document has not been checked yet."""
    suites = objects_of(merged.document.get("suites"))
    entries = [entry for suite in suites if isinstance(suite.get("imports"), list) for entry in suite["imports"]]
    paths = [entry.get("path") if isinstance(entry, dict) else entry for entry in entries]
    return sorted({Address.parse(path) for path in paths if isinstance(path, str) and is_address(path)})


def read_config(merged: MergedConfig) -> Config:
    """Parse a merged document, and check that the items of each section have distinct names."""
    with config_files.with_lines(merged.document, merged.texts):
        config = Config.parse(merged.document)
        for section in (*SECTIONS, "matrices", "suites", "tests", "monitors"):
            names = [item.get("name") for item in merged.document.get(section, ())]
            if nameless := [index for index, name in enumerate(names) if not isinstance(name, str)]:
                raise Refusal(f"{section}[{nameless[0]}] needs a name, as text").at(section, nameless[0])
            if repeated := _repeated(names):
                raise Refusal(f"{section}: {quote(repeated[0])} is given twice").at(section, repeated[0])
    return config


class _Loader:
    """Saves one config in one transaction, and keeps count of what changed."""

    def __init__(self, tx: Tx, project: Project, merged: MergedConfig, copies: dict[Address, str]) -> None:
        self._tx = tx
        self._project = project
        self._merged = merged
        self._copies = copies
        self._config = read_config(merged)
        self._changed: list[str] = []
        self._unchanged = 0
        self._test_counts: Counter[str] = Counter()
        self._warnings: list[str] = list(merged.warnings)

    async def load(self) -> LoadedConfig:
        with config_files.with_lines(self._merged.document, self._merged.texts):
            return await self._save_sections()

    async def _save_sections(self) -> LoadedConfig:
        """Save the sections in an order in which each refers only to what is already saved."""
        config = self._config
        for section, kind in SECTIONS.items():
            for item in _parts_first(getattr(config, section)):
                with _in_item(section, item["name"]):
                    await self._save_definition(kind, item)
        await self._save_tests()
        for suite in config.suites:
            with _in_item("suites", suite.name):
                await self._save_suite(suite)
        for agent, link in config.links.items():
            with _in_item("links", agent):
                await self._save_links(agent, link if isinstance(link, Link) else Link(suites=link))
        for matrix in config.matrices:
            with _in_item("matrices", matrix["name"]):
                await self._save_matrix(matrix)
        for rule in config.monitors:
            with _in_item("monitors", rule.name):
                normalised(rule.graders)
                self._check_gates([rule.gate] if rule.gate else [])
        return LoadedConfig(
            files=self._merged.files,
            changed=self._changed,
            unchanged=self._unchanged,
            tests={change: self._test_counts[change] for change in ("created", "updated", "unchanged")},
            agents=list(config.links),
            matrices=[item["name"] for item in config.matrices],
            gates=[item["name"] for item in config.gates],
            warnings=list(dict.fromkeys(self._warnings)),
        )

    def _record_change(self, kind: Kind, name: str, saved: Saved) -> None:
        if saved.change == "unchanged":
            self._unchanged += 1
        else:
            self._changed.append(f"{kind} {VersionSelector(name, saved.version)}")

    async def _save_definition(self, kind: SimpleKind, item: dict[str, Any]) -> None:
        name = item["name"]
        spec = {key: value for key, value in item.items() if key != "name"}
        saved = await save(self._tx, self._project, kind, check_name(name), spec)
        self._record_change(kind, name, saved)

    async def _save_tests(self) -> None:
        """Save every test before any suite, since a suite may name a test that a later suite spells out."""
        tests = self._spelled_out_tests()
        if repeated := _repeated(test.name for _, test in tests):
            places = [place for place, test in tests if test.name == repeated[0]]
            problem = f"the test {some(repeated)} is spelled out twice. In the second place, give its name alone."
            raise Refusal(problem).at(*places[1].keys)
        saver = TestSaver(self._tx, GraderFreezer(self._tx, self._project, for_run=False), suite=None)
        for batch in batches(tests):
            await saver.save(batch)
        self._test_counts.update(saver.counts)
        self._warnings += [warning for warning in saver.warnings() if warning.code != "shared_tests_changed"]

    def _spelled_out_tests(self) -> list[tuple[Place, TestSpec]]:
        """The tests that the file gives in full, each after its place in the file."""
        tests = [(Place.of(f"tests: {test.name}", "tests", test.name), test) for test in self._config.tests]
        for suite in self._config.suites:
            for index, item in enumerate(suite.tests):
                if isinstance(item, dict):
                    with _in_item("suites", suite.name), located(f"tests[{index}]"):
                        test = TestSpec.parse(item)
                    place = Place.of(f"suites: {suite.name}: {test.name}", "suites", suite.name, "tests", index)
                    tests.append((place, test))
        return tests

    async def _save_suite(self, suite: ConfigSuite) -> None:
        spec = {key: value for key, value in suite.stored().items() if key not in ("name", "tests", "imports")}
        [saved] = await definitions.save(self._tx, "suite", [Draft(suite.name, spec)])
        self._record_change("suite", suite.name, saved)
        members = DefinitionFilter.all_tests(suite_id=saved.id)
        before = await definition_lists.version_ids(self._tx, members)
        await self._replace_members(suite, saved.id)
        for index, entry in enumerate(suite.imports):
            await self._import_tests(suite, index, entry)
        after = await definition_lists.version_ids(self._tx, members)
        if saved.change != "created" and after.keys() != before.keys():
            self._changed.append(f"members of {suite.name}")
        if lost := before.keys() - after.keys():
            self._warnings.append(
                f"The suite {suite.name} lost {count(len(lost), 'test')} that the file does not list."
            )

    async def _replace_members(self, suite: ConfigSuite, suite_id: int) -> None:
        """Make the listed tests the suite's members."""
        names = [item if isinstance(item, str) else item["name"] for item in suite.tests]
        members = await self._ids("test", names, "tests")
        if not suite.imports:
            # A config that was written back has no held-out tests in it, and must not drop them.
            held_out = await definition_lists.version_ids(self._tx, DefinitionFilter.held_out_tests(suite_id=suite_id))
            self._warn_of_kept(held_out.keys() - members, f"the suite {suite.name}")
            members += held_out
        await links.replace(self._tx, suite_id, members)

    async def _import_tests(self, suite: ConfigSuite, index: int, entry: str | dict[str, Any]) -> None:
        with located(f"imports[{index}]"):
            args = ImportTests.parse({"path": entry} if isinstance(entry, str) else entry)
            if args.suite or args.dry_run:
                raise Refusal("suite and dry_run have no meaning here")
        source = dataclasses.replace(args.source(), suite=suite.name, holdout=args.holdout, dialect=args.format)
        if is_address(args.path):
            source = dataclasses.replace(source, path=self._copies[Address.parse(args.path)])
        try:
            importer = Importer(self._tx, self._project, source)
            saver = await importer.import_tests()
        except Refusal as refusal:
            # Its message has the place in the imported file.
            raise refusal.at("imports", index) from None
        self._test_counts.update(saver.counts)
        self._warnings += [f"{args.path}: {warning}" for warning in importer.warnings]

    async def _save_links(self, agent_name: str, link: Link) -> None:
        """Replace an agent's links, keeping those that go straight to held-out tests."""
        agent = await definitions.get_unversioned(self._tx, "agent", agent_name)
        members = await self._ids("suite", link.suites, "suites") + await self._ids("test", link.tests, "tests")
        linked_tests = await links.members(self._tx, agent.id, "test")
        held_out = await definition_lists.version_ids(self._tx, DefinitionFilter.held_out_tests(agent_id=agent.id))
        kept = linked_tests.keys() & held_out
        self._warn_of_kept(kept - set(members), f"the links of {agent.name}")
        if await links.replace(self._tx, agent.id, [*members, *kept]):
            self._changed.append(f"links of {agent.name}")

    async def _ids(self, kind: Kind, names: list[str], field: str) -> list[int]:
        """The ids of the names that an item lists in this field."""
        ids = []
        for index, name in enumerate(names):
            try:
                ids.append((await definitions.get_unversioned(self._tx, kind, name)).id)
            except Refusal as refusal:
                raise refusal.at(field, index) from None
        return ids

    def _warn_of_kept(self, unlisted: set[int], where: str) -> None:
        if unlisted:
            tests = count(len(unlisted), "held-out test")
            self._warnings.append(
                f"The file does not list {tests}, which Evalwright kept in {where}. Use archive to remove such a test."
            )

    async def _save_matrix(self, item: dict[str, Any]) -> None:
        if misplaced := [key for key in NOT_IN_MATRICES if key in item]:
            raise Refusal(f"{misplaced[0]} belongs to one call of start_run, not in a file").at(misplaced[0])
        args = StartRun.parse({key: value for key, value in item.items() if key != "gates"})
        for selector in args.agent_selectors:
            # This refuses an agent that does not exist. One that a backend defines is saved when it runs.
            if selector != args.backend_agent:
                await definitions.get(self._tx, "agent", VersionSelector.parse(selector).name)
        self._check_gates(item.get("gates", []))
        [saved] = await definitions.save(self._tx, "matrix", [Draft(check_name(item["name"]), item)])
        self._record_change("matrix", item["name"], saved)

    def _check_gates(self, gates: Any) -> None:
        if not isinstance(gates, list):
            raise Refusal(f"gates should be a list of names, got {quote(gates)}").at("gates")
        defined = [gate["name"] for gate in self._config.gates]
        for index, gate in enumerate(gates):
            if gate not in defined:
                raise Refusal(f"the file has no gate {quote(gate)}. {suggest(str(gate), defined)}").at("gates", index)


def _in_item(section: str, name: str) -> located:
    """Make a refusal inside the block name an item of the file."""
    return located(Place.of(f"{section}: {name}", section, name))


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, times in Counter(names).items() if times > 1]


def _parts_first(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The items, with each flow after the agents of its steps, since a flow locks its parts as they stand."""
    unvisited = {item["name"]: item for item in items}
    ordered = []

    def visit(name: str) -> None:
        item = unvisited.pop(name, None)
        if item is None:
            return
        for part in _part_names(item):
            visit(part)
        ordered.append(item)

    for name in list(unvisited):
        visit(name)
    return ordered


def _part_names(item: dict[str, Any]) -> list[str]:
    """The agents that an item's steps name. The item has not been checked yet, so it may have any shape."""
    steps = item.get("steps")
    if not isinstance(steps, list):
        return []
    return [str(step.get("agent")) for step in steps if isinstance(step, dict)]
