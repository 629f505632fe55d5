"""Which capability tests pass so steadily that they belong in a regression suite."""

import itertools
from collections import Counter
from collections.abc import Collection

from anyio import to_thread

from evalwright.storage import runs
from evalwright.storage.queries import past_results
from evalwright.storage.sqlite.transactions import Tx

TRIALS = 10
MAX_RUNS = 50
RULE = f"passed every one of their latest {TRIALS} or more trials"


class _PassStreaks:
    """Counts each test's passes, from the newest back, until it has enough or has failed once."""

    def __init__(self, test_ids: set[int]) -> None:
        self.undecided = test_ids
        self.graduates: set[int] = set()
        self._passes: Counter[int] = Counter()
        self._transcripts_counted: set[int] = set()

    def add(self, verdicts: list[tuple[int, int, bool]]) -> None:
        """Count the verdicts of one run and its rescores, newest first."""
        for test_id, transcript_id, passed in verdicts:
            # A transcript counts once, by its newest verdict, however often it was rescored or reused.
            if transcript_id in self._transcripts_counted:
                continue
            self._transcripts_counted.add(transcript_id)
            if passed:
                self._passes[test_id] += 1
            else:
                self.undecided.discard(test_id)
        self.graduates.update(test_id for test_id in self.undecided if self._passes[test_id] >= TRIALS)
        self.undecided -= self.graduates


async def ready(tx: Tx, test_ids: Collection[int], agent_ids: Collection[int] | None) -> set[int]:
    """Of these tests, those that are in no regression suite and meet `RULE`. It goes back a whole run at a time."""
    streaks = _PassStreaks(set(test_ids) - await past_results.in_regression_suites(tx))
    recent = await past_results.recent_runs(tx, agent_ids, MAX_RUNS)
    # A run and its rescores have the same origin.
    for _, same_origin in itertools.groupby(recent, key=lambda ref_and_origin: ref_and_origin[1]):
        if not streaks.undecided:
            break
        verdicts = []
        for ref, _ in same_origin:
            verdicts += await _verdicts(tx, ref, streaks.undecided, agent_ids)
        await to_thread.run_sync(streaks.add, verdicts)
    return streaks.graduates


async def _verdicts(
    tx: Tx, ref: str, test_ids: Collection[int], agent_ids: Collection[int] | None
) -> list[tuple[int, int, bool]]:
    """A run's verdicts on these tests, as test id, transcript id and whether it passed."""
    run = await runs.get(tx, ref)
    if run.settings.graders_replaced or run.settings.skipped:
        return []
    numbers = []
    for number, variant in enumerate(await runs.variants(tx, run)):
        # Imported trials, which have no spec, are left out, since nothing shows that two of them are independent.
        if not variant.spec or run.settings.is_baseline(number):
            continue
        if not agent_ids or variant.agent_id in agent_ids:
            numbers.append(number)
    verdicts = await past_results.verdicts(tx, run, numbers, test_ids)
    if run.settings.reuse_calls:
        # A pass on recorded replies does not show that the test passes again.
        return [(test_id, transcript_id, passed) for test_id, transcript_id, passed in verdicts if not passed]
    return verdicts
