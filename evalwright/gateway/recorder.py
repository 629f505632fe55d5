"""Recording what one agent asks of models in one trial, turn by turn."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

import anyio

from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.transcript import Usage
from evalwright.gateway.conversation import Conversation
from evalwright.gateway.exchanges import Reply, Request, Step, run_steps
from evalwright.gateway.forwarding import credentials
from evalwright.gateway.upstream import Upstream
from evalwright.host.time_limits import Clock
from evalwright.models.calls import AgentFault, Caller
from evalwright.models.prices import Price


def trial_is_over() -> Reply:
    """The reply to a call that no trial can take. Clients do not retry this status."""
    return Reply.error(HTTPStatus.GONE, "the trial that this call belongs to is over")


class Turn:
    """The calls that an app makes while it answers once."""

    def __init__(
        self, caller: Caller, conversation: Conversation, price: Price | None, openrouter_urls: tuple[str, ...] = ()
    ) -> None:
        self.app_steps: list[Step] = []
        self.provider_steps: list[Step] = []
        self.calls: list[ModelCall] = []
        self.usage = Usage()
        """It grows as calls are made, so it is right even if the trial is cut short."""
        self.clock = Clock()
        self.late_calls = 0
        """How many calls were refused because work that an earlier trial had started made them."""
        self.problem: AgentFault | None = None
        """Something that the app did and the gateway cannot serve."""
        self.keys: set[str] = set()
        """Those that the app sent, which are to be masked wherever it repeats them."""
        self._observer = caller.observer
        self._conversation = conversation
        self._upstream = Upstream(caller, self.clock, price, self.add_call, openrouter_urls)
        self._in_flight: dict[anyio.CancelScope, anyio.Event] = {}

    def add_call(self, call: ModelCall, is_charged: bool) -> None:
        self.calls.append(call)
        if is_charged:
            self.usage.add_model_call(call)
        self._observer.model_call(call)

    def goes_to_openrouter(self, request: Request) -> bool:
        return self._upstream.openrouter_address(request) is not None

    def fault(self) -> AgentFault | None:
        """The trial's fault, whatever the app answered."""
        return self.problem or self._upstream.outages.fault()

    async def answer(self, request: Request) -> Reply:
        self.keys.update(credentials(request))
        self._observer.mask(self.keys)
        steps = self.provider_steps
        if request.api:
            steps = [*self.app_steps, self._conversation.record, *steps]
        with anyio.CancelScope() as scope:
            self._in_flight[scope] = anyio.Event()
            try:
                return await run_steps(steps, self._upstream.send, request)
            except AgentFault as fault:
                self.problem = self.problem or fault
                return Reply.error(HTTPStatus.BAD_REQUEST, str(fault))
            finally:
                self._in_flight.pop(scope).set()
        return trial_is_over()

    async def end_calls(self, wait_s: float) -> None:
        """Give the calls that are under way this long to finish, so that their cost is known, and then cancel them."""
        for scope in self._in_flight:
            scope.deadline = anyio.current_time() + wait_s
        for finished in list(self._in_flight.values()):
            await finished.wait()


class Recorder:
    """One agent's calls in one trial."""

    def __init__(
        self, session_id: str | None, price: Price | None = None, openrouter_urls: tuple[str, ...] = ()
    ) -> None:
        """`openrouter_urls` are the addresses, other than its own, at which the app may call OpenRouter."""
        self.session_id = session_id
        """A Python worker sends this with each call, so that a late one is not taken for the next trial's."""
        self.conversation = Conversation()
        self.current: Turn | None = None
        self.has_seen_model = False
        """Whether any turn so far had a conversation with a model."""
        self._price = price
        self._openrouter_urls = openrouter_urls
        self._is_closed = False
        self._changed = anyio.Event()

    @asynccontextmanager
    async def turn(self, caller: Caller) -> AsyncIterator[Turn]:
        """Take calls for the length of the block. Time limits inside it do not count the waits for providers."""
        self.conversation.observer = caller.observer
        turn = Turn(caller, self.conversation, self._price, self._openrouter_urls)
        self._set_current(turn)
        try:
            with turn.clock.running():
                yield turn
        finally:
            self._set_current(None)
            with anyio.CancelScope(shield=True):
                await turn.end_calls(0)
            self.has_seen_model = self.has_seen_model or any(call.api for call in turn.calls)

    async def answer(self, request: Request) -> Reply:
        """Answer a call in the current turn. One that comes between turns waits for the next."""
        while self.current is None and not self._is_closed:
            await self._changed.wait()
        return await self.current.answer(request) if self.current else trial_is_over()

    def close(self) -> None:
        self._is_closed = True
        self._set_current(None)

    def _set_current(self, turn: Turn | None) -> None:
        self.current = turn
        self._changed.set()
        self._changed = anyio.Event()
