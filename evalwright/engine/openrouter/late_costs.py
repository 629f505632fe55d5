"""Filling in the costs and providers that OpenRouter's replies lacked, from its records of the calls."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

import anyio

from evalwright.agents import parse_agent, routers
from evalwright.core.errors import Refusal
from evalwright.core.notices import Notice
from evalwright.core.transcript import Transcript
from evalwright.engine.library.tests import batches
from evalwright.host.routers import Account
from evalwright.openrouter import billing
from evalwright.openrouter.billing import Lookup
from evalwright.openrouter.client import Generation, connect
from evalwright.storage import late_costs, plans, runs, transcripts
from evalwright.storage.database import Database
from evalwright.storage.late_costs import Revision
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

RECORD_DELAY_S = 20.0
"""How long OpenRouter may take to have the record of a call."""
GRADED_BEFORE = Notice(
    "graded_before_billing",
    "Costs were filled in after limits graders had judged the trials. rescore grades them anew.",
)


@dataclass
class Filled:
    """What came of filling in a run's calls."""

    calls: int = 0
    """How many calls got a cost or a provider."""
    waiting: int = 0
    """How many still lack one, and may get it later."""
    without_id: int = 0
    """How many cannot be looked up, since their replies never came or were not seen."""
    changed_runs: set[str] = field(default_factory=set)
    """All that have the calls, such as rescores and runs with this one as their baseline."""
    errors: list[str] = field(default_factory=list)


async def fill(
    db: Database, run: Run, *, wait_s: float, run_key: Account | None = None, is_owner: bool = False
) -> Filled:
    """Look up a run's calls, and store what is found. Records that are not there yet are waited for, for `wait_s`.

    `is_owner` says that the caller drives the run, and that none of its trials is in flight.
    """
    async with db.read() as tx:
        transcript_ids = await late_costs.routed_transcripts(tx, run)
        accounts = [run_key] if run_key else await _accounts(tx, run)
    filled = Filled()
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(connect(account)) for account in accounts if account.key]
        lookup = Lookup(clients, deadline=anyio.current_time() + wait_s)
        for batch in batches(transcript_ids):
            async with db.read() as tx:
                stored = await transcripts.get_many(tx, batch)
            lacking = {id_: call_ids for id_, item in stored.items() if (call_ids := _ids_to_look_up(item))}
            records = await lookup.find(list({call_id for call_ids in lacking.values() for call_id in call_ids}))
            if records:
                async with db.write() as tx:
                    owned = run if is_owner else None
                    stored |= await _store(tx, list(lacking), records, lookup, owned=owned, filled=filled)
            for transcript in stored.values():
                waiting = len(_ids_to_look_up(transcript))
                filled.waiting += waiting
                filled.without_id += sum(map(billing.lacks_record, transcript.model_calls)) - waiting
    if filled.waiting:
        filled.errors = [f"With {client.account.key_name}: {error}" for client, error in lookup.errors.items()]
        filled.errors += [f"{account.key_name} is not set" for account in accounts if not account.key]
    return filled


async def fill_at_end(db: Database, run: Run, run_key: Account | None) -> None:
    """Fill in the calls of a run whose trials have ended, for the process that drives it."""
    filled = await fill(db, run, wait_s=RECORD_DELAY_S, run_key=run_key, is_owner=True)
    if filled.calls:
        async with db.write() as tx:
            if await has_limits_graders(tx, run):
                await runs.add_warning(tx, run, GRADED_BEFORE)


async def has_limits_graders(tx: Tx, run: Run) -> bool:
    return bool(await plans.gradings_with(tx, run, ["limits"]))


def _ids_to_look_up(transcript: Transcript) -> list[str]:
    return [call.id for call in transcript.model_calls if call.id and billing.lacks_record(call)]


async def _store(
    tx: Tx,
    transcript_ids: Sequence[int],
    records: Mapping[str, Generation],
    lookup: Lookup,
    *,
    owned: Run | None,
    filled: Filled,
) -> dict[int, Transcript]:
    """Revise these transcripts, and return them. They are read again, since another process may have done so first."""
    current = await transcripts.get_many(tx, transcript_ids)
    being_graded = await late_costs.being_graded(tx, transcript_ids, except_in=owned)
    revisions = {}
    for transcript_id, old in current.items():
        new = billing.fill_in(old, records, lookup.slugs)
        if new.model_calls != old.model_calls and transcript_id not in being_graded:
            revisions[transcript_id] = Revision(old, new)
            filled.calls += sum(not call.is_total and call not in old.model_calls for call in new.model_calls)
    if revisions:
        filled.changed_runs.update(await late_costs.revise(tx, revisions))
    return current | {transcript_id: revision.new for transcript_id, revision in revisions.items()}


async def _accounts(tx: Tx, run: Run) -> list[Account]:
    """The accounts of a run's agents. If their specs name none, it is the one in the server's environment."""
    accounts: list[Account] = []
    # An imported file must not be able to choose where a key is sent.
    if not await _is_imported(tx, run):
        for number, variant in enumerate(await runs.variants(tx, run)):
            if variant.spec and (run.settings.baseline_alongside or not run.settings.is_baseline(number)):
                for part in parse_agent(variant.spec).leaves():
                    # A variable that the spec names may not be set in this process.
                    with suppress(Refusal):
                        accounts += [use.account for use in part.openrouter_uses()]
    return list(dict.fromkeys(accounts)) or [routers.own_account(os.environ)]


async def _is_imported(tx: Tx, run: Run) -> bool:
    while run.rescore_of:
        run = await runs.get(tx, run.rescore_of)
    return run.type == "import"
