"""The end state: what a trial changed in its workspace.

It holds no times or temporary paths, so equal effects are equal records. Each `view` is the form that a reader gets.
"""

from typing import Any, Literal

from pydantic import Field

from evalwright.core.messages import Record
from evalwright.core.text import clip, tail

FileKind = Literal["file", "folder", "symlink", "special"]
Row = dict[str, Any]

_SHOWN_CHANGES = 25
_SHOWN_CHARS = 600
_SHOWN_VERIFY_CHARS = 3000


class FileChange(Record):
    """A change to one file, folder or link."""

    path: str
    change: Literal["added", "modified", "deleted"]
    kind: FileKind = "file"
    size: int | None = None
    sha256: str | None = None
    executable: bool = False
    binary: bool = False
    text: str | None = None
    """The new contents, or a symlink's target. None if it is binary or too large to keep."""
    diff: str | None = None

    def view(self) -> dict[str, Any]:
        # The hash only tells a reader something when the text is missing.
        redundant = None if self.text is None else {"sha256"}
        return self.model_dump(exclude_defaults=True, exclude=redundant)


class RowChange(Record):
    """A change to one row of the workspace's database."""

    table: str
    change: Literal["inserted", "updated", "deleted"]
    key: list[str] = Field(default_factory=list)
    """The columns of the primary key, for an update."""
    before: Row = Field(default_factory=dict)
    after: Row = Field(default_factory=dict)

    @property
    def changed_columns(self) -> list[str]:
        return [column for column, value in self.after.items() if value != self.before.get(column)]

    def view(self) -> dict[str, Any]:
        shown: dict[str, Any] = {"table": self.table, "change": self.change}
        if self.change == "inserted":
            shown["values"] = self.after
        elif self.change == "deleted":
            shown["where"] = self.before
        else:
            shown["where"] = {column: self.before[column] for column in self.key}
            shown["values"] = {column: self.after[column] for column in self.changed_columns}
            shown["was"] = {column: self.before.get(column) for column in self.changed_columns}
        return shown


class SchemaChange(Record):
    """A change to a table, index, view or trigger of the workspace's database."""

    name: str
    change: Literal["created", "altered", "dropped"]
    kind: str
    table: str
    sql: str | None = None

    def view(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude={"table"})


Change = FileChange | RowChange | SchemaChange


class VerifyResult(Record):
    """How the verify command ended."""

    passed: bool | None
    """None if it could not be run, which is not the agent's fault."""
    ending: str
    output: str = ""


class EndState(Record):
    """All that a trial changed in its workspace, and what the verify command made of it."""

    files: list[FileChange] = Field(default_factory=list)
    rows: list[RowChange] = Field(default_factory=list)
    schema_changes: list[SchemaChange] = Field(default_factory=list)
    database: Literal["deleted", "corrupt"] | None = None
    """Set if the database no longer has rows to compare."""
    problems: list[str] = Field(default_factory=list)
    """Why changes may be missing. Those that are listed are real all the same."""
    verify: VerifyResult | None = None

    def effects(self) -> dict[str, Any]:
        """The changes alone, as JSON, for comparing one trial with another."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"verify"})

    def view(self, *, whole: bool = False) -> dict[str, Any]:
        """The end state for a reader: the first changes of each kind with long text clipped, or with `whole` all."""
        shown = self.model_dump(exclude_defaults=True, include={"database", "problems"})
        for name, changes in (("rows", self.rows), ("schema", self.schema_changes), ("files", self.files)):
            if whole:
                listed = [change.view() for change in changes]
            else:
                listed = [_shortened(change.view()) for change in changes[:_SHOWN_CHANGES]]
            if listed:
                shown[name] = listed
            if len(changes) > len(listed):
                shown[f"more_{name}"] = len(changes) - len(listed)
        if not shown:
            shown["unchanged"] = True
        if self.verify:
            output = self.verify.output if whole else tail(self.verify.output, _SHOWN_VERIFY_CHARS)
            shown["verify"] = self.verify.model_dump() | {"output": output}
        return shown


def _shortened(change: dict[str, Any]) -> dict[str, Any]:
    """A change's view with long text clipped, and without the new contents if it has a diff."""
    shortened = {key: _clipped(value) for key, value in change.items()}
    if "diff" in shortened:
        shortened.pop("text", None)
    return shortened


def _clipped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _clipped(item) for key, item in value.items()}
    return clip(value, _SHOWN_CHARS) if isinstance(value, str) else value
