"""Running the real `main` in a fork of a process that has done the imports, which are most of the cost of a start.

It cannot run in the tests' own process: it starts an event loop, installs signal handlers and configures logging.
"""

import importlib
import multiprocessing
import os
import pkgutil
import sys
from contextlib import contextmanager
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from unittest import mock

from evalwright import cli, server

# Most commands import these only once they need them.
_OUR_MODULES = [
    module.name
    for package in (cli, server)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
]
_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED = [*_OUR_MODULES, "aiohttp", "pytest", "scipy.optimize"]
_CONTEXT.set_forkserver_preload(_PRELOADED)

# As `load_litellm` sets them, so that importing litellm reaches no network.
_LITELLM_ENV = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
}


@contextmanager
def litellm_preloaded():
    """Let forks start with litellm too, whose import takes seconds. No fork may be running at either end."""
    _preload([*_PRELOADED, "litellm"])
    with mock.patch.dict(os.environ, _LITELLM_ENV):
        forkserver.ensure_running()
    try:
        yield
    finally:
        _preload(_PRELOADED)


def _preload(modules):
    # The list is read when the server starts, and multiprocessing has no public way to restart it.
    forkserver._forkserver._stop()
    _CONTEXT.set_forkserver_preload(modules)


def _run_main(module, words, cwd, env, streams):
    main = importlib.import_module(module).main
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for target, stream in enumerate(streams):
        os.dup2(stream.fileno(), target)
        stream.close()
    sys.stdin = os.fdopen(0)
    sys.stdout = os.fdopen(1, "w")
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace")
    sys.argv = ["evalwright", *words]
    main()


class Forked:
    """`evalwright WORDS` in a fork, with the methods of Popen. The three streams are open files."""

    def __init__(self, words, *, cwd, stdin, stdout, stderr, env=None, module="evalwright.__main__"):
        # A Connection is how multiprocessing hands a file descriptor to a child.
        streams = [Connection(os.dup(file.fileno())) for file in (stdin, stdout, stderr)]
        env = dict(os.environ if env is None else env)
        words = list(map(os.fspath, words))
        self._process = _CONTEXT.Process(target=_run_main, args=(module, words, cwd, env, streams))
        self._process.start()
        for stream in streams:
            stream.close()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)
