"""Files as objects. S3 has only contents, so an object's metadata says what else its file was."""

import io
import os
import shutil
import stat
from contextlib import closing
from pathlib import Path
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.s3.addresses import Address
from evalwright.s3.client import Client

UNFINISHED = ".evalwright-unfinished"
"""An object that is in a folder for as long as that is being uploaded."""
MAX_BYTES = 20 * 2**30
"""The most that one import downloads."""
_EMPTY_FOLDER = ".evalwright-empty"
_KIND = "evalwright-kind"
_MAX_LINK_BYTES = 4_096


def entries(folder: Path) -> dict[str, Path]:
    """A local folder's files, symlinks and empty folders, by the paths of their objects. No symlink is followed."""
    found = {}
    for parent, folders, files in os.walk(folder):
        here = Path(parent)
        links = [name for name in folders if (here / name).is_symlink()]
        for name in (*files, *links):
            found[(here / name).relative_to(folder).as_posix()] = here / name
        if not folders and not files:
            found[(here / _EMPTY_FOLDER).relative_to(folder).as_posix()] = here
    return found


def put(client: Client, entry: Path, address: Address) -> None:
    content: io.BufferedIOBase
    if entry.is_symlink():
        kind, content = "symlink", io.BytesIO(os.fsencode(entry.readlink()))
    elif entry.is_dir():
        kind, content = "folder", io.BytesIO()
    else:
        kind = "executable" if entry.stat().st_mode & stat.S_IXUSR else "file"
        content = entry.open("rb")
    # Without its type, a browser would save a report and not show it.
    content_type = {"ContentType": "text/html; charset=utf-8"} if entry.suffix == ".html" else {}
    with content:
        client.upload_fileobj(
            content, address.bucket, address.key, ExtraArgs={"Metadata": {_KIND: kind}} | content_type
        )


def is_ours(client: Client, address: Address) -> bool:
    """Whether `put` wrote an object."""
    return _kind(client.head_object(Bucket=address.bucket, Key=address.key)) is not None


def _kind(reply: dict[str, Any]) -> str | None:
    # Servers differ in the case of the names.
    return next((value for name, value in reply["Metadata"].items() if name.lower() == _KIND), None)


class FolderWriter:
    """Writes objects into a new local folder. Symlinks are made last, so that nothing is written through one."""

    def __init__(self, client: Client, folder: Path) -> None:
        self._client = client
        self._folder = folder
        self._links: dict[Path, str] = {}

    def get(self, address: Address, path: str) -> None:
        """Download an object to a path in the folder, which must be plain."""
        reply = self._client.get_object(Bucket=address.bucket, Key=address.key)
        kind = _kind(reply)
        file = self._folder / path
        body = reply["Body"]
        with closing(body):
            if reply.get("ContentLength", 0) > MAX_BYTES:
                raise Refusal(f"holds more than {MAX_BYTES // 2**30} GiB. Import it in parts.")
            file.parent.mkdir(parents=True, exist_ok=True)
            if kind == "symlink":
                self._links[file] = os.fsdecode(body.read(_MAX_LINK_BYTES)).replace("\0", "")
            elif kind != "folder":
                with file.open("xb") as output:
                    shutil.copyfileobj(body, output)
                file.chmod(0o755 if kind == "executable" else 0o644)

    def make_links(self) -> None:
        for link, target in self._links.items():
            link.symlink_to(target)
        for link, target in self._links.items():
            # The folder is moved afterwards, so a link must not climb out of it even to come back in.
            spelled = Path(os.path.normpath(link.parent.relative_to(self._folder) / target))
            climbs_out = spelled.is_absolute() or ".." in spelled.parts
            if climbs_out or not Path(os.path.realpath(link)).is_relative_to(self._folder):
                raise Refusal(f"{link.relative_to(self._folder)} is a symlink that leads out of the folder")
