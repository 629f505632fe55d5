"""The specs of a test's workspace, which is set up for each of its trials, and of the solution that passes the test."""

import posixpath
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from evalwright.core.errors import Refusal
from evalwright.core.files.paths import InnerPath, PathPattern, Place, within
from evalwright.core.messages import read_calls
from evalwright.core.spec import Spec
from evalwright.core.text import quote

_MAX_TIMEOUT_S = 24 * 60 * 60


def _check_command(words: list[str]) -> list[str]:
    if not words or not words[0] or any("\0" in word for word in words):
        raise Refusal("should be a program and its arguments, without NUL characters")
    return words


Command = Annotated[list[str], AfterValidator(_check_command)]


# The files to put in a workspace, before the agent runs, for the verify command or as a solution.
class Layout(Spec):
    folder: Place | None = Field(None, description="A project folder whose contents are copied in.")
    project_files: dict[InnerPath, InnerPath] = Field(
        {},
        description="Files or folders of the project to copy in after the folder, as {workspace path: project path}.",
    )
    files: dict[InnerPath, str] = Field(
        {}, description="Files to write after everything is copied, as {workspace path: text}."
    )

    @property
    def copies(self) -> dict[str, str]:
        """The project paths to copy, by their place in the workspace. A folder comes before what goes inside it."""
        copies = {".": self.folder} if self.folder else {}
        copies.update(sorted(self.project_files.items()))
        return copies

    @model_validator(mode="after")
    def _no_file_is_a_folder(self) -> Self:
        for path in self.files:
            parent = path
            while parent := posixpath.dirname(parent):
                if parent in self.files:
                    raise Refusal(f"files: {quote(parent)} cannot be both a file and a folder")
        return self


class VerifySpec(Layout):
    """A command that checks the agent's work, and passes if it exits with 0. It runs in the workspace after the agent's
    changes are recorded. Its files are added only then, so the agent never sees them."""

    command: Command = Field(description="The program and its arguments. It is run without a shell.")
    timeout_s: float = Field(
        120,
        gt=0,
        le=_MAX_TIMEOUT_S,
        description="How many seconds the command may take. If it takes longer, the trial fails.",
    )


class DatabaseSpec(Spec):
    """A SQLite database, whose changes are captured row by row."""

    path: InnerPath = Field("data.db", description="The database's path in the workspace.")
    seed: InnerPath | None = Field(
        None, description="A project file to build the database from. It can be SQL text or a SQLite database."
    )
    sql: str | None = Field(
        None,
        description=(
            "SQL to run after the seed. If you give neither, a setup command or a copied file must provide the "
            "database."
        ),
    )


class SandboxSpec(Spec):
    """Confines the agent, its tools and the verify command with bubblewrap (Linux)."""

    network: bool = Field(False, description="Whether the processes in the sandbox may use the network.")
    memory_mb: int | None = Field(
        4096, ge=32, le=2**24, description="The most memory for each process, in megabytes. Give null for no limit."
    )
    hide: list[InnerPath] = Field(
        [], description="More files or folders of the project to hide from the agent, such as the tests."
    )


class WorkspaceSpec(Layout):
    """A test's `workspace`: a folder made afresh for each trial and removed after it. Agents get its path as
    `workspace` and as EVALWRIGHT_WORKSPACE. What they change in it is stored with the transcript, for the end_state
    grader. Project files are stored with the test, so editing one makes a new version of it."""

    example: ClassVar[dict[str, Any]] = {
        "files": {"policy.md": "Refund within 30 days."},
        "database": {"path": "shop.db", "sql": "CREATE TABLE refunds (id INTEGER PRIMARY KEY, order_id, cents);"},
        "verify": {"command": ["python3", "check.py"], "project_files": {"check.py": "evals/check.py"}},
    }

    database: DatabaseSpec | None = Field(None, description="A SQLite database to create in the workspace.")
    setup: list[Command] = Field(
        [],
        description=(
            "Commands to run in the workspace before the agent starts. They run without a shell, and outside any "
            "sandbox."
        ),
    )
    teardown: list[Command] = Field(
        [],
        description=(
            "Commands to run in the workspace at the end, whatever happened. They run as the setup commands do."
        ),
    )
    timeout_s: float = Field(
        120, gt=0, le=_MAX_TIMEOUT_S, description="How many seconds each setup or teardown command may take."
    )
    verify: VerifySpec | None = Field(None, description="A command that checks the agent's work.")
    sandbox: SandboxSpec | None = Field(
        None, description="Runs the agent in a sandbox. Give true, or an object of options."
    )
    ignore_paths: list[PathPattern] = Field(
        [], description="Paths whose changes are not recorded, as patterns like those of .gitignore."
    )

    @field_validator("sandbox", mode="before")
    @classmethod
    def _accept_true_or_false(cls, value: Any) -> Any:
        if not isinstance(value, bool):
            return value
        return {} if value else None

    @model_validator(mode="after")
    def _database_is_not_in_files(self) -> Self:
        if self.database and self.database.path in self.files:
            raise Refusal(f"{quote(self.database.path)} is both the database and one of files")
        return self


class SolutionSpec(Layout):
    """A test's `solution`: what an agent that gets it right would do and say. check_setup(controls=true) tries it, and
    agents never get it. In a fresh workspace, its files are written first; then come sql, command and remove."""

    example: ClassVar[dict[str, Any]] = {
        "files": {"outbox/9.txt": "We have refunded 25.00."},
        "sql": "INSERT INTO refunds (order_id, cents) VALUES (9, 2500);",
        "output": "Your refund is on its way.",
    }

    folder: InnerPath | None = Field(None, description="A project folder whose contents are copied in.")
    sql: str | None = Field(None, description="SQL to run on the workspace's database.")
    command: Command | None = Field(
        None, description="A program to run in the workspace, with its arguments. It is run without a shell."
    )
    timeout_s: float = Field(120, gt=0, le=_MAX_TIMEOUT_S, description="How many seconds the command may take.")
    remove: list[InnerPath] = Field([], description="Workspace paths to delete, such as the command's own script.")
    output: Any = Field(None, description="The solution's answer. Default: what the command prints.")
    tool_calls: list[dict[str, Any]] = Field(
        [], description="The tool calls that graders are told of, as [{tool, arguments}]. They are not really made."
    )

    @field_validator("tool_calls")
    @classmethod
    def _check_calls(cls, calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
        read_calls(calls)
        return calls

    @property
    def changes_workspace(self) -> bool:
        return bool(self.copies or self.files or self.sql or self.command or self.remove)

    def check_workspace(self, workspace: WorkspaceSpec | None) -> None:
        """Refuse a workspace that lacks what this solution changes, or that would show it to the agent."""
        if workspace is None:
            if self.changes_workspace:
                raise Refusal("it changes a workspace, and the test has none. Give the test workspace: {}.")
            return
        if self.sql and workspace.database is None:
            raise Refusal("it has sql, and the test's workspace has no database")
        for path in self.copies.values():
            for copied in workspace.copies.values():
                if within(path, copied) or within(copied, path):
                    raise Refusal(f"agents would see {path}, since the workspace copies in {copied}. Keep them apart.")
