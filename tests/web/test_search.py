"""A search scans stored JSON without parsing it, and still finds exactly the trials that have the text."""

import json
import random
import re
from urllib.parse import urlencode

import anyio
import pytest
from support.pages.browser import browser_page
from support.pages.reports import exported
from support.pages.viewer import answers, imported, viewer

from evalwright.core.transcript import Transcript
from evalwright.web import search, search_patterns, search_text
from evalwright.web.child_process import ChildProcess

# Each is a trap: a field's name, JSON's own marks, an escape or what one looks like, or a letter with an odd case.
PIECES = [
    *("role", "content", "output", "tool", "text", "user", "system", "true", "id", "12", "001b", "n", "u", "word"),
    *('"', "\\", ":", ": ", ",", " ", "{", "}", "[", "]", "\n", "\t", "\x1b", '"output":"', '{"role":"user",'),
    *("Zürich", "ΟΔΟΣ", "οδος", "😀", ".*", "(", "%"),
    *("Z\\u00fcrich", "\\n", "'", "\N{RIGHT SINGLE QUOTATION MARK}", "\N{NO-BREAK SPACE}", "\f", "**"),
]


def text(chance):
    return "".join(chance.choices(PIECES, k=chance.randint(1, 3)))


def value(chance, depth=2):
    kind = chance.randrange(7 if depth else 3)
    if kind < 3:
        return [text(chance), text(chance), chance.choice([12, -1.5, True, None])][kind]
    if kind == 3:
        return json.loads("[" * 12 + json.dumps(text(chance)) + "]" * 12)
    if kind == 4:
        return [value(chance, depth - 1) for _ in range(2)]
    return {chance.choice(PIECES): value(chance, depth - 1) for _ in range(2)}


def message(chance):
    parts = [{"type": "text", "text": text(chance)}, {"type": "image", "url": text(chance)}, text(chance)]
    call = {"tool": text(chance), "arguments": value(chance), "id": text(chance), "output": value(chance)}
    return {
        "role": chance.choice(["system", "developer", "user", "assistant", "tool"]),
        "content": chance.choice([None, text(chance), text(chance), chance.sample(parts, 2)]),
        "reasoning": chance.choice(["", "", text(chance)]),
        "tool_calls": chance.choice([None, [call]]),
        "part": chance.choice([None, text(chance)]),
    }


def transcript(chance, has_steps=True):
    return {
        "messages": [message(chance) for _ in range(chance.randint(0, 3))],
        "output": text(chance),
        "context": chance.choice([None, [{"id": text(chance), "text": text(chance)}]]),
        "metadata": {"output": value(chance), "messages": [message(chance)]},
        "steps": {"first": transcript(chance, has_steps=False)} if has_steps else {},
    }


def excerpt(chance, whole):
    start = chance.randrange(len(whole))
    return whole[start : start + chance.randint(1, 12)]


@pytest.mark.slow
def test_the_patterns_agree_with_parsing():
    chance = random.Random(0)
    stored = [Transcript.model_validate(transcript(chance)).to_json().encode() for _ in range(80)]
    parts = [list(search_text.transcript_parts(body)) for body in stored]
    wanted = [*PIECES, '"role"', '"id": ', '"id":1', '": "', "ZÜRICH"]
    wanted += [excerpt(chance, "\n".join(chance.choice(parts))) for _ in range(70)]
    wanted += [excerpt(chance, chance.choice(stored).decode()) for _ in range(30)]
    found = 0
    for words in wanted:
        finder = search_text.TextFinder(words)
        pattern = re.compile(search_patterns.in_plain_text(words))
        for body, texts in zip(stored, parts, strict=True):
            has_it = any(map(pattern.search, texts))
            assert has_it or not any(words.casefold() in part.casefold() for part in texts)
            assert finder.in_transcript(body) == has_it, (words, body)
            found += has_it
    assert 0.1 < found / (len(wanted) * len(stored)) < 0.9


@pytest.mark.parametrize(
    ("words", "is_there"),
    [("WHERE", True), ('"order_id": ', True), ("12", True), ("gate 7", True), ("role", False), ("price", False)],
)
def test_an_ordinary_transcript_is_decided_without_parsing(words, is_there):
    call = {"tool": "find", "arguments": {"order_id": 12}, "output": {"places": [{"name": "gate 7"}]}}
    messages = [{"role": "user", "content": "Where is it?"}, {"role": "assistant", "tool_calls": [call]}]
    stored = Transcript.model_validate({"messages": messages, "usage": {"unpriced_calls": 1}}).to_json()
    for pattern in (search_patterns.possible, search_patterns.certain):
        assert search_patterns.matcher(pattern(words))(stored) == is_there


@pytest.mark.slow
@pytest.mark.parametrize("in_process", [100, 1])
async def test_the_first_search_covers_every_trial(user, monkeypatch, in_process):
    monkeypatch.setattr(search, "MAX_TRIALS_IN_PROCESS", in_process)
    run_id = await imported(user, "bot", [record | {"passed": True} for record in answers("Réponse", 11)])
    async with viewer(user.root) as ask:
        for words, numbers in [("RÉPONSE", range(11)), ("réponse 1", [1, 10]), ("q7", [7]), ("é\\" * 500, [])]:
            reply = await ask("table", run=run_id, filter={"search": words})
            assert [row["test"] for row in reply["rows"]] == [f"shared/t{number}" for number in numbers]
            assert reply["total"] == len(numbers)


@pytest.mark.slow
async def test_a_child_process_that_fails_says_why_and_one_that_is_cancelled_ends(tmp_path):
    with pytest.raises(OSError, match="unable to open database"):
        await ChildProcess(search_text.__name__).call(str(tmp_path / "none.db"), 1, "word", 1, 2)
    # This module answers only at the end of its input.
    child = ChildProcess("json.tool")
    with anyio.move_on_after(0.1):
        await child.call()
    assert not child.is_running


def with_call(arguments, result):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": json.dumps(arguments)}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": result}]


def saying(text):
    return [{"role": "assistant", "content": text}]


# Each test's messages, and what a person who has read them might type or paste.
TYPED = {
    "escaped": (with_call({}, json.dumps({"to": "Zürich 東京 😀"})), ["ZÜRICH", "東京 😀", '"to": "zürich']),
    "compact": (with_call({}, '{"seats":[3,4],"paid":true}'), ['{ "seats": [3, 4], "paid": true }']),
    "path": (with_call({"file": "C:\\logs", "say": 'a "b" c'}, "ok"), ["C:\\logs", "C:\\\\logs", 'a "b" c']),
    "layout": (with_call({"x": 71, "y": [8, 9]}, "ok"), ['{"x":71,"y":[8,9]}', '"x": 71, "y"']),
    "lines": (saying("One line.\n\nThe next\N{NARROW NO-BREAK SPACE}one."), ["line. The next one"]),
    "apostrophe": (saying("I can\N{RIGHT SINGLE QUOTATION MARK}t."), ["can't"]),
    "accent": (saying("Cafe\N{COMBINING ACUTE ACCENT}"), ["CAFÉ"]),
    "reasoning": (saying("<think>Let me ponder.</think>Done."), ["ponder"]),
    "bold": (saying("- **Cabin**: `economy`\n- **Total:** 5"), ["Cabin: economy", "Total: 5", "**Total:**"]),
    "number": (saying("It is 1,000."), ["1,000"]),
}


@pytest.mark.slow
async def test_the_viewer_and_the_report_find_a_text_as_a_person_reads_it(user):
    from playwright.async_api import expect

    question = [{"role": "user", "content": "Well?"}]
    records = [
        {"name": name, "transcript": question + messages, "expected": "unsaid", "passed": True}
        for name, (messages, _) in TYPED.items()
    ]
    run_id = await imported(user, "bot", records)
    wanted = {words: [f"shared/{name}"] for name, (_, typed) in TYPED.items() for words in typed}
    # A part of an id would match trials by chance.
    wanted |= {words: [] for words in (run_id[2:], "1, 000", "unsaid", "Well? Done")}
    wanted[f"t_{run_id[2:]}_1"] = ["shared/escaped"]
    report = await exported(user, run_id)
    async with viewer(user.root) as ask, browser_page() as page:
        for words, tests in wanted.items():
            reply = await ask("table", run=run_id, filter={"search": words})
            assert [row["test"] for row in reply["rows"]] == tests, words
            await page.goto("about:blank")
            await page.goto(f"{report.path.as_uri()}#{urlencode({'search': words})}")
            await expect(page.locator("#transcripts [aria-busy=false]")).to_be_visible()
            assert await page.locator("a.trial .title").all_text_contents() == tests, words


@pytest.mark.slow
async def test_a_repetition_is_listed_and_found_by_its_own_question(user):
    questions = ["Move my flight", "Cancel my flight"]
    records = [
        {"name": "t", "repetition": n, "transcript": [{"role": "user", "content": text}, *saying("No")], "passed": True}
        for n, text in enumerate(questions)
    ]
    run_id = await imported(user, "bot", records)
    async with viewer(user.root) as ask:
        for text in questions:
            reply = await ask("table", run=run_id, filter={"search": text})
            assert [row["input"] for row in reply["rows"]] == [text]
