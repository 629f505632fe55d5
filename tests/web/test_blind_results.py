"""Wherever the results page ties a verdict to a trial, it either covers the verdict or records that it was seen."""

import contextlib
import json

import pytest
from support.pages.browser import assert_accessible, assert_fits_a_phone, browser_page
from support.pages.viewer import (
    answers,
    imported,
    judge,
    judged,
    served_in_thread,
    standing_labels,
    trial_ids,
    viewer,
)
from support.servers.scripted_server import chat

pytestmark = pytest.mark.slow


def expect(locator):
    from playwright.async_api import expect

    return expect(locator)


@contextlib.asynccontextmanager
async def opened(user, route, height):
    """The page at this route, and a function that says which of some trials are no longer blind, by their index."""
    with served_in_thread(user.root) as address:
        async with browser_page() as page, viewer(user.root) as ask:

            async def seen(ids):
                # An element is reported a frame after it comes onto the screen.
                await page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
                await page.evaluate("new Promise(done => setTimeout(done))")
                await page.wait_for_function("() => !Object.keys(localStorage).some(key => key.includes('sightings'))")
                return [index for index, name in enumerate(ids) if (await ask("trial", trial_id=name))["seen"]]

            await page.set_viewport_size({"width": 1280, "height": height})
            await page.goto(f"{address}&{route}")
            yield page, seen


def fail_rubbish(server):
    def verdict(request):
        return chat(json.dumps({"reasoning": "I mused", "verdict": "fail" if "rubbish" in str(request) else "pass"}))

    server.script = verdict


async def test_opening_a_comparison_shows_no_verdict_until_asked(user, server):
    fail_rubbish(server)
    old = await imported(user, "old", answers("fine", 4), graders=[judge(server)])
    new = await imported(user, "new", answers("rubbish", 2) + answers("good", 4)[2:], graders=[judge(server)])
    ids = trial_ids(new, 4) + trial_ids(old, 4)
    async with opened(user, f"run={new}&baseline={old}", height=5_000) as (page, seen):
        await expect(page.locator("#failures")).to_be_visible()
        await expect(page.locator(".cover")).to_have_count(3)
        for giveaway in ("shared/t", "I mused"):
            await expect(page.locator("main")).not_to_contain_text(giveaway)
        assert await seen(ids) == []
        await assert_accessible(page)
        await assert_fits_a_phone(page)

        await page.set_viewport_size({"width": 1280, "height": 200})
        await page.locator("#changes").get_by_role("button", name="Show verdicts").press("Enter")
        await expect(page.locator("#changes")).to_be_focused()
        for link in await page.locator("#changes td a").all():
            await link.evaluate("link => link.scrollIntoView({ block: 'end' })")
            await seen([])
        assert await seen(ids) == [0, 1, 4, 5]
        await page.reload()
        await expect(page.locator("#failures")).to_contain_text("I mused")
        await expect(page.locator(".cover")).to_have_count(0)


async def test_the_heat_map_and_a_clusters_example_count_once_on_the_screen_or_on_paper(user, server):
    run_id, ids = await judged(user, server, [judge(server)], count=50)
    async with opened(user, f"run={run_id}", height=200) as (page, seen):
        await expect(page.locator("#failures")).to_be_attached()
        # Unlike a click, this scrolls nothing into view.
        await page.evaluate("HTMLElement.prototype.focus = () => {}; document.querySelector('.cover button').click()")
        await expect(page.locator("#tests a.cell")).to_have_count(48)
        assert await seen(ids) == []

        await page.locator(".cluster .muted").evaluate("example => example.scrollIntoView()")
        assert await seen(ids) == [0]
        await page.locator("#tests").get_by_role("searchbox").fill("t37")
        await page.locator("#tests a.cell").scroll_into_view_if_needed()
        await expect(page.locator("#tests a.cell")).to_contain_text("t37")
        after_search = await seen(ids)
        assert 37 in after_search and len(after_search) < 48

        await page.locator("#tests").get_by_role("searchbox").fill("")
        await page.pdf()
        assert await seen(ids) == list(range(50))


async def test_the_menu_of_other_trials_gives_outcomes_only_when_they_are_recorded(user, server):
    fail_rubbish(server)
    records = [{"name": "t", "input": "q", "output": f"rubbish {n}", "repetition": n} for n in range(3)]
    run_id = await imported(user, "bot", records, graders=[judge(server)])
    ids = trial_ids(run_id, 3)
    async with opened(user, f"run={run_id}&trial={ids[0]}", height=200) as (page, seen):
        menu = page.get_by_role("combobox", name="Beside it")
        await expect(menu.locator("option")).to_have_text(["No other trial", "repetition 1", "repetition 2"])
        await menu.focus()
        assert await seen(ids) == [0]

        await page.evaluate(f"sessionStorage['evalwright-revealed-{run_id}'] = true")
        await page.reload()
        await expect(menu.locator("option").last).to_contain_text("failed")
        assert await seen(ids) == [0]
        await menu.focus()
        assert await seen(ids) == [0, 1, 2]


async def test_a_row_that_was_on_the_screen_counts_even_if_the_server_hears_of_it_late(user, server):
    run_id, ids = await judged(user, server, [judge(server)], count=20)
    async with opened(user, f"run={run_id}&search=t19", height=200) as (page, _):
        await expect(page.locator("a.trial")).to_have_count(1)
        await page.route("**/api/shown", lambda route: route.abort())
        await page.reload()
        async with page.expect_request("**/api/shown"):
            await page.locator("a.trial").scroll_into_view_if_needed()
        labelling = f"{page.url.partition('#')[0]}#labelling={run_id}&judge=kind"
        await page.goto(f"{labelling}&trial={ids[19]}")
        await page.reload()
        await expect(page.locator(".reading h2")).to_have_text("log/t19")
        await page.keyboard.press("f")
        await page.wait_for_event("requestfailed")
        assert await standing_labels(user, ids[19]) == []
        await page.unroute("**/api/shown")
        await expect(page.locator(".saving")).to_have_text("Saved")

        await page.goto(f"{labelling}&trial={ids[0]}")
        await expect(page.locator(".reading h2")).to_have_text("log/t0")
        await page.keyboard.press("f")
        await expect(page.locator(".saving")).to_have_text("Saved")
    [never_shown] = await standing_labels(user, ids[0])
    [shown] = await standing_labels(user, ids[19])
    assert "after_verdict" not in never_shown and shown["after_verdict"]


async def test_a_run_without_a_judge_is_not_covered_and_its_sightings_count(user):
    run_id = await imported(user, "bot", [record | {"passed": True} for record in answers("fine", 25)])
    async with opened(user, f"run={run_id}", height=5_000) as (page, seen):
        await expect(page.locator("#tests a.cell")).to_have_count(25)
        assert await seen(trial_ids(run_id, 25)) == list(range(25))


async def test_a_label_in_a_second_tab_waits_for_what_the_first_has_shown(user, server):
    run_id, [trial, *_] = await judged(user, server, [judge(server)])
    async with opened(user, f"run={run_id}", height=900) as (first, _):
        await first.route("**/api/shown", lambda route: route.abort())
        async with first.expect_request("**/api/shown"):
            await first.get_by_role("link", name="Trials", exact=True).click()
        async with first.expect_popup() as popup:
            await first.evaluate(f"open('#labelling={run_id}&judge=kind&trial={trial}', '_blank', 'noopener')")
        second = await popup.value
        await first.goto("about:blank")
        await expect(second.locator(".reading h2")).to_have_text("log/t0")
        await second.keyboard.press("f")
        await expect(second.locator(".saving")).to_have_text("Saved")
    [label] = await standing_labels(user, trial)
    assert label["after_verdict"]
