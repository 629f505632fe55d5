"""A server over HTTP, and a client of it."""

import contextlib
import os
import re
import subprocess
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from support.client import User

TOKEN = "first-token-0123456789"


@contextlib.contextmanager
def serving(root, *flags, env=None):
    command = [sys.executable, "-m", "evalwright", "serve", "--http", "--port", "0", *flags]
    with subprocess.Popen(
        command, cwd=root, env=os.environ | (env or {}), stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            process.url = re.search(r"http://\S+", line := process.stderr.readline())[0]
            yield process
        finally:
            process.terminate()
            process.log = line + process.stderr.read()


@contextlib.asynccontextmanager
async def remote(url, root, token=TOKEN):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=90) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield User(client, root)
