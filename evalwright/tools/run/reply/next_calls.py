"""The calls that get_run suggests."""

from typing import Any

from evalwright.core.settings import BASELINE
from evalwright.storage.runs import Run
from evalwright.tools.replies import HINTED_WAIT_S, hint
from evalwright.tools.run.reply.schema import GetRun, RunReply


def next_calls(run: Run, reply: RunReply, args: GetRun) -> list[str]:
    """How to get the rest of the results, then where to read a failure, then what to conclude."""
    steps = (_to_finish, _to_read_failures, _to_list_causes, _to_analyse)
    return [call for step in steps for call in step(run, reply, args)]


def _to_finish(run: Run, reply: RunReply, args: GetRun) -> list[str]:
    summary = reply.summary
    # A caller who asked for causes is offered calls that reply in the same way.
    waiting = args.row_options() | {"wait_s": HINTED_WAIT_S} if args.by_cause else {}
    if reply.last_event is not None and (run.active or reply.events):
        return [hint("get_run", run_id=run.ref, after_event=reply.last_event)]
    if run.active:
        return [hint("get_run", run_id=run.ref, **(waiting or {"only_failed": True, "wait_s": HINTED_WAIT_S}))]
    if run.rescore_of and run.status == "completed" and (summary.errored or summary.pending):
        # Only the first run can call the agent again, and only a rescore can grade again.
        return [
            hint("resume_run", run_id=run.rescore_of, retry_errors=True, **waiting),
            hint("rescore", run_id=run.rescore_of, **waiting),
        ]
    errored = summary.errored
    if reply.baseline and run.calls(BASELINE):
        errored += reply.baseline.summary.errored
    if _has_unsettled(reply):
        errored += _errored_reruns(reply)
    if run.status == "completed" and not errored:
        return []
    return [call_to_resume(run, retry_errors=bool(errored), detach=reply.detached is not None, **waiting)]


def call_to_resume(run: Run, *, retry_errors: bool, detach: bool = False, **reply_options: Any) -> str:
    """The call that goes on with an ended run. One that spent its budget is refused without a higher one."""
    arguments: dict[str, Any] = {}
    if retry_errors:
        arguments["retry_errors"] = True
    if run.settings.max_cost_usd and run.stop_code == "budget":
        arguments["max_cost_usd"] = run.settings.max_cost_usd * 2
    if detach:
        arguments["detach"] = True
    return hint("resume_run", run_id=run.ref, **arguments, **reply_options)


def _has_unsettled(reply: RunReply) -> bool:
    counts = [variant.regressions for variant in reply.variants or ()] or [reply.regressions]
    return any(item and item.unsettled for item in counts)


def _errored_reruns(reply: RunReply) -> int:
    summaries = [reply.summary, reply.baseline.summary] if reply.baseline else [reply.summary]
    return sum(summary.reruns.errored for summary in summaries if summary.reruns)


def _to_read_failures(run: Run, reply: RunReply, args: GetRun) -> list[str]:
    if reply.results and reply.results[0].outcome in ("failed", "errored"):
        return [hint("get_trial", trial_id=reply.results[0].trial_id)]
    if reply.causes:
        return [hint("get_trial", trial_id=reply.causes[0].examples[0].trial_id)]
    has_no_page = reply.results is None and reply.causes is None and args.after_event is None
    if not run.active and reply.summary.failed and has_no_page:
        return [hint("get_run", run_id=run.ref, only_failed=True)]
    return []


def _to_list_causes(run: Run, reply: RunReply, args: GetRun) -> list[str]:
    """The call that shows the failures which the causes only count."""
    selector = f"{run.ref}/{args.variant}" if args.variant else run.ref
    if reply.more_causes:
        return [hint("list_failures", run_id=selector, limit=0)]
    for cause in reply.causes or ():
        if cause.trials > len(cause.examples):
            return [hint("list_failures", run_id=selector, cluster=cause.cluster)]
    return []


def _to_analyse(run: Run, reply: RunReply, args: GetRun) -> list[str]:
    if run.active:
        return []
    if reply.variants:
        return [hint("analyze_run", run_id=run.ref)]
    if reply.baseline:
        return [hint("compare_runs", candidate=run.ref)]
    if reply.summary.failed > args.limit and not args.by_cause:
        return [hint("list_failures", run_id=run.ref)]
    return []
