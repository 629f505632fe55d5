"""The results that a test brings with it: canned ones, and those of a recording."""

from collections import defaultdict

from anyio import to_thread

from evalwright.core import jsontext, matching
from evalwright.core.cases import Fixtures
from evalwright.core.messages import ToolCall
from evalwright.core.transcript import Transcript

REFUSED = "Refused: this is a replay, and the recorded run did not make this change. Nothing was done."
NO_RESULT = "There is no result for these arguments."


class GivenResults:
    """Answers tool calls from a test's tool_results or its recording.

    Each trial has its own, since results are used up in order.
    """

    def __init__(self, fixtures: Fixtures, *, live_reads: bool) -> None:
        self.replaying = fixtures.replayed is not None
        self.diverged = False
        """Whether the agent made a read for which the recording has no result."""
        self._live_reads = live_reads
        self._canned = fixtures.tool_results
        self._calls_answered: defaultdict[int, int] = defaultdict(int)
        """For each series of canned results, by the id of its first entry."""
        self._unused: list[ToolCall] = []
        self._tools_with_results: set[str] = set()
        if self.replaying:
            calls = Transcript.model_validate(fixtures.replayed).tool_calls or ()
            self._unused = [call for call in calls if call.source not in ("refused", "denied")]
            self._tools_with_results = {call.tool for call in self._unused if call.answered}

    @property
    def any(self) -> bool:
        """Whether the test gives any results at all."""
        return bool(self._tools_with_results or self._canned)

    def covers(self, tool: str) -> bool:
        """Whether calls of this tool can get a result here. A recording with results covers every tool."""
        return bool(self._tools_with_results) or self.mocks(tool)

    def mocks(self, tool: str) -> bool:
        """Whether the test has canned results for this tool."""
        return any(entry["tool"] == tool for entry in self._canned)

    def has_recorded_result(self, tool: str) -> bool:
        return tool in self._tools_with_results

    async def answer(self, call: ToolCall, *, read_only: bool, runnable: bool) -> None:
        """Answer a call from the recording, or else from a canned result. One that stays unanswered may be run."""
        if not self.replay(call, read_only=read_only, runnable=runnable) and self._canned:
            await to_thread.run_sync(self.canned, call)

    def replay(self, call: ToolCall, *, read_only: bool, runnable: bool) -> bool:
        """Answer a call from the recording, or refuse it. False lets it go on, which in a replay only a read may."""
        if not self.replaying:
            return False
        if read_only and runnable and self._live_reads:
            return False
        recorded = self._take_recorded(call)
        if recorded and recorded.answered:
            call.answer(recorded.output, "recorded", error=recorded.error)
        elif read_only:
            self.diverged = True
        elif recorded:
            call.answer("The recording has this call, but not its result.", "recorded", error=recorded.error)
        else:
            call.answer(REFUSED, "refused", error=True)
        return call.answered

    def _take_recorded(self, call: ToolCall) -> ToolCall | None:
        for index, recorded in enumerate(self._unused):
            if recorded.tool == call.tool and jsontext.same(recorded.arguments, call.arguments):
                return self._unused.pop(index)
        return None

    def canned(self, call: ToolCall) -> bool:
        """Answer a call from the first canned result that matches it, and return whether one did."""
        entries = [entry for entry in self._canned if entry["tool"] == call.tool]
        for first in entries:
            pattern = first.get("arguments", {})
            if matching.matches(pattern, call.arguments, subset=True):
                # Entries with the same arguments are given in turn, and the last repeats.
                series = [entry for entry in entries if jsontext.same(entry.get("arguments", {}), pattern)]
                entry = series[min(self._calls_answered[id(first)], len(series) - 1)]
                self._calls_answered[id(first)] += 1
                call.answer(entry["output"], "canned", error=entry.get("error", False))
                return True
        return False
