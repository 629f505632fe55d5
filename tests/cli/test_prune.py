"""evalwright prune."""

import json
import random
import subprocess
import sys

import anyio
import pytest
from support import ECHO, chat, cli, counts, echo_tests, eventually
from support.store import check_store, connect, query, store_path

from evalwright.cli.main import _parse
from evalwright.cli.prune import run_prune
from evalwright.host.project import Project


@pytest.fixture
def prune(root, capsys):
    """The command, with a connection of its own but without the cost of a new process."""

    async def call(*words):
        assert await run_prune(Project.at(root), _parse(["prune", "--json", *words])) == 0
        check_store(root)
        return json.loads(capsys.readouterr().out)

    return call


async def made(user, server, tests=4, **options):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(tests, wrong={0}))
    return await another(user, **options)


async def another(user, **options):
    return (await user.run(**options))["run_id"]


async def left(user):
    return {run["run_id"] for run in (await user.list_runs(limit=100))["items"]}


def why(reply):
    return {item["run_id"]: item["why"] for item in reply["kept"]}


def trial(run_id, number=1):
    return f"t_{run_id[2:]}_{number}"


def dump(root):
    with connect(root) as db:
        return list(db.iterdump())


def on_disk(root):
    return sum(file.stat().st_size for file in store_path(root).parent.iterdir() if file.suffix in (".db", ".db-wal"))


def bulky(request):
    return chat(request.text + random.Random(request.text).randbytes(20_000).hex())


async def test_a_run_goes_only_if_it_meets_every_criterion(user, server, prune):
    runs = [await made(user, server), *[await another(user) for _ in range(3)]]
    for run_id, days in zip(runs, (40, 20, 10, 0), strict=True):
        query(user.root, "UPDATE runs SET ended_at = ended_at - ? WHERE ref = ?", days * 86_400, run_id)
    before = dump(user.root)

    for words, going in [
        (["--keep", "1"], runs[2::-1]),
        (["--keep", "99"], []),
        (["--older-than", "15"], runs[1::-1]),
        (["--older-than", "15", "--keep", "1"], runs[1::-1]),
        (["--older-than", "5", "--keep", "3"], runs[:1]),
    ]:
        planned = (await prune("--dry-run", *words))["would_remove"]
        assert planned["run_ids"] == going
    assert dump(user.root) == before

    reply = await prune(*words)
    assert reply["removed"] == planned == {"runs": 1, "trials": 4, "transcripts": 4, "run_ids": runs[:1]}
    assert (await left(user), reply["recent_runs"]) == (set(runs[1:]), 3)
    assert "no run" in await user.refused("get_run", run_id=runs[0])


async def test_the_space_comes_back_while_a_server_has_the_store_open_and_a_run_going(user, server, prune):
    server.script = bulky
    await made(user, server, tests=60)
    server.hold_after(2)
    active = (await user.start_run(agent="bot", concurrency=1, tests=["t1", "t2", "t3"]))["run_id"]
    await eventually(lambda: len(server.requests) == 63)
    before = on_disk(user.root)

    reply = await prune("--keep", "0")

    assert why(reply) == {active: "it is running"} and "warnings" not in reply
    assert (reply["bytes_before"], reply["bytes_after"]) == (before, on_disk(user.root))
    assert reply["bytes_after"] < 600_000 < 2_400_000 < before
    server.release.set()
    assert counts(await user.get_run(run_id=active, wait_s=60)) == {"failed": 3}


async def test_a_kept_rescore_keeps_its_whole_chain(user, server, prune):
    chain = [await made(user, server)]
    side = (await user.rescore(run_id=chain[0], wait_s=60))["run_id"]
    for _ in range(2):
        chain.append((await user.rescore(run_id=chain[-1], wait_s=60))["run_id"])

    reply = await prune("--keep", "1")

    assert reply["removed"] == {"runs": 1, "trials": 4, "transcripts": 0, "run_ids": [side]}
    assert why(reply) == {chain[n]: f"{chain[n + 1]} is a rescore of it" for n in (0, 1)}
    assert (await user.export(run_id=chain[2], format="jsonl"))["count"] == 4
    assert (await prune("--keep", "0"))["removed"]["runs"] == 3
    assert query(user.root, "SELECT count(*) FROM transcripts UNION ALL SELECT count(*) FROM blobs") == [(0,), (0,)]


@pytest.mark.slow
async def test_every_tool_works_on_a_run_whose_transcripts_came_from_a_removed_one(user, server, prune):
    first = await made(user, server)
    run_id = await another(user, reuse=True, baseline=first)
    calls = {
        "get_run": {"run_id": run_id, "compact": False, "breakdown": True},
        "get_trial": {"trial_id": trial(run_id)},
        "compare_runs": {"baseline": first, "candidate": run_id},
        "check_gate": {"run_id": run_id, "policy": {"max_drop": 0.5}},
        "analyze_run": {"run_id": run_id},
        "list_tests": {},
        "describe": {"topic": "bot"},
    }
    before = [await getattr(user, tool)(**arguments) for tool, arguments in calls.items()]

    assert (await prune("--keep", "1"))["removed"] == {"runs": 1, "trials": 4, "transcripts": 0, "run_ids": [first]}

    assert [await getattr(user, tool)(**arguments) for tool, arguments in calls.items()] == before
    assert (await user.list_failures(run_id=run_id))["total"] == 1
    assert (await user.promote(run_id=run_id, suite="regressions"))["suite"] == "regressions"
    assert (await user.check_setup(agent="bot"))["ok"]
    for format_ in ("html", "markdown", "junit", "csv", "jsonl"):
        path = (await user.export(run_id=run_id, format=format_))["path"]
    calls_made = len(server.requests)
    for run in (
        await user.resume_run(run_id=run_id, retry_errors=True, wait_s=60),
        await user.rescore(run_id=run_id, wait_s=60),
        await user.run(reuse=True),
        await user.import_run(path=path, agent="bot", wait_s=60),
    ):
        assert counts(run) == {"passed": 3, "failed": 1}
    assert len(server.requests) == calls_made


async def test_a_baseline_stays_where_a_gate_needs_it_to_see_a_gap(user, server, prune):
    first = await made(user, server, tests=30)
    await user.save_tests(tests=[echo_tests(30)[5] | {"input": "edited"}], suite="main")
    run_id = await another(user, baseline=first)
    gate = await user.check_gate(run_id=run_id, policy={"max_drop": 0.9})
    assert gate["verdict"] == "insufficient_evidence"

    assert "is the baseline of" in why(await prune("--keep", "1"))[first]
    assert await user.check_gate(run_id=run_id, policy={"max_drop": 0.9}) == gate


async def test_labels_calibration_and_promoted_recordings_stay(user, server, prune):
    first = await made(user, server)
    marks = [{"trial_id": trial(first, n), "verdict": "pass", "by": "reviewer-1", "source": "human"} for n in (1, 2)]
    await user.correct(corrections=marks)
    await user.promote(run_id=first, suite="gold", corrected=True)
    verdict = chat(json.dumps({"reasoning": "fine", "verdict": "pass"}))
    server.script = lambda request: verdict if request.body["model"] == "judge" else chat(request.text)
    judge = {"type": "judge", "criterion": "It is right.", "model": "openai/judge", "base_url": f"{server.url}/v1"}
    spare, judged = [(await user.rescore(run_id=first, graders=[judge], wait_s=60))["run_id"] for _ in range(2)]
    unlabelled = await another(user)
    offered = (await user.rescore(run_id=unlabelled, graders=[judge], wait_s=60))["run_id"]
    await user.calibrate_judge(run_id=offered, grader="judge")
    calibration = await user.calibrate_judge(run_id=judged, grader="judge", suggest=0)
    assert calibration["n"] == 2 and query(user.root, "SELECT 1 FROM draws JOIN votes USING (transcript_id)")

    reply = await prune("--keep", "0")

    assert why(reply) == {first: "it has corrections", judged: "calibration uses its scores of labelled transcripts"}
    assert reply["removed"]["run_ids"] == [offered, unlabelled, spare]
    assert await user.calibrate_judge(run_id=judged, grader="judge", suggest=0) == calibration
    assert counts(await user.rescore(run_id=first, wait_s=60)) == {"passed": 4}
    replayed = await user.run(suites=["gold"], baseline="recorded")
    assert replayed["baseline"]["summary"]["passed"] == 2


async def test_a_pin_keeps_the_runs_of_its_gate_and_can_still_run(user, prune):
    await user.python_agent()
    await user.linked(echo_tests(4))
    spare, baseline, gated = [await another(user, concurrency=1) for _ in range(3)]
    await user.pin_version(
        agent="bot", version=1, gate={"run_id": gated, "baseline": baseline, "policy": {"max_errors": 0}}
    )
    user.write("bot.py", ECHO.replace("case['input']", "'changed'"))

    reply = await prune("--keep", "0")

    assert reply["removed"]["run_ids"] == [spare]
    assert why(reply) == dict.fromkeys((baseline, gated), "the pin of bot@1 rests on it")
    assert counts(await user.run(agent="bot@pinned", concurrency=1)) == {"passed": 4}


@pytest.mark.slow
async def test_source_files_stay_while_a_version_or_a_run_has_them(user, server, prune):
    graders = [{"type": "python", "target": "checks:check"}]
    await user.python_agent()
    await user.linked([{"name": "only", "input": "hi", "graders": graders}])
    for turn in range(3):
        user.write("checks.py", f"def check(trial):\n    return True  # {min(turn, 1)}\n")
        await another(user)

    def files():
        contents = [content for (content,) in query(user.root, "SELECT content FROM blobs")]
        return [any(text in content for content in contents) for text in (b"# 0", b"# 1", ECHO.encode())]

    await prune("--keep", "1")
    assert files() == [False, True, True]
    await prune("--keep", "0")
    assert files() == [False, False, True]


async def test_records_of_a_removed_import_are_still_not_new(user, prune):
    path = user.write_lines("log.jsonl", [{"input": f"q{n}", "output": "a"} for n in range(3)])
    await user.import_run(path=path, agent="old", only_new=True, wait_s=60)

    assert (await prune("--older-than", "0"))["removed"]["runs"] == 1
    again = await user.import_run(path=path, agent="old", only_new=True)
    assert again["records"] == {"read": 3, "already_seen": 3, "taken": 0}


async def test_a_failure_at_the_last_step_removes_nothing(user, server, prune):
    await made(user, server)
    query(user.root, "CREATE TRIGGER fault BEFORE DELETE ON blobs BEGIN SELECT abs(-9223372036854775808); END")
    before = dump(user.root)

    with pytest.raises(ExceptionGroup) as caught:
        await prune("--keep", "0")

    assert caught.group_contains(Exception, match="integer overflow") and dump(user.root) == before


async def test_every_table_is_either_pruned_or_meant_to_stay(user, server, prune):
    await made(user, server)
    await prune("--keep", "0")

    tables = {name for (name,) in query(user.root, "SELECT name FROM sqlite_schema WHERE type = 'table'")}
    staying = {"definitions", "versions", "tags", "links", "pins", "corrections", "heirs", "recordings", "seen_records"}
    staying |= {"sightings"}
    pruned = {"runs", "variants", "totals", "run_suites", "run_tests", "trials", "scores", "events"}
    pruned |= {"transcripts", "votes", "draws", "call_recordings", "blobs"}
    assert tables - {"sqlite_sequence"} == staying | pruned, "say in storage/pruning.py what becomes of a new table"
    assert not [table for table in pruned if query(user.root, f"SELECT 1 FROM {table}")]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "say which runs go"),
        (["--keep=-1"], "0 or more"),
        (["--older-than=nan"], "number of days"),
        (["--older-than=-1"], "number of days"),
        (["--keep=1"], "no store"),
    ],
)
async def test_bad_usage_is_refused(words, cause, root, prune):
    with pytest.raises(Exception, match=cause):
        await prune(*words)
    assert not store_path(root).parent.exists()


@pytest.mark.slow
async def test_a_long_reader_delays_only_the_space(user, server):
    server.script = bulky
    run_id = await made(user, server, tests=60)
    with connect(user.root) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs").fetchall()
        done = cli(user.root, "prune", "--keep", "0")
    assert done.returncode == 0 and run_id in done.stdout and "Prune again later" in done.stdout

    assert json.loads(cli(user.root, "prune", "--keep", "0", "--json").stdout)["bytes_after"] < 600_000


@pytest.mark.slow
async def test_a_killed_prune_has_removed_all_or_nothing(user, server):
    server.script = bulky
    await made(user, server, tests=100, repetitions=3)
    wal = store_path(user.root).with_name("evalwright.db-wal")
    for lag in (0, 0.02, 0.1):
        query(user.root, "PRAGMA wal_checkpoint(TRUNCATE)")
        command = [sys.executable, "-m", "evalwright", "prune", "--keep", "0"]
        with subprocess.Popen(command, cwd=user.root, stdout=subprocess.DEVNULL) as process:
            while not wal.stat().st_size and process.poll() is None:
                await anyio.sleep(0.001)
            await anyio.sleep(lag)
            process.kill()
        sizes = [query(user.root, f"SELECT count(*) FROM {t}")[0][0] for t in ("runs", "trials", "transcripts")]
        assert sizes in ([1, 300, 300], [0, 0, 0])
        check_store(user.root)
