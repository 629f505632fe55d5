"""An agent that is a program."""

import re
from typing import Any, ClassVar

from pydantic import Field

from evalwright.agents import outages, replies
from evalwright.agents.base import NO_SOURCES, Attempt
from evalwright.agents.capture import CapturingAgent
from evalwright.core import jsontext
from evalwright.core.errors import Refusal
from evalwright.host import processes, secrets
from evalwright.host.checkout import Checkout
from evalwright.host.programs import CommandProgram, Program
from evalwright.models.calls import AgentFault

OUTAGE_EXIT_CODE = 75
"""EX_TEMPFAIL in sysexits.h: a temporary failure, which is worth trying again."""
_REPLY_START = re.compile(r'^\{\s*"(response|tool_calls|metrics|model)"\s*:', re.MULTILINE)


# What the command and python kinds share: the project's own code, which is given the case as one JSON object.
class ProgramAgent(CapturingAgent, Program):
    confinable: ClassVar[bool] = True

    model: str | None = Field(
        None,
        description="A model name, which your code is given as `model`. The models argument of start_run replaces it.",
    )

    def known_model(self) -> str | None:
        return self.model

    def why_no_fingerprint(self) -> str | None:
        return None if self.sources else NO_SOURCES

    def credential_names(self) -> list[str]:
        return secrets.named_in(self.env)

    def check_ready(self, checkout: Checkout) -> None:
        super().check_ready(checkout)
        self.check_capture(checkout, self.env)

    async def act(self, trial: Attempt) -> None:
        async with self.capturing(trial, self.env) as gateway_variables:
            await self.run(trial, gateway_variables)

    async def run(self, trial: Attempt, gateway_variables: dict[str, str]) -> None:
        """Answer as `act` does, in a process that has these variables too."""
        raise NotImplementedError

    def payload(self, trial: Attempt) -> dict[str, Any]:
        """The object that the user's code is given."""
        payload = trial.case.payload()
        if self.model:
            payload["model"] = self.model
        return payload


class CommandAgent(ProgramAgent, CommandProgram):
    """A program, started once per turn in the project root. Its stdin is one JSON object
    {input, messages, vars, repetition, seed, workspace, session_id, attachments?}; its stdout is the answer as
    text, or JSON {response, tool_calls?, messages?, context?, metadata?, metrics?}. Exit status 75 reports an outage,
    which is retried. Any other non-zero exit is a failure."""

    example: ClassVar[dict[str, Any]] = {
        "kind": "command",
        "command": ["python3", "bot.py"],
        "sources": ["bot.py", "prompts/*.txt"],
    }

    async def run(self, trial: Attempt, gateway_variables: dict[str, str]) -> None:
        command = self.command
        cwd = trial.checkout.folder
        env = trial.checkout.environment(self.env | gateway_variables)
        if workspace := trial.workspace:
            command = workspace.confine(command, trial.checkout, cwd=cwd)
            env = workspace.fill_in(env)
        stdin = jsontext.dumps(self.payload(trial)) + "\n"
        try:
            done = await processes.run(command, stdin, cwd=cwd, env=env, timeout_s=trial.left_s)
        except OSError as error:
            raise AgentFault("setup", f"cannot start {self.command[0]}: {error.strerror}") from None
        except processes.OutputTooLarge as error:
            raise AgentFault("malformed", str(error)) from None
        trial.transcript.stderr = done.stderr
        if done.exit_code is None:
            raise trial.out_of_time()
        is_wrapped = command != self.command
        if is_wrapped and done.exit_code == 1 and done.stderr.startswith("bwrap: "):
            raise AgentFault("setup", f"the sandbox failed, {processes.describe_exit(1, done.stderr)}")
        if done.exit_code:
            trial.transcript.output = done.stdout
            raise _exit_fault(done)
        await self._record_stdout(trial, done.stdout)

    async def _record_stdout(self, trial: Attempt, stdout: str) -> None:
        reply = _as_reply(stdout)
        if reply is not None:
            await replies.record(trial, reply, model=self.model, price=self.price)
        elif _is_broken_reply(stdout):
            # Graded as text, log lines and the reply's own metrics could satisfy a grader.
            raise AgentFault("malformed", "stdout is not one valid JSON reply. Log to stderr, and send no NaN.")
        else:
            replies.record_text(trial.transcript, stdout.removesuffix("\n").removesuffix("\r"))


def _exit_fault(done: processes.ProcessResult) -> AgentFault:
    """What a non-zero exit stands for: an outage if the program or its stderr says so, and otherwise a crash."""
    if outage := replies.outage_in(_as_reply(done.stdout)):
        return outage
    message = processes.describe_exit(done.exit_code, done.stderr or done.stdout)
    if done.exit_code == OUTAGE_EXIT_CODE:
        return AgentFault("provider", f"the agent reported an outage: {message}", transient=True)
    return outages.fault_for(outages.error_in_stderr(done.stderr), crash=message)


def _as_reply(text: str) -> dict[str, Any] | None:
    if not text.lstrip().startswith("{"):
        return None
    try:
        value: dict[str, Any] = jsontext.loads(text)
    except Refusal:
        return None
    return value if replies.is_reply(value) else None


def _is_broken_reply(text: str) -> bool:
    """Whether a line starts like a JSON reply, outside any code fence, though the text is not JSON."""
    if "```" in text or not _REPLY_START.search(text):
        return False
    try:
        jsontext.loads(text)
    except Refusal:
        return True
    return False
