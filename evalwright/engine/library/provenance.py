"""Reading how the sides of a comparison were chosen."""

from collections.abc import Set

from anyio import to_thread

from evalwright.analysis.measures import Measure
from evalwright.analysis.release.selection import Origin, Selection, SourcedResults, find_biases, gains_from_corrections
from evalwright.core.monitors import UNASSIGNED
from evalwright.engine.library import measures
from evalwright.engine.library.measures import RunVariant
from evalwright.storage import runs
from evalwright.storage.queries import provenance, scores, variant_results
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx


async def selection_of(tx: Tx, baseline: RunVariant, candidate: RunVariant) -> Selection:
    """How two sides were chosen."""
    shared = baseline.results.keys() & candidate.results.keys()
    old = await sourced(tx, baseline, shared)
    new = await sourced(tx, candidate, shared)
    biases = await to_thread.run_sync(find_biases, old, new)
    return Selection(biases, await _tries(tx, baseline, candidate))


async def sourced(tx: Tx, side: RunVariant, shared: Set[int]) -> SourcedResults:
    """A side's results, and where they came from. `shared` has the ids of the tests that every side has."""
    origins = []
    for run, number in await _origins(tx, side):
        is_side = (run.id, number) == (side.run.id, side.number)
        results = side.results if is_side else await variant_results.load(tx, run, number)
        origins.append(await _origin(tx, RunVariant(run, number, results), shared))
    is_recorded = (await runs.variants(tx, side.run))[side.number].is_recorded
    promoted = await provenance.promoted_trials(tx, side.run, side.number) if is_recorded else []
    uncorrected = await provenance.uncorrected_outcomes(tx, side.run, side.number)
    corrected_scores = await _corrected_scores(tx, side) if uncorrected else {}
    return SourcedResults(side.results, origins, uncorrected, frozenset(promoted), corrected_scores)


async def _origin(tx: Tx, variant: RunVariant, shared: Set[int]) -> Origin:
    """The variant as an origin, with its scores if tests could have been chosen by them."""
    run = variant.run
    origin = Origin(run.id, variant.results, run.settings.is_in_random_order, is_imported=run.type == "import")
    if variant.results.keys() <= shared:
        return origin
    measured = await measures.measure(tx, [variant])
    return origin._replace(results=measured.results[0], scores=list(measured.scores.values()))


async def _corrected_scores(tx: Tx, side: RunVariant) -> dict[Measure, dict[int, float]]:
    """What corrections did to each of a side's scores, and to those of the graders that only pass and fail."""
    measured = await measures.measure(tx, [side])
    uncorrected = await scores.with_scores(tx, *side, graders=None, corrected=False)
    corrected = await scores.with_scores(tx, *side, graders=None)
    found = [measured.find(name) for name in dict.fromkeys([*measured.scores, *measured.graders])]
    return await to_thread.run_sync(
        lambda: {score: gains_from_corrections(score, uncorrected, corrected) for score in found}
    )


async def _origins(tx: Tx, side: RunVariant) -> list[tuple[Run, int]]:
    """The runs that made a side's transcripts, or that were to make them. The oldest comes first."""
    run = side.run
    if not run.calls(side.number):
        return await provenance.origins(tx, run, side.number)
    earlier = await provenance.origins(tx, run, side.number) if run.settings.reuse else []
    return [*(origin for origin in earlier if origin[0].id != run.id), (run, side.number)]


async def _tries(tx: Tx, baseline: RunVariant, candidate: RunVariant) -> int:
    """How many candidates were tried on the baseline's transcripts."""
    origins = await _origins(tx, baseline)
    # A stopping rule ends a run as soon as one try is decided, so its p would never survive a correction.
    if not origins or candidate.run.settings.stopping:
        return 1
    source, number = origins[0]
    is_dedicated_baseline = source.settings.is_baseline(number)
    candidate_origins = await _origins(tx, candidate)
    is_later = any(run.id > source.id for run, _ in candidate_origins)
    if not is_later and not is_dedicated_baseline:
        is_same_run = any(run.id == source.id for run, _ in candidate_origins)
        return await _rivals(tx, source) if is_same_run else 1
    old = (await runs.variants(tx, source))[number]
    new = (await runs.variants(tx, candidate.run))[candidate.number]
    return max(1, await provenance.count_tries(tx, source, old, new, any_later_run=not is_dedicated_baseline))


async def _rivals(tx: Tx, run: Run) -> int:
    """How many of a run's candidates could have been picked to set against one of the others."""
    variants = await runs.variants(tx, run)
    candidates = run.settings.candidate_numbers(len(variants))
    if run.settings.monitor:
        candidates = [number for number in candidates if variants[number].name != UNASSIGNED]
    return max(1, len(candidates) - 1)
