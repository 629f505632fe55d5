"""The promote operation, which adds a run's failures, or its corrected trials, to a regression suite."""

from pydantic import Field

from evalwright.core.errors import Refusal
from evalwright.core.runs import MAX_TRIALS
from evalwright.core.spec import Name, Spec
from evalwright.core.text import count
from evalwright.engine.library.frozen_graders import GraderFreezer
from evalwright.engine.library.tests import TestSaver
from evalwright.engine.plan.selection import pick_variants
from evalwright.engine.review import promotion
from evalwright.engine.review.failures import in_cluster, read
from evalwright.storage import trials
from evalwright.storage.held_out import count_held_out_failures
from evalwright.storage.review import corrections
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import Advice, run_hint


class Promote(Spec):
    run_id: str
    suite: Name = Field(description="It is created if it is new. A new suite is a regression suite.")
    trials: list[str] | None = Field(None, min_length=1, description="Default: the failed ones.")
    cluster: str | None = Field(None, description="Take only this cluster of list_failures.")
    corrected: bool = Field(
        False, description="Make new tests from the corrected trials instead. Each keeps its recording."
    )


class PromotedReply(Advice):
    suite: str
    created: int = Field(description="Tests that are new to the suite.")
    updated: int
    unchanged: int


@operation("write", "run_id", "suite")
async def promote(call: Call, args: Promote) -> PromotedReply:
    """Add the tests that failed in a run to a regression suite, which is a suite that must keep passing.

    No test is added twice. With corrected, it makes new tests from the corrected trials instead. Each has its
    recording and its corrections, and can be run with baseline="recorded".
    """
    async with call.lab.db.write() as tx:
        run, _, variants = await pick_variants(tx, args.run_id)
        if args.trials:
            chosen = await _named_trials(tx, run, args)
        else:
            chosen = await _matching_trials(tx, run, variants, args)
        suite = await promotion.regression_suite(tx, args.suite)
        if args.corrected:
            saver = TestSaver(tx, GraderFreezer(tx, call.lab.project, for_run=False), suite)
            promoted = await promotion.add_corrected(tx, saver, suite, chosen)
        else:
            promoted = await promotion.add_tests(tx, suite, chosen)
        takes_every_failure = not (args.trials or args.cluster or args.corrected)
        held_out = await count_held_out_failures(tx, run, variants) if takes_every_failure else 0
    warnings: list[str] = list(promoted.warnings)
    if held_out:
        warnings.append(f"Held-out tests were left out. They had {count(held_out, 'failed or errored trial')}.")
    if suite.spec.get("type") != "regression":
        warnings.append(f"{suite.name} is a capability suite. save_definition can give it the type regression.")
    baseline = {"baseline": "recorded"} if args.corrected else {}
    return PromotedReply(
        suite=suite.name,
        created=promoted.counts["created"],
        updated=promoted.counts["updated"],
        unchanged=promoted.counts["unchanged"],
        warnings=warnings,
        next=[run_hint(agent="NAME", suites=[suite.name], **baseline)],
    )


async def _named_trials(tx: Tx, run: Run, args: Promote) -> list[trials.TrialRow]:
    """The trials in `args.trials`. Each must be of the run, and corrected if `args.corrected` is set."""
    if args.cluster is not None:
        raise Refusal("give trials or cluster, not both")
    corrected = await corrections.corrected_trials(tx, run) if args.corrected else []
    named = [(text, await trials.get(tx, text)) for text in args.trials or ()]
    chosen = []
    for text, (owner, trial) in named:
        if owner.id != run.id or (args.corrected and trial.number not in corrected):
            raise Refusal(f"trials: {text} is not a {'corrected ' if args.corrected else ''}trial of {run.ref}")
        chosen.append(trial)
    return chosen


async def _matching_trials(tx: Tx, run: Run, variants: list[int], args: Promote) -> list[trials.TrialRow]:
    """The variants' failed or corrected trials, of one cluster if one is given, and never of a held-out test."""
    if args.corrected:
        numbers = await corrections.corrected_trials(tx, run)
        chosen = [await trials.numbered(tx, run, number) for number in numbers]
    else:
        chosen = await trials.page(tx, run, up_to="failed", variant=None, after=(0, 0), offset=0, limit=MAX_TRIALS)
    where = args.run_id
    if args.cluster is not None:
        members = await _cluster_members(tx, run, variants, args.cluster)
        chosen = [trial for trial in chosen if trial.number in members]
        where = f"the cluster {args.cluster}"
    chosen = [trial for trial in chosen if trial.variant in variants and not trial.holdout]
    if not chosen:
        raise Refusal(f"{where} has no {'corrected' if args.corrected else 'failed'} trial that is not held out")
    return chosen


async def _cluster_members(tx: Tx, run: Run, variants: list[int], cluster: str) -> set[int]:
    """The numbers of the trials in a cluster of failures."""
    members = in_cluster(await read(tx, run, variants), cluster)
    if members[0].outcome == "errored":
        raise Refusal(f"{cluster} holds errors, which are not the agent's. Try resume_run(retry_errors=true).")
    return {member.number for member in members}
