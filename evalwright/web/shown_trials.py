"""The trials whose verdicts a page says that it has shown."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager

from pydantic import Field

from evalwright.core.errors import Refusal
from evalwright.core.runs import MAX_TRIALS
from evalwright.core.spec import Spec
from evalwright.engine.exports import reader
from evalwright.engine.exports.reader import ExportedTrial, ExportScope
from evalwright.engine.library.tests import batches
from evalwright.engine.plan.selection import pick_variant
from evalwright.storage import trials
from evalwright.storage.database import StoreError
from evalwright.storage.queries import trial_lists
from evalwright.storage.queries.trial_lists import TrialFilter
from evalwright.storage.sqlite.transactions import Tx
from evalwright.web.labelled_trials import read_trial

_MAX_ITEMS = 200


# One test's result under one variant.
class ShownTest(Spec):
    test: str
    variant: str = Field(description="RUN_ID or RUN_ID/VARIANT.")


# What a page reports as having been on the screen.
class Shown(Spec):
    trial_ids: list[str] = Field(default_factory=list, max_length=_MAX_ITEMS)
    tests: list[ShownTest] = Field(default_factory=list, max_length=_MAX_ITEMS)
    """A test's result, such as 2 of 3, tells something of each of its trials."""


async def read(tx: Tx, shown: Shown) -> AsyncIterator[ExportedTrial]:
    """Each trial that was shown. One that has since been deleted or held out is passed over."""
    for trial_id in shown.trial_ids:
        with _unless_gone():
            _, exported = await read_trial(tx, trial_id)
            yield exported
    for variant in {item.variant for item in shown.tests}:
        tests = [item.test for item in shown.tests if item.variant == variant]
        with _unless_gone():
            async for exported in _of_tests(tx, variant, tests):
                yield exported


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Ignore a refusal to read a trial or a run, but not a failure of the store."""
    try:
        yield
    except StoreError:
        raise
    except Refusal:
        return


async def _of_tests(tx: Tx, variant: str, tests: Sequence[str]) -> AsyncIterator[ExportedTrial]:
    run, variants, number = await pick_variant(tx, variant)
    listed, _ = await trial_lists.worst_first(tx, run, TrialFilter([number], tests=tests), limit=MAX_TRIALS)
    scope = ExportScope(run, variants, [number])
    for numbers in batches([trial.number for trial in listed]):
        for exported in await reader.read_page(tx, scope, await trials.by_numbers(tx, run, numbers)):
            yield exported
