"""The fixtures that all tests share, and settings that keep the suite quick."""

import gc
import json
import os
import sys
import threading

import pytest
from hypothesis import settings
from mcp import Client, ClientSession
from support import Scripted, User
from support.servers.provider import running_provider

from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.server import catalogue
from evalwright.server.mcp_server import build_server
from evalwright.tools import OPERATIONS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")

# As the `evalwright` command does. At the default, the collector keeps searching scipy's and litellm's objects.
gc.set_threshold(50_000)


# Python agents run in the tests' own environment, as if it were activated. The python3 on PATH may be a version
# manager's shim, which takes longer to start than most tests take.
os.environ["VIRTUAL_ENV"] = sys.prefix


@pytest.fixture(scope="module", autouse=True)
def _freeze_imported_objects():
    """Keep what earlier modules imported out of later collections, which statsmodels and Hypothesis force."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _share_reply_validators():
    """Let all MCP clients share their validators. Every reply is still validated, and down to its nested types.

    The SDK builds one for each tool in each client, and that would take a third of the suite's time.
    The served schemas leave nested types to `describe`, so the full ones are used in their place.
    """
    build = ClientSession._output_schema_validator
    validators = {}

    def shared_validator(session, name, schema):
        key = json.dumps(schema)
        if key not in validators:
            if schema == catalogue.tools().get(name, {}).get("outputSchema"):
                schema = {"allOf": [schema, OPERATIONS[name].output_schema()]}
            validators[key] = build(session, name, schema)
        return validators[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ClientSession, "_output_schema_validator", shared_validator)
        yield


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return folder.resolve()


@pytest.fixture
async def user(root):
    async with open_lab(Project.at(root)) as lab, Client(build_server(lab)) as client:
        yield User(client, root)


@pytest.fixture
def provider(monkeypatch):
    with running_provider(monkeypatch) as running:
        yield running


@pytest.fixture
def server():
    with Scripted() as scripted:
        threading.Thread(target=scripted.serve_forever, args=(0.01,), daemon=True).start()
        yield scripted
        scripted.release.set()
        scripted.shutdown()
