"""A second project beside a test's own."""

from contextlib import asynccontextmanager

from mcp import Client

from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.server.mcp_server import build_server
from support.client import User


@asynccontextmanager
async def neighbour(user):
    """A user of the project in `../other`."""
    root = user.root.parent / "other"
    root.mkdir(exist_ok=True)
    async with open_lab(Project.at(root)) as lab, Client(build_server(lab)) as client:
        yield User(client, root)
