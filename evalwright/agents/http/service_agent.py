"""The `start` option, with which Evalwright runs an http agent's service and gives each trial a copy of it."""

import functools
import os
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Self

import anyio
from pydantic import Field, model_validator

from evalwright.agents.base import Attempt
from evalwright.agents.capture import CapturingAgent
from evalwright.agents.http.posting import NoReply
from evalwright.agents.http.service import PortTaken, Service
from evalwright.agents.http.service_pool import ServicePool
from evalwright.core.cases import Case
from evalwright.core.errors import Refusal
from evalwright.core.transcript import Transcript
from evalwright.gateway.recorder import Recorder, Turn
from evalwright.gateway.server import Gateway
from evalwright.host import secrets, trust
from evalwright.host.checkout import Checkout
from evalwright.host.folders import scratch_folder
from evalwright.host.programs import Environment, Url, Word, check_program
from evalwright.host.project import VENV_FOLDERS, Project
from evalwright.host.secrets import WORKSPACE_REFERENCE
from evalwright.host.source_files import script_file
from evalwright.host.workers import target_file
from evalwright.host.workspaces.tunnels import InboundTunnel
from evalwright.models.calls import AgentFault, Caller

PORT_REFERENCE = "${PORT}"
_SERVICE_URL = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\]):\$\{PORT\}([/?].*)?")
_PYTHON_TARGET = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*(\(.*\))?")
_PROGRAM_FOLDERS = (*(f"{venv}/bin" for venv in VENV_FOLDERS), "node_modules/.bin")
_FIELDS_OF_START = ("env", "ready", "start_timeout_s", "fresh")
_PORT_TRIES = 3
_QUIET_S = 0.05
"""How long a captured service must make no call after its reply, before it is taken to have finished."""


@dataclass
class _Loan:
    """The copy that a trial has for all of its turns."""

    service: Service
    recorder: Recorder | None


# The part of the http kind that runs its service. Without `start`, the service is one that runs already.
class ServiceAgent(CapturingAgent):
    url: Url = Field(description="The address that each turn is posted to.")
    start: list[Word] | None = Field(
        None,
        min_length=1,
        description=(
            "A command that starts the service on the port ${PORT}. Each running trial has a copy of the service to "
            "itself."
        ),
    )
    env: Environment = Field(
        {}, description="Extra environment variables for the start command. Their values can use ${NAME}."
    )
    ready: str | None = Field(
        None,
        pattern=r"^/[!-~]*$",
        description=(
            "A path that answers a GET once the started service is ready. Default: it is ready when its port opens."
        ),
    )
    start_timeout_s: float = Field(
        120, gt=0, le=3600, description="How many seconds the started service may take to be ready."
    )
    fresh: bool = Field(
        False,
        description=(
            "Whether to start a new copy of the service for each trial, so that no trial sees state that another left."
        ),
    )

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        if self.start and not _SERVICE_URL.fullmatch(self.url):
            raise Refusal(
                "with start, url should begin with http://127.0.0.1:${PORT}, since each copy has its own port"
            )
        if self.start:
            return self
        if self.capture:
            raise Refusal(
                "capture needs start: only a service that Evalwright starts can be sent to the gateway, and have its "
                "calls told apart by trial"
            )
        if fields := [name for name in _FIELDS_OF_START if name in self.stored()]:
            raise Refusal(f"{fields[0]} needs start, the command that runs the service")
        return self

    def with_port(self, text: str, port: int) -> str:
        """A text with a copy's port filled in. Without `start`, ${PORT} is a variable like any other."""
        return text.replace(PORT_REFERENCE, str(port)) if self.start else text

    def own_variables(self) -> list[str]:
        return ["PORT"] if self.start else []

    def source_patterns(self, project: Project) -> list[str]:
        """The script or the Python module that `start` names."""
        command = self.start or []
        modules = [word for word in command if _PYTHON_TARGET.fullmatch(word)]
        if "-m" in command[:-1]:
            module = command[command.index("-m") + 1]
            modules += [module, f"{module}.__main__"] if re.fullmatch(r"[\w.]+", module) else []
        return [*script_file(project, command), *(path for name in modules for path in target_file(project, name))]

    def check_allowed(self) -> None:
        if self.start:
            trust.check_process()
            trust.check_variables(secrets.references(*self._env_for(port=1).values()))

    def check_ready(self, checkout: Checkout) -> None:
        if self.start:
            env = self._env_for(port=1)
            check_program(self.start, checkout, _environment(checkout, env), spec_env=env)
            self.check_capture(checkout, env)
        elif checkout.outdated:
            raise Refusal(
                f"{checkout.outdated[0]} changed since this version. An older version of an http agent can run "
                "only if it has start."
            )

    def check_confinable(self) -> None:
        if not self.start:
            raise Refusal(
                "the test asks for a sandbox, which an http agent can use only if Evalwright starts it. Give it start."
            )

    def check_case(self, case: Case) -> None:
        if self._takes_workspace and case.fixtures.workspace is None:
            raise Refusal(f"its service takes {WORKSPACE_REFERENCE}, but the test has no workspace")

    @property
    def _takes_workspace(self) -> bool:
        return any(WORKSPACE_REFERENCE in text for text in (*(self.start or ()), *self.env.values()))

    @property
    def _host(self) -> str:
        match = _SERVICE_URL.fullmatch(self.url)
        assert match is not None
        return match[1]

    def _env_for(self, port: int) -> dict[str, str]:
        return {"PORT": str(port)} | {name: self.with_port(value, port) for name, value in self.env.items()}

    @asynccontextmanager
    async def serving(self, trial: Attempt) -> AsyncIterator[Service]:
        """The trial's copy of the service, for the turn that runs in the block."""
        is_first_turn = "service" not in trial.memory
        if is_first_turn:
            with trial.excusing():
                trial.memory["service"] = await self._borrow(trial)
        loan: _Loan = trial.memory["service"]
        if loan.recorder is None:
            async with _watching(trial, loan.service, is_first_turn=is_first_turn):
                yield loan.service
            return
        sent_at = time.perf_counter()
        async with self.recording(trial, loan.recorder) as turn:
            try:
                async with _watching(trial, loan.service, is_first_turn=is_first_turn):
                    yield loan.service
            finally:
                if loan.service.is_in_order:
                    await _wait_until_quiet(trial, turn, loan.service)
        _excuse_waits_before_first_token(trial.transcript, turn, sent_at)

    async def _borrow(self, trial: Attempt) -> _Loan:
        """Take a copy from the pool until the trial ends."""
        pool = await ServicePool.of(trial.resources, trial.settings.concurrency)
        workspace = trial.workspace
        is_sandboxed = workspace is not None and workspace.sandboxed
        # Variants that differ only in their requests share their copies.
        launch = self.model_dump_json(include={"start", "capture", *_FIELDS_OF_START})
        key = (trial.checkout, self._host, launch, is_sandboxed)
        service = await pool.take(key, functools.partial(self._start_on_free_port, trial))
        reusable = not (self.fresh or self._takes_workspace or is_sandboxed)
        trial.state.stack.push_async_callback(pool.give_back, key, service, reusable=reusable)
        # What it has logged so far belongs to earlier trials.
        service.take_stderr()
        if service.endpoint is None:
            return _Loan(service, None)
        recorder = self.new_recorder(trial.case.session_id)
        trial.state.stack.enter_context(service.endpoint.serving(recorder))
        return _Loan(service, recorder)

    async def _start_on_free_port(self, trial: Attempt) -> Service:
        # Another program can take the port before the service has opened it.
        for _ in range(_PORT_TRIES - 1):
            with suppress(PortTaken):
                return await self._start(trial)
        try:
            return await self._start(trial)
        except PortTaken as refusal:
            raise Refusal(f"{refusal}. Each copy must listen on its own ${{PORT}}, and on no fixed port.") from None

    async def _start(self, trial: Attempt) -> Service:
        service = Service(self._host)
        try:
            env = _environment(trial.checkout, self._env_for(service.port))
            command = [self.with_port(word, service.port) for word in self.start or ()]
            if self.capture:
                gateway = await Gateway.of(trial.resources)
                service.endpoint = await gateway.add_endpoint(env, trial.workspace)
                service.stack.callback(gateway.remove_endpoint, service.endpoint)
                env |= service.endpoint.environment
            workspace = trial.workspace
            if workspace and (workspace.sandboxed or self._takes_workspace):
                env = workspace.fill_in(env)
                command = await self._in_workspace(trial, service, command)
            async with self._recording_start(trial, service):
                await service.start(
                    command, cwd=trial.checkout.folder, env=env, ready=self.ready, timeout_s=self.start_timeout_s
                )
        except BaseException:
            trial.transcript.stderr = service.take_stderr()
            await service.aclose()
            raise
        return service

    async def _in_workspace(self, trial: Attempt, service: Service, command: list[str]) -> list[str]:
        """The command for a copy that serves this trial's workspace alone, in its sandbox if it has one."""
        workspace = trial.workspace
        assert workspace is not None
        if workspace.is_offline:
            folder = await service.stack.enter_async_context(scratch_folder("tunnel-"))
            service.tunnel = InboundTunnel(self._host.strip("[]"), service.port, folder)
            service.stack.callback(service.tunnel.close)
        command = [word.replace(WORKSPACE_REFERENCE, str(workspace.path)) for word in command]
        return workspace.confine(command, trial.checkout, cwd=trial.checkout.folder, inbound=service.tunnel)

    @asynccontextmanager
    async def _recording_start(self, trial: Attempt, service: Service) -> AsyncIterator[None]:
        """Forward the calls that a copy makes as it starts, as to embed documents. The run pays, and no trial does."""
        if service.endpoint is None:
            yield
            return
        recorder = self.new_recorder(None)
        with service.endpoint.serving(recorder):
            async with recorder.turn(Caller(settings=trial.settings, resources=trial.resources)) as turn:
                try:
                    yield
                    await turn.end_calls(self.start_timeout_s)
                finally:
                    trial.transcript.abandoned_usd += turn.usage.known_cost_usd
                    if fault := turn.fault():
                        raise AgentFault(fault.kind, f"while the service started: {fault}")


def _environment(checkout: Checkout, spec_env: Mapping[str, str]) -> dict[str, str]:
    """A copy's environment. The project's own programs come first on its PATH, as when its author starts it."""
    env = checkout.environment(spec_env)
    if "PATH" not in spec_env:
        folders = (str(checkout.project.root / folder) for folder in _PROGRAM_FOLDERS)
        env["PATH"] = os.pathsep.join([*filter(os.path.isdir, folders), *os.get_exec_path()])
    return env


@asynccontextmanager
async def _watching(trial: Attempt, service: Service, *, is_first_turn: bool) -> AsyncIterator[None]:
    """Keep a service's stderr for the turn in the block, and name the cause of a fault."""
    had_answered = service.has_answered
    service.is_in_order = False
    try:
        yield
        service.is_in_order = True
    except AgentFault as fault:
        is_unreachable = isinstance(fault, NoReply) and fault.when == "connecting"
        if is_unreachable and is_first_turn and had_answered:
            raise AgentFault("provider", "the service had ended after an earlier trial", transient=True) from None
        with trial.excusing():
            explained = await service.explain(fault)
        service.is_in_order = not is_unreachable and fault.kind != "timeout"
        raise explained from None
    finally:
        service.has_answered = True
        trial.transcript.stderr = service.take_stderr()


def _excuse_waits_before_first_token(transcript: Transcript, turn: Turn, sent_at: float) -> None:
    """Take the gateway's retries and waits out of the time to first token, as they are taken out of the latency."""
    if transcript.first_token_ms is not None:
        waited_s = turn.clock.excused_before(sent_at + transcript.first_token_ms / 1000)
        transcript.first_token_ms = max(0.0, round(transcript.first_token_ms - waited_s * 1000, 3))


async def _wait_until_quiet(trial: Attempt, turn: Turn, service: Service) -> None:
    """Wait for the calls that a service goes on to make after its reply, which would count for the next trial."""
    service.is_in_order = False
    deadline = time.monotonic() + trial.settings.timeout_s
    with trial.excusing():
        while not service.is_in_order and time.monotonic() < deadline:
            calls = len(turn.calls)
            await anyio.sleep(_QUIET_S)
            await turn.end_calls(trial.settings.timeout_s)
            service.is_in_order = len(turn.calls) == calls
