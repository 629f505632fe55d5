"""Starting the `harbor` program. All that it is told is in a config file, and its secrets are in its environment."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evalwright.agents.harbor import HarborAgent
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import dumps
from evalwright.core.runs import PendingTrial
from evalwright.core.settings import Settings
from evalwright.engine.backends.harbor.options import HarborOptions, Mount
from evalwright.formats.harbor.tasks import slug
from evalwright.host import secrets
from evalwright.host.checkout import Checkout
from evalwright.host.processes import Child
from evalwright.host.project import Project

_PREFIX = "EVALWRIGHT_AGENT_"
# Plain lines, so that an error can be quoted.
_OUTPUT_VARIABLES = {"COLUMNS": "1000", "NO_COLOR": "1", "TYPER_STANDARD_TRACEBACK": "1"}


def find(options: HarborOptions, project: Project) -> str:
    if path := project.program(options.program):
        return str(Path(path).absolute())
    raise Refusal(
        f"the program {options.program!r} was not found. "
        "Install it with `uv tool install harbor`, or set program to its path."
    )


def task_key(trial: PendingTrial) -> tuple[str, str]:
    """The package of a trial, and the `source` that Harbor records with it. Together they tell it from any other.

    Harbor's own attempts have no numbers, and numbering them as they end would put the quick failures first.
    """
    source = f"repetition-{trial.repetition}"
    if trial.attempt:
        source += f"-retry-{trial.attempt}"
    return slug(trial.test.name), source


class HarborProgram:
    """The `harbor` program, as it runs one version of an agent."""

    def __init__(self, options: HarborOptions, settings: Settings, agent: HarborAgent, checkout: Checkout) -> None:
        self._options = options
        self._settings = settings
        self._agent = agent
        self._checkout = checkout
        self._project = checkout.project

    async def start(self, trials: Iterable[PendingTrial], *, job_folder: Path, packages: Path, scratch: Path) -> Child:
        config = {
            "job_name": job_folder.name,
            "jobs_dir": str(job_folder.parent),
            "quiet": True,
            "n_concurrent_trials": self._settings.concurrency,
            "agents": [self._agent_config()],
            "environment": self._environment_config(),
            "tasks": [{"path": str(packages / name), "source": source} for name, source in map(task_key, trials)],
        }
        config_file = scratch / "job.json"
        config_file.write_text(dumps(config), encoding="utf-8")
        command = [find(self._options, self._project), "run", "--config", str(config_file), "--yes"]
        try:
            # Harbor reads the .env.local of its working folder, whose secrets would not be masked.
            child = await Child.start(command, cwd=scratch, env=self._variables())
        except OSError as error:
            raise Refusal(f"Harbor could not be started: {error}") from None
        child.send(b"", last=True)
        return child

    def _agent_config(self) -> dict[str, Any]:
        agent = self._agent
        return {
            "name": agent.agent,
            "model_name": agent.model,
            "kwargs": agent.options,
            "skills": [] if agent.skill is None else [str(self._checkout.folder / agent.skill)],
            "env": {name: f"${{{_PREFIX}{name}}}" for name in agent.env},
            "override_timeout_sec": self._settings.timeout_s,
        }

    def _environment_config(self) -> dict[str, Any]:
        options = self._options
        config: dict[str, Any] = {"import_path" if ":" in options.environment else "type": options.environment}
        config["kwargs"] = options.environment_options
        if options.mounts:
            config["mounts"] = [self._mount_config(mount) for mount in options.mounts]
        # With this policy, Harbor refuses an environment of its own that cannot keep to the limit.
        if options.cpus:
            config |= {"override_cpus": options.cpus, "cpu_enforcement_policy": "limit"}
        if options.memory_mb:
            config |= {"override_memory_mb": options.memory_mb, "memory_enforcement_policy": "limit"}
        return config

    def _mount_config(self, mount: Mount) -> dict[str, Any]:
        config = {"type": "bind", "source": str(mount.real_source(self._project)), "target": mount.target}
        # Harbor takes no `false` here.
        return config | {"read_only": True} if mount.read_only else config

    def _variables(self) -> dict[str, str]:
        variables = {"HARBOR_TELEMETRY": "off", **self._checkout.environment({}), **_OUTPUT_VARIABLES}
        for name, value in self._agent.env.items():
            variables[_PREFIX + name] = secrets.expand(value)
        if ":" in self._agent.agent or ":" in self._options.environment:
            folder = self._checkout.folder
            paths = [str(folder), str(folder / "src"), variables.get("PYTHONPATH")]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return variables
