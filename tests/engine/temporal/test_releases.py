"""A worker and a server of different releases, of which one is the real release 0.1.0."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from support import User, counts, echo_tests

from evalwright.engine.temporal.messages import RELEASE

pytestmark = pytest.mark.slow

RELEASED_COMMIT = "eae1d10"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The environment in which `python -m evalwright` is the release."""
    command = ["git", "archive", RELEASED_COMMIT, "evalwright"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True)
    if archive.returncode:
        pytest.skip("it needs a clone with the release's commit")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder)}


async def stop_reason(user, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(2))
    run = await user.run()
    assert (run["status"], counts(run), server.requests) == ("failed", {"pending": 2}, [])
    return run["stop_reason"]


async def test_a_released_worker_refuses_a_new_server(fleet, server, released):
    await fleet.hire(env=released)
    async with fleet.serving(wait_s=3) as user:
        assert f"it has Evalwright 0.1.0, and the server has {RELEASE}" in await stop_reason(user, server)


async def test_a_new_worker_refuses_a_released_server(fleet, server, released):
    await fleet.hire()
    words = ["-m", "evalwright", "serve", *fleet.serve_flags(wait_s=3)]
    old_server = StdioServerParameters(command=sys.executable, args=words, cwd=fleet.root, env=os.environ | released)
    async with Client(old_server) as client:
        reason = await stop_reason(User(client, fleet.root), server)
    assert f"it has Evalwright {RELEASE}, and the server has 0.1.0" in reason
