"""The base class of backends."""

from typing import Any, ClassVar

from evalwright.agents.base import Agent
from evalwright.core.spec import Spec
from evalwright.engine.execute.jobs import Job, JobPlan
from evalwright.host.project import Project
from evalwright.storage.sqlite.transactions import Tx

__all__ = ["Backend", "Job", "JobPlan"]


class Backend(Spec):
    """Another system that runs a run's trials: a spec, and one async method that runs a job there.

    A new kind is a module or a package here:

        from typing import ClassVar

        from evalwright.core.transcript import Transcript
        from evalwright.engine.backends.base import Backend, Job

        class EchoBackend(Backend):
            '''Answers each test with its input.'''

            example: ClassVar = {"kind": "echo"}

            async def run(self, job: Job) -> None:
                for trial in job.waiting:
                    await job.deliver(trial.number, Transcript(output=trial.test.case().input))

    and one line in `BACKENDS`, in registry.py. Users get its docstring, its example and its fields from `describe`.
    The spec is stored with the run, so it names secrets and never holds them.
    """

    example: ClassVar[dict[str, Any]]
    """A valid spec of this kind."""
    run_options: ClassVar[frozenset[str]] = frozenset()
    """The arguments of start_run that it obeys, besides those that every backend does. Any other is refused."""
    run_defaults: ClassVar[dict[str, Any]] = {}
    """The defaults that it has in place of start_run's own."""
    has_own_keys: ClassVar[bool] = False
    """Whether agents and graders find their keys and programs there, so that this machine need not have them."""

    grades_stored_transcripts: ClassVar[bool] = False
    """Whether it also takes the trials that only need grading, so that no grader runs on this machine."""

    kind: str

    def label(self) -> str:
        """Where trials run, with what may change their results. Comparisons warn if it differs between runs."""
        return self.kind

    def own_agent(self) -> tuple[str, Agent] | None:
        """The name and spec of an agent that its options define. It is saved, and takes the place of `agent`."""
        return None

    def secret_names(self) -> list[str]:
        """The environment variables whose values must be masked."""
        return []

    def check_allowed(self) -> None:
        """Refuse what the operator has not allowed."""

    async def check_ready(self, project: Project) -> None:
        """Refuse if a program, a key or a server is missing. It comes before a start, a dry run and a resume."""

    async def check_plan(self, tx: Tx, plan: JobPlan) -> None:
        """Refuse agents or tests that it cannot run. The store is locked meanwhile, so call no server here."""

    async def run(self, job: Job) -> None:
        """Run the job's trials, and give each result to `job.deliver` as soon as it is known.

        A run has a further job for each resume, and for each round of `confirm`.

        | If it        | The trials without a result                                                 |
        |--------------|-----------------------------------------------------------------------------|
        | Returns      | Are errored, or stay pending if `job.wants` is false for their variant      |
        | Refuses      | Stay pending, and the run fails with the refusal as its reason              |
        | Is cancelled | Stay pending. It must end what it started, in a shielded scope of its own.  |
        """
        raise NotImplementedError

    async def cancel_left_job(self, project: Project, state: dict[str, Any]) -> None:
        """End what a stopped run left running, now that it is cancelled. `state` is from `Job.save_state`."""
