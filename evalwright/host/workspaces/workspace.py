"""A trial's own folder: laid out from stored contents, watched for changes, verified and removed."""

import functools
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio import to_thread

from evalwright.core.errors import Refusal
from evalwright.core.files.end_state import EndState, VerifyResult
from evalwright.core.files.sources import Sources
from evalwright.core.files.workspaces import DatabaseSpec, Layout, SolutionSpec, VerifySpec, WorkspaceSpec
from evalwright.host import cleanup, processes
from evalwright.host.checkout import Checkout
from evalwright.host.cleanup_main import remove
from evalwright.host.folders import scratch_folder
from evalwright.host.project import Project
from evalwright.host.resources import Resources
from evalwright.host.routers import Account
from evalwright.host.secrets import WORKSPACE_REFERENCE, Masker
from evalwright.host.workspaces import commands, project_files, seeds
from evalwright.host.workspaces.file_changes import Scan, Scanner, file_changes
from evalwright.host.workspaces.project_files import read_files
from evalwright.host.workspaces.row_changes import SUFFIXES, DatabaseWatch
from evalwright.host.workspaces.sandbox import Sandbox, find_bubblewrap
from evalwright.host.workspaces.tunnels import InboundTunnel, Tunnels

__all__ = ["Workspace", "check_ready", "open_workspace", "read_files"]


def check_ready(project: Project, spec: WorkspaceSpec) -> None:
    """Refuse, before anything is spent, a workspace that could not be made on this machine."""
    if spec.sandbox:
        find_bubblewrap()
        for path in spec.sandbox.hide:
            if not project.inside(path).exists():
                raise Refusal(f"sandbox.hide: there is no {path} under the project root {project.root}")
    for command in (*spec.setup, *spec.teardown):
        commands.check_program(project, command[0])
    if spec.verify:
        commands.check_program(project, spec.verify.command[0])
    if spec.database:
        _check_database(project, spec.database)


def _check_database(project: Project, database: DatabaseSpec) -> None:
    """Refuse a database whose seed or SQL fails."""
    sql = database.sql or ""
    if not database.seed:
        _try_seed(seed=None, stamp=None, sql=sql)
        return
    seed = project.inside(database.seed)
    # An older version's seed may be gone from the project; it is then built from the store alone.
    if os.path.isfile(seed):
        status = seed.stat()
        _try_seed(seed=seed, stamp=(status.st_ctime_ns, status.st_size), sql=sql)


@functools.lru_cache(maxsize=1024)
def _try_seed(*, seed: Path | None, stamp: object, sql: str) -> None:
    """Build a database once for all the tests that share it. `stamp` is in the cache's key, so an edit is seen."""
    seeds.build(seed.read_bytes() if seed else b"", sql)


class Workspace:
    """The folder that an agent works in during one trial. `open_workspace` makes one, and removes it.

    `files` names the project files that were stored with the test, and `contents` has them by hash. `home` is an empty
    folder, which gets the workspace and, out of the agent's way, the copies of its database.
    """

    def __init__(
        self,
        spec: WorkspaceSpec,
        files: Sources,
        contents: Mapping[str, bytes],
        project: Project,
        home: Path,
        run_key: Account | None = None,
    ) -> None:
        self.path = home / "workspace"
        self.environment = {"EVALWRIGHT_WORKSPACE": str(self.path)}
        self.sandboxed = spec.sandbox is not None
        self.is_offline = spec.sandbox is not None and not spec.sandbox.network
        self.tunnels: dict[int, Path] = {}
        """The ports that the agent can reach from a sandbox with no network, each with the Unix socket behind it."""
        self.outside_folders: list[Path] = []
        """The trial's other folders, which a sandbox lets the agent use too."""
        self.spec = spec
        self.lingering: list[processes.Child] = []
        """Worker processes whose descendants are still running. They are ended before the end state is captured."""
        self._setup_mark: int | None = None
        self._files = files
        self._contents = contents
        self._commands = commands.CommandRunner(self.path, project, self.environment, run_key)
        self._sandbox = Sandbox(spec.sandbox, project, project_files.hidden_paths(spec)) if spec.sandbox else None
        self._database = DatabaseWatch(self.path, spec.database.path, keep_in=home) if spec.database else None
        # A database is compared by its rows, so its files are left out of the file changes.
        database_files = {f"{spec.database.path}{suffix}" for suffix in SUFFIXES} if spec.database else set()
        self._scanner = Scanner(self.path, patterns=spec.ignore_paths, skipped=database_files)
        self._before = Scan()

    @property
    def has_timed_out(self) -> bool:
        """Whether one of its own commands, such as verify, ran out of time."""
        return self._commands.has_timed_out

    def fill_in(self, env: Mapping[str, str]) -> dict[str, str]:
        """A process's environment with this workspace's path: in its own variable, and wherever a value asks for it."""
        filled = {name: value.replace(WORKSPACE_REFERENCE, str(self.path)) for name, value in env.items()}
        return filled | self.environment

    def confine(
        self,
        command: Sequence[str],
        checkout: Checkout,
        *,
        cwd: Path,
        writable: Iterable[Path] = (),
        inbound: InboundTunnel | None = None,
    ) -> list[str]:
        """The command, in the sandbox if there is one. `writable` are more folders that it may write to."""
        if self._sandbox is None:
            return list(command)
        tunnels = Tunnels(self.tunnels, inbound) if self.tunnels or inbound else None
        folders = [self.path, *self.outside_folders, *writable]
        return self._sandbox.confine(command, code=checkout.folder, cwd=cwd, writable=folders, tunnels=tunnels)

    async def apply(self, solution: SolutionSpec, files: Sources, contents: Mapping[str, bytes]) -> str:
        """Make a reference solution's changes, and return what its command printed. A step that fails is refused."""
        await _prepare(functools.partial(project_files.lay_out, self.path, solution, files, contents, without=[]))
        if solution.sql and self.spec.database:
            await _prepare(functools.partial(seeds.run_sql, self.path / self.spec.database.path, solution.sql))
        printed = ""
        if solution.command:
            printed = await self._commands.run_step(
                "command", solution.command, timeout_s=solution.timeout_s, mark=None, sandbox=self._sandbox
            )
        for path in solution.remove:
            await _prepare(functools.partial(project_files.delete, self.path, path))
        return printed.removesuffix("\n").removesuffix("\r")

    async def end_state(self, *, verify: bool) -> EndState:
        """Capture the changes. Only then are the hidden files added and the verify command run."""
        await self._end_lingering()
        state = await to_thread.run_sync(self._capture)
        if verify and self.spec.verify:
            state.verify = await self._verify(self.spec.verify)
        return state

    async def _end_lingering(self) -> None:
        while self.lingering:
            await self.lingering.pop().close()

    def _lay_out(self) -> None:
        """Write the files and the database that the trial starts with."""
        self._write_layout(self.spec, without=project_files.hidden_paths(self.spec))
        database = self.spec.database
        if database and (database.seed or database.sql is not None):
            content = seeds.build(self._seed(database), database.sql or "")
            project_files.write(self.path, database.path, content)

    def _write_layout(self, layout: Layout, *, without: list[str]) -> None:
        project_files.lay_out(self.path, layout, files=self._files, contents=self._contents, without=without)

    def _seed(self, database: DatabaseSpec) -> bytes:
        """What a database's SQL is applied to: its seed, else the file that was laid out at its path, else nothing."""
        if database.seed:
            if database.seed not in self._files.files:
                raise Refusal(f"{database.seed} was not stored with this version of the test. Save the test again.")
            return self._contents[self._files.files[database.seed]]
        laid_out = self.path / database.path
        return laid_out.read_bytes() if os.path.isfile(laid_out) else b""

    async def _run_step(self, step: str, command: Sequence[str]) -> None:
        await self._commands.run_step(step, command, timeout_s=self.spec.timeout_s, mark=self._setup_mark)

    def _begin(self) -> None:
        """Record the state that the agent's changes are measured from."""
        self._before = self._scanner.scan()
        if problems := self._before.problems:
            raise Refusal(f"{problems[0]}. Leave it out with ignore_paths.")
        if self._database:
            self._database.begin()

    def _capture(self) -> EndState:
        after = self._scanner.scan(self._before)
        files, problems = file_changes(self._before, after)
        state = EndState(files=files, problems=problems)
        if self._database:
            self._database.capture(state)
        return state

    async def _verify(self, verify: VerifySpec) -> VerifyResult:
        try:
            await to_thread.run_sync(self._add_hidden_files, verify)
            return await self._commands.verify(verify, self._sandbox)
        except (OSError, Refusal, RecursionError) as error:
            return self._commands.not_started(error)

    def _add_hidden_files(self, verify: VerifySpec) -> None:
        self._write_layout(verify, without=[])
        # Python would run a cached .pyc, which no capture shows, in place of the source beside it.
        for folder, subfolders, _ in os.walk(self.path):
            if "__pycache__" in subfolders:
                subfolders.remove("__pycache__")
                remove(f"{folder}/__pycache__")

    async def _tear_down(self) -> None:
        """Run every teardown command. A failure is only logged, since the trial already has its result."""
        await self._end_lingering()
        for command in self.spec.teardown:
            try:
                # The agent may have removed the folder, or made it unreadable.
                await to_thread.run_sync(project_files.make_folders, self.path, ".")
                await self._run_step("teardown", command)
            except (Refusal, OSError) as error:
                logging.getLogger(__name__).warning("%s", Masker().text(str(error)))


@asynccontextmanager
async def open_workspace(spec: WorkspaceSpec, files: Sources | None, resources: Resources) -> AsyncIterator[Workspace]:
    """Make a trial's workspace and run its setup commands. It is removed after the block.

    Once setup has begun, teardown runs on every exit, a cancel included.
    """
    files = files or Sources()
    contents = await resources.load_contents(files.files.values()) if files.files else {}
    async with scratch_folder("trial-") as home:
        workspace = Workspace(
            spec, files=files, contents=contents, project=resources.project, home=home, run_key=resources.run_key
        )
        await _prepare(workspace._lay_out)
        if spec.setup:
            # A daemon that setup starts, such as a database, serves the trial, so it lives until after teardown.
            workspace._setup_mark = cleanup.new_mark()
        try:
            for command in spec.setup:
                await workspace._run_step("setup", command)
            await _prepare(workspace._begin)
            yield workspace
        finally:
            with anyio.CancelScope(shield=True):
                await workspace._tear_down()
            if workspace._setup_mark:
                cleanup.end_marked(workspace._setup_mark)


async def _prepare(step: Callable[[], None]) -> None:
    """Run a step that writes files in a thread, and turn its failure into a refusal."""
    try:
        await to_thread.run_sync(step)
    except OSError as error:
        raise Refusal(f"cannot write its files: {error}") from None
