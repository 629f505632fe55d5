"""Running the real `main` in a fork of a process that has done the imports, which are most of the cost of a start.

It cannot run in the tests' own process: it starts an event loop, installs signal handlers and configures logging.
"""

import importlib
import multiprocessing
import os
import pkgutil
import sys
from multiprocessing.connection import Connection

from evalwright import cli, server

# Most commands import these only once they need them.
_OUR_MODULES = [
    module.name
    for package in (cli, server)
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([*_OUR_MODULES, "aiohttp", "pytest", "scipy.optimize"])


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
