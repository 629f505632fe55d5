"""Fetching what an import is to read from S3."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path, PurePosixPath

from anyio import to_thread

from evalwright.core.errors import Refusal, located
from evalwright.core.files.paths import covered
from evalwright.core.jsontext import digest
from evalwright.core.text import quote
from evalwright.host.folders import scratch_folder
from evalwright.host.project import DOWNLOADS, Project
from evalwright.s3.addresses import Address, is_address, is_plain_path
from evalwright.s3.client import Client, connect, explaining_errors, for_each, listing
from evalwright.s3.objects import MAX_BYTES, UNFINISHED, FolderWriter

MAX_OBJECTS = 200_000
_WILDCARD_PART = re.compile(r"[^/]*[*?]")
_HASH_CHARS = 12


@asynccontextmanager
async def downloaded(project: Project, path: str, *, keep: bool) -> AsyncIterator[str]:
    """Yield the path of a copy in the project if `path` is in S3, and otherwise `path` itself.

    An address always gets the same place. With `keep`, a folder's copy stays there if the block succeeds, since tests
    may use its files. In any other case the earlier copy comes back.
    """
    if not is_address(path):
        yield path
        return
    from filelock import AsyncFileLock

    address = Address.parse(path)
    client = await connect(address)
    place = project.inside(f"{DOWNLOADS}/{digest(str(address))[:_HASH_CHARS]}")
    source, pattern = _split_at_wildcard(address)
    local = f"{DOWNLOADS}/{place.name}/{source.name}"
    async with scratch_folder("partial-", parent=place.parent) as scratch, AsyncFileLock(f"{place}.lock"):
        draft = scratch / "new"
        with _explaining_file_errors(address), explaining_errors(address), located(str(address)):
            await _download(client, source, pattern, draft)
        with _replacing(place, draft, keep=keep and (draft / source.name).is_dir()):
            try:
                yield f"{local}/{pattern}" if pattern else local
            except Refusal as refusal:
                raise type(refusal)(str(refusal).replace(local, str(source))) from None


def _split_at_wildcard(address: Address) -> tuple[Address, str]:
    """The folder that a wildcard starts in, and the pattern. Without a wildcard, the address and no pattern."""
    wildcard = _WILDCARD_PART.search(address.key)
    if wildcard is None:
        return address, ""
    start = wildcard.start()
    return address._replace(key=address.key[:start].removesuffix("/")), address.key[start:]


async def _download(client: Client, source: Address, pattern: str, draft: Path) -> None:
    """Download an object, or else a folder, to its name in the draft."""
    if source.key and not pattern:
        file = draft / source.name
        with suppress(client.exceptions.NoSuchKey):
            await to_thread.run_sync(FolderWriter(client, draft).get, source, source.name)
        if file.exists() and file.stat().st_size:
            return
        # Some servers answer for a folder with an empty object.
        file.unlink(missing_ok=True)
    paths = await to_thread.run_sync(_paths_to_download, client, source, pattern)
    writer = FolderWriter(client, draft / source.name)
    await for_each(paths, lambda path: writer.get(source.joined(path), path))
    await to_thread.run_sync(writer.make_links)


def _paths_to_download(client: Client, folder: Address, pattern: str) -> list[str]:
    paths = []
    unfinished = set()
    total_bytes = 0
    for path, size in listing(client, folder):
        if PurePosixPath(path).name == UNFINISHED:
            unfinished.add(path.removesuffix(UNFINISHED))
        if pattern and not covered(path, [f"./{pattern}"]):
            continue
        if not is_plain_path(path):
            raise Refusal(f"the key {quote(path)} has an empty part, '.' or '..', so it has no place in a folder")
        paths.append(path)
        total_bytes += size
        if len(paths) > MAX_OBJECTS or total_bytes > MAX_BYTES:
            raise Refusal(f"holds more than {MAX_OBJECTS:,} objects or {MAX_BYTES // 2**30} GiB. Import it in parts.")
    # A wildcard may have left out a folder that is further down.
    for prefix in sorted(unfinished):
        if not prefix or any(path.startswith(prefix) for path in paths):
            raise Refusal(
                f"the upload of {folder.joined(prefix)} has not finished. "
                "If it was cut short, export it again with overwrite."
            )
    if not paths:
        raise Refusal(
            "no object matches this wildcard" if pattern else "there is no such object or folder, or it is empty"
        )
    return paths


@contextmanager
def _explaining_file_errors(address: Address) -> Iterator[None]:
    try:
        yield
    except (FileExistsError, NotADirectoryError) as error:
        name = Path(error.filename2 or error.filename).name
        raise Refusal(f"{address}: {name} is both an object and a folder") from None
    except OSError as error:
        raise Refusal(f"{address} cannot be saved under {DOWNLOADS}: {error.strerror or error}") from None


@contextmanager
def _replacing(place: Path, draft: Path, *, keep: bool) -> Iterator[None]:
    """Put the draft in a place for the length of the block, or with `keep` for good if the block succeeds."""
    earlier = draft.with_name("earlier")
    if place.exists():
        place.rename(earlier)
    draft.rename(place)
    stays = False
    try:
        yield
        stays = keep
    finally:
        if not stays:
            place.rename(draft)
            if earlier.exists():
                earlier.rename(place)
