"""The task packages of a run on Harbor: writing them, and checking those that are reused."""

import contextlib
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from anyio import to_thread

from evalwright.agents.harbor import HarborAgent
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, located, some
from evalwright.core.jsontext import digest_bytes
from evalwright.core.notices import warn
from evalwright.core.runs import PendingTrial
from evalwright.core.text import count
from evalwright.engine.backends.base import JobPlan
from evalwright.engine.backends.harbor.options import HarborOptions
from evalwright.engine.exports import harbor_fit
from evalwright.engine.exports.harbor_packages import HarborTask, PackageWriter, has_current_runtime
from evalwright.engine.library.frozen_graders import Grading
from evalwright.formats.harbor import tasks
from evalwright.formats.harbor.trajectory import read_json
from evalwright.host import outputs

_TestsByNote = dict[str, list[TestSpec]]


def names_of(tests: Iterable[TestSpec]) -> str:
    """Some of the tests' names. Those that are held out are only counted."""
    tests = list(tests)
    visible = [test.name for test in tests if not test.holdout]
    parts = [some(visible)] if visible else []
    if held_out := len(tests) - len(visible):
        parts.append(count(held_out, "held-out test"))
    return " and ".join(parts)


class Packages:
    """The packages that a job needs, one for each of its tests.

    Harbor always runs a private copy, so nothing that is written to tasks_dir meanwhile can change a result.
    """

    def __init__(self, options: HarborOptions, plan: JobPlan) -> None:
        self._options = options
        self._plan = plan
        self._kept = options.tasks_folder(plan.project)
        one_for_each_test = {trial.position: trial for trial in plan.trials}
        self._tasks = {position: self._task_of(trial) for position, trial in one_for_each_test.items()}

    def _task_of(self, trial: PendingTrial) -> HarborTask:
        in_verifier = []
        later = []
        for frozen, grader in Grading.load(trial.grading).graders:
            if harbor_fit.grader_obstacle(grader):
                later.append(grader)
            else:
                in_verifier.append((harbor_fit.without_interpreter(frozen), grader))
        return HarborTask(trial.test, self._plan.test_versions[trial.position], trial.files, in_verifier, later)

    def check(self) -> None:
        """Refuse tests that Harbor cannot run, and packages that cannot be reused. Warn of what will differ."""
        self._check_tests()
        if self._kept is None:
            return
        with located("tasks_dir"):
            if self._options.regenerate or not _has_entries(self._kept):
                outputs.check_replaceable(self._kept)
            else:
                self._check_reused(self._kept)
                self._warn_of_old_runtime(self._kept)

    def _check_tests(self) -> None:
        obstacles: _TestsByNote = defaultdict(list)
        differences: _TestsByNote = defaultdict(list)
        for task in self._tasks.values():
            if task.test.holdout and (self._options.tasks_dir or self._options.jobs_dir):
                raise Refusal("tasks_dir and jobs_dir would put held-out tests in the project's files. Leave them out.")
            if obstacle := harbor_fit.obstacle_of(task.test):
                obstacles[obstacle].append(task.test)
            for note in harbor_fit.differences(task):
                differences[note].append(task.test)
        if obstacles:
            reasons = "; ".join(f"{names_of(tests)} ({why})" for why, tests in obstacles.items())
            raise Refusal(f"Harbor cannot run {reasons}. Choose the other tests with tests, suites or tags.")
        if differences:
            warn("harbor_differs", " ".join(f"{note}: {names_of(tests)}." for note, tests in differences.items()))

    def _check_reused(self, folder: Path) -> None:
        mismatches: _TestsByNote = defaultdict(list)
        for task in self._tasks.values():
            if why := self._mismatch(task, folder / tasks.slug(task.test.name)):
                mismatches[why].append(task.test)
        if mismatches:
            reasons = "; ".join(f"{why} for {names_of(tests)}" for why, tests in mismatches.items())
            raise Refusal(f"its packages cannot be reused: {reasons}. regenerate=true replaces them, edits included.")

    def _warn_of_old_runtime(self, folder: Path) -> None:
        tests = [task.test for task in self._tasks.values()]
        if old := [test for test in tests if not has_current_runtime(folder / tasks.slug(test.name))]:
            warn(
                "harbor_old_packages",
                f"The packages of {names_of(old)} were written by another version of Evalwright, whose graders may "
                "judge differently. regenerate=true replaces them, edits included.",
            )

    def _mismatch(self, task: HarborTask, package: Path) -> str | None:
        """How a package differs from the one that would be written, other than in its environment."""
        try:
            found = read_json(tasks.VerifierPlan, package / "tests" / tasks.RECORD, package)
            instruction = (package / "instruction.md").read_bytes()
            dockerfile = (package / "environment" / "Dockerfile").read_text("utf-8")
            hashes = {digest_bytes(file.read_bytes()) for file in package.glob("tests/contents/*")}
        except (Refusal, OSError, UnicodeError):
            return "there is no whole package"
        wanted = tasks.VerifierPlan.model_validate_json(task.verifier_plan().to_json())
        if (found.test, found.files) != (wanted.test, wanted.files):
            return "the test has changed"
        if found.graders != wanted.graders:
            return "the graders, skip_judges or judge_model differ"
        if task.hashes - hashes:
            return "tests/contents was edited"
        if instruction != tasks.instruction(task.test, asks_for_file=task.asks_for_file).encode():
            return "the instruction differs"
        image = self._options.image
        if image and not re.search(rf"^FROM {re.escape(image)}(\s|$)", dockerfile, re.MULTILINE):
            return "image would be ignored"
        return None

    async def provide(self, folder: Path, *, is_first_job: bool) -> None:
        """Put the packages in a new folder. Only a run's first job has all its tests, and so writes tasks_dir."""
        kept = self._kept
        regenerates = self._options.regenerate and is_first_job
        if kept and _has_entries(kept) and not regenerates:
            await to_thread.run_sync(self._copy, kept, folder)
            with located("tasks_dir"):
                await to_thread.run_sync(self._check_reused, folder)
            return
        await self._write(folder)
        if kept and is_first_job:
            with located("tasks_dir"):
                await to_thread.run_sync(self._keep, folder, kept)

    async def _write(self, folder: Path) -> None:
        writer = PackageWriter(self._plan.project, self._plan.run.ref, folder, self._options.image)
        for task in self._tasks.values():
            contents = await self._plan.load_contents(task.hashes)
            try:
                await to_thread.run_sync(writer.write, task, contents)
            except Refusal as refusal:
                cause = "its package cannot be written" if task.test.holdout else refusal
                raise Refusal(f"{names_of([task.test])}: {cause}") from None

    def _keep(self, folder: Path, kept: Path) -> None:
        """Copy the packages to tasks_dir, in the form of an export."""
        names = {tasks.slug(task.test.name): task.test.name for task in self._tasks.values()}
        with outputs.staged(kept) as draft:
            self._copy(folder, draft)
            manifest = json.dumps({"run": self._plan.run.ref, "tasks": names}, indent=2, ensure_ascii=False)
            (draft / outputs.MANIFEST).write_text(f"{manifest}\n", encoding="utf-8")
            outputs.check_replaceable(kept)

    def _copy(self, source: Path, target: Path) -> None:
        for task in self._tasks.values():
            name = tasks.slug(task.test.name)
            if (source / name).is_dir():
                shutil.copytree(source / name, target / name, symlinks=True, copy_function=_copy_file)

    def write_instructions(self, folder: Path, agent: HarborAgent) -> None:
        """Give each package in the private copy the instruction that this agent gets."""
        for task in self._tasks.values():
            test = task.test
            if call := agent.skill_call(test.case()):
                test = TestSpec(name=test.name, input=call)
            path = folder / tasks.slug(test.name) / "instruction.md"
            path.unlink()
            path.write_bytes(tasks.instruction(test, asks_for_file=task.asks_for_file).encode())


def _has_entries(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def _copy_file(source: str, target: str) -> None:
    """Copy a file of a package. The runtime is large, and nobody edits it, so it is linked to where that works."""
    if Path(source).name == tasks.RUNTIME:
        with contextlib.suppress(OSError):
            os.link(source, target)
            return
    shutil.copy2(source, target)
