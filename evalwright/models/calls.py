"""The context of a call to a model or an endpoint, and the fault that a failed call raises."""

from dataclasses import dataclass

from evalwright.core.calls.observers import NO_OBSERVER, CallObserver
from evalwright.core.settings import RequestedSettings
from evalwright.core.transcript import FaultKind
from evalwright.host.resources import Resources


class AgentFault(Exception):
    """An agent or a model gave no answer. A transient fault is worth trying again.

    `status` and `retry_after_s` are those of the HTTP reply, if there was one.
    """

    def __init__(
        self,
        kind: FaultKind,
        message: str,
        *,
        transient: bool = False,
        retry_after_s: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.transient = transient
        self.retry_after_s = retry_after_s
        self.status = status


class Stall(AgentFault):
    """A model did not answer in time. It may only be thinking, and each try may be billed, so it gets one retry."""

    def __init__(self, timeout_s: float) -> None:
        message = f"the provider stalled for {timeout_s:g} s. If the model needs longer to think, raise timeout_s"
        super().__init__("provider", message, transient=True)


@dataclass(kw_only=True)
class Caller:
    """Whoever calls a model or an endpoint: its limits, and what retrying has cost it."""

    settings: RequestedSettings
    resources: Resources
    seed: int | None = None
    retries: int = 0
    excused_s: float = 0.0
    """Time that is not the agent's: attempts that were retried, backing off, and starting workers."""
    observer: CallObserver = NO_OBSERVER
