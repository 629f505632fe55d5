"""A trial's model calls and reasoning, in get_trial, the jsonl export and the report."""

import pytest
from support import Raw, chat
from support.judges import PRICE
from support.pages.browser import HOSTILE, assert_fits_a_phone, assert_inert, browser_page

from evalwright.core.calls.model_calls import ModelCall
from evalwright.tools.run.model_call_views import call_views


async def retried_run(user, server):
    """A run of one trial, whose first call is turned away and whose second is cut."""
    answer = chat("hello", finish="length", reasoning_content="A greeting.") | {"id": HOSTILE, "provider": "Fireworks"}
    server.replies(Raw(503, "busy", {"retry-after": "0"}), answer)
    await user.save_agent(name="bot", spec=server.model(price=PRICE))
    await user.linked([{"name": "t", "input": "hi", "graders": [{"type": "equals", "value": "hello"}]}])
    return await user.run()


async def test_each_call_is_shown_and_survives_an_export(user, server):
    run = await retried_run(user, server)
    transcript = (await user.only_trial(run))["transcript"]
    turned_away, answered = transcript["model_calls"]
    assert turned_away["status"] == 503 and "busy" in turned_away["error"]
    assert answered["latency_ms"] > 0
    assert answered == {
        "id": HOSTILE,
        "model": "served-model-001",
        "provider": "Fireworks",
        "latency_ms": answered["latency_ms"],
        "finish_reason": "length",
        "incomplete": "cut",
        "tokens": {"prompt": 10, "completion": 5},
        "cost_usd": 0.02,
        "cost_source": "spec",
    }
    assert transcript["messages"][-1]["reasoning"] == "A greeting."
    assert run["summary"]["cost_by_source"] == {"spec": 0.02}

    await user.export(run_id=run["run_id"], format="jsonl", path="out.jsonl")
    restored = await user.import_run(path="out.jsonl", agent="again", wait_s=60)
    again = (await user.only_trial(restored))["transcript"]
    assert (again["model_calls"], again["messages"]) == (transcript["model_calls"], transcript["messages"])
    assert restored["summary"]["cost_by_source"] == {"spec": 0.02}
    assert again["incomplete"] == transcript["incomplete"] == "cut"
    assert restored["summary"]["incomplete"] == run["summary"]["incomplete"] == {"cut": 1}


def test_a_long_list_keeps_its_ends():
    views = call_views([ModelCall(id=str(number)) for number in range(11)])
    assert [view.get("id", view) for view in views] == [*"0123", {"left_out": 3}, *"789", "10"]


@pytest.mark.slow
async def test_the_report_shows_them_as_text(user, server):
    run = await retried_run(user, server)
    await user.export(run_id=run["run_id"], format="html", path="out.html")
    async with browser_page() as page:
        await page.goto((user.root / "out.html").as_uri())
        await page.locator(".trial").first.click()
        await page.get_by_text("Reasoning (not graded)").click()
        assert "A greeting." in await page.locator("details.reasoning").inner_text()
        assert await page.get_by_text("Incomplete: the reply hit max_tokens.").is_visible()
        await page.get_by_text("Model calls").click()
        shown = await page.locator("details.model-calls").inner_text()
        for text in (HOSTILE, "served-model-001", "Fireworks", "10 prompt, 5 completion", "$0.02 (spec)", "busy"):
            assert text in shown
        await assert_inert(page)
        await assert_fits_a_phone(page)


@pytest.mark.slow
async def test_the_cost_by_source_includes_reruns_as_the_cost_does(user, server):
    await user.save_agent(name="bot", spec=server.model(price=PRICE))
    await user.linked([{"name": "t", "input": "hi", "graders": [{"type": "equals", "value": "hi"}]}])
    baseline = await user.run()
    server.replies(chat("wrong"))

    summary = (await user.run(baseline=baseline["run_id"], confirm=True))["summary"]

    assert summary["reruns"]["cost_usd"] > 0
    assert summary["cost_by_source"] == {"spec": summary["cost_usd"]}
