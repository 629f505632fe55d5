"""Warnings about a comparison: what weakens either side, and what makes it unfair to compare the two."""

from collections.abc import Iterator
from itertools import chain

from evalwright.analysis.release.fairness import describe_tests, second_chances, uneven_incomplete
from evalwright.analysis.release.selection_words import bias_warnings
from evalwright.core.errors import some
from evalwright.core.monitors import GAPS_IN_A_WINDOW
from evalwright.core.notices import Notice
from evalwright.core.text import clip, count
from evalwright.engine.library import undeclared_sources
from evalwright.engine.release.compare import ComparedSides, Side
from evalwright.engine.release.pooled_windows import changed_split
from evalwright.engine.release.routing_warnings import routing_differences, routing_doubts
from evalwright.storage.queries import evidence
from evalwright.storage.sqlite.transactions import Tx

_SETTINGS_THAT_SHOULD_AGREE = ("timeout_s", "max_steps", "reads", "corrections", "group_weights")
_MODEL_LIST_CHARS = 200


async def doubts(tx: Tx, side: Side, role: str) -> list[str]:
    """Notices of what weakens one side's results, whatever they are compared with. `role` names the side in them."""
    late_corrections = 0
    for part in side.parts:
        if part.run.settings.corrections != "none":
            late_corrections += await evidence.corrected_since(tx, part.run, part.number)
    return list(_doubts(side, role, late_corrections))


def _doubts(side: Side, role: str, late_corrections: int) -> Iterator[Notice]:
    run = side.run
    totals = side.totals
    pending = totals.count("pending")
    if pending and not side.settled:
        state = f"still {run.status}" if run.active else run.status
        yield Notice("run_unfinished", f"The {role}'s run is {state}, with {count(pending, 'trial')} pending.")
    yield from _gaps_in_windows(side)
    if ungraded := totals.count("ungraded"):
        yield Notice("ungraded_trials", f"The {role} has {count(ungraded, 'ungraded trial')}.")
    if pending and side.settled:
        yield Notice(
            "stopped_early",
            f"The {role}'s run stopped early, so its counts, costs and latencies leave out {pending:,} trials.",
        )
    if run.settings.graders_replaced:
        yield Notice("graders_replaced", f"The {role} was graded by graders given for that run, not by the tests' own.")
    if run.settings.skipped:
        yield Notice("judges_skipped", f"The {role}'s run skipped the graders {some(run.settings.skipped)}.")
    if by_model := totals.corrected.get("model"):
        yield Notice(
            "model_corrections", f"A model's corrections were applied to {count(by_model, 'trial')} of the {role}."
        )
    if late_corrections:
        trials = count(late_corrections, "trial")
        yield Notice(
            "later_corrections",
            f"Later corrections to {trials} of the {role} are not counted here. Call rescore to apply them.",
        )
    if totals.with_reused_calls:
        yield Notice(
            "reused_calls",
            (
                f"{count(totals.with_reused_calls, 'trial')} of the {role} reused recorded model calls. A reused call "
                "cannot show how much the model's answers vary or whether it has changed, and these trials have no "
                "latency."
            ),
        )
    yield from second_chances(totals, role)
    yield from routing_doubts(totals, run.ref, f"the {role}")
    if totals.diverged:
        yield Notice(
            "replays_diverged", f"{count(totals.diverged, 'replay')} of the {role} diverged from the recording."
        )


def _gaps_in_windows(side: Side) -> Iterator[Notice]:
    """One notice for each kind of gap, however many windows have it."""
    for code in (*GAPS_IN_A_WINDOW, "daily_budget"):
        # A resume may since have scored what the budget left.
        parts = [part for part in side.parts if code != "daily_budget" or part.totals.count("pending")]
        found = [(part.run, warning) for part in parts for warning in part.run.warnings if warning.code == code]
        if not side.windows:
            yield from (warning for _, warning in found)
        elif found:
            run, warning = found[-1]
            windows = count(len({run.id for run, _ in found}), "window")
            yield Notice(code, f"{windows} had a warning like this of {run.ref}. {warning}")


def unfairness(sides: ComparedSides) -> list[Notice]:
    """Notices of what differs between the sides, other than the change that is being tested."""
    in_tests = _differences_in_tests(sides) if sides.paired else _doubts_about_samples(sides)
    return [*bias_warnings(sides.selection.biases), *in_tests, *_differences_in_setup(sides.baseline, sides.candidate)]


def _differences_in_tests(sides: ComparedSides) -> Iterator[Notice]:
    discrepancies = sides.discrepancies
    if discrepancies.new_grading:
        yield Notice(
            "grading_differs",
            f"The graders or expected values of {describe_tests(discrepancies.new_grading)} differ between the "
            "runs, so a change may come from the grading and not from the agent. Call rescore with a baseline to "
            "grade both alike.",
        )
    if names := sides.one_sided_graders:
        yield Notice(
            "pairwise_uneven",
            f"Only one side had to pass the pairwise grader {some(names)}, so a comparison's pass rates leave it out.",
        )
    if discrepancies.new_input:
        yield Notice(
            "input_changed",
            f"Tests are left out because their input changed: {describe_tests(discrepancies.new_input)}.",
        )
    if discrepancies.dropped or sides.left_behind:
        tests = describe_tests(discrepancies.dropped) if discrepancies.dropped else count(sides.left_behind, "test")
        yield Notice("tests_dropped", f"Tests are left out because the candidate dropped them: {tests}.")
    if discrepancies.added:
        yield Notice(
            "tests_added",
            f"Tests are left out because the baseline lacks them: {describe_tests(discrepancies.added)}.",
        )
    if discrepancies.shared_trials:
        yield Notice(
            "shared_transcripts",
            (
                "The baseline and the candidate have the same transcripts in "
                f"{count(discrepancies.shared_trials, 'trial')}, because those were reused or rescored. Such "
                "trials cannot show a change in the agent, or how much its answers vary."
            ),
        )


def _doubts_about_samples(sides: ComparedSides) -> Iterator[Notice]:
    yield Notice(
        "unpaired",
        "The two runs answered different inputs. A difference can be credited to the agents only if the "
        "inputs were assigned at random and graded alike.",
    )
    yield from changed_split(sides)
    both = (sides.baseline, sides.candidate)
    # The traces of a window have no expected values, so they are graded alike unless the graders were edited.
    are_windows = all(side.run.settings.monitor for side in both)
    if are_windows and len({row.grading for side in both for row in side.results.values()}) > 1:
        yield Notice(
            "grading_differs",
            "These windows were not all graded alike, so a difference in their scores may come from the graders.",
        )
    if shared := sides.shared_tests:
        yield Notice(
            "could_pair",
            (
                f"Both sides answered {count(shared, 'test')} with the same input. A paired comparison could detect "
                "smaller changes in those."
            ),
        )


def _differences_in_setup(baseline: Side, candidate: Side) -> Iterator[Notice]:
    undeclared = (undeclared_sources.warnings_about(side.variant, side.run) for side in (baseline, candidate))
    yield from dict.fromkeys(chain.from_iterable(undeclared))
    yield from uneven_incomplete({"the baseline": baseline.totals, "the candidate": candidate.totals})
    yield from routing_differences({"the baseline": baseline.totals, "the candidate": candidate.totals})
    old_models = baseline.totals.models
    new_models = candidate.totals.models
    if old_models and new_models and set(old_models) != set(new_models):
        is_same_in_specs = baseline.requested_model == candidate.requested_model
        unasked = ", though the specs do not differ in model" if is_same_in_specs else ""
        before = clip(some(old_models), _MODEL_LIST_CHARS)
        after = clip(some(new_models), _MODEL_LIST_CHARS)
        yield Notice("model_differs", f"The provider reported a different model{unasked}: {before}, then {after}.")
    old_place = baseline.run.settings.runs_on or "no backend"
    new_place = candidate.run.settings.runs_on or "no backend"
    if old_place != new_place:
        yield Notice("backend_differs", f"The runs differ in where they ran: {old_place}, then {new_place}.")
    for name in _SETTINGS_THAT_SHOULD_AGREE:
        old = getattr(baseline.run.settings, name)
        new = getattr(candidate.run.settings, name)
        if old != new:
            yield Notice("settings_differ", f"The runs differ in {name}: {old}, then {new}.")
