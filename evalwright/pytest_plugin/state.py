"""What the plugin keeps for the length of a pytest session."""

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from evalwright.api.lab_thread import LabThread

_KEY = pytest.StashKey["PluginState"]()


class PluginState:
    """The labs that are open, and the lines about each run that are printed at the end."""

    def __init__(self) -> None:
        self.summary: list[str] = []
        self._threads: dict[Path, LabThread] = {}

    @classmethod
    def of(cls, config: pytest.Config) -> "PluginState":
        return config.stash.setdefault(_KEY, cls())

    def lab_thread(self, root: Path) -> "LabThread":
        """A project's lab, which stays open until pytest ends."""
        from evalwright.api.lab_thread import LabThread
        from evalwright.host.project import Project

        if root not in self._threads:
            self._threads[root] = LabThread(Project.at(root), temporal=None)
        return self._threads[root]

    def close(self) -> None:
        for thread in self._threads.values():
            thread.close()
