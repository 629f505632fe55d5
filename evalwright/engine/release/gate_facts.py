"""Reading what a policy's checks need from the store, beyond the results of the two sides."""

import functools
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from anyio import to_thread

from evalwright.analysis.release import gates
from evalwright.analysis.release.gates import UNKNOWN, Check
from evalwright.analysis.release.regressions.check import Regressions
from evalwright.analysis.review import verdicts
from evalwright.analysis.variant_results import only
from evalwright.core.errors import suggest
from evalwright.core.release.policies import Checks, PolicySpec
from evalwright.engine.library.measures import Measured
from evalwright.engine.release.compare import ComparedSides, Side, measure_sides
from evalwright.engine.release.regressions import read_regressions
from evalwright.storage.queries import evidence, variant_results
from evalwright.storage.review import corrections
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx


@dataclass
class GateFacts:
    """The stored facts behind a gate. Only those that the policy asks about are read."""

    uncalibrated_judges: list[str]
    test_ids: Container[int]
    """The tests that the facts are about: the run's, or those of one tag."""
    by_tag: dict[str, "GateFacts"] = field(default_factory=dict)
    scores: Measured | None = None
    """The candidate's results, with its scores."""
    compared: Measured | None = None
    """The baseline's and the candidate's, with their scores and on equal terms under a pairwise judge."""
    regressions: Regressions | None = None
    not_billed: int = 0
    """How many of the candidate's trials have a cost that is estimated or unknown."""
    baseline_not_billed: int = 0
    grader_checks: list[Check] = field(default_factory=list)
    """The checks of single graders. Each is made as its results are read, so that only one set is in memory."""
    regression_tests: dict[int, str] = field(default_factory=dict)
    """Today's input hash of each regression test, by id. It is empty for one that the run graded otherwise."""
    reported_models: dict[str | None, int] = field(default_factory=dict)
    non_expert_trials: int = 0
    """How many trials rest on a correction by someone who is not an expert."""


async def read_facts(
    tx: Tx, policy: PolicySpec, side: Side, sides: ComparedSides | None, uncalibrated_judges: list[str]
) -> GateFacts:
    baseline = sides.baseline if sides else None
    facts = GateFacts(uncalibrated_judges, test_ids=side.results.keys())
    all_sides = [side, baseline] if baseline else [side]
    await _read_scores(tx, facts, [policy, *policy.tags.values()], side, baseline)
    if sides and policy.needs_confirm:
        facts.regressions = await read_regressions(tx, sides, facts.compared)
    await _read_about_tests(tx, facts, policy, side, baseline)
    for tag, checks in policy.tags.items():
        test_ids = _tagged(tag, side, baseline)
        facts.by_tag[tag] = GateFacts(
            uncalibrated_judges,
            test_ids=test_ids,
            scores=facts.scores and facts.scores.only(test_ids),
            compared=facts.compared and facts.compared.only(test_ids),
            regressions=facts.regressions and facts.regressions.only(test_ids),
        )
        await _read_about_tests(tx, facts.by_tag[tag], checks, side, baseline, tag)
    if policy.require_billed_cost or not policy.takes_estimates:
        facts.not_billed = await evidence.trials_not_billed(tx, side.run, side.number)
        if baseline:
            facts.baseline_not_billed = await evidence.trials_not_billed(tx, baseline.run, baseline.number)
    if policy.pinned_model:
        facts.reported_models = await evidence.reported_models(tx, side.run, side.number)
    if policy.expert_corrections_only:
        for each in all_sides:
            facts.non_expert_trials += await _count_non_expert_trials(tx, each)
    return facts


def _tagged(tag: str, side: Side, baseline: Side | None) -> set[int]:
    """The ids of the tests that have a tag. They include any that the candidate dropped, so that a check notices."""
    rows = (baseline.results if baseline else {}) | side.results
    return {row.id for row in rows.values() if tag in row.tags}


async def _read_scores(tx: Tx, facts: GateFacts, policies: Sequence[Checks], side: Side, baseline: Side | None) -> None:
    """Read the scores once, for the policy and all of its tags."""
    limited = [name for policy in policies for name in (*policy.min_scores, *policy.max_scores)]
    if limited or any(policy.min_win_rate is not None for policy in policies):
        # The candidate is measured alone, so that a baseline's other scale cannot change what a limit means.
        facts.scores = await measure_sides(tx, [side], asked_for=limited)
    if baseline is None:
        return
    compared = [name for policy in policies for name in policy.max_score_drop]
    if compared or ComparedSides(baseline, side).one_sided_graders:
        facts.compared = await measure_sides(tx, [baseline, side], asked_for=compared)


async def _read_about_tests(
    tx: Tx, facts: GateFacts, policy: Checks, side: Side, baseline: Side | None, tag: str | None = None
) -> None:
    """Read the facts that differ between the whole run and a tag's tests."""
    if policy.graders:
        facts.grader_checks = await _check_graders(tx, policy, side, facts.test_ids)
    if policy.no_new_failures:
        runs = [side.run, baseline.run] if baseline else [side.run]
        facts.regression_tests = await _regression_tests(tx, side, runs, tag)


async def _check_graders(tx: Tx, policy: Checks, side: Side, test_ids: Container[int]) -> list[Check]:
    known_graders = await variant_results.grader_names(tx, side.run)
    checks = []
    for grader, least in policy.graders.items():
        name = f"graders:{grader}"
        results = only(await variant_results.load(tx, side.run, side.number, grader), test_ids)
        if results:
            check_rate = functools.partial(gates.least_rate, name, results, least, stopped=side.settled)
            checks.append(await to_thread.run_sync(check_rate))
        else:
            note = f"no trial was scored by this grader. {suggest(grader, known_graders, label='Graders')}"
            checks.append(Check(name, UNKNOWN, value=None, threshold=least, note=note))
    return checks


async def _regression_tests(tx: Tx, side: Side, runs: list[Run], tag: str | None) -> dict[int, str]:
    input_hashes = {}
    for test in await evidence.regression_tests(tx, runs, side.variant.agent_id):
        if tag is not None and tag not in test.tags:
            continue
        # A pass under other graders, or another expected value, is no pass of today's test.
        results = side.results.get(test.id)
        has_same_grading = results is not None and results.grading.startswith(test.grading_hash)
        is_current = has_same_grading and not side.run.settings.graders_replaced
        input_hashes[test.id] = test.input_hash if is_current else ""
    return input_hashes


async def _count_non_expert_trials(tx: Tx, side: Side) -> int:
    """How many corrected trials are of a test on which a non-expert's correction counted."""
    settings = side.run.settings
    corrected_trials = await evidence.corrected(tx, side.run, side.number)
    by_people = 0
    for of_test in await corrections.for_trials(tx, corrected_trials, settings.corrections_up_to):
        counted = verdicts.counted([correction for correction in of_test if correction.scope != "item"], settings)
        if not all(correction.expert for correction in counted):
            by_people += 1
    return max(by_people, side.totals.corrected.get("model", 0))
