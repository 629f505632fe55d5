"""Finding what would spoil a run, before one is started. Nothing is added to the store."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from anyio import to_thread

from evalwright.agents import agent_class, parse_agent, trial_runner
from evalwright.agents.base import Agent
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.files.sources import Sources
from evalwright.core.notices import Notice
from evalwright.core.runs import PendingTrial, TrialResult
from evalwright.core.settings import Settings
from evalwright.core.text import count
from evalwright.core.transcript import Transcript
from evalwright.engine.audit import probe_costs, suites, tool_visibility, unused_rules
from evalwright.engine.audit.controls import ControlOptions
from evalwright.engine.audit.findings import Audit, AuditedTest
from evalwright.engine.execute import capture_guard
from evalwright.engine.execute.executor import Executor
from evalwright.engine.lab import Lab
from evalwright.engine.library import versions
from evalwright.engine.library.flows import FlowAssembler
from evalwright.engine.library.frozen_graders import GraderFreezer, Grading, ungraded_warning
from evalwright.engine.library.tests import read_versions
from evalwright.engine.plan import router_uses
from evalwright.engine.plan.model_warnings import agent_endpoints, model_warnings, user_endpoints
from evalwright.engine.plan.prompt_warnings import PromptChecker
from evalwright.host import file_use
from evalwright.host.checkout import SourcesChanged
from evalwright.host.project import Project
from evalwright.models.client import ModelEndpoint
from evalwright.storage import blobs, definitions
from evalwright.storage.copies.long_writes import long_write
from evalwright.storage.database import StoreError
from evalwright.storage.definitions import Version
from evalwright.storage.queries import definition_lists
from evalwright.storage.queries.definition_lists import DefinitionFilter
from evalwright.storage.runs import Variant
from evalwright.storage.sqlite.transactions import Tx

Sample = tuple[TestSpec, Sources]
"""A test to try an agent on, with its files."""
_GREETING: Sample = (TestSpec(name="probe", input=capture_guard.GREETING), Sources())


@dataclass
class SetupReport:
    """What check_setup found."""

    problems: list[tuple[str, str]] = field(default_factory=list)
    """Where, and what."""
    warnings: list[Notice] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    probe: Transcript | None = None
    """The transcript of the one call that was made to the agent."""
    audit: Audit = field(default_factory=Audit)
    endpoints: list[ModelEndpoint] = field(default_factory=list)
    """The models of the agents, judges and simulated users that can run."""
    agents: list[Agent] = field(default_factory=list)
    """Those that can run."""

    def add(self, other: "SetupReport") -> None:
        """Add what another report found in saved definitions."""
        self.problems += other.problems
        self.warnings += other.warnings
        self.checked += other.checked
        self.endpoints += other.endpoints
        self.agents += other.agents


@dataclass
class _CheckedTests:
    runnable: list[AuditedTest] = field(default_factory=list)
    sample: Sample | None = _GREETING
    """The first visible test that fits the agent, a greeting if no test is visible, or else None."""


class _CheckedDefinitions(NamedTuple):
    report: SetupReport
    agent_id: int | None
    ready_agent: Version | None
    tests: _CheckedTests


async def check(
    lab: Lab, agent: str | None, suite: str | None, timeout_s: float, controls: ControlOptions | None = None
) -> SetupReport:
    """Check the store, an agent or all of them, and the tests of a suite or of that agent.

    A named agent is also called once.
    """
    report = SetupReport(checked=["store"])
    try:
        report.problems += [("store", f"it is damaged: {line}") for line in await lab.db.problems()]
        if not report.problems:
            await _check_project(lab, agent, suite, timeout_s=timeout_s, controls=controls, report=report)
    except StoreError as error:
        report.problems.append(("store", str(error)))
    return report


async def _check_project(
    lab: Lab,
    selector: str | None,
    suite: str | None,
    *,
    timeout_s: float,
    controls: ControlOptions | None,
    report: SetupReport,
) -> None:
    # Checking saves new versions of edited sources, as a run would, so the transaction is rolled back.
    saved, agent_id, ready_agent, tests = await long_write(
        lab.db, lambda tx: _check_saved(lab, tx, selector, suite), keep=False
    )
    report.add(saved)
    report.warnings += await model_warnings(report.endpoints)
    await _check_with_openrouter(report, gives_tools=any(item.test.tools for item in tests.runnable))
    if tests.runnable:
        # Outside the transaction, since the user's own graders may be slow and runs must go on writing.
        report.audit = await suites.audit(lab, tests.runnable, agent_id, timeout_s, controls)
        report.warnings += report.audit.warnings
    if ready_agent and (backend := agent_class(ready_agent.spec).only_backend):
        text = f"The agent was not called, since only the {backend} backend runs it. Try one test with start_run."
        report.warnings.append(Notice("not_probed", text))
    elif ready_agent and tests.sample:
        await _probe(lab, ready_agent, tests.sample, timeout_s=timeout_s, report=report)
    if ready_agent and report.probe:
        found = tool_visibility.check(parse_agent(ready_agent.spec), report.probe, tests.runnable)
        report.problems += [(f"agent {ready_agent.name}", problem) for problem in found.problems]
        report.warnings += found.warnings


async def _check_with_openrouter(report: SetupReport, *, gives_tools: bool) -> None:
    uses = router_uses.uses_of(report.agents, report.endpoints, gives_tools=gives_tools)
    if found := await router_uses.preflight(uses):
        report.problems += [("OpenRouter", problem) for problem in found.problems]
        report.warnings += found.warnings
        report.checked += found.checked


async def _check_saved(lab: Lab, tx: Tx, selector: str | None, suite: str | None) -> _CheckedDefinitions:
    report = SetupReport()
    agent_id = None
    ready_agent = None
    tests = _CheckedTests()
    if selector:
        agent_id = (await definitions.get(tx, "agent", selector)).id
        ready_agent = await _check_agent(lab, tx, selector, report, named=True)
    else:
        for name in await definitions.names(tx, "agent"):
            await _check_agent(lab, tx, name, report, named=False)
    if suite:
        wanted = DefinitionFilter.all_tests(suite_id=(await definitions.get(tx, "suite", suite)).id)
        tests = await _check_tests(lab, tx, wanted, agent=ready_agent, report=report)
    elif selector:
        wanted = DefinitionFilter.all_tests(agent_id=agent_id)
        tests = await _check_tests(lab, tx, wanted, agent=ready_agent, report=report)
    return _CheckedDefinitions(report, agent_id, ready_agent, tests)


async def _check_agent(lab: Lab, tx: Tx, selector: str, report: SetupReport, *, named: bool) -> Version | None:
    """Check that an agent can run here. If it can, return it with its flow's parts filled in."""
    try:
        agent = await versions.resolve(tx, lab.project, "agent", selector)
        if agent_class(agent.spec).is_placeholder and not named:
            return None
        report.checked.append(f"agent {agent.name}")
        assembler = FlowAssembler(tx, lab.project)
        parsed = await assembler.assemble(agent.spec)
        await versions.check_ready(lab.project, parsed, agent.sources)
        report.warnings += assembler.warnings
        report.endpoints += agent_endpoints([parsed])
        report.agents.append(parsed)
    except Refusal as refusal:
        report.problems.append((f"agent {selector}", str(refusal)))
        return None
    return dataclasses.replace(agent, spec=parsed.stored())


async def _check_tests(
    lab: Lab, tx: Tx, wanted: DefinitionFilter, agent: Version | None, report: SetupReport
) -> _CheckedTests:
    """Check that each test can run here, and on the agent if there is one."""
    version_ids = list((await definition_lists.version_ids(tx, wanted)).values())
    report.checked.append(count(len(version_ids), "test"))
    if not version_ids:
        text = "The suite has no tests." if wanted.suite_id else "The agent has no linked tests."
        report.warnings.append(Notice("no_tests", text))
        return _CheckedTests()

    freezer = GraderFreezer(tx, lab.project, for_run=True)
    parsed_agent = parse_agent(agent.spec) if agent else None
    prompts = PromptChecker(agent.name, parsed_agent) if agent and parsed_agent else None
    checked = _CheckedTests(sample=None)
    any_visible = False
    broken_held_out = 0
    async for version in read_versions(tx, version_ids):
        test = TestSpec.from_stored(version.spec)
        any_visible |= not version.holdout
        try:
            await freezer.fixture_store.check_ready(test)
            case = test.case(files=version.sources)
            if parsed_agent:
                trial_runner.check_fit(parsed_agent, case, Settings())
            if prompts:
                prompts.add(case)
            # The probe grades nothing, so a test will do for it even if its graders are broken.
            if checked.sample is None and not version.holdout:
                checked.sample = (test, version.sources)
            grading = await freezer.freeze(test)
            checked.runnable.append(AuditedTest(version, test, grading))
            report.endpoints += user_endpoints(test)
            report.endpoints += [endpoint for _, grader in grading.graders for endpoint in grader.endpoints()]
        except Refusal as refusal:
            if version.holdout:
                broken_held_out += 1
            else:
                report.problems.append((f"test {version.name}", str(refusal)))

    if prompts:
        report.warnings += prompts.warnings()
    report.warnings += unused_rules.warnings(checked.runnable)
    if broken_held_out:
        cause = "a grader, file or var is missing or does not fit. Only the count is shown."
        report.problems.append(("held-out tests", f"{count(broken_held_out, 'test')} cannot run: {cause}"))
    if ungraded := sum(not item.grading.decides for item in checked.runnable):
        report.warnings.append(ungraded_warning(ungraded))
    if not any_visible:
        checked.sample = _GREETING
    return checked


async def _discard(partial: TrialResult) -> None:
    """A probe is never stored."""


async def _probe(lab: Lab, agent: Version, sample: Sample, timeout_s: float, report: SetupReport) -> None:
    """Call the agent once, and report it if no answer comes."""
    parsed_agent = parse_agent(agent.spec)
    first_test, files = sample
    test = _safe_to_probe(parsed_agent, first_test)
    if test is None:
        text = "The agent was not called: its first test mocks or replays tools, and no greeting can replace its vars."
        report.warnings.append(Notice("agent_not_called", text))
        return
    try:
        trial_runner.check_fit(parsed_agent, test.case(files=files), Settings())
    except Refusal as refusal:
        text = f"The agent was not called, because no test has the vars that it needs: {refusal}"
        report.warnings.append(Notice("agent_not_called", text))
        return

    where = f"agent {agent.name}"
    variant = Variant(agent.name, agent_id=agent.id, agent_name=agent.name, sources=agent.sources, spec=agent.spec)
    settings = Settings(timeout_s=timeout_s, retries=0)
    executor = lab.make_executor(lab.project, settings, [variant], functools.partial(blobs.load, lab.db))
    try:
        trial = _ungraded_trial(test, files)
        await executor.prepare([trial.variant], [])
        result = await _execute_watching_files(executor, trial, lab.project, agent.sources, report)
        report.probe = result.transcript
    except Refusal as refusal:
        report.problems.append((where, str(refusal)))
        return
    except SourcesChanged as changed:
        raise Refusal(f"{changed} changed while the agent ran. It should not write to its own sources.") from None
    finally:
        await executor.aclose()
    # A greeting costs less than a real test does.
    if test is first_test and sample is not _GREETING:
        probe_costs.remember(lab.project, definitions.behaviour_hash(agent.spec, agent.sources), report.probe)
    if fault := report.probe.fault:
        report.problems.append((where, f"{fault.kind}: {fault.message}"))
    elif not report.probe.output.strip() and not report.probe.tool_calls:
        report.problems.append((where, "its reply is empty"))


async def _execute_watching_files(
    executor: Executor, trial: PendingTrial, project: Project, sources: Sources, report: SetupReport
) -> TrialResult:
    """Run the probe, and warn of how the app uses the project's files."""
    # Only a Python worker reports what it opens. The files' times show the writes of any program.
    before = await to_thread.run_sync(file_use.modification_times, project)
    with file_use.watching() as use:
        result = await executor.execute(trial, _discard)
    if before is not None:
        after = await to_thread.run_sync(file_use.modification_times, project) or {}
        await use.add(sources, written=[path for path, time in after.items() if before.get(path) != time])
    report.warnings += use.warnings()
    return result


def _safe_to_probe(agent: Agent, test: TestSpec) -> TestSpec | None:
    """The test, or a greeting in its place if only capture, which is yet to be seen working, would stop its writes."""
    if test.case().fixtures.gives_results and trial_runner.relies_on_capture(agent):
        return capture_guard.greeting_for(test)
    return test


def _ungraded_trial(test: TestSpec, files: Sources) -> PendingTrial:
    return PendingTrial(
        number=0,
        variant=0,
        position=0,
        repetition=0,
        attempt=0,
        test=test,
        files=files,
        grading=Grading.dump([]),
        transcript_id=None,
        transcript=None,
        imported_pass=None,
    )
