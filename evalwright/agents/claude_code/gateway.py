"""Claude Code behind the gateway: the settings that would lead it past, and the tool calls that it never sees."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evalwright.agents.claude_code.permissions import SETTINGS_FILE, read_settings
from evalwright.agents.claude_code.session import CLOUD_SWITCHES
from evalwright.core.errors import Refusal
from evalwright.core.figures import figure
from evalwright.core.messages import Message
from evalwright.core.text import count
from evalwright.core.transcript import Transcript
from evalwright.formats.fields import object_of, text
from evalwright.formats.logs.claude.stream import StreamReader
from evalwright.gateway import addresses
from evalwright.gateway.exchanges import AppConnection, Reply, Request, Send
from evalwright.gateway.recorder import Turn
from evalwright.models.calls import AgentFault

_SETTINGS_FILES = (SETTINGS_FILE, ".claude/settings.local.json")
_OFF = ("", "0", "false", "no", "off")


def check_environment(env: Mapping[str, str]) -> None:
    """Refuse an environment in which Claude Code's calls would not reach the gateway, or could not be forwarded."""
    addresses.base_urls(env)
    if switch := _cloud_switch(env):
        raise Refusal(
            f"capture works only when Claude Code calls Anthropic's API, but {switch} sends its calls to a cloud "
            "provider"
        )


def check_settings(workspace: Path) -> None:
    """Refuse a workspace whose settings choose where the calls go, since they outrank the environment."""
    for file in _SETTINGS_FILES:
        env = object_of(read_settings(workspace / file).get("env"))
        if name := "ANTHROPIC_BASE_URL" if "ANTHROPIC_BASE_URL" in env else _cloud_switch(env):
            raise Refusal(
                f"the workspace's {file} sets {name}, so Claude Code's calls would not go through capture's gateway"
            )


def _cloud_switch(env: Mapping[str, object]) -> str | None:
    return next((name for name in CLOUD_SWITCHES if str(env.get(name, "")).lower() not in _OFF), None)


def check_steps(transcript: Transcript, max_steps: int | None) -> None:
    """Fail a turn that passed its step limit with the replies that Claude Code never saw, and so did not count."""
    steps = sum(message.role == "assistant" and not message.subagent for message in transcript.own_messages)
    if max_steps is not None and steps > max_steps:
        raise AgentFault("step_limit", f"made {count(steps, 'model call')}, and the limit is {max_steps}")


@dataclass
class _Rounds:
    """The model's replies on the way to answering one request of Claude Code's."""

    hidden: list[Message] = field(default_factory=list)
    """Those whose tool calls were all answered by the gateway."""
    last: Reply | None = None


class HiddenRounds:
    """One turn's tool calls that the gateway answered, which Claude Code's stream therefore lacks.

    It adds a step to the turn, after the one that answers calls. `budget_usd` is what the turn may spend.
    """

    def __init__(self, turn: Turn, *, budget_usd: float | None) -> None:
        self.has_replies = False
        self._turn = turn
        self._budget_usd = budget_usd
        self._rounds: dict[AppConnection, _Rounds] = {}
        turn.app_steps.append(self._note)

    async def _note(self, request: Request, send: Send) -> Reply:
        rounds = self._rounds.setdefault(request.app, _Rounds())
        if rounds.last:
            rounds.hidden.append(rounds.last.read.message)
            rounds.last = None
        self._check_budget()
        reply = await send(request)
        if reply.is_answer:
            rounds.last = reply
            self.has_replies = True
        self._check_budget()
        return reply

    def _check_budget(self) -> None:
        if self._budget_usd is not None and self._turn.usage.known_cost_usd >= self._budget_usd:
            raise AgentFault(
                "budget", f"reached the ${figure(self._budget_usd)} that max_budget_usd left for this turn"
            )

    def add_to(self, reader: StreamReader) -> None:
        """Put the hidden calls into the transcript, before or in the reply that Claude Code got in the end."""
        messages = reader.transcript.messages
        for rounds in self._rounds.values():
            shown = reader.reply_with_id(text(rounds.last.body, "id")) if rounds.last else None
            subagent = shown.subagent if shown else None
            place = next((index for index, message in enumerate(messages) if message is shown), len(messages))
            messages[place:place] = [message.model_copy(update={"subagent": subagent}) for message in rounds.hidden]
            if shown and rounds.last:
                _add_hidden_calls(shown, rounds.last.read.message)


def _add_hidden_calls(shown: Message, whole: Message) -> None:
    """Give a reply the calls that were taken out of it. The stream knows more of the others, such as a denial."""
    known = {call.id: call for call in shown.tool_calls or ()}
    shown.tool_calls = [known.get(call.id, call) for call in whole.tool_calls or ()] or None
