"""A store that is full, locked or damaged."""

import json
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest
from support import chat, cli, counts, echo_tests, eventually
from support.processes.server_process import Refused, ServerProcess
from support.store import check_store, connect, query, store_path

from evalwright.engine.execute import leases

ON_TMPFS = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=12m tmpfs .evalwright && exec "$@"', "sh"]


def prepare(wire, server, tests):
    wire.save_agent(name="bot", spec=server.model())
    wire.save_tests(tests=[test | {"graders": [{"type": "contains"}]} for test in echo_tests(tests)], suite="main")
    wire.link_tests(agent="bot", suite="main")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="run it on Linux, which has prlimit and mount namespaces")
@pytest.mark.parametrize(("kind", "room"), [("tmpfs", 0), ("tmpfs", 300_000), ("file size limit", 200_000)])
def test_a_full_disk_stops_the_run_and_room_lets_it_resume(kind, room, root, server):
    store_path(root).parent.mkdir()
    if kind == "tmpfs" and not (
        shutil.which("unshare") and subprocess.run([*ON_TMPFS, "true"], cwd=root).returncode == 0
    ):
        pytest.skip("install unshare (util-linux), and set the sysctl user.max_user_namespaces above 0")
    server.script = lambda request: chat(request.text + " " * 3000)
    server.hold_after(20)
    with ServerProcess(root, ON_TMPFS if kind == "tmpfs" else None) as wire:
        prepare(wire, server, 200)
        run_id = wire.start_run(agent="bot", concurrency=4)["run_id"]
        wait_for(lambda: len(server.requests) == 24)
        reported, pid = wire.events(run_id), wire.process.pid
        folder = Path(f"/proc/{pid}/root{store_path(root).parent}")
        if kind == "tmpfs":
            disk = shutil.disk_usage(folder)
            assert disk.total == 12 * 2**20, "only the test's own file system may be filled"
            (folder / "ballast").write_bytes(bytes(disk.free - room))
        else:
            limit = max(file.stat().st_size for file in folder.glob("*.db*")) + room
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        server.release.set()

        # With no room even to record that the run has stopped, the reply is a refusal.
        stopped = attempt(wire, "get_run", {"run_id": run_id, "wait_s": 60})
        assert "disk" in (str(stopped) if isinstance(stopped, Refused) else stopped["stop_reason"])
        with pytest.raises(Refused, match="Make room"):
            wire.save_tests(tests=[{"name": f"big{n}", "input": f"{n}" * 50_000} for n in range(10)])
        assert wire.list_tests()["total"] == 200

        if kind == "tmpfs":
            (folder / "ballast").unlink()
        else:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        run = wire.get_run(run_id=run_id)
        assert run["status"] in ("failed", "interrupted") and "disk" in run["stop_reason"]
        assert counts(run).keys() == {"passed", "pending"}
        assert len(server.requests) <= run["summary"]["passed"] + 4, "nothing more is paid for"
        run = wire.resume_run(run_id=run_id, wait_s=60)
        assert (run["status"], counts(run)) == ("completed", {"passed": 200})
        assert len(reported) == 21 and wire.events(run_id)[:21] == reported
        shutil.copytree(folder, store_path(root / "copy").parent, ignore=shutil.ignore_patterns("*-shm"))
    check_store(root / "copy")


@pytest.mark.slow
async def test_a_locked_store_is_read_at_once_and_written_when_it_is_free(user, server):
    server.hold_after(5)
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(30))
    run_id = (await user.start_run(agent="bot", concurrency=2))["run_id"]
    await eventually(lambda: len(server.requests) == 7)

    async with anyio.create_task_group() as group:
        with connect(user.root) as other:
            other.execute("BEGIN IMMEDIATE")
            server.release.set()
            group.start_soon(lambda: user.save_agent(name="late", spec=server.model()))
            run = await user.get_run(run_id=run_id, wait_s=0.7)
            assert (run["status"], counts(run), len(server.requests)) == ("running", {"passed": 5, "pending": 25}, 7)

    run = await user.get_run(run_id=run_id, wait_s=60)
    assert (run["status"], counts(run), len(server.requests)) == ("completed", {"passed": 30}, 30)
    assert (await user.list_definitions(kind="agent"))["total"] == 2
    check_store(user.root)


@pytest.mark.slow
def test_a_lock_that_is_never_freed_does_not_keep_the_server_from_stopping(root, server):
    server.hold_after(5)
    with ServerProcess(root) as wire:
        prepare(wire, server, 30)
        run_id = wire.start_run(agent="bot", concurrency=2)["run_id"]
        wait_for(lambda: len(server.requests) == 7)
        with connect(root) as other:
            other.execute("BEGIN IMMEDIATE")
            server.release.set()
            assert counts(wire.get_run(run_id=run_id, wait_s=0.5)) == {"passed": 5, "pending": 25}
            wire.process.send_signal(signal.SIGTERM)
            assert wire.process.wait(25) == 0
            assert "locked too long" in wire.stderr

    with ServerProcess(root) as wire:
        assert counts(wire.resume_run(run_id=run_id, wait_s=60)) == {"passed": 30}
    check_store(root)


@pytest.mark.slow
async def test_a_run_outlasts_a_lock_that_is_held_for_longer_than_its_lease(user, server, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_S", 0.05)
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(10))
    server.hold_after(0)
    with ServerProcess(user.root) as doomed:
        dead_id = doomed.start_run(agent="bot", concurrency=1)["run_id"]
        run_id = (await user.start_run(agent="bot", concurrency=1))["run_id"]
        await eventually(lambda: len(server.requests) == 2)
    lock_files = store_path(user.root).with_name("evalwright.db-run")
    await eventually(lambda: any(file.stat().st_mtime > time.time() for file in lock_files.iterdir()))

    with connect(user.root) as other, ServerProcess(user.root) as watcher:
        # This is what 90 seconds without a write lead to.
        other.execute("UPDATE runs SET lease_until = 0")
        other.execute("BEGIN IMMEDIATE")
        assert [run["status"] for run in watcher.list_runs()["items"]] == ["running", "running"]
        other.execute("ROLLBACK")
        statuses = {run["run_id"]: run["status"] for run in watcher.list_runs()["items"]}
    assert statuses == {run_id: "running", dead_id: "interrupted"}
    server.release.set()
    assert counts(await user.get_run(run_id=run_id, wait_s=60)) == {"passed": 10}


def attempt(wire, tool, arguments):
    try:
        return getattr(wire, tool)(**arguments)
    except Refused as refusal:
        return refusal


@pytest.mark.slow
def test_a_damaged_store_gives_the_right_answer_or_says_that_it_is_damaged(root, server):
    with ServerProcess(root) as wire:
        server.script = lambda request: chat(request.text + " " * 6000)
        prepare(wire, server, 40)
        run_id = wire.start_run(agent="bot", wait_s=60)["run_id"]
        calls = [
            ("get_run", {"run_id": run_id, "compact": False, "limit": 40}),
            ("get_run", {"run_id": run_id, "after_event": 0}),
            ("list_runs", {}),
            ("list_tests", {"compact": False}),
            ("check_gate", {"run_id": run_id, "policy": {"min_pass_rate": 0.5}}),
        ]
        right = [attempt(wire, *call) for call in calls]
    query(root, "PRAGMA wal_checkpoint(TRUNCATE)")
    sound, refusals = store_path(root).read_bytes(), 0

    for seed in range(9):
        rng, damaged = random.Random(seed), bytearray(sound)
        if seed == 0:
            del damaged[len(sound) // 2 :]
        for page in rng.sample(range(1, len(sound) // 4096), 8 if seed else 0):
            damaged[page * 4096 : (page + 1) * 4096] = rng.randbytes(4096) if seed % 2 else bytes(4096)
        for file in store_path(root).parent.glob("*.db-???"):
            if file.is_file():
                file.unlink()
        store_path(root).write_bytes(damaged)
        with ServerProcess(root) as wire:
            for call, wanted in zip(calls, right, strict=True):
                if isinstance(reply := attempt(wire, *call), Refused):
                    assert f"the store {store_path(root)} is damaged" in str(reply)
                    refusals += 1
                else:
                    assert reply == wanted
            assert "store" in json.dumps(wire.check_setup()["problems"])
        assert store_path(root).read_bytes() == damaged
    assert refusals > 9

    store_path(root).write_bytes(sound[: len(sound) // 2])
    done = cli(root, "prune", "--keep", "0")
    assert done.returncode == 2 and "is damaged" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_large_import_lets_others_work_and_can_be_cancelled(root, server):
    size = 8_000
    (root / "big.jsonl").write_text("\n".join(json.dumps(test) for test in echo_tests(size)))
    with ServerProcess(root) as importer, ServerProcess(root) as other:
        prepare(other, server, 2)
        importer.list_runs()
        request_id = importer.begin("import_tests", path="big.jsonl")

        assert importer._ask("ping", {}) == {}
        assert other.save_tests(tests=[{"name": "meanwhile", "input": "q"}])["created"] == 1
        assert importer.list_tests()["total"] == 3
        importer.cancel_request(request_id)

        # Had the first import gone on, this one would find its tests.
        assert importer.import_tests(path="big.jsonl")["created"] == size
    check_store(root)


async def test_a_stored_text_that_is_not_utf8_is_reported_as_damage(user):
    user.write_lines("log.jsonl", [{"input": f"q{number}", "output": "a"} for number in range(3)])
    run = await user.import_run(path="log.jsonl", agent="bot", wait_s=9)
    query(user.root, "UPDATE versions SET spec = CAST(x'ff' AS TEXT)")

    assert "is damaged: a stored text is not UTF-8" in await user.refused("list_tests", compact=False)
    assert (await user.list_runs())["items"][0]["run_id"] == run["run_id"]
