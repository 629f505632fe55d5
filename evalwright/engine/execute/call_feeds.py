"""Passing the calls of trials in flight to those who follow a run, in this process or another.

Each follower makes a feed: a file in the scratch folder, which it keeps locked. A run's driver looks for feeds a few
times a second, and appends a line of JSON to each for every call. So a run that nobody follows writes nothing, and a
slow follower holds up no run.
"""

import json
import os
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, Self

from evalwright.core import jsontext
from evalwright.core.calls.model_calls import ModelCall
from evalwright.core.calls.observers import CallObserver
from evalwright.core.messages import ToolCall
from evalwright.core.text import clip
from evalwright.engine.execute import leases
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.storage.database import StoreError

MAX_VALUE_CHARS = 2_000
"""Longer arguments, outputs and errors are clipped. The transcript has them whole."""

_SUFFIX = ".feed"
_EVERY_RUN = "all"


class CallFeed:
    """A follower's end of a feed, for use in a `with` block. Without `ref`, it gets the calls of every run."""

    def __init__(self, project: Project, ref: str | None = None) -> None:
        self._path = project.scratch / f"{ref or _EVERY_RUN}.{secrets.token_hex(8)}{_SUFFIX}"
        self._unfinished_line = b""
        # It gets its name once it is locked, since a driver removes a feed that is not.
        new_path = self._path.with_suffix(".new")
        try:
            project.scratch.mkdir(exist_ok=True)
            self._file = new_path.open("w+b")
            leases.lock(self._file, blocking=True)
            new_path.rename(self._path)
        except OSError as error:
            raise StoreError(f"cannot create {self._path}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()

    def read(self) -> list[dict[str, Any]]:
        """The calls since the last read, those of held-out tests included. Each has `type`, `at`, `run` and `trial`."""
        *lines, self._unfinished_line = (self._unfinished_line + self._file.read()).split(b"\n")
        calls = []
        for line in lines:
            # A driver that was killed, or whose disk was full, may have left a part of a line.
            with suppress(ValueError):
                calls.append(json.loads(line))
        return calls


class CallSink(Protocol):
    """Where the calls of a run's trials go: to its `Followers`, or from a worker towards them."""

    @property
    def is_followed(self) -> bool:
        """Whether anyone would see a call now."""

    def send(self, trial: int, type_: str, fields: dict[str, Any]) -> None:
        """Pass on a call of the trial with this number."""


class Followers:
    """A driver's end of the feeds of its run."""

    def __init__(self, project: Project, ref: str) -> None:
        self._folder = project.scratch
        self._ref = ref
        self.feeds: list[Path] = []

    @property
    def is_followed(self) -> bool:
        return bool(self.feeds)

    def refresh(self) -> None:
        """Find the feeds of the run, and remove any whose follower has died."""
        self.feeds = []
        with suppress(OSError):
            live = [path for path in self._folder.glob(f"*{_SUFFIX}") if leases.is_locked(path)]
            self.feeds = [path for path in live if path.name.partition(".")[0] in (self._ref, _EVERY_RUN)]

    def send(self, trial: int, type_: str, fields: dict[str, Any]) -> None:
        line = json.dumps({"type": type_, "at": time.time(), "run": self._ref, "trial": trial, **fields}) + "\n"
        for path in self.feeds:
            # A follower that has left, or a full disk, is no fault of the trial's.
            with suppress(OSError), open(path, "ab", buffering=0, opener=_open_existing) as file:
                file.write(line.encode())


def _open_existing(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT)


class TrialObserver(CallObserver):
    """Sends one trial's calls to the run's followers, with secrets masked."""

    def __init__(self, followers: CallSink, trial: int, secret_names: Callable[[], Iterable[str]]) -> None:
        self._followers = followers
        self._trial = trial
        self._secret_names = secret_names
        self._keys: set[str] = set()

    @property
    def is_followed(self) -> bool:
        return self._followers.is_followed

    def mask(self, keys: Iterable[str]) -> None:
        self._keys.update(keys)

    def model_call(self, call: ModelCall) -> None:
        if self.is_followed:
            self._send(
                "model_call",
                model=call.model,
                prompt_tokens=call.tokens.prompt,
                completion_tokens=call.tokens.completion,
                cost_usd=call.cost_usd,
                latency_ms=call.latency_ms,
                reused=call.reused or None,
                error=call.error,
            )

    def tool_call(self, call: ToolCall) -> None:
        if self.is_followed:
            self._send("tool_call", tool=call.tool, arguments=call.arguments)

    def tool_result(self, call: ToolCall) -> None:
        if self.is_followed:
            self._send("tool_result", tool=call.tool, output=call.output, source=call.source, failed=call.error or None)

    def _send(self, type_: str, **fields: Any) -> None:
        masker = Masker(self._secret_names(), keys=self._keys)
        shown = {name: _clipped(masker.value(value)) for name, value in fields.items() if value is not None}
        self._followers.send(self._trial, type_, shown)


def _clipped(value: Any) -> Any:
    """A JSON value as it is, or the start of its text if that is long."""
    text = jsontext.as_text(value)
    return clip(text, MAX_VALUE_CHARS) if len(text) > MAX_VALUE_CHARS else value
