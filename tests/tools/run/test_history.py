"""What a run records of git, an agent's trend, and "latest"."""

import json
import subprocess

import pytest
from support import cli, echo_tests
from support.agents import CENT, model_bot

from evalwright.engine.plan import git_state
from evalwright.host.project import Project


def git(root, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(
        ["git", *identity, *words], cwd=root, check=True, capture_output=True, text=True
    ).stdout.strip()


@pytest.mark.slow
async def test_a_run_records_the_commit_the_branch_and_whether_the_tree_was_dirty(user, root, server):
    await model_bot(user, server, echo_tests(1))
    assert "git" not in await user.run()
    git(root, "init", "--initial-branch", "prompt/größe")
    assert (await user.run())["git"] == {"branch": "prompt/größe", "dirty": False}

    user.write("prompt.txt", "Be brief.")
    assert (await user.run())["git"]["dirty"] is True
    git(root, "add", ".")
    git(root, "commit", "-m", "first")
    clean = {"commit": git(root, "rev-parse", "HEAD"), "branch": "prompt/größe", "dirty": False}
    await user.start_batch(wait_s=60)
    assert (await user.list_runs())["items"][0]["git"] == clean

    git(root, "checkout", "--detach")
    user.write("prompt.txt", "Be kind.")
    assert (await user.rescore(run_id="latest", wait_s=60))["git"] == clean
    assert (await user.run())["git"] == {"commit": clean["commit"], "dirty": True}


async def test_the_store_does_not_make_a_tree_dirty_but_a_change_above_the_root_does(root):
    git(root.parent, "init")
    project = Project.at(root, "evals[1].db")
    project.db.touch()
    assert (await git_state.read(project)).dirty is False
    (root.parent / "library.py").touch()
    assert (await git_state.read(project)).dirty is True


@pytest.mark.slow
async def test_a_trend_has_the_comparable_runs_and_marks_where_the_tests_changed(user, server):
    tests = echo_tests(4, wrong={0})
    tests[3]["graders"].append({"type": "similarity", "name": "close", "value": "q3!", "required": False})
    await model_bot(user, server, tests, price=CENT)
    await user.save_tests(tests=tests[:2], suite="smoke")
    first = await user.run()
    await user.run(tests=["t0"])
    smoke = await user.run(suites=["smoke"])
    await user.run(max_cost_usd=0.01)
    await user.run(models=["openai/a", "openai/b"])
    await user.rescore(run_id=first["run_id"], wait_s=60)
    await user.save_agent(name="bot", spec=server.model(price=CENT, system="Be right."))
    by_name = await user.run(tests=["t0", "t1", "t2", "t3"], baseline=first["run_id"])
    await user.save_tests(tests=echo_tests(5)[::4], suite="main")
    await user.archive(kind="test", name="t1")
    last = await user.run()

    trend = await user.list_runs(trend=True)
    assert [(row["run_id"], row["agents"], row["pass_rate"], row.get("tests_changed")) for row in trend["items"]] == [
        (last["run_id"], ["bot@2"], 1, {"added": 1, "removed": 1, "edited": 1}),
        (by_name["run_id"], ["bot@2"], 0.75, None),
        (first["run_id"], ["bot@1"], 0.75, None),
    ]
    assert trend["left_out"] == {"rescores": 1, "unfinished": 1, "variants": 1, "probes": 1, "other_tests": 1}
    for field in ("interval", "scores", "cost_usd", "mean_latency_ms"):
        assert trend["items"][2][field] == first["summary"][field]

    page = await user.list_runs(trend=True, agent="bot", limit=1)
    rest = await user.list_runs(trend=True, agent="bot", cursor=page["next_cursor"])
    assert page["items"] + rest["items"] == trend["items"] and rest["next_cursor"] is None
    assert [row["run_id"] for row in (await user.list_runs(trend=True, suite="smoke"))["items"]] == [smoke["run_id"]]

    await user.save_agent(name="other", spec=server.model())
    assert "give agent" in await user.refused("list_runs", trend=True)
    await user.run(agent="other", tests=["t0", "t2", "t3"])
    await user.run(agent="other", tests=["t0"])
    picked = await user.list_runs(trend=True, agent="other")
    assert (picked["total"], picked["left_out"]) == (1, {"probes": 1}) and "picked" in picked["warnings"][0]


async def test_latest_stands_for_the_newest_run(user, server):
    await model_bot(user, server, echo_tests(3, wrong={0}))
    assert "no run" in await user.refused("get_run", run_id="latest")
    first = await user.run()
    run = await user.run(baseline="latest")
    assert run["baseline"]["source"] == first["run_id"]
    calls = [
        ("get_run", "run_id", {"wait_s": 1}),
        ("cancel_run", "run_id", {}),
        ("resume_run", "run_id", {}),
        ("list_failures", "run_id", {}),
        ("check_gate", "run_id", {"policy": {"min_pass_rate": 0.5}}),
        ("compare_runs", "candidate", {}),
        ("compare_runs", "baseline", {"candidate": run["run_id"]}),
        ("export", "run_id", {"format": "csv", "overwrite": True}),
    ]
    for tool, name, more in calls:
        call = getattr(user, tool)
        assert await call(**{name: "latest"}, **more) == await call(**{name: run["run_id"]}, **more), tool

    await user.run(models=["openai/a", "openai/b"])
    assert (await user.get_run(run_id="latest/openai/b"))["total"] == 3
    await user.save_agent(name="latest", spec=server.model())
    assert (await user.run(baseline="latest"))["baseline"]["agent"] == "latest@1"


@pytest.mark.slow
async def test_latest_is_the_same_baseline_for_every_job_of_a_config_file(user, root, server):
    await model_bot(user, server, echo_tests(1))
    first = await user.run()
    matrices = [{"name": name, "agent": "bot", "baseline": "latest"} for name in ("a", "b")]
    user.write("evalwright.yaml", json.dumps({"matrices": matrices}))
    results = json.loads(cli(root, "run", "--json").stdout)["results"]
    assert [result["run"]["baseline"]["source"] for result in results] == [first["run_id"]] * 2
