"""Suites as Harbor task packages, and Harbor's results as runs. No container is run."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import REPO, chat, counts
from support.harbor_cases import CASES, save_cases

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.notices import collect_warnings
from evalwright.core.scores import decide, imported_score
from evalwright.formats.harbor import tasks
from evalwright.formats.harbor.results import is_job, read_graded_trial, read_job


async def exported(user, tests=None):
    if tests:
        await user.save_tests(tests=tests, suite="main")
    return await user.export(suite="main", format="harbor", path="tasks")


def package_of(user, name):
    return user.root / "tasks" / tasks.slug(name)


def attempt(package, place, act):
    """Does what the image's build, an agent and Harbor would. Gives the reward, and what the verifier recorded."""
    env = os.environ | {
        "EVALWRIGHT_PYTHON": sys.executable,
        "EVALWRIGHT_TASK": str(place / "task"),
        "EVALWRIGHT_LOGS": str(place / "logs"),
    }
    (place / "logs/artifacts").mkdir(parents=True)
    subprocess.run([package / "environment/prepare.sh"], env=env, check=True)
    subprocess.run(act, shell=True, cwd=place / "task/workspace", env=env)
    subprocess.run([package / "tests/test.sh"], env=env)
    reward = place / "logs/verifier/reward.txt"
    recorded = json.loads(reward.with_name("evalwright.json").read_text())
    return reward.read_text().strip() if reward.exists() else None, recorded


ANSWERING = '(%s) > "$EVALWRIGHT_LOGS/artifacts/answer.txt"'


@pytest.mark.slow
async def test_the_verifier_agrees_with_a_local_run(user, tmp_path):
    cases = {name: CASES[name] for name in ("two refunds", "verified", "broken grader")}
    await save_cases(user, cases)
    local = {row["test"]: row for row in (await user.run())["results"]}
    await exported(user)
    for name in ("checks.py", "words.py", "task/hidden/check"):
        (user.root / name).unlink()

    for name, (outcome, test) in cases.items():
        reward, recorded = attempt(package_of(user, name), tmp_path / name, ANSWERING % test["input"])
        assert recorded["outcome"] == local[name]["outcome"] == outcome
        assert reward == {"passed": "1", "failed": "0", "errored": None}[outcome]
        if outcome == "failed":
            assert recorded["reason"] == local[name]["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grader", "act", "reward", "reason"),
    [
        ({"type": "contains", "negate": True}, "true", "0", "wrote no /logs/artifacts/answer.txt"),
        ({"type": "contains"}, 'ln -s "$PLAN" "$EVALWRIGHT_LOGS/artifacts/answer.txt"', "0", "wrote no"),
        ({"type": "tool_calls", "calls": [{"tool": "sh"}]}, "true", None, "no trajectory.json"),
        ({"type": "contains"}, ANSWERING % "echo '<think>paris?</think>rome'", "0", 'got "rome"'),
        ({"type": "contains", "negate": True}, ANSWERING % "echo '<think>hm'", "0", "there is no answer"),
        ({"type": "end_state"}, "rm ../before.json", None, "before.json"),
    ],
)
async def test_missing_evidence_never_passes(user, tmp_path, monkeypatch, grader, act, reward, reason):
    await exported(user, [{"name": "t", "input": "hi", "expected": "paris", "graders": [grader]}])
    monkeypatch.setenv("PLAN", str(package_of(user, "t") / "tests/evalwright.json"))
    got, recorded = attempt(package_of(user, "t"), tmp_path / "trial", act)
    assert got == reward
    assert reason in recorded["reason"]


async def test_the_agent_sees_nothing_of_the_grading(user):
    await save_cases(user, CASES)
    await exported(user)
    for name in CASES:
        package = package_of(user, name)
        visible = [package / "instruction.md", package / "task.toml", *(package / "environment").iterdir()]
        seen = b"".join(path.read_bytes() for path in visible if path.suffix != ".zip")
        assert not any(secret in seen for secret in (b"paris", b"SECRET", b"hidden/check", b"says_it"))
    with tarfile.open(package_of(user, "verified") / "environment/workspace.tar") as archive:
        assert archive.getmember("workspace/tool").mode & 0o100


async def test_what_harbor_cannot_express_is_named(user):
    equals = [{"type": "equals", "value": "x"}]
    slow = {"type": "limits", "max_latency_ms": 5}
    tests = {
        "fine": {"graders": [*equals, slow | {"required": False}], "vars": {"answer": "x"}},
        "talks": {"graders": equals, "turns": ["more"]},
        "canned": {"graders": equals, "tool_results": [{"tool": "look", "output": 1}]},
        "timed": {"graders": [*equals, slow]},
        "ungraded": {},
    }
    reply = await exported(user, [{"name": name, "input": "hi", **test} for name, test in tests.items()])
    said = "\n".join(reply["warnings"])
    for text in ("user): talks", "recording): canned", "latency): timed", "grader): ungraded", "latency): fine"):
        assert text in said
    assert "equals the expected value: fine" in said
    assert [path for path in (user.root / "tasks").iterdir() if path.is_dir()] == [package_of(user, "fine")]

    await user.save_definition(kind="suite", name="main", spec={"tests": ["talks"]})
    assert "talks" in await user.refused("export", suite="main", format="harbor", path="tasks")
    assert package_of(user, "fine").is_dir()


async def test_only_an_earlier_export_is_replaced(user):
    def files():
        return {path: path.read_bytes() for path in (user.root / "tasks").rglob("*") if path.is_file()}

    await save_cases(user, {"verified": CASES["verified"]})
    await exported(user)
    first = files()
    await exported(user)
    assert files() == first

    user.write("task/tool", "edited")
    await exported(user)
    assert b"edited" in (package_of(user, "verified") / "environment/workspace.tar").read_bytes()

    user.write("tasks/notes.txt", "mine")
    assert "notes.txt" in await user.refused("export", suite="main", format="harbor", path="tasks")
    assert "hidden" in await user.refused("export", suite="main", format="harbor", path="task")
    assert (user.root / "tasks/notes.txt").exists()


@given(st.text())
def test_any_text_survives_task_toml(text):
    test = TestSpec(name="t", input="hi", description=text)
    read = tomllib.loads(tasks.task_toml(text, test, 1, verifier_s=1, build_s=1, env=["KEY"]))
    assert read["task"]["description"] == read["metadata"]["evalwright_suite"] == text


def write_trial(job, name, reward=None, error=None, trajectory=None, **more):
    folder = job / name
    (folder / "agent").mkdir(parents=True)
    result = {
        "task_name": name.partition("__")[0],
        "agent_info": {"name": "terminus-2", "model_info": {"name": "small"}},
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": error and {"exception_type": error, "exception_message": "it broke"},
    }
    (folder / "config.json").write_text("{}")
    (folder / "result.json").write_text(json.dumps(result | more))
    if trajectory:
        (folder / "agent/trajectory.json").write_text(json.dumps(trajectory))
    return folder


@pytest.mark.parametrize(
    ("reward", "error", "outcome", "warning"),
    [
        (1, None, "passed", ""),
        (0, None, "failed", ""),
        (0.8, None, "failed", "neither 0 nor 1"),
        (None, None, "ungraded", "no reward"),
        (0, "ApiRateLimitError", "errored", ""),
        (1, "NeverHeardOfError", "errored", ""),
        (None, "EnvironmentStartTimeoutError", "errored", ""),
        (None, "AgentTimeoutError", "failed", ""),
        (1, "AgentTimeoutError", "passed", "earned its reward"),
    ],
)
def test_rewards_and_exceptions_become_outcomes(root, reward, error, outcome, warning):
    write_trial(root, "task__a", reward, error)
    with collect_warnings() as warnings:
        [(_, fields, transcript)] = read_job(root)
    scores = [] if fields["passed"] is None else [imported_score(fields["passed"])]
    assert decide(transcript, scores).outcome == outcome
    assert warning in warnings[0] if warning else not warnings
    assert transcript.usage.cost_usd is None


@pytest.mark.parametrize(("ran", "outcome"), [({}, "errored"), ({"agent_execution": {}}, "failed")])
def test_an_install_that_fails_is_not_the_agents_crash(root, ran, outcome):
    folder = write_trial(root, "task__a", None, "NonZeroAgentExitCodeError", environment_setup={}, **ran)
    [(_, _, imported)] = read_job(root)
    for transcript in (imported, read_graded_trial(folder, prompt=[]).transcript):
        assert decide(transcript, []).outcome == outcome


def test_a_trajectory_keeps_its_calls_subagents_and_continuation(root):
    def calling(tool, **result):
        return {
            "source": "agent",
            "tool_calls": [{"tool_call_id": tool, "function_name": tool, "arguments": {"n": 1}}],
            "observation": {"results": [{"source_call_id": tool, "content": f"{tool} said", **result}]},
        }

    asked = {"source": "user", "message": "Go."}
    first = {
        "steps": [asked, calling("delegate", subagent_trajectory_ref=[{"trajectory_id": "s"}])],
        "subagent_trajectories": [
            {"trajectory_id": "s", "steps": [calling("grep"), {"source": "agent", "message": "x"}]}
        ],
        "continued_trajectory_ref": "next.json",
    }
    later = {
        "steps": [calling("delegate") | {"is_copied_context": True}, {"source": "agent", "message": "Done."}],
        "final_metrics": {"total_prompt_tokens": 7, "total_completion_tokens": 3, "total_cost_usd": 0.5},
    }
    timing = {"started_at": "2026-01-01T00:00:00Z", "finished_at": "2026-01-01T00:00:02Z"}
    folder = write_trial(root, "task__a", 1, trajectory=first, agent_execution=timing)
    (folder / "agent/next.json").write_text(json.dumps(later))
    write_trial(root, "task__b", 0, trajectory={"steps": [asked], "continued_trajectory_ref": "../result.json"})
    (root / "result.json").write_text('{"n_total_trials": 3}')

    assert is_job(root) and is_job(root / "result.json")
    assert not is_job(folder)
    with collect_warnings() as warnings:
        (_, _, whole), (_, fields, unread) = read_job(root)
    calls = [
        (call.tool, call.output, message.subagent) for message in whole.messages for call in message.tool_calls or ()
    ]
    assert calls == [("delegate", "delegate said", None), ("grep", "grep said", "delegate")]
    assert (whole.output, whole.prompt_length, whole.latency_ms) == ("Done.", 1, 2000)
    assert (whole.usage.total_tokens, whole.usage.cost_usd) == (10, 0.5)
    assert unread.verdict_only and (fields["passed"], fields["repetition"]) == (False, 1)
    assert "leads out" in warnings[0] and "no result for 1 trial" in warnings[1]


def test_a_job_of_two_agents_is_refused(root):
    write_trial(root, "task__a", 1)
    write_trial(root, "task__b", 0, agent_info={"name": "codex"})
    with pytest.raises(Refusal, match=r"codex, terminus-2 \(small\)"):
        list(read_job(root))


@pytest.mark.slow
async def test_a_real_harbor_job_agrees_with_a_local_run_and_imports(user, server, tmp_path):
    built = sorted(REPO.glob(".tools/harbor-*/.ready"))
    if not built or not shutil.which("uv"):
        pytest.skip("needs uv on PATH and Harbor, which `make test-slow` installs if it finds Python 3.12 or newer")
    server.replies(chat(json.dumps({"reasoning": "It is rude.", "verdict": "fail"})))
    judge = {"type": "judge", "criterion": "It is kind.", "model": "openai/judge", "base_url": f"{server.url}/v1"}
    schema = {"type": "json_schema", "value": {"type": "string", "format": "duration"}}
    cases = CASES | {
        "judged": ("failed", {"input": "echo no", "graders": [judge]}),
        "calls": ("passed", {"input": "true", "graders": [{"type": "tool_calls", "calls": [{"tool": "sh"}]}]}),
        "schema": ("failed", {"input": "echo '\"soon\"'", "graders": [schema]}),
        "no setup": ("errored", {"input": "true", "workspace": {"setup": [["false"]]}, "graders": [{"use": "polite"}]}),
    }
    wanted = {name: outcome for name, (outcome, _) in cases.items()}
    await save_cases(user, cases)
    local = await user.run()
    assert {row["test"]: row["outcome"] for row in local["results"]} == wanted
    await exported(user)

    # As in the image: the package's requirements, and no Evalwright.
    requirements = package_of(user, "judged") / "environment/requirements.txt"
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, tmp_path / "image"], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", tmp_path / "image", "-r", requirements], check=True)
    env = os.environ | {
        "EVALWRIGHT_PYTHON": str(tmp_path / "image/bin/python"),
        "HARBOR_TELEMETRY": "off",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    command = [built[-1].with_name("bin") / "python", REPO / "tests/support/programs/harbor_job.py", "tasks", "jobs"]
    done = subprocess.run(command, cwd=user.root, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr

    results = [json.loads(path.read_text()) for path in user.root.glob("jobs/job/*/result.json")]
    rewards = {r["task_name"]: r["verifier_result"] and r["verifier_result"]["rewards"]["reward"] for r in results}
    as_reward = {"passed": 1, "failed": 0, "errored": None}
    assert rewards == {f"evalwright/{tasks.slug(name)}": as_reward[wanted[name]] for name in cases}

    imported = await user.import_run(path="jobs/job", agent="shell", wait_s=90)
    assert counts(imported) == counts(local)
    assert {row["test"]: row["outcome"] for row in imported["results"]} == wanted
    compared = await user.compare_runs(baseline=local["run_id"], candidate=imported["run_id"])
    assert compared["paired_tests"] >= len(cases) - 2
    assert not compared.get("regressed")


@pytest.mark.slow
async def test_a_task_grades_maths_and_choices_but_not_retrieval(user, tmp_path):
    graders = [{"type": "math", "value": "1/2"}, {"type": "choice"}]
    tests = [
        {"name": "half", "input": "Half?", "choices": ["0.5", "2"], "expected": "A", "graders": graders},
        {"name": "rag", "input": "Where?", "expected": ["a"], "graders": [{"type": "retrieval"}]},
    ]
    await user.save_tests(tests=tests, suite="main")
    reply = await user.export(suite="main", format="harbor", path="tasks")
    assert "do not report what they retrieved" in str(reply)

    package = package_of(user, "half")
    assert "A. 0.5\nB. 2" in (package / "instruction.md").read_text()
    assert "math-verify==" in (package / "environment/requirements.txt").read_text()
    reward, _ = attempt(package, tmp_path / "half", ANSWERING % "echo 0.5")
    assert reward == "1"
