"""What a trial changed in its workspace, as its card shows it."""

from collections.abc import Sequence

from evalwright.core.files.end_state import Change, EndState, FileChange, RowChange, SchemaChange
from evalwright.core.jsontext import dumps
from evalwright.graders.base import Grader
from evalwright.graders.end_state import EndStateGrader
from evalwright.tools.files.pages.clipper import Card, Clipper


def state_card(state: EndState, clipper: Clipper) -> Card:
    """The changes as titled diffs: rows, then the schema, then files."""
    changes = clipper.each(list(enumerate(_changes(state))), _change)
    problems = list(state.problems)
    if state.database:
        problems.append(f"The database is {state.database}.")
    return {"changes": changes, "problems": [clipper.text(problem) for problem in problems[: clipper.items]]}


def unwanted_changes(state: EndState, graders: Sequence[Grader]) -> dict[str, str]:
    """For each change that a grader holds against the trial, by its place in the card: "wrong" or "unwanted"."""
    places = {id(change): place for place, change in enumerate(_changes(state))}
    marks: dict[str, str] = {}
    for grader in graders:
        if isinstance(grader, EndStateGrader):
            marks |= {str(places[id(change)]): mark for change, mark in grader.unwanted(state)}
    return marks


def _changes(state: EndState) -> list[Change]:
    return [*state.rows, *state.schema_changes, *state.files]


def _change(placed: tuple[int, Change], clipper: Clipper) -> Card:
    place, change = placed
    if isinstance(change, RowChange):
        fields = _row(change, clipper)
    elif isinstance(change, SchemaChange):
        fields = _schema_change(change, clipper)
    else:
        fields = _file(change, clipper)
    return fields | {"place": place}


def _schema_change(change: SchemaChange, clipper: Clipper) -> Card:
    return {"title": f"{change.kind} {change.name} {change.change}", "diff": clipper.text(change.sql or "")}


def _row(row: RowChange, clipper: Clipper) -> Card:
    """A changed row as a diff. An updated one shows its changed columns, after its key."""
    if row.change == "updated":
        columns = row.changed_columns
        lines = [f"  {name}: {dumps(row.before.get(name))}" for name in row.key if name not in columns]
    else:
        columns = list(row.after or row.before)
        lines = []
    for name in columns:
        if name in row.before:
            lines.append(f"- {name}: {dumps(row.before[name])}")
        if name in row.after:
            lines.append(f"+ {name}: {dumps(row.after[name])}")
    return {"title": clipper.text(f"{row.table}: row {row.change}"), "diff": clipper.text("\n".join(lines))}


def _file(file: FileChange, clipper: Clipper) -> Card:
    diff = file.diff or "\n".join(f"+{line}" for line in (file.text or "").splitlines())
    facts = [f"{file.kind} {file.change}"]
    if file.binary:
        facts.append("binary")
    if file.executable:
        facts.append("executable")
    if file.size and not diff:
        facts.append(f"{file.size:,} bytes, contents not kept")
    return {"title": clipper.text(f"{file.path}: {', '.join(facts)}"), "diff": clipper.text(diff)}
