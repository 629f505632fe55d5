"""An agent that is a Python function in the project, or the agent object of a framework."""

import re
import time
from typing import Any, ClassVar

from pydantic import Field, field_validator

from evalwright.agents import outages, replies
from evalwright.agents.base import Attempt, Prompts
from evalwright.agents.command import ProgramAgent
from evalwright.agents.reply_messages import as_chat
from evalwright.core import jsontext
from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.cases import Case
from evalwright.core.errors import Refusal, located
from evalwright.host import attachments, file_use, templates
from evalwright.host.programs import PythonProgram
from evalwright.host.workers import CallResult, Target, WorkerLimit, WorkerPool, WorkerSession
from evalwright.host.workers.shared_worker import was_held_up
from evalwright.models.calls import AgentFault
from evalwright.models.costs import price_call

_TEMPLATE_USES_MODEL = re.compile(r"\{[{%][^}]*\bmodel\b")


class PythonAgent(ProgramAgent, PythonProgram):
    """A function, sync or async, or a pydantic-ai agent, an OpenAI Agents SDK agent or a compiled LangGraph
    graph. It runs in warm worker processes of the project's own interpreter. A function gets `arguments`, or
    else one dict {input, messages, vars, repetition, seed, workspace, session_id, attachments?}. It returns the
    answer, or {response, tool_calls?, messages?, context?, metadata?, metrics?}. An exception is a failure, unless
    it is a provider's outage, which is retried."""

    example: ClassVar[dict[str, Any]] = {"kind": "python", "target": "bot:answer", "sources": ["src/**/*.py"]}
    runs_in_worker: ClassVar[bool] = True

    target: Target = Field(
        description='The function or the framework\'s agent to call, as "module:name" or "path/file.py:name".'
    )
    arguments: dict[str, Any] | list[Any] | None = Field(
        None,
        description=(
            "The arguments to call the function with, by name or by position, in place of the usual dict. Strings are "
            'templates, as in {"text": "{{ input }}"}.'
        ),
    )
    trials_per_worker: int = Field(
        1, ge=1, le=256, description="How many trials may share one process at a time. More than 1 needs async code."
    )

    @field_validator("arguments")
    @classmethod
    def _valid_arguments(cls, arguments: Any) -> Any:
        templates.check(arguments)
        return arguments

    def prompts(self) -> Prompts:
        # A framework's agent gets the input beside its arguments.
        return Prompts(other=self.arguments)

    def passes_on_attachments(self) -> bool:
        # A framework's agent gets them with the messages, and its arguments seldom name the input.
        names = templates.names(self.arguments)
        return "attachments" in names or names.isdisjoint(("input", "messages"))

    def check_model_can_vary(self) -> None:
        if self.arguments is not None and not _TEMPLATE_USES_MODEL.search(jsontext.dumps(self.arguments)):
            raise Refusal("its arguments do not use {{ model }}, so every model would get the same call")

    def check_case(self, case: Case) -> None:
        # A test's workspace has no path until its trial starts.
        self._arguments_for(case, {"workspace": "WORKSPACE"} if case.fixtures.workspace is not None else {})

    def _arguments_for(self, case: Case, defaults: dict[str, Any]) -> Any:
        model = {"model": self.model} if self.model else {}
        with located("arguments"):
            return templates.render_json(self.arguments, defaults | case.variables() | model)

    def shares_process(self, trial: Attempt) -> bool:
        # A workspace is given in a variable, and ends what its trial started. Both go for a whole process.
        return self.trials_per_worker > 1 and trial.workspace is None and trial.state.may_share_worker

    async def run(self, trial: Attempt, gateway_variables: dict[str, str]) -> None:
        is_first_turn = "worker" not in trial.memory
        if is_first_turn:
            pool = await self._pool(trial, gateway_variables)
            trial.memory["worker"] = pool.session(trial.workspace, trial.case.session_id)
        worker: WorkerSession = trial.memory["worker"]
        if not trial.case.converses:
            async with worker:
                await self._take_turn(trial, worker, is_first_turn=True)
            return
        if is_first_turn:
            # All of a conversation's turns go to one worker, since the app may keep its history in memory.
            await trial.state.stack.enter_async_context(worker)
        await self._take_turn(trial, worker, is_first_turn=is_first_turn)

    async def _pool(self, trial: Attempt, gateway_variables: dict[str, str]) -> WorkerPool:
        async def make_limit() -> WorkerLimit:
            return WorkerLimit(trial.settings.concurrency)

        return await trial.resources.pool(
            trial.checkout,
            self.target,
            self.python,
            self.env | gateway_variables,
            sessions_per_worker=self.trials_per_worker if self.shares_process(trial) else 1,
            limit=await trial.resources.once("agents' workers", make_limit),
            watches_files=True,
        )

    async def _take_turn(self, trial: Attempt, worker: WorkerSession, *, is_first_turn: bool) -> None:
        started = time.perf_counter()
        left_s = trial.left_s
        returned = loaded = await worker.start()
        if not returned.fault and worker.runs_framework:
            returned = await worker.take_turn(self._turn(trial, is_first=is_first_turn), left_s)
        elif not returned.fault:
            returned = await self._call_function(trial, worker, left_s)
        if loaded.opened_files or returned.opened_files:
            workspace = trial.workspace.path if trial.workspace else None
            await file_use.report(trial.checkout, [*loaded.opened_files, *returned.opened_files], workspace)
        # Starting a worker, or waiting for one, is not the agent's time.
        trial.excused_s += time.perf_counter() - started - returned.seconds
        trial.transcript.stderr = returned.stderr
        _note_other_trials(trial, returned)
        self._raise_fault(trial, returned)
        if worker.runs_framework:
            await self._record_framework_reply(trial, returned.value)
        elif replies.is_reply(returned.value):
            await replies.record(trial, returned.value, model=self.model, price=self.price)
        else:
            replies.record_text(trial.transcript, returned.value)

    async def _call_function(self, trial: Attempt, worker: WorkerSession, timeout_s: float) -> CallResult:
        arguments = [self.payload(trial)] if self.arguments is None else self._arguments_for(trial.case, {})
        if isinstance(arguments, list):
            return await worker.call(arguments, timeout_s)
        return await worker.call([], timeout_s, arguments)

    def _turn(self, trial: Attempt, *, is_first: bool) -> dict[str, Any]:
        """The fields of a `runtime.frameworks.Turn`, and whether it opens a conversation."""
        if isinstance(self.arguments, list):
            raise Refusal("a framework's agent takes its arguments by name, not as a list")
        case = trial.case
        messages = case.messages if is_first else case.messages[-1:]
        return {
            "is_first": is_first,
            "messages": as_chat(attachments.inline(messages, trial.state.attachments)),
            "arguments": self._arguments_for(case, {}) or {},
            "model": self.model,
            "session_id": case.session_id,
        }

    def _raise_fault(self, trial: Attempt, returned: CallResult) -> None:
        fault = returned.fault
        if fault and fault.kind == "timeout" and trial.left_s <= 0:
            raise trial.out_of_time()
        if fault and returned.provider_error:
            raise outages.fault_for(outages.ProviderError(**returned.provider_error), crash=fault.message)
        if fault and fault.kind == "crash":
            raise outages.fault_for(None, crash=fault.message)
        if fault:
            raise AgentFault(fault.kind, fault.message)
        if returned.value is None:
            raise AgentFault("malformed", f"{self.target} returned None")

    async def _record_framework_reply(self, trial: Attempt, reply: dict[str, Any]) -> None:
        """Record a reply whose usage comes call by call, so that each call is priced by its own model."""
        calls = [ModelCall.model_validate(call) for call in reply.pop("model_calls")]
        transcript = trial.transcript
        replies.record_reply(transcript, reply)
        if not calls:
            return
        if self.price is None:
            await replies.load_prices(trial)
        # The reply has no metrics, so it was counted as one call of unknown cost.
        transcript.usage.unpriced_calls -= 1
        for call in calls:
            call.started_at = time.time()
            price_call(call, model=None, price=self.price)
            transcript.usage.add_model_call(call)
            transcript.note_model(call.model)
        transcript.model_calls = calls


def _note_other_trials(trial: Attempt, returned: CallResult) -> None:
    """Record what the trials that share its worker have done to a trial."""
    state = trial.state
    if was_held_up(returned.held_up_s, trial.earlier_s + returned.seconds):
        state.is_untimed = True
        trial.transcript.stderr += (
            f"Evalwright: other trials blocked this worker's event loop for {returned.held_up_s:.1f} s, so the latency "
            "is unknown. To measure it, leave out trials_per_worker.\n"
        )
    # An earlier turn that was held up has used some of the time limit.
    lost_its_time = state.is_untimed and returned.fault is not None and returned.fault.kind == "timeout"
    state.needs_own_worker = state.needs_own_worker or returned.needs_own_worker or lost_its_time
