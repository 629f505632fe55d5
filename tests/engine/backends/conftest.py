"""The real Harbor, with folders in place of containers."""

import shutil
import sys

import pytest
from support import REPO


@pytest.fixture
def harbor(root, monkeypatch):
    """A backend whose agent runs the first line of its instruction as a shell command."""
    built = sorted(REPO.glob(".tools/harbor-*/.ready"))
    if not built:
        pytest.skip("needs Harbor, which `make test-slow` installs if it finds Python 3.12 or newer")
    shutil.copy(REPO / "tests/support/programs/harbor_job.py", root)
    monkeypatch.setenv("EVALWRIGHT_PYTHON", sys.executable)
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    program = built[-1].with_name("bin") / "harbor"
    return {"kind": "harbor", "agent": "harbor_job:Shell", "environment": "harbor_job:Folders", "program": str(program)}
