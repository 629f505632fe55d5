"""An executor turns a trial into a result. It knows nothing of the store."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Protocol

from evalwright.agents import parse_agent, trial_runner
from evalwright.agents.base import Agent, UsageMeter
from evalwright.agents.standings import Peers, Standings
from evalwright.core.calls.observers import NO_OBSERVER, CallObserver
from evalwright.core.cases import Case
from evalwright.core.files.sources import Sources
from evalwright.core.runs import PendingTrial, TrialResult
from evalwright.core.scores import Decision, Score
from evalwright.core.settings import Settings
from evalwright.core.transcript import CallRecording, Transcript, Usage
from evalwright.engine.execute.call_feeds import CallSink, TrialObserver
from evalwright.engine.execute.scoring import Scorer
from evalwright.graders.base import JudgeCalls
from evalwright.host.checkout import Checkout
from evalwright.host.project import Project
from evalwright.host.resources import LoadContents, Resources
from evalwright.host.routers import Account
from evalwright.host.secrets import Masker
from evalwright.storage.runs import Variant


class ReadyAgent:
    """An agent with its code in place, whose transcripts come back with secrets masked."""

    def __init__(self, agent: Agent, resources: Resources, checkout: Checkout) -> None:
        self._agent = agent
        self._resources = resources
        self._checkout = checkout
        self._masker = Masker(agent.secret_names())

    @classmethod
    async def prepare(cls, agent: Agent, sources: Sources, resources: Resources) -> "ReadyAgent":
        await agent.prepare(resources)
        return cls(agent, resources, await resources.checkout(sources))

    def secret_names(self, case: Case) -> list[str]:
        """The environment variables to mask in a trial of this case."""
        return [*self._agent.secret_names(), *trial_runner.secret_names(case)]

    async def run(
        self,
        case: Case,
        settings: Settings,
        meter: UsageMeter,
        peers: Peers | None = None,
        call_recordings: list[CallRecording] | None = None,
        observer: CallObserver = NO_OBSERVER,
    ) -> Transcript:
        transcript = await trial_runner.run_trial(
            self._agent,
            case,
            settings,
            resources=self._resources,
            checkout=self._checkout,
            meter=meter,
            peers=peers,
            call_recordings=call_recordings,
            observer=observer,
        )
        if names := trial_runner.secret_names(case):
            transcript = Masker(names).record(transcript)
        # Masking comes before grading, so that a rescore sees what the first grading saw.
        return self._masker.record(transcript)


class Executor(Protocol):
    """Runs and grades the trials of one run. A cancel reaches it as the cancellation of `execute`."""

    followers: CallSink | None
    """Who is told of the agents' calls as they happen."""

    async def prepare(self, numbers: Iterable[int], finished_peers: Iterable[tuple[int, int, int, int]]) -> None:
        """Get the agents of these variants ready. `finished_peers` is from `storage.trials.finished_peers`."""

    async def execute(self, trial: PendingTrial, keep: Callable[[TrialResult], Awaitable[None]]) -> TrialResult:
        """Run the trial, unless it has a transcript already, and grade it.

        If it is cut short, `keep` gets what was paid for: the calls made, or the ungraded transcript.
        """

    async def aclose(self) -> None:
        """Release whatever the trials started."""


MakeExecutor = Callable[[Project, Settings, list[Variant], LoadContents], Executor]


class LocalExecutor:
    """The `Executor` that runs trials in this process."""

    def __init__(self, project: Project, settings: Settings, variants: list[Variant], load: LoadContents) -> None:
        self.followers: CallSink | None = None
        self._settings = settings
        self._variants = variants
        self._resources = Resources(project, load)
        self._agents: dict[int, ReadyAgent] = {}
        self._scorer = Scorer(settings, self._resources)
        self._standings: Standings | None = None

    async def prepare(self, numbers: Iterable[int], finished_peers: Iterable[tuple[int, int, int, int]]) -> None:
        if every := self._settings.standings_every:
            self._standings = Standings(every, len(self._variants), finished_peers)
        for number in numbers:
            variant = self._variants[number]
            self._agents[number] = await ReadyAgent.prepare(parse_agent(variant.spec), variant.sources, self._resources)

    def use_run_key(self, key: Account) -> None:
        self._resources.run_key = key

    async def aclose(self) -> None:
        await self._resources.aclose()

    async def execute(self, trial: PendingTrial, keep: Callable[[TrialResult], Awaitable[None]]) -> TrialResult:
        transcript = trial.transcript
        meter = UsageMeter()
        all_judge_calls: list[JudgeCalls] = []
        try:
            if transcript is None:
                await self._scorer.prepare(trial)
                transcript = await self._call(trial, meter)
            return await self._scorer.result(trial, transcript, all_judge_calls)
        except BaseException:
            if transcript is None:
                partial = _cut_short_in_agent(trial, meter)
            else:
                partial = self._cut_short_in_grading(trial, transcript, all_judge_calls)
            if partial is not None:
                await keep(partial)
            raise

    async def grade(
        self,
        trial: PendingTrial,
        transcript: Transcript,
        given: Sequence[Score],
        keep: Callable[[TrialResult], Awaitable[None]],
    ) -> TrialResult:
        """As `execute`, for a trial whose transcript a backend has made, with the scores that came with it."""
        all_judge_calls: list[JudgeCalls] = []
        try:
            return await self._scorer.result(trial, transcript, all_judge_calls, given)
        except BaseException:
            if partial := self._cut_short_in_grading(trial, transcript, all_judge_calls):
                partial.scores += given
                await keep(partial)
            raise

    def _cut_short_in_grading(
        self, trial: PendingTrial, transcript: Transcript, all_judge_calls: list[JudgeCalls]
    ) -> TrialResult | None:
        """The new transcript and the judges' votes so far, or None if the store has all that there is."""
        scores = [self._scorer.unfinished(calls) for calls in all_judge_calls if calls.usage != Usage()]
        if not scores and trial.transcript is not None:
            return None
        return TrialResult(trial, transcript, scores=scores, decision=Decision("pending"))

    async def _call(self, trial: PendingTrial, meter: UsageMeter) -> Transcript:
        case = trial.test.case(trial.repetition, self._settings.seed(trial.repetition), trial.files)
        place = (trial.position, trial.repetition, trial.variant)
        peers = self._standings.join(*place) if self._standings else None
        agent = self._agents[trial.variant]
        observer = NO_OBSERVER
        if self.followers:
            observer = TrialObserver(self.followers, trial.number, lambda: agent.secret_names(case))
        transcript = await agent.run(case, self._settings, meter, peers, trial.call_recordings, observer)
        if self._standings:
            self._standings.leave(*place)
        return transcript


def _cut_short_in_agent(trial: PendingTrial, meter: UsageMeter) -> TrialResult | None:
    """What the agent and the simulated user had spent, or None if that is nothing."""
    partial = meter.unfinished()
    if partial.usage == Usage() and meter.user == Usage():
        return None
    return TrialResult(trial, partial, scores=[], decision=Decision("pending"), abandoned=True)
