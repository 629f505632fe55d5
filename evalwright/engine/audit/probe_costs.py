"""What check_setup's one call to an agent cost. A dry run uses it until that version has a run of its own.

Each cost is a small file beside the store, named by the version's hash. Losing one only loses an estimate.
"""

import contextlib
import math
from pathlib import Path

from evalwright.core.transcript import Transcript
from evalwright.host.project import Project


def _path(project: Project, version_hash: str) -> Path:
    return project.scratch / f"{version_hash}.probe-cost"


def remember(project: Project, version_hash: str, probe: Transcript) -> None:
    """Keep the cost of a probe that ran to its end, if every call in it had a price."""
    usages = [usage for usage in (probe.usage, probe.user_usage) if usage is not None]
    if probe.fault or probe.usage.cost_usd is None or any(usage.unpriced_calls for usage in usages):
        return
    with contextlib.suppress(OSError):
        project.scratch.mkdir(exist_ok=True)
        _path(project, version_hash).write_text(repr(sum(usage.known_cost_usd for usage in usages)))


def recall(project: Project, version_hash: str) -> float | None:
    """The cost of this version's latest probe in US dollars, or None if it has none."""
    try:
        cost_usd = float(_path(project, version_hash).read_text())
    except (OSError, ValueError):
        return None
    return cost_usd if 0 <= cost_usd < math.inf else None
