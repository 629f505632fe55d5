"""The attached files that a page shows. Each is held once, under its hash, however many trials have it."""

from collections.abc import Iterable

from evalwright.core.text import count
from evalwright.host.attachments import Attachment
from evalwright.storage import blobs
from evalwright.storage.definitions import Version
from evalwright.storage.sqlite.transactions import Tx

MAX_BYTES = 30_000_000


class PageAttachments:
    """Collects tests' attachments as data URLs, until they fill `room` bytes."""

    def __init__(self, room: int = MAX_BYTES) -> None:
        self.urls: dict[str, str] = {}
        self._limit = room
        self._room = room
        self._left_out: set[str] = set()

    async def add(self, tx: Tx, tests: Iterable[Version]) -> None:
        for test in tests:
            for path, content_hash in hashes_of(test).items():
                if content_hash not in self.urls and content_hash not in self._left_out:
                    await self._add_file(tx, path, content_hash)

    async def _add_file(self, tx: Tx, path: str, content_hash: str) -> None:
        contents = await blobs.get(tx, [content_hash])
        if not contents:
            # The test came from an export, which holds no files.
            return
        url = Attachment(path, contents[content_hash]).data_url
        if len(url) > self._room:
            self._left_out.add(content_hash)
            return
        self.urls[content_hash] = url
        self._room -= len(url)

    def omissions(self) -> list[str]:
        """A sentence on the files that did not fit, if any."""
        if not self._left_out:
            return []
        files = count(len(self._left_out), "attached file")
        return [f"To keep the attachments under {self._limit / 1e6:g} MB, the page only names {files}."]


def hashes_of(test: Version) -> dict[str, str]:
    """The content hash of each of a test's attachments, by its path."""
    stored = test.sources.files
    return {path: stored[path] for path in test.spec.get("attachments", ()) if path in stored}
