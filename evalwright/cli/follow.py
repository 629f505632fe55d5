"""`evalwright follow` and `--follow`: print a run's events as they happen, for people or as JSON Lines."""

import dataclasses
import functools
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any

from anyio import to_thread

from evalwright.cli import output
from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.core.figures import figure
from evalwright.core.selectors import VariantSelector
from evalwright.core.text import clip
from evalwright.engine.execute.call_feeds import CallFeed
from evalwright.storage import runs
from evalwright.tools.operation import Call
from evalwright.tools.run.following import Follower
from evalwright.tools.run.get_run import get_run

_DETAIL_CHARS = 160
_TYPE_WIDTH = len("model_call") + 1
_MAX_EVENT_NUMBER = 10**12


async def follow_run(call: Call, run_id: str, *, after_event: int, as_json: bool) -> dict[str, Any]:
    """Print a run's events until it has ended, and return get_run's reply."""
    if not 0 <= after_event <= _MAX_EVENT_NUMBER:
        raise Refusal(f"--after-event should be the number of an event, or 0; got {after_event}")
    if VariantSelector.parse(run_id).variant:
        raise Refusal("follow takes a whole run, and names the variant in each event")
    async with call.lab.db.read() as tx:
        run = await runs.get(tx, run_id)
    with CallFeed(call.lab.project, run.ref) as feed:
        await Follower(call.lab, feed, functools.partial(_print_events, as_json=as_json)).follow({run.ref: after_event})
    return await get_run.invoke(call, {"run_id": run.ref, "only_failed": True})


@asynccontextmanager
async def following(call: Call, *, as_json: bool) -> AsyncIterator[Call]:
    """The call, made to print the events of the runs that it starts."""

    async def show(events: list[dict[str, Any]]) -> None:
        # A reader that leaves early, such as head, must not stop the run.
        with suppress(BrokenPipeError):
            await _print_events(events, as_json=as_json)

    # This makes a new store's folder. The feed must be there before the runs are, or it would miss their first calls.
    await call.lab.mark_dead_runs()
    with CallFeed(call.lab.project) as feed:
        follower = Follower(call.lab, feed, show)
        yield dataclasses.replace(call, follow=follower.follow_started, awaits_detached=True)


async def _print_events(events: list[dict[str, Any]], *, as_json: bool) -> None:
    text = "\n".join(map(json.dumps if as_json else _line, events))
    # A reader that pauses, such as less, must not hold up the runs of this process.
    await to_thread.run_sync(functools.partial(print, text, flush=True))


def _line(event: dict[str, Any]) -> str:
    """An event on one line, for people."""
    time = datetime.fromisoformat(event["at"]).astimezone().strftime("%H:%M:%S")
    subject = event.get("test", "")
    if "variant" in event:
        subject += f" [{event['variant']}]"
    if event.get("rerun"):
        subject += " (rerun)"
    parts = [time, event.get("trial_id", event["run_id"]), event["type"].ljust(_TYPE_WIDTH), subject, _detail(event)]
    line = "  ".join(filter(None, parts)).rstrip()
    return output.plain(line.replace("\n", "\\n")).plain


def _detail(event: dict[str, Any]) -> str:
    match event["type"]:
        case "model_call":
            return _model_call_detail(event)
        case "tool_call":
            return f"{event['tool']}({_short(event.get('arguments', ''))})"
        case "tool_result":
            verb = "failed with" if event.get("failed") else "gave"
            return f"{event['tool']} {verb} {_short(event.get('output'))}"
        case _:
            return str(event.get("reason", ""))


def _model_call_detail(event: dict[str, Any]) -> str:
    forms = {
        "model": "{}",
        "prompt_tokens": "{:,} tokens in",
        "completion_tokens": "{:,} out",
        "cost_usd": "${}",
        "latency_ms": "{:,.0f} ms",
        "reused": "reused",
    }
    if "cost_usd" in event:
        event = event | {"cost_usd": figure(event["cost_usd"], 4)}
    parts = [form.format(event[name]) for name, form in forms.items() if name in event]
    if "error" in event:
        parts.append(f"error: {_short(event['error'])}")
    return ", ".join(parts)


def _short(value: Any) -> str:
    return clip(jsontext.as_text(value), _DETAIL_CHARS)
