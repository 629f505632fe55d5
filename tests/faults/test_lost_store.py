"""A store that is deleted, moved or restored under live servers."""

import json
import random
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from support import cli, counts, echo_tests, eventually
from support.processes.server_process import Refused, ServerProcess
from support.store import check_store, query, store_path


def run_command(root, *words):
    done = cli(root, *words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(root, *words):
    done = cli(root, *words)
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


@pytest.mark.parametrize("lost", ["the folder", "the log", "the file, to another"])
async def test_nothing_is_reported_as_saved_once_the_store_is_gone(lost, root, user):
    await user.save_tests(tests=echo_tests(1))
    if lost == "the folder":
        shutil.rmtree(store_path(root).parent)
    elif lost == "the log":
        store_path(root).with_name("evalwright.db-wal").unlink()
    else:
        (root / "other.db").touch()
        (root / "other.db").replace(store_path(root))

    assert "was deleted, moved or replaced" in await user.refused("save_tests", tests=echo_tests(2))
    assert "was deleted, moved or replaced" in await user.refused("list_tests")
    assert "was deleted, moved or replaced" in (await user.check_setup())["problems"][0]["message"]


@pytest.mark.slow
async def test_a_deleted_file_is_restored_while_a_server_still_has_its_log_open(root, user):
    await user.save_tests(tests=echo_tests(2))
    run_command(root, "backup", "lab.db")
    await user.save_tests(tests=echo_tests(3))
    store_path(root).unlink()

    run_command(root, "restore", "lab.db")
    assert run_command(root, "list-tests")["total"] == 2
    assert "was deleted, moved or replaced" in await user.refused("list_tests")


@pytest.mark.parametrize("was_open", [True, False])
async def test_a_renamed_project_is_refused_and_its_old_path_is_not_made_again(was_open, root, user, server):
    if was_open:
        await user.save_agent(name="bot", spec=server.model())
        await user.linked(echo_tests(3))
    moved = root.rename(root.with_name("moved"))

    assert "was renamed or deleted" in await user.refused("start_run", agent="bot", wait_s=5)
    assert not root.exists() and not server.requests
    moved.rename(root)
    assert (await user.list_tests())["total"] == (3 if was_open else 0)


@pytest.mark.slow
async def test_a_restore_under_a_live_server_waits_for_runs_and_keeps_the_former_store(root, user, server):
    server.hold_after(4)
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(10))
    run_id = (await user.start_run(agent="bot", concurrency=1))["run_id"]
    await eventually(lambda: len(server.requests) == 5)

    made = run_command(root, "backup", "saved/lab.db")
    assert (made["tests"], made["runs"], made["trials"]) == (10, 1, 10)
    assert f"still going: {run_id}" in refusal(root, "restore", "saved/lab.db")
    server.release.set()
    assert counts(await user.get_run(run_id=run_id, wait_s=60)) == {"passed": 10}
    await user.save_tests(tests=echo_tests(12))

    former = run_command(root, "restore", "saved/lab.db")["former_store"]
    run = await user.get_run(run_id=run_id)
    assert (run["status"], counts(run)) == ("interrupted", {"passed": 4, "pending": 6})
    assert (await user.list_tests())["total"] == 10
    assert counts(await user.resume_run(run_id=run_id, wait_s=60)) == {"passed": 10}
    assert [file.name for file in (root / "saved").iterdir()] == ["lab.db"]
    assert query(root, "PRAGMA journal_mode") == [("wal",)]
    check_store(root)

    run_command(root, "restore", former)
    assert (await user.list_tests())["total"] == 12


@pytest.mark.slow
def test_bad_backups_are_refused_and_a_good_one_replaces_a_damaged_store(root):
    assert "there is no store" in refusal(root, "backup", "good.db")
    run_command(root, "save-tests", json.dumps(echo_tests(300)))
    run_command(root, "backup", "good.db")
    assert "--force" in refusal(root, "backup", "good.db")
    for command in ("backup", "restore"):
        assert "is a URL" in refusal(root, command, "s3://bucket/lab.db")
    assert "the store itself" in refusal(root, "backup", store_path(root), "--force")

    good = (root / "good.db").read_bytes()
    half = len(good) // 2
    (root / "notes.db").write_text("notes " * 100)
    (root / "empty.db").touch()
    (root / "cut.db").write_bytes(good[:half])
    (root / "newer.db").write_bytes(good)
    with closing(sqlite3.connect(root / "newer.db")) as db:
        db.execute("PRAGMA user_version = 999")
    causes = {"none": "no file", "notes": "not a database", "empty": "not a backup", "cut": "malformed"}
    for name, cause in (causes | {"newer": "newer Evalwright"}).items():
        assert cause in refusal(root, "restore", f"{name}.db")
    assert query(root, "SELECT count(*) FROM definitions") == [(300,)]

    for damaged in (good[:half], b"notes " * 100, good[:half] + bytes(len(good) - half)):
        store_path(root).write_bytes(damaged)
        refusal(root, "backup", "good.db", "--force")
        assert run_command(root, "restore", "good.db")["tests"] == 300
        check_store(root)
    assert (root / "good.db").read_bytes() == good
    assert len(list(store_path(root).parent.glob("*.before-restore-*[0-9]"))) == 3


@pytest.mark.slow
def test_deleted_stores_and_restores_give_the_results_of_an_unbroken_run(root, server):
    rng, size = random.Random(16), 120
    tests = echo_tests(size, wrong=rng.sample(range(size), 30))
    with ServerProcess(root) as wire:
        wire.save_agent(name="bot", spec=server.model(price={"input": 3, "output": 15}))
        wire.save_tests(tests=tests, suite="main")
        whole = wire.start_run(agent="bot", suites=["main"], wait_s=60)

    run_id, echo = None, server.script
    for _ in range(4):
        server.release.clear()
        server.script = echo
        answered = rng.randint(10, 25)
        held_at = len(server.requests) + answered
        server.hold_after(answered)
        with ServerProcess(root) as wire:
            if run_id is None:
                run_id = wire.start_run(agent="bot", suites=["main"], concurrency=4)["run_id"]
            else:
                wire.resume_run(run_id=run_id)
            time.sleep(rng.uniform(0, 0.05))
            reported = wire.events(run_id)
            run_command(root, "backup", "lab.db", "--force")
            shutil.rmtree(store_path(root).parent)
            server.release.set()
            with pytest.raises(Refused, match="was deleted"):
                wire.get_run(run_id=run_id, wait_s=60)
            run_command(root, "restore", "lab.db")
            # The server that lost its store must not harm the new one, even as it closes its files.
            with ServerProcess(root) as other:
                other.save_tests(tests=[{"name": "later", "input": str(held_at)}])
                wire.process.stdin.close()
                assert wire.process.wait(60) == 0
                assert other.events(run_id)[: len(reported)] == reported
        assert len(server.requests) <= held_at + 4, "nothing more is paid for"
        check_store(root)

    with ServerProcess(root) as wire:
        run = wire.resume_run(run_id=run_id, wait_s=60)
    assert (run["status"], counts(run)) == ("completed", {"passed": 90, "failed": 30})
    assert run["summary"]["cost_usd"] == whole["summary"]["cost_usd"] > 0
    assert query(root, "SELECT count(*) FROM transcripts") == [(2 * size,)]
    assert query(root, "SELECT version FROM definitions WHERE name = 'later'") == [(4,)]
    check_store(root)
