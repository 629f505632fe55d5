"""A real EvalHub server in local mode on loopback, with Evalwright's adapter registered as a provider."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
import yaml

from support.paths import REPO
from support.processes.warm_commands import warm_command
from support.servers.scripted_server import LoopbackServer, Raw, ReplyHandler, Request

PROGRAM = REPO / ".tools/evalhub-1.0.2/bin/eval-hub"
ADAPTER = f"exec {shlex.quote(sys.executable)} -m evalwright evalhub-adapter"
"""The adapter in a new interpreter. By default a job gets a warm fork, which is not in its process group."""
_JOB_FOLDERS = Path("/tmp/evalhub-jobs")
_START_S = 30


class EvalHub:
    """The server's address, and the calls with which a test sets it up and looks at its jobs."""

    def __init__(self, port, pid, adapter):
        self.url = f"http://127.0.0.1:{port}"
        self.pid = pid
        self.adapter = adapter
        self.api = httpx.Client(base_url=f"{self.url}/api/v1/evaluations", trust_env=False, timeout=60)

    def backend(self, **options):
        return {"kind": "evalhub", "url": self.url, "poll_interval_s": 0.1, **options}

    def register(self, command=None, **env):
        """Add a provider whose jobs have these variables, and return its id."""
        variables = [{"name": name, "value": value} for name, value in env.items()]
        runtime = {"command": command or self.adapter, "env": variables}
        benchmark = {"id": "suite", "name": "Suite"}
        provider = {"name": "other", "title": "Other", "benchmarks": [benchmark], "runtime": {"local": runtime}}
        return self.api.post("/providers", json=provider).raise_for_status().json()["resource"]["id"]

    def jobs(self, run_id=""):
        """A run's jobs, oldest first."""
        listed = self.api.get("/jobs", params={"limit": 100}).raise_for_status().json()["items"] or []
        found = [job for job in listed if job["name"].startswith(f"evalwright-{run_id}")]
        return sorted(found, key=_submitted_at)

    def metrics(self, run_id):
        """Those of a run's latest job."""
        return self.jobs(run_id)[-1]["results"]["benchmarks"][0]["metrics"]


def _submitted_at(job):
    """EvalHub's own time is in whole seconds, so the time of the job's folder breaks a tie."""
    resource = job["resource"]
    try:
        return resource["created_at"], (_JOB_FOLDERS / resource["id"]).stat().st_mtime
    except FileNotFoundError:
        return resource["created_at"], 0


@contextlib.contextmanager
def running_evalhub(folder, **service):
    """Start a server that has the provider of deploy/evalhub. `service` adds to its settings."""
    if not PROGRAM.exists():
        pytest.skip("EvalHub is not installed. `make test-slow` installs it.")
    with warm_command() as command, _running(folder, f"exec {command} evalhub-adapter", service) as hub:
        yield hub


@contextlib.contextmanager
def _running(folder, adapter, service):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    config = {
        "service": {"host": "127.0.0.1", "port": port, "termination_file": str(folder / "ended"), **service},
        "database": {"driver": "sqlite", "url": "file::eval_hub:?mode=memory&cache=shared"},
        # With Prometheus it would listen on every address.
        "prometheus": {"enabled": False},
        "otel": {"enabled": False},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    provider = yaml.safe_load((REPO / "deploy/evalhub/provider.yaml").read_text())
    provider["runtime"]["local"]["command"] = adapter
    (folder / "providers").mkdir()
    (folder / "providers/evalwright.yaml").write_text(yaml.safe_dump(provider))

    # Jobs inherit this, so they have none of the tests' own keys.
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "VIRTUAL_ENV": sys.prefix}
    env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    command = [PROGRAM, "-local", "-configdir", folder]
    log = folder / "log"
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, env=env, stdout=file, stderr=file) as server:
        hub = EvalHub(port, server.pid, adapter)
        try:
            deadline = time.monotonic() + _START_S
            while not _is_listening(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield hub
            for job in hub.jobs():
                hub.api.delete(f"/jobs/{job['resource']['id']}")
                shutil.rmtree(_JOB_FOLDERS / job["resource"]["id"], ignore_errors=True)
        finally:
            hub.api.close()
            server.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Proxy(LoopbackServer):
    """Stands in front of EvalHub, as a cluster's ingress does.

    `script(request, forward)` gives each reply, and `forward()` gets EvalHub's own.
    """

    def __init__(self, hub):
        super().__init__(_ProxyHandler, lambda request, forward: forward())
        self.hub = hub


class _ProxyHandler(ReplyHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(f"{self.command} {self.path}", dict(self.headers), body)
        self.server.requests.append(request)

        def forward():
            reply = self.server.hub.api.request(self.command, self.server.hub.url + self.path, content=body)
            return Raw(reply.status_code, reply.text)

        self.send_reply(self.server.script(request, forward))

    do_GET = do_POST = do_DELETE = answer
