"""Running the `evalwright` command."""

import os
import shutil
import signal
import subprocess
import sys
from tempfile import TemporaryFile

import pytest

from support.processes.forks import Forked

_TIMEOUT_S = 120


def cli(root, *words, env=None, input=""):
    """Run a command in `root`, in a warm fork, and return what `subprocess.run` would."""
    with TemporaryFile("w+") as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        stdin.write(input)
        stdin.seek(0)
        process = Forked(words, cwd=root, env=env, stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            code = process.wait(_TIMEOUT_S)
        finally:
            process.send_signal(signal.SIGKILL)
        if code is None:
            raise subprocess.TimeoutExpired(words, _TIMEOUT_S)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(words, code, stdout.read(), stderr.read())


def cli_process(root, *words, **options):
    """As `cli`, in a new interpreter: for tests of starting, of exiting and of pipes. It takes a second or two more."""
    command = [sys.executable, "-m", "evalwright", *words]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=_TIMEOUT_S, **options)


def outside(root, program, *words):
    """Run an outside program, such as an MCP client, with none of the tests' environment. It must succeed."""
    if not shutil.which(program):
        pytest.skip(f"install {program} on PATH, or use `make test-slow`, which does")
    env = {"PATH": os.environ["PATH"], "HOME": str(root)}
    done = subprocess.run([program, *words], cwd=root, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done
