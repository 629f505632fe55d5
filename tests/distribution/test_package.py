"""The package, installed outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from support import REPO

pytestmark = pytest.mark.slow


def run(*command, cwd, exit_code=0):
    env = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "PYTHONPATH")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout


SCRIPT = """
from typing import assert_type

import evalwright


async def verdict(run_id: str) -> str:
    async with evalwright.connect() as lab:
        gate = await lab.check_gate(run_id, {"min_pass_rate": 0.9})
    return gate.verdict


def misuse(lab: evalwright.SyncLab) -> None:
    # Strict mypy reports an ignore that is not needed, so each of these must be an error.
    lab.start_run(agnet="app")  # type: ignore[call-overload]
    lab.get_run("latest").sumary  # type: ignore[attr-defined]
    lab.list_runs(limit="5")  # type: ignore[arg-type]
    evalwright.conect()  # type: ignore[attr-defined]


with evalwright.connect_sync() as lab:
    lab.load_config()
    run = lab.start_run(agent="app", wait_s=600)
    assert_type(run.summary.pass_rate, float | None)
    print(run.summary.pass_rate, [trial.passed for trial in lab.trials(run.run_id)])
"""
CONFIG = """
agents:
  - {name: app, kind: python, target: "app.py:answer"}
suites:
  - name: main
    tests:
      - {name: short, input: Two words, graders: [{type: max_words, limit: 2}]}
      - {name: long, input: Rather more words, graders: [{type: max_words, limit: 2}]}
links: {app: [main]}
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_the_api_pytest_and_a_plugin_work_from_an_installed_copy(source, tmp_path):
    if not shutil.which("uv"):
        pytest.skip("needs uv on PATH, as `make test-slow` provides")
    if source == "wheel":
        run("uv", "build", "--out-dir", tmp_path / "dist", cwd=REPO)
        [package] = (tmp_path / "dist").glob("*.whl")
    else:
        run("git", "clone", "--quiet", REPO, "clone", cwd=tmp_path)
        package = f"git+file://{tmp_path}/clone"
    run("uv", "venv", "--python", sys.executable, "env", cwd=tmp_path)
    plugin = shutil.copytree(REPO / "examples/plugin", tmp_path / "plugin")
    run("uv", "pip", "install", "--python", "env/bin/python", package, plugin, "mypy", "pytest", cwd=tmp_path)
    programs = tmp_path / "env/bin"
    project = tmp_path / "project"
    project.mkdir()
    (project / "app.py").write_text("def answer(case):\n    return case['input']\n")
    (project / "evalwright.yaml").write_text(CONFIG)
    (project / "script.py").write_text(SCRIPT)

    assert "passed, 0 failed" in run(programs / "evalwright", "demo", cwd=tmp_path)
    assert "no issues" in run(programs / "mypy", "--strict", "script.py", cwd=project)
    assert run(programs / "python", "script.py", cwd=project) == "0.5 [True, False]\n"
    assert "1 failed, 1 passed" in run(programs / "pytest", "--evalwright", cwd=project, exit_code=1)
