"""Sending an export to S3."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import to_thread

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import dumps
from evalwright.host import outputs
from evalwright.host.folders import scratch_folder
from evalwright.host.project import Project
from evalwright.s3 import objects
from evalwright.s3.addresses import Address
from evalwright.s3.client import Client, connect, explaining_errors, for_each, listing


@asynccontextmanager
async def uploading(project: Project, address: Address, *, is_folder: bool, overwrite: bool) -> AsyncIterator[str]:
    """Yield a path in the project to export to. What the block leaves there is uploaded, and then removed."""
    if not address.key and not is_folder:
        raise Refusal(f"path: {address} is a bucket. Add the file's key.")
    client = await connect(address)
    with explaining_errors(address):
        if is_folder:
            await to_thread.run_sync(_earlier_export, client, address, overwrite)
        elif not overwrite and await to_thread.run_sync(_exists, client, address):
            raise Refusal(f"path: {address} exists, and may be your own data. Give overwrite, or another path.")
        exports = outputs.target(project, outputs.EXPORTS)
        async with scratch_folder("upload-", parent=exports) as scratch:
            local = scratch / address.name
            yield str(local)
            if is_folder:
                await _upload_folder(client, local, address, overwrite=overwrite)
            else:
                await to_thread.run_sync(objects.put, client, local, address)


async def check_replaceable(address: Address) -> None:
    """Refuse an address that cannot be reached, or that has an object which no export wrote."""
    client = await connect(address)
    with explaining_errors(address):
        exists = await to_thread.run_sync(_exists, client, address)
        if exists and not await to_thread.run_sync(objects.is_ours, client, address):
            raise Refusal(f"{address} exists, and no export wrote it. Remove it, or give another path.")


def _exists(client: Client, address: Address) -> bool:
    # Unlike a HEAD request, a listing says why it was refused.
    reply = client.list_objects_v2(Bucket=address.bucket, Prefix=address.key, MaxKeys=1)
    return any(item["Key"] == address.key for item in reply.get("Contents", ()))


def _earlier_export(client: Client, folder: Address, overwrite: bool) -> set[str]:
    """The paths of the objects that an upload to the folder replaces. Anything but an earlier export is refused."""
    ours = _claimed_entries(client, folder)
    paths = set()
    for path, _ in listing(client, folder):
        if _entry_of(path) not in ours:
            raise Refusal(f"path: {folder} holds {path}, which no export wrote. Give a new or empty folder.")
        paths.add(path)
    if paths and not overwrite:
        raise Refusal(f"path: {folder} holds an earlier export. Give overwrite to replace it, or another path.")
    return paths


def _entry_of(path: str) -> str:
    return path.partition("/")[0]


def _claimed_entries(client: Client, folder: Address) -> set[str]:
    """The entries of a folder that its manifest lists, or that an unfinished upload was to replace or write."""
    claimed = {outputs.MANIFEST, objects.UNFINISHED}
    for address in map(folder.joined, tuple(claimed)):
        if _exists(client, address):
            claimed |= outputs.listed_entries(client.get_object(Bucket=address.bucket, Key=address.key)["Body"].read())
    return claimed


async def _upload_folder(client: Client, local: Path, folder: Address, *, overwrite: bool) -> None:
    """Replace the folder's objects. S3 cannot do that at once, so a marker keeps imports away until it is done."""
    earlier = await to_thread.run_sync(_earlier_export, client, folder, overwrite)
    entries = await to_thread.run_sync(objects.entries, local)
    marker = local.with_name(objects.UNFINISHED)
    marker.write_text(dumps({"cases": sorted({_entry_of(path) for path in (*earlier, *entries)})}), encoding="utf-8")

    def delete(path: str) -> None:
        client.delete_object(Bucket=folder.bucket, Key=folder.joined(path).key)

    await to_thread.run_sync(objects.put, client, marker, folder.joined(objects.UNFINISHED))
    await for_each(earlier - entries.keys() - {objects.UNFINISHED}, delete)
    await for_each(entries, lambda path: objects.put(client, entries[path], folder.joined(path)))
    await to_thread.run_sync(delete, objects.UNFINISHED)
