"""The warnings about calls through OpenRouter. Results without any such call get none, at no cost."""

from collections.abc import Mapping

from evalwright.core.notices import Notice
from evalwright.core.runs import Totals


def routing_doubts(totals: Totals, run_id: str, whose: str) -> list[Notice]:
    """Warnings of calls outside the pins, and of missing costs and providers."""
    if not (totals.usage.routing or totals.judge_usage.routing or totals.user_usage.routing):
        return []
    from evalwright.openrouter import audit

    return list(audit.doubts(totals, run_id, whose))


def routing_differences(totals_by_name: Mapping[str, Totals]) -> list[Notice]:
    """A warning if these sides were served by different providers."""
    if not any(totals.usage.routing for totals in totals_by_name.values()):
        return []
    from evalwright.openrouter import audit

    return list(audit.differences(totals_by_name))
