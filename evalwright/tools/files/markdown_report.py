"""The markdown report of a run, for a pull request's comment.

Users' text goes in code spans, where it can neither link nor mention anyone.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from evalwright.core.figures import signed_figure
from evalwright.core.runs import ScoreStats
from evalwright.core.selectors import VariantSelector
from evalwright.core.text import clip, count, percent
from evalwright.engine.exports.reader import ExportScope
from evalwright.engine.exports.scores import mean_scores
from evalwright.tools import rounding
from evalwright.tools.files.heading import NO_HEADING, Heading
from evalwright.tools.operation import Call
from evalwright.tools.release.analyze_run import analyze_run
from evalwright.tools.release.check_gate import check_gate
from evalwright.tools.release.compare_runs import compare_runs
from evalwright.tools.review.list_failures import list_failures
from evalwright.tools.rounding import text_for_people
from evalwright.tools.run.get_run import get_run

_ROWS = 10
_SCORE_ROWS = 60
_POINT = 0.01
_WARNINGS_SHOWN = 20


def code(text: Any, limit: int = 160, *, in_table: bool = True) -> str:
    """A text as a code span on one line, clipped to `limit` characters."""
    line = clip(" ".join(str(text).split()), limit)
    if not line:
        return ""
    if in_table:
        # A bar would end the cell even inside a code span, so it is escaped, and so are the backslashes before it.
        line = re.sub(r"(\\*)\|", r"\1\1\\|", line)
    longest_backticks = max(map(len, re.findall("`+", line)), default=0)
    if not longest_backticks:
        return f"`{line}`"
    fence = "`" * (longest_backticks + 1)
    return f"{fence} {line} {fence}"


def _table(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    rule = ["---"] * len(head)
    lines = [" | ".join(map(str, row)) for row in [head, rule, *rows]]
    return "\n".join(f"| {line} |" for line in lines)


def _summary_row(name: str, summary: dict[str, Any]) -> list[Any]:
    rate = "unknown"
    if summary["pass_rate"] is not None:
        low, high = summary["interval"]
        rate = f"**{percent(summary['pass_rate'])}** ({percent(low)} to {percent(high)})"
    if "pass_rate_if_errors_fail" in summary:
        rate += f"; {percent(summary['pass_rate_if_errors_fail'])} if errors fail"
    if incomplete := summary.get("incomplete"):
        causes = ", ".join(f"{trials:,} {cause}" for cause, trials in incomplete.items())
        rate += f"; replies: {causes}"
    cost = "unknown" if summary["cost_usd"] is None else f"{text_for_people(summary['cost_usd'])} USD"
    no_verdict = summary["ungraded"] + summary["pending"]
    return [code(name, limit=80), rate, summary["passed"], summary["failed"], summary["errored"], no_verdict, cost]


async def render(
    call: Call, scope: ExportScope, baseline: str | None, policies: Sequence[str], heading: Heading = NO_HEADING
) -> str:
    """The report's text: gates, the comparison or ranking, summaries, scores, failures and warnings."""
    run = scope.run
    alone = len(scope.numbers) == 1
    selector = _selector(scope, scope.numbers[0]) if alone else run.ref
    view = await get_run.invoke(call, {"run_id": run.ref, "limit": 0})
    warnings = list(view.get("warnings", ()))
    parts = _opening(heading, run.name or run.ref)
    if run.status != "completed":
        parts.append(f"**The run is {run.status}.** {code(run.stop_reason or '', limit=300, in_table=False)}")
    parts += await _gates(call, scope, baseline, policies)
    if alone and (baseline or run.settings.has_baseline) and not run.settings.is_baseline(scope.numbers[0]):
        compared = await compare_runs.invoke(call, {"candidate": selector, "baseline": baseline, "limit": _ROWS})
        warnings += compared.get("warnings", ())
        parts += _comparison(compared)
    elif not alone and not run.active and all(item["summary"]["pass_rate"] is not None for item in view["variants"]):
        analysis = await analyze_run.invoke(call, {"run_id": run.ref})
        parts.append(code(analysis["conclusion"], limit=600, in_table=False))
    parts.append(_summary_table(scope, view, with_baseline=not baseline))
    parts += await _mean_scores(call, scope)
    parts += _failures(await list_failures.invoke(call, {"run_id": selector, "limit": _ROWS}))
    if warnings:
        shown = list(dict.fromkeys(warnings))[:_WARNINGS_SHOWN]
        parts.append("\n".join(f"- ⚠ {code(text, limit=400, in_table=False)}" for text in shown))
    parts.append(f"Run `{run.ref}`")
    return "\n\n".join(parts) + "\n"


def _opening(heading: Heading, run_name: str) -> list[str]:
    """The title, and each paragraph of the overview."""
    title = f"Evalwright: {code(run_name, in_table=False)}"
    if heading.title:
        title = code(heading.title, limit=len(heading.title), in_table=False)
    paragraphs = re.split(r"\n\s*\n", heading.overview or "")
    return [f"## {title}", *(_with_line_breaks(text) for text in paragraphs if text.strip())]


def _with_line_breaks(paragraph: str) -> str:
    """Each line as a code span. A backslash at the end of a line is Markdown's line break."""
    lines = [code(line, limit=len(line), in_table=False) for line in paragraph.splitlines() if line.strip()]
    return "\\\n".join(lines)


def _selector(scope: ExportScope, number: int) -> str:
    return str(VariantSelector(scope.run.ref, scope.variants[number].name))


def _summary_table(scope: ExportScope, view: dict[str, Any], *, with_baseline: bool) -> str:
    """A row for each variant, and one for the run's own baseline. `view` is get_run's reply."""
    summaries = {item["name"]: item["summary"] for item in view.get("variants", ())}
    baseline = view.get("baseline")
    if baseline:
        summaries[baseline["name"]] = baseline["summary"]
    rows = []
    for number in scope.numbers:
        variant = scope.variants[number]
        name = variant.agent if len(scope.numbers) == 1 else variant.name
        rows.append(_summary_row(name, summaries.get(variant.name, view["summary"])))
    if baseline and with_baseline:
        rows.append(_summary_row(f"baseline: {baseline['agent']}", baseline["summary"]))
    head = ["Agent", "Pass rate (95% interval)", "Passed", "Failed", "Errored", "No verdict", "Cost"]
    return _table(head, rows)


async def _mean_scores(call: Call, scope: ExportScope) -> list[str]:
    """A table of every variant's mean scores, with the rows of one score together."""
    by_score: dict[str, list[list[Any]]] = {}
    async with call.lab.db.long_read() as tx:
        for number in scope.numbers:
            variant = code(scope.variants[number].name, limit=80)
            for name, stats in (await mean_scores(tx, scope, number)).items():
                by_score.setdefault(name, []).append([code(name), variant, _mean(stats), stats.tests])
    rows = [row for of_score in by_score.values() for row in of_score]
    if not rows:
        return []
    parts = [_table(["Score", "Agent", "Mean (95% interval)", "Tests"], rows[:_SCORE_ROWS])]
    if len(rows) > _SCORE_ROWS:
        parts.append(f"These are the first {_SCORE_ROWS} of {len(rows):,} mean scores.")
    return parts


def _mean(stats: ScoreStats) -> str:
    low, high = stats.interval
    text = f"**{text_for_people(stats.mean)}** ({text_for_people(low)} to {text_for_people(high)})"
    if stats.mean_if_errors_fail is not None:
        text += f"; {text_for_people(stats.mean_if_errors_fail)} if errors fail"
    return text


async def _gates(call: Call, scope: ExportScope, baseline: str | None, policies: Sequence[str]) -> list[str]:
    parts = []
    for policy in policies:
        for number in scope.numbers:
            arguments = {"run_id": _selector(scope, number), "policy": policy, "baseline": baseline}
            name = policy if len(scope.numbers) == 1 else f"{policy}, {scope.variants[number].name}"
            parts += _gate(await check_gate.invoke(call, arguments), name)
    return parts


def _gate(gate: dict[str, Any], name: str) -> list[str]:
    rows = (
        [
            code(check["name"]),
            check["verdict"].replace("_", " "),
            code(rounding.as_written(rounding.check_for_people(check))),
            code(rounding.as_written(check["threshold"])),
        ]
        for check in gate["checks"][:_ROWS]
    )
    title = f"**Gate {code(name, in_table=False)}: {gate['verdict'].replace('_', ' ')}.**"
    return [title, _table(["Check", "Verdict", "Value", "Threshold"], rows)]


def _comparison(compared: dict[str, Any]) -> list[str]:
    against = code(compared["baseline"]["run"], in_table=False)
    moved = f"{compared['improved']} improved and {compared['regressed']} regressed against {against}."
    reason = compared["reason"]
    if compared.keys() & {"metric", "scores", "tags"}:
        # It may name scores and tags, which are users' text.
        reason = code(reason, limit=1_000, in_table=False)
    parts = [f"**{compared['verdict'].capitalize()}.** {reason} {moved}"]
    if flipped := compared["regressions"].get("tests"):
        tests = ([code(item["test"]), item["status"], item["planned"], item.get("reruns", "")] for item in flipped)
        parts.append(_table(["Test", "Status", "Planned trials", "Reruns"], tests))
    if tags := compared.get("tags"):
        rows = ([code(tag["tag"]), tag["verdict"], tag["tests"], _change(tag, unit=_POINT)] for tag in tags[:_ROWS])
        parts.append(_table(["Tag", "Verdict", "Tests", "Points (95% interval)"], rows))
    if scores := compared.get("scores"):
        rows = (
            [
                code(item["name"]),
                item["verdict"],
                text_for_people(item["baseline"]),
                text_for_people(item["candidate"]),
                _change(item),
            ]
            for item in scores
        )
        parts.append(_table(["Score", "Verdict", "Before", "After", "Change (95% interval)"], rows))
    if why := compared.get("why"):
        parts.append("\n".join(f"- {code(sentence, limit=300, in_table=False)}" for sentence in why))
    if changes := compared.get("changes"):
        rows = (
            [code(item["test"]), item["change"], item["kind"], item["baseline"], item["candidate"]] for item in changes
        )
        parts.append(_table(["Test", "Change", "Kind", "Before", "After"], rows))
    return parts


def _change(difference: dict[str, Any], *, unit: float = 1.0) -> str:
    delta, low, high = (value / unit for value in (difference["delta"], *difference["interval"]))
    low_text, high_text = rounding.interval_for_people(low, high, write=lambda end: signed_figure(end, 3))
    return f"{signed_figure(delta, 4)} ({low_text} to {high_text})"


def _failures(failures: dict[str, Any]) -> list[str]:
    parts = []
    if failures["total"]:
        clusters = failures["clusters"][:_ROWS]
        rows = (
            [
                code(cluster["signature"]),
                cluster["failure_class"].replace("_", " "),
                cluster["tests"],
                cluster["status"],
            ]
            for cluster in clusters
        )
        parts.append(_table(["Failure", "Class", "Tests", "Seen"], rows))
        listed = _table(
            ["Test", "Reason"], ([code(item["test"]), code(item["reason"], limit=240)] for item in failures["items"])
        )
        title = f"{len(failures['items'])} of {count(failures['total'], 'failure')}"
        parts.append(f"<details><summary>{title}</summary>\n\n{listed}\n\n</details>")
    if failures.get("held_out"):
        parts.append(f"Held-out tests had {count(failures['held_out'], 'further failure')}.")
    return parts
