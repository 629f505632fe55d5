"""An agent is one async method from a case to a transcript."""

import time
from dataclasses import dataclass, field
from typing import Any, ClassVar

from evalwright.core.cases import Case
from evalwright.core.errors import Refusal
from evalwright.core.messages import read_messages
from evalwright.core.runs import Settings
from evalwright.core.transcript import Fault, FaultKind, Transcript
from evalwright.host.checkout import Checkout
from evalwright.host.programs import Runnable
from evalwright.host.resources import Resources


class AgentFault(Exception):
    """The agent gave no answer. A transient fault is worth trying again."""

    def __init__(
        self, kind: FaultKind, message: str, *, transient: bool = False, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.transient = transient
        self.retry_after_s = retry_after_s


@dataclass
class Trial:
    """One attempt at one case. The agent writes into the transcript as it goes, so a fault loses nothing."""

    case: Case
    settings: Settings
    resources: Resources
    checkout: Checkout
    transcript: Transcript = field(default_factory=Transcript)
    started: float = field(default_factory=time.perf_counter)
    excused_s: float = 0.0
    """Time that is not the agent's: attempts that were retried, backing off, and starting workers."""

    @property
    def elapsed_s(self) -> float:
        return time.perf_counter() - self.started - self.excused_s

    def out_of_time(self) -> AgentFault:
        return AgentFault("timeout", f"no answer within {self.settings.timeout_s:g} s")


class Agent(Runnable):
    example: ClassVar[dict[str, Any]]
    meters_itself: ClassVar[bool] = False
    """Whether usage is recorded call by call, as opposed to reported by the agent at the end."""

    kind: str
    description: str = ""

    def check_case(self, case: Case) -> None:
        """Refuse a case that this agent could not be given, before anything is spent."""

    async def prepare(self, resources: Resources) -> None:
        """Slow set-up, done before the first trial so that it is in no trial's latency."""

    async def act(self, trial: Trial) -> None:
        raise NotImplementedError

    async def run(self, case: Case, settings: Settings, resources: Resources, checkout: Checkout) -> Transcript:
        trial = Trial(case, settings, resources, checkout)
        transcript = trial.transcript
        transcript.begin(read_messages(case.messages))
        try:
            await self.act(trial)
        except AgentFault as fault:
            transcript.fault = Fault(kind=fault.kind, message=str(fault))
            if transcript.fault.blames_agent and not self.meters_itself:
                # It ran, and broke before it could say what it had spent.
                transcript.usage.add_call(None)
        except Refusal as refusal:
            transcript.fault = Fault(kind="setup", message=str(refusal))
        if transcript.latency_ms is None and (transcript.fault is None or transcript.fault.blames_agent):
            transcript.latency_ms = round(trial.elapsed_s * 1000, 3)
        checkout.check_unchanged()
        return transcript
