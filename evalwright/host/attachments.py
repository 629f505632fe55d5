"""A test's images, PDFs and audio: reading them from the project, and giving out what was stored.

Messages hold only a part that names the file. The bytes are stored once, and put in just before a request is sent.
"""

import base64
import posixpath
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anyio import to_thread

from evalwright.core.cases import Fixtures
from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest_bytes
from evalwright.core.messages import attached_path, replace_attachments
from evalwright.host.folders import scratch_folder
from evalwright.host.project import Project
from evalwright.host.resources import LoadContents
from evalwright.host.source_files import MAX_BYTES

PDF = "application/pdf"
# Providers and browsers know these by other names than the library does.
_USUAL_NAMES = {"audio/x-wav": "audio/wav", "audio/x-flac": "audio/flac", "audio/x-aiff": "audio/aiff"}


@dataclass(frozen=True, slots=True)
class Attachment:
    """One attached file, with its contents."""

    path: str
    """From the project's root."""
    content: bytes

    @property
    def name(self) -> str:
        """The file's name without its folders, which often give away the answer, as in `cats/1.jpg`."""
        return posixpath.basename(self.path)

    @property
    def media_type(self) -> str:
        """Its type by its contents, since providers reject a JPEG that was saved as .png and sent as one."""
        # A Harbor task's image has only what its graders need, and no task has attachments.
        import filetype

        found: str = filetype.guess_mime(self.content) or "application/octet-stream"
        return _USUAL_NAMES.get(found, found)

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self._encoded}"

    @property
    def _encoded(self) -> str:
        return base64.b64encode(self.content).decode()

    def as_part(self) -> dict[str, Any]:
        """A message's part in the form of Chat Completions, which litellm translates for other providers."""
        kind, _, subtype = self.media_type.partition("/")
        if kind == "image":
            return {"type": "image_url", "image_url": {"url": self.data_url}}
        if kind == "audio":
            audio_format = "mp3" if subtype == "mpeg" else subtype
            return {"type": "input_audio", "input_audio": {"data": self._encoded, "format": audio_format}}
        return {"type": "file", "file": {"filename": self.name, "file_data": self.data_url}}


def read_files(project: Project, paths: Iterable[str]) -> tuple[dict[str, str], dict[str, bytes]]:
    """Today's hash of each of these project files, and their contents by hash."""
    hashes = {}
    contents = {}
    total_bytes = 0
    for path in paths:
        file = project.file(path)
        try:
            total_bytes += file.stat().st_size
            if total_bytes > MAX_BYTES:
                raise Refusal(f"the files pass the limit of {MAX_BYTES // 2**20} MiB at {path}")
            attachment = Attachment(path, file.read_bytes())
        except OSError as error:
            raise Refusal(f"cannot read {path}: {error.strerror}") from None
        _check_type(attachment)
        hashes[path] = digest_bytes(attachment.content)
        contents[hashes[path]] = attachment.content
    return hashes, contents


def _check_type(attachment: Attachment) -> None:
    media_type = attachment.media_type
    if media_type == PDF or media_type.startswith(("image/", "audio/")):
        return
    if attachment.content.startswith(b"version https://git-lfs"):
        raise Refusal(f"{attachment.path} is only a Git LFS pointer. Run `git lfs pull` to get the file.")
    raise Refusal(
        f"by its contents, {attachment.path} is not an image, a PDF or audio. "
        "Put text in the test's input or vars, and any other file in its workspace."
    )


async def load(fixtures: Fixtures, load_contents: LoadContents) -> list[Attachment]:
    """A test's attachments as they were stored with its version, whatever the project has today."""
    if not fixtures.attachments:
        return []
    hashes = fixtures.files.files if fixtures.files else {}
    contents = await load_contents([hashes[path] for path in fixtures.attachments if path in hashes])
    if missing := [path for path in fixtures.attachments if hashes.get(path) not in contents]:
        raise Refusal(
            f"the store lacks {missing[0]} as this version of the test had it, since an export holds no files. "
            "Copy that file into the project, and import the run again."
        )
    return [Attachment(path, contents[hashes[path]]) for path in fixtures.attachments]


def inline(messages: list[dict[str, Any]], attachments: Sequence[Attachment]) -> list[dict[str, Any]]:
    """The messages with each attachment's bytes in place of the part that names it."""
    if not attachments:
        return messages
    parts: Mapping[str | None, dict[str, Any]] = {item.path: item.as_part() for item in attachments}
    return replace_attachments(messages, lambda part: [parts.get(attached_path(part), part)])


@asynccontextmanager
async def copies(attachments: Sequence[Attachment]) -> AsyncIterator[list[Path]]:
    """The attachments as files that last for the block. A program may change them, and no other trial will notice."""
    async with scratch_folder("attachments-") as folder:
        # Two files may have the same name.
        files = [folder / str(number) / item.name for number, item in enumerate(attachments, start=1)]
        await to_thread.run_sync(_write, files, attachments)
        yield files


def _write(files: Sequence[Path], attachments: Sequence[Attachment]) -> None:
    for file, attachment in zip(files, attachments, strict=True):
        file.parent.mkdir()
        file.write_bytes(attachment.content)
