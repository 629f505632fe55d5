"""A real S3 server on loopback, and an environment in which the SDK can reach nothing else."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key-0123456789"
_START_S = 90


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def _environment(patch, endpoint):
    for name in list(os.environ):
        if name.startswith(("AWS_", "BOTO_")) or name.lower().endswith("_proxy"):
            patch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        patch.setenv(name, os.devnull)
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    patch.setenv("AWS_ENDPOINT_URL", endpoint)
    patch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)


@pytest.fixture(scope="session")
def endpoint(tmp_path_factory):
    """The address of a SeaweedFS server, which checks signatures as S3 does."""
    if not shutil.which("weed"):
        pytest.skip("install SeaweedFS, so that weed is on PATH, or use `make test-slow`, which does")
    folder = tmp_path_factory.mktemp("seaweedfs")
    identity = {
        "name": "test",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"]
    command += ["-s3.port.iceberg=0", "-s3.config=s3.json", "-volume.max=100", "-master.volumeSizeLimitMB=16"]
    command += [f"-{flag}={port}" for flag, port in ports.items()]
    # By default each bucket gets seven volumes, which take seconds to make.
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    log = folder / "log"
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, env=env, stdout=file, stderr=file) as server:
        try:
            deadline = time.monotonic() + _START_S
            while not _is_listening(ports["s3.port"]):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{ports['s3.port']}"
        finally:
            server.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Bucket:
    """A new bucket. As text, it is its address."""

    def __init__(self):
        import boto3

        self.name = uuid.uuid4().hex
        self.client = boto3.Session().client("s3")
        self.client.create_bucket(Bucket=self.name)

    def __str__(self):
        return f"s3://{self.name}"

    def put(self, key, text, **options):
        self.client.put_object(Bucket=self.name, Key=key, Body=text.encode(), **options)

    def keys(self):
        return [item["Key"] for item in self.client.list_objects_v2(Bucket=self.name).get("Contents", ())]


@pytest.fixture
def bucket(endpoint, monkeypatch):
    _environment(monkeypatch, endpoint)
    return Bucket()


class _ListingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        sizes = self.server.sizes
        contents = "".join(f"<Contents><Key>{key}</Key><Size>{size}</Size></Contents>" for key, size in sizes.items())
        self.send_response(200)
        if size := sizes.get(self.path.removeprefix("/bucket/")):
            self.send_header("Content-Length", str(size))
        self.end_headers()
        self.wfile.write(f"<ListBucketResult>{contents}</ListBucketResult>".encode())


@pytest.fixture
def listed_sizes(monkeypatch):
    """The sizes that a stand-in for S3 lists, by key. S3 allows objects that SeaweedFS would not store."""
    with HTTPServer(("127.0.0.1", 0), _ListingHandler) as server:
        server.sizes = {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        _environment(monkeypatch, f"http://127.0.0.1:{server.server_port}")
        yield server.sizes
        server.shutdown()
