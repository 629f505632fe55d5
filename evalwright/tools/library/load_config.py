"""The load_config operation, which shapes the result of `config_loader` as a reply."""

from pydantic import Field

from evalwright.core.spec import Spec
from evalwright.host.project import CONFIG_FILE
from evalwright.tools.library.config_loader import load_config_file
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import Advice, at_most, run_hint

_CHANGES_SHOWN = 100


class LoadConfig(Spec):
    path: str = CONFIG_FILE
    dry_run: bool = Field(False, description="Say what would change, and store nothing.")


class Loaded(Advice):
    dry_run: bool = False
    files: list[str]
    changed: list[str] = Field(description="What is new or has a new version, tests aside.")
    unchanged: int
    tests: dict[str, int] = Field(description="How many were created, updated and unchanged.")
    agents: list[str] = Field(description="Those with links.")
    matrices: list[str] = Field(default_factory=list)
    gates: list[str] = Field(default_factory=list)


@operation("write", "path", reads_runs=False)
async def load_config(call: Call, args: LoadConfig) -> Loaded:
    """Save everything that evalwright.yaml defines. Call it after each edit to that file or to the test files that
    it imports. describe(topic='config') has the format.

    It saves agents, graders, suites, links, matrices and gates. If any of them is wrong, nothing is saved.
    """
    loaded = await load_config_file(call.lab, args.path, dry_run=args.dry_run)
    next_calls = [run_hint(preset=name) for name in loaded.matrices]
    next_calls += [run_hint(agent=name) for name in loaded.agents]
    return Loaded(
        dry_run=args.dry_run,
        files=loaded.files,
        changed=_first_changes(loaded.changed),
        unchanged=loaded.unchanged,
        tests=loaded.tests,
        agents=loaded.agents,
        matrices=loaded.matrices,
        gates=loaded.gates,
        warnings=loaded.warnings,
        next=next_calls,
    )


def _first_changes(changed: list[str]) -> list[str]:
    if len(changed) <= at_most(_CHANGES_SHOWN):
        return changed
    return [*changed[:_CHANGES_SHOWN], f"…(+{len(changed) - _CHANGES_SHOWN} more)"]
