"""The checks of where a run's costs are from: providers' own figures, or estimates."""

import re
from collections.abc import Iterator
from dataclasses import replace

from evalwright.analysis.release.gates import UNKNOWN, Check
from evalwright.analysis.scorecards import ResourceUse
from evalwright.core.release.policies import PolicySpec
from evalwright.core.text import count
from evalwright.engine.release.compare import Side
from evalwright.engine.release.gate_facts import GateFacts

_LIMIT_ON_COST = re.compile(r"(tags:.*:)?(max_cost_usd|max_cost_per_trial_usd|(min|max)_scores:cost(_usd)?)")
_LIMIT_ON_RISE = re.compile(r"(tags:.*:)?max_score_drop:cost(_usd)?")


def billing_checks(policy: PolicySpec, side: Side, facts: GateFacts, not_run: str) -> Iterator[Check]:
    """The check that the agent's costs are billed. `not_run` is a note of the trials that are missing, if any are."""
    if not policy.require_billed_cost:
        return
    check = Check("require_billed_cost", "pass", value=facts.not_billed, threshold=0)
    routing = side.totals.usage.routing
    remedy = (
        f"; run `evalwright fill-costs {side.run.ref}` to get it from OpenRouter"
        if routing and routing.unbilled
        else ""
    )
    note = f"the cost of {count(facts.not_billed, 'trial')} is estimated or unknown{remedy}"
    if not facts.not_billed:
        yield replace(check, verdict=UNKNOWN, note=not_run) if not_run else replace(check, note=_left_out(side))
    elif policy.takes_estimates and not not_run and ResourceUse.of(list(side.results.values())).cost_usd is not None:
        yield replace(
            check, verdict="warn", note=f"the cost of {count(facts.not_billed, 'trial')} is estimated{remedy}"
        )
    else:
        yield replace(check, verdict=UNKNOWN, note=note)


def _left_out(side: Side) -> str:
    """A note of the judges' and simulated users' calls through OpenRouter that have no billed cost, if any."""
    usages = (side.totals.judge_usage, side.totals.user_usage)
    unbilled = sum(usage.routing.unbilled for usage in usages if usage.routing)
    if not unbilled:
        return ""
    return (
        f"this check covers only the agent; {count(unbilled, 'call')} by judges or simulated users had no billed cost"
    )


def without_estimates(check: Check, facts: GateFacts) -> Check:
    """A check as it stands if estimates can decide nothing. One that is not about cost is left as it is."""
    trials = 0
    if _LIMIT_ON_COST.fullmatch(check.name):
        trials = facts.not_billed
    elif _LIMIT_ON_RISE.fullmatch(check.name):
        trials = facts.not_billed + facts.baseline_not_billed
    if not trials:
        return check
    note = f"the provider gave no billed cost for {count(trials, 'trial')}, and the policy does not allow estimates"
    # A tag's own policy may have softened it already.
    return replace(check, verdict="warn" if check.verdict == "warn" else UNKNOWN, note=note)
