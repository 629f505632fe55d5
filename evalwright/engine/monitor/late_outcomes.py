"""Counting the outcomes that come after their traces' windows have closed."""

from collections.abc import Mapping

from evalwright.core.monitors import MonitorRule
from evalwright.core.transcript import ImportedGrading
from evalwright.engine.monitor import remarks
from evalwright.engine.monitor.live_traces import LiveTrace
from evalwright.storage import run_totals, runs, transcripts
from evalwright.storage.monitor import window_trials
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx


async def count_late_outcomes(tx: Tx, rule: MonitorRule, by_test_id: Mapping[int, LiveTrace]) -> None:
    """Give the outcomes of these traces to their trials in earlier windows."""
    sent = {
        test_id: trace.outcomes
        for test_id, trace in by_test_id.items()
        if trace.outcomes and trace.outcomes.observed_at_ns
    }
    changed_runs = set()
    for test_id, trial in (await window_trials.in_any_window(tx, rule.name, list(sent))).items():
        transcript = await transcripts.get(tx, trial.transcript_id)
        # The rule had no outcomes when the trace was scored.
        if transcript.imported is None:
            continue
        if _take_newer(transcript.imported, sent[test_id]):
            await window_trials.set_outcomes(tx, trial, transcript)
            changed_runs.add(trial.run_ref)
        if not by_test_id[test_id].has_steps:
            by_test_id[test_id].remarks = []
    for ref in changed_runs:
        run = await runs.get(tx, ref)
        await runs.add_warning(tx, run, remarks.LATE_OUTCOMES)
        await forget_means(tx, run)


def _take_newer(stored: ImportedGrading, sent: ImportedGrading) -> bool:
    """Copy the outcomes that have later timestamps than the stored ones. False means that there is none."""
    assert stored.scores is not None and sent.scores is not None
    newer = {name: at_ns for name, at_ns in sent.observed_at_ns.items() if at_ns > stored.observed_at_ns.get(name, -1)}
    stored.observed_at_ns |= newer
    stored.scores |= {name: sent.scores[name] for name in newer}
    return bool(newer)


async def forget_means(tx: Tx, run: Run) -> None:
    """Drop the mean scores that were stored at the run's end, so that readers work them out from its trials."""
    by_variant = await run_totals.get(tx, run)
    for totals in by_variant:
        if totals.final:
            totals.final.scores = None
    await run_totals.put(tx, run, by_variant)
