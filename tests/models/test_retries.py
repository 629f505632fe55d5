"""Which faults of a provider are retried, and after how long."""

import email.utils
import json
import time

import pytest
from support import HANG_UP, Raw, chat

from evalwright.formats.replies.waits import retry_after


@pytest.mark.parametrize("garbage", [HANG_UP, Raw(200, "<html>"), {"choices": []}, chat("x", finish="error")])
async def test_garbage_from_a_provider_is_retried(garbage, user, server):
    server.replies(garbage, chat("fine"))
    assert (await user.try_once(server.model()))["transcript"]["output"] == "fine"


@pytest.mark.slow
@pytest.mark.parametrize("characters_sent", [40, None], ids=["half of the JSON", "all of the JSON"])
async def test_a_body_that_is_cut_off_is_retried_and_never_graded(characters_sent, user, server):
    body = json.dumps(chat("cut"))
    cut_off = Raw(200, body[:characters_sent], {"Content-Length": len(body) + 1, "Connection": "close"})
    server.replies(cut_off, cut_off, chat("whole"))
    test = {"input": "hi", "expected": "whole", "graders": [{"type": "equals"}]}

    without_retry = await user.try_once(server.model(), test, retries=0)
    assert (without_retry["outcome"], without_retry.get("scores", [])) == ("errored", [])
    retried = await user.try_once(server.model(), test, retries=1)
    assert (retried["outcome"], len(server.requests)) == ("passed", 3)


@pytest.mark.parametrize(
    "reply", [Raw(429, {"error": {"code": "insufficient_quota"}}), Raw(429, "later", {"Retry-After": "3600"})]
)
async def test_a_wait_that_cannot_help_is_not_made(reply, user, server):
    server.replies(reply)
    assert (await user.try_once(server.model()))["outcome"] == "errored"
    assert len(server.requests) == 1


def test_retry_after_forms():
    in_a_minute = email.utils.formatdate(time.time() + 60, usegmt=True)
    assert retry_after({"retry-after": in_a_minute}) == pytest.approx(60, abs=10)
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert [retry_after({"retry-after": text}) for text in ("soon", "nan", "-3")] == [None, None, 0]
