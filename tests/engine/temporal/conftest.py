"""A real Temporal server, and workers that each have a folder and an environment of their own."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import uuid

import pytest
from mcp import Client
from support import User, eventually

from evalwright.engine.lab import open_lab
from evalwright.engine.temporal.options import TemporalOptions, Timeouts, read_cluster
from evalwright.host.project import Project
from evalwright.server.mcp_server import build_server


@pytest.fixture(scope="module")
def address():
    if not shutil.which("temporal"):
        pytest.skip("install the Temporal CLI on PATH; `make test-slow` does, if it finds micromamba")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    command += ["--dynamic-config-value", "matching.enableFairness=true"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            assert any(str(port) in line for line in process.stdout)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


class Fleet:
    def __init__(self, address, root):
        self.address, self.root, self.workers = address, root, []
        self.flags = ["--temporal-address", address, "--temporal-task-queue", uuid.uuid4().hex]

    def serve_flags(self, wait_s=60):
        return ["--executor", "temporal", *self.flags, "--temporal-wait-s", str(wait_s), "--temporal-silence-s", "6"]

    @contextlib.asynccontextmanager
    async def serving(self, wait_s=60):
        options = TemporalOptions(read_cluster(self.address, task_queue=self.flags[3]), Timeouts(wait_s, silence_s=6))
        async with open_lab(Project.at(self.root), temporal=options) as lab, Client(build_server(lab)) as client:
            yield User(client, self.root)

    async def hire(self, *flags, files=None, env=None, copies=1):
        """Workers with a copy of the project's Python files as they are now, and then `files`."""
        for _ in range(copies):
            (folder := self.root.with_name(f"worker-{len(self.workers)}")).mkdir()
            for name, text in (
                {path.name: path.read_text() for path in self.root.glob("*.py")} | (files or {})
            ).items():
                (folder / name).write_text(text)
            command = [sys.executable, "-m", "evalwright", "worker", *self.flags, *flags]
            with (log := folder.with_suffix(".log")).open("w") as stderr:
                worker = subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), stderr=stderr)
            worker.folder, worker.log = folder, log
            self.workers.append(worker)
        await eventually(lambda: all("working on" in worker.log.read_text() for worker in self.workers))
        return worker

    async def workflows(self, status=None):
        from temporalio.client import Client as Temporal

        client = await Temporal.connect(self.address)
        listed = client.list_workflows(f"ExecutionStatus = '{status}'" if status else None)
        return [client.get_workflow_handle(item.id) async for item in listed if self.flags[3] in item.task_queue]


@pytest.fixture
def fleet(address, root):
    yield (fleet := Fleet(address, root))
    for worker in fleet.workers:
        worker.kill()
        worker.wait()
        assert not list(worker.folder.rglob("*.db")) and "Traceback" not in worker.log.read_text()
