"""Workspaces: how they are laid out, versioned, kept apart, verified and removed."""

import os
import signal
import sqlite3
import tempfile
from contextlib import closing, suppress

import pytest
from support import counts, eventually, spawned

from evalwright.core.files.sources import Sources
from evalwright.core.files.workspaces import WorkspaceSpec
from evalwright.host.project import Project
from evalwright.host.resources import Resources
from evalwright.host.workspaces.workspace import open_workspace


@pytest.fixture(autouse=True)
def left_behind(tmp_path, monkeypatch):
    """Gives the test a temporary folder of its own, and lists the workspaces that are in it."""
    (folder := tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return lambda: list(folder.glob("evalwright-*/*"))


def sh(script):
    return ["sh", "-c", script]


def shell_agent(script):
    return {"kind": "command", "command": sh(f'project=$PWD; cd "$EVALWRIGHT_WORKSPACE" || exit 9; {script}')}


def in_workspace(**workspace):
    return {"input": "hi", "workspace": workspace}


def fifty(root):
    teardown = [sh(f"echo >> '{root}/torn-down'")]
    workspace = {"files": {"log": ""}, "database": {"sql": "CREATE TABLE t (a)"}, "teardown": teardown}
    return [
        {
            "name": f"t{n}",
            "input": f"q{n}",
            "workspace": workspace,
            "graders": [{"type": "end_state", "files": [{"path": "log", "text": f"q{n}\n"}, {"path": f"q{n}"}]}],
        }
        for n in range(50)
    ]


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


# Each signs its workspace, reports, and then blocks on a pipe until the test opens the other end.
SIGN_AND_WAIT = """
    me=$(sed 's/.*"input":"\\([^"]*\\)".*/\\1/'); echo $me >> log; : > $me
    echo $PWD >> $project/started; : < $project/gate; ls
"""


async def start_fifty(user, **options):
    os.mkfifo(user.root / "gate")
    await user.save_agent(name="bot", spec=shell_agent(SIGN_AND_WAIT))
    await user.linked(fifty(user.root))
    return (await user.start_run(agent="bot", concurrency=50, **options))["run_id"]


async def test_fifty_trials_at_once_never_see_each_other(user, left_behind):
    run_id = await start_fifty(user)
    await eventually(lambda: len(set(lines(user.root / "started"))) == 50)
    assert len(left_behind()) == 50
    with (user.root / "gate").open("r+b", buffering=0):
        assert counts(await user.get_run(run_id=run_id, wait_s=90)) == {"passed": 50}
    for row in await user.all_rows(run_id, compact=False):
        name = row["test"] if isinstance(row["test"], str) else row["test"]["name"]
        assert row["output"].split() == ["data.db", "log", f"q{name[1:]}"]
    assert not left_behind() and len(lines(user.root / "torn-down")) == 50


async def test_a_cancel_leaves_none_of_fifty_behind(user, left_behind):
    run_id = await start_fifty(user)
    await eventually(lambda: len(lines(user.root / "started")) == 50)
    await user.cancel_run(run_id=run_id)
    assert counts(await user.get_run(run_id=run_id, wait_s=90)) == {"pending": 50}
    assert not left_behind() and len(lines(user.root / "torn-down")) == 50


async def test_a_time_out_leaves_none_of_fifty_behind(user, left_behind):
    run = await user.get_run(run_id=await start_fifty(user, timeout_s=0.5), wait_s=90)
    assert counts(run) == {"failed": 50} and run["results"][0]["reason"].startswith("timeout")
    assert not left_behind() and len(lines(user.root / "torn-down")) == 50


@pytest.mark.slow
async def test_a_killed_server_leaves_none_behind(root, left_behind):
    with suppress(ExceptionGroup):
        async with spawned(root, env={"TMPDIR": os.environ["TMPDIR"]}) as user:
            await user.save_agent(name="bot", spec=shell_agent("echo >> $project/started; sleep 600"))
            await user.linked([{"name": "t", **in_workspace(files={"a": ""})}])
            await user.start_run(agent="bot")
            await eventually(lambda: lines(root / "started") and left_behind())
            os.kill(user.pid, signal.SIGKILL)
    assert lines(root / "started")
    await eventually(lambda: not left_behind())


async def test_a_warm_worker_carries_nothing_to_the_next_trial(user):
    await user.python_agent("""
        import os
        def answer(case):
            seen = [os.getpid(), os.getcwd(), os.environ.get("EVALWRIGHT_WORKSPACE") == case["workspace"]]
            os.chdir(case["workspace"] or "/")
            return repr(seen)
    """)
    await user.linked([{"name": "a", **in_workspace()}, {"name": "b", "input": "x"}, {"name": "c", **in_workspace()}])
    [output] = {row["output"] for row in await user.all_rows((await user.run(concurrency=1))["run_id"], compact=False)}
    assert output.endswith(f"'{user.root}', True]")


async def test_a_tool_gets_the_workspace_only_by_declaring_it_and_never_from_the_model(root):
    (root / "tools.py").write_text("def asks(a, workspace): return workspace\ndef loose(**given): return given\n")
    resources = Resources(Project.at(root), None)
    checkout = await resources.checkout(Sources())
    asks, loose = [await resources.pool(checkout, f"tools:{name}", None, {}) for name in ("asks", "loose")]
    given = {"a": 1, "workspace": "elsewhere"}
    async with open_workspace(WorkspaceSpec(), Sources(), resources) as workspace:
        assert (await asks.call([], 30, given, workspace=workspace, as_tool=True)).value == str(workspace.path)
        assert (await loose.call([], 30, given, workspace=workspace, as_tool=True)).value == {"a": 1}
    assert (await asks.call([], 30, given, as_tool=True)).fault.kind == "setup"
    await resources.aclose()


async def test_a_folder_is_copied_faithfully_and_versioned(user):
    for name in (".dot", "run", "secret/check", ".git/config"):
        user.write(f"fixture/{name}", "old\n")
    fixture = user.root / "fixture"
    (fixture / "run").chmod(0o755)
    (fixture / "empty").mkdir()
    (fixture / "link").symlink_to(fixture / ".dot")
    test = in_workspace(
        folder="fixture",
        project_files={"sub/copy": "fixture/.dot"},
        verify={"command": ["test", "-f", "check"], "folder": "fixture/secret"},
    )
    trial = await user.try_once(shell_agent("LC_ALL=C ls -AF; readlink link; cat sub/copy; echo new > link"), test)
    assert trial["transcript"]["output"].split() == [".dot", "empty/", "link@", "run*", "sub/", ".dot", "old"]
    assert trial["outcome"] == "passed" and (fixture / ".dot").read_text() == "old\n"

    (fixture / "run").chmod(0o644)
    assert (await user.save_tests(tests=[{"name": "only", **test}]))["updated"] == 1
    user.write("fixture/.dot", "edited\n")
    assert (await user.only_trial(await user.run(tests=["only"])))["transcript"]["output"].endswith("edited")
    assert (await user.only_trial(await user.run(tests=["only@1"])))["transcript"]["output"] == trial["transcript"][
        "output"
    ]


async def test_a_database_seed_with_more_sql_and_what_setup_makes_are_no_changes(user):
    with closing(sqlite3.connect(user.root / "seed.db")) as db:
        db.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1);")
    await user.python_agent("""
        import sqlite3
        def answer(case):
            rows = sqlite3.connect(case["workspace"] + "/db/x.db").execute("SELECT a FROM t").fetchall()
            return f"{rows} {open(case['workspace'] + '/made').read()}"
    """)
    database = {"path": "db/x.db", "seed": "seed.db", "sql": "INSERT INTO t VALUES (2)"}
    graders = [{"type": "end_state"}, {"type": "equals", "value": "[(1,), (2,)] yes"}]
    await user.linked(
        [{"name": "t", "graders": graders, **in_workspace(database=database, setup=[sh("echo yes > made")])}]
    )
    assert counts(await user.run(repetitions=2)) == {"passed": 2}


async def test_a_failed_setup_is_an_error_and_is_still_torn_down(user, left_behind):
    test = in_workspace(
        setup=[sh("echo no disk >&2; exit 4")], teardown=[["false"], ["touch", str(user.root / "down")]]
    )
    trial = await user.try_once(shell_agent("touch $project/ran"), test)
    assert trial["outcome"] == "errored" and "exit code 4: no disk" in trial["reason"]
    assert (user.root / "down").exists() and not (user.root / "ran").exists() and not left_behind()


@pytest.mark.parametrize(
    ("script", "outcome", "said"),
    [
        ("test ! -e checks && echo 42 > answer", "passed", ""),
        ("echo 41 > answer", "failed", "not 42"),
        ("mkdir checks; echo 'exit 0' > checks/run; chmod 555 checks", "failed", "not 42"),
        ("ln -s $project/outside checks; echo 42 > answer", "passed", ""),
        ("mkdir checks; ln -s $project/outside/run checks/run; echo 42 > answer", "passed", ""),
        ("rm -r $PWD; ln -s $project/outside $PWD", "failed", "not 42"),
    ],
)
async def test_verify_runs_files_that_the_agent_cannot_see_or_divert(user, left_behind, script, outcome, said):
    user.write("outside/run", "untouched")
    check = '#!/bin/sh\ntest "$(cat answer)" = 42 || { echo not 42; exit 1; }'
    verify = {"command": ["checks/run"], "files": {"checks/run": check}}
    trial = await user.try_once(shell_agent(script), in_workspace(verify=verify))
    assert trial["outcome"] == outcome and said in trial.get("reason", "")
    assert "not 42" not in str(trial["end_state"].get("files"))
    assert [path.read_text() for path in (user.root / "outside").iterdir()] == ["untouched"] and not left_behind()


async def test_a_verify_command_that_hangs_fails(user):
    trial = await user.try_once(shell_agent(":"), in_workspace(verify={"command": ["sleep", "600"], "timeout_s": 0.1}))
    assert trial["outcome"] == "failed" and "no end within 0.1 s" in trial["reason"]


async def test_a_tree_too_deep_to_read_is_no_pass_and_is_removed(user, left_behind):
    await user.python_agent("""
        import os
        def answer(case):
            os.chdir(case["workspace"])
            for _ in range(1100):
                os.mkdir("deep"); os.chdir("deep")
            return "done"
    """)
    await user.linked([{"name": "t", "graders": [{"type": "end_state", "ignore_paths": ["deep"]}], **in_workspace()}])
    assert counts(await user.run()) == {"errored": 1} and not left_behind()


async def test_bad_workspaces_are_refused_when_saved(user, tmp_path):
    user.write("leaky/.env", "KEY=1")
    user.write("tests/a", "")
    (user.root / "linked").mkdir()
    (user.root / "linked/out").symlink_to(tmp_path)
    for workspace, wanted in [
        ({"files": {"../x": ""}}, "without '..'"),
        ({"files": {"a": "", "a/b": ""}}, "both a file and a folder"),
        ({"folder": "nowhere"}, "no file or folder nowhere"),
        ({"folder": "leaky"}, "may hold secrets"),
        ({"folder": "linked"}, "leads out"),
        ({"project_files": {"x": "linked/out"}}, "outside the project root"),
        ({"project_files": {"x": ".evalwright/evalwright.db"}}, "part of the store"),
        ({"folder": "tests", "verify": {"command": ["true"], "folder": "tests"}}, "hidden from the agent"),
        ({"database": {"seed": "none.sql"}}, "no file"),
        ({"setup": [[]]}, "a program and its arguments"),
        ({"sandbox": {"netwrk": True}}, "Did you mean 'network'"),
    ]:
        assert wanted in await user.refused("save_tests", tests=[{"name": "t", **in_workspace(**workspace)}])


async def test_what_could_not_be_set_up_is_refused_before_the_run(user):
    await user.python_agent()
    for workspace, wanted in [
        ({"database": {"sql": "CREATE TABEL t (a)"}}, 'database.sql: near "TABEL"'),
        ({"database": {"sql": f"ATTACH '{user.root}/other.db' AS other"}}, "other files"),
        ({"verify": {"command": ["pytest -q"]}}, "an item of its own"),
    ]:
        await user.save_tests(tests=[{"name": "t", **in_workspace(**workspace)}])
        assert wanted in await user.refused("start_run", agent="bot", tests=["t"])
    assert not (await user.list_runs())["total"] and not (user.root / "other.db").exists()
