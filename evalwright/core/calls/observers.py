"""The observer of a trial's calls, through which a run is followed while its trials are in flight."""

from collections.abc import Iterable

from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.messages import ToolCall


class CallObserver:
    """Is told of an agent's calls as they happen. This base class ignores them."""

    @property
    def is_followed(self) -> bool:
        """Whether anyone would see a call now. Work that is done only for the observer can be skipped if not."""
        return False

    def mask(self, keys: Iterable[str]) -> None:
        """Keep these keys, which an app has sent, out of whatever is shown from now on."""

    def model_call(self, call: ModelCall) -> None:
        """A call to a model has ended, well or badly."""

    def tool_call(self, call: ToolCall) -> None:
        """A model has asked for a tool."""

    def tool_result(self, call: ToolCall) -> None:
        """A tool's call has been answered."""


NO_OBSERVER = CallObserver()
