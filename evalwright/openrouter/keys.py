"""A key for one run: making it, and seeing that it is revoked however the run ends.

The key itself is only ever in memory. A file in `Project.run_keys` notes its name before it is asked for, and then its
hash, by which it is revoked. The process that uses the key holds a lock on that file, and the system drops the lock if
the process dies. So a file that nobody has locked stands for a key that is left over.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

import anyio
from filelock import lock_descriptor
from pydantic import ValidationError

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest_bytes
from evalwright.core.messages import Record
from evalwright.host import routers, secrets
from evalwright.host.project import Project
from evalwright.host.routers import MANAGEMENT_KEY_VARIABLE, Account
from evalwright.openrouter.client import OpenRouterError, connect

_REVOKE_TIMEOUT_S = 3.0
_REVOKE_PAUSE_S = 0.3
_REVOKE_TRIES = 3


class KeyNote(Record):
    """What is on disk of a run's key. None of it lets anyone call a model."""

    run_id: str
    name: str
    address: str
    """A hash of the address that made it. Only that address can tell that it is gone."""
    expires_at: float
    key_hash: str | None = None


def management_account() -> Account:
    """The account that makes and revokes keys. Its address is the server's own setting, and never a spec's."""
    return Account(routers.openrouter_url(), secrets.read(MANAGEMENT_KEY_VARIABLE), MANAGEMENT_KEY_VARIABLE)


def _address_of(account: Account) -> str:
    return digest_bytes(account.url.encode())


class _NoteFile:
    """The locked file of one key. It gets a line for each state of the note, so a kill can lose only the last."""

    def __init__(self, path: Path, file: BinaryIO, note: KeyNote) -> None:
        self.note = note
        self._path = path
        self._file = file

    @classmethod
    def create(cls, project: Project, note: KeyNote) -> "_NoteFile":
        path = project.run_keys / f"{note.name}.jsonl"
        unlisted = path.with_suffix(".new")
        project.run_keys.mkdir(exist_ok=True)
        created = cls(path, unlisted.open("wb"), note)
        lock_descriptor(created._file.fileno(), blocking=True)
        created.save()
        unlisted.rename(path)
        return created

    @classmethod
    def take(cls, path: Path) -> "_NoteFile | None":
        """Lock a file and read its note. None if another process holds it, or has just removed it."""
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return None
        if not lock_descriptor(file.fileno(), blocking=False) or not path.exists():
            file.close()
            return None
        for line in reversed(file.readlines()):
            with suppress(ValidationError):
                return cls(path, file, KeyNote.model_validate_json(line))
        file.close()
        raise Refusal(f"its file is damaged. Delete the key on OpenRouter's site, and then {path}")

    def save(self) -> None:
        self._file.write(self.note.to_json().encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def unlock(self) -> None:
        self._file.close()


class RunKey:
    """The key of a run that this process is driving. `revoke` must follow `create`, even one that failed."""

    def __init__(self, project: Project, run_id: str) -> None:
        self._project = project
        self._run_id = run_id
        self._note_file: _NoteFile | None = None
        self._key: str | None = None

    async def create(self, limit_usd: float, lifetime_s: float) -> Account:
        """Make the key, and return the account for the run's calls."""
        manager = management_account()
        name = f"evalwright-{self._run_id}-{token_hex(4)}"
        note = KeyNote(
            run_id=self._run_id, name=name, address=_address_of(manager), expires_at=time.time() + lifetime_s
        )
        # A request that was abandoned could still make a key, after the search for it had found none.
        with anyio.CancelScope(shield=True):
            async with connect(manager) as client:
                self._note_file = _NoteFile.create(self._project, note)
                try:
                    key, note.key_hash = await client.create_key(name, limit_usd, note.expires_at)
                except OpenRouterError as error:
                    if not error.is_transient:
                        self._note_file.remove()
                        self._note_file.unlock()
                        self._note_file = None
                    raise Refusal(f"no key could be made for the run: {error}") from None
                self._key = key
                secrets.masked_keys.add(key)
                self._note_file.save()
        return Account(manager.url, key, "the run's key")

    async def revoke(self) -> None:
        """Revoke the key, even in a task that is cancelled. If that raises a `Refusal`, the key is left over."""
        note_file = self._note_file
        self._note_file = None
        if note_file:
            with anyio.CancelScope(shield=True):
                await _revoke(note_file, tries=_REVOKE_TRIES)
            secrets.masked_keys.discard(self._key or "")


async def _revoke(note_file: _NoteFile, *, tries: int) -> None:
    """Revoke a key and remove its file, which is unlocked either way."""
    note = note_file.note
    try:
        manager = management_account()
        if _address_of(manager) != note.address:
            raise Refusal("it was made at another address than OPENROUTER_API_BASE gives now")
        for tries_left in reversed(range(tries)):
            try:
                await _delete(manager, note)
                break
            except OpenRouterError as error:
                if not (error.is_transient and tries_left):
                    raise
            await anyio.sleep(_REVOKE_PAUSE_S)
        note_file.remove()
    finally:
        note_file.unlock()


async def _delete(manager: Account, note: KeyNote) -> None:
    async with connect(manager, _REVOKE_TIMEOUT_S) as client:
        if key_hash := note.key_hash or await client.find_key(note.name):
            await client.delete_key(key_hash)


@dataclass
class Revocations:
    """What became of a project's keys, by their names."""

    revoked: list[str] = field(default_factory=list)
    expired: list[str] = field(default_factory=list)
    """Those that could not be revoked, but that no longer work."""
    in_use: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """With why."""
    settled_runs: list[str] = field(default_factory=list)
    """The runs of the keys that were revoked or have expired."""
    unsettled_runs: dict[str, str] = field(default_factory=dict)
    """The runs of the keys that failed, with why."""


async def revoke_left_over(project: Project, *, tries: int = _REVOKE_TRIES) -> Revocations:
    """Revoke the keys that no live process is using."""
    done = Revocations()
    for path in sorted(project.run_keys.glob("*.jsonl")):
        name = path.stem
        note_file = None
        try:
            note_file = _NoteFile.take(path)
            if note_file is None:
                done.in_use.append(name)
                continue
            await _revoke(note_file, tries=tries)
            done.revoked.append(name)
        except (Refusal, OSError) as error:
            if note_file is None or time.time() < note_file.note.expires_at:
                done.failed[name] = str(error)
                if note_file:
                    done.unsettled_runs[note_file.note.run_id] = str(error)
                continue
            with suppress(OSError):
                note_file.remove()
            done.expired.append(name)
        done.settled_runs.append(note_file.note.run_id)
    return done
