"""What is kept of the calls that went through OpenRouter: who could serve each, and who did."""

from collections import Counter
from typing import Literal

from pydantic import Field

from evalwright.core.messages import Record

RoutingVerdict = Literal["clean", "violation", "unpinned", "unknown"]
"""A pinned provider served the call, another did, the request had no pins, or it is not known who served it."""


class Pins(Record):
    """The providers that a request allowed, by their slugs."""

    only: list[str] | None = None
    """None if any provider could serve it."""
    ignore: list[str] = Field(default_factory=list)


class CallRouting(Record):
    """How OpenRouter routed one call."""

    pins: Pins = Field(default_factory=Pins)
    served_by: str | None = None
    """The provider's display name, such as "Google" for the slug google-vertex."""
    verdict: RoutingVerdict | None = None
    """None for a call that got no reply."""
    in_total: bool = False
    """Whether its tokens and cost are not its own yet, but a part of a later record that sums up calls."""


class RoutingCounts(Record):
    """The counts of many calls through OpenRouter. It is never changed in place, so copies of a `Usage` share it."""

    verdicts: dict[RoutingVerdict, int] = Field(default_factory=dict)
    providers: dict[str, int] = Field(default_factory=dict)
    """The calls that each provider served."""
    outside_pins: dict[str, int] = Field(default_factory=dict)
    """The part of `providers` that the pins did not allow."""
    unbilled: int = 0
    """The calls whose cost is an estimate, or unknown."""

    @classmethod
    def of(cls, routing: CallRouting, *, is_billed: bool) -> "RoutingCounts":
        """The counts of one call."""
        providers = {routing.served_by: 1} if routing.served_by else {}
        return cls(
            verdicts={routing.verdict: 1} if routing.verdict else {},
            providers=providers,
            outside_pins=providers if routing.verdict == "violation" else {},
            unbilled=0 if is_billed else 1,
        )

    @property
    def calls(self) -> int:
        """The calls that got a reply."""
        return sum(self.verdicts.values())

    @property
    def is_incomplete(self) -> bool:
        """Whether OpenRouter's records may tell more of some call than its reply did."""
        return bool(self.unbilled or self.count("unknown")) or sum(self.providers.values()) < self.calls

    def count(self, verdict: RoutingVerdict) -> int:
        return self.verdicts.get(verdict, 0)

    def plus(self, other: "RoutingCounts") -> "RoutingCounts":
        return RoutingCounts(
            verdicts=Counter(self.verdicts) + Counter(other.verdicts),
            providers=Counter(self.providers) + Counter(other.providers),
            outside_pins=Counter(self.outside_pins) + Counter(other.outside_pins),
            unbilled=self.unbilled + other.unbilled,
        )

    def minus(self, other: "RoutingCounts") -> "RoutingCounts":
        return RoutingCounts(
            verdicts=Counter(self.verdicts) - Counter(other.verdicts),
            providers=Counter(self.providers) - Counter(other.providers),
            outside_pins=Counter(self.outside_pins) - Counter(other.outside_pins),
            unbilled=self.unbilled - other.unbilled,
        )
