"""Reading OpenRouter's records of calls, and writing their costs and providers into a transcript."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import anyio

from evalwright.core.calls.model_calls import ModelCall, Tokens
from evalwright.core.transcript import Transcript, Usage
from evalwright.openrouter.client import Client, Generation, OpenRouterError
from evalwright.openrouter.pins import Slugs, verdict_on

_AT_ONCE = 8
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 3.0
_TRIES_AFTER_ERROR = 3


def lacks_record(call: ModelCall) -> bool:
    """Whether a call went through OpenRouter, and its cost or its routing is not yet known for sure."""
    routing = call.routing
    if routing is None:
        return False
    return call.cost_source != "billed" or routing.served_by is None or routing.verdict == "unknown"


@dataclass
class Lookup:
    """Reads the records of calls, with each of several accounts in turn."""

    clients: Sequence[Client]
    deadline: float
    """Until when, on anyio's clock, a record that is not there yet is waited for."""
    errors: dict[Client, OpenRouterError] = field(default_factory=dict)
    """The clients that were given up on."""
    slugs: Slugs = field(default_factory=dict)

    async def find(self, call_ids: Sequence[str]) -> dict[str, Generation]:
        """The records that can be had, by the calls' ids."""
        found: dict[str, Generation] = {}
        pause_s = _FIRST_PAUSE_S
        while True:
            missing = (call_id for call_id in call_ids if call_id not in found)
            async with anyio.create_task_group() as group:
                for _ in range(_AT_ONCE):
                    group.start_soon(self._find_each, missing, found)
            left_s = self.deadline - anyio.current_time()
            if found.keys() >= set(call_ids) or left_s <= 0 or not self._usable():
                break
            await anyio.sleep(min(pause_s, left_s))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        if found and not self.slugs:
            await self._read_slugs()
        return found

    def _usable(self) -> list[Client]:
        return [client for client in self.clients if client not in self.errors]

    async def _find_each(self, call_ids: Iterator[str], found: dict[str, Generation]) -> None:
        for call_id in call_ids:
            for client in self._usable():
                if generation := await self._ask(client, call_id):
                    found[call_id] = generation
                    break

    async def _ask(self, client: Client, call_id: str) -> Generation | None:
        for tries in range(1, _TRIES_AFTER_ERROR + 1):
            try:
                return await client.generation(call_id)
            except OpenRouterError as error:
                if not error.is_transient or tries == _TRIES_AFTER_ERROR:
                    self.errors[client] = error
                    break
            await anyio.sleep(tries * _FIRST_PAUSE_S)
        return None

    async def _read_slugs(self) -> None:
        for client in self._usable():
            try:
                self.slugs = await client.provider_slugs()
                return
            except OpenRouterError:
                # Verdicts that need the slugs stay unknown.
                continue


def fill_in(transcript: Transcript, records: Mapping[str, Generation], slugs: Slugs) -> Transcript:
    """A copy of a transcript with what these records say of its calls, and with its usage changed to match."""
    calls = [call.model_copy(deep=True) for call in transcript.model_calls]
    for index, call in enumerate(calls):
        if lacks_record(call) and (record := records.get(call.id or "")):
            _fill_call(call, record, slugs, later_calls=calls[index + 1 :])
    calls = [call for call in calls if not _is_used_up(call)]
    usage = transcript.usage.model_copy()
    usage.replace_part(_usage_of(transcript.model_calls), _usage_of(calls))
    steps = {name: fill_in(step, records, slugs) for name, step in transcript.steps.items()}
    return transcript.model_copy(update={"model_calls": calls, "usage": usage, "steps": steps})


def _usage_of(calls: Sequence[ModelCall]) -> Usage:
    """The part of a transcript's usage that is for its calls through OpenRouter."""
    usage = Usage()
    for call in calls:
        if call.routing and not call.routing.in_total:
            usage.add_model_call(call)
    return usage


def _fill_call(call: ModelCall, record: Generation, slugs: Slugs, later_calls: Sequence[ModelCall]) -> None:
    routing = call.routing
    assert routing is not None
    routing.served_by = record.provider or routing.served_by
    routing.verdict = verdict_on(routing.pins, routing.served_by, slugs)
    call.provider = routing.served_by or call.provider
    if call.cost_source != "billed" and record.cost_usd is not None:
        call.cost_usd = record.cost_usd
        call.cost_source = "billed"
    if call.tokens.completion is None:
        call.tokens.prompt = record.prompt_tokens
        call.tokens.completion = record.completion_tokens
        call.tokens.cache_read = record.cached_tokens
        call.tokens.reasoning = record.reasoning_tokens
    if routing.in_total:
        routing.in_total = False
        totals = [
            later for later in later_calls if later.is_total and later.routing and later.tokens.prompt is not None
        ]
        if totals:
            _take_out(call.tokens, next((total for total in totals if total.model == call.model), totals[0]))


def _take_out(tokens: Tokens, total: ModelCall) -> None:
    """Take a call out of the record that summed it up with others. What those others cost is then unknown."""
    total.tokens = Tokens(
        prompt=max(0, (total.tokens.prompt or 0) - (tokens.prompt or 0)),
        completion=max(0, (total.tokens.completion or 0) - (tokens.completion or 0)),
    )
    total.cost_usd = None
    total.cost_source = "unknown"


def _is_used_up(call: ModelCall) -> bool:
    """Whether it summed up calls that now all have records of their own."""
    return call.is_total and call.routing is not None and call.tokens.prompt == call.tokens.completion == 0
