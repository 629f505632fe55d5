"""Following runs: their stored events and the calls of their trials in flight, as one stream in order of time."""

import math
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import anyio

from evalwright.core.runs import trial_id
from evalwright.engine.execute.call_feeds import CallFeed
from evalwright.engine.lab import Lab
from evalwright.storage import events, runs
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.run.reply.rows import event_row
from evalwright.tools.run.reply.snapshot import RunSnapshot

Show = Callable[[list[dict[str, Any]]], Awaitable[None]]
"""Takes the next events, each as a JSON object with `type`, `at` and `run_id`."""

_POLL_S = 0.1
_PAGE_SIZE = 250


class _Timed(NamedTuple):
    at: float
    event: dict[str, Any]


class Follower:
    """Shows the events of runs as they happen, without those of held-out tests."""

    def __init__(self, lab: Lab, feed: CallFeed, show: Show) -> None:
        self._lab = lab
        self._feed = feed
        self._show = show

    async def follow_started(self, refs: Sequence[str]) -> None:
        """Follow runs from when they were last started or resumed."""
        async with self._lab.db.read() as tx:
            started = [await runs.get(tx, ref) for ref in refs]
            after = {run.ref: await events.last_start(tx, run.id) - 1 for run in started}
        await self.follow(after)

    async def follow(self, after: dict[str, int]) -> None:
        """Follow runs until all have ended. `after` has the number of the last event to skip, by the run's id."""
        cursors = {ref: _RunCursor(ref, number) for ref, number in after.items()}
        while cursors:
            await self._lab.mark_dead_runs()
            async with self._lab.db.read() as tx:
                for cursor in cursors.values():
                    await cursor.read_events(tx)
            # The feed is read second. A trial's calls are in it before its outcome is stored, so none comes late.
            for call in self._feed.read():
                if call["run"] in cursors:
                    cursors[call["run"]].calls.append(call)
            async with self._lab.db.read() as tx:
                timed = [item for cursor in cursors.values() for item in await cursor.take(tx)]
            if timed:
                await self._show([item.event for item in sorted(timed, key=lambda item: item.at)])
            cursors = {ref: cursor for ref, cursor in cursors.items() if not cursor.has_ended}
            if cursors and not any(cursor.is_behind for cursor in cursors.values()):
                await anyio.sleep(_POLL_S)


class _RunCursor:
    """How far one run has been followed, and what has been read of it but not yet shown."""

    def __init__(self, ref: str, after: int) -> None:
        self.calls: list[dict[str, Any]] = []
        self.is_behind = False
        """Whether the store has events after those that were read."""
        self.has_ended = False
        self._ref = ref
        self._after = after
        self._events: list[events.Event] = []

    async def read_events(self, tx: Tx) -> None:
        run = await runs.get(tx, self._ref)
        self._events = await events.after(tx, run.id, self._after, _PAGE_SIZE, only_failed=False, variant=None)
        self.is_behind = len(self._events) == _PAGE_SIZE
        self.has_ended = not run.active and not self.is_behind
        self._after = self._events[-1].number if self.is_behind else max(self._after, await events.last(tx, run.id))

    async def take(self, tx: Tx) -> list[_Timed]:
        """The events that were read, and the calls that no unread event comes before."""
        until = self._events[-1].at if self.is_behind else math.inf
        calls = [call for call in self.calls if call["at"] <= until]
        self.calls = [call for call in self.calls if call["at"] > until]
        if not calls and not self._events:
            return []
        snapshot = await RunSnapshot.read(tx, self._ref, None)
        visible = await events.visible_trials(tx, snapshot.run.id, {call["trial"] for call in calls})
        timed = [self._timed(event.at, event_row(snapshot, event).dump()) for event in self._events]
        for call in calls:
            if trial := visible.get(call["trial"]):
                timed.append(self._timed(call["at"], _call_event(snapshot, call, trial)))
        return timed

    def _timed(self, at: float, fields: dict[str, Any]) -> _Timed:
        time = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return _Timed(at, {"type": fields["type"], "at": time, "run_id": self._ref} | fields)


def _call_event(snapshot: RunSnapshot, call: dict[str, Any], trial: events.EventTrial) -> dict[str, Any]:
    """A line of the feed, with its trial named as in a stored event."""
    event: dict[str, Any] = {"trial_id": trial_id(snapshot.run.ref, call["trial"]), "test": trial.test}
    if len(snapshot.variants) > 1:
        event["variant"] = snapshot.variants[trial.variant].name
    if trial.rerun:
        event["rerun"] = True
    event |= {name: value for name, value in call.items() if name not in ("at", "run", "trial")}
    if "cost_usd" in event:
        event["cost_usd"] = rounding.dollars(event["cost_usd"])
    return event
