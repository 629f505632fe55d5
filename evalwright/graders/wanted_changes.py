"""The changes that an end_state grader can ask for, and how an actual change differs from one.

The three kinds of wanted change have the same methods:

- `place` names the table, file or schema object in a failure's subject.
- `describe` writes the change as a reason does.
- `is_about` says whether an actual change is to the same thing, rightly or wrongly.
- `differences` gives each way in which such a change is wrong. With none, it satisfies the wanted one.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from evalwright.core import matching
from evalwright.core.errors import Refusal
from evalwright.core.files.end_state import FileChange, FileKind, Row, RowChange, SchemaChange
from evalwright.core.files.paths import InnerPath
from evalwright.core.spec import Spec
from evalwright.core.text import quote
from evalwright.graders.base import CannotGrade

MAX_WANTED = 1_000
_ROW_CHARS = 160


class ChangeMismatch(NamedTuple):
    """One way in which the end state is wrong, in the words of a `Finding`."""

    wanted: str
    got: str
    subject: str


def _is_plain_object(value: Any) -> bool:
    """Whether a value is an object, and no matcher such as {$regex: ...}."""
    return isinstance(value, dict) and not any(key.startswith("$") for key in value)


class WantedRow(Spec):
    table: str = Field(description="The table's name.")
    change: Literal["inserted", "updated", "deleted"] = Field(
        "inserted", description="What must have happened to the row."
    )
    where: dict[str, Any] = Field({}, description="Column values that the row had before it was updated or deleted.")
    values: dict[str, Any] = Field(
        {},
        description=(
            "Column values that the row has after it is inserted or updated. For an update, list every column that "
            "changes."
        ),
    )
    count: int = Field(1, ge=1, le=MAX_WANTED, description="Exactly how many rows must have changed in this way.")

    @field_validator("where", "values")
    @classmethod
    def _as_sqlite_has_them(cls, row: Row) -> Row:
        for column, value in row.items():
            matching.check({"column": value})
            if isinstance(value, list) or _is_plain_object(value):
                raise Refusal(f"{column}: SQLite holds no lists or objects. Give the JSON as text, or a $regex.")
        return {column: int(value) if isinstance(value, bool) else value for column, value in row.items()}

    @model_validator(mode="after")
    def _parts_fit_the_change(self) -> Self:
        if self.change == "inserted" and self.where:
            raise Refusal('an inserted row has values but no where. For an update, add change: "updated".')
        if self.change == "deleted" and self.values:
            raise Refusal("a deleted row has where but no values")
        if self.change == "updated" and not self.values:
            raise Refusal("an updated row needs the values that it is set to")
        return self

    @property
    def place(self) -> str:
        return f"table {self.table}"

    def describe(self) -> str:
        where = f" where {quote(self.where, _ROW_CHARS)}" if self.where else ""
        values = f" with {quote(self.values, _ROW_CHARS)}" if self.values else ""
        return f"a row {self.change} in {self.table}{where}{values}"

    def is_about(self, actual: RowChange) -> bool:
        return (self.table, self.change) == (actual.table, actual.change)

    def differences(self, actual: RowChange, changed: list[str]) -> Iterator[ChangeMismatch]:
        """How a row differs. `changed` are the columns that an update changed, less those that are ignored."""
        yield from self._column_differences(self.where, actual.before, what="row")
        yield from self._column_differences(self.values, actual.after, what="value")
        for column in changed:
            if column not in self.values:
                wanted = f"{column} to stay {quote(actual.before.get(column))} {self._in_row}"
                yield ChangeMismatch(wanted, quote(actual.after[column]), f"{self.place}: extra change ({column})")

    @property
    def _in_row(self) -> str:
        return f"in the row {self.change} in {self.table}"

    def _column_differences(self, wanted: Row, actual: Row, *, what: str) -> Iterator[ChangeMismatch]:
        for column, value in wanted.items():
            # Inside an object, a matcher such as $absent can speak of a column that is not there.
            cell = {"column": actual[column]} if column in actual else {}
            for mismatch in matching.mismatches({"column": value}, cell, subset=False):
                wanted_text, got_text = mismatch.sides()
                yield ChangeMismatch(
                    wanted=f"{column} {wanted_text} {self._in_row}",
                    got=got_text if cell else "no such column",
                    subject=f"{self.place}: wrong {what} ({column})",
                )


class WantedFile(Spec):
    path: InnerPath = Field(description="The file's path in the workspace.")
    change: Literal["added", "modified", "deleted"] | None = Field(
        None, description="What must have happened to the file. Default: it was either added or modified."
    )
    kind: FileKind = Field("file", description="What must be at that path.")
    text: str | dict[str, Any] | None = Field(
        None, description="The whole text that the file must now have, or a matcher for it."
    )
    contains: str | list[str] | None = Field(
        None, description="A text, or a list of texts, that the file must contain."
    )
    sha256: str | None = Field(
        None,
        pattern="^[0-9a-f]{64}$",
        description="The SHA-256 hash that the file must have. Use this for a binary or large file.",
    )
    executable: bool | None = Field(
        None, description="Whether the file must be executable. Default: this is not checked."
    )

    @property
    def _parts(self) -> list[str]:
        """The texts that the file must contain."""
        return [self.contains] if isinstance(self.contains, str) else self.contains or []

    @model_validator(mode="after")
    def _can_be_checked(self) -> Self:
        if _is_plain_object(self.text):
            raise Refusal('text should be text or a matcher such as {"$regex": ...}')
        matching.check(self.text)
        if self.contains is not None and not (self._parts and all(self._parts)):
            raise Refusal("contains cannot be empty, which any file would satisfy")
        if self.change == "deleted" and self.stored().keys() - {"path", "change", "kind"}:
            raise Refusal("a deleted file has no contents to check")
        return self

    @property
    def place(self) -> str:
        return f"file {self.path}"

    def describe(self) -> str:
        return f"{self.path} {self.change or 'added or modified'}"

    def is_about(self, actual: FileChange) -> bool:
        return self.path == actual.path

    def differences(self, actual: FileChange) -> Iterator[ChangeMismatch]:
        subject = f"{self.place}: wrong contents"
        accepted = [self.change] if self.change else ["added", "modified"]
        if actual.change not in accepted:
            yield ChangeMismatch(self.describe(), f"it {actual.change}", f"{self.place}: {actual.change}")
        elif actual.change != "deleted" and actual.kind != self.kind:
            yield ChangeMismatch(f"a {self.kind} at {self.path}", f"a {actual.kind}", f"{self.place}: wrong kind")
        elif self.executable is not None and self.executable != actual.executable:
            wanted = f"{self.path} {'' if self.executable else 'not '}executable"
            yield ChangeMismatch(wanted, "the opposite", f"{self.place}: wrong mode")
        elif self.sha256 and self.sha256 != actual.sha256:
            if actual.sha256 is None and actual.kind == "file":
                raise CannotGrade(f"{self.path} was too large to hash")
            yield ChangeMismatch(f"{self.path} to have sha256 {self.sha256}", str(actual.sha256), subject)
        elif self.text is not None or self._parts:
            yield from self._text_differences(actual, subject)

    def _text_differences(self, actual: FileChange, subject: str) -> Iterator[ChangeMismatch]:
        if actual.text is None:
            if actual.kind == "file" and not actual.binary:
                raise CannotGrade(f"the text of {self.path} was too large to keep. Check its sha256, or use verify.")
            yield ChangeMismatch(f"text in {self.path}", "something that is not UTF-8 text", subject)
            return
        if self.text is not None:
            for mismatch in matching.mismatches(self.text, actual.text, subset=False):
                wanted, got = mismatch.sides()
                yield ChangeMismatch(f"{self.path} to be {wanted}", got, subject)
        for part in self._parts:
            if part not in actual.text:
                yield ChangeMismatch(f"{self.path} to contain {quote(part)}", quote(actual.text), subject)


class WantedSchema(Spec):
    name: str = Field(description="The name of a table, index, view or trigger.")
    change: Literal["created", "altered", "dropped"] = Field("created", description="What must have happened to it.")
    sql: str | dict[str, Any] | None = Field(
        None, description="The CREATE statement that it must now have, or a matcher for it."
    )

    @model_validator(mode="after")
    def _can_be_checked(self) -> Self:
        matching.check(self.sql)
        if self.change == "dropped" and self.sql is not None:
            raise Refusal("what is dropped has no sql")
        return self

    @property
    def place(self) -> str:
        return f"schema {self.name}"

    def describe(self) -> str:
        return f"{self.name} {self.change}"

    def is_about(self, actual: SchemaChange) -> bool:
        return self.name == actual.name

    def differences(self, actual: SchemaChange) -> Iterator[ChangeMismatch]:
        if self.change != actual.change:
            yield ChangeMismatch(self.describe(), f"it {actual.change}", f"{self.place}: {actual.change}")
        elif self.sql is not None:
            for mismatch in matching.mismatches(self.sql, actual.sql, subset=False):
                wanted, got = mismatch.sides()
                yield ChangeMismatch(f"{self.name} defined as {wanted}", got, f"{self.place}: wrong definition")


def extra_row(actual: RowChange) -> ChangeMismatch:
    shown = actual.view()
    got = f"an extra row {actual.change}"
    if "where" in shown:
        got += f" where {quote(shown['where'], _ROW_CHARS)}"
    if "values" in shown:
        got += f" with {quote(shown['values'], _ROW_CHARS)}"
    return ChangeMismatch(f"no other change to {actual.table}", got, f"table {actual.table}: extra row {actual.change}")


def extra_file(actual: FileChange) -> ChangeMismatch:
    got = f"{actual.path} {actual.change}"
    return ChangeMismatch("no other change to files", got, f"file {actual.path}: extra, {actual.change}")


def extra_schema(actual: SchemaChange) -> ChangeMismatch:
    got = f"the {actual.kind} {actual.name} {actual.change}"
    return ChangeMismatch("no other change to the schema", got, f"schema {actual.name}: extra, {actual.change}")
