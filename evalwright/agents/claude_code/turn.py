"""One turn of Claude Code: following its process from the prompt to its end."""

import re
from pathlib import Path

from evalwright.agents.base import Attempt
from evalwright.agents.claude_code.gateway import HiddenRounds
from evalwright.agents.claude_code.permissions import SETTINGS_FILE
from evalwright.agents.claude_code.session import CREDENTIALS, ClaudeSession
from evalwright.core.errors import Refusal, suggest
from evalwright.core.text import clip, quote
from evalwright.formats.logs.claude.stream import Event, StreamReader
from evalwright.host import processes, time_limits
from evalwright.models.calls import AgentFault

MAX_STREAM_BYTES = 128 * 2**20
_STOP_GRACE_S = 3.0
_CONTENT_DELTA = b'{"type":"stream_event","event":{"type":"content_block_delta"'
_SLASH_COMMAND = re.compile(r"/([A-Za-z0-9_:-]{1,200})(?:\s|$)")


async def run_turn(
    child: processes.Child,
    prompt: str,
    *,
    reader: StreamReader,
    trial: Attempt,
    session: ClaudeSession,
    hidden: HiddenRounds | None,
) -> None:
    """Follow a started process to its end, note what it spent, and raise the fault if it did not finish."""
    try:
        with time_limits.move_on_after(trial.left_s) as time_limit:
            await _read_events(child, prompt, reader)
    except processes.OutputTooLarge as error:
        raise AgentFault("malformed", f"in one event, it {error}") from None
    finally:
        await child.stop(_STOP_GRACE_S)
        trial.transcript.stderr = session.permissions.without_notice(child.take_stderr())
        trial.excused_s += reader.backed_off_s
        fault = reader.finish()
        session.spent_usd = max(session.spent_usd, reader.session_usd)
        if hidden:
            hidden.add_to(reader)
    if time_limit.cancelled_caught:
        if reader.provider_stalled and not (hidden and hidden.has_replies):
            raise AgentFault("provider", f"the model did not answer within {trial.settings.timeout_s:g} s")
        raise trial.out_of_time()
    _check_denials(reader, session)
    if fault:
        raise AgentFault(fault.kind, fault.message)
    if not reader.is_complete(child.exit_code):
        ending = processes.describe_exit(child.exit_code, trial.transcript.stderr)
        if reader.init is None:
            raise AgentFault("setup", f"Claude Code did not start: {ending}")
        raise AgentFault("crash", f"Claude Code ended without finishing: {ending}")


def _check_denials(reader: StreamReader, session: ClaudeSession) -> None:
    """Do not let a trial be graded if it was denied a call that the workspace may have allowed."""
    left_out = session.permissions.left_out
    if left_out and any(result.get("permission_denials") for result in reader.results):
        raise AgentFault(
            "setup",
            f"a tool call was denied, and with your login Claude Code ignores {quote(left_out)} in {SETTINGS_FILE}. "
            f"For it to apply, set one of {', '.join(CREDENTIALS)}.",
        )


async def _read_events(child: processes.Child, prompt: str, reader: StreamReader) -> None:
    child.send(prompt.encode(), last=True)
    size = 0
    while (line := await child.read_line()) is not None:
        if line.startswith(_CONTENT_DELTA):
            # There is one for every few words, and the finished block repeats them.
            continue
        size += len(line)
        if size > MAX_STREAM_BYTES:
            raise AgentFault("malformed", f"wrote more than {MAX_STREAM_BYTES // 2**20} MiB of events")
        had_started = reader.init is not None
        reader.feed_line(line)
        if reader.init and not had_started:
            _check_start(reader.init, prompt)


def _check_start(init: Event, prompt: str) -> None:
    """Refuse if a plugin, server or skill is missing. Claude Code would carry on, as another agent than was saved."""
    if errors := init.get("plugin_errors"):
        error = errors[0]
        raise Refusal(f"a plugin did not load: {clip(str(error.get('message', error)), 300)}")
    for server in init.get("mcp_servers") or ():
        if server.get("status") in ("failed", "needs-auth"):
            raise Refusal(f"the MCP server {server.get('name')!r} did not connect ({server['status']})")
    commands = init.get("slash_commands")
    match = _SLASH_COMMAND.match(prompt)
    if commands is None or match is None:
        return
    name = match[1]
    without_plugin = [command.rpartition(":")[2] for command in commands]
    # A prompt may also start with a path, such as /tmp.
    if name not in commands and name not in without_plugin and not Path("/", name).exists():
        raise Refusal(f"Claude Code has no command /{name}. {suggest(name, commands)}")
