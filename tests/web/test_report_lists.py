"""The results page in a browser: finding trials, their addresses, the keyboard, and a source that is slow or fails."""

import re

import pytest
from support.pages.browser import assert_accessible, browser_page
from support.pages.reports import exported, imported, verdicts

pytestmark = pytest.mark.slow

# Presses Next until the end, and gives the texts of each page's links.
_EVERY_PAGE = """section => {
  const names = [];
  const next = [...section.querySelectorAll(".pager button")].at(-1);
  for (;;) {
    names.push(...[...section.querySelectorAll("tbody a")].map((link) => link.textContent));
    if (next.disabled) return names;
    next.click();
  }
}"""


async def test_every_one_of_360_regressions_can_be_reached(user):
    from playwright.async_api import expect

    old = await imported(user, verdicts([n < 360 for n in range(370)], "old answer"))
    new = await imported(user, verdicts([n >= 365 for n in range(370)], "new answer"), agent="new")
    report = await exported(user, new, baseline=old)
    async with browser_page() as page:
        await page.goto(report.path.as_uri())
        await page.get_by_label("Which changes").select_option("regressed")
        assert sorted(await page.locator("#changes").evaluate(_EVERY_PAGE)) == sorted(f"s/t{n}" for n in range(360))

        await page.locator("#changes tbody a").last.click()
        await expect(page.locator(".titles .side")).to_contain_text(["Baseline ✓ passed", "Candidate ✕ failed"])
        await expect(page.locator(".parting + .sides .side")).to_contain_text(["old answer", "new answer"])
        await expect(page.locator(".shared")).to_contain_text("q359")
        await page.keyboard.press("j")
        await expect(page.locator(".reader h1")).to_have_text("✓ passed s/t365")
        await expect(page.locator(".titles .side")).to_contain_text(["Baseline ✕ failed", "Candidate ✓ passed"])

        await page.keyboard.press("Escape")
        await page.get_by_role("link", name="Read the 360 regressed tests").click()
        await expect(page.locator("#transcripts .pager")).to_contain_text("1–20 of 360 trials")
        await page.get_by_label("Change", exact=True).select_option("improved")
        await expect(page.locator(".trial .test-name")).to_have_text([f"s/t{n}" for n in range(365, 370)])


async def test_a_search_finds_one_trial_among_a_thousand(user):
    from playwright.async_api import expect

    def record(number):
        is_it = number == 777
        call = {"id": "1", "function": {"name": "void_ticket" if is_it else "look_up", "arguments": '{"id": "a.c"}'}}
        result = "row\n" * 80 + ("Überbucht" if is_it else "fine")
        messages = [
            {"role": "system", "content": "Use void_ticket with care."},
            {"role": "user", "content": "My flight to Tromsø" if is_it else f"Flight {number}"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": result},
            {"role": "assistant", "content": "words " * 100 + ("(sorry)" if is_it else "")},
        ]
        return {"name": f"t{number}", "messages": messages, "passed": not is_it}

    path = user.write_lines("log.jsonl", map(record, range(1000)))
    mapping = {"name": "name", "transcript": "messages", "passed": "passed"}
    run = await user.import_run(path=path, agent="bot", mapping=mapping, wait_s=90)
    async with browser_page() as page:
        await page.goto((await exported(user, run["run_id"])).path.as_uri())
        search = page.get_by_label("Search inputs")
        for words in ("VOID_TICKET", "tromsø", "(sorry", "überbucht"):
            await search.fill(words)
            await expect(page.locator(".trial mark")).to_have_text([re.compile(re.escape(words), re.IGNORECASE)])
            await expect(page.locator(".trial .test-name")).to_have_text(["log/t777"])
        await page.locator(".trial").click()
        await expect(page.locator(".reader .unfold")).to_have_text("Show less")
        assert await page.evaluate("[...CSS.highlights.get('match')].map(String)") == ["Überbucht"]

        await page.go_back()
        await expect(search).to_have_value("überbucht")
        await search.fill("f.ne")
        await expect(page.locator("#transcripts")).to_contain_text("No trial matches")
        await page.go_back()
        await expect(page.locator("#transcripts .pager")).to_contain_text("of 1,000 trials")


async def test_a_trial_has_an_address_and_back_goes_one_step(user):
    from playwright.async_api import expect

    report = await exported(user, await imported(user, verdicts([0] * 25 + [1])))
    address = report.path.as_uri()
    ids = {row["test"]: row["id"] for row in report.rows}
    async with browser_page() as page:
        title = page.locator(".reader h1")
        await page.goto(f"{address}#trial={ids['s/t25']}")
        await expect(title).to_have_text("✓ passed s/t25")
        await page.goto(f"{address}#trial=t_nothing_1")
        await expect(page.get_by_role("alert")).to_have_text("This report does not hold the trial t_nothing_1.")
        await page.goto(f"{address}#tests")
        await expect(page.locator("#tests")).to_be_focused()

        await page.get_by_label("Outcome", exact=True).select_option("failed")
        row = page.locator(".trial").nth(18)
        await expect(page.locator("#transcripts .pager")).to_contain_text("of 25 trials")
        await row.focus()
        await page.keyboard.press("Enter")
        await expect(title).to_contain_text("s/t18")
        await page.keyboard.press("Escape")
        await expect(row).to_be_focused()
        await expect(row).to_be_in_viewport()

        await page.keyboard.press("Enter")
        await expect(title).to_contain_text("s/t18")
        await page.keyboard.type("jjj")
        await expect(title).to_contain_text("s/t21")
        assert page.url.endswith(f"trial={ids['s/t21']}")
        await page.reload()
        await expect(title).to_contain_text("s/t21")
        for earlier in ("s/t20", "s/t19", "s/t18"):
            await page.go_back()
            await expect(title).to_contain_text(earlier)
        await page.go_back()
        await expect(page.get_by_label("Outcome", exact=True)).to_have_value("failed")
        await expect(page.locator("#transcripts .pager")).to_contain_text("1–20 of 25 trials")


# A second results page whose replies wait until `release` is called, and fail while `broken` is set.
_WITH_A_SLOW_SOURCE = """async () => {
  const source = new EmbeddedSource(readDataBlock("report"));
  const waiting = [];
  window.release = () => waiting.splice(0).reverse().forEach((resume) => resume());
  const trials = source.trials.bind(source);
  source.trials = async (filter, ...page) => {
    if (filter.outcome) await new Promise((resume) => waiting.push(resume));
    if (window.broken) throw new Error("The server does not answer.");
    return trials(filter, ...page);
  };
  const results = new ResultsPage(source, hashAddresses({ run: "r_1" }));
  document.querySelector("main").replaceChildren(results.node);
  await results.show();
}"""


async def test_a_late_reply_is_dropped_and_a_failed_one_can_be_asked_for_again(user):
    from playwright.async_api import expect

    report = await exported(user, await imported(user, verdicts([0, 1, 1])))
    async with browser_page() as page:
        await page.goto(report.path.as_uri())
        await page.evaluate(_WITH_A_SLOW_SOURCE)
        outcome = page.get_by_label("Outcome", exact=True)
        await outcome.select_option("failed")
        await outcome.select_option("passed")
        await page.evaluate("release()")
        await expect(page.locator(".trial .test-name")).to_have_text(["s/t1", "s/t2"])
        assert page.url.endswith("#run=r_1&outcome=passed&section=transcripts")

        await page.evaluate("window.broken = true")
        await outcome.select_option("")
        await expect(page.get_by_role("alert")).to_have_text("The server does not answer.")
        await assert_accessible(page)
        await page.evaluate("window.broken = false")
        await page.get_by_text("Try again").click()
        await expect(page.locator(".trial")).to_have_count(3)
