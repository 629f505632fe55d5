"""What the plugin says of a test, a gate and a run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from evalwright.api.trials import Trial
from evalwright.core.errors import some
from evalwright.core.scores import Outcome
from evalwright.core.text import clip, percent
from evalwright.tools.release.check_gate import CheckView
from evalwright.tools.run.config_run import JobResult

_OUTPUT_CHARS = 2_000
_TRIALS_SHOWN = 5


class TrialOutcome(NamedTuple):
    """What is kept of a trial until its test is reported."""

    trial_id: str
    variant: str
    outcome: Outcome
    reason: str
    output: str

    @classmethod
    def of(cls, trial: Trial) -> "TrialOutcome":
        output = clip(trial.output or "", _OUTPUT_CHARS) if trial.outcome == "failed" else ""
        return cls(trial.trial_id, trial.variant, trial.outcome, trial.reason, output)


def of_trials(trials: list[TrialOutcome], outcome: Outcome) -> str:
    """Why a test's trials failed or errored. The first line is a reason, since pytest's summary shows only that."""
    chosen = [trial for trial in trials if trial.outcome == outcome]
    lines = []
    for trial in chosen[:_TRIALS_SHOWN]:
        lines.append(trial.reason)
        if trial.output:
            lines.append(f"  output: {trial.output}")
        lines.append(f"  {trial.variant}: evalwright get-trial {trial.trial_id}")
    if len(trials) > 1:
        lines.append(f"{len(chosen)} of {len(trials)} trials {outcome}.")
    return "\n".join(lines)


def of_gates(replies: list[dict[str, Any]]) -> str:
    """The checks that did not pass, from replies of check_gate."""
    lines = []
    for reply in replies:
        checks = [CheckView.model_validate(check) for check in reply["checks"]]
        lines += [f"{check.verdict}: {check.as_text()}" for check in checks if check.verdict != "pass"]
        lines.append(f"  {reply['agent']}: evalwright check-gate {reply['run_id']} {reply['policy']} --full")
    return "\n".join(lines)


def of_run(result: JobResult, unchecked_gates: Sequence[str]) -> list[str]:
    """The lines about a run that are printed at the end of the session."""
    run = result.run
    lines = [f"{result.name}: {run['run_id']} {run['status']}"]
    if stop_reason := run.get("stop_reason"):
        lines.append(f"  {stop_reason}")
    for candidate in run.get("variants") or [{**run, "name": run.get("agent", result.name)}]:
        lines.append(f"  {candidate['name']}: {_pass_rate(candidate['summary'])}{_verdict(candidate)}")
    if unchecked_gates:
        lines.append(f"  Only some of the tests ran, so no gate was checked: {some(unchecked_gates)}.")
    lines += [f"  {warning}" for warning in run.get("warnings", ())]
    return lines + [f"  report: {path}" for path in result.reports]


def _pass_rate(summary: dict[str, Any]) -> str:
    if summary["pass_rate"] is None:
        return "no trial was graded"
    text = f"{percent(summary['pass_rate'])} passed"
    if interval := summary.get("interval"):
        text += f" (95% interval {percent(interval[0])} to {percent(interval[1])})"
    left_out = [f"{summary[outcome]} {outcome}" for outcome in ("errored", "ungraded", "pending") if summary[outcome]]
    return ", ".join([text, *left_out])


def _verdict(candidate: dict[str, Any]) -> str:
    versus = candidate.get("versus_baseline")
    return f"; against the baseline: {versus['verdict']}" if versus else ""
