"""What a reply says of the model calls that a run reused."""

from collections.abc import Iterator, Sequence

from evalwright.core.calls.recorded_calls import Differences
from evalwright.core.runs import Totals, trial_id
from evalwright.core.text import count
from evalwright.tools.replies import Reply


class CallsView(Reply):
    live: int
    reused: int

    @classmethod
    def of(cls, totals: Totals) -> "CallsView":
        return cls(live=totals.calls.live, reused=totals.calls.reused)


class PlaceView(Reply):
    place: str
    trials: int
    example: str | None = None


class DifferencesView(Reply):
    """How many trials an edit touched, and where they first differed from the recordings."""

    trials: int
    places: list[PlaceView] | None = None
    unrecorded: int = 0

    @classmethod
    def of(cls, run_ref: str, differences: Differences) -> "DifferencesView":
        places = [
            PlaceView(
                place=item.place,
                trials=item.trials,
                example=trial_id(run_ref, item.example) if item.example else None,
            )
            for item in differences.places
        ]
        unrecorded = differences.unrecorded + differences.timed_out
        return cls(trials=differences.changed, places=places or None, unrecorded=unrecorded)


def call_reuse_warnings(by_variant: Sequence[Totals]) -> Iterator[str]:
    if trials := sum(totals.with_reused_calls for totals in by_variant):
        yield (
            f"{count(trials, 'trial')} reused recorded model calls. The model was not asked again, so they cannot "
            "show how much its answers vary or whether it has changed, and they have no latency."
        )
    differences = [totals.final.differences for totals in by_variant if totals.final and totals.final.differences]
    if timed_out := sum(item.timed_out for item in differences):
        yield (
            f"{count(timed_out, 'trial')} continued past the point where the recorded trial ran out of time. Reused "
            "calls take no time, so that alone may explain why they did better."
        )
