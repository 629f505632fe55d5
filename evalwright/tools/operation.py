"""How an operation is declared and called. The MCP tool, the command and the reference page all derive from it."""

import inspect
import math
import typing
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, innermost
from evalwright.core.selectors import VariantSelector
from evalwright.core.spec import Spec
from evalwright.engine import viewers
from evalwright.engine.lab import Lab, Progress
from evalwright.tools.replies import Reply, Viewable, fit
from evalwright.tools.schemas import schema_of, without_repeats

Effect = Literal["read", "write", "spend"]
"""What an operation can do. "spend" means that it may call agents, models or the user's own code."""
Follow = Callable[[list[str]], Awaitable[None]]
"""Shows the events of the runs with these ids, and returns when they have ended."""


@dataclass(frozen=True)
class Call:
    """What an operation gets beside its arguments: the lab, and facts about its caller."""

    lab: Lab
    progress: Progress | None = None
    channel: str = "mcp"
    """How the call came, as corrections and pins record it."""
    holdout: bool = field(default=False, kw_only=True)
    """Exports may have the contents of held-out tests. Only a flag on the command line sets it."""
    stays: bool = False
    """The process ends with this call, so a run that it starts is waited for to its end, unless it is detached."""
    awaits_detached: bool = field(default=False, kw_only=True)
    """With `stays`, a detached run is waited for too."""
    follow: Follow | None = field(default=None, kw_only=True)

    def time_to_wait(self, wait_s: float, *, detached: bool = False) -> float:
        """How long to wait for a run that this call starts, when the caller asked for `wait_s`."""
        waits_to_end = self.stays and (self.awaits_detached or not detached)
        return math.inf if waits_to_end else wait_s

    async def wait(self, refs: list[str], seconds: float) -> None:
        """Wait for the runs that this call has started."""
        if self.follow:
            await self.follow(refs)
        else:
            await self.lab.wait(refs, seconds, self.progress)


Handler = Callable[[Call, Any], Awaitable[Reply]]


@dataclass(frozen=True)
class Operation:
    """One thing that a caller can ask for, with the types of its arguments and its reply."""

    name: str
    description: str
    arguments: type[Spec]
    reply: type[Reply]
    handler: Handler
    effect: Effect
    idempotent: bool
    positional: tuple[str, ...]
    """The arguments that the command line takes without a flag."""
    reads_runs: bool = True
    """Whether it looks at runs. If so, those whose process has died are marked as interrupted first."""
    summary: str = field(default="", kw_only=True)
    """The first paragraph of the description, which is what `tools/list` gives."""

    def input_schema(self) -> dict[str, Any]:
        return schema_of(self.arguments)

    def output_schema(self) -> dict[str, Any]:
        return without_repeats(schema_of(self.reply))

    async def invoke(self, call: Call, arguments: dict[str, Any]) -> dict[str, Any]:
        """`answer`, as JSON values of a bounded size."""
        reply = await self.answer(call, arguments)
        return fit(reply.dump())

    async def answer(self, call: Call, arguments: dict[str, Any]) -> Reply:
        """Check the arguments, call the handler, and return its reply."""
        jsontext.check_value(arguments)
        parsed = self.arguments.parse(arguments)
        try:
            if self.reads_runs:
                await call.lab.mark_dead_runs(for_write=self.effect != "read")
            reply = await self.handler(call, parsed)
        except ExceptionGroup as group:
            # A task group wraps what is raised inside it, and callers look for a plain Refusal.
            cause = innermost(group)
            if isinstance(cause, Refusal):
                raise cause from None
            raise group from None
        if isinstance(reply, Viewable):
            reply.view_url = viewers.address_of(call.lab.project, reply.view_route())
        return reply


DECLARED: dict[str, Operation] = {}
"""Every operation by its name. `describe` needs this, since `tools.OPERATIONS` imports it."""


def operation(
    effect: Effect, *positional: str, idempotent: bool = True, reads_runs: bool = True
) -> Callable[[Handler], Operation]:
    """Declare an operation. The handler's name, docstring and annotations give its name, description and schemas.

    @operation("read", "run_id")
    async def count_trials(call: Call, args: CountTrials) -> TrialCount: ...
    """

    def declare(handler: Handler) -> Operation:
        hints = typing.get_type_hints(handler)
        docstring = inspect.getdoc(handler) or ""
        first_paragraph = docstring.partition("\n\n")[0]
        DECLARED[handler.__name__] = Operation(
            name=handler.__name__,
            description=" ".join(docstring.split()),
            summary=" ".join(first_paragraph.split()),
            arguments=hints["args"],
            reply=hints["return"],
            handler=handler,
            effect=effect,
            idempotent=idempotent,
            positional=positional,
            reads_runs=reads_runs,
        )
        return DECLARED[handler.__name__]

    return declare


def with_variant(run_id: str, variant: str | None) -> VariantSelector:
    """The selector of an operation that takes a variant either as RUN_ID/VARIANT or as an argument of its own."""
    selector = VariantSelector.parse(run_id)
    if selector.variant and variant not in (None, selector.variant):
        raise Refusal(f"run_id names the variant {selector.variant!r}, but variant is {variant!r}")
    return VariantSelector(selector.run, selector.variant or variant)
