"""Noting which of the project's files an app opens. `host.file_use` decides which of them deserve a warning."""

from __future__ import annotations

import os
import sys
from typing import Any
from urllib.parse import unquote, urlsplit

_MAX_FILES = 2_000
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
_EVENTS = frozenset(("open", "exec", "os.rename", "sqlite3.connect"))


class OpenedFiles:
    """The files that this process has opened in its first working directory. Each is reported once."""

    def __init__(self) -> None:
        self._folder = os.path.join(os.getcwd(), "")
        # An interpreter that is kept in the project has libraries, which are not the app's own files.
        prefixes = (os.path.join(prefix, "") for prefix in (sys.prefix, sys.base_prefix))
        self._libraries = tuple(prefix for prefix in prefixes if not self._folder.startswith(prefix))
        self._seen: set[tuple[str, bool]] = set()
        self._new: list[tuple[str, bool]] = []
        # SQLite opens its files from C, so a write shows only in the file itself.
        self._unwritten_databases: dict[str, tuple[int, ...]] = {}

    def watch(self) -> None:
        # Python calls this for every audited event, and a plain function is the quickest to call.
        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS:
                self._hear(event, arguments)

        sys.addaudithook(hook)

    def take_new(self) -> list[tuple[str, bool]]:
        """The files that are yet to be reported: each one's relative path, and whether it was written."""
        for path, stamp in list(self._unwritten_databases.items()):
            if _database_stamp(path) != stamp:
                self._unwritten_databases.pop(path, None)
                self._add(path, is_written=True)
        return [self._new.pop() for _ in range(len(self._new))]

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        try:
            if event == "open":
                self._add(arguments[0], is_written=bool(arguments[2] & _WRITE_FLAGS))
            elif event == "exec":
                # A module that is loaded from its .pyc is never opened.
                self._add(arguments[0].co_filename, is_written=False)
            elif event == "sqlite3.connect":
                self._add_database(os.fsdecode(arguments[0]))
            else:
                self._add(arguments[1], is_written=True)
        except Exception:
            # An error here would be raised in the app, as when its working directory has been removed.
            return

    def _add_database(self, name: str) -> None:
        path = os.path.abspath(unquote(urlsplit(name).path) if name.startswith("file:") else name)
        if name != ":memory:" and self._add(path, is_written=False):
            self._unwritten_databases[path] = _database_stamp(path)

    def _add(self, file: Any, *, is_written: bool) -> bool:
        """Note the use of a file. It returns whether the file is the project's, and this use of it is new."""
        if isinstance(file, int) or len(self._seen) >= _MAX_FILES:
            return False
        path = os.path.abspath(os.fsdecode(file))
        if not path.startswith(self._folder) or path.startswith(self._libraries) or "__pycache__" in path:
            return False
        entry = (path[len(self._folder) :], is_written)
        if entry in self._seen:
            return False
        self._seen.add(entry)
        self._new.append(entry)
        return True


def _database_stamp(path: str) -> tuple[int, ...]:
    """What changes when a SQLite database is written. Its write-ahead log is empty or absent until then."""
    try:
        status = os.stat(path)
        log_size = os.path.getsize(path + "-wal") if os.path.exists(path + "-wal") else 0
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, log_size
