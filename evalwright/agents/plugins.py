"""Agents that other packages add: what is checked of their classes, and what surrounds each of their answers."""

import logging
from typing import Any, cast

import anyio

from evalwright.agents import replies
from evalwright.agents.base import Agent, Attempt
from evalwright.core.errors import Refusal, innermost
from evalwright.host.checkout import SourcesChanged
from evalwright.host.plugins.packages import describe_error
from evalwright.host.plugins.parts import AbsentPart, PluginPart
from evalwright.host.plugins.registry import check_implements
from evalwright.models.calls import AgentFault


def check_class(own: type[Agent]) -> None:
    """Refuse a class that a plugin cannot offer as an agent."""
    check_implements(own, Agent, "act")
    for name in ("has_steps", "is_placeholder", "only_backend"):
        if getattr(own, name):
            raise Refusal(f"only built-in agents can set {name}")


async def record_answer(trial: Attempt, answer: Any) -> None:
    """Write an agent's answer into its trial: a text, or a reply such as a python agent returns."""
    if replies.is_reply(answer):
        await replies.record(trial, answer, model=None, price=None)
    else:
        replies.record_text(trial.transcript, answer)


# Laid over a plugin's agent. It keeps the time limit, and makes a mistake in the plugin an errored trial.
class AgentGuard(PluginPart):
    async def act(self, trial: Attempt) -> None:
        with anyio.move_on_after(trial.left_s) as scope:
            try:
                returned = await cast(Any, super()).act(trial)
            except (Exception, SystemExit) as caught:
                error = innermost(caught)
                if isinstance(error, AgentFault | Refusal | SourcesChanged):
                    raise error from None
                logging.getLogger(__name__).debug("The plugin %s broke", self._release, exc_info=error)
                raise AgentFault("setup", f"the plugin {self._release} broke: {describe_error(error)}") from None
        if scope.cancelled_caught:
            raise trial.out_of_time()
        if returned is not None:
            raise AgentFault("setup", f"the plugin {self._release} returned its answer; pass it to record_answer")


class AbsentAgent(AbsentPart, Agent):
    """Stands for a stored agent whose release of its plugin is not installed."""

    async def act(self, trial: Attempt) -> None:
        raise Refusal(self._why)
