"""The work that the plugin does in the lab: finding a config file's jobs with their tests, and running one."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

from evalwright.engine.library.tests import read_versions
from evalwright.engine.plan.selection import choose_tests
from evalwright.storage import definitions
from evalwright.tools.library.load_config import load_config
from evalwright.tools.operation import Call
from evalwright.tools.replies import whole_replies
from evalwright.tools.run.config_run import ConfigRunOptions, Job, JobResult, choose_jobs, run_jobs
from evalwright.tools.run.start import StartRun, with_preset


class JobTest(NamedTuple):
    name: str
    selector: str
    """It has the version, so that the test which runs is the one that was collected."""
    tags: list[str]


@dataclass(frozen=True)
class CollectedJob:
    job: Job
    tests: list[JobTest]
    """Without the held-out ones, which only count in the summary and the gates."""


class _Agent(NamedTuple):
    agent_id: int
    agent_name: str


async def collect(options: ConfigRunOptions, call: Call) -> tuple[list[CollectedJob], list[str]]:
    """Load a config file, and return its jobs and its warnings. No agent need be ready to run."""
    with whole_replies():
        loaded = await load_config.invoke(call, {"path": options.config})
    jobs = choose_jobs(call.lab.project, options, loaded)
    return [CollectedJob(job, await _tests_of(call, job)) for job in jobs], loaded.get("warnings", [])


async def _tests_of(call: Call, job: Job) -> list[JobTest]:
    args = await with_preset(call, StartRun.parse(job.start_arguments))
    # Choosing the tests saves a new version of one whose files were edited.
    async with call.lab.db.write() as tx:
        selectors = [] if args.backend_agent else args.agent_selectors
        agents = [await definitions.get(tx, "agent", selector) for selector in selectors]
        of_agents = [_Agent(agent.id, agent.name) for agent in agents]
        version_ids = await choose_tests(tx, call.lab.project, of_agents, args.selection)
        return [
            JobTest(test.name, test.label, test.spec.get("tags", []))
            async for test in read_versions(tx, version_ids)
            if not test.holdout
        ]


async def run(job: Job, options: ConfigRunOptions, call: Call) -> JobResult:
    """Run a job to its end, and apply its gates."""
    outcome = await run_jobs(dataclasses.replace(call, stays=True), [job], options)
    return outcome.results[0]
