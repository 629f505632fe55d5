"""Evalwright: an evaluation lab for LLM apps and agents. These names are its Python API.

    with evalwright.connect_sync("my-project") as lab:
        run = lab.start_run(agent="bot", wait_s=600)
        print(run.summary.pass_rate)

They are imported when they are first used, since the server and pytest import this package at every start.
"""

import importlib

from evalwright.compat import hooks as _hooks

_NAMES_BY_MODULE = {
    "api.labs": ("AsyncLab", "SyncLab", "connect", "connect_sync"),
    "api.trials": ("Trial",),
    "core.errors": ("GateRefusal", "Refusal"),
    "engine.temporal.options": ("Cluster", "TemporalOptions", "Timeouts", "read_cluster"),
}

__version__ = "0.1.0"
__all__ = [name for names in _NAMES_BY_MODULE.values() for name in names]


def __getattr__(name: str) -> object:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]


_hooks.install()
