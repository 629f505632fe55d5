"""The `capture` option, which puts the gateway between an app and its models, and what it saw into the transcript."""

import functools
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import ClassVar, Self

from pydantic import Field, model_validator

from evalwright.agents import routers
from evalwright.agents.base import Agent, Attempt
from evalwright.agents.routers import OpenRouterOptions
from evalwright.agents.tool_use.app_tools import AppTools, Capture
from evalwright.core.errors import Refusal
from evalwright.core.messages import Message, ToolCall
from evalwright.core.text import count
from evalwright.core.transcript import Transcript, Usage
from evalwright.gateway import addresses
from evalwright.gateway.mocks.interceptor import Interceptor
from evalwright.gateway.recorder import Recorder, Turn
from evalwright.gateway.server import Endpoint, Gateway
from evalwright.host.checkout import Checkout
from evalwright.host.resources import Resources
from evalwright.host.routers import ADDRESS_VARIABLES, OpenRouterUse, named_urls
from evalwright.models.calls import AgentFault
from evalwright.models.prices import Price

_UNPRICED_TURNS = "unpriced_turns"
_DOTENV_FILES = (".env", ".env.local")
_WHY_UNSEEN_IN_WORKER = "or it uses an API or an HTTP client that capture does not know, such as Bedrock's or gRPC"
_WHY_UNSEEN = (
    "or it has its provider's URL in its own code or settings, and so ignores OPENAI_BASE_URL, ANTHROPIC_BASE_URL and "
    "GOOGLE_GEMINI_BASE_URL"
)


@dataclass
class _Session:
    """What an agent's turns in one trial share."""

    endpoint: Endpoint
    recorder: Recorder


# A kind whose app calls models by itself, in a process that Evalwright starts.
class CapturingAgent(Agent):
    runs_in_worker: ClassVar[bool] = False
    """Whether the app runs in a Python worker, which serves one trial after another and is redirected from within."""
    reports_messages: ClassVar[bool] = False
    """Whether the app tells more of its conversation than its model calls do, so that its own messages are kept."""
    routes_without_capture: ClassVar[bool] = False
    """Whether it tells enough of its calls by itself for them to be audited at OpenRouter."""

    capture: bool | Capture = Field(
        False,
        description=(
            "Whether to send the app's model calls through a local gateway, which records its tool calls and cost and "
            "retries outages."
        ),
    )
    price: Price | None = Field(
        None, description="The model's price in US dollars per million tokens. It replaces the one in the price table."
    )
    openrouter: bool | OpenRouterOptions = Field(
        False,
        description="Set this if the app calls OpenRouter. An object can also pin the providers that may serve it.",
    )

    @model_validator(mode="after")
    def _openrouter_needs_capture(self) -> Self:
        if self.openrouter and not (self.capture or self.routes_without_capture):
            raise Refusal("openrouter needs capture: true, since only the gateway sees and pins an app's calls")
        return self

    @property
    def is_captured(self) -> bool:
        return bool(self.capture)

    @property
    def spec_env(self) -> Mapping[str, str]:
        """The variables that its spec gives its process."""
        env: Mapping[str, str] = getattr(self, "env", {})
        return env

    @property
    def openrouter_options(self) -> OpenRouterOptions:
        return self.openrouter if isinstance(self.openrouter, OpenRouterOptions) else OpenRouterOptions()

    def openrouter_uses(self) -> list[OpenRouterUse]:
        if not self.capture:
            return []
        env = routers.variables_of(self.spec_env)
        account = routers.account_of_sdk(env)
        if account is None and (self.openrouter or self.spec_env.keys() & ADDRESS_VARIABLES):
            account = routers.own_account(env)
        if account is None:
            return []
        options = self.openrouter_options
        models: list[str | None] = [*options.models] or [None]
        return [OpenRouterUse(account, model, options.preferences()) for model in models]

    def new_recorder(self, session_id: str | None) -> Recorder:
        return Recorder(session_id, self.price, named_urls(routers.variables_of(self.spec_env, ADDRESS_VARIABLES)))

    def shares_process(self, trial: Attempt) -> bool:
        """Whether other trials may run in this one's process at the same time, and so share its endpoint."""
        return False

    async def prepare(self, resources: Resources) -> None:
        if self.capture:
            await Gateway.of(resources)

    def check_capture(self, checkout: Checkout, env: Mapping[str, str]) -> None:
        """Refuse if the gateway would not know where the app's calls should go. `env` is the spec's."""
        if self.capture:
            environment = checkout.environment(env)
            addresses.base_urls(environment)
            if not self.runs_in_worker:
                _check_dotenv(checkout, environment)

    @asynccontextmanager
    async def capturing(self, trial: Attempt, env: Mapping[str, str]) -> AsyncIterator[dict[str, str]]:
        """Record the turn that runs in the block. It yields the variables to add to the spec's `env`, if any."""
        if not self.capture:
            yield {}
            return
        if "capture" not in trial.memory:
            trial.memory["capture"] = await self._open_session(trial, env)
        session: _Session = trial.memory["capture"]
        async with self.recording(trial, session.recorder):
            yield session.endpoint.environment

    def current_turn(self, trial: Attempt) -> Turn:
        """The turn that `capturing` is recording."""
        session: _Session = trial.memory["capture"]
        assert session.recorder.current is not None
        return session.recorder.current

    @asynccontextmanager
    async def recording(self, trial: Attempt, recorder: Recorder) -> AsyncIterator[Turn]:
        """Record a turn, and write it into the transcript around the answer that the block has put there."""
        fault: AgentFault | None = None
        async with recorder.turn(trial) as turn:
            # Nothing may be awaited before this, since a call can already be waiting for the turn.
            if trial.case.fixtures.gives_results:
                self._intercept_tools(trial, turn)
            # The pins come first, so that no reply is reused which was recorded under others.
            if self.openrouter and (preferences := self.openrouter_options.preferences()):
                turn.provider_steps.append(functools.partial(routers.add_pins, turn, preferences))
            turn.provider_steps.append(functools.partial(trial.state.call_reuse.answer, turn, self.price))
            _meter_captured_usage(trial, turn)
            try:
                yield turn
            except AgentFault as error:
                fault = error
            _excuse_waits(trial, turn)
            answered = time.perf_counter()
            await turn.end_calls(0 if fault and fault.kind == "timeout" else trial.settings.timeout_s)
        trial.excused_s += time.perf_counter() - answered
        trial.state.app_keys.update(turn.keys)
        if not recorder.has_seen_model:
            trial.transcript.uncaptured = self._why_unseen()
        elif not self.reports_messages:
            _write_conversation(trial.transcript, recorder, has_answer=fault is None)
        trial.transcript.tools_captured = recorder.conversation.has_main_loop
        _write_usage(trial, turn, recorder, has_report=fault is None or self.meters_itself)
        if error_to_raise := turn.fault() or _late_call_fault(turn, recorder, fault) or fault:
            raise error_to_raise

    def _intercept_tools(self, trial: Attempt, turn: Turn) -> None:
        """Have the turn's tool calls answered from the test's recording or tool_results."""
        if "interceptor" not in trial.memory:
            options = self.capture if isinstance(self.capture, Capture) else Capture()
            trial.memory["interceptor"] = Interceptor(AppTools(options, trial.state.given_results))
        interceptor: Interceptor = trial.memory["interceptor"]
        turn.app_steps.append(interceptor.answer_calls)
        turn.provider_steps.append(interceptor.refuse_unread)

    async def _open_session(self, trial: Attempt, env: Mapping[str, str]) -> _Session:
        """Give the trial an endpoint until it ends. A worker keeps its endpoint, so a trial that gets one gets both."""

        async def no_endpoints() -> list[Endpoint]:
            return []

        gateway = await Gateway.of(trial.resources)
        # The variants of a run's `models` share their workers.
        shares_process = self.shares_process(trial)
        key = ("endpoints", trial.checkout, self.model_dump_json(exclude={"model"}), shares_process)
        available = await trial.resources.once(key, no_endpoints)
        workspace = trial.workspace
        is_kept = self.runs_in_worker and not (workspace and workspace.is_offline)
        session_id = trial.case.session_id
        # Two steps of a flow may be the same agent, and only their endpoints tell their calls apart.
        endpoint = next((item for item in reversed(available) if session_id not in item.recorders), None)
        if endpoint is None or not is_kept:
            environment = trial.checkout.environment(env)
            endpoint = await gateway.add_endpoint(environment, workspace, redirects_worker=self.runs_in_worker)
            if shares_process:
                available.append(endpoint)
        elif not shares_process:
            available.remove(endpoint)
        if not shares_process:
            trial.state.stack.callback(available.append if is_kept else gateway.remove_endpoint, endpoint)
        recorder = self.new_recorder(session_id)
        trial.state.stack.enter_context(endpoint.serving(recorder))
        return _Session(endpoint, recorder)

    def _why_unseen(self) -> str:
        reason = _WHY_UNSEEN_IN_WORKER if self.runs_in_worker else _WHY_UNSEEN
        return f"capture saw no model call. Either the app made none, as when it answers from a cache, {reason}"


def _check_dotenv(checkout: Checkout, env: Mapping[str, str]) -> None:
    """Refuse an address that only the app's own file has. Ours would win, and lead to the provider's default."""
    unset = [name for name in addresses.DEFAULT_URLS if not env.get(name)]
    for file in (checkout.project.root / name for name in _DOTENV_FILES):
        settings = file.read_text(errors="replace") if file.is_file() else ""
        for name in unset:
            if re.search(rf"^[ \t]*(export[ \t]+)?{name}[ \t]*=[ \t]*[\"']?[^\s\"'#]", settings, re.MULTILINE):
                raise Refusal(
                    f"{file.name} sets {name}, but with capture the app gets the gateway's address there. "
                    f"Put {name} in the agent's env too, so that its calls are forwarded to the right place."
                )


def _excuse_waits(trial: Attempt, turn: Turn) -> None:
    """Take retries and waits for the rate limit out of the agent's latency, also where it timed itself."""
    excused_s = min(turn.clock.excused_s, trial.elapsed_s)
    trial.excused_s += excused_s
    if trial.transcript.latency_ms is not None:
        trial.transcript.latency_ms = max(0.0, round(trial.transcript.latency_ms - excused_s * 1000, 3))


def _write_conversation(transcript: Transcript, recorder: Recorder, *, has_answer: bool) -> None:
    """Put the captured messages in place of those that the app reported."""
    reported = transcript.tool_calls or []
    messages, transcript.incomplete = recorder.conversation.end_turn(transcript.output if has_answer else None)
    if calls := _without_model(reported, messages):
        messages.insert(0, Message(role="assistant", tool_calls=calls))
    transcript.messages[transcript.prompt_length :] = messages
    transcript.reports_tools = True


def _without_model(reported: list[ToolCall], messages: list[Message]) -> list[ToolCall]:
    """The reported calls of tools that no model called, such as a search that the app always starts with."""
    captured = {call.tool for message in messages for call in message.tool_calls or ()}
    return [call for call in reported if call.tool not in captured]


def _meter_captured_usage(trial: Attempt, turn: Turn) -> None:
    """Have the trial owe the captured usage, and not what the app reports of the same calls, should it be cut short."""
    meter = trial.state.meter
    meter.agent[:] = [usage for usage in meter.agent if usage is not trial.transcript.usage]
    meter.agent.append(turn.usage)


def _write_usage(trial: Attempt, turn: Turn, recorder: Recorder, *, has_report: bool) -> None:
    """Put the captured usage in place of what the app reported, or beside it if the app's main calls were not seen."""
    transcript = trial.transcript
    reported = transcript.usage
    transcript.usage = turn.usage
    if recorder.has_seen_model:
        transcript.model_calls = turn.calls
        transcript.model = None
        for call in turn.calls:
            transcript.note_model(call.model if call.api else None)
        # Earlier turns with no call were counted as being of unknown cost, and are now known to have been free.
        transcript.usage.unpriced_calls -= trial.memory.pop(_UNPRICED_TURNS, 0)
        return
    transcript.model_calls = [*transcript.model_calls, *turn.calls]
    if has_report:
        transcript.usage.add(reported)
        if reported == Usage(unpriced_calls=1):
            trial.memory[_UNPRICED_TURNS] = trial.memory.get(_UNPRICED_TURNS, 0) + 1
    elif turn.calls:
        transcript.usage.add_call(None)


def _late_call_fault(turn: Turn, recorder: Recorder, fault: AgentFault | None) -> AgentFault | None:
    """The fault for a turn that may have gone wrong only because its calls were taken for an earlier trial's."""
    if not turn.late_calls or (recorder.has_seen_model and fault is None):
        return None
    return AgentFault(
        "setup",
        f"the gateway refused {count(turn.late_calls, 'call')} from a thread or task that an earlier trial had "
        "started. If that serves every trial, start it when the app is imported.",
    )
