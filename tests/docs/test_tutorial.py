"""The tutorial's commands, run in one shell, against the output that the page shows."""

import os
import re
import subprocess
import sysconfig

import pytest
from support import REPO, cli

BLOCKS = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
RUN_ID = re.compile(r"^run id: r_(\w+)$", re.MULTILINE)
END = "--- end of block ---\n"


def assert_shown(shown, printed):
    """Each line of the page is a whole line of the output, in order. `...` stands for anything."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in shown.splitlines():
        pattern = ".*".join(re.escape(part.strip()) for part in " ".join(line.split()).split("..."))
        assert any(re.fullmatch(pattern, actual) for actual in lines), f"{line!r} is not in:\n{printed}"


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(root):
    page = (REPO / "docs/guide/first-eval.md").read_text()
    blocks = BLOCKS.findall(page)
    assert sum(bool(text) for block in blocks for text in block) == page.count("```") / 2
    env = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    ids = {}

    def ours(text):
        return re.sub(r"(?<=\b[rt]_)[a-z\d]{6}", lambda match: ids[match[0]], text)

    with subprocess.Popen(["sh"], cwd=root, env=env, text=True, **pipes) as shell:
        for commands, shown in blocks:
            print(f"{ours(commands)}echo {END}", file=shell.stdin, flush=True)
            printed = ""
            while (line := shell.stdout.readline()) not in (END, ""):
                printed += line
            ids.update(zip(RUN_ID.findall(shown), RUN_ID.findall(printed), strict=False))
            assert "evalwright:" not in printed
            assert_shown(ours(shown), printed)
    assert "two-chairs" in (root / "refunds/report.html").read_text()


def test_a_copy_never_replaces_files(root):
    (root / "refund_agent.py").write_text("mine")
    done = cli(root, "demo", "--copy", ".")
    assert (done.returncode, "exists already" in done.stderr) == (2, True)
    assert [path.read_text() for path in root.iterdir()] == ["mine"]
