"""Servers that are killed, stopped or left, at seeded random moments."""

import contextlib
import json
import math
import os
import random
import signal
import threading
import time
from collections import Counter

import pytest
from support import alive, chat, echo_tests
from support.processes.server_process import ServerDied, ServerProcess
from support.store import check_store, query

pytestmark = pytest.mark.slow

PRICE = {"input": 3, "output": 15}
KILLS = 50
DETACHED_KILLS = 6


def scattered(request):
    """A model whose answer, usage and delay depend on nothing but the question and the seed."""
    rng = random.Random(f"{request.text} {request.body.get('seed')}")
    time.sleep(rng.uniform(0, 0.004))
    return chat(request.text if rng.random() < 0.7 else "no idea", usage=(rng.randint(1, 900), rng.randint(1, 90)))


def prepare(wire, server, tests):
    server.script = scattered
    wire.save_agent(name="bot", spec=server.model(price=PRICE))
    wire.save_tests(tests=echo_tests(tests), suite="main")
    wire.link_tests(agent="bot", suite="main")


def pace(server, calls):
    """Answer only a few more requests than `calls()`, so that however late a kill comes, the run has not finished."""

    def paced(request):
        number = len(server.requests)
        while number > calls() + 8:
            time.sleep(0.005)
        return scattered(request)

    server.script = paced


def untimed(summary):
    return {key: value for key, value in summary.items() if "latency" not in key}


def numbered(rows):
    return {int(row["trial_id"].rpartition("_")[2]): (row["test"], row["outcome"], row.get("reason")) for row in rows}


def of_trials(events):
    return [event for event in events if "trial_id" in event]


def stored(root, run_id):
    return query(
        root,
        """SELECT t.number, t.outcome, t.reason, t.cost_usd, t.tokens, json_extract(x.body, '$.output'), s.body
           FROM runs r JOIN trials t ON t.run_id = r.id JOIN transcripts x ON x.id = t.transcript_id
           JOIN scores s ON s.run_id = r.id AND s.trial = t.number WHERE r.ref = ? ORDER BY t.number""",
        run_id,
    )


def test_fifty_kills_give_the_results_of_an_unbroken_run(root, server):
    rng, options = random.Random(5), {"agent": "bot", "seeds": [1, 2, 3], "concurrency": 4}
    with ServerProcess(root) as wire:
        prepare(wire, server, 400)
        whole = wire.start_run(**options, wait_s=120)
        whole_rows, whole_events = wire.rows(whole["run_id"]), wire.events(whole["run_id"])
    server.requests.clear()
    calls = 0
    pace(server, lambda: calls)
    run_id, reported, progress = None, [], set()
    for _ in range(KILLS):
        with ServerProcess(root) as wire:
            if run_id is None:
                run_id = wire.start_run(**options)["run_id"]
            else:
                run = wire.get_run(run_id=run_id, limit=0)
                assert run["status"] == "interrupted"
                progress.add(run["summary"]["pending"])
                wire.begin("resume_run", run_id=run_id)
            # Most kills fall among the calls and commits, and the others as the run is taken up.
            early, calls, lag = rng.random() < 0.15, len(server.requests) + rng.randint(1, 20), rng.uniform(0, 0.005)

            def kill(wire=wire, early=early, calls=calls, lag=lag):
                while not early and len(server.requests) < calls and wire.process.poll() is None:
                    time.sleep(0.001)
                time.sleep(lag * (10 if early else 1))
                wire.kill()

            while wire.get_run(run_id=run_id, limit=0)["status"] == "interrupted":
                pass
            (killer := threading.Thread(target=kill)).start()
            with contextlib.suppress(ServerDied):
                while True:
                    reported += wire.events_after(run_id, reported)
            killer.join()
        check_store(root)

    calls = math.inf
    with ServerProcess(root) as wire:
        run = wire.resume_run(run_id=run_id, wait_s=120)
        rows, events = wire.rows(run_id), wire.events(run_id)
    assert len(progress) > 20, "the kills should fall all over the run"
    assert (run["status"], untimed(run["summary"])) == ("completed", untimed(whole["summary"]))
    assert run["summary"]["cost_usd"] > 0 and run["summary"]["failed"] > 0
    assert numbered(rows) == numbered(whole_rows) and len(rows) == 1200
    assert stored(root, run_id) == stored(root, whole["run_id"])
    assert len(reported) > KILLS and events[: len(reported)] == reported
    assert Counter(e["type"] for e in events) == Counter(e["type"] for e in whole_events) + Counter(
        run_interrupted=KILLS, run_resumed=KILLS
    )
    assert {e["trial_id"]: e["type"] for e in of_trials(events)} == {row["trial_id"]: row["outcome"] for row in rows}
    assert query(root, "SELECT count(*) FROM transcripts") == [(2400,)]
    assert len(server.requests) <= 1200 + KILLS * options["concurrency"]
    check_store(root)


def test_killed_detached_runs_give_the_results_of_an_unbroken_run(root, server):
    rng, options = random.Random(16), {"agent": "bot", "seeds": [1, 2], "concurrency": 4}
    with ServerProcess(root) as wire:
        prepare(wire, server, 150)
        whole = wire.start_run(**options, wait_s=120)
    server.requests.clear()
    calls = 0
    pace(server, lambda: calls)
    run_id, progress = None, set()
    for kill in range(DETACHED_KILLS):
        # The server is killed first. Of the background processes, every fourth is killed before it has taken over.
        with ServerProcess(root) as wire:
            run = wire.resume_run(run_id=run_id, detach=True) if run_id else wire.start_run(**options, detach=True)
        run_id, pid = run["run_id"], run["detached"]["pid"]
        calls = len(server.requests) + (rng.randint(1, 30) if kill % 4 else 0)
        while len(server.requests) < calls and alive(pid):
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.005))
        os.kill(pid, signal.SIGKILL)
        with ServerProcess(root) as wire:
            run = wire.get_run(run_id=run_id, limit=0, wait_s=60)
        assert (run["status"], run["stop_reason"]) == ("interrupted", "the process that ran it died")
        progress.add(run["summary"]["pending"])
        check_store(root)

    calls = math.inf
    with ServerProcess(root) as wire:
        run = wire.resume_run(run_id=run_id, detach=True, wait_s=120)
        events = wire.events(run_id)
    assert len(progress) > 2, "the kills should fall all over the run"
    assert (run["status"], untimed(run["summary"])) == ("completed", untimed(whole["summary"]))
    assert stored(root, run_id) == stored(root, whole["run_id"]) and len(of_trials(events)) == 300
    assert len(server.requests) <= 300 + DETACHED_KILLS * options["concurrency"]
    check_store(root)


@pytest.mark.parametrize("tool", ["import_tests", "import_run", "start_run"])
def test_a_kill_in_mid_call_leaves_all_of_it_or_nothing(tool, root, server):
    rng, size = random.Random(tool), 1500
    server.hold_after(0)

    def arguments(turn):
        if tool == "start_run":
            return {"agent": "bot", "repetitions": 20, "idempotency_key": f"k{turn}"}
        lines = (json.dumps({"name": f"t{n}", "input": f"q{turn} {n}", "expected": "a"} | extra) for n in range(size))
        (root / f"s{turn}.jsonl").write_text("\n".join(lines))
        return {"path": f"s{turn}.jsonl"} | ({"agent": "old", "only_new": True} if tool == "import_run" else {})

    def written():
        tables = ("definitions WHERE kind = 'test'", "trials", "seen_records")
        return [query(root, f"SELECT count(*) FROM {table}")[0][0] for table in tables]

    # The description makes the file large enough to be imported on a copy of the store.
    extra = {"description": "d" * 400} | ({"output": "a"} if tool == "import_run" else {})
    whole = {"import_tests": [size, 0, 0], "import_run": [size] * 3, "start_run": [0, 20 * size, 0]}[tool]
    with ServerProcess(root) as wire:
        wire.save_agent(name="bot", spec=server.model())
        (root / "main.jsonl").write_text("\n".join(map(json.dumps, echo_tests(size))))
        wire.import_tests(path="main.jsonl")
        wire.link_tests(agent="bot", suite="main")
        first, started = arguments(0), time.monotonic()
        getattr(wire, tool)(**first)
        takes = time.monotonic() - started

    for turn in range(1, 6):
        before = written()
        with ServerProcess(root) as wire:
            wire.list_runs()
            wire.begin(tool, **arguments(turn))
            time.sleep(takes * (turn - rng.random()) / 4)
        assert [now - then for now, then in zip(written(), before, strict=True)] in ([0, 0, 0], whole)
        check_store(root)

    with ServerProcess(root) as wire:
        getattr(wire, tool)(**arguments(turn))
        assert [now - then for now, then in zip(written(), before, strict=True)] == whole


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGINT", "SIGHUP", "closed stdin", "closed stdout", "closed pipes"])
def test_a_server_that_is_stopped_in_mid_run_leaves_it_resumable(ending, root, server):
    with ServerProcess(root, prefix=()) as wire:
        prepare(wire, server, 300)
        server.hold_after(250)
        run_id = wire.start_run(agent="bot", concurrency=8)["run_id"]
        wire.begin("get_run", run_id=run_id, wait_s=600)
        wanted = random.Random(ending).randint(20, 200)
        while len(server.requests) < wanted:
            time.sleep(0.002)
        reported = wire.events(run_id)
        if ending in ("closed stdout", "closed pipes"):
            wire.process.stdout.close()
        if ending in ("closed stdin", "closed pipes"):
            wire.process.stdin.close()
        if ending.startswith("SIG"):
            wire.process.send_signal(signal.Signals[ending])
        assert (wire.process.wait(60), wire.stderr) == (0, "")
    server.release.set()

    with ServerProcess(root) as wire:
        run = wire.get_run(run_id=run_id)
        assert (run["status"], run["stop_reason"]) == ("interrupted", "the server shut down")
        run = wire.resume_run(run_id=run_id, wait_s=60)
        events, again = wire.events(run_id), wire.start_run(agent="bot", wait_s=60)
    assert reported and events[: len(reported)] == reported and len(of_trials(events)) == 300
    assert stored(root, run_id) == stored(root, again["run_id"])
    assert run["summary"]["passed"] == again["summary"]["passed"]
    check_store(root)
