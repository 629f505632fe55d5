"""The check that each field of a policy stands for. Nothing here reads the store."""

import dataclasses
import statistics
from collections.abc import Callable, Iterator

from evalwright.analysis.measures import PASS_RATE
from evalwright.analysis.release import gates
from evalwright.analysis.release.comparison import counts_of
from evalwright.analysis.release.crashes import count_crashes, without_crashes
from evalwright.analysis.release.fairness import describe_tests
from evalwright.analysis.release.gates import UNKNOWN, Check, Verdict, at_most
from evalwright.analysis.release.regressions.check import Regressions, no_regressions
from evalwright.analysis.scorecards import ResourceUse, percentile
from evalwright.analysis.variant_results import by_tag
from evalwright.core.errors import Refusal, some, suggest
from evalwright.core.release.policies import Checks, PolicySpec
from evalwright.core.text import count
from evalwright.engine.library.measures import Measured
from evalwright.engine.release.billing_checks import billing_checks, without_estimates
from evalwright.engine.release.compare import ComparedSides, Side
from evalwright.engine.release.gate_facts import GateFacts
from evalwright.engine.release.regressions import missing_evidence
from evalwright.engine.release.score_checks import score_checks

_NO_BASELINE = "this check needs a baseline; give one to check_gate or to start_run"


def all_checks(policy: PolicySpec, side: Side, sides: ComparedSides | None, facts: GateFacts) -> list[Check]:
    """Every check of a run's variant. `sides` pairs it with its baseline, if it has one."""
    checks = [
        _completeness(side),
        *_of_tests(policy, side, sides, facts),
        *_of_tags(policy, side, sides, facts),
        *_replays(policy, side),
        *_total_cost(policy, side),
        *_trust(policy, side, facts),
        *billing_checks(policy, side, facts, _cut_short(side)),
    ]
    return checks if policy.takes_estimates else [without_estimates(check, facts) for check in checks]


def _of_tests(policy: Checks, side: Side, sides: ComparedSides | None, facts: GateFacts) -> list[Check]:
    """The checks that can be made of any set of tests."""
    return [
        *_pass_rates(policy, side),
        *facts.grader_checks,
        *score_checks(policy, side, facts.scores),
        *_against_baseline(policy, side, sides, facts),
        *_counts(policy, side),
        *_use_per_trial(policy, side),
    ]


def _of_tags(policy: PolicySpec, side: Side, sides: ComparedSides | None, facts: GateFacts) -> Iterator[Check]:
    for tag, tag_policy in policy.tags.items():
        tag_facts = facts.by_tag[tag]
        tagged = side.only(tag_facts.test_ids)
        if not tagged.results:
            known = [name for name, _ in by_tag(side.results.values())]
            yield _requirement(f"tags:{tag}", f"no test of the run has this tag. {suggest(tag, known, label='Tags')}")
            continue
        for check in _of_tests(tag_policy, tagged, sides and sides.only(tag_facts.test_ids), tag_facts):
            softened = gates.softened(check, tag_policy.warn, tag_policy.warn_if_insufficient)
            yield dataclasses.replace(softened, name=f"tags:{tag}:{check.name}")


def _requirement(name: str, unmet_because: str) -> Check:
    """A check that passes unless there is a reason why it cannot, and is then unknown."""
    verdict: Verdict = UNKNOWN if unmet_because else "pass"
    return Check(name, verdict, value=not unmet_because, threshold=True, note=unmet_because)


def _completeness(side: Side) -> Check:
    """Whether the run has all of its results. This is checked whatever the policy says."""
    run = side.run
    pending = side.totals.count("pending")
    gaps = []
    if run.is_open_window:
        gaps.append("the window is still open")
    elif run.is_partial_window:
        gaps.append("the run has only part of its window")
    elif run.active:
        gaps.append(f"the run is {run.status}")
    if pending and not side.settled:
        gaps.append(count(pending, "pending trial"))
    if ungraded := side.totals.count("ungraded"):
        gaps.append(count(ungraded, "ungraded trial"))
    if run.settings.skipped:
        gaps.append(f"the graders {some(run.settings.skipped)} were skipped")
    if not side.totals.count("passed", "failed"):
        gaps.append("no trial passed or failed")
    return _requirement("complete", unmet_because="; ".join(gaps))


def _not_run(side: Side) -> str:
    """A note of the pending trials, or "" if there are none."""
    pending = side.totals.count("pending")
    return f"{count(pending, 'trial')} did not run" if pending else ""


def _cut_short(side: Side) -> str:
    """Like `_not_run`, but trials that a stopping rule left out are not missed."""
    return "" if side.settled else _not_run(side)


def _pass_rates(policy: Checks, side: Side) -> Iterator[Check]:
    if policy.min_pass_rate is not None:
        yield gates.least_rate("min_pass_rate", side.results, policy.min_pass_rate, stopped=side.settled)
    for k, least in policy.min_pass_hat_k.items():
        yield gates.least_rate(f"min_pass_hat_k:{k}", side.results, least, k=int(k), stopped=side.settled)


def _against_baseline(policy: Checks, side: Side, sides: ComparedSides | None, facts: GateFacts) -> Iterator[Check]:
    if policy.max_drop is not None:
        yield _drop("max_drop", PASS_RATE.name, policy.max_drop, sides, facts.compared)
    for score, most in policy.max_score_drop.items():
        yield _drop(f"max_score_drop:{score}", score, most, sides, facts.compared)
    if policy.no_regressions:
        yield _no_regressions(side, sides, facts.regressions)
    if policy.no_new_failures:
        baseline_results = sides.baseline.results if sides else {}
        yield gates.new_failures(facts.regression_tests, baseline_results, side.results)


def _no_regressions(side: Side, sides: ComparedSides | None, regressions: Regressions | None) -> Check:
    if sides and regressions:
        return _noting_left_behind(no_regressions(regressions, missing_evidence(sides)), sides)
    if all(row.count("passed") == len(row.trials) for row in side.results.values()):
        return Check(
            "no_regressions", "pass", value=0, threshold=0, note="there is no baseline, but every trial passed"
        )
    return Check("no_regressions", UNKNOWN, value=None, threshold=0, note=_NO_BASELINE)


def _drop(name: str, score: str, most: float, sides: ComparedSides | None, measured: Measured | None) -> Check:
    """Check the drop in one measure. The pass rate needs `measured` only under a pairwise judge."""
    if sides is None:
        return Check(name, UNKNOWN, value=None, threshold=most, note=_NO_BASELINE)
    try:
        measure = measured.find(score) if measured else PASS_RATE
    except Refusal as refusal:
        return Check(name, UNKNOWN, value=None, threshold=most, note=str(refusal))
    baseline, candidate = measured.results if measured else (sides.baseline.results, sides.candidate.results)
    if measure == PASS_RATE:
        # Errors count against the candidate on both sides, so that none can hide a drop.
        baseline = gates.errors_as(baseline, "passed")
        candidate = gates.errors_as(candidate, "failed")
    try:
        difference = sides.difference(baseline, candidate, measure)
    except Refusal as refusal:
        return Check(name, UNKNOWN, value=None, threshold=most, note=str(refusal))
    check = gates.largest_drop(difference, most, _why_unfair(sides), name=name)
    if check.verdict != "fail" and (crashes := count_crashes(baseline)):
        difference = sides.difference(without_crashes(baseline), candidate, measure)
        rest = gates.largest_drop(difference, most, _why_unfair(sides), name=name)
        if rest.verdict != "pass":
            left_out = (
                f"this leaves out the {count(crashes, 'trial')} in which the baseline crashed, perhaps because of an "
                "outage"
            )
            check = dataclasses.replace(rest, verdict=UNKNOWN, note=f"{left_out}: {rest.note}")
    return _noting_left_behind(check, sides)


def _noting_left_behind(check: Check, sides: ComparedSides) -> Check:
    if not sides.left_behind:
        return check
    left_behind = f"{count(sides.left_behind, 'test')} of the baseline did not run"
    return dataclasses.replace(check, note=f"{check.note}; {left_behind}" if check.note else left_behind)


def _why_unfair(sides: ComparedSides) -> str:
    """Why the pairs cannot speak for the change, or "" if they can."""
    discrepancies = sides.discrepancies
    remedy = "call start_run or rescore with baseline, so that both have the same tests and graders"
    if discrepancies.new_grading:
        return (
            f"the baseline and the candidate were graded differently on {describe_tests(discrepancies.new_grading)}; "
            f"{remedy}"
        )
    if lost := discrepancies.dropped + discrepancies.new_input:
        return f"the candidate dropped or changed the baseline's {describe_tests(lost)}; {remedy}"
    if sides.unmatched:
        tests = count(sides.unmatched, "test")
        return (
            f"the baseline has no finished answer to the current input of {tests}; give start_run the old agent "
            "version as baseline, so that it runs too"
        )
    if discrepancies.unscored_in_baseline and not sides.baseline.settled:
        return f"the baseline has pending or ungraded trials in {count(discrepancies.unscored_in_baseline, 'test')}"
    return ""


def _counts(policy: Checks, side: Side) -> Iterator[Check]:
    if policy.min_tests is not None:
        tests = gates.scored_tests(list(side.results.values()))
        if tests >= policy.min_tests:
            yield Check("min_tests", "pass", value=tests, threshold=policy.min_tests)
        else:
            note = "too few tests have passed or failed; add tests, or resume the run if some have no verdict"
            yield Check("min_tests", UNKNOWN, value=tests, threshold=policy.min_tests, note=note)
    if policy.max_errors is not None:
        errors = sum(counts_of(row).errored for row in side.results.values())
        yield at_most("max_errors", errors, policy.max_errors, missing=_cut_short(side))


def _replays(policy: PolicySpec, side: Side) -> Iterator[Check]:
    if policy.max_diverged is not None:
        yield _in_replays("max_diverged", side, value=side.totals.diverged, most=policy.max_diverged)
    if policy.max_refused_writes is not None:
        yield _in_replays("max_refused_writes", side, value=side.totals.refused_writes, most=policy.max_refused_writes)


def _in_replays(name: str, side: Side, value: int, most: int) -> Check:
    """Check a count that only replayed trials have."""
    if not side.totals.replayed:
        return Check(name, UNKNOWN, value=None, threshold=most, note="no trial was replayed against a recording")
    return at_most(name, value, most, missing=_not_run(side))


def _total_cost(policy: PolicySpec, side: Side) -> Iterator[Check]:
    cost_usd = ResourceUse.of(list(side.results.values())).cost_usd
    unpriced = ""
    if cost_usd is None:
        unpriced = "the cost is not known for every trial"
        # The known part may be over the limit already.
        cost_usd = side.totals.usage.known_cost_usd or None
    if policy.max_cost_usd is not None:
        yield at_most("max_cost_usd", cost_usd, policy.max_cost_usd, missing=unpriced or _not_run(side))
    if policy.require_known_cost:
        yield _requirement("require_known_cost", unmet_because=unpriced)


def _use_per_trial(policy: Checks, side: Side) -> Iterator[Check]:
    all_trials = (trial for test in side.results.values() for trial in test.trials)
    # An errored trial is often quick and free, and must not pull a mean down.
    trials = [trial for trial in all_trials if trial.outcome not in ("pending", "errored")]
    latencies = sorted(trial.latency_ms for trial in trials if trial.latency_ms is not None)
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]

    def check(name: str, most: float, values: list[float], statistic: Callable[[list[float]], float]) -> Check:
        value = statistic(values) if values else None
        missing = _cut_short(side)
        if not missing and len(values) < len(trials):
            missing = f"the figure is known for only {len(values):,} of {len(trials):,} trials"
        if missing:
            # Unlike a sum, a mean or a percentile could go either way with the missing values.
            return Check(name, UNKNOWN, value=value, threshold=most, note=missing)
        return at_most(name, value, most)

    if policy.max_cost_per_trial_usd is not None:
        yield check("max_cost_per_trial_usd", policy.max_cost_per_trial_usd, values=costs, statistic=statistics.fmean)
    if policy.max_mean_latency_ms is not None:
        yield check("max_mean_latency_ms", policy.max_mean_latency_ms, values=latencies, statistic=statistics.fmean)
    if policy.max_p95_latency_ms is not None:
        yield check("max_p95_latency_ms", policy.max_p95_latency_ms, values=latencies, statistic=_p95)


def _p95(sorted_values: list[float]) -> float:
    return percentile(sorted_values, 95)


def _trust(policy: PolicySpec, side: Side, facts: GateFacts) -> Iterator[Check]:
    """The checks of where the results came from: whose corrections, which judges and which model."""
    if policy.expert_corrections_only:
        trials = facts.non_expert_trials
        note = (
            "some results depend on corrections that no expert made; call rescore with group_weights='experts-only'"
            if trials
            else ""
        )
        yield Check("expert_corrections_only", "fail" if trials else "pass", value=trials, threshold=0, note=note)
    if policy.require_calibrated_judges:
        note = (
            f"these judges are not calibrated: {some(facts.uncalibrated_judges)}" if facts.uncalibrated_judges else ""
        )
        yield _requirement("require_calibrated_judges", unmet_because=note)
    if policy.pinned_model:
        model = side.requested_model if policy.pinned_model is True else policy.pinned_model
        yield gates.pinned_model(model, facts.reported_models)
    if policy.require_clean_routing:
        from evalwright.openrouter import audit

        yield audit.clean_routing(side.totals, side.run.ref, _cut_short(side))
