"""The html export: its figures against the tools' own, and the page in a browser."""

import json
import random
import re
import shutil

import pytest
from support import REPO, chat, echo_tests
from support.agents import CENT
from support.pages.browser import HOSTILE, assert_fits_a_phone, assert_inert, browser_page
from support.pages.reports import Report, exported, imported, matrix, verdicts
from support.verdicts.scored_runs import OUTAGE, run_with_replies, save_suite

from evalwright.engine.exports import reader
from evalwright.engine.lab import open_lab
from evalwright.engine.plan.selection import pick_variants
from evalwright.host.project import Project
from evalwright.tools.files.html_report import write_html
from evalwright.tools.files.report_trials import TrialBuffer
from evalwright.tools.operation import Call


async def test_errors_do_not_lower_the_cost_that_is_ranked_and_plotted(user, server):
    await save_suite(user, [{"type": "contains", "value": "ok"}], 20)
    cheap = await run_with_replies(user, server, "cheap", ["ok"] * 20, spec={"price": {"input": 20, "output": 0}})
    dear = await run_with_replies(user, server, "dear", ["ok", "ok", "ok", OUTAGE] * 5, spec={"price": CENT})

    report = await exported(user, dear["run_id"], baseline=cheap["run_id"])

    assert [row["cost_usd"] for row in report.data["analysis"]["ranking"]] == pytest.approx([0.0002, 0.01])


async def test_a_matrix_has_the_tools_own_figures(user, server):
    run = await matrix(user, server)
    report, analysis = await exported(user, run["run_id"]), await user.analyze_run(run_id=run["run_id"])
    shown = report.data["analysis"]
    assert shown["conclusion"] == analysis["conclusion"]
    for row, theirs in zip(shown["ranking"], analysis["ranking"], strict=True):
        assert report.data["columns"][row["column"]]["selector"] == f"{run['run_id']}/{theirs['variant']}"
        figures = [theirs["pass_rate"], *theirs["interval"], theirs["cost_usd"]]
        assert [row["rate"], *row["interval"], row["cost_usd"]] == pytest.approx(figures, abs=1e-4)
    assert [t["p"] for t in shown["anova"]] == pytest.approx([t["p"] for t in analysis["anova"]], abs=1e-6)
    assert [column["summary"] for column in report.data["columns"]] == [item["summary"] for item in run["variants"]]
    assert [column["name"] for column in report.data["columns"]][::3] == ["small · dry", "large · <b>warm"]
    assert list(report.heat)[:5] == ["t0", "t1", "t2", "t3", "t5"]
    assert report.heat["t1"] == [(0, 2, 0), (0, 2, 0), (2, 0, 0), (2, 0, 0)]
    assert report.heat["t5"] == [(0, 0, 2)] * 4
    clusters = (await user.list_failures(run_id=run["run_id"]))["clusters"]
    assert [(c["id"], c["trials"]) for c in report.data["clusters"]] == [(c["cluster"], c["trials"]) for c in clusters]
    assert any("Errored trials" in text for text in report.data["warnings"])
    assert len(report.rows) == len(report.cards) == 64
    assert "window.ran=1<" not in report.text and "<b>" not in report.text and "default-src 'none'" in report.text

    best = f"{run['run_id']}/{run['variants'][2]['name']}"
    against = (await exported(user, run["run_id"], baseline=best)).data
    assert [(item["column"], item["regressed"]) for item in against["comparisons"]] == [(0, 3), (1, 3), (3, 0)]
    alone = await exported(user, best)
    assert alone.data["columns"][0]["summary"] == run["variants"][2]["summary"] and len(alone.rows) == 16


async def test_a_comparison_is_compare_runs_and_pairs_only_equal_inputs(user, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(tests := echo_tests(12))
    old = (await user.run())["run_id"]
    server.replies(chat("other"))
    await user.save_tests(tests=[tests[11] | {"input": "other", "expected": "other"}])
    new = (await user.run())["run_id"]
    report = await exported(user, new, baseline=old)
    theirs = await user.compare_runs(baseline=old, candidate=new, limit=100)
    changes = theirs.pop("changes")
    assert report.data["comparisons"] == [theirs | {"column": 0, "baseline_column": 1}] and theirs["verdict"] == "worse"
    assert report.data["changes"] == [[change | {"opens": change["trial_id"]} for change in changes]]
    assert set(theirs["warnings"]) <= set(report.data["warnings"])
    assert report.heat["t0"] == [(0, 1, 0), (1, 0, 0)] and report.heat["t11"] == [(1, 0, 0), (0, 0, 0)]
    assert "baseline" in await user.refused("export", run_id=new, baseline="r_nothing", path="bad.html")
    assert not (user.root / "bad.html").exists()


async def test_held_out_tests_are_only_in_aggregates_unless_asked_for(user, server):
    await user.save_agent(name="bot", spec=server.model())
    secret = {"name": "sealed-name", "input": "sealed-input", "expected": "sealed-answer", "holdout": True}
    await user.linked(
        [*echo_tests(3), secret | {"graders": [{"type": "equals", "name": "sealed-grader"}], "tags": ["sealed-tag"]}]
    )
    run = await user.run(baseline=(await user.run())["run_id"])
    report = await exported(user, run["run_id"])
    assert "sealed-" not in report.text + json.dumps(report.cards)
    assert [(c["summary"]["pass_rate"], c["baseline"]) for c in report.data["columns"]] == [(0.75, False), (0.75, True)]
    async with open_lab(Project.at(user.root)) as lab:
        async with lab.db.read() as tx:
            scope = reader.ExportScope(*await pick_variants(tx, run["run_id"]), holdout=True)
        await write_html(Call(lab), scope, None, user.root / "all.html")
    whole = Report(user.root / "all.html")
    assert "sealed-name" in whole.heat and "sealed-input" in json.dumps(whole.cards)


async def test_a_counterpart_is_the_other_side_unless_only_a_twin_passed(user):
    def repeated(outcomes):
        return [
            {"name": name, "input": name, "output": mark, "passed": mark == "p", "repetition": repetition}
            for name, marks in outcomes.items()
            for repetition, mark in enumerate(marks)
        ]

    old = await imported(user, repeated({"broke": "fp", "flaky": "ff", "fine": "pp", "hard": "ff"}))
    new = await imported(user, repeated({"broke": "ff", "flaky": "fp", "fine": "pp", "hard": "ff"}), agent="new")

    def counterparts(report):
        places = {card["id"]: f"{card['variant']} {card['test']} {card['repetition']}" for card in report.cards}
        return {places[card["id"]]: places[card["counterpart"]["id"]] for card in report.cards if card["counterpart"]}

    compared = counterparts(await exported(user, new, baseline=old))
    assert compared["new s/broke 0"] == "old s/broke 1" and compared["old s/broke 1"] == "new s/broke 1"
    assert compared["new s/flaky 0"] == compared["old s/flaky 0"] == "new s/flaky 1"
    assert compared["new s/fine 1"] == "old s/fine 1" and compared["new s/hard 1"] == "old s/hard 1"
    assert counterparts(await exported(user, new)) == {"new s/flaky 0": "new s/flaky 1"}


async def test_what_is_clipped_is_said_and_failures_outlast_passes(user):
    noise = random.Random(1).randbytes(20_000).hex()
    run_id = await imported(user, verdicts([1, 0, 1], output=noise))
    report = await exported(user, run_id)
    assert "clipped in 3 transcripts" in report.data["omissions"][0]
    assert "…(+20000)" in json.dumps(report.cards[0], ensure_ascii=False)
    shelf = TrialBuffer(room=20_000)
    async with open_lab(Project.at(user.root)) as lab, lab.db.read() as tx:
        [page] = [page async for page in reader.pages(tx, reader.ExportScope(*await pick_variants(tx, run_id)))]
    for whole in page:
        shelf.add([whole], {0: 0}, {})
    assert [row["test"] for pack in shelf.blocks()["trials"] for row in pack] == ["s/t1"]
    assert "leaves out 0 failed or errored ones and 2 others" in shelf.omissions()[0]


@pytest.mark.slow
async def test_a_matrix_in_a_browser(user, server):
    from playwright.async_api import expect

    report = await exported(user, (await matrix(user, server))["run_id"])
    async with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        await page.goto(report.path.as_uri())
        await expect(page.locator("h1")).to_contain_text("ties for first")
        assert HOSTILE in await page.title()
        await expect(page.locator("#warnings")).to_contain_text("Errored trials count as failures")
        await expect(page.locator("#leaderboard tbody tr").first).to_contain_text(re.compile(r"large.*75\.0%"))
        await expect(page.locator("#factors")).to_contain_text("body.size")
        await expect(page.get_by_label("pass^k against k").locator("circle")).to_have_count(8)
        await expect(page.get_by_label("Pass rate against cost").locator("circle")).to_have_count(4)

        await page.get_by_label("Which tests").select_option("differing")
        await expect(page.locator("#tests tbody tr")).to_have_count(3)
        await page.locator("#tests .cell").first.click()
        await expect(page.locator(".trial")).to_have_count(2)
        await page.locator(".trial").first.click()
        await expect(page.locator(".reader .tool-name").first).to_have_text(HOSTILE)
        await expect(page.locator(".reader .message").last).to_contain_text(str(2**53 + 1))
        await assert_inert(page)
        await page.keyboard.press("Escape")
        await page.locator("#failures a").first.click()
        await expect(page.locator("#transcripts .pager")).to_contain_text("of 20 trials")
        await page.get_by_label("Outcome", exact=True).select_option("passed")
        await expect(page.locator("#transcripts")).to_contain_text("No trial matches")

        await expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
        await page.get_by_label("Light or dark").click()
        await expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
        await assert_fits_a_phone(page)
        assert [url for url in requests if not url.startswith("data:")] == [report.path.as_uri()]


@pytest.mark.slow
async def test_state_diffs_a_comparison_and_a_run_without_verdicts_in_a_browser(user):
    from playwright.async_api import expect

    shutil.copytree(REPO / "evalwright/cli/demo_project", user.root, dirs_exist_ok=True)
    await user.save_agent(name="bot", spec={"kind": "python", "target": "refund_agent:answer"})
    await user.import_tests(path="tests.jsonl", suite="policy")
    before = await user.run(suites=["policy"])
    source = user.root / "refund_agent.py"
    source.write_text(source.read_text().replace(" JOIN parcels ON parcels.order_id = orders.id", ""))
    after = await user.run(suites=["policy"], baseline=before["run_id"])
    await user.save_tests(tests=[{"name": "bare", "input": "hello"}])
    bare = await user.run(tests=["bare"])
    async with browser_page() as page:
        await page.goto((await exported(user, before["run_id"])).path.as_uri())
        await expect(page.locator("h1")).to_have_text("75.0% pass")
        await page.locator(".trial").first.click()
        await expect(page.locator(".reader .removed").first).to_have_text('- status: "delivered"')
        await expect(page.locator(".reader").get_by_text("refunds: row inserted")).to_have_count(2)
        await page.keyboard.press("j")
        await expect(page.locator(".reader h1")).to_contain_text("policy/desk")
        await page.goto((await exported(user, after["run_id"])).path.as_uri())
        await expect(page.locator("h1")).to_have_text("Undecided")
        await expect(page.locator("#changes .removed")).to_contain_text("JOIN parcels")
        await assert_fits_a_phone(page)
        await page.goto((await exported(user, after["run_id"], title=HOSTILE, overview=HOSTILE)).path.as_uri())
        await expect(page.locator("h1")).to_have_text([HOSTILE, "Undecided"])
        await expect(page.locator(".lead").first).to_have_text(HOSTILE)
        await assert_inert(page)
        await page.goto((await exported(user, bare["run_id"])).path.as_uri())
        await expect(page.locator("h1")).to_have_text("No pass rate")
        assert not re.search(r"NaN|undefined|null", await page.locator("main").inner_text())


@pytest.mark.slow
async def test_a_cost_of_nothing_is_shown_in_dollars_in_a_browser(user, server):
    from playwright.async_api import expect

    server.replies(chat("ok"))
    for name in ("bot", "other"):
        await user.save_agent(name=name, spec=server.model(system=name, price={"input": 0, "output": 0}))
    await user.linked([{"name": "t", "input": "hi", "graders": [{"type": "equals", "value": "ok"}]}])
    run = await user.run(agents=["bot", "other"], tests=["t"])
    async with browser_page() as page:
        await page.goto((await exported(user, run["run_id"])).path.as_uri())
        await expect(page.locator(".tile", has_text="cost").locator("span").last).to_have_text("$0 a success")


@pytest.mark.slow
async def test_ten_thousand_trials_make_a_small_file_and_a_small_document(user):
    from playwright.async_api import expect

    report = await exported(user, await imported(user, verdicts([n % 7 for n in range(10_000)], "words " * 150)))
    assert len(report.cards) == 10_000 and not report.data["omissions"] and len(report.text) < 8_000_000
    async with browser_page() as page:
        await page.goto(report.path.as_uri())
        await page.locator("#transcripts input").fill("s/t9999")
        await expect(page.locator(".trial")).to_have_count(1)
        await page.locator(".trial").click()
        await expect(page.locator(".reader")).to_contain_text("q9999")
        assert await page.locator("body *").count() < 2_000
