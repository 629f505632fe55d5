"""Noticing edits to a version's sources, and sharing stored files among trials."""

import os
import subprocess
import tracemalloc

import pytest
from support import counts, echo_tests

pytestmark = pytest.mark.slow

GIT = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
CHANGES = """
    import os, pathlib, subprocess, time
    prompt = pathlib.Path("prompts/main.txt")
    def checkout():
        subprocess.run("git checkout -q other && git checkout -q -", shell=True, check=True)
    def edit():
        text = prompt.read_text()
        prompt.write_text("other")
        time.sleep(1)
        prompt.write_text(text)
    def touch():
        os.utime(prompt)
    def answer(case):
        if case["input"] == "q1" and not os.path.exists("resumed"):
            CHANGE()
        return case["input"]
"""


@pytest.mark.parametrize(
    ("change", "files", "wanted"),
    [
        ("checkout", 0, ("interrupted", {"passed": 1, "pending": 2})),
        ("checkout", 100, ("interrupted", {"passed": 1, "pending": 2})),
        ("edit", 0, ("interrupted", {"passed": 1, "pending": 2})),
        ("touch", 100, ("completed", {"passed": 3})),
    ],
)
async def test_an_edit_that_is_undone_within_a_trial_interrupts_the_run(change, files, wanted, user):
    def git(*words):
        subprocess.run([*GIT, *words], cwd=user.root, check=True, capture_output=True)

    for number in range(files):
        user.write(f"prompts/{number}.txt", "more")
    git("init")
    for branch in ("other", "today"):
        git("checkout", "-b", branch)
        user.write("prompts/main.txt", branch)
        git("add", "prompts")
        git("commit", "-m", branch)
    await user.python_agent(CHANGES.replace("CHANGE", change), sources=["prompts"])
    await user.linked(echo_tests(3))

    run = await user.run(concurrency=1)
    assert (run["status"], counts(run)) == wanted
    if run["status"] == "interrupted":
        assert "prompts/main.txt" in run["stop_reason"]
        user.write("resumed", "")
        assert counts(await user.resume_run(run_id=run["run_id"], wait_s=60)) == {"passed": 3}


@pytest.mark.parametrize("fields", [{"workspace": {"folder": "data"}}, {"attachments": ["data/big.pdf"]}])
async def test_trials_at_once_share_one_copy_of_their_files(fields, user):
    size, trials = 8 * 2**20, 8
    (user.root / user.write("data/big.pdf", "")).write_bytes(b"%PDF-1.4\n" + os.urandom(size))
    # Each trial waits for all the others.
    script = f"touch here.$$; until [ $(ls here.* | wc -l) -eq {trials} ]; do sleep 0.05; done"
    await user.save_agent(name="bot", spec={"kind": "command", "command": ["sh", "-c", script]})
    await user.linked([{"name": "big", "input": "Read it.", **fields}])

    tracemalloc.start()
    try:
        run = await user.run(repetitions=trials, concurrency=trials)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert counts(run) == {"ungraded": trials}
    assert size < peak < 3 * size
