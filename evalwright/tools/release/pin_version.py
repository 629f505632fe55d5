"""The pin_version operation, which can require that a run of the version passes a gate."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from evalwright.core.errors import GateRefusal, Refusal, located, some
from evalwright.core.jsontext import dumps
from evalwright.core.notices import collect_warnings, warn
from evalwright.core.selectors import VersionSelector
from evalwright.core.spec import Spec
from evalwright.core.text import clip
from evalwright.engine.release import compare, gates
from evalwright.storage import definitions, pins
from evalwright.tools.operation import Call, operation
from evalwright.tools.release.check_gate import CheckGate, evaluate
from evalwright.tools.replies import Advice

Segment = Annotated[str, AfterValidator(pins.check_segment)]
_UNMET_CHECKS_SHOWN = 5
_POLICY_CHARS = 1_000


class PinVersion(Spec):
    agent: str
    version: int | None = Field(None, ge=1, le=10**9)
    segment: Segment | None = Field(
        None, description="A group of users, such as company:acme/role:buyer. Default: the project."
    )
    unpin: bool = Field(False, description="Remove this pin instead.")
    note: str = Field("", max_length=2_000)
    gate: dict[str, Any] | None = Field(
        None,
        description="The arguments of a check_gate call that this version must pass. Its run must be of this version.",
    )


class Pinned(Advice):
    agent: str
    segment: str | None = None
    version: int | None
    previous: int | None = None
    changed: bool
    gate: str | None = None


@operation("write", "agent", "version")
async def pin_version(call: Call, args: PinVersion) -> Pinned:
    """Record which version of an agent is in use. AGENT@pinned and baseline="pinned" then select it.

    A pin is for the whole project or for a segment of it, and the most specific pin wins. describe(topic=AGENT)
    shows the history of its pins.
    """
    has_version = args.version is not None
    if has_version == args.unpin:
        raise Refusal("give either version or unpin")
    if args.unpin and args.gate is not None:
        raise Refusal("a gate goes with version, not with unpin")
    segment = args.segment or ""
    with collect_warnings() as warnings:
        gate = None if args.gate is None else await _pass_gate(call, args)
    async with call.lab.db.write() as tx:
        agent = await definitions.get_unversioned(tx, "agent", args.agent)
        if args.version:
            # This refuses a version that does not exist.
            await definitions.get(tx, "agent", str(VersionSelector(agent.name, args.version)))
        previous = (await pins.current(tx, agent.id)).get(segment)
        changed = previous != args.version
        if changed or gate:
            await pins.add(tx, agent.id, segment, args.version, _log_note(gate, args.note), call.channel)
    return Pinned(
        agent=agent.name,
        segment=args.segment,
        version=args.version,
        previous=previous,
        changed=changed,
        gate=gate,
        warnings=list(warnings),
    )


def _log_note(gate: str | None, note: str) -> str:
    if gate is None:
        return note
    return f"[gate: {gate}] {note}" if note else f"[gate: {gate}]"


async def _pass_gate(call: Call, args: PinVersion) -> str:
    """Refuse unless a run of the version passes the gate. It returns what the pin log says of that."""
    async with call.lab.db.read() as tx:
        name = (await definitions.get_unversioned(tx, "agent", args.agent)).name
        agent = await definitions.get(tx, "agent", str(VersionSelector(name, args.version)))
        with located("gate"):
            gate_args = CheckGate.parse(args.gate)
            side = await compare.load_side(tx, gate_args.run_id)
            await gates.check_is_version(tx, call.lab.project, side, agent)
            gate = await evaluate(tx, side, gate_args)
            policy, label = await gates.find_policy(tx, gate_args.policy)
    if side.run.settings.graders_replaced:
        raise Refusal(
            f"gate: {side.label} was not graded by its tests' own graders, so it cannot be used to approve a pin"
        )
    unmet = [check.as_text() for check in gate.checks if check.verdict != "pass"]
    if gate.verdict not in ("pass", "warn"):
        raise GateRefusal(
            f"not pinned: the gate's verdict is {gate.verdict}. {some(unmet, _UNMET_CHECKS_SHOWN)}", gate.verdict
        )
    for text in unmet + gate.warnings:
        warn("gate_warned", text)
    against = f" against {gate.baseline}" if gate.baseline else ""
    policy_text = label or clip(dumps(policy.stored()), _POLICY_CHARS)
    return f"{gate.verdict} on {side.label}{against}, policy {policy_text}"
