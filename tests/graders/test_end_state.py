"""Capturing what changed in a workspace, and grading it."""

import hashlib
import os
import shutil
import sqlite3
from collections import Counter
from contextlib import asynccontextmanager, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import counts

from evalwright.core.errors import Refusal
from evalwright.core.files.end_state import EndState
from evalwright.core.files.paths import covered
from evalwright.core.files.workspaces import WorkspaceSpec
from evalwright.graders.base import CannotGrade
from evalwright.graders.end_state import EndStateGrader
from evalwright.host.project import Project
from evalwright.host.resources import Resources
from evalwright.host.workspaces import file_changes
from evalwright.host.workspaces.row_changes import _Table
from evalwright.host.workspaces.workspace import open_workspace

SHOP = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT, note TEXT, at TEXT);
CREATE TABLE refunds (id INTEGER PRIMARY KEY AUTOINCREMENT, order_id, cents);
CREATE TABLE "odd ""log" (line, at);
INSERT INTO orders VALUES (1, 'paid', NULL, 'then'), (2, 'paid', NULL, 'then');
INSERT INTO "odd ""log" VALUES ('a', 1), ('a', 1);
"""
LOG, QUOTED_LOG = 'odd "log', '"odd ""log"'
REFUND = "INSERT INTO refunds (order_id, cents) VALUES (1, 500);"
CLOSE = "UPDATE orders SET status = 'refunded' WHERE id = 1;"
REFUNDED = {"table": "refunds", "values": {"order_id": 1, "cents": 500}}
CLOSED = {"table": "orders", "change": "updated", "where": {"id": 1}, "values": {"status": "refunded"}}
FILES = {"a.txt": "one\ntwo\n", "docs/b.txt": "b"}


@asynccontextmanager
async def opened(root, **spec):
    spec = WorkspaceSpec.parse({"files": FILES, "database": {"sql": SHOP}} | spec)
    async with open_workspace(spec, None, Resources(Project.at(root), None)) as workspace:
        yield workspace


async def after(root, act, **spec):
    """The end state, as the store gives it back, once SQL or a function of the folder has run."""
    async with opened(root, **spec) as workspace:
        if isinstance(act, str):
            with closing(sqlite3.connect(workspace.path / "data.db")) as db:
                db.executescript(act)
        else:
            act(workspace.path)
        return EndState.model_validate_json((await workspace.end_state(verify=False)).to_json())


def verdict(state, **grader):
    finding = EndStateGrader.parse({"type": "end_state", **grader})._compare(state)
    return "passed" if finding.passed else f"{finding.reason(negated=False)} [{finding.subject}]"


@pytest.mark.parametrize(
    ("sql", "grader", "wanted"),
    [
        (REFUND + CLOSE, {"rows": [CLOSED, REFUNDED]}, "passed"),
        ("", {}, "passed"),
        (f"BEGIN; {REFUND} ROLLBACK; VACUUM; ANALYZE;", {}, "passed"),
        ("", {"rows": [REFUNDED]}, "got no such change [table refunds: missing change]"),
        (REFUND * 2, {"rows": [REFUNDED]}, 'extra row inserted with {"id":2,"order_id":1,"cents":500}'),
        (REFUND * 2, {"rows": [REFUNDED | {"count": 2}]}, "passed"),
        (REFUND, {"rows": [REFUNDED, REFUNDED]}, "too few"),
        (REFUND + CLOSE, {"rows": [REFUNDED], "allow_extra": True}, "passed"),
        (REFUND.replace("500", "'500'"), {"rows": [REFUNDED]}, 'cents 500 in the row inserted in refunds, got "500"'),
        (REFUND.replace("500", "500.0"), {"rows": [REFUNDED]}, "passed"),
        (REFUND, {"rows": [{"table": "refunds", "values": {"order_id": True}}]}, "passed"),
        (REFUND, {"rows": [{"table": "refunds", "values": {"cnts": None}}]}, "no such column"),
        (REFUND + REFUND.replace("500", "7"), {"rows": [{"table": "refunds"}, REFUNDED]}, "passed"),
        (CLOSE.replace("id = 1", "id = 2"), {"rows": [CLOSED]}, "[table orders: wrong row (id)]"),
        (CLOSE + "UPDATE orders SET note = 'x' WHERE id = 1", {"rows": [CLOSED]}, "wanted note to stay null"),
        (CLOSE + "UPDATE orders SET at = 'now'", {"rows": [CLOSED], "ignore_columns": ["orders.at"]}, "passed"),
        (CLOSE + "UPDATE orders SET at = 'now'", {"rows": [CLOSED], "ignore_columns": ["refunds.at"]}, "1 more"),
        (CLOSE, {"rows": [CLOSED | {"values": {"status": {"$regex": "^ref"}}}]}, "passed"),
        ("DELETE FROM orders", {"rows": [{"table": "orders", "change": "deleted", "where": {"id": 2}}]}, "extra row"),
        (f"DELETE FROM {QUOTED_LOG} WHERE rowid = 1", {"rows": [{"table": LOG, "change": "deleted"}]}, "passed"),
        (f"INSERT INTO {QUOTED_LOG} VALUES ('a', 1)", {}, "extra row inserted"),
        (f"UPDATE {QUOTED_LOG} SET at = 2", {"ignore_columns": ["at"]}, "passed"),
        (f"UPDATE {QUOTED_LOG} SET at = 2, line = 'b'", {"ignore_columns": ["at"]}, "3 more"),
        (f"DROP TABLE {QUOTED_LOG}", {"ignore_tables": [LOG]}, "passed"),
        ("DROP TABLE refunds", {}, "the table refunds dropped"),
        ("ALTER TABLE orders ADD x", {"schema_changes": [{"name": "orders", "change": "altered"}]}, "passed"),
        ("CREATE INDEX i ON orders (at)", {"schema_changes": [{"name": "i", "sql": {"$regex": "UNIQUE"}}]}, "defined"),
        ("CREATE TABLE n (a); INSERT INTO n VALUES (1)", {"schema_changes": [{"name": "n"}]}, "extra row inserted"),
        (
            "INSERT INTO refunds VALUES (1, x'00ff', -9e999)",
            {"rows": [{"table": "refunds", "values": {"order_id": "x'00ff'", "cents": "-Infinity"}}]},
            "passed",
        ),
        ("INSERT INTO refunds VALUES (1, CAST(x'ff' AS TEXT), zeroblob(9999))", {}, '"cents":"sha256:'),
    ],
)
async def test_rows(root, sql, grader, wanted):
    got = verdict(await after(root, sql), **grader)
    assert got == wanted if wanted == "passed" else wanted in got


async def test_rows_of_a_full_text_table_count_once(root):
    seed = {"sql": "CREATE VIRTUAL TABLE notes USING fts5(body)"}
    state = await after(root, "INSERT INTO notes VALUES ('hi')", database=seed)
    assert verdict(state, rows=[{"table": "notes", "values": {"body": "hi"}}]) == "passed"


@pytest.mark.parametrize("mode", ["wal", "delete"])
async def test_an_open_connection_shows_what_it_committed_and_no_more(root, mode):
    async with opened(root, database={"sql": f"PRAGMA journal_mode = {mode}; {SHOP}"}) as workspace:
        with closing(sqlite3.connect(workspace.path / "data.db")) as db:
            spill = "INSERT INTO refunds (cents) VALUES (zeroblob(500000));"
            db.executescript(f"{REFUND} PRAGMA cache_size = 1; BEGIN EXCLUSIVE; {CLOSE} {spill}")
            assert verdict(await workspace.end_state(verify=False), rows=[REFUNDED]) == "passed"


def swap_for_link(folder):
    (folder / "data.db").rename(folder / "real.db")
    (folder / "data.db").symlink_to("real.db")


def spoil_a_page(folder):
    with (folder / "data.db").open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 100)


@pytest.mark.parametrize(
    ("act", "wanted"),
    [
        (lambda folder: (folder / "data.db").unlink(), "database: deleted"),
        (shutil.rmtree, "database: deleted"),
        (swap_for_link, "database: deleted"),
        (lambda folder: (folder / "data.db").write_text("junk" * 100), "database: corrupt"),
        (spoil_a_page, "database: corrupt"),
        (lambda folder: (folder / "data.db").write_text(""), "dropped"),
    ],
)
async def test_a_ruined_database_fails(root, act, wanted):
    assert wanted in verdict(await after(root, act), ignore_paths=["*"])


def writes(name, content):
    def act(folder):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)

    return act


@pytest.mark.parametrize(
    ("act", "grader", "wanted"),
    [
        (writes("a.txt", b"one\ntwo\n"), {}, "passed"),
        (writes("a.txt", b"one\n2\n"), {"files": [{"path": "./a.txt", "text": "one\n2\n"}]}, "passed"),
        (writes("a.txt", b"one\n2"), {"files": [{"path": "a.txt", "text": "one\n2\n"}]}, "wrong contents"),
        (writes("a.txt", b""), {"files": [{"path": "a.txt", "text": ""}]}, "passed"),
        (writes("a.txt", b"x"), {"files": [{"path": "a.txt", "contains": ["x", "y"]}]}, 'to contain "y", got "x"'),
        (writes("a.txt", b"x"), {"files": [{"path": "a.txt", "change": "added"}]}, "got it modified"),
        (writes("new/deep/c", b"x"), {"files": [{"path": "new/deep/c"}]}, "passed"),
        (writes(".hidden", b"x"), {}, "got .hidden added"),
        (writes(os.fsdecode(b"\xff"), b"x"), {}, "\\xff added"),
        (writes("docs/run.log", b"x"), {"ignore_paths": ["*.log"]}, "passed"),
        (writes("__pycache__/a.pyc", b"x"), {}, "passed"),
        (writes("c", b"\0x"), {"files": [{"path": "c", "contains": "x"}]}, "not UTF-8 text"),
        (writes("c", b"\0x"), {"files": [{"path": "c", "sha256": hashlib.sha256(b"\0x").hexdigest()}]}, "passed"),
        (lambda folder: (folder / "a.txt").unlink(), {"files": [{"path": "a.txt"}]}, "got it deleted"),
        (lambda f: shutil.rmtree(f / "docs"), {"files": [{"path": "docs/b.txt", "change": "deleted"}]}, "passed"),
        (lambda folder: (folder / "a.txt").chmod(0o755), {}, "a.txt modified"),
        (lambda folder: (folder / "empty").mkdir(), {}, "empty added"),
        (lambda folder: os.mkfifo(folder / "pipe"), {}, "pipe added"),
        (lambda folder: (folder / "c").symlink_to("a.txt"), {"files": [{"path": "c"}]}, "got a symlink"),
        (lambda f: (f / "c").symlink_to("."), {"files": [{"path": "c", "kind": "symlink", "text": "."}]}, "passed"),
    ],
)
async def test_files(root, act, grader, wanted):
    got = verdict(await after(root, act), **grader)
    assert got == wanted if wanted == "passed" else wanted in got


async def test_equal_effects_are_equal_records(root):
    def act(order):
        def run(folder):
            (folder / "a.txt").write_text(f"one\n{folder}/x\n")
            with closing(sqlite3.connect(folder / "data.db")) as db, db:
                db.executemany(f"INSERT INTO {QUOTED_LOG} VALUES (?, ?)", [(line, str(folder)) for line in order])

        return run

    first, second = await after(root, act([2, None, "x"])), await after(root, act(["x", 2, None]))
    assert first.effects() == second.effects() != (await after(root, act([2, None, "y"]))).effects()
    assert first.view()["files"][0]["diff"].endswith("-two\n+$EVALWRIGHT_WORKSPACE/x")


async def test_a_capture_that_hit_a_limit_never_passes(root):
    def huge(folder):
        os.truncate(folder / "a.txt", file_changes.MAX_READ_BYTES + 1)

    state = await after(root, huge)
    with pytest.raises(CannotGrade, match=r"a\.txt passes the limit"):
        verdict(state, files=[{"path": "a.txt"}])
    assert "a.txt modified" in verdict(state)

    state = await after(root, writes("c", b"x" * (file_changes.MAX_TEXT_BYTES + 1)))
    with pytest.raises(CannotGrade, match="too large to keep"):
        verdict(state, files=[{"path": "c", "contains": "x"}])

    flood = "WITH n(i) AS (SELECT 0 UNION SELECT i + 1 FROM n WHERE i < 10000) INSERT INTO {} SELECT i, i FROM n;"
    state = await after(root, flood.format(QUOTED_LOG) + REFUND)
    with pytest.raises(CannotGrade, match="10,000 rows"):
        verdict(state, ignore_tables=[LOG])
    assert "extra row" in verdict(state) and state.view()["more_rows"] == 9_975
    assert len(state.view(whole=True)["rows"]) == 10_000


CELLS = st.sampled_from([None, 0, 1, 1.5, "", "a", "A", b"a"])
ROWS = st.lists(st.tuples(CELLS, CELLS), max_size=6)


@given(ROWS, ROWS, st.sampled_from(["a, b", "a PRIMARY KEY, b", "a COLLATE NOCASE, b, PRIMARY KEY (b, a)"]))
def test_the_row_changes_turn_the_old_table_into_the_new(old, new, columns):
    with closing(sqlite3.connect(":memory:")) as before, closing(sqlite3.connect(":memory:")) as later:
        for db, rows in ((before, old), (later, new)):
            db.execute(f"CREATE TABLE t ({columns})")
            db.executemany("INSERT OR IGNORE INTO t VALUES (?, ?)", rows)
        rows = Counter(before.execute("SELECT * FROM t"))
        for change in _Table.of(later, "t").changes(_Table.of(before, "t")):
            assert change.before != change.after
            rows.subtract([tuple(change.before.values())] if change.before else [])
            rows.update([tuple(change.after.values())] if change.after else [])
        assert rows == Counter(later.execute("SELECT * FROM t"))


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("*.log", {"x.log", "a/x.log", "a/b/x.log"}),
        ("./*.log", {"x.log"}),
        ("a/*.log", {"a/x.log"}),
        ("a/**/*.log", {"a/x.log", "a/b/x.log"}),
        ("b", {"a/b/x.log"}),
    ],
)
def test_path_patterns(pattern, paths):
    assert {path for path in ("x.log", "a/x.log", "a/b/x.log", "ab/x.logs") if covered(path, [pattern])} == paths


@pytest.mark.parametrize(
    ("grader", "wanted"),
    [
        ({"allow_extra": True}, "could never fail"),
        ({"rows": [{"table": "t", "where": {"id": 1}}]}, 'add change: "updated"'),
        ({"rows": [{"table": "t", "values": {"id": {"$regexp": "x"}}}]}, "unknown matcher"),
        ({"rows": [REFUNDED], "ignore_tables": ["refunds"]}, "both wanted and ignored"),
        ({"files": [{"path": "a", "contains": ""}]}, "cannot be empty"),
        ({"files": [{"path": "a", "change": "deleted", "text": "x"}]}, "no contents"),
        ({"files": [{"path": "a.log"}], "ignore_paths": ["*.log"]}, "ignore_paths covers it"),
    ],
)
def test_a_grader_that_makes_no_sense_is_refused(grader, wanted):
    with pytest.raises(Refusal, match=wanted):
        EndStateGrader.parse({"type": "end_state", **grader})


async def test_the_end_state_is_stored_and_rescored_without_the_agent(user):
    await user.python_agent(f"""
        import sqlite3
        def answer(case):
            open("calls", "a").write("x")
            sqlite3.connect(case["workspace"] + "/data.db").executescript({REFUND * 2!r})
            return "refunded"
    """)
    graders = [{"type": "contains", "value": "refunded"}, {"type": "end_state", "rows": [REFUNDED]}]
    test = {"name": "t", "input": "x", "graders": graders}
    assert "has none" in await user.refused("save_tests", tests=[test])
    await user.linked([test | {"workspace": {"database": {"sql": SHOP}}}])
    run = await user.run()
    assert counts(run) == {"failed": 1} and run["results"][0]["reason"].startswith("end_state: wanted no other")
    assert [row["values"]["id"] for row in (await user.only_trial(run))["end_state"]["rows"]] == [1, 2]
    twice = [{"type": "end_state", "rows": [REFUNDED | {"count": 2}]}]
    assert counts(await user.rescore(run_id=run["run_id"], graders=twice, wait_s=60)) == {"passed": 1}
    assert (user.root / "calls").read_text() == "x"


async def test_without_a_workspace_nothing_changed_is_not_a_pass(user):
    await user.python_agent()
    await user.linked([{"name": "t", "input": "x", "graders": [{"type": "end_state"}]}])
    assert counts(await user.run()) == {"errored": 1}
