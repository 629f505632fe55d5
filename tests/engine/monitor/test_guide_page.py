"""The guide's page on production traffic, run in one shell, against the output that it shows."""

import os
import re
import signal
import subprocess
import sysconfig
from contextlib import suppress

import pytest
from support import REPO

BLOCK = re.compile(r"(?:as `([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


@pytest.mark.slow
def test_the_page_prints_what_it_shows(root):
    blocks = {"sh": "", "text": ""}
    for file, language, text in BLOCK.findall((REPO / "docs/guide/production-traffic.md").read_text()):
        if file:
            (root / file).write_text(text)
        else:
            blocks[language] += text
    env = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    options = {"cwd": root, "env": env, "text": True, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["bash", "-ec", blocks["sh"]], **options) as shell:
        try:
            printed, _ = shell.communicate(timeout=240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, printed

    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in blocks["text"].splitlines():
        pattern = ".*".join(re.escape(part.strip()) for part in " ".join(line.split()).split("..."))
        assert any(re.fullmatch(pattern, actual) for actual in lines), f"{line!r} is not in:\n{printed}"
