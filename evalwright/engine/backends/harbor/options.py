"""The options of the Harbor backend, and the paths that they name."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from evalwright.agents.harbor import ClassOptions, HarborAgent, NameOrClass
from evalwright.core.errors import Refusal, located, some
from evalwright.core.spec import Spec, decoded
from evalwright.host import outputs, trust
from evalwright.host.programs import Environment, Word
from evalwright.host.project import Project

# The options that make up an agent, each with its name in a `HarborAgent`.
_AGENT_FIELDS = {
    "agent": "agent",
    "model": "model",
    "agent_options": "options",
    "skill": "skill",
    "arguments": "arguments",
    "env": "env",
}
_OPTIONS_OF_THE_RUN = ("concurrency", "repetitions", "timeout_s", "skip_judges", "judge_model", "max_cost_usd")
# Harbor's other environments ignore a mount, or put an empty folder in its place.
_ENVIRONMENTS_WITH_MOUNTS = ("docker", "podman", "kata", "openshift", "sbx", "apple-container", "singularity")
_ENVIRONMENTS_WITHOUT_READ_ONLY = ("apple-container", "singularity")


class Mount(Spec):
    source: Word = Field(min_length=1, description="A path on this machine.")
    target: Word = Field(pattern="^/.", description="An absolute path in the container.")
    read_only: bool = True

    def real_source(self, project: Project) -> Path:
        """Where its source is. Over HTTP that must be in the project."""
        if trust.restricted() or not Path(self.source).is_absolute():
            return project.inside(self.source)
        return Path(self.source).resolve()


class HarborOptions(Spec):
    agent: NameOrClass | None = Field(
        None, description='In place of a saved agent: a name in Harbor, such as codex, or "module:Class".'
    )
    model: Word | None = Field(None, description="The model of `agent`, as provider/name.")
    agent_options: ClassOptions = Field({}, description="Keyword arguments for the class of `agent`.")
    skill: Word | None = Field(None, description="A folder with a SKILL.md, which is installed for `agent`.")
    arguments: str | None = Field(None, description='With skill. A template; the instruction is "/SKILL ARGUMENTS".')
    env: Environment = Field({}, description="Environment variables for `agent`. Their values can use ${NAME}.")

    environment: NameOrClass = Field("docker", description='A name in Harbor, such as podman, or "module:Class".')
    environment_options: ClassOptions = Field({}, description="Keyword arguments for the environment's class.")
    image: str | None = Field(None, pattern=r"^\w[\w./:@-]*$", description="The base image. It needs Python.")
    mounts: list[Mount] = Field([], max_length=100)
    cpus: float | None = Field(None, gt=0, le=1_024, description="The most CPUs that each trial may use.")
    memory_mb: int | None = Field(None, gt=0, description="The most memory that each trial may use.")

    tasks_dir: Word | None = Field(
        None, description="A folder to keep the task packages in. Those that are already there are reused."
    )
    regenerate: bool = Field(False, description="Replace the packages in tasks_dir.")
    jobs_dir: Word | None = Field(None, description="A folder for Harbor's logs. Default: one beside the store.")
    program: Word = Field(
        "harbor", description="The Harbor program, as a name on PATH or a path from the project root."
    )

    @model_validator(mode="before")
    @classmethod
    def _no_options_of_the_run(cls, data: Any) -> Any:
        data = decoded(data)
        if isinstance(data, dict) and (misplaced := [name for name in _OPTIONS_OF_THE_RUN if name in data]):
            raise Refusal(f"give {some(misplaced)} to start_run itself, beside backend")
        return data

    @model_validator(mode="after")
    def _ignores_nothing(self) -> Self:
        given = self.stored()
        if self.agent is None and (ignored := [name for name in _AGENT_FIELDS if name in given]):
            raise Refusal(f"without agent, {some(ignored)} would be ignored. A saved agent has its own, in its spec.")
        if self.regenerate and self.tasks_dir is None:
            raise Refusal("regenerate would be ignored: without tasks_dir, each run makes its own packages")
        self.defined_agent()
        return self

    @model_validator(mode="after")
    def _environment_takes_mounts(self) -> Self:
        is_own_class = ":" in self.environment
        if is_own_class or not self.mounts:
            return self
        if self.environment not in _ENVIRONMENTS_WITH_MOUNTS:
            raise Refusal(f"{self.environment} would ignore mounts. Put the files in the tests' workspaces instead.")
        if self.environment in _ENVIRONMENTS_WITHOUT_READ_ONLY and any(mount.read_only for mount in self.mounts):
            raise Refusal(
                f"{self.environment} would ignore read_only, so the agent could change the files on this machine. "
                "Give each mount read_only: false to accept that."
            )
        return self

    def defined_agent(self) -> HarborAgent | None:
        if self.agent is None:
            return None
        fields = {field: getattr(self, option) for option, field in _AGENT_FIELDS.items()}
        return HarborAgent.parse({"kind": "harbor", **fields})

    def tasks_folder(self, project: Project) -> Path | None:
        with located("tasks_dir"):
            return None if self.tasks_dir is None else outputs.target(project, self.tasks_dir)

    def jobs_folder(self, project: Project) -> Path:
        with located("jobs_dir"):
            return project.harbor_jobs if self.jobs_dir is None else outputs.target(project, self.jobs_dir)

    def check_paths(self, project: Project) -> None:
        """Refuse folders that are in each other's way, and mounts that would show an agent what is expected of it."""
        tasks = self.tasks_folder(project)
        jobs = self.jobs_folder(project)
        if os.path.lexists(jobs) and not jobs.is_dir():
            raise Refusal(f"jobs_dir: {self.jobs_dir} is a file")
        if tasks and _overlap(tasks, jobs):
            raise Refusal("tasks_dir and jobs_dir must be apart, since regenerate replaces all of tasks_dir")
        private = {"the store": project.db, "the jobs": jobs, "the task packages": tasks or project.scratch}
        for mount in self.mounts:
            source = mount.real_source(project)
            if not source.exists():
                raise Refusal(f"mounts: there is no {mount.source}")
            for what, path in private.items():
                if _overlap(source, path):
                    raise Refusal(f"mounts: {mount.source} would show the agent {what}, and so the expected values")


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)
