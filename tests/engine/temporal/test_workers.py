"""Trials on workers, through a real Temporal server. Each worker has a folder and an environment of its own."""

import contextlib
import dataclasses
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter

import anyio
import pytest
from mcp import Client
from support import ECHO, User, alive, chat, cli, counts, echo_tests, eventually, spawned
from support.judges import judge, judge_reply
from support.verdicts import flaky

from evalwright.core.runs import PendingTrial
from evalwright.engine.temporal import messages
from evalwright.engine.temporal.messages import Permissions, TrialRequest
from evalwright.host.project import Project

DOLLAR_A_CALL = {"input": 100_000, "output": 0}
HANGS = """
    import os, pathlib, time

    def answer(case):
        if pathlib.Path("hang").exists():
            pathlib.Path(f"{os.getpid()}.pid").touch()
            time.sleep(600)
        return case["input"]
"""


def test_an_order_holds_every_field_of_a_trial():
    assert list(TrialRequest.model_fields) == [field.name for field in dataclasses.fields(PendingTrial)]


@pytest.mark.parametrize("size", [0, 1, messages.PIECE_BYTES, 3 * messages.PIECE_BYTES + 1])
async def test_pieces_are_small_and_add_up(size):
    pieces = await messages.split(content := random.Random(size).randbytes(size))
    assert max(map(len, pieces)) <= messages.PIECE_BYTES and await messages.join(pieces) == content


def test_a_leave_is_within_another_only_if_it_adds_nothing():
    server = Permissions(processes=False, variables=["A", "B"])
    assert Permissions(processes=False, variables=["B"]).within(server)
    assert not Permissions(processes=True, variables=[]).within(server)
    assert not Permissions(processes=False, variables=["A", "C"]).within(server)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["serve", "--temporal-namespace", "x"], "goes with --executor temporal"),
        (["run", "--temporal-wait-s", "5"], "goes with --executor temporal"),
        (["rescore", "latest", "--executor", "temporal", "--temporal-tls-key", "k.pem"], "together"),
        (["start-run", "bot", "--concurrency", "257"], "at most 256, except with --executor temporal"),
        (["resume-run", "latest", "--concurrency", "257"], "at most 256, except with --executor temporal"),
        (["start-batch", "--concurrency", "257"], "at most 256, except with --executor temporal"),
        (["worker", "--slots", "0"], "from 1 to"),
        (["worker", "--allow-processes"], "go with --restricted"),
        (["worker", "--temporal-tls-cert", "c.pem"], "together"),
        (["worker", "--temporal-tls-ca", "absent.pem"], "cannot read absent.pem"),
    ],
)
def test_bad_flags_are_refused_before_anything_connects(root, monkeypatch, capsys, words, said):
    from evalwright.cli.main import main

    monkeypatch.setattr(sys, "argv", ["evalwright", "--root", str(root), *words])
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 2 and said in capsys.readouterr().err


def test_only_temporal_needs_the_extra(root):
    script = "import sys; sys.modules['temporalio'] = None; from evalwright.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "worker"], cwd=root, capture_output=True, text=True)
    assert done.returncode == 2 and ".[temporal]" in done.stderr


def pids(worker):
    return [int(path.stem) for path in worker.folder.glob("*.pid")]


@pytest.mark.slow
async def test_commands_and_their_detached_runs_go_to_the_workers(fleet, user):
    await user.python_agent("import os\ndef answer(case):\n    return os.getcwd()\n")
    worker = await fleet.hire()
    test = {"name": "where", "input": "?", "graders": [{"type": "contains", "value": str(worker.folder)}]}
    agent = {"name": "bot", "kind": "python", "target": "bot:answer"}
    config = {"agents": [agent], "suites": [{"name": "main", "tests": [test]}], "links": {"bot": ["main"]}}
    user.write("evalwright.yaml", json.dumps(config))

    done = cli(fleet.root, "run", "--json", *fleet.serve_flags())
    assert counts(json.loads(done.stdout)["results"][0]["run"]) == {"passed": 1}

    done = cli(fleet.root, "start-run", "bot", "--tests", "where", "--detach", "--json", *fleet.serve_flags())
    assert counts(await user.get_run(run_id=json.loads(done.stdout)["run_id"], wait_s=60)) == {"passed": 1}


@pytest.mark.slow
async def test_a_killed_worker_loses_and_doubles_nothing(fleet, server):
    server.hold_after(12)
    await fleet.hire("--slots", "2", copies=3)
    async with fleet.serving() as user:
        await user.save_agent(name="bot", spec=server.model(price=DOLLAR_A_CALL))
        await user.linked(echo_tests(40, wrong={3, 30}))
        run_id = (await user.run(wait_s=0, concurrency=6))["run_id"]
        await eventually(lambda: len(server.requests) == 18)
        await user.until(run_id, lambda run: run["summary"]["pending"] == 28)
        fleet.workers[0].kill()
        fleet.workers[0].wait()
        server.release.set()
        run = await user.get_run(run_id=run_id, wait_s=60)
        assert (run["status"], counts(run), run["summary"]["cost_usd"]) == (
            "completed",
            {"passed": 38, "failed": 2},
            40,
        )
        assert sorted(row["test"] for row in await user.all_rows(run_id)) == sorted(f"t{n}" for n in range(40))
    assert Counter(Counter(request.text for request in server.requests).values()) == {1: 38, 2: 2}


@pytest.mark.slow
async def test_a_short_run_does_not_wait_for_a_long_ones_backlog(fleet, server):
    server.script = lambda request: time.sleep(0.3) or chat(request.text)
    await fleet.hire("--slots", "1")
    async with fleet.serving() as user:
        await user.save_agent(name="bot", spec=server.model())
        await user.linked(echo_tests(100))
        long = await user.run(wait_s=0, concurrency=64)
        await eventually(lambda: len(server.requests) >= 8)
        before = len(server.requests)
        assert counts(await user.start_run(agent="bot", tests=["t0"], wait_s=60)) == {"passed": 1}
        assert len(server.requests) - before < 30
        await user.cancel_run(run_id=long["run_id"])


@pytest.mark.slow
async def test_keys_are_the_workers_and_never_enter_temporal(fleet, server):
    secret = "sk-worker-0123456789abcdef"
    server.script = lambda request: (
        chat(request.headers["authorization"]) if request.body["model"] == "echo" else judge_reply("pass")
    )
    await fleet.hire(env={"ITS_KEY": secret})
    async with fleet.serving() as user:
        test = {"input": "hi", "graders": [judge(server, api_key_env="ITS_KEY")]}
        trial = await user.try_once(server.model(api_key_env="ITS_KEY"), test)
        assert (trial["outcome"], trial["transcript"]["output"]) == ("passed", "Bearer ${ITS_KEY}")
        assert [request.headers["authorization"] for request in server.requests] == [f"Bearer {secret}"] * 2

        assert (await user.check_setup(agent="bot"))["probe"]["output"] == "Bearer ${ITS_KEY}"
        server.requests.pop()

        run_id = "r_" + trial["trial_id"].split("_")[1]
        assert counts(await user.rescore(run_id=run_id, wait_s=60)) == {"passed": 1}
        assert len(server.requests) == 2, "the judge's vote travels with the trial, and is reused"

        with anyio.fail_after(30):
            while not (trials := [handle for handle in await fleet.workflows("Completed") if "/trial-" in handle.id]):
                await anyio.sleep(0.1)
        for handle in trials:
            report = await messages.join([messages.unpack(messages.ChunkedPayload, await handle.result())[1]])
            assert b'"finished":true' in report and secret.encode() not in report


@pytest.mark.slow
async def test_a_crash_is_a_result_and_budgets_and_old_versions_hold(fleet, server):
    crashes = "def answer(case):\n    open('calls', 'a').write('x')\n    raise ValueError('no')\n"
    async with fleet.serving() as user:
        await user.python_agent(ECHO)
        await user.python_agent(crashes)
        await user.linked(echo_tests(2))
        worker = await fleet.hire()
        assert counts(await user.run()) == {"failed": 2} and (worker.folder / "calls").read_text() == "xx"
        assert counts(await user.run(agent="bot@1")) == {"passed": 2}
        # rglob would walk into a snapshot while it is being removed.
        await eventually(lambda: not list(Project.at(worker.folder).scratch.glob("snapshot-*")))

        await user.save_agent(name="paid", spec=server.model(price=DOLLAR_A_CALL))
        await user.linked(echo_tests(10), agent="paid")
        run = await user.run(agent="paid", max_cost_usd=4)
        assert (run["status"], counts(run), len(server.requests)) == ("cancelled", {"passed": 4, "pending": 6}, 4)
        run = await user.resume_run(run_id=run["run_id"], max_cost_usd=20, wait_s=60)
        assert (counts(run), len(server.requests)) == ({"passed": 10}, 10)

        await user.save_agent(name="peer", spec=server.model())
        run = await user.run(agents=["paid", "peer"], tests=["t0"], standings_every=1)
        assert "cannot go with --executor temporal" in run["stop_reason"] and len(server.requests) == 10
        assert "run_key cannot go with" in await user.refused("start_run", agent="peer", run_key={"limit_usd": 1})


@pytest.mark.slow
async def test_workers_make_the_reruns_of_both_sides(fleet):
    async with fleet.serving() as user:
        await flaky.two_versions(user, new={"q0": "f", "q1": "fp"})
        await fleet.hire()
        old = await user.run(agent="bot@1")
        run = await user.run(baseline=old["run_id"], confirm=True)
    assert (counts(run), run["summary"]["reruns"]["total"]) == ({"passed": 4, "failed": 2}, 7)
    assert run["regressions"] == {"broken": 1, "cleared": 1, "unsettled": 0}


@pytest.mark.slow
async def test_large_tests_files_and_transcripts_travel_both_ways(fleet):
    draw = random.Random(0)
    question, contents = draw.randbytes(3 * 2**20).hex(), draw.randbytes(3 * 2**20)
    agent = """
        import pathlib, random

        def answer(case):
            given = case["input"][-8:] + pathlib.Path(case["workspace"], "data.bin").read_bytes()[-8:].hex()
            return random.Random(1).randbytes(2**23 - 2**10).hex() + given
    """
    wanted = question[-8:] + contents[-8:].hex()
    (fleet.root / "data.bin").write_bytes(contents)
    async with fleet.serving() as user:
        await user.python_agent(agent)
        user.write("check.py", f"def grade(case):\n    return len(case['output']) == {2**24 - 2**11 + 24}\n")
        await fleet.hire()
        test = {"name": "big", "input": question, "workspace": {"project_files": {"data.bin": "data.bin"}}}
        await user.linked([test | {"graders": [{"type": "python", "target": "check:grade"}]}])
        run = await user.run()
        assert counts(run) == {"passed": 1}
        again = await user.rescore(run_id=run["run_id"], graders=[{"type": "contains", "value": wanted}], wait_s=60)
        assert counts(again) == {"passed": 1}


@pytest.mark.slow
async def test_only_a_worker_with_the_runs_sources_takes_it(fleet):
    stale = "def answer(case):\n    return 'stale'\n"
    async with fleet.serving(wait_s=3) as user:
        await user.python_agent()
        await user.python_agent(name="part")
        await user.save_agent(name="flow", spec={"kind": "flow", "steps": [{"name": "one", "agent": "part"}]})
        await user.python_agent(name="same")
        user.write("check.py", "def grade(case):\n    return True\n")
        await user.linked(echo_tests(8))
        graded = {"name": "graded", "input": "q", "graders": [{"type": "python", "target": "check:grade"}]}
        await user.save_tests(tests=[graded])

        run = await user.run()
        assert (run["status"], counts(run)) == ("failed", {"pending": 8}) and "no worker answered" in run["stop_reason"]

        await fleet.hire(files=dict.fromkeys(("bot.py", "part.py", "check.py"), stale))
        started = {
            "bot.py": await user.resume_run(run_id=run["run_id"]),
            "part.py": await user.run(agent="flow", tests=["t0"], wait_s=0),
            "check.py": await user.run(agent="same", tests=["graded"], wait_s=0),
        }
        for name, run in started.items():
            run = await user.get_run(run_id=run["run_id"], wait_s=60)
            assert (run["status"], list(counts(run))) == ("failed", ["pending"])
            assert f"sources differ from the run's: {name}" in run["stop_reason"]

    await fleet.hire("--slots", "1")
    async with fleet.serving() as user:
        for run in started.values():
            assert list(counts(await user.resume_run(run_id=run["run_id"], wait_s=60))) == ["passed"]


@pytest.mark.slow
async def test_a_cancel_or_a_stopped_worker_keeps_what_was_paid_for(fleet, server):
    async with fleet.serving() as user:
        await user.python_agent(HANGS)
        await user.linked(echo_tests(6))
        worker = await fleet.hire("--slots", "2", "--grace-s", "0", files={"hang": ""})
        run_id = (await user.run(wait_s=0))["run_id"]
        await eventually(lambda: len(pids(worker)) == 2)
        run = await user.cancel_run(run_id=run_id)
        assert (run["status"], counts(run)) == ("cancelled", {"pending": 6})
        await eventually(lambda: not any(map(alive, pids(worker))))

        def judging():
            return sum(request.body["model"] != "echo" for request in server.requests)

        server.script = lambda request: (
            chat(request.text) if request.body["model"] == "echo" else server.release.wait(90) and judge_reply("pass")
        )
        await user.save_agent(name="paid", spec=server.model(price=DOLLAR_A_CALL))
        await user.linked([{"name": "judged", "input": "q", "graders": [judge(server)]}], agent="paid", suite="other")
        run_id = (await user.run(agent="paid", wait_s=0))["run_id"]
        await eventually(judging)
        worker.terminate()
        await eventually(lambda: worker.poll() == 0)
        await fleet.hire()
        await eventually(lambda: judging() == 2)
        run = await user.cancel_run(run_id=run_id)
        assert (counts(run), run["summary"]["cost_usd"]) == ({"pending": 1}, 2)
        server.release.set()
        assert counts(await user.resume_run(run_id=run_id, wait_s=60)) == {"passed": 1}
        assert len(server.requests) - judging() == 2, "the answer that the cancel kept is not bought again"


@pytest.mark.slow
async def test_the_work_of_a_killed_server_stops_by_itself(fleet):
    with contextlib.suppress(ExceptionGroup):
        async with spawned(fleet.root, arguments=fleet.serve_flags()) as user:
            await user.python_agent(HANGS)
            await user.linked(echo_tests(6))
            worker = await fleet.hire("--slots", "2", files={"hang": ""})
            run_id = (await user.run(wait_s=0))["run_id"]
            await eventually(lambda: len(pids(worker)) == 2)
            os.kill(user.pid, signal.SIGKILL)
    await eventually(lambda: not any(map(alive, pids(worker))))
    with anyio.fail_after(30):
        while await fleet.workflows("Running"):
            await anyio.sleep(0.2)
    assert len(pids(worker)) == 2, "the queued trials were not started"
    (worker.folder / "hang").unlink()
    async with spawned(fleet.root, arguments=fleet.serve_flags()) as user:
        assert (await user.get_run(run_id=run_id))["status"] == "interrupted"
        assert counts(await user.resume_run(run_id=run_id, wait_s=60)) == {"passed": 6}


@pytest.mark.slow
async def test_an_http_servers_limits_bind_its_workers(fleet, server):
    from mcp.client.streamable_http import streamable_http_client

    await fleet.hire(env={"LISTED": "listed-value"})
    flags = ["--http", "--port", "0", "--allow-env", "LISTED", *fleet.serve_flags(wait_s=3)]
    command = [sys.executable, "-m", "evalwright", "serve", *flags]
    with subprocess.Popen(command, cwd=fleet.root, stderr=subprocess.PIPE, text=True) as process:
        try:
            async with Client(streamable_http_client(re.search(r"http://\S+", process.stderr.readline())[0])) as client:
                user = User(client, fleet.root)
                program = {"kind": "command", "command": ["true"]}
                assert "--allow-processes" in await user.refused("save_agent", name="bot", spec=program)
                await user.save_agent(name="bot", spec=server.model(api_key_env="LISTED"))
                await user.linked(echo_tests(1))
                run = await user.run()
                assert "Start it with --restricted --allow-env LISTED" in run["stop_reason"] and not server.requests
                await fleet.hire("--restricted", "--allow-env", "LISTED", env={"LISTED": "listed-value"})
                assert counts(await user.resume_run(run_id=run["run_id"], wait_s=60)) == {"passed": 1}
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.slow
def test_a_wrong_namespace_is_told_at_once(address, root):
    done = cli(root, "worker", "--json", "--temporal-address", address, "--temporal-namespace", "absent")
    assert done.returncode == 2 and "namespace absent" in json.loads(done.stdout)["error"]
