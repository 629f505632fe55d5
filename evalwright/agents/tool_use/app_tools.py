"""Which of a captured app's tool calls are answered from the test, and which reach the app."""

import re

from pydantic import Field

from evalwright.agents.tool_use.tool_results import NO_RESULT, GivenResults
from evalwright.core.messages import ToolCall
from evalwright.core.spec import Spec

# The structured output of Vercel's SDK, and pydantic-ai's, in which each of several types has its name at the end.
_FINAL_OUTPUT = re.compile(r"json|final_result(_\w+)?")
_HANDOFF = re.compile(r"transfer_(back_)?to_.+")


class Capture(Spec):
    """How the gateway treats an app's tools in tests that mock or replay them."""

    read_only: list[str] = Field([], description="The tools that change nothing, and that a replay may therefore run.")
    pass_through: list[str] = Field(
        [], description="The tools whose calls always reach the app, even in a test that mocks or replays tools."
    )


class AppTools:
    """The gateway's `ToolAnswers` for one trial. It is to an app what `Toolbox` is to a model agent."""

    def __init__(self, capture: Capture, results: GivenResults) -> None:
        self._capture = capture
        self._results = results

    def always_passes(self, tool: str) -> bool:
        is_final_output = bool(_FINAL_OUTPUT.fullmatch(tool)) and not self._results.mocks(tool)
        return is_final_output or tool in self._capture.pass_through

    def may_run(self, tool: str) -> bool:
        return tool in self._capture.read_only or tool in self._capture.pass_through

    async def answer(self, call: ToolCall, *, is_forced: bool) -> None:
        results = self._results
        is_mocked = results.mocks(call.tool)
        if self.always_passes(call.tool) or (not is_mocked and self._steers_app(call, is_forced=is_forced)):
            return
        read_only = call.tool in self._capture.read_only
        await results.answer(call, read_only=read_only, runnable=True)
        if is_mocked and not read_only and not call.answered:
            call.answer(NO_RESULT, None, error=True)

    def _steers_app(self, call: ToolCall, *, is_forced: bool) -> bool:
        """Whether a call is a handoff or a structured answer, without which the app cannot go on.

        transfer_to_account(amount) is no handoff, and a tool that gave the recording a result is no answer.
        """
        is_handoff = bool(_HANDOFF.fullmatch(call.tool)) and call.arguments == {}
        return is_handoff or (is_forced and not self._results.has_recorded_result(call.tool))
