"""A page of get_run's reply: either trials, worst first, or events in order."""

from typing import NamedTuple

from evalwright.core.errors import Refusal
from evalwright.core.runs import trial_id
from evalwright.core.scores import Outcome, weighted_score
from evalwright.core.text import SHORTEST_QUOTE_CHARS, tighten
from evalwright.storage import definitions, events, transcripts, trials
from evalwright.storage.held_out import count_held_out_trials
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.replies import clip, fill_page, size, within
from evalwright.tools.run.reply.schema import EventRow, GetRun, ResultRow, RunReply, ScoreView
from evalwright.tools.run.reply.snapshot import RunSnapshot
from evalwright.tools.run.summary import merged

_REASON_CHARS = 200
_DETAIL_CHARS = 2_000
# Each score gets this much beside its share of _DETAIL_CHARS, so that many graders still leave each a few words.
_EXTRA_SCORE_CHARS = 100
# What the rows that have a reason should fit in, on a compact page.
_FAILURE_ROWS_CHARS = 4_200


class _Shortening(NamedTuple):
    quote_chars: int
    reason_chars: int


_SHORTENINGS = (
    _Shortening(quote_chars=48, reason_chars=_REASON_CHARS),
    _Shortening(quote_chars=36, reason_chars=_REASON_CHARS),
    _Shortening(quote_chars=SHORTEST_QUOTE_CHARS, reason_chars=105),
)


async def add_rows(tx: Tx, reply: RunReply, snapshot: RunSnapshot, args: GetRun, *, room: int) -> None:
    """Add the trials that match, as many as fit in `room` characters, with their total and the next cursor."""
    up_to: Outcome = "errored" if args.only_failed else "pending"
    reply.total = _count_trials(snapshot, only_failed=args.only_failed)
    if reply.held_out:
        reply.total -= await count_held_out_trials(tx, snapshot.run, snapshot.chosen, up_to)
    after_outcome, after_number = args.cursor_numbers("k", 2) or (0, 0)
    # One more than the limit shows whether there is a next page.
    page = await trials.page(
        tx,
        snapshot.run,
        up_to=up_to,
        variant=snapshot.chosen,
        after=(after_outcome, after_number),
        offset=args.offset,
        limit=args.limit + 1 if args.limit and reply.total else 0,
    )
    shown = page[: args.limit]
    rows = [_result_row(snapshot, trial) for trial in shown]
    if args.compact:
        _shorten_reasons(rows, shown)
    else:
        for trial, row in zip(shown, rows, strict=True):
            await _add_detail(tx, snapshot.run, trial, row)
    reply.results = fill_page(rows, room)
    if len(page) > len(reply.results):
        last_outcome, last_number = page[len(reply.results) - 1].key
        reply.next_cursor = f"k{last_outcome}-{last_number}"


def _count_trials(snapshot: RunSnapshot, *, only_failed: bool) -> int:
    if snapshot.chosen is None:
        totals = merged(snapshot.run.settings.candidates(snapshot.totals))
    else:
        totals = snapshot.totals[snapshot.chosen]
    return totals.count("failed", "errored") if only_failed else totals.total


def _result_row(snapshot: RunSnapshot, trial: trials.TrialRow) -> ResultRow:
    run = snapshot.run
    return ResultRow(
        trial_id=trial_id(run.ref, trial.number),
        test=trial.test,
        variant=snapshot.variants[trial.variant].name if snapshot.has_several_candidates else None,
        repetition=trial.repetition if run.settings.repetitions > 1 else None,
        outcome=trial.outcome,
        reason=clip(trial.reason, _REASON_CHARS),
        reused=trial.reused,
    )


def _shorten_reasons(rows: list[ResultRow], shown: list[trials.TrialRow]) -> None:
    """Shorten the quotes in the rows' reasons, by steps, until they fit. More failures make for shorter quotes."""
    for shortening in _SHORTENINGS:
        if size([row.dump() for row in rows if row.reason]) <= _FAILURE_ROWS_CHARS:
            return
        for row, trial in zip(rows, shown, strict=True):
            row.reason = clip(tighten(trial.reason, shortening.quote_chars), shortening.reason_chars)


async def _add_detail(tx: Tx, run: Run, trial: trials.TrialRow, row: ResultRow) -> None:
    """Add what compact=false asks for: the test, the output and the scores."""
    [test] = await definitions.by_version_ids(tx, [trial.version_id])
    row.test_spec = within({key: value for key, value in test.spec.items() if key != "name"}, _DETAIL_CHARS)
    if trial.transcript_id is not None:
        transcript = await transcripts.get(tx, trial.transcript_id)
        row.output = clip(transcript.output, _DETAIL_CHARS)
        row.latency_ms = transcript.latency_ms
        row.cost_usd = rounding.dollars(transcript.usage.cost_usd)
    if scores := await trials.scores(tx, run, trial):
        chars = _DETAIL_CHARS // len(scores) + _EXTRA_SCORE_CHARS
        row.scores = [ScoreView.of(score, chars) for score in scores]
        row.score = rounding.rate(weighted_score(scores))


async def add_events(tx: Tx, reply: RunReply, snapshot: RunSnapshot, args: GetRun, *, room: int) -> None:
    """Add the events after `args.after_event`, as many as fit in `room` characters, and where to go on."""
    if args.cursor or args.offset:
        raise Refusal("after_event cannot go with cursor or offset. For the next page, pass last_event as after_event.")
    run_id = snapshot.run.id
    start = args.after_event or 0
    page = await events.after(tx, run_id, start, args.limit + 1, only_failed=args.only_failed, variant=snapshot.chosen)
    reply.events = fill_page([event_row(snapshot, event) for event in page[: args.limit]], room)
    if len(page) == len(reply.events):
        # No later event matches the filters, so the next call can skip them all.
        reply.last_event = await events.last(tx, run_id)
    else:
        reply.last_event = reply.events[-1].number if reply.events else start


def event_row(snapshot: RunSnapshot, event: events.Event) -> EventRow:
    variants = snapshot.variants
    return EventRow(
        number=event.number,
        type=event.type,
        trial_id=None if event.trial is None else trial_id(snapshot.run.ref, event.trial),
        test=event.test,
        variant=variants[event.variant].name if event.variant is not None and len(variants) > 1 else None,
        rerun=bool(event.rerun),
        reason=clip(event.detail, _REASON_CHARS),
    )
