"""The command's exit codes, and which one a reply leads to."""

from typing import Any

FINE = 0
GATE_FAILED = 1
BAD_INPUT = 2
NO_EVIDENCE = 3
GATE_CODES = {"pass": FINE, "warn": FINE, "fail": GATE_FAILED, "insufficient_evidence": NO_EVIDENCE}


def operation_exit_code(operation: str, reply: dict[str, Any]) -> int:
    """The exit code of the command that ran this operation."""
    if operation == "check_gate":
        return GATE_CODES[reply["verdict"]]
    if operation == "compare_runs":
        has_samples = reply["baseline"].get("tests") and reply["candidate"].get("tests")
        return FINE if reply["paired_tests"] or has_samples else NO_EVIDENCE
    if operation in ("cancel_run", "analyze_run"):
        return FINE
    return exit_code(reply)


def exit_code(reply: dict[str, Any]) -> int:
    """The exit code for a reply that has no verdict of its own.

    Failing tests are a result. A run that broke, stopped early or scored nothing is not.
    """
    # `serve` imports this module, and must not wait for the models of a run.
    from evalwright.core.runs import ACTIVE

    if reply.get("ok") is False:
        return BAD_INPUT
    if "runs" in reply:
        return max(map(exit_code, reply["runs"]), default=NO_EVIDENCE)
    if "summary" not in reply or reply["status"] in ACTIVE:
        return FINE
    return FINE if reply["status"] == "completed" and _is_scored(reply) else NO_EVIDENCE


def _is_scored(run: dict[str, Any]) -> bool:
    """Whether every candidate has a pass rate, and no trial is pending unless a stopping rule ended the run."""
    summaries = [run["summary"]] + [variant["summary"] for variant in run.get("variants", ())]
    if any(summary["pass_rate"] is None for summary in summaries):
        return False
    settled = run.get("baseline", {}).get("settled", False)
    return settled or not any(summary["pending"] for summary in summaries)
