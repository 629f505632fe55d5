"""Whether a candidate broke any test that its baseline passed."""

from anyio import to_thread

from evalwright.analysis.release.fairness import describe_tests
from evalwright.analysis.release.regressions.check import Regressions
from evalwright.analysis.release.regressions.results import find_regressions
from evalwright.core.text import count
from evalwright.engine.library.measures import Measured
from evalwright.engine.release.compare import ComparedSides
from evalwright.storage.queries import reruns
from evalwright.storage.sqlite.transactions import Tx


async def read_regressions(tx: Tx, sides: ComparedSides, measured: Measured | None) -> Regressions:
    """What became of each test that flipped. `measured` is needed only under a pairwise judge.

    A run's reruns count only against its own baseline. A test that the sides graded differently is left out.
    """
    if not sides.paired:
        return Regressions([], is_confirmed=False)
    run = sides.candidate.run
    is_own_baseline = sides.baseline.run.id == run.id and run.settings.is_baseline(sides.baseline.number)
    made = await reruns.load(tx, run, sides.candidate.number) if is_own_baseline else None
    baseline, candidate = measured.results if measured else (sides.baseline.results, sides.candidate.results)
    results = await to_thread.run_sync(find_regressions, baseline, candidate, made)
    graded_alike = candidate.keys() - {row.id for row in sides.discrepancies.new_grading}
    return Regressions(results, is_confirmed=made is not None).only(graded_alike)


def missing_evidence(sides: ComparedSides) -> str:
    """What could hide a test that broke, or "" if nothing could."""
    discrepancies = sides.discrepancies
    remedy = "call start_run with baseline and confirm, so that both have the same tests and graders"
    if discrepancies.new_grading:
        return (
            f"the baseline and the candidate were graded differently on {describe_tests(discrepancies.new_grading)}; "
            f"{remedy}"
        )
    if discrepancies.dropped:
        return f"the candidate dropped the baseline's {describe_tests(discrepancies.dropped)}; {remedy}"
    unscored = sum(row.count("pending") + row.count("ungraded") for row in sides.candidate.results.values())
    return f"there is no verdict for {count(unscored, 'trial')}" if unscored else ""
