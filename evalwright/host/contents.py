"""The stored files that trials are using, of which memory holds one copy however many trials use them."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager

import anyio

LoadContents = Callable[[Iterable[str]], Awaitable[dict[str, bytes]]]
"""Fetches stored files: given content hashes, it returns the contents by hash."""


class SharedContents:
    """Loads each stored file once for as long as any trial holds it."""

    def __init__(self, load: LoadContents) -> None:
        self._load = load
        self._holders: Counter[str] = Counter()
        self._held: dict[str, bytes] = {}
        self._loading = anyio.Lock(fast_acquire=True)

    @contextmanager
    def holding(self, hashes: Iterable[str]) -> Iterator[None]:
        """Keep these files, once they have been loaded, until the block ends."""
        distinct = set(hashes)
        self._holders.update(distinct)
        try:
            yield
        finally:
            for content_hash in distinct:
                self._holders[content_hash] -= 1
                if not self._holders[content_hash]:
                    del self._holders[content_hash]
                    self._held.pop(content_hash, None)

    async def load(self, hashes: Iterable[str]) -> dict[str, bytes]:
        """A `LoadContents` that fetches only what is not held."""
        wanted = set(hashes)
        async with self._loading:
            contents = {content_hash: self._held[content_hash] for content_hash in wanted & self._held.keys()}
            if missing := wanted - contents.keys():
                contents |= await self._load(missing)
                for content_hash in contents.keys() & self._holders.keys():
                    self._held[content_hash] = contents[content_hash]
        return contents
