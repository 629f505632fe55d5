"""Planning a run that may stop early: the random order of its tests, and the stopping rule of until_decided."""

import hashlib
import random
import secrets
from collections.abc import Sequence

from evalwright.analysis.inference.sequential import ALPHA, RULE
from evalwright.core.errors import Refusal
from evalwright.core.settings import StoppingRule
from evalwright.storage import definitions
from evalwright.storage.sqlite.transactions import Tx


def new_rule() -> StoppingRule:
    """The stopping rule for a new run, with a fresh seed for the order of its tests."""
    return StoppingRule(rule=RULE, alpha=ALPHA, order_seed=secrets.randbits(32))


async def drawn_order(tx: Tx, version_ids: Sequence[int], stopping: StoppingRule) -> list[int]:
    """The tests in the rule's random order. The tests of a cluster are one draw, and stay together."""
    order = list((await _units(tx, version_ids)).values())
    # A few draws can miss a large cluster altogether, and would then speak for the small ones only.
    sizes = sorted({len(unit) for unit in order})
    if len(sizes) > 1:
        raise Refusal(f"until_decided needs clusters of one size, and these have {sizes[0]} to {sizes[-1]} tests")
    random.Random(stopping.order_seed).shuffle(order)
    return [version_id for unit in order for version_id in unit]


async def order_for_budget(tx: Tx, version_ids: Sequence[int]) -> list[int]:
    """The tests in a random order that is the same in every run, so that two runs which stop early still pair."""
    units = await _units(tx, version_ids)
    order = sorted(units, key=lambda unit: hashlib.sha256(str(unit).encode()).digest())
    return [version_id for unit in order for version_id in units[unit]]


async def _units(tx: Tx, version_ids: Sequence[int]) -> dict[str | int, list[int]]:
    """The tests by their cluster, where one that has none is its own."""
    clusters = await definitions.clusters(tx, version_ids)
    units: dict[str | int, list[int]] = {}
    for version_id in version_ids:
        units.setdefault(clusters.get(version_id, version_id), []).append(version_id)
    return units
