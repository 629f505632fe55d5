"""Warm forks for the commands that outside programs start, such as EvalHub's adapter and Harbor's verifier."""

import contextlib
import json
import os
import select
import shlex
import signal
import socket
import socketserver
import sys
import tempfile
import threading

from support.paths import REPO
from support.processes.forks import Forked

_STAND_IN = REPO / "tests/support/programs/ask_for_fork.py"
_POLL_S = 0.05


@contextlib.contextmanager
def warm_command(module="evalwright.__main__"):
    """A shell command that runs a module's `main` in a warm fork. The fork is killed if the command is."""
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory() as folder, _Server(f"{folder}/socket", _Handler) as server:
        server.module = module
        threading.Thread(target=server.serve_forever, args=(_POLL_S,), daemon=True).start()
        try:
            yield shlex.join([sys.executable, "-IS", str(_STAND_IN), server.server_address])
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        _, descriptors, _, _ = socket.recv_fds(self.connection, 1, 3)
        request = json.loads(self.rfile.readline())
        with contextlib.ExitStack() as stack:
            stdin, stdout, stderr = (stack.enter_context(os.fdopen(number)) for number in descriptors)
            process = Forked(**request, stdin=stdin, stdout=stdout, stderr=stderr, module=self.server.module)
        while process.poll() is None:
            has_hung_up, _, _ = select.select([self.connection], [], [], _POLL_S)
            if has_hung_up:
                process.send_signal(signal.SIGKILL)
                return
        self.wfile.write(str(process.poll()).encode())
