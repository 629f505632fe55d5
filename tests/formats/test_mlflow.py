"""The mlflow export, read back from a real store."""

import importlib.util
import json
import math
import os
import subprocess

import pytest
from support import REPO, echo_tests
from support.servers.anthropic_api import anthropic_reply, claude_env
from support.verdicts.scored_runs import dictated_grader, run_with_replies, save_suite

from evalwright.core.messages import Message, ToolCall
from evalwright.core.transcript import Transcript
from evalwright.formats.mlflow.records import root_span

WITH_MLFLOW = REPO / ".tools/mlflow/bin/python"
BOT = """
def answer(case):
    calls = [{"tool": "look", "arguments": {"q": case["input"]}, "output": "found"}]
    return {"response": case["input"], "tool_calls": calls, "metrics": {"prompt_tokens": 7, "completion_tokens": 3}}
"""
FLAKY = "import os\n\ndef check(trial):\n    return os.path.exists('mended') or 1 / 0\n"
READ_BACK = """
import json, sys, mlflow

mlflow.set_tracking_uri(sys.argv[1])
client = mlflow.MlflowClient()
experiment = client.get_experiment_by_name("evalwright").experiment_id

def trace(found):
    names = {span.span_id: span.name for span in found.data.spans}
    return {
        "id": found.info.trace_id,
        "tokens": found.info.token_usage,
        "spans": [[s.name, s.span_type, names.get(s.parent_id), s.inputs, s.outputs] for s in found.data.spans],
        "feedback": sorted(
            [a.name, a.feedback.value, a.source.source_type, a.source.source_id] for a in found.info.assessments
        ),
    }

runs = [
    {
        **run.data.to_dictionary(),
        "status": run.info.status,
        "report": mlflow.artifacts.load_text(run.info.artifact_uri + "/report.html"),
        "traces": sorted(
            ([t.info.tags["evalwright.test"], trace(t)]
             for t in client.search_traces(locations=[experiment], run_id=run.info.run_id)),
            key=lambda pair: pair[0],
        ),
    }
    for run in client.search_runs([experiment])
]
datasets = [[[r.inputs, r.expectations] for r in d.records] for d in client.search_datasets([experiment])]
print(json.dumps({"runs": runs, "datasets": datasets}))
"""


@pytest.fixture
def with_mlflow(root):
    """Runs Python in the environment that has the extra."""
    if not WITH_MLFLOW.exists():
        pytest.skip("needs the environment with MLflow that `make test-slow` builds")

    def run(*words, base_env=os.environ, **env):
        own = {name: value for name, value in base_env.items() if not name.startswith("MLFLOW_")}
        own |= {"MLFLOW_DISABLE_TELEMETRY": "true"} | env
        done = subprocess.run(
            [WITH_MLFLOW, *words], cwd=root, env=own, input="", capture_output=True, text=True, timeout=300
        )
        return json.loads(done.stdout) if done.returncode == 0 else done.stdout + done.stderr

    return run


EXPORT = ("-m", "evalwright", "export", "--format", "mlflow", "--json")


@pytest.mark.slow
async def test_a_real_store_reads_back_a_run_and_follows_its_changes(user, with_mlflow):
    await user.python_agent(BOT)
    user.write("flaky.py", FLAKY)
    tests = echo_tests(4, wrong=[1])
    tests[2]["graders"] = [{"type": "python", "target": "flaky:check", "name": "v1.0"}]
    tests[3]["holdout"] = True
    await user.linked(tests)
    run = await user.run()
    store = f"sqlite:///{user.root}/.evalwright/exports/mlflow/mlflow.db"

    assert store in str(with_mlflow(*EXPORT, "--run-id", run["run_id"]))
    [first] = with_mlflow("-c", READ_BACK, store)["runs"]
    for name in ("total", "passed", "failed", "errored", "pass_rate", "pass_rate_if_errors_fail"):
        assert first["metrics"][name] == run["summary"][name]
    assert [first["metrics"][f"interval.{end}"] for end in ("low", "high")] == run["summary"]["interval"]
    assert "cost_usd" not in first["metrics"]
    assert (first["status"], first["params"]["agent"], first["params"]["spec.kind"]) == ("FINISHED", "bot@1", "python")
    assert "<html" in first["report"]
    assert [name for name, _ in first["traces"]] == ["t0@1", "t1@1", "t2@1"]
    before = dict(first["traces"])
    assert ["look", "TOOL", "t1", {"q": "q1"}, "found"] in before["t1@1"]["spans"]
    assert before["t1@1"]["tokens"]["total_tokens"] == 10
    assert [item[:2] for item in before["t2@1"]["feedback"]] == [["grader:v1_0", None], ["passed", None]]

    user.write("mended", "")
    await user.resume_run(run_id=run["run_id"], retry_errors=True, wait_s=90)
    [wrong] = [row["trial_id"] for row in run["results"] if row["test"] == "t1"]
    await user.correct(corrections=[{"trial_id": wrong, "verdict": "pass", "by": "reviewer-1", "source": "human"}])
    assert store in str(with_mlflow(*EXPORT, "--run-id", run["run_id"]))
    [second] = with_mlflow("-c", READ_BACK, store)["runs"]
    after = dict(second["traces"])
    assert len(second["traces"]) == 3
    assert second["metrics"]["errored"] == 0
    assert math.isnan(second["metrics"]["pass_rate_if_errors_fail"])
    assert after["t0@1"] == before["t0@1"]
    assert ["correction", True, "HUMAN", "reviewer-1"] in after["t1@1"]["feedback"]
    assert [item[:2] for item in after["t2@1"]["feedback"]] == [["grader:v1_0", True], ["passed", True]]


@pytest.mark.slow
async def test_scores_become_metrics_and_feedback(user, server, with_mlflow):
    await save_suite(user, [dictated_grader(user)], 2)
    results = [{"score": score, "metrics": {"hops": hops}} for score, hops in ((0.25, 2), (0.75, 5))]
    run = await run_with_replies(user, server, "bot", results)

    with_mlflow(*EXPORT, "--run-id", run["run_id"])
    [exported] = with_mlflow("-c", READ_BACK, "sqlite:///.evalwright/exports/mlflow/mlflow.db")["runs"]

    metrics = exported["metrics"]
    assert (metrics["scores.search.mean"], metrics["scores.search.hops.mean"]) == (0.5, 3.5)
    assert metrics["scores.search.interval.low"] == run["summary"]["scores"]["search"]["interval"][0]
    feedback = {name: value for name, value, *_ in dict(exported["traces"])["t1@1"]["feedback"]}
    assert (feedback["score:search"], feedback["score:search_hops"]) == (0.75, 5)


@pytest.mark.slow
async def test_a_suite_becomes_a_dataset_that_keeps_tests_with_equal_inputs(user, with_mlflow):
    tests = [{"name": name, "input": text, "expected": name} for name, text in zip("abc", "xxy", strict=True)]
    await user.save_tests(tests=tests, suite="main")
    assert "a@1, b@1" in str(with_mlflow(*EXPORT, "--suite", "main", "--path", "my store #1"))

    await user.save_tests(tests=[{"name": "c", "input": "y"}], suite="main")
    (user.root / "my store #1").rename(user.root / "moved")
    store = "sqlite:///moved/mlflow.db"
    assert store in str(with_mlflow(*EXPORT, "--suite", "main", MLFLOW_TRACKING_URI=store))
    [records] = with_mlflow("-c", READ_BACK, store)["datasets"]
    assert sorted((inputs["input"], (wanted or {}).get("expected_response")) for inputs, wanted in records) == [
        ("x", "a"),
        ("x", "b"),
        ("y", None),
    ]

    user.write("broken/mlflow.db", "not a database " * 100)
    assert "not a database" in with_mlflow(*EXPORT, "--suite", "main", "--path", "broken")


async def test_refusals_say_what_would_work(user):
    await user.save_tests(tests=echo_tests(1), suite="main")
    wrong = {"http://127.0.0.1:1": "MLFLOW_TRACKING_URI", "../out": "outside the project", "shop.db": "a folder"}
    if not importlib.util.find_spec("mlflow"):
        wrong["store"] = "pip install"
    for path, hint in wrong.items():
        assert hint in await user.refused("export", suite="main", format="mlflow", path=path)
    assert not (user.root / "store").exists()


def test_a_subagents_spans_nest_under_the_call_that_started_it():
    def shape(span):
        return span["name"], span["type"], [shape(child) for child in span.get("children", ())]

    messages = [
        Message(role="assistant", tool_calls=[ToolCall(tool="Task", id="a"), ToolCall(tool="Read")]),
        Message(role="assistant", subagent="a", tool_calls=[ToolCall(tool="Grep", id="a")]),
        Message(role="assistant", subagent="unknown", content="Lost."),
        Message(role="assistant", content="Done."),
    ]
    said = ("assistant", "CHAT_MODEL", [])
    assert shape(root_span("t", Transcript(messages=messages)))[2] == [
        ("Task", "AGENT", [("Grep", "TOOL", [])]),
        ("Read", "TOOL", []),
        said,
        ("subagent", "AGENT", [said]),
    ]


@pytest.mark.slow
def test_trace_logs_a_run_of_the_real_claude_code_to_mlflow_and_to_a_folder(root, with_mlflow, server, tmp_path):
    server.script = lambda request: anthropic_reply("42")
    words = ("trace", "--mlflow", "--log-dir", "logs", "--", "--model", "claude-sonnet-4-5", "Sum?")
    assert with_mlflow("-m", "evalwright", *words, base_env=claude_env(server, tmp_path / "home")) == 42
    [folder] = (root / "logs").iterdir()
    ending = json.loads((folder / "stdout.jsonl").read_text().splitlines()[-1])
    assert (ending["type"], ending["result"]) == ("result", "42")
    [run] = with_mlflow("-c", READ_BACK, f"sqlite:///{root}/.evalwright/exports/mlflow/mlflow.db")["runs"]
    assert (run["params"]["agent"], len(run["traces"])) == ("claude-code", 1)
    assert run["metrics"]["cost_usd"] == pytest.approx(ending["total_cost_usd"], rel=0.01)


LEAVE_FEEDBACK = """
import sys, mlflow
from mlflow.entities import AssessmentSource

mlflow.set_tracking_uri(sys.argv[1])
client = mlflow.MlflowClient()
found = client.search_traces(locations=[client.get_experiment_by_name("evalwright").experiment_id])
traces = {trace.info.tags["evalwright.test"][:2]: trace.info for trace in found}
ana = AssessmentSource("HUMAN", "ana")

def leave(test, name, value, source=ana, **more):
    mlflow.log_feedback(trace_id=traces[test].trace_id, name=name, value=value, source=source, **more)

[ours] = [item for item in traces["t0"].assessments if item.name == "grader:v1_0"]
mlflow.override_feedback(
    trace_id=ours.trace_id, assessment_id=ours.assessment_id, value=False, source=ana, metadata=ours.metadata
)
leave("t1", "passed", False)
leave("t1", "correctness", "Yes", rationale="Close enough.")
leave("t2", "passed", False, AssessmentSource("LLM_JUDGE", "ana"))
leave("t2", "passed", False, None)
leave("t2", "is_toxic", True)
leave("t2", "passed", 3)
leave("t3", "passed", False)
leave("t4", "passed", False)
print("true")
"""


@pytest.mark.slow
async def test_feedback_comes_back_as_corrections_of_its_own_source(user, with_mlflow):
    await user.python_agent(BOT)
    user.write("flaky.py", FLAKY)
    tests = echo_tests(5, wrong=[1])
    tests[0]["graders"] = [{"type": "equals", "name": "v1.0"}]
    tests[4]["graders"] = [{"type": "python", "target": "flaky:check"}]
    await user.linked(tests)
    run = await user.run()
    trial_ids = {row["test"]: row["trial_id"] for row in run["results"]}
    source = {"run_id": run["run_id"], "names": ["correctness"]}
    assert "there is no MLflow store" in await user.refused("correct", from_mlflow=source)
    store = with_mlflow(*EXPORT, "--run-id", run["run_id"])["path"]
    assert with_mlflow("-c", LEAVE_FEEDBACK, store) is True
    await user.correct(corrections=[{"trial_id": trial_ids["t3"], "verdict": "pass", "by": "ana", "source": "human"}])
    user.write("mended", "")
    await user.resume_run(run_id=run["run_id"], retry_errors=True, wait_s=90)

    read = ("-m", "evalwright", "correct", "--json", "--from-mlflow", json.dumps(source))
    first = with_mlflow(*read)
    assert (first["saved"], first["already_saved"], len(first["warnings"])) == (4, 1, 3), first
    assert all(said in str(first["warnings"]) for said in ("is_toxic", "is not true or false", "has changed since"))
    recorded = {}
    for test, trial_id in trial_ids.items():
        items = (await user.get_trial(trial_id=trial_id)).get("corrections", ())
        recorded[test] = {(item["by"], item["source"], item.get("grader"), item["verdict"]) for item in items}
    assert recorded == {
        "t0": {("ana", "human", "v1.0", "fail")},
        "t1": {("ana", "human", None, "pass")},
        "t2": {("ana", "model", None, "fail"), ("default", "model", None, "fail")},
        "t3": {("ana", "human", None, "pass")},
        "t4": set(),
    }
    second = with_mlflow(*read)
    assert (second["saved"], second["already_saved"]) == (0, 5)
