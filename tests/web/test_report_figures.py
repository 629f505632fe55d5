"""The results page in a browser: each figure against the tool's reply; on a phone, on paper and in dark."""

import re

import pytest
from support.pages.browser import assert_accessible, assert_fits_a_phone, browser_page, printed_pages
from support.pages.reports import exported, imported, matrix, verdicts
from support.pages.viewer import judge, judged

pytestmark = pytest.mark.slow

CLASSES = ["billing", "sales", "tech"]
LONG_START = "You are the support agent of a small shop, and you answer its customers. " * 4


def percent(share):
    return f"{100 * share:.1f}%"


def points(change):
    return f"{100 * change:+.1f}".replace("-", "−") if change else "0.0"


def between(interval, form=percent):
    return " to ".join(map(form, interval))


def number(text):
    """The figure that a cell starts with."""
    return float(re.search(r"[-+]?[\d.]+", text.replace("−", "-").replace(",", ""))[0])


def milliseconds(text):
    return number(text) * (1 if "ms" in text else 1000)


def shown_as(value):
    """Equal to a figure with three significant digits, which is the fewest that the page gives."""
    return pytest.approx(value, rel=5e-3)


async def cells(table):
    """The texts of a table's rows, without the cells that hold only a bar."""
    await table.first.wait_for()
    script = "rows => rows.map(row => [...row.querySelectorAll('td:not(:has(.interval))')].map(td => td.textContent))"
    return await table.locator("tbody tr").evaluate_all(script)


def headed(page, heading):
    return page.locator("table", has=page.locator("th:first-child", has_text=re.compile(f"^{heading}$")))


async def tiles(page):
    script = "tiles => tiles.map(tile => [...tile.children].map(part => part.textContent))"
    return {label: rest for label, *rest in await page.locator(".tile").evaluate_all(script)}


async def triage_runs(user, server):
    """A classifier, and a dearer one that takes every urgent ticket for sales. It gives the reply of each run."""

    def script(request):
        ticket = int(request.text.split()[1])
        is_new = request.body["version"] == "new"
        answer = "sales" if (is_new and ticket < 15) or ticket % 7 == 6 else CLASSES[ticket % 3]
        return {"response": answer, "metrics": {"cost": 0.003 if is_new else 0.002}}

    server.script = script
    graders = [
        {"type": "label", "labels": CLASSES, "name": "queue"},
        {"type": "similarity", "name": "close", "required": False},
    ]
    tests = [
        {
            "name": f"ticket-{n}",
            "input": f"Ticket {n}",
            "expected": CLASSES[n % 3],
            "tags": ["urgent" if n < 15 else "routine"],
            "graders": graders,
        }
        for n in range(31)
    ]
    runs = []
    for version in ("old", "new"):
        body = {"messages": "{{ messages }}", "version": version}
        await user.save_agent(name="bot", spec={"kind": "http", "url": server.url, "body": body})
        await user.linked(tests, suite="support-tickets-of-the-spring")
        runs.append(await user.run(repetitions=2))
    return runs


async def test_a_run_has_the_figures_of_get_run_and_list_failures(user, server):
    from playwright.async_api import expect

    _, run = await triage_runs(user, server)
    rows = await user.all_rows(run["run_id"])
    await user.correct(
        corrections=[{"trial_id": rows[0]["trial_id"], "verdict": "fail", "by": "ann", "source": "human"}]
    )
    reply = await user.get_run(run_id=run["run_id"], breakdown=True, limit=0)
    summary = reply["summary"]
    clusters = (await user.list_failures(run_id=run["run_id"]))["clusters"]
    async with browser_page() as page:
        await page.goto((await exported(user, run["run_id"])).path.as_uri())
        await expect(page.locator("h1")).to_have_text(f"{percent(summary['pass_rate'])} pass")
        shown = await tiles(page)
        assert shown["Pass rate"] == [percent(summary["pass_rate"]), f"95%: {between(summary['interval'])}"]
        assert shown["pass^2"][0] == percent(summary["pass_hat_k"]["2"])
        assert [number(text) for text in shown["Agent's cost"]] == shown_as(
            [summary["cost_usd"], summary["cost_per_success"]]
        )
        latencies = [summary["mean_latency_ms"], summary["latency_ms"]["p95"]]
        assert [milliseconds(text.removeprefix("p95")) for text in shown["Mean latency"]] == shown_as(latencies)
        scores = {row[0]: number(row[2]) for row in await cells(headed(page, "Score"))}
        assert scores == shown_as({name: score["mean"] for name, score in summary["scores"].items()})
        [counts] = await cells(page.locator("#breakdown table").first)
        assert counts[1:6] == [str(summary[name]) for name in ("passed", "failed", "errored", "ungraded", "pending")]
        for heading, parts in (("Grader", reply["by_grader"]), ("Tag", reply["by_tag"])):
            assert await cells(headed(page, heading)) == [
                [part["name"], str(part["tests"]), percent(rate["pass_rate"]), between(rate["interval"])]
                for part in parts
                for rate in [part["summary"]]
            ]
        labels = summary["labels"]["queue"]
        classes = await cells(headed(page, "Right class"))
        assert [row[0] for row in classes] == CLASSES
        for right, *row in classes:
            found = labels["classes"][right]
            assert row[:3] == [str(labels["confusion"][right].get(given, "·")) for given in CLASSES]
            assert row[3:6] == [percent(found["precision"]), percent(found["recall"]), f"{found['f1']:.3f}"]
        await expect(page.locator("#classes")).to_contain_text(f"macro F1 {labels['macro_f1']:.3f}")
        listed = await cells(headed(page, "How it fails"))
        assert [row[2:4] for row in listed] == [[str(item["tests"]), str(item["trials"])] for item in clusters]
        await assert_accessible(page)

        # Each link and filter lists as many trials as the tools count.
        total = page.locator("#transcripts .pager")
        named_sales = sum(row.get("sales", 0) for row in labels["confusion"].values())
        not_passed = next(part["summary"]["failed"] for part in reply["by_grader"] if part["name"] == "queue")
        for link, trials in (
            (page.locator("#classes").get_by_role("link", name="sales"), named_sales),
            (page.locator("#breakdown").get_by_role("link", name="urgent"), 30),
            (page.locator("#breakdown").get_by_role("link", name="queue"), not_passed),
            (page.locator("#failures a").first, clusters[0]["trials"]),
        ):
            await link.click()
            await expect(total).to_contain_text(f"of {trials} trials")
        await page.get_by_label("Cluster").select_option("")
        # A label holds for the other repetition too, whose output is identical.
        for label, trials in (("fail", 2), ("none", 60), ("any", 2)):
            await page.get_by_label("Label", exact=True).select_option(label)
            await expect(total).to_contain_text(f"of {trials} trials")

        await assert_fits_a_phone(page)
        is_cut = "names => names.filter(name => name.scrollWidth > name.clientWidth + 1 || !name.clientWidth).length"
        assert await page.locator(".test-name").evaluate_all(is_cut) == 0
        await expect(page.locator(".trial .test-name").first).to_have_text(rows[0]["test"])


async def test_a_comparison_has_the_figures_of_compare_runs(user, server):
    from playwright.async_api import expect

    old, new = [run["run_id"] for run in await triage_runs(user, server)]
    reply = await user.compare_runs(baseline=old, candidate=new, limit=100)
    async with browser_page() as page:
        await page.goto((await exported(user, new, baseline=old)).path.as_uri())
        await expect(page.locator("#verdict .lead")).to_have_text(reply["reason"])
        shown = await tiles(page)
        rates = [percent(reply[side]["pass_rate"]) for side in ("candidate", "baseline")]
        assert shown["Pass rate, paired tests"] == [rates[0], f"from {rates[1]}"]
        assert shown["Tests improved"] == [str(reply["improved"]), f"{reply['regressed']} regressed, of 31"]
        assert shown["Cost of a trial"] == ["$0.003", "from $0.002 (+50.0%)"]
        assert reply["cost_per_trial_usd"]["change"] == 0.5
        latencies = [reply["mean_latency_ms"][side] for side in ("candidate", "baseline")]
        assert [milliseconds(text) for text in shown["Mean latency"]] == shown_as(latencies)
        [difference] = await cells(page.locator("#changes table").first)
        assert difference[1:4] == [f"✕ {reply['verdict']}", points(reply["delta"]), between(reply["interval"], points)]
        assert number(difference[4]) == shown_as(reply["p_value"])
        assert await cells(headed(page, "Tag").first) == [
            [
                tag["tag"],
                f"✕ {tag['verdict']}",
                str(tag["tests"]),
                points(tag["delta"]),
                between(tag["interval"], points),
            ]
            for tag in reply["tags"]
        ]
        scores = {row[0]: [number(text) for text in row[2:5]] for row in await cells(headed(page, "Score").first)}
        assert scores == {s["name"]: shown_as([s["baseline"], s["candidate"], s["delta"]]) for s in reply["scores"]}
        assert await cells(headed(page, "Test").first) == [
            [test["test"], f"✕ {test['change']}", test["kind"], test["baseline"], test["candidate"]]
            for test in reply["changes"]
        ]
        await expect(page.locator(".why li")).to_have_text(reply["why"])
        await expect(page.locator("#changes")).to_contain_text(reply["regressions"]["reason"])
        await assert_accessible(page)

        await page.locator("#changes tbody a", has_text="ticket").first.click()
        await expect(page.locator(".titles .side")).to_contain_text(["Baseline", "Candidate"])
        await assert_accessible(page)
        await assert_fits_a_phone(page)
        await assert_accessible(page)


async def test_a_matrix_has_the_figures_of_analyze_run_and_stays_dark(user, server):
    from playwright.async_api import expect

    run = await matrix(user, server)
    run_id = run["run_id"]
    reply = await user.analyze_run(run_id=run_id)
    async with browser_page() as page:
        await page.goto((await exported(user, run_id)).path.as_uri())
        for row, ranked in zip(await cells(headed(page, "#")), reply["ranking"], strict=True):
            assert [number(row[0]), row[2]] == [ranked["rank"], percent(ranked["pass_rate"])]
            assert row[3:5] == [between(ranked["interval"]), percent(ranked["reliability"])]
            assert milliseconds(row[7]) == shown_as(ranked["latency_ms"])
            figures = [ranked["composite"], ranked["cost_usd"]]
            assert [number(row[5]), number(row[6])] == shown_as(figures)
        terms = {row[0]: row for row in await cells(headed(page, "Term"))}
        tested = [term for term in reply["anova"] if term.get("p") is not None]
        assert tested and [number(terms[term["term"]][4]) for term in tested] == shown_as([t["p"] for t in tested])
        await page.get_by_text("Pair by pair").click()
        letters = {variant["name"]: letter for variant, letter in zip(run["variants"], "ABCD", strict=True)}
        pairs = {row[0]: row[1:] for row in await cells(headed(page, "Pair"))}
        assert len(pairs) == len(reply["contrasts"]) == 6
        for contrast in reply["contrasts"]:
            verdict, delta, interval, p = pairs[f"{letters[contrast['a']]}vs {letters[contrast['b']]}"]
            assert verdict.endswith(contrast["verdict"]) and number(p) == shown_as(contrast["p_adjusted"])
            assert [delta, interval] == [points(contrast["delta"]), between(contrast["interval"], points)]
        await assert_accessible(page)

        await page.get_by_label("Light or dark").click()
        await page.reload()
        await expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")


async def test_an_exact_half_is_rounded_as_in_the_tools_sentence(user):
    old = await imported(user, verdicts([0] * 16))
    new = await imported(user, verdicts([1] + [0] * 15), agent="new")
    assert "+6.2 points" in (await user.compare_runs(baseline=old, candidate=new))["reason"]
    async with browser_page() as page:
        await page.goto((await exported(user, new, baseline=old)).path.as_uri())
        await page.locator(".tile").first.wait_for()
        shown = await tiles(page)
        assert [shown["Change in points"][0], shown["Pass rate, paired tests"][0]] == ["+6.2", "6.2%"]
        shares = [part / 160 for part in range(161)]
        assert await page.evaluate("shares => shares.map(percent)", shares) == [percent(share) for share in shares]


async def test_a_judges_calibration_has_the_figures_of_get_run(user, server):
    run_id, ids = await judged(user, server, [judge(server)], count=24)
    label = {"grader": "kind", "by": "reviewer-1", "source": "human"}
    await user.correct(
        corrections=[label | {"trial_id": of, "verdict": "fail" if n % 6 else "pass"} for n, of in enumerate(ids)]
    )
    [found] = (await user.get_run(run_id=run_id))["summary"]["judges"]
    corrected = found["corrected"]
    async with browser_page() as page:
        await page.goto((await exported(user, run_id)).path.as_uri())
        [row] = await cells(headed(page, "Judge"))
    assert found["status"] == "poor_agreement"
    assert row[2:6] == ["poor agreement", "24", percent(found["agreement"]), f"{found['kappa']:.2f}"]
    assert row[6].startswith(f"{percent(corrected['pass_rate'])} ({between(corrected['interval'])})")


async def test_a_wide_matrix_over_long_prompts_has_a_key_and_prints_whole(user, server):
    from playwright.async_api import expect

    server.script = lambda request: {"response": "yes" if "briefly" in request.body["prompt"] else "no"}
    body = {"messages": "{{ messages }}", "prompt": "", "temperature": 0}
    await user.save_agent(name="bot", spec={"kind": "http", "url": server.url, "body": body})
    await user.linked(
        [{"name": f"t{n}", "input": "q", "expected": "yes", "graders": [{"type": "equals"}]} for n in range(16)]
    )
    prompts = [LONG_START + "Answer briefly.", LONG_START + "Answer at length."]
    run = await user.run(matrix={"body.prompt": prompts, "body.temperature": list(range(10))})
    async with browser_page() as page:
        await page.goto((await exported(user, run["run_id"])).path.as_uri())
        await expect(page.locator("h1")).to_have_text(re.compile(r"“prompt #1 · temperature \d” ties for first"))
        await expect(page.locator("#levels summary")).to_have_text([re.compile("^….*briefly"), re.compile("at length")])
        assert [row[:2] for row in await cells(headed(page, "Level"))] == [
            ["body.prompt #1", "ABCDEFGHIJ"],
            ["body.prompt #2", "KLMNOPQRST"],
        ]
        await assert_fits_a_phone(page)

        await page.get_by_label("Light or dark").click()
        text = " ".join(await printed_pages(page))
        assert text.count("1/1") == text.count("0/1") == 160
        await expect(page.locator("#tests .pager")).to_contain_text("1–15 of 16 tests")
        assert "Latency" in text and "Agent's cost" in " ".join(text.split())
        await page.set_viewport_size({"width": 700, "height": 900})
        await page.emulate_media(media="print")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 700
        await expect(page.locator(".cell.heat-4").first).to_have_css("background-color", "rgb(159, 199, 236)")
        await expect(page.locator(".cell.heat-4").first).to_have_css("print-color-adjust", "exact")
        await expect(page.locator("#leaderboard .interval").first).to_be_visible()


async def test_the_trend_chart_leaves_a_gap_and_links_its_points(user, server):
    from playwright.async_api import expect

    draw = """() => {
      const values = [0.002, 0.004, null, 0.003];
      const points = values.map((value, n) => ({ label: `c${n}`, value, title: `run ${n}`, href: `#run=${n}` }));
      document.querySelector("main").replaceChildren(trendChart({ name: "Cost", points, format: dollars }));
    }"""
    await user.python_agent()
    await user.linked([{"name": "t", "input": "q"}])
    async with browser_page() as page:
        await page.goto((await exported(user, (await user.run())["run_id"])).path.as_uri())
        await page.evaluate(draw)
        await expect(page.get_by_label("Cost").get_by_role("link")).to_have_count(3)
        heights = await page.locator("circle").evaluate_all("dots => dots.map(dot => dot.cy.baseVal.value)")
        assert heights[2] == pytest.approx((heights[0] + heights[1]) / 2) and heights[1] < heights[0]
        assert re.sub("[^ML]", "", await page.locator(".curve").get_attribute("d")) == "MLM"
        await expect(page.get_by_label("Cost")).to_contain_text("$0.004")
        await assert_accessible(page)
