"""Giving an exported run its tests, without changing what the store's own tests are today."""

from collections.abc import Container, Sequence
from typing import Any

from evalwright.core.archived import ArchivedTrial
from evalwright.core.cases import SuiteSpec, TestSpec
from evalwright.core.errors import located, some
from evalwright.core.files.sources import Sources
from evalwright.core.files.workspaces import SolutionSpec, WorkspaceSpec
from evalwright.core.jsontext import digest
from evalwright.core.notices import Notice
from evalwright.engine.library.fixtures import FixtureStore
from evalwright.engine.library.frozen_graders import normalised
from evalwright.engine.library.tests import ensure_suite
from evalwright.graders import parse_grader
from evalwright.host.project import Project
from evalwright.storage import archives, definitions, links
from evalwright.storage.definitions import Draft, Version
from evalwright.storage.sqlite.transactions import Tx


class ArchiveTests:
    """Finds or saves the test versions that an export's trials ran, with their saved graders and suites."""

    def __init__(self, tx: Tx, project: Project, suite: str | None) -> None:
        self._tx = tx
        self._fixture_store = FixtureStore(tx, project)
        self._suite = suite
        self._suite_ids: dict[str, int] = {}
        self._graders_checked: set[str] = set()
        self._differing: list[str] = []

    async def versions(self, lines: Sequence[tuple[str, ArchivedTrial]]) -> list[Version]:
        """For lines of different tests, the store's version that equals each. Missing ones are saved."""
        tx = self._tx
        existing = await definitions.by_names(tx, "test", [archived.test for _, archived in lines])
        history_ids = await archives.version_ids(tx, [test.id for test in existing.values()])
        history = await definitions.by_version_ids(tx, history_ids)
        version_ids = {_identity(test.name, test.spec, test.sources): test.version_id for test in history}

        wanted = [_identity(archived.test, archived.test_spec, archived.origin.files) for _, archived in lines]
        missing = {identity: line for identity, line in zip(wanted, lines, strict=True) if identity not in version_ids}
        drafts = [await self._draft(where, archived) for where, archived in missing.values()]
        for identity, saved in zip(missing, await definitions.save(tx, "test", drafts), strict=True):
            version_ids[identity] = saved.version_id
        await self._make_latest_again([existing[draft.name] for draft in drafts if draft.name in existing])

        versions = await definitions.by_version_ids(tx, [version_ids[identity] for identity in wanted])
        for version in versions:
            await self._fixture_store.store_present(version.spec.get("attachments", ()))
        await self._add_to_suites(lines, versions, existing_names=existing)
        return versions

    def warnings(self) -> list[Notice]:
        if not self._differing:
            return []
        text = f"Saved tests differ from the file's, which were kept as earlier versions: {some(self._differing)}."
        return [Notice("saved_tests_differ", text)]

    async def _draft(self, where: str, archived: ArchivedTrial) -> Draft:
        with located(f"{where}: test_spec"):
            test = TestSpec.parse(archived.test_spec | {"name": archived.test, "holdout": archived.holdout})
            test.graders = normalised(test.graders)
            # The test's files need not be in this project, so they are kept from the step that would read them.
            workspace = test.workspace
            solution = test.solution
            attached = test.attachments
            test.workspace = test.solution = None
            test.attachments = []
            await self._fixture_store.normalise(test)
            test.attachments = attached
            if workspace is not None:
                test.workspace = WorkspaceSpec.parse(workspace).stored()
            if solution is not None:
                test.solution = SolutionSpec.parse(solution).stored()
            await self._save_missing_graders(archived)
        return Draft(archived.test, test.stored(), archived.origin.files)

    async def _save_missing_graders(self, archived: ArchivedTrial) -> None:
        for name in archived.origin.saved_graders.keys() - self._graders_checked:
            self._graders_checked.add(name)
            if await definitions.find(self._tx, "grader", name) is None:
                grader = archived.origin.saved_graders[name]
                draft = Draft(name, parse_grader(grader.spec).stored(), grader.sources)
                await definitions.save(self._tx, "grader", [draft])

    async def _add_to_suites(
        self, lines: Sequence[tuple[str, ArchivedTrial]], versions: list[Version], existing_names: Container[str]
    ) -> None:
        """Put every test in the import's suite, if it names one. Otherwise new tests go in the suites they were in."""
        members: dict[int, list[int]] = {}
        for (where, archived), version in zip(lines, versions, strict=True):
            if self._suite:
                suites: dict[str, dict[str, Any]] = {self._suite: {}}
            elif archived.test in existing_names:
                continue
            else:
                suites = archived.origin.suites
            for name, spec in suites.items():
                with located(where):
                    suite_id = await self._suite_id(name, spec)
                members.setdefault(suite_id, []).append(version.id)
        for suite_id, test_ids in members.items():
            await links.add(self._tx, suite_id, test_ids)

    async def _make_latest_again(self, tests: list[Version]) -> None:
        """Save the store's own versions once more, so that the export's become earlier versions of them."""
        await definitions.save(self._tx, "test", [Draft(test.name, test.spec, test.sources) for test in tests])
        for test in tests:
            self._differing.append(test.shown_name)
            if test.archived:
                await definitions.set_archived(self._tx, test.id, True)

    async def _suite_id(self, name: str, spec: dict[str, Any]) -> int:
        if name not in self._suite_ids:
            if spec and await definitions.find(self._tx, "suite", name) is None:
                await definitions.save(self._tx, "suite", [Draft(name, SuiteSpec.parse(spec).stored())])
            self._suite_ids[name] = (await ensure_suite(self._tx, name)).id
        return self._suite_ids[name]


def _identity(name: str, spec: dict[str, Any], files: Sources) -> str:
    """A hash that is equal for equal versions of a test, whether or not they are held out."""
    compared = {key: value for key, value in spec.items() if key != "holdout"}
    return digest([compared | {"name": name}, files.files])
