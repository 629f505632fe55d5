"""Turning a run's trials into members of a suite."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from evalwright.analysis.review import verdicts
from evalwright.core.cases import SuiteSpec, TestSpec
from evalwright.core.corrections import Correction
from evalwright.core.errors import located, some
from evalwright.core.notices import Notice
from evalwright.core.settings import Settings
from evalwright.core.spec import check_name
from evalwright.engine.library.fixtures import as_recording
from evalwright.engine.library.tests import TestSaver, batches, ensure_suite
from evalwright.storage import definitions, links, transcripts
from evalwright.storage.definitions import Change, Draft, Version
from evalwright.storage.queries import definition_lists
from evalwright.storage.queries.definition_lists import DefinitionFilter
from evalwright.storage.review import corrections
from evalwright.storage.review.corrections import CorrectionKeys
from evalwright.storage.sqlite.transactions import Tx
from evalwright.storage.trials import TrialRow

MODEL_LABELLED = "model-labelled"


@dataclass
class Promoted:
    """What a promotion did to the suite's tests."""

    counts: Counter[Change] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)


async def regression_suite(tx: Tx, selector: str) -> Version:
    """Find a suite, or create it as a regression suite. One that exists keeps its type."""
    with located("suite"):
        if not await definitions.find(tx, "suite", check_name(selector)):
            await definitions.save(tx, "suite", [Draft(selector, SuiteSpec(type="regression").stored())])
    return await ensure_suite(tx, selector)


async def add_tests(tx: Tx, suite: Version, chosen: list[TrialRow]) -> Promoted:
    """Add the trials' own tests to the suite, unless it has one that asks the same and grades it alike."""
    promoted = Promoted()
    member_hashes = await _member_hashes(tx, suite)
    test_names = list(dict.fromkeys(trial.test for trial in chosen))
    archived = []
    for names in batches(test_names):
        tests = await definitions.by_names(tx, "test", names)
        for test in tests.values():
            if test.archived:
                archived.append(test.name)
            elif test.hash in member_hashes:
                promoted.counts["unchanged"] += 1
            else:
                promoted.counts["created"] += 1
                await links.add(tx, suite.id, [test.id])
                member_hashes.add(test.hash)
    if archived:
        promoted.warnings.append(Notice("archived_left_out", f"Archived tests were left out: {some(archived)}."))
    return promoted


async def _member_hashes(tx: Tx, suite: Version) -> set[str]:
    members = await definition_lists.version_ids(tx, DefinitionFilter.all_tests(suite_id=suite.id))
    hashes: set[str] = set()
    for version_ids in batches(list(members.values())):
        hashes.update(test.hash for test in await definitions.by_version_ids(tx, version_ids))
    return hashes


async def add_corrected(tx: Tx, saver: TestSaver, suite: Version, chosen: list[TrialRow]) -> Promoted:
    """Save a new test for each trial's test, with the trial as its recording and what corrections say it should get.

    Of several trials of one test only the last is taken, since two copies would count the question twice.
    """
    last_trials = {trial.test: trial for trial in chosen}
    labelled_by_model = []
    with_unread_expected = []
    for trial in last_trials.values():
        assert trial.transcript_id is not None
        [old] = await definitions.by_version_ids(tx, [trial.version_id])
        await saver.freezer.fixture_store.check_same_attachments(old)
        transcript = await transcripts.get(tx, trial.transcript_id)
        [of_test] = await corrections.for_trials(tx, [(CorrectionKeys.of(old), trial.transcript_id)])
        # What a test should get holds for every trial of it, whichever one it was said of.
        guidance = _with_expectations(of_test)

        name = old.name if old.name.startswith(f"{suite.name}/") else check_name(f"{suite.name}/{old.name}")
        spec = old.spec | {"name": name, "recording": as_recording(transcript)}
        if "workspace" in spec:
            # Its writes land in a fresh copy, and its graders need them to happen.
            spec["replay"] = False
        if any(correction.source == "model" for correction in guidance):
            spec["tags"] = list(dict.fromkeys([*spec.get("tags", ()), MODEL_LABELLED]))
            labelled_by_model.append(name)
        test = TestSpec.parse(spec | _expected_fields(spec, guidance))
        [(saved, _)] = await saver.save([(f"test {name!r}", test)])

        grading = await saver.freezer.freeze(test)
        reads_expected = any(grader.compares_with_expected() for _, grader in grading.graders)
        if not reads_expected and any(correction.should_say is not None for correction in guidance):
            with_unread_expected.append(name)
        [new] = await definitions.by_version_ids(tx, [saved.version_id])
        await corrections.share_with_promoted(tx, CorrectionKeys.of(old), CorrectionKeys.of(new), trial.transcript_id)

    promoted = Promoted(saver.counts)
    if labelled_by_model:
        tests = some(labelled_by_model)
        text = f"The expected results of {tests} came from a model, so those tests are tagged {MODEL_LABELLED}."
        promoted.warnings.append(Notice("model_labelled", text))
    if with_unread_expected:
        text = f"should_say became expected, but no grader reads that in {some(with_unread_expected)}. Add one."
        promoted.warnings.append(Notice("expected_unread", text))
    return promoted


def _with_expectations(of_test: list[Correction]) -> list[Correction]:
    """Of a test's corrections in force, those that say what should happen: people's, or else a model's."""
    by_output: dict[str | int, list[Correction]] = {}
    for correction in of_test:
        by_output.setdefault(correction.fingerprint or correction.transcript_id, []).append(correction)
    counted = []
    for on_output in by_output.values():
        counted += verdicts.counted(on_output, Settings())
    guidance = [item for item in counted if item.should_say is not None or item.should_call or item.must_not_call]
    by_people = [item for item in guidance if item.source == "human"]
    return by_people or guidance


def _expected_fields(spec: dict[str, Any], guidance: list[Correction]) -> dict[str, Any]:
    """The `expected` and `graders` that corrections give a test. The weightiest counts, and of equals the latest."""
    changes: dict[str, Any] = {}
    graders = spec.get("graders", [])
    for correction in sorted(guidance, key=lambda item: (item.weight, item.id)):
        if correction.should_say is not None:
            changes["expected"] = correction.should_say
        if correction.should_call or correction.must_not_call:
            changes["graders"] = _with_tool_expectations(graders, correction)
    old_expected = spec.get("expected")
    if "expected" in changes and not isinstance(old_expected, str | None):
        # Graders that took a list or an object from expected must go on getting it.
        changes["graders"] = [
            {"calls": old_expected} | grader if _grades_calls(grader) else grader
            for grader in changes.get("graders", graders)
        ]
    return changes


def _with_tool_expectations(graders: list[dict[str, Any]], correction: Correction) -> list[dict[str, Any]]:
    """The graders, and one more for the calls that a correction asks for and bans."""
    kept = []
    for grader in graders:
        # A ban adds to what the test requires. Only a new list of calls takes the place of the old one.
        if not (correction.should_call and _grades_calls(grader)):
            kept.append(grader)
        elif any(rule in grader for rule in ("forbidden", "counts", "order")):
            without_match = {key: value for key, value in grader.items() if key != "match"}
            kept.append(without_match | {"calls": []})
    added = {
        "type": "tool_calls",
        "calls": correction.should_call,
        "forbidden": correction.must_not_call,
        "subset": True,
    }
    return [*kept, added]


def _grades_calls(grader: dict[str, Any]) -> bool:
    return grader.get("type") == "tool_calls"
