"""The warnings that comparisons and gates share: reasons not to take a verdict at face value."""

from anyio import to_thread

from evalwright.core.errors import some
from evalwright.engine.release.compare import ComparedSides, Side
from evalwright.engine.release.compare_warnings import doubts, unfairness
from evalwright.storage.queries import definition_lists
from evalwright.storage.queries.definition_lists import DefinitionFilter
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.run.judge_summary import judge_views


async def unchecked_judges(tx: Tx, side: Side) -> list[str]:
    """The names of a side's judges that are not calibrated against people's labels."""
    views = await judge_views(tx, side.run, side.number)
    calibrated = {view.grader for view in views if view.status == "calibrated"}
    return [name for name in side.run.settings.judges if name not in calibrated]


async def linked_tests_left_out(tx: Tx, side: Side) -> list[str]:
    """A gate's warning, if its run chose its tests and so left out some that are linked to the agent."""
    if side.run.settings.test_choice not in ("suites", "picked"):
        return []
    linked = await definition_lists.version_ids(tx, DefinitionFilter.all_tests(agent_id=side.variant.agent_id))
    left_out = len(linked.keys() - side.results.keys())
    if not left_out:
        return []
    return [f"The run left out {left_out:,} of the {len(linked):,} tests that are linked to {side.variant.agent_name}."]


async def cautions(tx: Tx, candidate: Side, match: ComparedSides | None, judges: list[str]) -> list[str]:
    """The doubts about each side, about comparing them, and about the uncalibrated `judges`."""
    warnings = await doubts(tx, candidate, "candidate")
    if match:
        warnings += await to_thread.run_sync(unfairness, match)
        warnings += await doubts(tx, match.baseline, "baseline")
    if judges:
        warnings.append(
            f"The judge {some(judges)} is not calibrated against people's labels, so nobody knows how often it is "
            "wrong. Use calibrate_judge to measure that."
        )
    # Both sides may be variants of one run.
    return list(dict.fromkeys(warnings))
