"""The real Harbor, with folders in place of containers."""

import shutil

import pytest
from support import REPO
from support.processes.warm_commands import warm_command

# A package's scripts run `python -I -m zipfile ...` to unpack its code, and then `python -I CODE WORDS`.
WARM_PYTHON = """#!/bin/sh
[ "$2" = -m ] && exit
shift 2
exec %s "$@"
"""


@pytest.fixture
def warm_python(tmp_path):
    """A stand-in for a package's Python, which would otherwise import all the graders twice in each trial."""
    script = tmp_path / "warm-python"
    with warm_command("evalwright.engine.exports.harbor_verifier") as command:
        script.write_text(WARM_PYTHON % command)
        script.chmod(0o755)
        yield str(script)


@pytest.fixture
def harbor(root, warm_python, monkeypatch):
    """A backend whose agent runs the first line of its instruction as a shell command."""
    built = sorted(REPO.glob(".tools/harbor-*/.ready"))
    if not built:
        pytest.skip("needs Harbor, which `make test-slow` installs if it finds Python 3.12 or newer")
    shutil.copy(REPO / "tests/support/programs/harbor_job.py", root)
    monkeypatch.setenv("EVALWRIGHT_PYTHON", warm_python)
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    program = built[-1].with_name("bin") / "harbor"
    return {"kind": "harbor", "agent": "harbor_job:Shell", "environment": "harbor_job:Folders", "program": str(program)}
