"""Writing tests as Harbor task packages."""

import functools
import importlib.metadata
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import evalwright
from evalwright.core.cases import TestSpec
from evalwright.core.errors import located
from evalwright.core.files.sources import Sources
from evalwright.core.files.workspaces import SolutionSpec, WorkspaceSpec
from evalwright.core.jsontext import dumps
from evalwright.core.runs import FrozenGrader
from evalwright.engine.exports.harbor_verifier import TaskWorkspace, workspace_of
from evalwright.formats.harbor import tasks
from evalwright.graders.base import Grader
from evalwright.host.project import Project
from evalwright.host.workspaces import project_files

# The parts of Evalwright that a package carries, so that its verifier can grade without an install.
_CARRIED = (
    "__init__.py",
    "compat/*.py",
    "engine/__init__.py",
    "engine/exports/__init__.py",
    "engine/exports/harbor_solution.py",
    "engine/exports/harbor_verifier.py",
    "analysis/**/*.py",
    "core/**/*.py",
    "formats/**/*.py",
    "graders/**/*.py",
    "host/**/*.py",
    "models/**/*.py",
)
# What those parts import, which a package's image installs at the versions that are in use here.
_LIBRARIES = (
    "anyio",
    "fqdn",
    "isoduration",
    "jinja2",
    "jsonschema",
    "pydantic",
    "python-jsonpath",
    "rapidfuzz",
    "regex",
    "rfc3339-validator",
    "rfc3986-validator",
)
_JUDGE_LIBRARIES = ("aiohttp", "litellm")
_MAIN = b"""\
import sys

from evalwright.engine.exports import harbor_solution, harbor_verifier

if sys.argv[1] == "solve":
    harbor_solution.main()
else:
    harbor_verifier.main()
"""
# The time that the build and the verifier are each allowed besides the test's own limits.
_BASE_TIMEOUT_S = 600
_JUDGE_TIMEOUT_S = 600


@dataclass(frozen=True)
class HarborTask:
    """One test, with those of its graders that can run inside a Harbor task."""

    test: TestSpec
    version: int
    files: Sources
    """The files of the test's workspace."""
    graders: list[tuple[FrozenGrader, Grader]]
    later_graders: Sequence[Grader] = ()
    """Those that a run applies itself, to the transcript that comes back."""

    @property
    def hashes(self) -> set[str]:
        """The hashes of all the files that its package holds: the workspace's, and the graders' sources."""
        hashes = set(self.files.files.values())
        for frozen, _ in self.graders:
            hashes.update(frozen.sources.files.values())
        return hashes

    @property
    def asks_for_file(self) -> bool:
        """Whether the instruction tells the agent to write its answer to a file."""
        graders = [*(grader for _, grader in self.graders), *self.later_graders]
        # Writing the file is a tool call, so it is not asked for where calls decide the outcome.
        if any(grader.required and grader.evidence == "tool_calls" for grader in graders):
            return False
        return any(grader.evidence == "output" for grader in graders)

    def verifier_plan(self) -> tasks.VerifierPlan:
        return tasks.VerifierPlan(
            test=self.test.stored(),
            graders=[frozen for frozen, _ in self.graders],
            files=self.files,
            asks_for_file=self.asks_for_file,
        )


class PackageWriter:
    """Writes the tasks of one suite into a folder, as one package each."""

    def __init__(self, project: Project, suite: str, folder: Path, image: str | None = None) -> None:
        self._image = image or tasks.IMAGE
        self._project = project
        self._suite = suite
        self._folder = folder
        self._runtime: Path | None = None

    def write(self, task: HarborTask, contents: Mapping[str, bytes]) -> None:
        """Write one package. `contents` has the bytes for each of the task's hashes.

        The agent sees the instruction and what `environment` builds. Harbor adds `tests` only after it has run,
        and `solution` only for its oracle agent.
        """
        package = self._folder / tasks.slug(task.test.name)
        workspace = workspace_of(task.test)
        for path, text in self._text_files(task, workspace).items():
            _write_file(package / path, text.encode())
        for key in task.hashes:
            _write_file(package / "tests" / "contents" / key, contents[key])
        for folder in ("environment", "tests"):
            self._add_runtime(package / folder / tasks.RUNTIME)
        self._archive_workspace(package / "environment" / "workspace.tar", task, contents)
        if task.test.solution is not None:
            with located("solution"):
                self._write_solution(package / "solution", SolutionSpec.parse(task.test.solution), workspace)

    def _write_solution(self, folder: Path, solution: SolutionSpec, workspace: WorkspaceSpec) -> None:
        files, contents = project_files.read_layout(self._project, solution)
        plan = tasks.SolutionPlan(solution=solution.stored(), workspace=workspace.stored(), files=files)
        _write_file(folder / "solve.sh", tasks.SOLVE_SH.encode())
        _write_file(folder / tasks.RECORD, plan.to_json().encode())
        for key, content in contents.items():
            _write_file(folder / "contents" / key, content)
        self._add_runtime(folder / tasks.RUNTIME)

    def _text_files(self, task: HarborTask, workspace: WorkspaceSpec) -> dict[str, str]:
        """The texts of a package, by their paths in it."""
        return {
            "task.toml": self._task_toml(task, workspace),
            "instruction.md": tasks.instruction(task.test, asks_for_file=task.asks_for_file),
            "environment/Dockerfile": tasks.DOCKERFILE.replace(tasks.IMAGE, self._image, 1),
            "environment/requirements.txt": _requirements(task),
            "environment/prepare.sh": tasks.PREPARE_SH,
            "environment/workspace.json": _setup_json(workspace),
            "tests/test.sh": tasks.TEST_SH,
            f"tests/{tasks.RECORD}": task.verifier_plan().to_json(),
        }

    def _task_toml(self, task: HarborTask, workspace: WorkspaceSpec) -> str:
        graders = [grader for _, grader in task.graders]
        grading_s = sum(_JUDGE_TIMEOUT_S if grader.calls_models else grader.time_limit_s() for grader in graders)
        verify_s = workspace.verify.timeout_s if workspace.verify else 0
        return tasks.task_toml(
            self._suite,
            task.test,
            task.version,
            verifier_s=_BASE_TIMEOUT_S + grading_s + verify_s,
            build_s=_BASE_TIMEOUT_S + workspace.timeout_s * len(workspace.setup),
            env=sorted({name for grader in graders for name in grader.variable_names()}),
        )

    def _archive_workspace(self, path: Path, task: HarborTask, contents: Mapping[str, bytes]) -> None:
        # An archive keeps empty folders, links and modes through git and every kind of upload.
        with tempfile.TemporaryDirectory(dir=self._folder) as home:
            workspace = TaskWorkspace(workspace_of(task.test), task.files, contents, self._project, Path(home))
            workspace.lay_out()
            with tarfile.open(path, "w") as archive:
                archive.add(workspace.path, "workspace", filter=_without_owner_or_time)

    def _add_runtime(self, path: Path) -> None:
        """Put the runtime at this path. It is written once, and then linked to."""
        if self._runtime is None:
            _write_runtime(path)
            self._runtime = path
            return
        try:
            path.hardlink_to(self._runtime)
        except OSError:
            self._runtime = Path(shutil.copyfile(self._runtime, path))


def _requirements(task: HarborTask) -> str:
    has_judge = any(grader.calls_models for _, grader in task.graders)
    extras = sorted({name for _, grader in task.graders for name in grader.libraries})
    libraries = [*_LIBRARIES, *(_JUDGE_LIBRARIES if has_judge else ()), *extras]
    return "".join(f"{name}=={importlib.metadata.version(name)}\n" for name in libraries)


def _setup_json(workspace: WorkspaceSpec) -> str:
    """As much of a workspace's spec as the image's build needs. The agent can read it, so it has no verify command."""
    fields = workspace.model_dump(include={"setup", "timeout_s", "ignore_paths"})
    if workspace.database:
        fields["database"] = {"path": workspace.database.path}
    return dumps(fields)


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755 if path.suffix == ".sh" else 0o644)


def has_current_runtime(package: Path) -> bool:
    """Whether a package's verifier has the same code as this installation."""
    try:
        with zipfile.ZipFile(package / "tests" / tasks.RUNTIME) as archive:
            checksums = {entry.filename: entry.CRC for entry in archive.infolist()}
    except (OSError, zipfile.BadZipFile):
        return False
    return checksums == _runtime_checksums()


@functools.cache
def _runtime_checksums() -> dict[str, int]:
    return {name: zlib.crc32(content) for name, content in _runtime_files().items()}


def _runtime_files() -> dict[str, bytes]:
    """The carried modules, by their paths in the runtime."""
    root = Path(evalwright.__file__).parent
    sources = sorted(source for pattern in _CARRIED for source in root.glob(pattern))
    files = {str(source.relative_to(root.parent)): source.read_bytes() for source in sources}
    files["__main__.py"] = _MAIN
    return files


def _write_runtime(path: Path) -> None:
    """Write the carried modules as a zip file that Python can run."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in _runtime_files().items():
            # A bare ZipInfo has a fixed date, so the same code gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _without_owner_or_time(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    # Harbor tells tasks apart by their checksums, so an unchanged test must give the same bytes.
    entry.mtime = entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry
