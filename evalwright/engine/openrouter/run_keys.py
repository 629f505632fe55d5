"""The key of a run with `run_key`: checking that the run can have one, and its life from the run's start to its end."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio

from evalwright.agents.base import Agent
from evalwright.core.errors import Refusal, located, some
from evalwright.core.figures import figure
from evalwright.core.notices import Notice, warn
from evalwright.core.runs import exhausted
from evalwright.core.settings import RunKeyOptions
from evalwright.host.project import Project
from evalwright.host.routers import Account, OpenRouterUse
from evalwright.openrouter import keys
from evalwright.storage import runs
from evalwright.storage.database import Database, StoreError
from evalwright.storage.runs import Run

_NOT_REVOKED = "key_not_revoked"
_STORE_WAIT_S = 2
_HOUR_S = 3600

log = logging.getLogger(__name__)


def check_plan(agents: Sequence[Agent], uses: Sequence[OpenRouterUse]) -> None:
    """Refuse a key that the run's calls would not use, and warn of agents whose calls may go past it."""
    parts = [part for agent in agents for part in agent.leaves()]
    with located("run_key"):
        manager = keys.management_account()
        if not uses and not any(part.is_captured for part in parts):
            raise Refusal("nothing in this run is known to call OpenRouter. An app needs capture: true.")
        if any(use.account.url != manager.url for use in uses):
            raise Refusal("a spec has another address for OpenRouter than the server. Set OPENROUTER_API_BASE to it.")
    if kinds := {part.kind for part in parts if not (part.is_captured or part.endpoints() or part.openrouter_uses())}:
        warn(
            "run_key_unused",
            f"Without capture, run_key caps a {some(sorted(kinds))} agent only if Evalwright starts it, and it takes "
            "its key from the environment.",
        )


def check_resume(run: Run, options: RunKeyOptions, spent_usd: float) -> None:
    """Refuse to resume a run that could get no new key."""
    with located("run_key"):
        keys.management_account()
        if exhausted(options.limit_usd, spent_usd):
            raise Refusal(
                f"{run.ref} has spent ${figure(spent_usd)} of its limit of ${figure(options.limit_usd)}. "
                "Resume with a higher limit_usd, which counts what is already spent."
            )


@asynccontextmanager
async def key_for(db: Database, project: Project, run: Run, spent_usd: float) -> AsyncIterator[Account]:
    """A key for what is left of the run's limit. It is revoked when the block ends, in whatever way."""
    options = run.settings.run_key
    assert options is not None
    key = keys.RunKey(project, run.ref)
    try:
        yield await key.create(max(0.0, options.limit_usd - spent_usd), options.hours * _HOUR_S)
    finally:
        try:
            await key.revoke()
        except Refusal as refusal:
            warning = _not_revoked(str(refusal))
            log.warning("%s: %s", run.ref, warning)
            with anyio.CancelScope(shield=True), suppress(StoreError):
                async with db.write(wait_s=_STORE_WAIT_S) as tx:
                    await runs.add_warning(tx, run, warning)


async def revoke_left_over(db: Database, project: Project, *, tries: int) -> keys.Revocations:
    """Revoke the keys that dead processes or failed requests have left, and say in their runs how that went."""
    done = await keys.revoke_left_over(project, tries=tries)
    if not (done.settled_runs or done.unsettled_runs) or not project.db.exists():
        return done
    with suppress(StoreError):
        async with db.write(wait_s=_STORE_WAIT_S) as tx:
            for ref in done.settled_runs:
                if run := await runs.find(tx, ref):
                    await runs.remove_warning(tx, run, _NOT_REVOKED)
            for ref, why in done.unsettled_runs.items():
                if run := await runs.find(tx, ref):
                    await runs.add_warning(tx, run, _not_revoked(why))
    return done


def _not_revoked(why: str) -> Notice:
    return Notice(_NOT_REVOKED, f"The run's OpenRouter key is not revoked: {why}. Run `evalwright revoke-keys`.")
