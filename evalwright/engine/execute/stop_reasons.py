"""Why a run ended as it did. Each reason has a code, which `Run.stop_code` gives back."""

import logging
from typing import NamedTuple

from evalwright.core.errors import Refusal
from evalwright.core.figures import figure
from evalwright.core.notices import Notice
from evalwright.core.runs import Status
from evalwright.core.text import clip, count
from evalwright.host.checkout import SourcesChanged

log = logging.getLogger(__name__)

_ERROR_CHARS = 300

CANCELLED = Notice("cancelled", "cancelled by cancel_run")
SHUT_DOWN = Notice("shutdown", "the server shut down")
OWNER_DIED = Notice("owner_died", "the process that ran it died")
OWNER_FROZEN = Notice("owner_frozen", "the process that ran it stopped responding")
STORE_UNWRITABLE = Notice(
    "store_unwritable", "the store could not be written, as when its disk is full or it stays locked"
)


class Ending(NamedTuple):
    """A run's last status, with the reason unless it simply finished."""

    status: Status
    reason: str | None = None


def by_signal(name: str) -> Notice:
    return Notice("signal", f"stopped by {name}")


def not_detached(error: OSError) -> Notice:
    return Notice("not_detached", f"its background process could not be started: {error}")


def budget_spent(spent_usd: float, limit_usd: float) -> Notice:
    return Notice("budget", f"the budget is spent: ${figure(spent_usd)} of max_cost_usd {figure(limit_usd)}")


def error_streak(variant: str, errors: int, last_error: str) -> Notice:
    return Notice("error_streak", f"{variant} errored {errors} times in a row, last with {last_error}")


def no_capture_evidence(variant: str, why: str) -> Notice:
    return Notice(
        "no_capture_evidence",
        f"nothing shows that the model calls of {variant} reach the gateway, so it ran no test that mocks or replays "
        f"its tools: {why}. If they do, first run this version, with its sources declared, on a test that is safe "
        "to run live.",
    )


def uncaptured(variant: str, why: str) -> Notice:
    return Notice(
        "uncaptured",
        f"the tools of {variant} may really have run in a test that mocks or replays them: {why}. "
        "resume_run goes on with the other trials.",
    )


def decided(tests: int, verdict: str) -> Notice:
    return Notice("decided", f"settled after {count(tests, 'test')}: the candidate is {verdict}")


def source_unfinished(pending: int, source: str) -> Notice:
    """The reason of a rescore that has no transcript for the trials that its source never ran."""
    return Notice("source_unfinished", f"{count(pending, 'trial')} never ran in {source}")


def export_unfinished(pending: int) -> Notice:
    return Notice("export_unfinished", f"{count(pending, 'trial')} had not run when the file was exported")


def exported_while_active(source: str) -> Notice:
    return Notice("export_unfinished", f"{source} was exported before its end")


class RunStopped(Exception):
    """The run must end at once. Trials in flight are abandoned."""

    def __init__(self, reason: Notice) -> None:
        super().__init__(reason)
        self.reason = reason


class LeaseLost(Exception):
    """Another process judged this one dead, and may have resumed the run."""


def ending_after(error: BaseException) -> Ending:
    """How a run ends when driving it raised this."""
    if isinstance(error, SourcesChanged):
        text = (
            f"{error} changed during the run. The results so far are from before the edit. Call start_run to test "
            "the new files, or resume_run to finish this run on the old ones. For an http agent, put the old "
            "files back before you resume."
        )
        return Ending("interrupted", Notice("sources_changed", text))
    if isinstance(error, RunStopped):
        return Ending("failed", error.reason)
    if isinstance(error, LeaseLost):
        return Ending("interrupted", Notice("lease_lost", "another process took the run over"))
    if isinstance(error, Refusal):
        return Ending("failed", Notice("refused", str(error)))
    log.error("A run broke", exc_info=error)
    text = f"internal error: {type(error).__name__}: {clip(str(error), _ERROR_CHARS)}"
    return Ending("failed", Notice("internal_error", text))
