"""Warnings of an app that reads files beyond its sources, or writes to files that trials share."""

import sqlite3
import sys
from contextlib import closing

import pytest
from support import counts, echo_tests

pytestmark = pytest.mark.slow

READS = "The app reads files that are not among its sources: "
WRITES = "The app writes to files in the project: "
READER = """
import json
from pathlib import Path

from shop import helper

PROMPT = Path("prompts/system.md").read_text()
Path(".env").read_text()

async def answer(case):
    if case["input"] == "q2":
        Path("prompts/late.md").read_text()
    return case["input"]
"""
WRITER = """
import os
from pathlib import Path

def answer(case):
    folder = Path(os.environ.get("EVALWRIGHT_WORKSPACE", "."))
    Path("state.json").read_text()
    Path("app.log").write_text("answered")
    if case["input"] == "q1":
        (folder / "state.tmp").write_text("[1]")
        (folder / "state.tmp").replace(folder / "state.json")
    with (folder / "schedule.jsonl").open("a") as schedule:
        schedule.write("{}")
    return case["input"]
"""
DATABASES = """
import sqlite3

FACTS = sqlite3.connect("file:facts.db?mode=ro", uri=True, check_same_thread=False)
CACHE = sqlite3.connect("cache.db", check_same_thread=False, isolation_level=None)
HIDDEN = sqlite3.connect(".replies.db", check_same_thread=False, isolation_level=None)
sqlite3.connect(":memory:")

def answer(case):
    FACTS.execute("SELECT * FROM items").fetchall()
    if case["input"] == "q1":
        CACHE.execute("INSERT INTO items VALUES ('q1')")
        HIDDEN.execute("INSERT INTO items VALUES ('q1')")
    return case["input"]
"""
LOGGER = """
from pathlib import Path

def answer(case):
    for name in ("logs/calls.jsonl", "state.json", *(f"app.log.{number}" for number in range(60))):
        Path(name).write_text("answered")
    return case["input"]
"""


def named(reply, start):
    """The files in the reply's warning that starts like this."""
    found = [warning.removeprefix(start) for warning in reply.get("warnings", []) if warning.startswith(start)]
    return [path for warning in found for path in warning.partition(". ")[0].split(", ")]


async def reader(user, **spec):
    for name in ("prompts/system.md", "prompts/late.md", "prompts/unused.md", "shop/helper.py", ".env"):
        user.write(name, "# Something")
    user.write("shop/__init__.py", "")
    await user.python_agent(READER, **spec)
    await user.linked(echo_tests(3))


@pytest.mark.parametrize("trials_per_worker", [1, 4])
async def test_the_probe_and_the_run_name_the_files_that_sources_leave_out(user, trials_per_worker):
    await reader(user, sources=["bot.py"], trials_per_worker=trials_per_worker)
    probe = await user.check_setup(agent="bot")
    assert (probe["ok"], named(probe, READS)) == (True, ["prompts/system.md", "shop/helper.py"])
    run = await user.run(concurrency=trials_per_worker)
    assert named(run, READS) == ["prompts/late.md", "prompts/system.md", "shop/helper.py"]
    assert (counts(run), named(run, WRITES)) == ({"passed": 3}, [])


async def test_reused_trials_repeat_the_warning_until_the_sources_are_whole(user):
    await reader(user, sources=["bot.py"])
    await user.run()
    user.write("prompts/system.md", "Edited")
    for dry_run in (True, False):
        [warning] = (await user.run(reuse=True, dry_run=dry_run))["warnings"]
        assert warning.startswith("The reused trials of bot may be out of date") and "prompts/system.md" in warning

    await user.python_agent(READER, sources=["prompts", "shop/*.py"])
    assert "warnings" not in await user.check_setup(agent="bot")
    for _ in range(2):
        assert "warnings" not in await user.run(reuse=True)


async def test_writes_to_the_project_are_named_and_still_happen(user):
    user.write("state.json", "[]")
    await user.python_agent(WRITER)
    await user.linked(echo_tests(3))
    assert named(await user.check_setup(agent="bot"), WRITES) == ["schedule.jsonl"]
    run = await user.run(concurrency=1)
    # The first trial only read state.json. Once it is written too, it cannot be a source.
    assert (named(run, WRITES), named(run, READS)) == (["schedule.jsonl", "state.json"], [])
    assert (user.root / "schedule.jsonl").read_text() == "{}" * 4

    await user.linked([test | {"workspace": {"files": {"notes.txt": ""}}} for test in echo_tests(3)])
    isolated = await user.run(concurrency=1)
    assert (counts(isolated), named(isolated, WRITES)) == ({"passed": 3}, [])
    assert (user.root / "schedule.jsonl").read_text() == "{}" * 4


async def test_the_probe_sees_what_any_program_writes(user):
    user.write("data/old.txt", "old")
    program = "import sqlite3; sqlite3.connect('data/shop.db').execute('CREATE TABLE orders (id)'); print('q0')"
    await user.save_agent(name="bot", spec={"kind": "command", "command": [sys.executable, "-c", program]})
    assert named(await user.check_setup(agent="bot"), WRITES) == ["data/shop.db"]


async def test_the_warning_is_about_only_the_version_that_left_files_out(user):
    await reader(user, sources=["bot.py"])
    await user.python_agent(READER, sources=["prompts", "shop/*.py"])
    run = await user.run(baseline="bot@1")
    [warning] = run["warnings"]
    assert warning.startswith("The app, as bot@1, reads files") and "today's copies" in warning
    assert warning in (await user.compare_runs(candidate=run["run_id"]))["warnings"]
    reusing = await user.run(reuse=True, dry_run=True)
    assert (reusing["plan"]["reused"], reusing.get("warnings")) == (3, None)


async def test_a_flow_repeats_the_warning_about_its_step(user):
    await reader(user, sources=["bot.py"])
    await user.save_agent(name="flow", spec={"kind": "flow", "steps": [{"name": "answer", "agent": "bot"}]})
    tests = [test["name"] for test in echo_tests(3)]
    [warning] = (await user.run(agent="flow", tests=tests, concurrency=1))["warnings"]
    assert warning.startswith("The app, as bot@1, reads files")
    [repeated] = (await user.run(agent="flow", tests=tests, reuse=True, dry_run=True))["warnings"]
    assert repeated.endswith(warning)


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
async def test_a_database_is_named_as_read_or_as_written(user, journal_mode):
    for name in ("facts.db", "cache.db", ".replies.db"):
        with closing(sqlite3.connect(user.root / name)) as database:
            database.executescript(f"PRAGMA journal_mode = {journal_mode}; CREATE TABLE items (text)")
    await user.python_agent(DATABASES)
    await user.linked(echo_tests(3))
    probe = await user.check_setup(agent="bot")
    assert (named(probe, READS), named(probe, WRITES)) == (["facts.db"], [])
    run = await user.run(concurrency=1)
    assert (counts(run), named(run, READS)) == ({"passed": 3}, ["facts.db"])
    assert named(run, WRITES) == [".replies.db", "cache.db"]


async def test_logs_are_not_named_and_hide_no_other_file(user):
    user.write("logs/old.txt", "old")
    await user.python_agent(LOGGER)
    await user.linked(echo_tests(1))
    for reply in (await user.check_setup(agent="bot"), await user.run()):
        assert (named(reply, READS), named(reply, WRITES)) == ([], ["state.json"])
