"""A trial in a browser: its layout, its direction, its counterpart, its state changes, and on paper."""

import json
import re
import shutil

import pytest
from support import REPO, calling, chat
from support.pages.browser import (
    HOSTILE,
    assert_accessible,
    assert_fits_a_phone,
    assert_inert,
    browser_page,
    printed_pages,
)
from support.pages.reports import exported

pytestmark = pytest.mark.slow

POLICY = "# Policy\n\n" + "".join(f"- Rule {number}: be kind.\n" for number in range(120))
MARKDOWN = f"""## Your options

| Flight | Price |
|---|--:|
| **HAT052** | $125 |

3. third
7. seventh

```python
if a < b:
    print("x")
```

So 2*3*4 is 24, 2**3 + 4**2 too, and \\(x\\) is in __init__.py. That is *all*.

[docs](https://example.com/a) [run](javascript:window.ran=1) [file](/etc/notes) ![chart](https://example.com/c.png)

{HOSTILE}"""
HEBREW = "API הוא ממשק, והוא עובד היטב."


async def report_of(user, conversations, passed=None):
    """The report of an imported run that has a repetition of one test for each list of messages."""
    records = [
        {"name": "t", "messages": messages, "passed": passed[index] if passed else True, "repetition": index}
        for index, messages in enumerate(conversations)
    ]
    mapping = {"name": "name", "transcript": "messages", "passed": "passed", "repetition": "repetition"}
    run = await user.import_run(path=user.write_lines("log.jsonl", records), agent="bot", mapping=mapping, wait_s=90)
    return await exported(user, run["run_id"])


def said(role, content):
    return {"role": role, "content": content}


def tool_step(name, arguments, result="ok"):
    call = {"id": "1", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": result}]


async def open_first_trial(page, report):
    await page.goto(f"{report.path.as_uri()}#trial={report.rows[0]['id']}")
    await page.locator(".reader h1").wait_for()


async def left_edge(block, words):
    """Where some words of an element are drawn."""
    script = """(block, words) => {
      const walker = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
      while (!walker.nextNode().data.includes(words));
      const range = new Range();
      range.setStart(walker.currentNode, walker.currentNode.data.indexOf(words));
      range.setEnd(walker.currentNode, range.startOffset + words.length);
      return range.getBoundingClientRect().left;
    }"""
    return await block.evaluate(script, words)


async def test_a_transcript_is_laid_out_and_loses_no_character(user):
    from playwright.async_api import expect

    result = '{"id":9007199254740993,"price":1.50,"2":"\\u00e9","legs":[{"from":"ATL","to":"LAS","date":"2024-05-21"}]}'
    messages = [
        said("system", POLICY),
        said("user", "def add(a, b):\n    return a * b * 2"),
        *tool_step("search", {"from": "ATL"}, result),
        said("assistant", MARKDOWN),
    ]
    report = await report_of(user, [messages])
    async with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        await open_first_trial(page, report)
        assert (await page.locator(".message.prompt").bounding_box())["height"] < 150
        await expect(page.locator(".message.user pre")).to_have_css("font-family", re.compile("monospace"))
        assert await page.locator("pre.json").last.text_content() == (
            '{\n  "id": 9007199254740993,\n  "price": 1.50,\n  "2": "é",\n'
            '  "legs": [{"from": "ATL", "to": "LAS", "date": "2024-05-21"}]\n}'
        )
        reply = page.locator(".message").last
        await expect(reply.locator("td strong")).to_have_text("HAT052")
        assert await reply.locator("li").evaluate_all("items => items.map(item => item.value)") == [3, 7]
        assert await reply.locator(".code pre").text_content() == 'if a < b:\n    print("x")'
        await expect(reply).to_contain_text("So 2*3*4 is 24, 2**3 + 4**2 too, and \\(x\\) is in __init__.py.")
        await expect(reply.locator("em")).to_have_text("all")
        await expect(reply).to_contain_text(HOSTILE)
        links = await reply.locator("a").evaluate_all("links => links.map(link => [link.href, link.rel])")
        assert links == [[f"https://example.com/{path}", "noopener noreferrer"] for path in ("a", "c.png")]
        await assert_inert(page)
        await assert_accessible(page)

        await page.get_by_role("button", name="Show all").click()
        assert (await page.locator(".message.prompt").bounding_box())["height"] > 2000
        await page.get_by_label("Raw text").check()
        assert await reply.locator(".text").text_content() == MARKDOWN
        await assert_fits_a_phone(page)
        assert all(url.startswith(("data:", report.path.as_uri())) for url in requests)


async def test_hebrew_that_starts_with_a_latin_word_runs_from_the_right(user):
    report = await report_of(
        user, [[said("user", "Say שלום to the team, please."), *tool_step("t", {}, HEBREW), said("assistant", HEBREW)]]
    )
    async with browser_page() as page:
        await page.goto(report.path.as_uri())
        preview = page.locator(".trial .preview").nth(1)
        assert await left_edge(preview, "API") > await left_edge(preview, "ממשק") > await left_edge(preview, "היטב")
        await page.locator(".trial").click()
        for block in (page.locator(".said").last, page.locator(".call .data")):
            assert await left_edge(block, "API") > await left_edge(block, "ממשק") > await left_edge(block, "היטב")
        english = page.locator(".said").first
        assert await left_edge(english, "Say") < await left_edge(english, "שלום") < await left_edge(english, "please")


async def test_a_failure_opens_beside_its_passing_twin_where_they_part(user):
    from playwright.async_api import expect

    def conversation(chat_turns, cabin):
        policy = POLICY + ("- Be quick." if chat_turns == 2 else "")
        messages = [said("system", policy), said("user", "Change my flight."), said("assistant", "Which one?")]
        for turn in range(chat_turns):
            messages += [said("user", f"Turn {turn} about {cabin}"), said("assistant", "I see.")]
        return [*messages, *tool_step("book", {"cabin": cabin}), said("assistant", f"Booked {cabin}.")]

    conversations = [conversation(9, "business"), conversation(2, "business"), conversation(6, "economy")]
    report = await report_of(user, conversations, passed=[False, False, True])
    example = (await user.list_failures(run_id=report.data["run"]["id"]))["items"][0]
    divergence = example["divergence"]
    async with browser_page() as page:
        await page.goto(f"{report.path.as_uri()}#trial={example['trial_id']}")
        await expect(page.locator(".titles .side")).to_contain_text(["Repetition 0 ✕ failed", "Repetition 2 ✓ passed"])
        await expect(page.locator(".parting code")).to_have_text([divergence["failed"], divergence["passed"]])
        await expect(page.locator(".parting")).to_be_in_viewport()
        await expect(page.locator(".titles")).to_be_in_viewport()
        assert await page.evaluate("scrollY") > 500
        first_after = page.locator(".parting + .sides .message:first-child")
        steps = await first_after.evaluate_all("nodes => nodes.map(node => Number(node.dataset.step))")
        assert steps == [divergence["step"], divergence["passing_step"]]
        left, right = [await first_after.nth(side).bounding_box() for side in (0, 1)]
        assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
        await expect(page.locator(".message.prompt")).to_have_count(1)
        await assert_accessible(page)

        await page.get_by_label("Beside it").select_option(label="repetition 1 · failed")
        await expect(page.locator(".titles .side").last).to_contain_text("Repetition 1")
        await expect(page.locator(".parting + .sides .prompt .tag")).to_have_text(["differs between the two"] * 2)

        # For labelling, the same cards are drawn without a verdict.
        blind = """async (ids) => {
          const source = new EmbeddedSource(readDataBlock("report"));
          const cards = await Promise.all(ids.map((id) => source.trial(id)));
          return h("div", trialView(cards[0]), pairView(cards.map((card) => ({ card, title: "Answer" })))).textContent;
        }"""
        text = await page.evaluate(blind, [example["trial_id"], divergence["passing_trial_id"]])
        assert "Booked economy" in text and not re.search("passed|failed|Graders", text)


async def test_a_transcript_prints_once_and_whole(user):
    turns = [said(role, f"Line{turn}{role}.") for turn in range(40) for role in ("user", "assistant")]
    report = await report_of(user, [[said("system", POLICY), *turns]])
    async with browser_page() as page:
        await open_first_trial(page, report)
        pages = await printed_pages(page)
    text = " ".join(pages)
    assert len(pages) > 3 and "Failure clusters" not in text
    assert re.findall(r"Line\w+\.", text) == [turn["content"] for turn in turns]
    assert re.findall(r"Rule (\d+)", text) == [str(number) for number in range(120)]


async def test_each_reply_has_its_model_calls_time_and_cost(user, server):
    from playwright.async_api import expect

    server.replies(calling(("look_up", {})), chat("Done."))
    user.write("shop.py", "def look_up():\n    return 'found'\n")
    tools = [{"name": "look_up", "target": "shop:look_up"}]
    await user.save_agent(name="bot", spec=server.model(tools=tools, price={"input": 1000, "output": 2000}))
    await user.linked([{"name": "t", "input": "hi"}])
    report = await exported(user, (await user.run())["run_id"])
    calls = (await user.get_trial(trial_id=report.rows[0]["id"]))["transcript"]["model_calls"]
    async with browser_page() as page:
        await open_first_trial(page, report)
        facts = [re.compile(rf"\d\sm?s · \${call['cost_usd']} · 10 prompt, 5 completion tokens") for call in calls]
        assert len(facts) == 2
        await expect(page.locator(".message .usage")).to_have_text(facts)


async def test_an_unwanted_row_is_marked(user):
    from playwright.async_api import expect

    shutil.copytree(REPO / "evalwright/cli/demo_project", user.root, dirs_exist_ok=True)
    await user.save_agent(name="bot", spec={"kind": "python", "target": "refund_agent:answer"})
    await user.import_tests(path="tests.jsonl", suite="policy")
    report = await exported(user, (await user.run(suites=["policy"]))["run_id"])
    assert not any(card["verdict"]["unwanted"] for card in report.cards if card["verdict"]["outcome"] == "passed")
    async with browser_page() as page:
        await open_first_trial(page, report)
        refunds = page.locator(".call .head", has_text="refunds: row inserted")
        await expect(refunds).to_have_text(["refunds: row inserted", "refunds: row inserted✕ not wanted"])
        await expect(page.locator(".call.unwanted")).to_have_count(1)
        await assert_accessible(page)
