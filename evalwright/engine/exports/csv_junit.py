"""A run as CSV or JUnit XML, and a suite as CSV or JSON Lines."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TextIO

from evalwright.core.figures import figure
from evalwright.core.jsontext import dumps
from evalwright.core.runs import ScoreStats
from evalwright.core.scores import OUTCOMES, Outcome, weighted_score
from evalwright.core.transcript import Transcript
from evalwright.engine.exports import reader
from evalwright.engine.exports.reader import ExportedTrial, ExportScope
from evalwright.engine.exports.scores import mean_scores, trial_scores
from evalwright.formats import junit
from evalwright.formats.spreadsheet_rows import cell, write_rows
from evalwright.storage.definitions import Version
from evalwright.storage.queries import variant_results
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

_MAX_GRADER_COLUMNS = 200
_MAX_SCORE_COLUMNS = 200
_TRIAL_COLUMNS = ("trial_id", "test", "variant", "repetition", "outcome", "reason", "score", "input", "expected")
_TRANSCRIPT_COLUMNS = ("output", "tool_calls", "latency_ms", "cost_usd", "prompt_tokens", "completion_tokens")


class _ExtraCase(NamedTuple):
    """A JUnit case that stands for something other than one trial."""

    name: str
    outcome: Outcome
    reason: str


async def write_csv(tx: Tx, scope: ExportScope, file: TextIO) -> int:
    """Write a row for each trial, with a column for each grader and score, and return how many trials were written."""
    all_graders = await variant_results.grader_names(tx, scope.run)
    graders = all_graders[:_MAX_GRADER_COLUMNS]
    grader_columns = [f"grader:{name}" for name in graders]
    values = await trial_scores(tx, scope)
    all_scores = dict.fromkeys(name for of_trial in values.values() for name in of_trial)
    scores = list(all_scores)[:_MAX_SCORE_COLUMNS]
    score_columns = [f"score:{name}" for name in scores]
    write_rows(file, [[*_TRIAL_COLUMNS, *_TRANSCRIPT_COLUMNS, "tags", *grader_columns, *score_columns]])

    def row(exported: ExportedTrial) -> list[object]:
        of_trial = values.get(exported.trial.number, {})
        return [*_row(exported, graders), *map(of_trial.get, scores)]

    written = 0
    async for page in reader.pages(tx, scope):
        write_rows(file, map(row, page))
        written += len(page)
    return written


def _row(exported: ExportedTrial, graders: list[str]) -> list[object]:
    tags = ", ".join(exported.test.spec.get("tags", ()))
    verdicts = {score.grader: score.verdict for score in exported.scores}
    grader_cells = [verdicts.get(grader) for grader in graders]
    return [*_trial_cells(exported), *_transcript_cells(exported.transcript), tags, *grader_cells]


def _trial_cells(exported: ExportedTrial) -> list[object]:
    trial = exported.trial
    spec = exported.test.spec
    return [
        exported.id,
        trial.test,
        exported.variant.name,
        trial.repetition,
        trial.outcome,
        trial.reason,
        weighted_score(exported.scores),
        spec.get("input", spec.get("messages", spec.get("vars"))),
        spec.get("expected"),
    ]


def _transcript_cells(transcript: Transcript | None) -> list[object]:
    if transcript is None:
        return [None] * len(_TRANSCRIPT_COLUMNS)
    made = transcript.tool_calls
    calls = None if made is None else [{"tool": call.tool, "arguments": call.arguments} for call in made]
    usage = transcript.usage
    return [
        transcript.output,
        calls,
        transcript.latency_ms,
        usage.cost_usd,
        usage.prompt_tokens,
        usage.completion_tokens,
    ]


async def write_junit(tx: Tx, scope: ExportScope, file: TextIO) -> int:
    """Write a test suite for each variant, with a case for each trial, and return how many trials were written."""
    file.write(junit.HEAD + junit.opening("testsuites", name=scope.run.name or scope.run.ref) + "\n")
    written = 0
    for number in scope.numbers:
        written += await _write_test_suite(tx, scope, number, file)
    file.write("</testsuites>\n")
    return written


async def _write_test_suite(tx: Tx, scope: ExportScope, number: int, file: TextIO) -> int:
    name = scope.variants[number].name
    shown: Counter[Outcome] = Counter()
    hidden: Counter[Outcome] = Counter()
    results = await variant_results.load(tx, scope.run, number)
    for test in results.values():
        outcomes = hidden if test.holdout and not scope.holdout else shown
        outcomes.update(trial.outcome for trial in test.trials)
    extra_cases = _extra_cases(scope.run, hidden)
    shown.update(case.outcome for case in extra_cases)

    opening = junit.opening(
        "testsuite",
        name=name,
        tests=shown.total(),
        failures=shown["failed"],
        errors=shown["errored"],
        skipped=shown["ungraded"] + shown["pending"],
    )
    file.write(opening + "\n")
    file.write(junit.properties(dict(_score_properties(await mean_scores(tx, scope, number)))))
    written = 0
    async for page in reader.pages(tx, dataclasses.replace(scope, numbers=[number])):
        file.writelines(_case(exported, repeated=scope.run.settings.repetitions > 1) for exported in page)
        written += len(page)
    file.writelines(junit.case(case.name, name, outcome=case.outcome, reason=case.reason) for case in extra_cases)
    file.write("</testsuite>\n")
    return written


def _score_properties(scores: Mapping[str, ScoreStats]) -> Iterator[tuple[str, str]]:
    for name, stats in scores.items():
        low, high = stats.interval
        yield f"score:{name}", figure(stats.mean)
        yield f"interval:{name}", f"{figure(low)} to {figure(high)}"


def _extra_cases(run: Run, hidden: Counter[Outcome]) -> list[_ExtraCase]:
    """A case for all the held-out trials, and one for an unfinished run, so that neither leaves a report green."""
    cases = []
    if worst := next((outcome for outcome in OUTCOMES if hidden[outcome]), None):
        counts = ", ".join(f"{trials} {outcome}" for outcome, trials in hidden.items())
        cases.append(_ExtraCase("held-out tests", worst, counts))
    if run.status != "completed":
        cases.append(_ExtraCase("the run", "errored", f"it is {run.status}: {run.stop_reason or 'not yet ended'}"))
    return cases


def _case(exported: ExportedTrial, *, repeated: bool) -> str:
    trial = exported.trial
    transcript = exported.transcript
    name = f"{trial.test} [{trial.repetition}]" if repeated else trial.test
    detail = f"{exported.id}\n{trial.reason}\n\n{transcript.output if transcript else ''}"
    seconds = transcript.latency_ms / 1000 if transcript and transcript.latency_ms is not None else None
    return junit.case(
        name, exported.variant.name, outcome=trial.outcome, reason=trial.reason, detail=detail, seconds=seconds
    )


def fits_csv(test: Version) -> bool:
    """Whether a test's input and expected value read back from a cell as they are."""
    values = (test.spec[key] for key in ("input", "expected") if key in test.spec)
    return all(isinstance(value, str) and value and cell(value) == value == value.strip() for value in values)


def write_tests(tests: Sequence[Version], file: TextIO, *, as_csv: bool) -> None:
    """Write tests as CSV, or else as JSON Lines."""
    if as_csv:
        columns = list(dict.fromkeys(key for test in tests for key in test.spec))
        rows = [[test.spec.get(column) for column in columns] for test in tests]
        write_rows(file, [columns, *rows])
    else:
        file.writelines(dumps(test.spec) + "\n" for test in tests)
