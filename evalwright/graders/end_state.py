"""Graders for what an agent left behind in its workspace."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from anyio import to_thread
from pydantic import Field, model_validator

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.files.end_state import Change, EndState, RowChange
from evalwright.core.files.paths import PathPattern, covered
from evalwright.core.files.workspaces import WorkspaceSpec
from evalwright.core.text import count, quote, tail
from evalwright.graders import pairing, wanted_changes
from evalwright.graders.base import CannotGrade, Context, Evidence, Finding, Grader, NeedsValue
from evalwright.graders.wanted_changes import MAX_WANTED, ChangeMismatch, WantedFile, WantedRow, WantedSchema

_NEAR_MISSES = 100
"""How many actual changes are compared with a wanted one that has no match, to find the closest."""

_Differences = Callable[[Any, Any], Iterator[ChangeMismatch]]
"""Gives the ways in which an actual change, its second argument, differs from a wanted one."""


@dataclass
class _Tally:
    """How actual changes compare with the wanted ones, over rows, the schema and files."""

    paired: int = 0
    wrong: list[ChangeMismatch] = field(default_factory=list)
    missing: list[ChangeMismatch] = field(default_factory=list)
    extra: list[ChangeMismatch] = field(default_factory=list)
    wrong_changes: list[Change] = field(default_factory=list)
    extra_changes: list[Change] = field(default_factory=list)
    """These two are the actual changes behind `wrong` and `extra`."""

    def add(
        self,
        wanted: Sequence[Any],
        actual: Sequence[Any],
        *,
        differences: _Differences,
        as_extra: Callable[[Any], ChangeMismatch],
    ) -> None:
        """Pair changes of one kind, one to one. Two that are left over count as wrong if they are about one thing."""
        fits = _fits(wanted, actual, differences)
        pairs = pairing.in_any_order(fits)
        self.paired += len(pairs)
        taken = set(pairs.values())
        unpaired = {index: change for index, change in enumerate(actual) if index not in taken}
        for number, item in enumerate(wanted):
            if number in pairs:
                continue
            related = [index for index, change in unpaired.items() if item.is_about(change)]
            near_misses = {index: list(differences(item, unpaired[index])) for index in related[:_NEAR_MISSES]}
            if near_misses:
                nearest = min(near_misses, key=lambda index: len(near_misses[index]))
                self.wrong.append(near_misses[nearest][0])
                self.wrong_changes.append(unpaired.pop(nearest))
            else:
                got = "too few of them" if fits[number] else "no such change"
                self.missing.append(ChangeMismatch(item.describe(), got, f"{item.place}: missing change"))
        self.extra += map(as_extra, unpaired.values())
        self.extra_changes += unpaired.values()


def _fits(wanted: Sequence[Any], actual: Sequence[Any], differences: _Differences) -> pairing.Fits:
    """For each wanted change, the indexes of the actual ones that satisfy it."""
    # A row with a count is in `wanted` that many times, and is matched only once.
    by_id: dict[int, list[int]] = {}
    for item in wanted:
        if id(item) not in by_id:
            related = (index for index, change in enumerate(actual) if item.is_about(change))
            by_id[id(item)] = [index for index in related if next(differences(item, actual[index]), None) is None]
    return [by_id[id(item)] for item in wanted]


class EndStateGrader(Grader):
    """The workspace changed in these ways and in no other. With none listed, nothing may change. Wanted and actual
    changes pair one to one. A value can be a matcher: {$any: true}, {$one_of: [...]} or {$regex: ...}."""

    example: ClassVar[dict[str, Any]] = {
        "type": "end_state",
        "rows": [
            {"table": "refunds", "values": {"order_id": 9, "cents": 2500}},
            {"table": "orders", "change": "updated", "where": {"id": 9}, "values": {"status": "refunded"}},
        ],
        "files": [{"path": "outbox/9.txt", "contains": "25.00"}],
        "ignore_columns": ["updated_at"],
        "ignore_paths": ["*.log"],
    }
    evidence: ClassVar[Evidence] = "end_state"

    rows: list[WantedRow] = Field([], max_length=MAX_WANTED, description="The wanted changes to the database's rows.")
    files: list[WantedFile] = Field([], max_length=MAX_WANTED, description="The wanted changes to files.")
    schema_changes: list[WantedSchema] = Field(
        [], max_length=MAX_WANTED, description="The wanted changes to the database's schema."
    )
    ignore_columns: list[str] = Field(
        [],
        description=(
            'Columns whose changes are ignored. Write "table.column", or "column" for that column in any table.'
        ),
    )
    ignore_tables: list[str] = Field([], description="Tables whose rows, indexes and definitions are ignored.")
    ignore_paths: list[PathPattern] = Field(
        [], description="Paths whose changes are ignored, as patterns like those of .gitignore."
    )
    allow_extra: bool = Field(
        False,
        description=(
            "Whether changes that are not listed are allowed. This also allows a wanted change, such as a refund, to "
            "happen twice."
        ),
    )

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        if self.allow_extra and not (self.rows or self.files or self.schema_changes):
            raise Refusal("with allow_extra and no wanted change, it could never fail")
        if sum(row.count for row in self.rows) > MAX_WANTED:
            raise Refusal(f"at most {MAX_WANTED:,} rows can be wanted")
        if both := [row.table for row in self.rows if row.table in self.ignore_tables]:
            raise Refusal(f"the table {both[0]} is both wanted and ignored")
        times_listed = Counter(file.path for file in self.files)
        if twice := [path for path, times in times_listed.items() if times > 1]:
            raise Refusal(f"files lists {twice[0]} twice")
        self._check_not_ignored(self.ignore_paths)
        return self

    def _check_not_ignored(self, patterns: list[str]) -> None:
        if both := [file.path for file in self.files if covered(file.path, patterns)]:
            raise Refusal(f"{both[0]} is wanted, but ignore_paths covers it")

    def check_test(self, test: TestSpec) -> None:
        # Without a workspace here, the agent may still bring one, as claude_code does.
        workspace = WorkspaceSpec.parse(test.workspace or {})
        if (self.rows or self.schema_changes) and workspace.database is None:
            raise NeedsValue("wants changes to a database, and the test's workspace has none")
        self._check_not_ignored(workspace.ignore_paths)

    async def grade(self, context: Context) -> Finding:
        return await to_thread.run_sync(self._compare, _captured(context))

    def _compare(self, state: EndState) -> Finding:
        if state.database:
            return _failed(ChangeMismatch("a sound database", f"a {state.database} one", f"database: {state.database}"))
        tally = self._tally(state)
        extra = [] if self.allow_extra else tally.extra
        mismatches = tally.wrong + tally.missing + extra
        if state.problems:
            # What was not captured may hold a wanted change, but cannot undo an unwanted one.
            mismatches = [] if self.allow_extra else tally.wrong + extra
            if not mismatches:
                raise CannotGrade(f"not every change was captured: {'; '.join(state.problems)}")
        if mismatches:
            return _failed(mismatches[0], more=len(mismatches) - 1)
        if not tally.paired:
            return Finding(True, "no change", "none")
        return Finding(True, f"the {count(tally.paired, 'listed change')}", "all" if tally.extra else "just that")

    def unwanted(self, state: EndState) -> list[tuple[Change, str]]:
        """The changes that this grader holds against a trial, each with "wrong" or "unwanted"."""
        if self.negate or state.database:
            return []
        try:
            tally = self._tally(state)
        except CannotGrade:
            return []
        extra = [] if self.allow_extra else tally.extra_changes
        return [(change, "wrong") for change in tally.wrong_changes] + [(change, "unwanted") for change in extra]

    def _tally(self, state: EndState) -> _Tally:
        tally = _Tally()
        wanted_rows = [row for row in self.rows for _ in range(row.count)]
        tally.add(
            wanted_rows,
            self._visible_rows(state.rows),
            differences=lambda wanted, actual: wanted.differences(actual, self._changed_columns(actual)),
            as_extra=wanted_changes.extra_row,
        )
        schema = [change for change in state.schema_changes if change.table not in self.ignore_tables]
        tally.add(
            self.schema_changes, schema, differences=WantedSchema.differences, as_extra=wanted_changes.extra_schema
        )
        files = [change for change in state.files if not covered(change.path, self.ignore_paths)]
        tally.add(self.files, files, differences=WantedFile.differences, as_extra=wanted_changes.extra_file)
        return tally

    def _ignores(self, table: str, column: str) -> bool:
        return column in self.ignore_columns or f"{table}.{column}" in self.ignore_columns

    def _changed_columns(self, row: RowChange) -> list[str]:
        """The columns that an update changed, less those that are ignored."""
        if row.change != "updated":
            return []
        return [column for column in row.changed_columns if not self._ignores(row.table, column)]

    def _identity(self, row: RowChange) -> tuple[Any, ...]:
        """A key that is equal for a deleted and an inserted row that differ only in ignored columns."""
        values = row.before or row.after
        compared = tuple(value for column, value in values.items() if not self._ignores(row.table, column))
        return row.table, compared

    def _visible_rows(self, rows: list[RowChange]) -> list[RowChange]:
        """The changes to rows, less those that touch only what is ignored.

        Where rows have no key, such a change is a delete and an insert that are otherwise alike.
        """
        rows = [row for row in rows if row.table not in self.ignore_tables]
        deleted = Counter(self._identity(row) for row in rows if row.change == "deleted")
        inserted = Counter(self._identity(row) for row in rows if row.change == "inserted")
        to_cancel = {"deleted": deleted & inserted, "inserted": deleted & inserted}
        visible = []
        for row in rows:
            if row.change == "updated":
                if self._changed_columns(row):
                    visible.append(row)
            elif to_cancel[row.change][self._identity(row)]:
                to_cancel[row.change][self._identity(row)] -= 1
            else:
                visible.append(row)
        return visible


class Verify(Grader):
    """The workspace's verify command exited with 0. A test whose workspace has `verify` gets this grader without
    asking; list it only to name, weigh or negate it. A rescore reads the stored result and runs nothing."""

    example: ClassVar[dict[str, Any]] = {"type": "verify", "name": "hidden-tests"}
    evidence: ClassVar[Evidence] = "end_state"

    def is_implied_by(self, test: TestSpec) -> bool:
        return {"type": "verify"} not in test.graders

    def check_test(self, test: TestSpec) -> None:
        if not (test.workspace or {}).get("verify"):
            raise NeedsValue("the test's workspace has no verify command")

    async def grade(self, context: Context) -> Finding:
        result = _captured(context).verify
        if result is None:
            raise CannotGrade("no verify command ran in this trial; run the test again")
        if result.passed is None:
            raise CannotGrade(f"the verify command gave no verdict: {result.ending}")
        output = f": {quote(tail(result.output, 300), 400)}" if result.output and not result.passed else ""
        return Finding(
            result.passed, "exit code 0", result.ending + output, failure="wrong_end_state", subject="verify"
        )


def _captured(context: Context) -> EndState:
    if context.transcript.end_state is None:
        raise CannotGrade(
            "no end state was captured. It needs a workspace, and belongs to the whole trial, not a step."
        )
    return context.transcript.end_state


def _failed(first: ChangeMismatch, *, more: int = 0) -> Finding:
    got = f"{first.got} (and {count(more, 'more difference')})" if more else first.got
    return Finding(False, first.wanted, got, failure="wrong_end_state", subject=first.subject)
