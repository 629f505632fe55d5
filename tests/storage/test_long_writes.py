"""Imports and plans that work on a copy of the store, while others write to the store itself."""

import json
import math
import sqlite3
from contextlib import suppress

import anyio
import pytest
from support import counts, echo_tests
from support.store import check_store, connect, query, store_path

from evalwright.core.errors import Refusal
from evalwright.core.settings import Settings
from evalwright.engine.imports.archive import ArchiveImporter
from evalwright.engine.imports.record_selection import RecordSelection
from evalwright.engine.imports.runs import RunImporter
from evalwright.engine.imports.source import ImportSource
from evalwright.engine.lab import open_lab
from evalwright.engine.plan.runs import plan_run
from evalwright.engine.plan.selection import TestSelection as Selection
from evalwright.engine.plan.variants import VariantRequest
from evalwright.host.project import Project
from evalwright.storage import definitions, pruning
from evalwright.storage.copies import backups
from evalwright.storage.copies.long_writes import long_write
from evalwright.storage.definitions import Draft
from evalwright.storage.review.corrections import VERSION_KEY
from evalwright.storage.runs import NewRun


@pytest.fixture
async def lab(root):
    """A second lab on the user's store, as another server has."""
    async with open_lab(Project.at(root)) as opened:
        yield opened


def source(path):
    return ImportSource(path=path, suite=None, mapping={}, graders=[{"type": "equals"}], encoding=None)


def log(prefix, size):
    return [{"name": f"t{n}", "input": f"{prefix} {n}", "expected": prefix, "output": prefix} for n in range(size)]


def is_locked(root):
    with connect(root) as db:
        db.execute("PRAGMA busy_timeout = 0")
        try:
            db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False


async def test_an_import_and_another_servers_work_keep_their_own_rows(user, lab):
    user.write_lines("ours.jsonl", log("ours", 5))
    user.write_lines("theirs.jsonl", log("theirs", 3))
    tries = []

    async def work(tx, launch):
        importer = RunImporter(tx, lab.project, source("ours.jsonl"))
        run = await importer.import_log(NewRun("import", Settings()), "us", {}, RecordSelection())
        await launch(run)
        assert query(user.root, "SELECT count(*) FROM definitions") == [(0,)]
        tries.append(await user.import_run(path="theirs.jsonl", agent="them", graders=[{"type": "equals"}], wait_s=9))
        return run.ref

    run_id = await lab.plan_and_launch(work, is_large=True)

    [theirs] = tries
    assert (counts(await user.get_run(run_id=run_id, wait_s=9)), counts(theirs)) == ({"passed": 5}, {"passed": 3})
    rows = query(
        user.root,
        """SELECT agent.name, suite.name, d.name, json_extract(v.spec, '$.input'), json_extract(x.body, '$.output')
           FROM trials t JOIN run_tests r USING (run_id, position) JOIN variants var ON var.run_id = t.run_id
           JOIN definitions agent ON agent.id = var.agent_id JOIN transcripts x ON x.id = t.transcript_id
           JOIN versions v ON v.id = r.version_id JOIN definitions d ON d.id = v.definition_id
           JOIN links l ON l.member_id = d.id JOIN definitions suite ON suite.id = l.owner_id""",
    )
    wanted = [("us", "ours", n) for n in range(5)] + [("them", "theirs", n) for n in range(3)]
    assert sorted(rows) == sorted((who, name, f"{name}/t{n}", f"{name} {n}", name) for who, name, n in wanted)
    check_store(user.root)


async def test_an_archives_corrections_follow_their_transcripts_and_tests(user, lab, tmp_path):
    user.write_lines("ours.jsonl", log("ours", 2))
    user.write_lines("theirs.jsonl", log("theirs", 3))
    await user.import_run(path="ours.jsonl", agent="us", graders=[{"type": "equals"}], wait_s=9)
    [run] = (await user.list_runs())["items"]
    first, _ = await user.all_rows(run["run_id"])
    await user.correct(corrections=[{"trial_id": first["trial_id"], "verdict": "fail", "by": "Ada", "source": "human"}])
    await user.export(run_id=run["run_id"], format="jsonl", path="run.jsonl")
    await user.save_tests(tests=echo_tests(1))
    project = Project.at(user.root, tmp_path / ".evalwright" / "evalwright.db")

    async with open_lab(project) as other:

        async def work(tx):
            await ArchiveImporter(tx, project, source("run.jsonl")).restore(NewRun("import", Settings()), "us", {})
            async with other.db.write() as meanwhile:
                await meanwhile.run("INSERT INTO transcripts (body) VALUES ('{}')")
                await definitions.save(meanwhile, "test", [Draft("other", {"input": "a"})])

        await long_write(other.db, work, is_large=True)

    [(in_column, in_body, of_trial)] = query(
        tmp_path,
        """SELECT c.transcript_id, json_extract(c.body, '$.transcript_id'), t.transcript_id
           FROM corrections c JOIN trials t ON t.run_id = c.run_id AND t.number = c.trial""",
    )
    assert in_column == in_body == of_trial > 1
    corrected_tests = f"""SELECT v.spec ->> 'input' FROM corrections JOIN versions v ON test_key = {VERSION_KEY}"""
    assert query(tmp_path, corrected_tests) == [("ours 0",)]
    check_store(tmp_path)


@pytest.mark.parametrize(("name", "clashes"), [("other", 1), ("old", 1), ("new", 1), ("old", math.inf)])
async def test_work_is_begun_again_if_its_tests_were_saved_meanwhile(name, clashes, user, lab):
    await user.save_tests(tests=[{"name": "old", "input": "first", "tags": ["first"]}])
    theirs = []

    async def work(tx):
        await definitions.save(tx, "test", [Draft(own, {"input": "ours", "tags": ["ours"]}) for own in ("old", "new")])
        if len(theirs) < clashes and not is_locked(user.root):
            theirs.append(f"theirs {len(theirs)}")
            await user.save_tests(tests=[{"name": name, "input": theirs[-1], "tags": ["theirs"]}])

    await long_write(lab.db, work, is_large=True)

    histories = {"old": ["first"], "new": []}
    histories[name] = histories.get(name, []) + theirs
    for own in ("old", "new"):
        histories[own].append("ours")
    for test, inputs in histories.items():
        sql = "FROM definitions d JOIN versions v ON definition_id = d.id WHERE name = ? ORDER BY v.version"
        stored = query(user.root, f"SELECT d.version, spec {sql}", test)
        assert [(latest, json.loads(spec)["input"]) for latest, spec in stored] == [(len(inputs), i) for i in inputs]
    assert query(user.root, "SELECT count(*) FROM tags WHERE tag != 'ours'") == [(name == "other",)]


@pytest.mark.parametrize("change", ["prune", "restore"])
async def test_a_plan_does_not_keep_a_baseline_that_was_removed_meanwhile(change, user, lab, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(2))
    await backups.back_up(lab.db, user.root / "empty.db")
    baseline = (await user.run(agent="bot"))["run_id"]

    async def work(tx):
        request = VariantRequest(["bot"], baseline=baseline)
        await plan_run(tx, lab.project, NewRun("test", Settings()), request, Selection())
        if change == "restore":
            await backups.restore(lab.db, user.root / "empty.db")
        else:
            async with lab.db.write() as meanwhile:
                await pruning.remove(meanwhile, [baseline])

    with pytest.raises(Refusal, match=baseline):
        await long_write(lab.db, work, is_large=True)
    assert query(user.root, "SELECT count(*) FROM trials") == [(0,)]


@pytest.mark.parametrize("ending", ["dry run", "refusal", "cancel"])
async def test_work_that_is_not_kept_leaves_no_trace(ending, root, lab):
    async def work(tx):
        await definitions.save(tx, "test", [Draft("new", {"input": "a"})])
        assert not is_locked(root)
        if ending == "refusal":
            raise Refusal("a bad row")
        if ending == "cancel":
            scope.deadline = anyio.current_time() + 0.01
            endless = "WITH RECURSIVE ones (n) AS (SELECT 1 UNION ALL SELECT n FROM ones)"
            await tx.value(f"{endless} SELECT max(n) FROM ones")

    with anyio.CancelScope() as scope, suppress(Refusal):
        await long_write(lab.db, work, keep=ending != "dry run", is_large=True)

    assert query(root, "SELECT count(*) FROM definitions") == [(0,)]
    assert {file.name.removeprefix("evalwright.db") for file in store_path(root).parent.iterdir()} == {
        "", "-wal", "-shm", ".gitignore"
    }  # fmt: skip


@pytest.mark.slow
async def test_work_that_turns_out_to_be_long_gives_up_the_lock(root, lab):
    locked = []

    async def work(tx):
        await definitions.save(tx, "test", [Draft("new", {"input": "a"})])
        locked.append(is_locked(root))
        if locked[-1]:
            await anyio.sleep_forever()

    await long_write(lab.db, work)
    assert (locked, query(root, "SELECT name, version FROM definitions")) == ([True, False], [("new", 1)])


async def test_every_table_declares_what_a_copy_needs_to_know(root, user):
    await user.list_runs()
    for (table,) in query(root, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"):
        columns = query(root, "SELECT name, pk, type FROM pragma_table_info(?)", table)
        references = {name for (name,) in query(root, 'SELECT "from" FROM pragma_foreign_key_list(?)', table)}
        assert any(in_key for _, in_key, _ in columns), table
        assert {name for name, _, kind in columns if name.endswith("_id") and kind == "INTEGER"} <= references, table
