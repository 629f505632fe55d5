"""What is done to a window while it is open: backups, copies, corrections and edits of its rule."""

import sqlite3
import time
from contextlib import closing

import pytest
from support.live_traffic import call, export_of, span
from support.processes.command_line import cli

from evalwright.core.monitors import MonitorRule
from evalwright.engine.monitor.intake import Intake
from evalwright.host.secrets import Masker
from evalwright.storage.monitor.spool_migrations import MIGRATIONS

pytestmark = pytest.mark.slow

GATES = [{"name": "live", "min_pass_rate": 0.5}]
TOOL_CALL = {"type": "tool_call", "id": "c1", "name": "find_order", "arguments": {}}


async def test_a_restored_backup_loses_no_trace_of_an_open_window(monitor, user, root):
    monitor.configure(gates=GATES, gate="live")
    await monitor.start()
    monitor.send(call(1))
    await monitor.reaches(passed=1)
    assert cli(root, "backup", "backup.db").returncode == 0
    monitor.send(call(2, "no"), call(3, "no"))
    await monitor.reaches(passed=1, failed=2)
    monitor.stop()
    assert cli(root, "restore", "backup.db").returncode == 0
    [window] = monitor.drain(code=1)
    assert window["counts"] == {"passed": 1, "failed": 2}

    # The spool has now finished with the window, so nothing can complete this copy of it.
    assert cli(root, "restore", "backup.db").returncode == 0
    assert monitor.drain(code=3) == []
    gate = await user.check_gate(run_id=window["run_id"], policy="live")
    assert gate["verdict"] == "insufficient_evidence"
    assert "will get no more" in gate["warnings"][0]


async def test_a_copy_of_an_open_window_passes_no_gate_and_is_not_pooled_with_it(monitor, user, root):
    monitor.configure(gates=GATES, gate="live", arm="arm")
    await monitor.start()
    monitor.send(span(1), call(1, "ok", {"arm": "a"}, number=2, parent=1), call(2, "ok", {"arm": "b"}))
    await monitor.reaches(passed=2)
    monitor.stop()
    window = (await user.get_run(run_id="latest"))["run_id"]
    await user.export(run_id=window, format="jsonl", path="window.jsonl")
    imported = await user.import_run(path="window.jsonl", agent="bot", wait_s=30)
    rescored = await user.rescore(run_id=window, wait_s=30)
    await monitor.start()
    monitor.send(call(1, "no", number=3, parent=1))
    monitor.drain(code=1)

    for copy in (imported, rescored):
        gate = await user.check_gate(run_id=f"{copy['run_id']}/a", policy="live")
        assert gate["verdict"] == "insufficient_evidence"
        assert "will get no more" in gate["warnings"][0]
    pooled = await user.compare_runs(baseline=f"{window}../a", candidate=f"{window}../b", paired=False)
    assert pooled["baseline"]["pass_rate"] == 0
    trend = await user.list_runs(trend=True, agent="bot", type="import")
    assert {point["run_id"].partition("/")[0] for point in trend["items"]} == {window}


async def test_a_rescore_keeps_the_warnings_of_what_its_window_left_out(monitor, user):
    monitor.configure(arm="arm")
    await monitor.start()
    crash = span(3, status={"code": 2, "message": "out of memory"})
    monitor.send(call(1, "ok", {"arm": "a"}), call(2, "ok", {"arm": "b"}), crash)
    [window] = monitor.drain()
    run = (await user.rescore(run_id=window["run_id"], wait_s=30))["run_id"]
    compared = await user.compare_runs(baseline=f"{run}/a", candidate=f"{run}/b", paired=False)
    assert "1 trace that ended in an error" in compared["warnings"][0]


async def test_a_window_names_the_corrected_trials_that_changed_and_uses_no_id_twice(monitor, user):
    monitor.configure()
    at_s = time.time()
    await monitor.start()
    monitor.send(call(1), span(2), call(2, "no", number=2, parent=1))
    await monitor.reaches(passed=1, failed=1)
    monitor.send(call(3, at_s=at_s))
    await monitor.reaches(passed=2, failed=1)
    rows = await user.all_rows("latest")
    label = {"verdict": "fail", "by": "ana", "source": "human"}
    await user.correct(corrections=[label | {"trial_id": row["trial_id"]} for row in rows])
    [revised] = [row["trial_id"] for row in rows if row["outcome"] == "failed"]
    removed = max(row["trial_id"] for row in rows)

    monitor.send(call(2, number=3, parent=1), call(3, TOOL_CALL, at_s=at_s))
    await monitor.reaches(passed=2)
    monitor.send(call(4))
    [window] = monitor.drain()
    assert f"2 trials that had corrections: {revised}, {removed}." in window["warnings"][-1]
    assert removed not in {row["trial_id"] for row in await user.all_rows("latest")}


async def test_an_edit_of_the_rule_ends_its_window_so_that_no_run_mixes_the_two(monitor, user):
    monitor.configure(outcomes={"bought": {"default": False}})
    await monitor.start()
    monitor.send(call(1))
    await monitor.reaches(passed=1)
    monitor.stop()
    # This edit changes no trial.
    monitor.configure(outcomes={"bought": {"default": False}}, concurrency=2)
    await monitor.start()
    monitor.send(span(2), call(2, "no", number=2, parent=1))
    await monitor.reaches(passed=1, failed=1)
    monitor.stop()

    says_no = {"type": "contains", "value": "no"}
    monitor.configure(agent="other", graders=[says_no], outcomes={"bought": {"default": True}})
    await monitor.start()
    monitor.send(call(2, number=3, parent=1), call(3, "no"))
    before, after = monitor.drain()
    assert (before["agent"], before["counts"]) == ("bot", {"passed": 2})
    assert "because its rule was edited" in before["warnings"][0]
    assert (after["agent"], after["counts"], after["start"]) == ("other", {"passed": 1}, before["end"])
    for window, mean in ((before, 0), (after, 1)):
        scores = (await user.get_run(run_id=window["run_id"]))["summary"]["scores"]
        assert scores["imported_scores.bought"]["mean"] == mean


async def test_trends_and_comparisons_warn_of_windows_with_different_graders(monitor, user):
    windows = []
    for number, wanted in enumerate(["ok", "ok", "fine"]):
        monitor.configure(graders=[{"type": "contains", "value": wanted}])
        await monitor.start()
        monitor.send(call(number))
        windows.append(monitor.drain()[0]["run_id"])
    [warning] = (await user.list_runs(trend=True))["warnings"]
    assert warning.startswith(f"The graders changed at {windows[2]},")
    for candidate, is_warned in ((windows[1], False), (windows[2], True)):
        compared = await user.compare_runs(baseline=windows[0], candidate=candidate, paired=False)
        assert any("not all graded alike" in warning for warning in compared["warnings"]) == is_warned


def test_a_spool_of_the_first_format_keeps_its_traces(monitor, root):
    monitor.configure()
    intake = Intake([MonitorRule(name="shop", agent="bot")], Masker())
    in_window, waiting = intake.parts(export_of(call(1), call(2, "no")), time.time())
    (root / ".evalwright").mkdir(exist_ok=True)
    with closing(sqlite3.connect(root / ".evalwright/evalwright.db-spool")) as spool, spool:
        spool.executescript(f"{MIGRATIONS[0]} PRAGMA application_id = 0x45565753; PRAGMA user_version = 1;")
        spool.execute("INSERT INTO windows VALUES (1, 'shop', 'window-1', 0, 300, 0, 0, 0)")
        for number, (window_id, part) in enumerate([(1, in_window), (0, waiting)], start=1):
            row = (number, window_id, part.key, part.due_at)
            spool.execute("INSERT INTO traces VALUES (?, 'shop', ?, ?, 2, ?, 0)", row)
            spool.execute("INSERT INTO parts VALUES (?, ?, ?, ?)", (number, number, part.hash, part.body))
    assert [window["counts"] for window in monitor.drain()] == [{"passed": 1}, {"failed": 1}]
