"""Prints replies for people, as lines and tables. Users' text is never read as markup or as terminal codes."""

import re
from itertools import chain
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from evalwright.core.figures import json_in_full
from evalwright.core.jsontext import as_text, is_number
from evalwright.core.text import percent
from evalwright.tools import rounding
from evalwright.tools.rounding import text_for_people

# All but tab and newline.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_INDENT = "  "
_COUNTS = ("passed", "failed", "errored", "ungraded", "pending")
_COUNTS_SHOWN_AT_ZERO = ("passed", "failed")
_SUMMARY_LINE_FIELDS = (*_COUNTS, "total", "pass_rate", "interval", "pass_rate_if_errors_fail")
_STATUS_STYLES = {
    "passed": "green",
    "completed": "green",
    "errored": "yellow",
    "cancelled": "yellow",
    "interrupted": "yellow",
    "failed": "red",
}
# Fields that are printed as a line for each item, with the style of those lines.
_ADVICE_STYLES = {"warnings": "yellow", "next": "dim"}
# Fields whose structure matters to the reader, and so are printed as JSON.
_JSON_FIELDS = ("schema", "example", "spec", "test", "message", "end_state")
# Fields whose keys are names that users chose, and so keep their underscores.
_USER_KEYED_FIELDS = ("source_diff", "pins", "pairwise", "scores", "tags", "mapping", "ids")
# Fields that are never wrapped, and are coloured if they hold a status.
_SHORT_FIELDS = ("trial_id", "run_id", "outcome", "status")
# Fields that hold what users or their agents wrote. Their numbers are data, and are never rounded.
_EXACT_FIELDS = frozenset(
    (
        *_JSON_FIELDS,
        *("input", "output", "expected", "vars", "metadata", "arguments", "messages", "tool_calls", "context"),
        *(
            "graders",
            "tool_results",
            "recording",
            "workspace",
            "sample",
            "settings",
            "levels",
            "spec_diff",
            "threshold",
        ),
    )
)


def plain(value: Any, style: str = "") -> Text:
    """A value as text that is safe to print: control characters are escaped, and nothing is read as markup."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    text = "unknown" if value is None else _as_text(value)
    return Text(_CONTROL_CHARACTER.sub(_escape, text), style=style)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json_in_full(as_text(value))


def _escape(match: re.Match[str]) -> str:
    return repr(match[0]).strip("'")


def rounded(value: Any) -> Any:
    """A reply, or a part of one, with its figures rounded for people."""
    if isinstance(value, float):
        return rounding.for_people(value)
    if isinstance(value, list):
        return [rounded(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: item if key in _EXACT_FIELDS else rounded(item) for key, item in value.items()}
    if "value" in value and "threshold" in value:
        fields["value"] = rounding.check_for_people(value)
    if isinstance(summary := value.get("summary"), dict):
        # `summary_line` and `_score_text` round these, and rounding twice could change a digit.
        fields["summary"] |= {key: summary[key] for key in (*_SUMMARY_LINE_FIELDS, "scores") if key in summary}
    return fields


def show(console: Console, reply: dict[str, Any], indent: str = "", *, own_keys: bool = True) -> None:
    """Prints a reply's fields. `own_keys` says that they are named by us, so that underscores can become spaces."""
    for key, value in reply.items():
        if key == "next_cursor" and value is None:
            continue
        name = key.replace("_", " ") if own_keys else key
        label = Text(f"{indent}{plain(name)}: ", style="bold")
        if key == "summary":
            console.print(label + plain(summary_line(value)), soft_wrap=True)
            show(console, _summary_details(value), indent + _INDENT)
        elif key in _ADVICE_STYLES:
            for line in value:
                console.print(label + plain(line, _ADVICE_STYLES[key]), soft_wrap=True)
        elif _is_rows(value):
            console.print(_table(value))
        elif key in _JSON_FIELDS and isinstance(value, dict):
            console.print(label)
            has_control_characters = bool(_CONTROL_CHARACTER.search(as_text(value)))
            console.print_json(data=value, ensure_ascii=has_control_characters)
        elif isinstance(value, dict) and value:
            console.print(label)
            show(console, value, indent + _INDENT, own_keys=key not in _USER_KEYED_FIELDS)
        else:
            console.print(label + _cell(key, "none" if value == [] else value), soft_wrap=True)


def _score_texts(summary: dict[str, Any]) -> list[str]:
    return [_score_text(name, score) for name, score in summary.get("scores", {}).items()]


def _score_text(name: str, score: dict[str, Any]) -> str:
    low, high = score["interval"]
    text = f"{name} {text_for_people(score['mean'])} ({text_for_people(low)} to {text_for_people(high)})"
    worst_mean = score.get("mean_if_errors_fail")
    return text if worst_mean is None else f"{text}, or {text_for_people(worst_mean)} if the errors are failures"


def summary_line(summary: dict[str, Any]) -> str:
    """A run's counts and its pass rate, on one line."""
    outcomes = [outcome for outcome in _COUNTS if summary[outcome] or outcome in _COUNTS_SHOWN_AT_ZERO]
    line = ", ".join(f"{summary[outcome]} {outcome}" for outcome in outcomes)
    if summary["pass_rate"] is None:
        return line
    low, high = summary["interval"]
    line += f"; pass rate {percent(summary['pass_rate'])} (95% interval {percent(low)} to {percent(high)})"
    worst_rate = summary.get("pass_rate_if_errors_fail")
    if worst_rate is not None:
        line += f", or {percent(worst_rate)} if the errors are failures"
    return line


def _summary_details(summary: dict[str, Any]) -> dict[str, Any]:
    """The fields that `summary_line` leaves out. Nested ones become text, to take one line each."""
    details = {key: value for key, value in summary.items() if key not in _SUMMARY_LINE_FIELDS}
    if "scores" in details:
        details["scores"] = "; ".join(_score_texts(summary))
        if notes := [f"{name}: {score['note']}" for name, score in summary["scores"].items() if "note" in score]:
            details["about_the_scores"] = " ".join(notes)
    return {key: _as_text(value) if isinstance(value, dict) else value for key, value in details.items()}


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(isinstance(row, dict) for row in value)


def _is_interval(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(map(is_number, value))


def _cell(key: str, value: Any) -> Text:
    if key == "summary":
        return plain("; ".join([summary_line(value), *_score_texts(value)]))
    if key == "examples" and _is_rows(value):
        return plain("\n".join(f"{row['test']} ({row['trial_id']}): {row['reason']}" for row in value))
    if key == "interval" and _is_interval(value):
        low, high = rounding.interval_for_people(*value, write=rounding.as_written)
        return plain(f"[{low}, {high}]")
    style = _STATUS_STYLES.get(value, "") if key in _SHORT_FIELDS else ""
    return plain(value, style)


def _table(rows: list[dict[str, Any]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    # Rows leave out their empty fields, so the fullest ones give the order of the columns.
    fullest_first = sorted(rows, key=len, reverse=True)
    columns = list(dict.fromkeys(chain.from_iterable(fullest_first)))
    for key in columns:
        table.add_column(plain(key.replace("_", " ")), overflow="fold", no_wrap=key in _SHORT_FIELDS)
    for row in rows:
        cells = [_cell(key, row[key]) if key in row else "" for key in columns]
        table.add_row(*cells)
    return table
