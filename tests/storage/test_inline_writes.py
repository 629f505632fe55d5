"""Transactions whose statements run in the event loop's thread."""

import threading

import pytest

from evalwright.core.transcript import Transcript
from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.storage import transcripts

NOTE_THREAD = "CREATE TEMP TRIGGER noting AFTER INSERT ON transcripts BEGIN SELECT note_thread(); END"


@pytest.mark.parametrize(("characters", "is_inline"), [(100, True), (600_000, False)])
async def test_large_transcripts_are_not_written_in_the_event_loop(characters, is_inline, root):
    batch = [Transcript(output="x" * characters)] * 2
    threads = set()
    async with open_lab(Project.at(root)) as lab:
        async with lab.db.write(inline=True) as tx:
            await tx._connection.create_function("note_thread", 0, lambda: threads.add(threading.get_ident()))
            await tx.run(NOTE_THREAD)
            ids = await transcripts.add(tx, batch)
        async with lab.db.read() as tx:
            stored = await transcripts.get_many(tx, ids)
    assert list(stored.values()) == batch
    assert [thread == threading.get_ident() for thread in threads] == [is_inline]
