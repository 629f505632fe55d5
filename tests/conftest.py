import threading

import pytest
from hypothesis import settings
from mcp import Client
from support import Scripted, User

from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.server.mcp_server import build_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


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
def server():
    with Scripted() as scripted:
        threading.Thread(target=scripted.serve_forever, args=(0.01,), daemon=True).start()
        yield scripted
        scripted.release.set()
        scripted.shutdown()
