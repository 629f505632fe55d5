"""The Harbor backend."""

import os
from typing import Any, ClassVar

from anyio import to_thread

from evalwright.agents.base import Agent
from evalwright.agents.harbor import HarborAgent
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest
from evalwright.engine.backends.base import Backend, Job, JobPlan
from evalwright.engine.backends.harbor import masking, program
from evalwright.engine.backends.harbor.jobs import HarborJobs
from evalwright.engine.backends.harbor.options import HarborOptions
from evalwright.engine.backends.harbor.packages import Packages
from evalwright.engine.library.frozen_graders import Grading
from evalwright.formats.harbor.tasks import AGENT_TIMEOUT_S
from evalwright.host import secrets, trust
from evalwright.host.project import Project
from evalwright.host.resources import Resources
from evalwright.storage.sqlite.transactions import Tx

_DIGEST_CHARS = 6


class HarborBackend(HarborOptions, Backend):
    """Runs each test as a Harbor task, in a container, on one of Harbor's agents. Name that in agent, or give
    start_run a saved agent of the kind harbor. start_run's own concurrency (default 4 here), timeout_s (600),
    max_cost_usd, skip_judges and judge_model apply."""

    example: ClassVar[dict[str, Any]] = {"kind": "harbor", "agent": "codex", "memory_mb": 2048}
    run_options: ClassVar[frozenset[str]] = frozenset({"concurrency", "timeout_s", "max_cost_usd"})
    run_defaults: ClassVar[dict[str, Any]] = {"concurrency": 4, "timeout_s": AGENT_TIMEOUT_S, "retries": 0}

    def label(self) -> str:
        parts = [self.environment]
        if self.image:
            parts.append(self.image)
        if self.cpus:
            parts.append(f"{self.cpus:g} CPUs")
        if self.memory_mb:
            parts.append(f"{self.memory_mb} MB")
        if others := self.model_dump(include={"mounts", "environment_options"}, exclude_defaults=True):
            parts.append(f"{' and '.join(others)} {digest(others)[:_DIGEST_CHARS]}")
        return f"harbor ({', '.join(parts)})"

    def own_agent(self) -> tuple[str, Agent] | None:
        agent = self.defined_agent()
        if agent is None:
            return None
        name = agent.agent.rpartition(":")[2].partition("@")[0]
        return f"harbor-{name}", agent

    def check_allowed(self) -> None:
        trust.check_process()

    async def check_ready(self, project: Project) -> None:
        program.find(self, project)
        self.check_paths(project)

    async def check_plan(self, tx: Tx, plan: JobPlan) -> None:
        for number, variant in enumerate(plan.variants):
            kind = (variant.spec or {}).get("kind")
            if kind != "harbor" and (plan.run.calls(number) or plan.run.reruns(number)):
                raise Refusal(
                    f"Harbor runs only its own agents, and {variant.agent} is of the kind {kind}. "
                    'Name one in backend.agent, or save one as {"kind": "harbor", "agent": "codex"}.'
                )
        await to_thread.run_sync(lambda: Packages(self, plan).check())
        masking.warn_of_redaction(_variables_of(plan))

    async def run(self, job: Job) -> None:
        resources = Resources(job.plan.project, job.plan.load_contents)
        try:
            await HarborJobs(self, job, resources).run()
        finally:
            await resources.aclose()


def _variables_of(plan: JobPlan) -> dict[str, str]:
    """The variables that Harbor gives to the agents and the verifiers, with their values."""
    variables: dict[str, str] = {}
    for grading in {trial.grading for trial in plan.trials}:
        for _, grader in Grading.load(grading).graders:
            variables |= {name: os.environ.get(name, "") for name in grader.variable_names()}
    for number in {trial.variant for trial in plan.trials}:
        agent = HarborAgent.parse(plan.variants[number].spec)
        variables |= {name: secrets.expand(value) for name, value in agent.env.items()}
    return variables
