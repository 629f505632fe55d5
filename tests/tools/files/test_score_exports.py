"""Scores, win rates and changed tags in every report and export."""

import csv
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.pages.browser import HOSTILE, assert_fits_a_phone, assert_inert, browser_page
from support.processes.command_line import cli
from support.verdicts.scored_runs import (
    OUTAGE,
    dictated_grader,
    pairwise_judge,
    rated,
    rating_judge,
    run_with_replies,
    save_suite,
)

pytestmark = pytest.mark.slow


async def export(user, run, kind):
    return Path((await user.export(run_id=run["run_id"], format=kind))["path"])


async def search_run(user, server):
    """An optional grader's metrics, with one outage and one held-out test."""
    graders = [dictated_grader(user, required=False), {"type": "contains", "value": "score"}]
    await save_suite(user, graders, 3)
    await user.save_tests(tests=[{"name": "t3", "input": "3", "graders": graders, "holdout": True}], suite="main")
    results = [{"score": score, "metrics": {"drift": drift}} for score, drift in ((0.5, -2), (0.25, 4), (0.75, 10))]
    return await run_with_replies(user, server, "bot", [*results[:2], OUTAGE, results[2]])


async def fallen_run(user, server):
    """Every rating falls, and the tests of one tag fail."""
    await save_suite(user, [rating_judge(server)], 20, tags=lambda n: [HOSTILE] if n < 8 else [])
    old = await run_with_replies(user, server, "old", rated(5) * 20)
    return await run_with_replies(user, server, "new", rated(1) * 8 + rated(3) * 12, baseline=old["run_id"])


async def test_csv_has_a_column_for_each_score(user, server):
    path = await export(user, await search_run(user, server), "csv")

    rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())

    assert {row["test"]: (row["score:search"], row["score:search.drift"]) for row in rows} == {
        "t0": ("0.5", "-2.0"),
        "t1": ("0.25", "4.0"),
        "t2": ("", ""),
    }


async def test_junit_markdown_and_the_terminal_give_the_means(user, server):
    run = await search_run(user, server)
    low, high = run["summary"]["scores"]["search"]["interval"]

    [suite] = ElementTree.parse(await export(user, run, "junit")).getroot()
    markdown = (await export(user, run, "markdown")).read_text()
    printed = cli(user.root, "get-run", run["run_id"]).stdout

    properties = {item.get("name"): item.get("value") for item in suite[0]}
    assert (suite[0].tag, properties["score:search"], properties["score:search.drift"]) == ("properties", "0.5", "4")
    assert [float(end) for end in properties["interval:search"].split(" to ")] == pytest.approx([low, high], abs=1e-5)
    assert f"| **0.5** ({low:.4g} to {high:.4g}); 0.375 if errors fail | 3 |" in markdown
    assert f"search 0.5 ({low:.4g} to {high:.4g}), or 0.375 if the errors are failures; search.drift 4 (" in printed


async def test_markdown_shows_changed_scores_and_tags_as_text(user, server):
    markdown = (await export(user, await fallen_run(user, server), "markdown")).read_text()

    assert "| `quality` | worse | 5 | 2.2 | -2.8 (" in markdown
    assert f"| `{HOSTILE}` | worse | 8 | -100 (" in markdown
    assert "<script>" not in re.sub("`[^`]*`", "", markdown)


async def test_the_html_report_shows_scores_and_tags_in_a_browser(user, server):
    from playwright.async_api import expect

    path = await export(user, await fallen_run(user, server), "html")

    async with browser_page() as page:
        await page.goto(path.as_uri())
        await expect(page.locator("#scores tbody tr")).to_contain_text(
            [re.compile("new.*2.2"), re.compile("baseline5")]
        )
        await expect(page.locator("#changes")).to_contain_text(re.compile("quality.*worse52.2−2.8"))
        await expect(page.locator("#changes tr", has_text=HOSTILE)).to_contain_text("worse8−100.0")
        await assert_inert(page)
        await assert_fits_a_phone(page)


async def test_the_html_report_says_when_a_win_rate_decides(user, server):
    from playwright.async_api import expect

    await save_suite(user, [pairwise_judge(server), {"type": "contains", "value": "rated"}], 20)
    old = await run_with_replies(user, server, "old", rated(3) * 20, skip_judges=True)
    new = await run_with_replies(user, server, "new", rated(4) * 16 + rated(2) * 4, baseline=old["run_id"])

    async with browser_page() as page:
        await page.goto((await export(user, new, "html")).as_uri())
        await expect(page.locator("h1")).to_have_text("Better than the baseline")
        await expect(page.locator("#verdict")).to_contain_text("Win rate, points above even+30.0")
        await expect(page.locator("#leaderboard")).to_contain_text("Score = win rate under “preferred”")
        await expect(page.locator("#leaderboard tbody tr").first).to_contain_text("0.800")
        assert not re.search("NaN|undefined|null", await page.locator("main").inner_text())
