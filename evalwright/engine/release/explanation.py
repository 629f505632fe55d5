"""Why a comparison came out as it did: how the two sides' outputs differ, and which regressions are only of format."""

import random
from collections.abc import Sequence

from anyio import to_thread

from evalwright.analysis.explanations import output_shifts
from evalwright.analysis.explanations.output_shifts import PairedOutputs
from evalwright.analysis.explanations.outputs import Output
from evalwright.analysis.release.comparison import counterpart
from evalwright.analysis.variant_results import TestResults, VariantResults
from evalwright.core.transcript import Transcript
from evalwright.engine.release.compare import ComparedSides
from evalwright.engine.release.format_regressions import Pair, count_format_regressions
from evalwright.host.project import Project
from evalwright.storage.queries import failures
from evalwright.storage.sqlite.transactions import Tx

# These bound the transcripts that are read, so that a large run takes no longer than a modest one.
MAX_TESTS = 1_000
MAX_TRIALS = 2_000
"""For each side."""
MAX_REPETITIONS = 5
MAX_CHARS = 64 * 2**20
_BATCH_TESTS = 25


async def explain(tx: Tx, project: Project, sides: ComparedSides, *, by_pass_rate: bool) -> list[str]:
    """Short sentences on what changed in the outputs. No model is called, and no held-out output is quoted.

    Regressions are graded again only `by_pass_rate`, since those of another measure need not have failed.
    """
    pairs = await to_thread.run_sync(_in_random_order, sides.baseline.results, sides.candidate.results)
    outputs = await _read_outputs(tx, pairs[:MAX_TESTS])
    sentences = await to_thread.run_sync(output_shifts.describe, outputs)
    if sentences and len(outputs) < len(pairs):
        sentences.append(f"Those figures are from a random {len(outputs):,} of the {len(pairs):,} tests.")
    if sentences and any(bias.cause != "one_sided_review" for bias in sides.selection.biases):
        sentences.append("These tests are not a random sample, so an unchanged agent could differ in this way too.")
    if not by_pass_rate:
        return sentences
    regressions = await count_format_regressions(tx, project, sides.candidate.run, pairs)
    # That no regression is one of format is worth saying only if the outputs did change.
    if regressions.only_format or (regressions.checked and sentences):
        sentences.append(regressions.sentence())
    return sentences


def _in_random_order(baseline: VariantResults, candidate: VariantResults) -> list[Pair]:
    """The tests that both sides answered, shuffled the same way each time, so that any first part is a fair sample."""
    pairs = []
    for row in candidate.values():
        other = counterpart(baseline, row)
        if other and _transcript_ids(other) and _transcript_ids(row):
            pairs.append((other, row))
    random.Random(0).shuffle(pairs)
    return pairs


def _transcript_ids(row: TestResults) -> list[int]:
    """The transcripts that show what the agent did. An errored trial may show only an outage."""
    finished = (trial for trial in row.trials if trial.outcome not in ("errored", "pending"))
    return [trial.transcript_id for trial in finished if trial.transcript_id is not None]


async def _read_outputs(tx: Tx, pairs: Sequence[Pair]) -> list[PairedOutputs]:
    """The outputs of these tests, or of as many of the first as `MAX_CHARS` allows."""
    repetitions = min(MAX_REPETITIONS, MAX_TRIALS // max(1, len(pairs)))
    tests = []
    chars_read = 0
    for start in range(0, len(pairs), _BATCH_TESTS):
        batch = pairs[start : start + _BATCH_TESTS]
        ids = [number for pair in batch for row in pair for number in _transcript_ids(row)[:repetitions]]
        bodies = await failures.bodies(tx, ids)
        tests += await to_thread.run_sync(_paired_outputs, batch, bodies)
        chars_read += sum(map(len, bodies.values()))
        if chars_read > MAX_CHARS:
            break
    return tests


def _paired_outputs(pairs: Sequence[Pair], bodies: dict[int, str]) -> list[PairedOutputs]:
    """The outputs of these tests. `bodies` has the transcripts that were read, by id."""

    def outputs_of(row: TestResults) -> list[Output]:
        read = [Transcript.model_validate_json(bodies[number]) for number in _transcript_ids(row) if number in bodies]
        return [Output.of(transcript) for transcript in read if not transcript.verdict_only]

    return [PairedOutputs(new.unit, new.holdout, outputs_of(old), outputs_of(new)) for old, new in pairs]
