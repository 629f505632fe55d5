"""A call that Evalwright makes to OpenRouter: its key, and the note of who served it."""

import time
from dataclasses import dataclass
from typing import Any

from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.calls.routing import Pins
from evalwright.host.routers import METADATA_HEADER, OpenRouterUse
from evalwright.models.calls import AgentFault, Caller
from evalwright.openrouter import pins as pinning


@dataclass(frozen=True)
class RoutedCall:
    """What a call through OpenRouter needs beside its request."""

    run_key: str | None
    pins: Pins
    slugs: pinning.Slugs

    @classmethod
    async def of(cls, use: OpenRouterUse, caller: Caller) -> "RoutedCall":
        run_key = caller.resources.run_key
        if run_key and run_key.url != use.account.url:
            raise AgentFault("setup", "the run's key was made at another address than the one that this model is at")
        pins = pinning.read_pins(use.preferences)
        started = time.perf_counter()
        slugs = await pinning.slugs_for(pins, run_key or use.account, caller.resources)
        caller.excused_s += time.perf_counter() - started
        return cls(run_key.key if run_key else None, pins, slugs)

    def asking_who_serves(self, request: dict[str, Any]) -> dict[str, Any]:
        return request | {"extra_headers": METADATA_HEADER | (request.get("extra_headers") or {})}

    def note(self, call: ModelCall) -> None:
        pinning.note_routing(call, self.pins, self.slugs)
