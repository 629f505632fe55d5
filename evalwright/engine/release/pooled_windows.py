"""Comparing two samples that each span several windows of live traffic, written as FIRST..LAST/ARM."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evalwright.core.errors import Refusal, located, suggest
from evalwright.core.notices import Notice
from evalwright.core.runs import Totals
from evalwright.core.selectors import WindowRange
from evalwright.core.text import quote
from evalwright.engine.library.provenance import selection_of
from evalwright.engine.release import compare
from evalwright.engine.release.compare import ComparedSides, Side
from evalwright.storage import runs
from evalwright.storage.queries import run_lists
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

_SPLIT_CHANGED_P = 0.001


async def load_sides(tx: Tx, baseline: str | None, candidate: str, *, paired: bool) -> ComparedSides:
    """The sides of a comparison in which at least one selector is a range of windows."""
    if paired or baseline is None:
        raise Refusal("a range of windows is a sample of different inputs, so give baseline and paired=false")
    with located("baseline"):
        old = await _load_side(tx, baseline)
    with located("candidate"):
        new = await _load_side(tx, candidate)
    # The window with the most arms shows how many could have been picked.
    old_windows = {window.run.id: window for window in old.parts}
    pairs = [(old_windows[window.run.id], window) for window in new.parts if window.run.id in old_windows]
    sides = ComparedSides(old, new)
    if pairs:
        arms = [len(await runs.variants(tx, window.run)) for window, _ in pairs]
        old_window, new_window = pairs[arms.index(max(arms))]
        sides = replace(sides, selection=await selection_of(tx, old_window.run_variant, new_window.run_variant))
    return sides


async def _load_side(tx: Tx, selector: str) -> Side:
    wanted = WindowRange.parse(selector)
    if wanted is None:
        return await compare.load_side(tx, selector)
    windows = []
    arms: dict[str, None] = {}
    for run in await _windows_in(tx, wanted):
        variants = await runs.variants(tx, run)
        for number, variant in enumerate(variants):
            arms[variant.name] = None
            if wanted.arm is None or wanted.arm.casefold() == variant.name.casefold():
                windows.append(await compare.read_side(tx, run, variants, number))
    if wanted.arm is None and len(arms) > 1:
        raise Refusal(f"the windows have several arms; name one, as in {selector}/{next(iter(arms))}")
    if not windows:
        name = wanted.arm or ""
        raise Refusal(f"none of the windows has the arm {quote(name)}. {suggest(name, arms, label='Arms')}")
    return _pooled(selector, windows)


async def _windows_in(tx: Tx, wanted: WindowRange) -> list[Run]:
    first = await runs.get(tx, wanted.first)
    last = await runs.get(tx, wanted.last) if wanted.last else None
    for run in filter(None, (first, last)):
        if run.type != "import" or not run.settings.monitor:
            raise Refusal(f"{run.ref} is not a window of live traffic, and only such windows can be pooled")
    assert first.settings.monitor
    if last and last.settings.monitor != first.settings.monitor:
        raise Refusal(f"{first.ref} and {last.ref} are windows of different rules")
    if last and last.id < first.id:
        raise Refusal(f"{last.ref} is older than {first.ref}; give the older window first")
    return await run_lists.windows(tx, first.settings.monitor, first.id, last.id if last else None)


def _pooled(label: str, windows: Sequence[Side]) -> Side:
    """The windows as one side. Its run is the first that is unfinished, which is the one to resume, or the last."""
    totals = Totals()
    for window in windows:
        totals.merge(window.totals)
    totals.models = list(dict.fromkeys(model for window in windows for model in window.totals.models))
    results = {test_id: row for window in windows for test_id, row in window.results.items()}
    shown = next((window for window in windows if window.totals.count("pending")), windows[-1])
    return replace(shown, label=label, totals=totals, results=results, windows=tuple(windows))


def changed_split(sides: ComparedSides) -> Iterator[Notice]:
    """A notice if the sides' shares of the traffic differ between windows, by a chi-squared test on their units."""
    if not sides.baseline.windows and not sides.candidate.windows:
        return
    from scipy.stats import chi2_contingency

    old, new = (
        {window.run.id: len({row.unit for row in window.results.values()}) for window in side.parts}
        for side in (sides.baseline, sides.candidate)
    )
    table = [(old.get(run_id, 0), new.get(run_id, 0)) for run_id in old.keys() | new.keys()]
    if len(table) > 1 and chi2_contingency(table).pvalue < _SPLIT_CHANGED_P:
        yield Notice(
            "split_changed",
            "The sides' shares of the traffic differ between the windows, so a change over time can look like a "
            "difference between them. For an A/B test, pool only windows in which the split was the same.",
        )
