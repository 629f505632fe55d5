"""The HTML report of a run. Every figure is one that the tools give; the page only formats and draws them."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from anyio import to_thread

from evalwright import __version__
from evalwright.core.notices import collect_warnings, warn
from evalwright.core.runs import trial_id
from evalwright.core.selectors import VariantSelector
from evalwright.engine.exports import reader
from evalwright.engine.plan.selection import pick_variant
from evalwright.engine.review import failures
from evalwright.host import outputs
from evalwright.storage.database import Tx
from evalwright.storage.runs import Run
from evalwright.tools.files import html_page, report_sections
from evalwright.tools.files.heading import NO_HEADING, Heading
from evalwright.tools.files.page_attachments import PageAttachments
from evalwright.tools.files.report_sections import Column
from evalwright.tools.files.report_trials import TrialBuffer
from evalwright.tools.operation import Call
from evalwright.tools.release.compare_runs import CompareRuns, Comparison, compare_runs
from evalwright.tools.replies import timestamp
from evalwright.tools.run.get_run import read_run
from evalwright.tools.run.reply.schema import GetRun

_CHANGED_TESTS_SHOWN = 100
# A longer level would not make a short name.
_MAX_LEVEL_CHARS = 40


async def write_html(
    call: Call, scope: reader.ExportScope, baseline: str | None, path: Path, heading: Heading = NO_HEADING
) -> None:
    with collect_warnings() as warnings:
        data, trial_blocks = await _report_data(call, scope, baseline)
    data["warnings"] = list(dict.fromkeys(warnings))
    data["heading"] = heading._asdict()
    title = heading.title or f"{scope.run.name or scope.run.ref} · Evalwright"
    await to_thread.run_sync(_write, path, title, {"report": data} | trial_blocks)


async def _report_data(
    call: Call, scope: reader.ExportScope, baseline: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The report's figures, and the blocks that hold its trials."""
    run = scope.run
    candidates = [Column(run, scope.variants, number) for number in scope.numbers]
    comparisons = await _comparisons(call, candidates, baseline)
    columns = await _with_baselines(call, candidates, comparisons.values())
    if run.active:
        warn("run_unfinished", f"The run is still {run.status}, so these figures are partial.")
    data: dict[str, Any] = {
        "run": _run_facts(run),
        "made": {"at": timestamp(time.time()), "version": __version__},
        "holdout": scope.holdout,
        "columns": [await _summary(call, column, run, alone=len(candidates) == 1) for column in columns],
        "comparisons": [comparison.dump() | {"column": index} for index, comparison in comparisons.items()],
    }
    data["factors"] = _shorten_names(data["columns"], candidates)
    for index, comparison in comparisons.items():
        prefix = f"{columns[index].variant.name}: " if len(comparisons) > 1 else ""
        for text in comparison.warnings:
            warn("comparison", prefix + text)
    async with call.lab.db.long_read() as tx:
        # A baseline lacks a matrix's levels, so it is ranked only against a lone candidate.
        analysis = await report_sections.analysis(tx, candidates if len(candidates) > 1 else columns)
        heat_map = await report_sections.heat_map(tx, columns, candidates=len(candidates), holdout=scope.holdout)
        clusters = await failures.diagnose(tx, run, scope.numbers)
        cluster_list = report_sections.cluster_list(clusters, scope.numbers)
        trials, files = await _read_trials(tx, columns, _cluster_by_trial(run, clusters), holdout=scope.holdout)
    data["analysis"] = analysis.data
    data["map"] = heat_map.data
    data["clusters"] = cluster_list.data
    data["omissions"] = [*analysis.omissions, *heat_map.omissions, *cluster_list.omissions]
    data["omissions"] += [*trials.omissions(), *files.omissions()]
    data["files"] = files.urls
    return data, trials.blocks()


def _run_facts(run: Run) -> dict[str, Any]:
    return {
        "id": run.ref,
        "name": run.name,
        "note": run.note,
        "status": run.status,
        "type": run.type,
        "stop_reason": run.stop_reason,
        "created_at": timestamp(run.created_at),
        "rescore_of": run.rescore_of,
    }


def _write(path: Path, title: str, blocks: dict[str, Any]) -> None:
    with outputs.text_file(path) as file:
        file.write(html_page.page(title, "charts.js", "explore.js", "report.js", data=blocks))


async def _comparisons(call: Call, candidates: Sequence[Column], baseline: str | None) -> dict[int, Comparison]:
    """Each candidate's comparison with the baseline, by the index of its column."""
    # A baseline that is one of several candidates is not compared with itself.
    skipped = None
    if baseline is not None and len(candidates) > 1 and VariantSelector.parse(baseline).variant:
        async with call.lab.db.read() as tx:
            skipped = Column(*await pick_variant(tx, baseline)).selector
    comparisons = {}
    for index, column in enumerate(candidates):
        settings = column.run.settings
        has_run_baseline = settings.has_baseline and not settings.is_baseline(column.number)
        if (baseline is not None or has_run_baseline) and column.selector != skipped:
            args = CompareRuns(baseline=baseline, candidate=column.selector, limit=_CHANGED_TESTS_SHOWN)
            comparisons[index] = Comparison.model_validate(await compare_runs.handler(call, args))
    return comparisons


async def _with_baselines(call: Call, candidates: Sequence[Column], comparisons: Iterable[Comparison]) -> list[Column]:
    """The candidates' columns, and then one for each baseline that is not among them."""
    columns = list(candidates)
    async with call.lab.db.read() as tx:
        for selector in dict.fromkeys(comparison.baseline.run for comparison in comparisons):
            column = Column(*await pick_variant(tx, selector), baseline=True)
            if column.selector not in [other.selector for other in columns]:
                columns.append(column)
    return columns


async def _summary(call: Call, column: Column, run: Run, *, alone: bool) -> dict[str, Any]:
    """A column's name and summary. A lone candidate has its breakdown too."""
    name = column.variant.name
    is_of_this_run = column.run.id == run.id
    args = GetRun(run_id=column.run.ref, variant=name, breakdown=alone and not column.baseline)
    reply = await read_run(call, args, rows=False)
    for text in reply.warnings:
        warn("run", text if is_of_this_run else f"Baseline {column.run.ref}: {text}")
    return reply.model_dump(mode="json", include={"by_grader", "by_tag", "held_out"}, exclude_none=True) | {
        "selector": column.selector,
        "name": name if is_of_this_run else f"{name} ({column.run.ref})",
        "agent": column.variant.agent,
        "baseline": column.baseline,
        "summary": reply.summary_of(name).dump(),
    }


def _shorten_names(views: list[dict[str, Any]], candidates: Sequence[Column]) -> list[str]:
    """Name a matrix's variants by their levels alone, if those are short and distinct. If so, return the factors."""
    all_levels = [column.variant.levels for column in candidates]
    first = all_levels[0]
    factors = [factor for factor in first if any(levels.get(factor) != first[factor] for levels in all_levels)]
    if len(factors) < 2:
        return []
    names = []
    for levels in all_levels:
        words = [levels.get(factor) for factor in factors]
        if not all(isinstance(word, str) and len(word) <= _MAX_LEVEL_CHARS for word in words):
            return []
        names.append(" · ".join(map(str, words)))
    if len(set(names)) < len(names):
        return []
    for view, name in zip(views, names, strict=False):
        view["full_name"] = view["name"]
        view["name"] = name
    return factors


def _cluster_by_trial(run: Run, clusters: Sequence[failures.FailureCluster]) -> dict[str, str]:
    """The id of each failure's cluster, by the id of its trial."""
    cluster_ids = {}
    for cluster in clusters:
        for failure in cluster.failures:
            cluster_ids[trial_id(run.ref, failure.number)] = cluster.signature.id
    return cluster_ids


async def _read_trials(
    tx: Tx, columns: Sequence[Column], cluster_by_trial: dict[str, str], *, holdout: bool
) -> tuple[TrialBuffer, PageAttachments]:
    """The trials of every column, read a run at a time, and their tests' attachments."""
    buffer = TrialBuffer()
    files = PageAttachments()
    one_column_per_run = {column.run.id: column for column in columns}
    for run_id, example in one_column_per_run.items():
        index_by_variant = {column.number: index for index, column in enumerate(columns) if column.run.id == run_id}
        scope = reader.ExportScope(example.run, example.variants, list(index_by_variant), holdout=holdout)
        async for page in reader.pages(tx, scope):
            await to_thread.run_sync(buffer.add, page, index_by_variant, cluster_by_trial)
            await files.add(tx, [exported.test for exported in page])
    return buffer, files
