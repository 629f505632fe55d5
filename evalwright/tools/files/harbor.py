"""The Harbor export of a suite: one task package for each test that Harbor can express."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from anyio import to_thread

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, located, some
from evalwright.core.text import count
from evalwright.engine.exports import harbor_fit
from evalwright.engine.exports.harbor_packages import HarborTask, PackageWriter
from evalwright.engine.library.frozen_graders import GraderFreezer
from evalwright.formats.harbor.tasks import slug
from evalwright.host import outputs
from evalwright.host.outputs import MANIFEST
from evalwright.storage import blobs, definitions
from evalwright.storage.copies.long_writes import long_write
from evalwright.storage.definitions import Version
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.operation import Call

_NAMES_SHOWN = 10

Notes = dict[str, list[str]]
"""Tests' names, by what there is to say of them."""


@dataclass
class _Selection:
    """A suite's tests, sorted into those that become tasks and those that cannot."""

    tasks: list[HarborTask] = field(default_factory=list)
    left_out: Notes = field(default_factory=lambda: defaultdict(list))
    """The tests that cannot, by the reason."""
    notes: Notes = field(default_factory=lambda: defaultdict(list))
    """The tests whose tasks differ from them, by the difference."""

    async def add(self, version: Version, freezer: GraderFreezer) -> None:
        """Make a task of a test, unless its graders stand in the way."""
        test = _spec(version)
        try:
            grading = await freezer.freeze(test)
        except Refusal as refusal:
            self.left_out[str(refusal)].append(test.name)
            return
        kept = []
        optional_obstacles = []
        for frozen, grader in grading.graders:
            obstacle = harbor_fit.grader_obstacle(grader)
            if obstacle is None:
                kept.append((harbor_fit.without_interpreter(frozen), grader))
            elif grader.required:
                self.left_out[obstacle].append(test.name)
                return
            else:
                optional_obstacles.append(obstacle)
        if not grading.decides:
            self.left_out["no required grader"].append(test.name)
            return
        for obstacle in dict.fromkeys(optional_obstacles):
            self.notes[f"A grader that is not required was left out ({obstacle})"].append(test.name)
        self.tasks.append(HarborTask(test, version.version, version.sources, kept))

    def warnings(self) -> list[str]:
        warnings = self.left_out_warnings()
        warnings += [f"{note}: {some(names, _NAMES_SHOWN)}." for note, names in self.notes.items()]
        if any(len(names) > _NAMES_SHOWN for names in [*self.left_out.values(), *self.notes.values()]):
            warnings.append(f"{MANIFEST} in the export names them all.")
        return warnings

    def left_out_warnings(self) -> list[str]:
        return [
            f"Left out {count(len(names), 'test')} ({why}): {some(names, _NAMES_SHOWN)}."
            for why, names in self.left_out.items()
        ]

    def manifest(self, suite: str) -> str:
        packages = {slug(task.test.name): task.test.name for task in self.tasks}
        manifest = {"suite": suite, "tasks": packages, "left_out": self.left_out, "notes": self.notes}
        return json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"


async def export_suite(call: Call, suite: Version, tests: list[Version], folder: Path) -> list[str]:
    """Write the packages into a folder. It returns warnings that name the tests that were left out or changed."""
    outputs.check_replaceable(folder)
    project = call.lab.project

    async def freeze(tx: Tx) -> tuple[_Selection, dict[str, bytes]]:
        selection = await _select(tx, GraderFreezer(tx, project, for_run=True), tests)
        return selection, await blobs.get(tx, {key for task in selection.tasks for key in task.hashes})

    # Freezing stores today's sources, as a run would. An export is to change nothing, so it is rolled back.
    selection, contents = await long_write(call.lab.db, freeze, keep=False)
    if not selection.tasks:
        raise Refusal(" ".join([f"no test of {suite.name!r} can be a Harbor task.", *selection.left_out_warnings()]))
    with outputs.staged(folder) as draft:
        writer = PackageWriter(project, suite.name, draft)
        for task in selection.tasks:
            with located(f"test {task.test.name!r}"):
                await to_thread.run_sync(writer.write, task, contents)
            for note in harbor_fit.differences(task):
                selection.notes[note].append(task.test.name)
        (draft / MANIFEST).write_text(selection.manifest(suite.name), encoding="utf-8")
        # Files may have been put in the folder while the packages were written.
        outputs.check_replaceable(folder)
    return selection.warnings()


async def _select(tx: Tx, freezer: GraderFreezer, tests: list[Version]) -> _Selection:
    selection = _Selection()
    expressible = []
    for version in tests:
        if obstacle := harbor_fit.obstacle_of(_spec(version)):
            selection.left_out[obstacle].append(version.name)
        else:
            expressible.append(version)
    for version in await _with_current_files(tx, freezer, expressible):
        await selection.add(version, freezer)
    return selection


def _spec(version: Version) -> TestSpec:
    return TestSpec.parse(version.spec | {"name": version.name})


async def _with_current_files(tx: Tx, freezer: GraderFreezer, tests: list[Version]) -> list[Version]:
    """The tests, with their workspaces' files as they are today."""
    older = {test.version_id for test in tests if test.version != test.latest}
    version_ids = await freezer.fixture_store.refresh([test.version_id for test in tests], older)
    return await definitions.by_version_ids(tx, version_ids)
