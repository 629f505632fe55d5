"""The Python API, as a script or a notebook uses it."""

import asyncio
import inspect
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import anyio
import numpy
import pandas
import pytest

import evalwright
from evalwright.api import replies
from evalwright.host.cleanup_main import MARK_LIMIT
from evalwright.tools import OPERATIONS

APP = """
import time

def answer(case):
    if case["input"] == "down":
        return {"error": {"message": "the service is down", "transient": True}}
    if case["input"] == "slow":
        time.sleep(60)
    return case["input"]
"""
EQUALS = [{"type": "equals"}]


def set_up(root, lab, **expected_by_input):
    (root / "app.py").write_text(APP)
    lab.save_agent("bot", {"kind": "python", "target": "app.py:answer"})
    tests = [
        {"name": text, "input": text, "expected": value, "graders": EQUALS} for text, value in expected_by_input.items()
    ]
    lab.save_tests(tests, suite="main")
    lab.link_tests("bot", suite="main")


@pytest.fixture
def lab(root):
    with evalwright.connect_sync(root) as opened:
        yield opened


def import_log(root, lab, frame, **options):
    frame.to_json(root / "log.jsonl", orient="records", lines=True)
    return lab.import_run(root / "log.jsonl", "bot", wait_s=60, **options)


async def test_the_async_lab_runs_an_agent_and_agrees_with_the_server(root, user):
    with evalwright.connect_sync(root) as lab:
        set_up(root, lab, a="a", b="x")

    async with evalwright.connect(root) as lab:
        run = await lab.start_run(agent="bot", wait_s=60)
        outcomes = {trial.test: trial.outcome async for trial in lab.trials(run.run_id)}

    assert (run.summary.pass_rate, outcomes) == (0.5, {"a": "passed", "b": "failed"})
    assert run.summary.dump() == (await user.get_run(run_id=run.run_id))["summary"]


def test_every_operation_has_a_method_with_its_arguments_and_its_reply():
    for owner in (evalwright.AsyncLab, evalwright.SyncLab):
        for name, operation in OPERATIONS.items():
            signature = inspect.signature(getattr(owner, name))
            assert signature.parameters.keys() - {"self"} == operation.input_schema().get("properties", {}).keys()
            assert signature.return_annotation is getattr(replies, operation.reply.__name__)


def test_the_stub_and_the_package_have_the_same_names():
    stub = Path(evalwright.__file__).with_suffix(".pyi").read_text()
    imports = re.findall(r"from (\S+) import (\w+) as", stub)

    assert sorted(imports) == sorted((getattr(evalwright, name).__module__, name) for name in evalwright.__all__)


async def test_a_refusal_and_the_callers_own_error_leave_the_block_as_they_are(root):
    with pytest.raises(evalwright.Refusal, match="Did you mean 'agent'"):
        async with evalwright.connect(root) as lab:
            await lab.start_run(agnet="bot")
    with pytest.raises(KeyError), evalwright.connect_sync(root):
        raise KeyError("mine")
    with pytest.raises(evalwright.Refusal, match="closed"):
        await lab.list_runs()
    with pytest.raises(evalwright.Refusal, match="not a folder"):
        evalwright.connect_sync(root / "missing")


def test_a_refusal_masks_keys(lab, monkeypatch):
    key = "sk-proj-" + "a1B2" * 12
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(evalwright.Refusal) as caught:
        lab.get_run(key)
    assert key not in str(caught.value)


async def test_replies_are_whole_and_the_servers_stay_clipped(root, lab, user):
    long = "word " * 20_000
    messages = [{"role": ("user", "assistant")[step % 2], "content": f"turn {step}"} for step in range(99)]
    messages.append({"role": "assistant", "content": long})
    run = import_log(root, lab, pandas.DataFrame([{"input": "q", "transcript": messages, "expected": long + "!"}]))
    [row] = lab.get_run(run.run_id, compact=False).results
    trial = lab.get_trial(row.trial_id)

    assert (row.output, trial.transcript.output, trial.test["expected"]) == (long, long, long + "!")
    assert [message["content"] for message in trial.transcript.messages][-100:] == [m["content"] for m in messages]
    assert lab.get_trial(row.trial_id, step=-1).message["content"] == long
    assert "…(+" not in trial.model_dump_json()
    assert "…(+" in (await user.get_trial(trial_id=row.trial_id))["transcript"]["output"]


@pytest.mark.slow
async def test_no_list_or_table_of_a_reply_is_cut_to_a_count(root, lab, user):
    size = 120
    rows = [{"input": f"q{n}", "expected": f"label {n}", "output": "other", "tags": [f"tag{n}"]} for n in range(size)]
    grader = {"type": "label", "labels": ["other", *(row["expected"] for row in rows)]}
    baseline = import_log(root, lab, pandas.DataFrame(rows), graders=[grader])
    run = lab.rescore(baseline.run_id, wait_s=60)

    whole = lab.get_run(run.run_id, breakdown=True)
    served = await user.get_run(run_id=run.run_id, breakdown=True)
    gate = lab.check_gate(run.run_id, {"min_pass_rate": 0.5}, baseline=baseline.run_id, full=True)

    assert len(whole.by_tag) == len(gate.scorecard["by_tag"]) == size > len(served["by_tag"])
    assert len(whole.summary.labels["label"].confusion) == size > len(served["summary"]["labels"]["label"]["confusion"])
    assert "has room for only" not in str(whole.warnings)
    assert replies.Comparison.model_validate(gate.comparison).paired_tests == size


def test_a_spec_comes_back_with_its_images_and_all_of_its_versions(lab):
    image = "data:image/png;base64," + "A" * 400
    for version in range(25):
        lab.save_tests([{"name": "a", "input": f"q{version}", "vars": {"image": image}}])

    described = lab.describe("a")

    assert (described.spec["vars"], len(described.versions)) == ({"image": image}, 25)
    assert image in lab.list_tests(compact=False).model_dump_json()


def test_values_of_numpy_and_pandas_are_taken_and_ambiguous_ones_refused(lab):
    frame = pandas.DataFrame({"name": ["a"], "input": ["1 + 1"], "expected": [2]})
    lab.save_tests(row | {"vars": {"v": numpy.arange(2), 3: Path("x")}} for row in frame.to_dict("records"))

    [test] = lab.list_tests(compact=False).dump()["items"]
    assert (test["expected"], test["vars"]) == (2, {"v": [0, 1], "3": "x"})
    with pytest.raises(evalwright.Refusal, match="to_dict"):
        lab.save_tests(frame)
    for value, problem in ((float("nan"), "not finite"), ({"a", "b"}, "a set is not"), (pandas.NA, "NAType")):
        with pytest.raises(evalwright.Refusal, match=problem):
            lab.save_tests([{"name": "b", "input": "q", "expected": value}])
    with pytest.raises(TypeError, match="run_id by position"):
        lab.get_run("latest", True)


def test_a_value_that_json_cannot_hold_is_refused_with_its_cause(lab):
    circular = {}
    circular["self"] = circular

    with pytest.raises(evalwright.Refusal, match="tests: a value holds itself"):
        lab.save_tests(tests=[{"name": "a", "vars": circular}])
    with pytest.raises(evalwright.Refusal, match="tests: a text holds half of a character"):
        lab.save_tests(tests=[{"name": "a", "input": b"caf\xe9".decode(errors="surrogateescape")}])


def test_a_data_frame_has_every_trial_and_gives_the_summarys_figures(root, lab):
    size = 450
    outputs = ["abcd" if number % 3 else "abxx" for number in range(size)]
    log = pandas.DataFrame({"input": [f"q{number}" for number in range(size)], "expected": "abcd", "output": outputs})
    run = import_log(root, lab, log, graders=[{"type": "similarity", "threshold": 0.9}])

    frame = lab.to_pandas(run.run_id)

    assert list(frame["output"]) == outputs
    assert frame["passed"].mean() == pytest.approx(run.summary.pass_rate, abs=1e-3)
    assert frame["score:similarity"].mean() == pytest.approx(run.summary.scores["similarity"].mean, abs=1e-3)
    assert frame["cost_usd"].isna().all()
    assert list(pandas.DataFrame(lab.trials(run.run_id))["outcome"]) == list(frame["grader:similarity"])


@pytest.mark.slow
def test_errors_baselines_and_held_out_tests_do_not_slip_into_a_mean(root, lab):
    set_up(root, lab, a="a", b="x", down="down")
    lab.save_tests(
        [{"name": "secret", "input": "s", "expected": "s", "graders": EQUALS, "holdout": True}], suite="main"
    )
    first = lab.start_run("bot", retries=0, wait_s=60)
    second = lab.wait(lab.start_run("bot", retries=0, baseline=first.run_id).run_id)

    with pytest.warns(UserWarning, match="1 held-out test"):
        frame = lab.to_pandas(second.run_id)
    assert (list(frame["test"]), frame["passed"].mean()) == (["a", "b", "down"], 0.5)
    whole = lab.to_pandas(second.run_id, include_holdout=True)
    assert whole["passed"].mean() == pytest.approx(second.summary.pass_rate, abs=1e-3)


@pytest.mark.slow
async def test_a_run_goes_on_while_the_caller_blocks_and_is_resumable_after_a_cancel(root):
    with evalwright.connect_sync(root) as lab:
        # This is a notebook's situation: a blocking call inside a running loop.
        assert asyncio.get_running_loop()
        set_up(root, lab, a="a", slow="slow")
    with anyio.CancelScope() as scope:
        async with evalwright.connect(root) as lab:
            run = await lab.start_run("bot")
            with evalwright.connect_sync(root) as other:
                while not other.get_run(run.run_id).summary.passed:
                    time.sleep(0.05)
            scope.cancel()
            await lab.wait(run.run_id)

    with evalwright.connect_sync(root) as lab:
        after = lab.get_run(run.run_id)
    assert (after.status, after.summary.passed, after.summary.pending) == ("interrupted", 1, 1)


@pytest.mark.slow
def test_a_lab_that_is_never_closed_lets_the_program_exit(root, lab):
    set_up(root, lab, slow="slow")
    script = "import evalwright; evalwright.connect_sync().start_run('bot')"

    done = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True, timeout=50)

    assert (done.returncode, done.stderr) == (0, "")
    assert "shut down" in lab.get_run("latest").stop_reason


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has marks")
def test_the_callers_own_processes_never_get_a_trials_mark_but_its_daemons_do(root, lab):
    daemon = 'setsid sleep 600 >/dev/null 2>&1 & echo $! >> pids; echo "{\\"output\\": \\"a\\"}"'
    lab.save_agent("bot", {"kind": "command", "command": ["sh", "-c", daemon]})
    lab.save_tests([{"name": "a", "input": "a"}], suite="main")
    run = lab.start_run("bot", suites=["main"], repetitions=30)

    # A process that this thread starts inherits whichever mark it sees.
    marks = set()
    while not (root / "pids").exists() or len((root / "pids").read_text().split()) < 30:
        marks.add(resource.getrlimit(MARK_LIMIT))

    assert lab.wait(run.run_id).status == "completed"
    assert marks == {resource.getrlimit(MARK_LIMIT)}
    commands = [Path(f"/proc/{pid}/cmdline") for pid in (root / "pids").read_text().split()]
    assert not [command for command in commands if command.exists() and command.read_text()]
