"""Runs on the real `harbor` program."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import alive, chat, cli, counts, eventually, forked, spawned
from support.harbor_cases import CASES, save_cases
from support.plugins import Site

pytestmark = pytest.mark.slow

SECRET = "tok-4f9a1c7e2b8d6035"
HARBOR_START_S = 120


def saying(name, command, wanted="yes", **fields):
    return {"name": name, "input": command, "graders": [{"type": "equals", "value": wanted}], **fields}


def outcomes(run):
    return {row["test"]: row["outcome"] for row in run["results"]}


def harbor_pids(root):
    """The processes that were given a config file in this project."""
    listed = subprocess.run(["ps", "-ww", "-eo", "pid=,args="], capture_output=True, text=True).stdout
    return [int(line.split()[0]) for line in listed.splitlines() if f"--config {root}/" in line]


async def test_harbor_gives_the_verdicts_of_a_local_run(user, server, harbor):
    server.replies(chat(json.dumps({"explanation": "It is rude.", "verdict": "fail"})))
    judge = {"type": "judge", "criterion": "It is kind.", "model": "openai/judge", "base_url": f"{server.url}/v1"}
    cases = {name: case for name, case in CASES.items() if name not in ("two refunds", "not verified")} | {
        "judged": ("failed", {"input": "echo no", "graders": [judge]}),
        "no setup": ("errored", {"input": "true", "workspace": {"setup": [["false"]]}, "graders": [{"use": "polite"}]}),
        "timed here": ("passed", {"input": "true", "graders": [{"type": "limits", "max_latency_ms": 60_000}]}),
    }
    await save_cases(user, cases)
    local = await user.run()
    assert outcomes(local) == {name: outcome for name, (outcome, _) in cases.items()}

    judge_calls = len(server.requests)
    run = await user.start_run(backend=harbor, suites=["main"], baseline=local["run_id"], concurrency=2, wait_s=300)
    assert run["status"] == "completed", run
    assert (run["agent"], run["backend"]) == ("harbor-Shell@1", "harbor (harbor_job:Folders)")
    assert outcomes(run) == outcomes(local)
    assert len(server.requests) == 2 * judge_calls
    assert run["versus_baseline"]["delta"] == 0
    assert "differ in where they ran" in str(run["warnings"])

    [wrong] = [row for row in run["results"] if row["test"] == "wrong"]
    trial = await user.get_trial(trial_id=wrong["trial_id"])
    assert trial["transcript"]["output"] == "25"
    assert (await user.check_gate(run_id=run["run_id"], policy={"min_pass_rate": 0.9}))["verdict"] == "fail"
    assert outcomes(await user.rescore(run_id=run["run_id"], wait_s=60)) == outcomes(local)


async def test_a_plugins_grader_runs_here_on_harbors_transcript(root, tmp_path, harbor):
    site = Site(tmp_path / "site")
    site.install_example()
    env = site.env | {"PYTHONPATH": os.pathsep.join([str(site.folder), os.environ.get("PYTHONPATH", "")])}
    graders = [{"type": "contains", "value": "one"}, {"type": "max_words", "limit": 2}]
    async with spawned(root, env) as user:
        await user.save_tests(tests=[{"name": "long", "input": "echo one two three", "graders": graders}], suite="main")
        run = await user.start_run(backend=harbor, suites=["main"], wait_s=300)
    assert outcomes(run) == {"long": "failed"} and "at most 2 words, got 3" in run["results"][0]["reason"]


async def test_a_cancel_and_a_kill_stop_harbor_and_a_resume_repeats_nothing(root, tmp_path, harbor):
    log = tmp_path / "log"
    waiting = f"echo %s $$ >> {log}; until [ -e {tmp_path}/%s ]; do sleep 0.1; done; echo yes"
    tests = [saying("a", f"echo a $$ >> {log}; echo yes"), *(saying(name, waiting % (name, name)) for name in "bc")]

    def started():
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []

    async with forked(root) as user:
        await user.save_tests(tests=tests, suite="main")
        ref = (await user.start_run(backend=harbor, suites=["main"], concurrency=1))["run_id"]
        await eventually(lambda: len(started()) == 2, timeout_s=HARBOR_START_S)
        live = await user.until(ref, lambda run: run["summary"]["passed"] == 1)
        assert live["status"] == "running"
        [pid] = harbor_pids(root)
        cancelled = await user.cancel_run(run_id=ref)
        assert (cancelled["status"], counts(cancelled)) == ("cancelled", {"passed": 1, "pending": 2})
        assert not alive(pid) and not alive(started()[1][1])

        # The server is frozen while b ends, so only the job's folder has that result when it is killed.
        await user.resume_run(run_id=ref)
        await eventually(lambda: len(started()) == 3, timeout_s=HARBOR_START_S)
        [pid] = harbor_pids(root)
        os.kill(user.pid, signal.SIGSTOP)
        try:
            (tmp_path / "b").touch()
            await eventually(lambda: len(started()) == 4)
        finally:
            os.kill(user.pid, signal.SIGKILL)
    await eventually(lambda: not alive(pid) and not alive(started()[3][1]))

    (tmp_path / "c").touch()
    async with forked(root) as user:
        assert counts(await user.get_run(run_id=ref)) == {"passed": 1, "pending": 2}
        run = await user.resume_run(run_id=ref, detach=True, wait_s=300)
    assert (run["status"], counts(run)) == ("completed", {"passed": 3})
    assert [name for name, _ in started()] == ["a", "b", "b", "c", "c"]
    assert run["summary"]["cost_usd"] == 0.75


async def test_options_reach_harbor_and_secrets_do_not_reach_the_store(user, harbor, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    user.write("data/prices.csv", "1\n")
    tests = [
        # Harbor masks the first of these in its logs, and does not know the second.
        saying("secret", "echo $AUTH $SHOP_TOKEN", wanted="Bearer ${SHOP_TOKEN} ${SHOP_TOKEN}"),
        saying("slow", "exec sleep 60"),
        saying("hidden", "echo no", holdout=True),
    ]
    await user.save_tests(tests=tests, suite="main")
    options = {
        "env": {"AUTH": "Bearer ${SHOP_TOKEN}"},
        "model": "openai/small",
        "cpus": 2,
        "memory_mb": 512,
        "mounts": [{"source": "data", "target": "/data"}],
    }
    run = await user.start_run(backend=harbor | options, suites=["main"], timeout_s=3, wait_s=300)
    assert outcomes(run) == {"secret": "passed", "slow": "failed"}, run
    assert counts(run) == {"passed": 1, "failed": 2}
    assert "AgentTimeoutError" in str(run["results"]) and "hidden" not in str(run)

    store = user.root / ".evalwright"
    config = json.loads((store / f"evalwright.db-harbor/{run['run_id']}-1/config.json").read_text())
    environment = config["environment"]
    assert (environment["override_cpus"], environment["override_memory_mb"]) == (2, 512)
    assert environment["mounts"] == [
        {"type": "bind", "source": str(user.root / "data"), "target": "/data", "read_only": True}
    ]
    assert config["agents"][0]["model_name"] == "openai/small"
    assert not [path for path in store.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


async def test_packages_are_kept_and_reused_with_their_edits(user, harbor, monkeypatch):
    # The packages run the code that they carry, in a new interpreter.
    monkeypatch.setenv("EVALWRIGHT_PYTHON", sys.executable)
    await user.save_tests(tests=[saying("edited", "cat added")], suite="main")
    backend = harbor | {"tasks_dir": "tasks", "image": "example/python:3"}
    misnamed = await user.start_run(backend=backend | {"agent": "no-such-agent"}, suites=["main"], wait_s=300)
    assert (misnamed["status"], counts(misnamed)) == ("failed", {"pending": 1})
    assert "no-such-agent" in misnamed["stop_reason"]

    [environment] = user.root.glob("tasks/*/environment")
    assert (environment / "Dockerfile").read_text().startswith("FROM example/python:3\n")
    with (environment / "prepare.sh").open("a") as script:
        script.write('echo yes > "$home/workspace/added"\n')
    run = await user.start_run(backend=backend, suites=["main"], repetitions=2, wait_s=300)
    assert counts(run) == {"passed": 2}

    jobs = user.root / ".evalwright/evalwright.db-harbor"
    assert (jobs / f"{run['run_id']}-1").is_dir()
    assert cli(user.root, "prune", "--keep", "0").returncode == 0
    assert not list(jobs.iterdir())
