"""A run's failures, classified and clustered. Held-out tests appear nowhere in it."""

import functools
import random
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass

from anyio import to_thread
from pydantic import TypeAdapter

from evalwright.analysis.review import failures as classes
from evalwright.analysis.review.divergence import Divergence, first_divergence
from evalwright.analysis.review.failures import SEVERITIES, Evidence, Prevalence, Severity, Signature
from evalwright.core.errors import Refusal, suggest
from evalwright.core.runs import trial_id
from evalwright.core.scores import CORRECTION, OUTCOMES, Outcome, Score
from evalwright.core.text import clip, quote
from evalwright.core.transcript import Fault, Transcript
from evalwright.engine.library.tests import batches
from evalwright.storage import runs
from evalwright.storage.queries import failures, past_results
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

EARLIER_RUNS = 10
MAX_PASSES = 2_000
"""How many passed trials are searched for the signatures of the failures."""
_BATCH = 2_000
_REASON_CHARS = 200


@dataclass(slots=True)
class FailedTrial:
    """A failed or errored trial."""

    number: int
    variant: int
    test_id: int
    test: str
    outcome: Outcome
    transcript_id: int
    reused: bool
    signature: Signature
    severity: Severity
    reason: str


@dataclass
class FailureCluster:
    """The failures that have one signature, and so probably one cause."""

    signature: Signature
    failures: list[FailedTrial]
    """One trial of each test comes before a second of any."""
    tests: int
    severity: Severity
    """That of its worst trial."""
    last_seen: str | None = None
    """The latest earlier run that had it, once mark_recurring has looked. None means that it is new."""
    prevalence: Prevalence | None = None
    """None if no pass has the signature."""

    @property
    def excess_tests(self) -> float:
        """Its tests, less those that it would have if the signature were only as common in failures as in passes."""
        if self.prevalence is None:
            return self.tests
        return self.tests * (1 - self.prevalence.in_passes / self.prevalence.in_failures)


_ClustersByAgent = dict[tuple[int, Signature], FailureCluster]
"""Clusters, by the id of an agent that had them and by their signature."""


@dataclass(frozen=True)
class PassingComparison:
    """A passing trial of a failure's test, and where the two transcripts first differ."""

    passing_trial_id: str
    graded_alike: bool
    divergence: Divergence


async def diagnose(tx: Tx, run: Run, numbers: Sequence[int]) -> list[FailureCluster]:
    """The clusters of these variants, ranked, and marked new or recurring."""
    trials = await read(tx, run, numbers)
    clusters = await to_thread.run_sync(cluster, trials, await prevalences(tx, run, numbers, trials))
    await mark_recurring(tx, run, clusters)
    return clusters


async def read(tx: Tx, run: Run, numbers: Sequence[int]) -> list[FailedTrial]:
    """The failed and errored trials of these variants, classified."""
    regression_tests = await past_results.in_regression_suites(tx)
    trials = []
    async for batch in _scan(tx, run, numbers, regression_tests):
        trials += batch
    return trials


async def _scan(
    tx: Tx, run: Run, numbers: Sequence[int], regression_tests: set[int]
) -> AsyncIterator[list[FailedTrial]]:
    # The outcome and the number of the last trial read.
    after = (0, 0)
    # Equal signatures share one object, since a run can have very many failures.
    signatures: dict[Signature, Signature] = {}
    while rows := await failures.batch(tx, run, numbers, after, _BATCH):
        yield await to_thread.run_sync(_classified, rows, regression_tests, signatures)
        after = (rows[-1].outcome, rows[-1].number)


@functools.cache
def _scores_adapter() -> TypeAdapter[list[Score]]:
    return TypeAdapter(list[Score])


def _classified(
    rows: list[failures.FailureRecord], regression_tests: set[int], signatures: dict[Signature, Signature]
) -> list[FailedTrial]:
    trials = []
    for row in rows:
        scores = _scores_adapter().validate_json(row.scores)
        # A correction of the whole trial gives its own cause.
        corrected = any(score.grader == CORRECTION for score in scores)
        signature, reason = classes.classify(
            scores,
            Fault.model_validate_json(row.fault) if row.fault else None,
            incomplete=None if corrected else row.incomplete,
            last_tool=row.last_tool,
        )
        trials.append(
            FailedTrial(
                number=row.number,
                variant=row.variant,
                test_id=row.test_id,
                test=row.test,
                outcome=OUTCOMES[row.outcome],
                transcript_id=row.transcript_id,
                reused=bool(row.reused),
                signature=signatures.setdefault(signature, signature),
                severity=classes.severity(signature.failure_class, regression=row.test_id in regression_tests),
                reason=clip(reason, _REASON_CHARS),
            )
        )
    return trials


async def prevalences(
    tx: Tx, run: Run, numbers: Sequence[int], trials: Sequence[FailedTrial]
) -> dict[Signature, Prevalence]:
    """The prevalence of each signature that both failures and passes have. `trials` is what `read` gave."""
    failed = [(trial.test_id, [trial.signature]) for trial in trials if trial.outcome == "failed"]
    if not failed:
        return {}
    passed = await failures.passed_numbers(tx, run, numbers)
    sample = random.Random(0).sample(passed, min(len(passed), MAX_PASSES))
    in_passes = await to_thread.run_sync(_shares_of_passes, await failures.passes(tx, run, sample))
    if not in_passes:
        return {}
    in_failures = await to_thread.run_sync(classes.shares, failed)
    return {key: Prevalence(in_failures[key], in_passes[key]) for key in in_failures.keys() & in_passes.keys()}


def _shares_of_passes(rows: list[failures.PassRecord]) -> dict[Signature, float]:
    trials = []
    for row in rows:
        scores = _scores_adapter().validate_json(row.scores)
        signatures = classes.signatures_of_pass(scores, incomplete=row.incomplete, last_tool=row.last_tool)
        trials.append((row.test_id, signatures))
    return classes.shares(trials)


def cluster(
    trials: Sequence[FailedTrial], prevalence: Mapping[Signature, Prevalence] | None = None
) -> list[FailureCluster]:
    """Group failures by signature, and rank the groups by how much more often failures have it than passes do.

    Size counts tests, so that one's repetitions do not make a trend.
    """
    groups: dict[Signature, list[FailedTrial]] = {}
    for trial in trials:
        groups.setdefault(trial.signature, []).append(trial)
    clusters = [
        FailureCluster(
            signature=signature,
            failures=_one_of_each_test_first(group),
            tests=len({trial.test_id for trial in group}),
            severity=min((trial.severity for trial in group), key=SEVERITIES.index),
            prevalence=prevalence.get(signature) if prevalence else None,
        )
        for signature, group in groups.items()
    ]
    return sorted(clusters, key=_rank)


def _one_of_each_test_first(trials: list[FailedTrial]) -> list[FailedTrial]:
    occurrences: Counter[int] = Counter()
    numbered = []
    for trial in trials:
        occurrences[trial.test_id] += 1
        numbered.append((occurrences[trial.test_id], trial))
    return [trial for _, trial in sorted(numbered, key=lambda pair: pair[0])]


def _rank(cluster: FailureCluster) -> tuple[float, int, int, str]:
    return (-cluster.excess_tests, SEVERITIES.index(cluster.severity), -len(cluster.failures), cluster.signature.id)


def in_cluster(trials: Sequence[FailedTrial], cluster_id: str) -> list[FailedTrial]:
    """The failures in one cluster. It refuses an id that none of them has."""
    if members := [item for item in trials if item.signature.id == cluster_id]:
        return members
    known = dict.fromkeys(item.signature.id for item in trials)
    raise Refusal(f"cluster: these failures have no cluster {quote(cluster_id)}. {suggest(cluster_id, known)}")


async def mark_recurring(tx: Tx, run: Run, clusters: Sequence[FailureCluster]) -> int:
    """Look for each cluster in the same agent's earlier runs, and return how many of those runs there are."""
    variants = await runs.variants(tx, run)
    sought: _ClustersByAgent = {}
    for item in clusters:
        for number in {trial.variant for trial in item.failures}:
            sought[variants[number].agent_id, item.signature] = item
    earlier_runs = await past_results.recent_runs(tx, {agent_id for agent_id, _ in sought}, EARLIER_RUNS, before=run)
    positions = await failures.positions(tx, run) if earlier_runs else {}
    for ref, _ in earlier_runs:
        sought = {key: item for key, item in sought.items() if item.last_seen is None}
        if not sought:
            break
        await _look_in(tx, run, earlier=await runs.get(tx, ref), sought=sought, positions=positions)
    return len(earlier_runs)


async def _look_in(tx: Tx, run: Run, earlier: Run, sought: _ClustersByAgent, positions: dict[int, int]) -> None:
    """Set `last_seen` on the clusters that an earlier run had too. `positions` has those of `run`'s tests, by id."""
    variants = await runs.variants(tx, earlier)
    agent_ids = {agent_id for agent_id, _ in sought}
    numbers = []
    for number, variant in enumerate(variants):
        # A stored baseline is a copy of what some other run did.
        is_stored_baseline = earlier.settings.is_baseline(number) and not earlier.calls(number)
        if variant.agent_id in agent_ids and not is_stored_baseline:
            numbers.append(number)
    any_imported = any(variants[number].spec is None for number in numbers)

    async for batch in _scan(tx, earlier, numbers, regression_tests=set()):
        recurrences = []
        for trial in batch:
            item = sought.get((variants[trial.variant].agent_id, trial.signature))
            if item and item.last_seen is None:
                recurrences.append((trial, item))
        # A transcript that this run took over from that one is the same failure, and not a second.
        in_both = [trial for trial, _ in recurrences if trial.test_id in positions]
        places = [(trial.transcript_id, positions[trial.test_id]) for trial in in_both]
        copies = await failures.copies(tx, run, places, by_content=any_imported)
        for trial, item in recurrences:
            if trial.transcript_id not in copies:
                item.last_seen = earlier.ref
        if all(item.last_seen for item in sought.values()):
            return


async def evidence(tx: Tx, trials: Sequence[FailedTrial]) -> dict[int, Evidence]:
    """How much each failure's transcript shows, by transcript id."""
    by_transcript: dict[int, Evidence] = {}
    for transcript_ids in batches([trial.transcript_id for trial in trials]):
        by_transcript |= await failures.evidence(tx, transcript_ids)
    return by_transcript


async def contrasts(tx: Tx, run: Run, trials: Sequence[FailedTrial]) -> dict[int, PassingComparison]:
    """Compare each failed trial with a passing one of its test, if there is one. The keys are trial numbers.

    It reads two transcripts for each, so give it only the failures that will be shown.
    """
    failed = [trial for trial in trials if trial.outcome == "failed"]
    passing = await failures.passing(tx, run, [trial.number for trial in failed]) if failed else {}
    comparisons = {}
    for trial in failed:
        passed = passing.get(trial.number)
        if not passed:
            continue
        bodies = await failures.bodies(tx, [trial.transcript_id, passed.transcript_id])
        divergence = await to_thread.run_sync(_divergence, bodies[trial.transcript_id], bodies[passed.transcript_id])
        if divergence:
            passing_id = trial_id(passed.run, passed.number)
            comparisons[trial.number] = PassingComparison(passing_id, passed.graded_alike, divergence)
    return comparisons


def _divergence(failed_json: str, passed_json: str) -> Divergence | None:
    failed = Transcript.model_validate_json(failed_json)
    passed = Transcript.model_validate_json(passed_json)
    return None if failed.verdict_only or passed.verdict_only else first_divergence(failed, passed)
