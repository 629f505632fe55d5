"""Running a workspace's own commands: setup, verify, teardown and that of a reference solution."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from evalwright.core.errors import Refusal
from evalwright.core.files.end_state import VerifyResult
from evalwright.core.files.workspaces import VerifySpec
from evalwright.core.text import clip, tail
from evalwright.host import processes
from evalwright.host.processes import OutputTooLarge, ProcessResult
from evalwright.host.project import VENV_FOLDERS, Project
from evalwright.host.routers import Account, with_run_key
from evalwright.host.workspaces.file_changes import PLACEHOLDER
from evalwright.host.workspaces.sandbox import Sandbox

_OUTPUT_CHARS = 8_000


def check_program(project: Project, program: str) -> None:
    """Refuse a program that is not on this machine. One in the workspace cannot be checked before the trial."""
    if not _in_workspace(program) and not shutil.which(program, path=_search_path(project)):
        hint = " Give each argument as an item of its own." if " " in program else ""
        raise Refusal(f"the program {program!r} was not found, or is not executable.{hint}")


class CommandRunner:
    """Runs commands in one workspace's folder, and words their results without that folder's temporary path."""

    def __init__(self, folder: Path, project: Project, environment: Mapping[str, str], run_key: Account | None) -> None:
        self.has_timed_out = False
        self._folder = folder
        self._project = project
        self._environment = environment
        self._run_key = run_key

    async def run_step(
        self, step: str, command: Sequence[str], *, timeout_s: float, mark: int | None, sandbox: Sandbox | None = None
    ) -> str:
        """Run a command of the setup, the teardown or a solution, and refuse unless it succeeds. Returns its stdout."""
        try:
            result = await self._run(self._confined(command, sandbox), timeout_s, mark)
        except OSError as error:
            problem = f"cannot start: {error.strerror}"
        except OutputTooLarge as error:
            problem = str(error)
        else:
            if result.exit_code == 0:
                return result.stdout
            problem = _describe_ending(result, timeout_s, self._without_path(result.stderr or result.stdout))
        raise Refusal(f"{step} `{clip(shlex.join(command), 100)}`: {problem}")

    async def verify(self, spec: VerifySpec, sandbox: Sandbox | None) -> VerifyResult:
        """Run the verify command. If it cannot be started, that is raised, for `not_started` to word."""
        command = spec.command
        program = command[0]
        if _in_workspace(program) and not shutil.which(self._folder / program):
            # The agent was to make it, or has removed it.
            return VerifyResult(passed=False, ending=f"no executable {program} in the workspace")
        try:
            result = await self._run(self._confined(command, sandbox), spec.timeout_s)
        except OutputTooLarge as error:
            return VerifyResult(passed=False, ending=f"a command that {error}")
        output = "\n".join(filter(None, (result.stdout.strip(), result.stderr.strip())))
        if sandbox and result.exit_code == 1 and output.startswith("bwrap: "):
            return VerifyResult(passed=None, ending=self._without_path(f"the sandbox failed: {clip(output, 300)}"))
        return VerifyResult(
            passed=result.exit_code == 0,
            ending=_describe_ending(result, spec.timeout_s),
            output=tail(self._without_path(output), _OUTPUT_CHARS),
        )

    def not_started(self, error: Exception) -> VerifyResult:
        """The result of a verify command that could not be started, which says nothing about the agent."""
        return VerifyResult(passed=None, ending=self._without_path(f"it could not be started: {error}"))

    def _confined(self, command: Sequence[str], sandbox: Sandbox | None) -> Sequence[str]:
        if sandbox is None:
            return command
        return sandbox.confine(command, code=self._project.root, cwd=self._folder, writable=[self._folder])

    async def _run(self, command: Sequence[str], timeout_s: float, mark: int | None = None) -> ProcessResult:
        inherited = with_run_key(os.environ, self._run_key)
        env = {**inherited, **self._environment, "PATH": _search_path(self._project), "PWD": str(self._folder)}
        result = await processes.run(command, stdin="", cwd=self._folder, env=env, timeout_s=timeout_s, mark=mark)
        self.has_timed_out = self.has_timed_out or result.exit_code is None
        return result

    def _without_path(self, text: str) -> str:
        return text.replace(str(self._folder), PLACEHOLDER)


def _describe_ending(result: ProcessResult, timeout_s: float, output: str = "") -> str:
    if result.exit_code is None:
        return f"no end within {timeout_s:g} s"
    return processes.describe_exit(result.exit_code, output)


def _in_workspace(program: str) -> bool:
    """Whether a program is given as a relative path, which starts from the workspace."""
    return "/" in program and not program.startswith("/")


def _search_path(project: Project) -> str:
    """The PATH for commands. The project's virtual environment comes first, since they do not run from its root."""
    venv_bins = (str(project.root / venv / "bin") for venv in VENV_FOLDERS)
    return os.pathsep.join([*filter(os.path.isdir, venv_bins), *os.get_exec_path()])
