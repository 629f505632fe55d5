"""Reading results in a browser: the first screen, a run, a comparison, and their addresses."""

import re

import pytest
from support import echo_tests
from support.pages.browser import HOSTILE, assert_accessible, assert_fits_a_phone, assert_inert, browser_page
from support.pages.viewer import served, served_in_thread

pytestmark = pytest.mark.slow


def expect(locator):
    from playwright.async_api import expect

    return expect(locator)


async def test_progress_is_live_on_the_first_screen_and_on_a_run(user, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(5, wrong=[4]))
    server.hold_after(2)
    with served(user.root) as address:
        async with browser_page() as page:
            await page.goto(address.partition("#")[0])
            await expect(page.get_by_role("alert")).to_contain_text("open the address")
            await page.goto(address)
            await expect(page.locator("main")).to_contain_text("no runs yet")
            await expect(page.get_by_role("alert")).to_have_count(0)
            await user.run(wait_s=0, concurrency=1, name=HOSTILE)
            await expect(page.locator(".progress")).to_have_text("2 of 5running")
            await assert_inert(page)
            await page.get_by_role("link", name=HOSTILE).click()
            await expect(page.locator(".live")).to_have_text("2 of 5running")
            await expect(page.locator("#verdict")).to_contain_text("3 pending")
            await assert_accessible(page)
            server.release.set()
            await expect(page.locator("#verdict")).to_contain_text("4 passed, 1 failed")
            await expect(page.locator("a.trial").first).to_contain_text("failed")
            await expect(page.locator(".live")).to_be_hidden()
            await assert_inert(page)


async def test_two_runs_are_compared_and_every_view_has_an_address(user):
    await user.python_agent()
    await user.linked(echo_tests(8))
    old = (await user.run(name="before"))["run_id"]
    await user.python_agent("def answer(case):\n    return 'no idea' if case['input'] < 'q3' else case['input']\n")
    new = (await user.run(name="after"))["run_id"]
    compared = await user.compare_runs(baseline=old, candidate=new)
    with served_in_thread(user.root) as address:
        async with browser_page() as page:
            await page.goto(address)
            await expect(page.locator(".trend figcaption").first).to_have_text("Pass rate62.5%")
            await expect(page.locator(".outcomes b")).to_have_text(["62.5%", "100.0%"])
            await page.get_by_label("Compare after").check()
            await page.get_by_label("Compare before").check()
            await assert_accessible(page)
            await page.get_by_role("link", name="Compare").click()
            assert page.url.endswith(f"#run={new}&baseline={old}")
            await expect(page.locator("#verdict")).to_contain_text(compared["reason"])
            await expect(page.locator("#verdict")).to_contain_text(f"{-100 * compared['delta']:.1f}")
            await expect(page.locator("#failures")).to_be_visible()
            await assert_accessible(page)

            rows = page.locator("a.trial")
            await page.locator("#transcripts").get_by_role("searchbox").fill("NO IDEA")
            await expect(rows).to_have_count(3)
            await page.reload()
            await expect(rows).to_have_count(3)
            await rows.first.click()
            await expect(page.locator(".pair-view")).to_contain_text("no idea")
            await assert_accessible(page)
            # The tab has no token in its address, and none from the tab that opened it.
            async with page.context.expect_page() as opened:
                await page.evaluate("open(location.href, '_blank', 'noopener')")
            await expect((await opened.value).locator(".pair-view")).to_contain_text("no idea")
            await page.go_back()
            await expect(rows).to_have_count(3)
            await expect(rows.first).to_be_visible()

            await page.goto(f"{address.partition('#')[0]}#trial=t_{new[2:]}_1")
            await expect(page).to_have_url(re.compile(f"#run={new}&trial=t_{new[2:]}_1$"))
            await page.get_by_role("link", name="Label this trial").click()
            await expect(page.locator(".panel")).to_contain_text("You have seen this verdict")
            await page.goto(f"{address}&run=r_000000")
            await expect(page.get_by_role("alert")).to_contain_text("no run")
            await page.get_by_role("link", name="Runs").click()
            await expect(page.locator(".trend").first).to_be_visible()
            await assert_fits_a_phone(page)
            await assert_accessible(page)
