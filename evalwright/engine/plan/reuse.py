"""Taking over earlier transcripts where nothing that could change them has changed."""

from evalwright.agents import parse_agent
from evalwright.agents.base import Agent
from evalwright.core.jsontext import dumps
from evalwright.core.notices import warn
from evalwright.core.settings import Settings
from evalwright.host import secrets
from evalwright.storage import plans, runs
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx

_SETTINGS_THAT_SHAPE_TRANSCRIPTS = ("timeout_s", "max_steps", "reads", "allow_live_tools", "standings_every", "runs_on")


def without_fingerprint(agent: Agent) -> str | None:
    """Why an equal hash would not show that this is the same agent, or None if it would."""
    for part in agent.leaves():
        if reason := part.why_no_fingerprint():
            return reason
        for tool in part.tool_specs():
            if tool.runs_code and not tool.sources:
                return "one of its tools declares no sources, so Evalwright cannot tell whether that tool has changed"
    text = dumps(agent.stored())
    # Every variable in a header is masked, but only a credential is known to leave the answers alone.
    credentials = set(secrets.secret_references(text))
    for part in agent.leaves():
        credentials.update(part.credential_names(), part.own_variables())
        for tool in part.tool_specs():
            credentials.update(tool.credential_names())
    if variables := sorted(set(secrets.references(text)) - credentials):
        return f"it depends on the environment variable {variables[0]}"
    return None


async def adopt(tx: Tx, run: Run, variants: list[Variant]) -> None:
    """Give a run's pending trials the transcripts of earlier runs of the same agents, where there are any."""
    for number, variant in enumerate(variants):
        if not run.calls(number):
            continue
        if reason := without_fingerprint(parse_agent(variant.spec)):
            warn("nothing_reused", f"Nothing is reused for {variant.name}: {reason}.")
        else:
            await _adopt_for_variant(tx, run, variant, number)


async def _adopt_for_variant(tx: Tx, run: Run, variant: Variant, number: int) -> None:
    # People rerun what failed and leave what passed, so only a test's first transcript is a fair draw.
    for earlier, earlier_number in reversed(await runs.with_variant(tx, variant)):
        if earlier.id == run.id or not earlier.calls(earlier_number):
            continue
        repetitions = _alike_repetitions(run.settings, earlier.settings)
        if not repetitions:
            continue
        any_lacking = await plans.reuse(tx, earlier, earlier_number, run, number, repetitions=repetitions)
        if not any_lacking:
            return


def _alike_repetitions(settings: Settings, earlier: Settings) -> list[int]:
    """The repetitions that two runs make under the same conditions.

    Repetition n takes only an earlier repetition n, so no transcript stands for two.
    """
    if any(getattr(settings, name) != getattr(earlier, name) for name in _SETTINGS_THAT_SHAPE_TRANSCRIPTS):
        return []
    in_both = range(min(settings.repetitions, earlier.repetitions))
    return [repetition for repetition in in_both if settings.seed(repetition) == earlier.seed(repetition)]
