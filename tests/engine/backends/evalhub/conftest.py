"""A real EvalHub server, and a proxy in front of it."""

import threading

import pytest
from support.servers.evalhub import Proxy, running_evalhub


@pytest.fixture(scope="session")
def hub(tmp_path_factory):
    with running_evalhub(tmp_path_factory.mktemp("evalhub")) as running:
        yield running


@pytest.fixture
def proxy(hub):
    with Proxy(hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
