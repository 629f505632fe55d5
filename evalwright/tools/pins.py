"""Pinning the version of an agent that is in use."""

from typing import Annotated

from pydantic import AfterValidator, Field

from evalwright.core.errors import Refusal
from evalwright.core.spec import Spec
from evalwright.storage import definitions, pins
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import Advice

Segment = Annotated[str, AfterValidator(pins.check_segment)]


class PinVersion(Spec):
    agent: str
    version: int | None = Field(None, ge=1, le=10**9)
    segment: Segment | None = Field(None, description="Such as company:acme/role:buyer. Default: the project.")
    unpin: bool = Field(False, description="Remove this pin instead.")
    note: str = Field("", max_length=2_000)


class Pinned(Advice):
    agent: str
    segment: str | None = None
    version: int | None
    previous: int | None = None
    changed: bool


@operation("write", "agent", "version")
async def pin_version(call: Call, args: PinVersion) -> Pinned:
    """Say which version of an agent is in use, for the project or a segment; the most specific pin wins.
    AGENT@pinned then selects it, as does baseline="pinned". describe(topic=AGENT) has the log."""
    if (args.version is None) != args.unpin:
        raise Refusal("give either version or unpin")
    segment = args.segment or ""
    async with call.lab.db.write() as tx:
        agent = await definitions.get_whole(tx, "agent", args.agent)
        if args.version:
            await definitions.get(tx, "agent", f"{agent.name}@{args.version}")
        previous = (await pins.current(tx, agent.id)).get(segment)
        if changed := previous != args.version:
            await pins.add(tx, agent.id, segment, args.version, args.note, call.channel)
    return Pinned(agent=agent.name, segment=args.segment, version=args.version, previous=previous, changed=changed)
