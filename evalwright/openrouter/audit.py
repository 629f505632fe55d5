"""What the routing of a variant's calls means: the gate's check, and the warnings of summaries and comparisons."""

from collections.abc import Iterator, Mapping

from evalwright.analysis.release.gates import UNKNOWN, Check
from evalwright.core.calls.routing import RoutingCounts
from evalwright.core.errors import some
from evalwright.core.notices import Notice
from evalwright.core.runs import Totals
from evalwright.core.text import count

_CHECK = "require_clean_routing"
_SHARE_MOVED = 0.2
"""Routing differs if this share of one side's calls would have to move to other providers to match the other's."""


def _by_caller(totals: Totals) -> dict[str, RoutingCounts]:
    usages = {
        "the agent": totals.usage_with_reruns,
        "judges": totals.judge_usage,
        "simulated users": totals.user_usage.plus(totals.reruns.user_usage),
    }
    return {caller: usage.routing for caller, usage in usages.items() if usage.routing}


def _violations(totals: Totals) -> list[str]:
    return [
        f"{some(counts.outside_pins)} served {count(counts.count('violation'), 'call')} of {caller}"
        for caller, counts in _by_caller(totals).items()
        if counts.count("violation")
    ]


def clean_routing(totals: Totals, run_id: str, not_run: str) -> Check:
    """Check that pinned providers served all of the agent's calls, and those of any judge or user that has pins.

    `not_run` is a note of the trials that are missing, if any are.
    """
    by_caller = _by_caller(totals)
    if violations := sum(counts.count("violation") for counts in by_caller.values()):
        note = f"outside the pins, {'; '.join(_violations(totals))}"
        return Check(_CHECK, "fail", value=violations, threshold=0, note=note)
    agent = by_caller.get("the agent", RoutingCounts())
    gaps = [not_run] if not_run else []
    if not agent.calls:
        gaps.append("no call of the agent is known to have gone through OpenRouter")
    if unpinned := agent.count("unpinned"):
        gaps.append(
            f"{count(unpinned, 'call')} had no pins; to pin providers, set provider.only, or provider.order with "
            "fallbacks off"
        )
    if totals.uncaptured:
        gaps.append(f"capture saw no model call in {count(totals.uncaptured, 'trial')}")
    for caller, counts in by_caller.items():
        if unknown := counts.count("unknown"):
            remedy = f", which `evalwright fill-costs {run_id}` may find" if counts is agent else ""
            gaps.append(f"{count(unknown, 'call')} of {caller} had no known provider{remedy}")
    if gaps:
        return Check(_CHECK, UNKNOWN, value=None, threshold=0, note="; ".join(gaps))
    return Check(_CHECK, "pass", value=0, threshold=0, note="; ".join(_not_checked(by_caller)))


def _not_checked(by_caller: Mapping[str, RoutingCounts]) -> Iterator[str]:
    """What a clean audit says nothing of."""
    yield ("only the providers are checked, because OpenRouter's replies do not name the endpoint or the quantization")
    for caller, counts in by_caller.items():
        if unpinned := counts.count("unpinned"):
            yield f"{count(unpinned, 'call')} of {caller} had no pins"


def doubts(totals: Totals, run_id: str, whose: str) -> Iterator[Notice]:
    """Warnings about one side's calls. `whose` names it, as in "the candidate"."""
    if violations := _violations(totals):
        yield Notice("routing_violated", f"Outside the pins of {whose}, {'; '.join(violations)}.")
    agent = totals.usage_with_reruns.routing
    if agent is None or not agent.is_incomplete:
        return
    gaps = []
    if agent.unbilled:
        gaps.append(f"the billed cost of {count(agent.unbilled, 'call')}")
    if unknown := max(agent.count("unknown"), agent.calls - sum(agent.providers.values())):
        gaps.append(f"the provider of {count(unknown, 'call')}")
    yield Notice(
        "openrouter_incomplete",
        f"For {whose}, OpenRouter has not given {' or '.join(gaps)}. `evalwright fill-costs {run_id}` asks again.",
    )


def differences(totals_by_name: Mapping[str, Totals]) -> Iterator[Notice]:
    """A warning if the first of these sides and any other were served by other providers, or in other shares."""
    # An imported side with no record of its calls may have been routed in any way.
    known = {name: totals for name, totals in totals_by_name.items() if totals.usage.routing or totals.cost_by_source}
    shares = [(name, _shares(totals.usage.routing)) for name, totals in known.items()]
    for name, other in shares[1:]:
        first_name, first = shares[0]
        if _differ(first, other):
            yield Notice(
                "routing_differs",
                f"The routing differs, and providers differ in answers, speed and price: {first_name} was served "
                f"{_describe(first)}, and {name} {_describe(other)}.",
            )
            return


def _shares(counts: RoutingCounts | None) -> dict[str, float] | None:
    """Each known provider's share of the calls, largest first. None if none went through OpenRouter."""
    if counts is None:
        return None
    total = sum(counts.providers.values())
    return {name: calls / total for name, calls in sorted(counts.providers.items(), key=lambda item: -item[1])}


def _differ(first: dict[str, float] | None, second: dict[str, float] | None) -> bool:
    if first is None or second is None:
        return first != second
    if not (first and second):
        return False
    if first.keys() != second.keys():
        return True
    return sum(abs(first[name] - second[name]) for name in first) / 2 >= _SHARE_MOVED


def _describe(shares: dict[str, float] | None) -> str:
    if shares is None:
        return "without OpenRouter, as far as is known"
    return f"by {some(f'{name} ({share:.0%})' for name, share in shares.items()) or 'unknown providers'}"
