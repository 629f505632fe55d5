"""A store that a release wrote still opens, reads the same, and can be worked on."""

import contextlib
import json
import shutil
import sqlite3

import pytest
from support import counts

from . import stores

# The suite "main" asks q0 to q7. The unfinished runs did the first three.
LEFT_TO_ASK = ["q3", "q4", "q5", "q6", "q7"]
WHOLE_RUN = {"passed": 7, "failed": 1}
# Runs that started after the failure was corrected apply that correction.
CORRECTED_RUN = {"passed": 8}
ANY_CALL = None
# What a release got wrong, by tool and arguments: each as it was, and as it is now.
MENDED = {
    # Messages for people, which are now in plainer words.
    ANY_CALL: {
        "are not counted; rescore applies them.": "are not counted here. Call rescore to apply them.",
        "Both sides share the transcripts of 8 trials, reused or rescored. These cannot show a change in the agent, "
        "and they hide its noise.": (
            "The baseline and the candidate have the same transcripts in 8 trials, because those were reused or "
            "rescored. Such trials cannot show a change in the agent, or how much its answers vary."
        ),
        "Both sides have the same spec": "The baseline and the candidate have the same spec",
        "With under 20 independent tests the ANOVA's p is rough; trust the contrasts.": (
            "There are fewer than 20 independent tests, so the ANOVA's p-value is only approximate. "
            "Rely on the contrasts, which compare the variants in pairs."
        ),
        "Stopping early tends to overstate delta. The interval and p allow": (
            "A run that stops early tends to overstate the difference (delta). The interval and the p-value allow"
        ),
        "A baseline is ranked only if it is listed in": "The ranking leaves out baselines. To include one, list it in",
        "so its interval decides": "so the verdict is based on the confidence interval and not on the value alone",
        "the trials without a verdict could decide it either way": (
            "some trials have no verdict, and the check could pass or fail depending on them"
        ),
    },
    # The gain of one test in eight is a correction that only the candidate has, so the interval is that much wider.
    ("compare_runs", '{"baseline": "r_nzcrhr", "candidate": "r_6b99xy"}'): {"-0.239959": "-0.364959", "-24.0": "-36.5"},
    # The run has spent its budget, so the call that was named would have been refused.
    ("check_gate", '{"run_id": "r_2ntuwq", "policy": {"min_pass_rate": 0.5}}'): {
        "retry_errors=false": "max_cost_usd=0.05"
    },
}


@pytest.fixture(params=stores.RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def root(root, release):
    stores.unpack(release, root)
    return root


@pytest.fixture
def runs(release):
    return json.loads((release / "runs.json").read_text())


def differences(old, new, path):
    """Where a reply departs from the released one. It may have more fields, warnings and next calls."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from differences(value, new[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is gone"
    elif isinstance(old, list) and path.endswith((".warnings", ".next")):
        yield from (f"{path} lost {item!r}" for item in old if item not in new)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, value in enumerate(old):
            yield from differences(value, new[index], f"{path}[{index}]")
    elif new != (pytest.approx(old) if isinstance(old, float) else old):
        yield f"{path} was {old!r} and is {new!r}"


def mended(call):
    """The released reply, with what has since been put right."""
    text = json.dumps(call["reply"])
    for old, new in MENDED.get((call["tool"], json.dumps(call["arguments"])), {}).items():
        assert old in text
        text = text.replace(old, new)
    for old, new in MENDED[ANY_CALL].items():
        text = text.replace(old, new)
    return json.loads(text)


async def assert_same_replies(user, calls):
    assert calls
    found = []
    for call in calls:
        reply = await stores.ask(user, call["tool"], call["arguments"])
        found += differences(mended(call), reply, f"{call['tool']}({call['arguments']})")
    assert not found, "\n".join(found)


async def test_the_store_opens_whole(user, runs):
    listed = await user.list_runs()

    assert {run["name"]: run["run_id"] for run in listed["items"]} == runs
    with contextlib.closing(sqlite3.connect(user.root / stores.STORE)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("PRAGMA foreign_key_check").fetchall() == []


async def test_reading_gives_the_released_replies(user, release):
    await assert_same_replies(user, stores.read_calls(release / "reads.jsonl.gz"))


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("budget", {"max_cost_usd": 1}, WHOLE_RUN),
        ("interrupted", {}, CORRECTED_RUN),
        ("cancelled", {}, CORRECTED_RUN),
    ],
    ids=["budget", "interrupted", "cancelled"],
)
async def test_an_unfinished_run_resumes_with_its_pending_trials(user, runs, name, options, expected):
    assert counts(await user.get_run(run_id=runs[name])) == {"passed": 3, "pending": 5}

    run = await user.resume_run(run_id=runs[name], wait_s=60, **options)

    assert run["status"] == "completed"
    assert counts(run) == expected
    assert run["summary"]["cost_usd"] == pytest.approx(0.08)
    assert sorted((user.root / "calls.log").read_text().split()) == LEFT_TO_ASK


async def test_saving_the_same_specs_changes_nothing(user, release):
    for call in stores.read_calls(release / "saves.jsonl.gz"):
        reply = await stores.ask(user, call["tool"], call["arguments"])

        if call["tool"] == "save_tests":
            assert reply["unchanged"] == len(call["arguments"]["tests"]), call
        else:
            assert (reply["changed"], reply["version"]) == (False, call["reply"]["version"]), call

    reads = stores.read_calls(release / "reads.jsonl.gz")
    await assert_same_replies(user, [call for call in reads if call["tool"] == "describe"])


async def test_a_new_run_reuses_the_released_transcripts(user, runs):
    run = await user.run(reuse=True, corrections="none", baseline=runs["second"])

    assert counts(run) == WHOLE_RUN
    assert not (user.root / "calls.log").exists()
    compared = await user.compare_runs(candidate=run["run_id"])
    assert (compared["paired_tests"], compared["delta"]) == (8, 0)


async def test_the_export_imports_again(user, release):
    shutil.copy(release / "export.jsonl", user.root)

    run = await user.import_run(path="export.jsonl", agent="restored", wait_s=60)

    # An export leaves out the two held-out tests.
    assert counts(run) == {"passed": 5, "failed": 1}
    rows = (await user.get_run(run_id=run["run_id"], compact=False))["results"]
    assert sorted(row["output"] for row in rows) == ["q0", "q1", "q2", "q3", "q4", "q5"]


async def test_it_gives_another_project_a_baseline_without_being_migrated(user, release, runs, tmp_path):
    stores.unpack(release, tmp_path / "other")
    store = tmp_path / "other" / stores.STORE
    before = store.read_bytes()
    run = await user.rescore(run_id=runs["first"], baseline=f"store:../other#{runs['first']}", wait_s=60)
    assert counts(run["baseline"]) == {"passed": 2, "failed": 6}
    assert (await user.compare_runs(candidate=run["run_id"]))["paired_tests"] == 8
    assert (store.read_bytes(), list(store.parent.iterdir())) == (before, [store])
