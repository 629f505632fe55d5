"""One trial from end to end: its workspace, the agent's turns, and the state that they leave."""

import dataclasses
import time
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

import anyio

from evalwright.agents.base import Agent, Attempt, TrialState, UsageMeter
from evalwright.agents.capture import CapturingAgent
from evalwright.agents.conversation import Conversation
from evalwright.agents.simulated_user import SimulatedUser
from evalwright.agents.standings import Peers
from evalwright.agents.tool_use.tool_results import GivenResults
from evalwright.agents.tool_use.tool_specs import McpServer
from evalwright.core.calls.observers import NO_OBSERVER, CallObserver
from evalwright.core.cases import Case, Fixtures
from evalwright.core.errors import Refusal, located
from evalwright.core.files.sources import Sources
from evalwright.core.files.workspaces import WorkspaceSpec
from evalwright.core.settings import RequestedSettings
from evalwright.core.transcript import CallRecording, Fault, RestartCause, Transcript
from evalwright.gateway.reuse import CallReuse
from evalwright.host import attachments, pauses
from evalwright.host.checkout import Checkout
from evalwright.host.programs import Program
from evalwright.host.resources import Resources
from evalwright.host.secrets import WORKSPACE_REFERENCE, Masker, uses_workspace
from evalwright.host.time_limits import TOLERATED_DELAY
from evalwright.host.workspaces.workspace import open_workspace
from evalwright.models.calls import AgentFault, Caller
from evalwright.models.retries import with_retries

_MAX_OWN_WORKERS = 4
"""How many of a shared worker's trials start again at once. All of them would take the memory that sharing saves."""


def check_fit(agent: Agent, case: Case, settings: RequestedSettings) -> None:
    """Refuse, before anything is spent, a test whose promises this agent could not be held to."""
    if agent.only_backend:
        agent.check_case(case)
        return
    fixtures = case.fixtures
    if not settings.allow_live_tools:
        _check_given_results_apply(agent, fixtures)
    if fixtures.workspace and WorkspaceSpec.parse(fixtures.workspace).sandbox:
        for part in agent.leaves():
            part.check_confinable()
    if not _has_workspace(agent, fixtures):
        _check_needs_no_workspace(agent)
    if fixtures.user and not case.messages:
        # The simulated user will open the conversation, so any greeting can stand in for it.
        case = dataclasses.replace(case, input="Hello.", messages=[{"role": "user", "content": "Hello."}])
    agent.check_case(agent.given(case))


def _check_given_results_apply(agent: Agent, fixtures: Fixtures) -> None:
    """Refuse an agent that would run real tools in a test that means to stand in for them."""
    if not fixtures.gives_results:
        return
    field = "tool_results" if fixtures.replayed is None else "recording"
    for part in agent.leaves():
        if not _can_intercept(part):
            advice = "Give it capture: true, or if" if isinstance(part, CapturingAgent) else "If"
            raise Refusal(
                f"a {part.kind} agent runs its own tools, so the test's {field} cannot stand in for them and "
                f"its writes would really happen. {advice} that is safe, pass allow_live_tools=true to start_run."
            )


def _has_workspace(agent: Agent, fixtures: Fixtures) -> bool:
    if fixtures.workspace is not None:
        return True
    return any(part.needs_workspace for part in agent.leaves()) if agent.has_steps else agent.needs_workspace


def _check_needs_no_workspace(agent: Agent) -> None:
    for part in agent.leaves():
        for tool in part.tool_specs():
            if isinstance(tool, McpServer) and WORKSPACE_REFERENCE in tool.label:
                raise Refusal(f"its MCP server takes {WORKSPACE_REFERENCE}, but the test has no workspace")
        if any(isinstance(spec, Program) and uses_workspace(spec.env) for spec in (part, *part.tool_specs())):
            raise Refusal(f"its env takes {WORKSPACE_REFERENCE}, but the test has no workspace")


def intercepts(agent: Agent) -> bool:
    """Whether every tool call of the agent, in all of its parts, passes through Evalwright."""
    return all(map(_can_intercept, agent.leaves()))


def relies_on_capture(agent: Agent) -> bool:
    """Whether some of its tool calls pass through Evalwright only as long as an app's model calls reach the gateway."""
    return any(part.is_captured for part in agent.leaves())


def _can_intercept(part: Agent) -> bool:
    return part.intercepts_tools or part.is_captured


def secret_names(case: Case) -> list[str]:
    """The environment variables to mask on account of the case, which are those of its simulated user."""
    return SimulatedUser.parse(case.fixtures.user).secret_names() if case.fixtures.user else []


async def run_trial(
    agent: Agent,
    case: Case,
    settings: RequestedSettings,
    resources: Resources,
    checkout: Checkout,
    meter: UsageMeter,
    peers: Peers | None,
    call_recordings: list[CallRecording] | None = None,
    observer: CallObserver = NO_OBSERVER,
) -> Transcript:
    """Run an agent on one case, and return the ungraded transcript.

    After an outage that the agent reports, the whole trial starts again, with a new session and workspace. Repeating
    only the turn would have it meet whatever it had half done. So it does after a pause of this process, and
    after trouble in a worker that it shared. Each start gives the case a new `session_id`.
    """
    transcripts: list[Transcript] = []
    app_keys: set[str] = set()
    restarted_after: set[RestartCause] = set()

    async def start_once(*, may_share_worker: bool) -> tuple[TrialState, bool]:
        """Run the trial, and return its state and whether a pause spoiled it."""
        given_results = GivenResults(case.fixtures, live_reads=settings.reads == "live")
        state = TrialState(
            given_results, meter, peers=peers, call_reuse=CallReuse(call_recordings), checkouts={checkout}
        )
        state.may_share_worker = may_share_worker
        case.session_id = str(uuid.uuid4())
        trial = Attempt(
            settings=settings,
            resources=resources,
            seed=case.seed,
            case=case,
            checkout=checkout,
            state=state,
            observer=observer,
        )
        paused_before_s = resources.pauses.paused_s
        transcripts.append(await _run_session(agent, trial))
        app_keys.update(state.app_keys)
        return state, _was_spoiled(transcripts[-1], trial, resources.pauses.paused_s - paused_before_s)

    async def start() -> None:
        for _ in range(pauses.MAX_ATTEMPTS):
            state, was_paused = await start_once(may_share_worker=True)
            if state.needs_own_worker and not state.is_unprotected:
                restarted_after.add("shared_worker")
                async with await resources.once("own workers", _own_worker_slots):
                    state, was_paused = await start_once(may_share_worker=False)
            if state.outage:
                raise state.outage
            if not was_paused or state.is_unprotected:
                return
            restarted_after.add("pause")
        raise AgentFault("setup", f"Evalwright's own process was paused in each of {pauses.MAX_ATTEMPTS} attempts")

    try:
        if agent.reports_outages:
            caller = Caller(settings=settings, resources=resources)
            # The address is this run's alone, so that its rate limits slow down no other run.
            await with_retries(caller, address=f"run {id(resources)}", call=start, model=str(id(agent)))
        else:
            await start()
    except AgentFault as fault:
        transcripts[-1].fault = Fault(kind=fault.kind, message=str(fault))
    *abandoned, transcript = transcripts
    if restarted_after:
        transcript.restarted_after = sorted(restarted_after)
    for earlier in abandoned:
        transcript.retries += earlier.retries + 1
        transcript.abandoned_usd += earlier.usage.paid_usd + earlier.abandoned_usd
    return Masker(keys=app_keys).record(transcript) if app_keys else transcript


async def _own_worker_slots() -> anyio.Semaphore:
    return anyio.Semaphore(_MAX_OWN_WORKERS)


def _was_spoiled(transcript: Transcript, trial: Attempt, paused_s: float) -> bool:
    """Whether a pause may have decided a trial's outcome or its latency.

    A long one spoils right answers too, since running only the failures again would flatter the agent. For the same
    reason, a short one spoils a time-out only if it came near the end.
    """
    if not paused_s:
        return False
    took_s = time.perf_counter() - trial.started if transcript.latency_ms is None else transcript.latency_ms / 1000
    tolerated_s = TOLERATED_DELAY * took_s
    if paused_s > tolerated_s:
        return True
    timed_out = transcript.fault is not None and transcript.fault.kind == "timeout"
    if timed_out or (trial.workspace and trial.workspace.has_timed_out):
        # An answer may have been waiting to be read when the time ran out.
        return trial.resources.pauses.since_pause_s < tolerated_s
    return False


async def _run_session(agent: Agent, trial: Attempt) -> Transcript:
    """Take the agent through a trial once, in a fresh workspace if it has one."""
    fixtures = trial.case.fixtures
    state = trial.state
    if fixtures.attachments or _has_workspace(agent, fixtures):
        async with AsyncExitStack() as stack:
            try:
                trial = await _with_files(agent, trial, stack)
            except Refusal as refusal:
                return Transcript(fault=Fault(kind="setup", message=str(refusal)))
            transcript = await _run_turns(agent, trial)
            if state.workspace:
                verify = transcript.fault is None and not transcript.replayed
                transcript.end_state = await state.workspace.end_state(verify=verify)
    else:
        transcript = await _run_turns(agent, trial)
    for used in state.checkouts:
        await used.confirm_unchanged()
    return transcript


async def _run_turns(agent: Agent, trial: Attempt) -> Transcript:
    """Let the agent answer each of the user's turns, and note how its tools and model calls were answered."""
    case = trial.case
    state = trial.state
    async with state.stack:
        if case.converses:
            transcript = await Conversation(agent, trial).run()
        else:
            transcript = await agent.attempt(trial)
    if transcript.uncaptured and case.fixtures.gives_results and not trial.settings.allow_live_tools:
        _mark_unprotected(transcript, state)
    transcript.replayed = state.given_results.replaying and _was_intercepted(agent, transcript)
    transcript.diverged = state.given_results.diverged
    transcript.first_difference = state.call_reuse.first_difference(transcript.fault)
    _drop_unknown_times(transcript, is_untimed=state.is_untimed)
    return transcript


async def _with_files(agent: Agent, trial: Attempt, stack: AsyncExitStack) -> Attempt:
    """The trial with its attachments and its workspace, which last until the stack is closed."""
    fixtures = trial.case.fixtures
    if fixtures.files:
        stack.enter_context(trial.resources.contents.holding(fixtures.files.files.values()))
    if fixtures.attachments:
        with located("attachments"):
            trial = await _with_attachments(trial, stack)
    if _has_workspace(agent, fixtures):
        with located("the workspace could not be set up"):
            trial = await _with_workspace(trial, stack)
    return trial


async def _with_workspace(trial: Attempt, stack: AsyncExitStack) -> Attempt:
    """The trial in a fresh workspace, and with its clock started anew, so that the set-up is not in its latency."""
    case = trial.case
    spec = WorkspaceSpec.parse(case.fixtures.workspace or {})
    workspace = await stack.enter_async_context(open_workspace(spec, case.fixtures.files or Sources(), trial.resources))
    workspace.outside_folders += [Path(path).parent for path in case.attachments]
    trial.state.workspace = workspace
    return trial.follow(dataclasses.replace(case, workspace=str(workspace.path)))


async def _with_attachments(trial: Attempt, stack: AsyncExitStack) -> Attempt:
    """The trial with its attachments loaded and copied to files, and its clock started anew."""
    trial.state.attachments = await attachments.load(trial.case.fixtures, trial.resources.load_contents)
    files = await stack.enter_async_context(attachments.copies(trial.state.attachments))
    return trial.follow(dataclasses.replace(trial.case, attachments=[str(file) for file in files]))


def _drop_unknown_times(transcript: Transcript, *, is_untimed: bool) -> None:
    """Leave a trial or step untimed if the trial was held up, or if it reused a call, which takes no time."""
    if is_untimed or transcript.reused_calls:
        transcript.latency_ms = None
        transcript.first_token_ms = None
        for step in transcript.steps.values():
            _drop_unknown_times(step, is_untimed=is_untimed)


def _was_intercepted(agent: Agent, transcript: Transcript) -> bool:
    """Whether any of a trial's tool calls could be answered from its test."""
    return any(part.intercepts_tools or (part.is_captured and not transcript.uncaptured) for part in agent.leaves())


def _mark_unprotected(transcript: Transcript, state: TrialState) -> None:
    """Keep a trial whose tools may really have run from being graded, and from starting again after an outage."""
    state.outage = None
    state.is_unprotected = True
    message = f"the test mocks or replays the app's tools, but they may really have run: {transcript.uncaptured}"
    transcript.fault = transcript.fault or Fault(kind="setup", message=message)
