"""Detached runs: they outlive their client, and any later server or command can wait for, cancel or resume them."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import alive, cli, counts, echo_tests, eventually
from support.agents import CENT, model_bot
from support.processes.command_line import outside
from support.processes.server_process import ServerProcess
from support.store import check_store

pytestmark = pytest.mark.slow

KEY = "sk-detached-0123456789abcdef"


def descendants(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout.split()
    return [found for child in children for found in (int(child), *descendants(child))]


async def leaves_nothing(root, pid):
    await eventually(lambda: not alive(pid))
    assert not list((root / ".evalwright" / "evalwright.db-run").iterdir())


async def test_a_run_survives_its_servers_whole_tree_and_keeps_its_key_off_the_disk(user, root, server, monkeypatch):
    await model_bot(user, server, echo_tests(6), api_key_env="BOT_KEY")
    user.write("random.py", "raise SystemExit('the project shadows the standard library')")
    server.hold_after(2)
    with monkeypatch.context() as patch:
        patch.setenv("BOT_KEY", KEY)
        wire = ServerProcess(root, prefix=("setsid", "env", "PYTHONSAFEPATH=1"))
    with wire:
        run = wire.start_run(agent="bot", detach=True, concurrency=2)
        for pid in descendants(wire.process.pid):
            os.kill(pid, signal.SIGKILL)
        os.killpg(wire.process.pid, signal.SIGKILL)
    pid = run["detached"]["pid"]
    await eventually(lambda: len(server.requests) == 4)
    assert KEY not in subprocess.run(["ps", "-ww", "-o", "args=", "-p", str(pid)], capture_output=True).stdout.decode()
    assert (await user.resume_run(run_id=run["run_id"], detach=True))["detached"]["pid"] == pid
    server.release.set()

    run = await user.get_run(run_id=run["run_id"], wait_s=60)
    await leaves_nothing(root, pid)
    assert (run["status"], counts(run)) == ("completed", {"passed": 6})
    assert Counter(request.headers["authorization"] for request in server.requests) == {f"Bearer {KEY}": 6}
    assert not [path for path in root.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    log = root / run["detached"]["log"]
    assert f"Process {pid}" in log.read_text() and "is completed: 6 of 6 trials done" in log.read_text()
    assert cli(root, "prune", "--keep", "0").returncode == 0 and not log.exists()


async def test_a_run_is_cancelled_stopped_and_resumed_from_elsewhere_within_its_budget(user, root, server):
    await model_bot(user, server, echo_tests(10), price=CENT)
    server.hold_after(2)
    started = cli(root, "start-run", "bot", "--detach", "--max-cost-usd", "0.05", "--concurrency", "1", "--json")
    run = json.loads(started.stdout)
    run_id = run["run_id"]
    assert started.returncode == 0
    await eventually(lambda: len(server.requests) == 3)
    cancelled = await user.cancel_run(run_id=run_id)
    await leaves_nothing(root, run["detached"]["pid"])
    assert (cancelled["status"], counts(cancelled)) == ("cancelled", {"passed": 2, "pending": 8})
    assert f"resume_run(run_id='{run_id}', detach=true)" in cancelled["next"]

    pid = (await user.resume_run(run_id=run_id, detach=True))["detached"]["pid"]
    await eventually(lambda: len(server.requests) == 4)
    os.kill(pid, signal.SIGTERM)
    await leaves_nothing(root, pid)
    run = await user.get_run(run_id=run_id)
    assert (run["status"], run["stop_reason"]) == ("interrupted", "stopped by SIGTERM")

    server.release.set()
    run = await user.resume_run(run_id=run_id, detach=True, wait_s=60)
    assert "the budget is spent" in run["stop_reason"] and counts(run) == {"passed": 5, "pending": 5}
    check_store(root)


async def test_a_batch_shares_one_process_and_a_rescore_has_its_own(user, root, server):
    await model_bot(user, server, echo_tests(3))
    await user.python_agent(name="other")
    await user.link_tests(agent="other", suite="main")
    first, second = (await user.start_batch(detach=True))["runs"]
    assert first["detached"]["pid"] == second["detached"]["pid"] != os.getpid()
    for row in (first, second):
        assert counts(await user.get_run(run_id=row["run_id"], wait_s=60)) == {"passed": 3}
    await leaves_nothing(root, first["detached"]["pid"])

    graders = [{"type": "equals", "value": "q0"}]
    rescored = await user.rescore(run_id=first["run_id"], graders=graders, detach=True, wait_s=60)
    assert counts(rescored) == {"passed": 1, "failed": 2} and "log" in rescored["detached"]


async def test_a_run_that_cannot_be_detached_says_so(user, root, server):
    await model_bot(user, server, echo_tests(2))
    server.hold_after(0)
    run = await user.start_run(agent="bot")
    assert "cancel it" in await user.refused("resume_run", run_id=run["run_id"], detach=True)

    user.write(".evalwright/evalwright.db-logs", "a file in the folder's place")
    run = await user.start_run(agent="bot", detach=True)
    assert run["status"] == "interrupted" and "could not be started" in run["stop_reason"]
    server.release.set()
    assert counts(await user.resume_run(run_id=run["run_id"], wait_s=60)) == {"passed": 2}


async def test_a_config_file_meets_its_gates_unless_the_flag_says_to_leave(user, root, server):
    config = {
        "agents": [{"name": "bot", **server.model()}],
        "suites": [{"name": "main", "tests": echo_tests(2, wrong={0})}],
        "links": {"bot": ["main"]},
        "matrices": [{"name": "nightly", "agent": "bot", "detach": True}],
        "gates": [{"name": "release", "min_pass_rate": 1}],
    }
    user.write("evalwright.yaml", json.dumps(config))
    gated = cli(root, "run", "--json")
    assert gated.returncode == 1 and "detached" in json.loads(gated.stdout)["results"][0]["run"]

    assert "Add --follow" in cli(root, "run", "--detach", "--report", "out.html").stderr
    left = cli(root, "run", "--detach", "--json")
    [result] = json.loads(left.stdout)["results"]
    assert (left.returncode, result["gates"]) == (0, []) and "No gate was applied" in result["run"]["warnings"][-1]
    assert counts(await user.get_run(run_id=result["run"]["run_id"], wait_s=60)) == {"passed": 1, "failed": 1}


async def test_one_call_of_the_inspector_starts_a_run_and_another_finds_it_completed(user, root, server):
    def inspector(tool, **arguments):
        serve = [str(Path(sys.executable).with_name("evalwright")), "serve"]
        pairs = [word for name, value in arguments.items() for word in ("--tool-arg", f"{name}={value}")]
        done = outside(root, "mcp-inspector", "--cli", *serve, "--method", "tools/call", "--tool-name", tool, *pairs)
        return json.loads(done.stdout)["structuredContent"]

    await model_bot(user, server, echo_tests(12))
    server.hold_after(3)
    run = inspector("start_run", agent="bot", detach="true")
    assert run["status"] in ("queued", "running")
    server.release.set()
    await leaves_nothing(root, run["detached"]["pid"])

    run = inspector("get_run", run_id=run["run_id"])
    assert (run["status"], counts(run)) == ("completed", {"passed": 12})
    assert sorted(request.text for request in server.requests) == sorted(f"q{n}" for n in range(12))
