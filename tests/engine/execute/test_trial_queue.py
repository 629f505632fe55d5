"""The queue of pending trials, while it reads its next page."""

import asyncio

import pytest
from support import echo_tests
from support.agents import model_bot

from evalwright.engine.execute.trial_queue import TrialQueue
from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.storage import runs

pytestmark = pytest.mark.slow


@pytest.fixture
async def queue(user, server, root):
    """The queue of a run with three pending trials, before its first page is read."""
    server.hold_after(0)
    await model_bot(user, server, echo_tests(3))
    run_id = (await user.start_run(agent="bot"))["run_id"]
    await user.cancel_run(run_id=run_id)
    async with open_lab(Project.at(root)) as lab:
        async with lab.db.read() as tx:
            run = await runs.get(tx, run_id)
        yield TrialQueue(lab.db, run)


async def waiting_slots(queue, count):
    """Slots that have asked for a trial. The first is reading the page, and the others wait for it."""
    slots = [asyncio.create_task(queue.next()) for _ in range(count)]
    await asyncio.sleep(0)
    assert not any(slot.done() for slot in slots)
    return slots


async def test_a_queue_that_is_closed_during_a_refill_hands_out_nothing_more(queue):
    slots = await waiting_slots(queue, 2)
    queue.close()
    assert await asyncio.gather(*slots) == [None, None]
    assert await queue.next() is None


async def test_another_slot_refills_the_queue_if_the_first_is_cancelled(queue):
    first, *others = await waiting_slots(queue, 4)
    first.cancel()
    trials = await asyncio.gather(*others)
    assert sorted(trial.test.name for trial in trials) == ["t0", "t1", "t2"]
    assert await queue.next() is None
