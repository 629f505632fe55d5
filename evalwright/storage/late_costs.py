"""Rewriting transcripts whose costs came late, together with every trial row and total that repeats those costs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalwright.core.runs import Totals
from evalwright.core.transcript import Transcript
from evalwright.storage import run_totals, runs
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.fragments import ACTIVE_STATUSES, IS_RERUN, PENDING, VARIANT, json_list, listed
from evalwright.storage.sqlite.transactions import Row, Tx
from evalwright.storage.trial_results import unpriced_live_calls

_IS_COUNTED = f"(outcome != {PENDING} OR attempt > 0)"
"""The condition that a trial's transcript is in its run's totals. One that was copied is not until it is graded."""


class Revision(NamedTuple):
    """A stored transcript, and the same with its late costs."""

    old: Transcript
    new: Transcript


async def routed_transcripts(tx: Tx, run: Run) -> list[int]:
    """The ids of a run's transcripts that have calls through OpenRouter, with those of attempts that were retried."""
    return await tx.column(
        """
        SELECT id
        FROM transcripts
        WHERE id IN (
            SELECT transcript_id FROM trials WHERE run_id = :run_id
            UNION
            SELECT transcript_id FROM events WHERE run_id = :run_id
        )
          AND json_type(body, '$.usage.routing') NOT NULL
        ORDER BY id
        """,
        run_id=run.id,
    )


async def being_graded(tx: Tx, transcript_ids: Sequence[int], *, except_in: Run | None) -> set[int]:
    """Those of these transcripts that an active run may have read, and has yet to count. They must not change."""
    ids = await tx.column(
        f"""
        SELECT t.transcript_id
        FROM trials t INDEXED BY trials_by_transcript
        CROSS JOIN runs run ON run.id = t.run_id
        WHERE t.transcript_id IN {listed("ids")}
          AND +t.outcome = {PENDING}
          AND run.status IN {ACTIVE_STATUSES}
          AND run.id IS NOT :except_in
        """,
        ids=json_list(transcript_ids),
        except_in=except_in.id if except_in else None,
    )
    return set(ids)


async def revise(tx: Tx, revisions: Mapping[int, Revision]) -> list[str]:
    """Store revised transcripts under their ids, and return the runs whose figures have changed."""
    rows = [
        {"id": id_, "body": new.to_json(), "cost_usd": new.usage.cost_usd, "tokens": new.usage.total_tokens}
        for id_, (_, new) in revisions.items()
    ]
    await tx.many("UPDATE transcripts SET body = :body WHERE id = :id", rows)
    await tx.many(
        f"UPDATE trials SET cost_usd = :cost_usd, tokens = :tokens WHERE transcript_id = :id AND {_IS_COUNTED}", rows
    )

    changed: dict[str, tuple[Run, list[Totals]]] = {}
    seen: set[int] = set()
    for row in await _trials_that_counted(tx, list(revisions)):
        if row["ref"] not in changed:
            run = await runs.get(tx, row["ref"])
            changed[run.ref] = (run, await run_totals.get(tx, run))
        run, by_variant = changed[row["ref"]]
        totals = by_variant[row["variant"]]
        revision = revisions[row["transcript_id"]]
        _revise_usage(totals, revision, is_rerun=row["is_rerun"])
        # Only the first run that had a transcript can have paid for it. It has not if it took it from a pruned one.
        calls_agent = run.reruns(row["variant"]) if row["is_rerun"] else run.calls(row["variant"])
        if row["transcript_id"] not in seen and calls_agent and not row["reused"]:
            _revise_spending(totals, revision)
        seen.add(row["transcript_id"])
    for run, by_variant in changed.values():
        await run_totals.put(tx, run, by_variant)
    return list(changed)


async def _trials_that_counted(tx: Tx, transcript_ids: list[int]) -> list[Row]:
    """The trials that added one of these transcripts to their run's totals, in any attempt. Oldest runs first."""
    return await tx.all(
        f"""
        WITH counted AS (
            SELECT run_id, number, transcript_id
            FROM trials INDEXED BY trials_by_transcript
            WHERE transcript_id IN {listed("ids")} AND {_IS_COUNTED}
            UNION
            SELECT run_id, trial, transcript_id FROM events WHERE transcript_id IN {listed("ids")}
        )
        SELECT run.ref, counted.transcript_id, {VARIANT} AS variant, {IS_RERUN} AS is_rerun, t.reused
        FROM counted
        CROSS JOIN trials t ON t.run_id = counted.run_id AND t.number = counted.number
        CROSS JOIN runs run ON run.id = t.run_id
        ORDER BY run.id
        """,
        ids=json_list(transcript_ids),
    )


def _revise_usage(totals: Totals, revision: Revision, *, is_rerun: bool) -> None:
    if is_rerun:
        totals.reruns.replace_costs(revision.old, revision.new)
    else:
        totals.replace_costs(revision.old, revision.new)


def _revise_spending(totals: Totals, revision: Revision) -> None:
    totals.paid_usd += revision.new.usage.paid_usd - revision.old.usage.paid_usd
    totals.unpriced_calls += unpriced_live_calls(revision.new) - unpriced_live_calls(revision.old)
    totals.calls.live += len(revision.new.model_calls) - len(revision.old.model_calls)
