"""Holding a run to a policy. `gate_facts` reads the evidence, and `gate_checks` has the checks themselves."""

from collections.abc import Sequence
from typing import Any

from anyio import to_thread

from evalwright.analysis.release import gates
from evalwright.analysis.release.gates import Check
from evalwright.core.errors import Refusal, located
from evalwright.core.release.policies import PolicySpec
from evalwright.core.spec import decoded
from evalwright.engine.library.flows import FlowAssembler
from evalwright.engine.release.compare import ComparedSides, Side
from evalwright.engine.release.gate_checks import all_checks
from evalwright.engine.release.gate_facts import read_facts
from evalwright.host.project import Project
from evalwright.storage import definitions
from evalwright.storage.definitions import Version
from evalwright.storage.sqlite.transactions import Tx


async def find_policy(tx: Tx, policy: str | dict[str, Any]) -> tuple[PolicySpec, str | None]:
    """The policy that is named or spelled out, and its name and version if it is a saved one."""
    with located("policy"):
        if isinstance(policy, str) and await _is_selector(tx, policy):
            saved = await definitions.get(tx, "policy", policy)
            return PolicySpec.parse(saved.spec), saved.label
        return PolicySpec.parse(decoded(policy)), None


async def _is_selector(tx: Tx, text: str) -> bool:
    """Whether the text names a saved policy, as opposed to holding one as JSON. A name may start with a brace too."""
    return not text.lstrip().startswith("{") or await definitions.find(tx, "policy", text) is not None


async def check(
    tx: Tx,
    policy: PolicySpec,
    side: Side,
    sides: ComparedSides | None,
    unchecked: list[str],
    of_judges: Sequence[Check] = (),
) -> list[Check]:
    """Make a policy's checks of one variant, and return them worst first.

    `sides` pairs the variant with its baseline, if it has one. `unchecked` names the judges that are not calibrated,
    and `of_judges` has the checks that rest on people's labels, which `review` makes.
    """
    baseline = sides.baseline if sides else None
    if baseline and (baseline.run.id, baseline.number) == (side.run.id, side.number):
        raise Refusal(f"baseline: {side.label} cannot be its own baseline")
    facts = await read_facts(tx, policy, side, sides, uncalibrated_judges=unchecked)
    checks = await to_thread.run_sync(all_checks, policy, side, sides, facts)
    checks += of_judges
    softened = [gates.softened(item, policy.warn, policy.warn_if_insufficient) for item in checks]
    return sorted(softened, key=lambda item: gates.WORST_FIRST.index(item.verdict))


async def check_is_version(tx: Tx, project: Project, side: Side, agent: Version) -> None:
    """Refuse unless the side ran this version of the agent, unchanged. A gate vouches only for the agent that ran."""
    variant = side.variant
    if (variant.agent_id, variant.agent_version) != (agent.id, agent.version):
        raise Refusal(f"{side.label} is a run of {variant.agent}, not of {agent.label}")
    spec = (await FlowAssembler(tx, project).assemble(agent.spec)).stored()
    if variant.hash != definitions.behaviour_hash(spec, agent.sources):
        raise Refusal(
            f"{side.label} ran {agent.label} as changed by overrides, models or a matrix. "
            "Save that configuration as a version, or run this one as it is."
        )
