"""pytest's nodes for a config file: a collector for each job, with an item for each of its tests and gates."""

import dataclasses
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from evalwright.api.labs import SyncLab
from evalwright.core.errors import Refusal
from evalwright.core.selectors import VersionSelector
from evalwright.pytest_plugin import jobs, messages
from evalwright.pytest_plugin.jobs import CollectedJob, JobTest
from evalwright.pytest_plugin.messages import TrialOutcome
from evalwright.pytest_plugin.state import PluginState
from evalwright.tools.run.config_run import ConfigRunOptions, Job, JobResult, report_of_job

_GATE_PREFIX = "gate["


class ConfigFile(pytest.File):
    """evalwright.yaml."""

    def __init__(self, *, root: Path, **node: Any) -> None:
        super().__init__(**node)
        self.thread = PluginState.of(self.config).lab_thread(root)
        given = self.config.option
        arguments = {"baseline": given.evalwright_baseline, "max_cost_usd": given.evalwright_max_cost_usd}
        self.options = ConfigRunOptions(
            config=str(self.path),
            reports=given.evalwright_report,
            start_arguments={name: value for name, value in arguments.items() if value is not None},
        )

    def collect(self) -> Iterator["JobRun"]:
        try:
            collected, notices = self.thread.run(partial(jobs.collect, self.options))
        except Refusal as refusal:
            raise self.CollectError(str(refusal)) from None
        for notice in notices:
            self.warn(pytest.PytestWarning(notice))
        for item in collected:
            options = self.options if len(collected) == 1 else _with_own_reports(self.options, item.job)
            yield JobRun.from_parent(self, name=_node_name(item.job.name), file=self, collected=item, options=options)


def _with_own_reports(options: ConfigRunOptions, job: Job) -> ConfigRunOptions:
    return dataclasses.replace(options, reports=[report_of_job(path, job.name) for path in options.reports])


def _node_name(name: str) -> str:
    """A name as a part of an item's id. pytest splits ids at "::", and a test must not have a gate's id."""
    escaped = name.replace("::", "%3A%3A")
    return escaped.replace("[", "%5B", 1) if escaped.startswith(_GATE_PREFIX) else escaped


class JobRun(pytest.Collector):
    """A matrix or an agent. Its one run is made when the first of its items is set up.

    With only some of its tests selected, only those are run, and no gate applies. Otherwise all of them are.
    """

    def __init__(self, *, file: ConfigFile, collected: CollectedJob, options: ConfigRunOptions, **node: Any) -> None:
        super().__init__(**node)
        self._thread = file.thread
        self._collected = collected
        self._options = options
        self._result: JobResult | None = None
        self._refusal: str | None = None
        self.is_partial = False
        self.trials: dict[str, list[TrialOutcome]] = defaultdict(list)
        """By their test's name."""

    @property
    def result(self) -> JobResult:
        assert self._result is not None
        return self._result

    def collect(self) -> Iterator[pytest.Item]:
        for test in self._collected.tests:
            yield TestItem.from_parent(self, name=_node_name(test.name), job=self, test=test)
        for gate in self._collected.job.gates:
            yield GateItem.from_parent(self, name=f"{_GATE_PREFIX}{gate}]", job=self, gate=gate)

    def setup(self) -> None:
        # pytest sets a collector up again if a plugin has shuffled its items among others.
        if self._result is None and self._refusal is None:
            try:
                self._run()
            except Refusal as refusal:
                self._refusal = str(refusal)
        if self._refusal is not None:
            pytest.fail(self._refusal, pytrace=False)

    def _run(self) -> None:
        self._result = self._thread.run(partial(jobs.run, self._selected_job(), self._options))
        with warnings.catch_warnings():
            # Held-out tests have no items to be missing from.
            warnings.simplefilter("ignore")
            for trial in SyncLab(self._thread).trials(self._result.run["run_id"]):
                self.trials[trial.test].append(TrialOutcome.of(trial))
        unchecked_gates = self._collected.job.gates if self.is_partial else []
        PluginState.of(self.config).summary += messages.of_run(self._result, unchecked_gates)

    def _selected_job(self) -> Job:
        """The job, narrowed to the items that -k, -m and the like have left."""
        job = self._collected.job
        # A node that is named on the command line may have been collected more than once.
        of_file = [item for item in self.session.items if item.path == self.path]
        selected = [item for item in of_file if item.parent and item.parent.name == self.name]
        tests = list(dict.fromkeys(item.test.selector for item in selected if isinstance(item, TestItem)))
        self.is_partial = 0 < len(tests) < len(self._collected.tests)
        if self.is_partial:
            return job._replace(start_arguments=job.start_arguments | {"tests": tests}, gates=[])
        return job._replace(gates=list(dict.fromkeys(item.gate for item in selected if isinstance(item, GateItem))))


class _JobItem(pytest.Item):
    def __init__(self, *, job: JobRun, name: str, **node: Any) -> None:
        # pytest 9.2 reads brackets in a saved id as parameters. Given as text, this id is read alike, as --lf needs.
        super().__init__(name=name, nodeid=f"{job.nodeid}::{name}", **node)
        self.job = job

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.job.name}: {self.name}"


class TestItem(_JobItem):
    """A test. It passes if all of its trials do, and an outage or a broken grader makes it an error."""

    __test__ = False

    def __init__(self, *, test: JobTest, **node: Any) -> None:
        super().__init__(**node)
        self.test = test
        self.add_marker("evalwright_test")
        self.extra_keyword_matches.update([test.name, *test.tags])

    def setup(self) -> None:
        """pytest reports what goes wrong here as an error, and not as a failure."""
        trials = self.job.trials[self.test.name]
        outcomes = {trial.outcome for trial in trials}
        if "failed" in outcomes:
            return
        if "errored" in outcomes:
            pytest.fail(messages.of_trials(trials, "errored"), pytrace=False)
        # If every test were skipped, the session would pass with no evidence.
        if outcomes == {"ungraded"} and self.job.result.run["summary"]["pass_rate"] is None:
            pytest.fail(f"no test of the run was graded: {trials[0].reason}", pytrace=False)
        if "pending" in outcomes or not trials:
            run = self.job.result.run
            message = f"{run['run_id']} ended before this test did: {run.get('stop_reason', run['status'])}"
            if run.get("baseline", {}).get("settled"):
                pytest.skip(message)
            pytest.fail(message, pytrace=False)

    def runtest(self) -> None:
        trials = self.job.trials[self.test.name]
        outcomes = {trial.outcome for trial in trials}
        if "failed" in outcomes:
            pytest.fail(messages.of_trials(trials, "failed"), pytrace=False)
        if "ungraded" in outcomes:
            pytest.skip(next(trial.reason for trial in trials if trial.outcome == "ungraded"))


class GateItem(_JobItem):
    """A gate. It passes if every candidate does, and too little evidence makes it an error."""

    def __init__(self, *, gate: str, **node: Any) -> None:
        super().__init__(**node)
        self.gate = gate
        self.add_marker("evalwright_gate")

    def _replies(self, verdict: str) -> list[dict[str, Any]]:
        """check_gate's replies with this verdict. There is one reply for each candidate."""
        own = [reply for reply in self.job.result.gates if _name_in(reply["policy"]) == _name_in(self.gate)]
        return [reply for reply in own if reply["verdict"] == verdict]

    def setup(self) -> None:
        if self.job.is_partial:
            pytest.skip("a gate needs all of the tests, and only some were selected")
        if not self._replies("fail") and (undecided := self._replies("insufficient_evidence")):
            pytest.fail(messages.of_gates(undecided), pytrace=False)

    def runtest(self) -> None:
        if failed := self._replies("fail"):
            pytest.fail(messages.of_gates(failed), pytrace=False)
        if warned := self._replies("warn"):
            self.warn(pytest.PytestWarning(messages.of_gates(warned)))
        elif not self._replies("pass"):
            pytest.fail(f"the gate {self.gate} gave no verdict", pytrace=False)


def _name_in(selector: str) -> str:
    return VersionSelector.parse(selector).name.casefold()
