"""The `why` of compare_runs, and of the reports."""

import csv
import json
from pathlib import Path

import pytest
from support import chat, echo_tests, public_data
from support.judges import judge, judge_reply
from support.pages.browser import HOSTILE, assert_inert, browser_page

EQUALS = {"type": "equals"}


async def imported(user, agent, records, **options):
    path = user.write_lines(f"{agent}.jsonl", records)
    return (await user.import_run(path=path, agent=agent, suite="s", wait_s=300, **options))["run_id"]


async def two_runs(user, tests):
    """Each test is its expected value, its answer in the candidate, and any other fields. The baseline is right."""
    old, new = [], []
    for number, (expected, answer, *fields) in enumerate(tests):
        test = {"name": f"t{number}", "input": f"q{number}", "expected": expected, "graders": [EQUALS], **dict(*fields)}
        old.append(test | {"output": expected})
        new.append(test | {"output": answer})
    return {"baseline": await imported(user, "old", old), "candidate": await imported(user, "new", new)}


async def test_regressions_of_format_are_counted_and_change_no_score(user):
    forbids_fences = {"graders": [EQUALS, {"type": "contains", "value": "```", "negate": True}]}
    runs = await two_runs(
        user,
        [
            ("Paris", "```\nParis\n```"),
            ("Rome", "The answer is ROME"),
            ("Oslo", "```\nBergen\n```"),
            ("Bern", "It is not Bern"),
            ("Riga", "```\nRiga\n```", forbids_fences),
            ("Kyiv", ""),
            ("Lima", "Lima"),
        ],
    )
    before = await user.get_run(run_id=runs["candidate"])

    reply = await user.compare_runs(**runs)

    [sentence] = reply["why"]
    assert sentence.startswith("Format alone explains 2 of 6 regressions: ")
    assert all(f"{repair} in 1" in sentence for repair in ("code fences", "case", "a preamble or sign-off"))
    assert reply["regressed"] == 6 and await user.get_run(run_id=runs["candidate"]) == before
    assert "why" not in await user.compare_runs(**runs, offset=1)
    assert "why" not in await user.compare_runs(**runs, metric="latency_ms")


async def test_neither_a_judge_nor_the_users_own_grader_is_asked_again(user, server):
    user.write("check.py", "def grade(case):\n    open('calls', 'a').write('x')\n    return case['output'] == 'b'\n")
    server.replies(judge_reply("pass"), judge_reply("fail"))
    own = {"graders": [{"type": "python", "target": "check:grade"}]}
    runs = await two_runs(user, [("a", "**a**"), ("b", "**b**", own), ("c", "**c**", {"graders": [judge(server)]})])
    calls = [path.read_text() for path in user.root.rglob("calls")]

    reply = await user.compare_runs(**runs)

    assert reply["why"] == ["Format alone explains 1 of the 1 regression checked (3 in all): punctuation in 1."]
    assert len(server.requests) == 2 and [path.read_text() for path in user.root.rglob("calls")] == calls


async def test_a_repeated_test_must_recover_its_whole_rate(user):
    def trials(name, *outputs):
        test = {"name": name, "input": name, "expected": "yes"}
        return [test | {"output": output, "repetition": number} for number, output in enumerate(outputs)]

    old = trials("whole", "yes", "yes", "no") + trials("part", "yes", "yes", "yes")
    new = trials("whole", "yes", "**yes**", "no") + trials("part", "yes", "**yes**", "no")
    baseline = await imported(user, "old", old, graders=[EQUALS])
    candidate = await imported(user, "new", new, graders=[EQUALS])

    reply = await user.compare_runs(baseline=baseline, candidate=candidate)

    assert reply["why"] == ["Format alone explains 1 of 2 regressions: punctuation in 1."]


async def test_a_live_run_is_explained_against_its_own_baseline(user, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(12))
    server.script = lambda request: chat(request.text)
    old = await user.run()
    same = await user.run(baseline=old["run_id"])
    server.script = lambda request: chat(request.text[:1], finish="length")
    cut = await user.run(baseline=old["run_id"])

    assert "why" not in await user.compare_runs(candidate=same["run_id"])
    assert (await user.compare_runs(candidate=cut["run_id"]))["why"] == [
        'One answer took over: "q" rose from 0% to 100% of answers.',
        "Answers got shorter: the median went from 2 to 1 characters.",
        "Replies cut off at the token limit rose from 0% to 100% of trials.",
        "Format alone explains 0 of 12 regressions.",
    ]


async def test_held_out_tests_are_counted_and_never_quoted(user):
    hidden = [(f"answer {number}", "SECRET 00", {"holdout": True}) for number in range(10, 22)]
    runs = await two_runs(user, [*hidden, ("a", "a")])

    reply = await user.compare_runs(**runs)

    assert reply["why"][0] == "One answer took over: it rose from 0% to 92% of answers."
    assert "secret" not in json.dumps(reply).lower()


async def export_of_a_takeover(user, format):
    runs = await two_runs(user, [(f"answer {number}", HOSTILE) for number in range(12)])
    exported = await user.export(run_id=runs["candidate"], baseline=runs["baseline"], format=format)
    return Path(exported["path"]), (await user.compare_runs(**runs))["why"]


async def test_the_markdown_report_has_the_sentences_as_code(user):
    path, why = await export_of_a_takeover(user, "markdown")

    listed = [line for line in path.read_text().splitlines() if line.startswith("- `")]

    assert [line[2:].strip("` ") for line in listed] == why


@pytest.mark.slow
async def test_the_html_report_has_the_sentences_as_text(user):
    path, why = await export_of_a_takeover(user, "html")

    async with browser_page() as page:
        await page.goto(path.as_uri())
        await page.get_by_text("How the outputs differ").wait_for()
        assert await page.locator(".why li").all_text_contents() == why
        await assert_inert(page)


def llmdrift_rows(file):
    with public_data(f"llmdrift/{file}").open(newline="", encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


async def gpt_4_drift(user, rows, mapping):
    """The comparison of GPT-4's answers in June 2023 with those in March."""
    march, june = [
        await imported(user, model, [row for row in rows if row["model"].endswith(model)], mapping=mapping)
        for model in ("gpt-4-0314", "gpt-4-0613")
    ]
    return await user.compare_runs(baseline=march, candidate=june)


@pytest.mark.slow
async def test_llmdrift_prime_answers_collapsed_to_a_short_no(user):
    rows = llmdrift_rows("PRIME_FULL_EVAL.csv")
    for row in rows:
        row["passed"] = ("yes" in row["answer"].lower()) == (row["ref_answer"].lower() == "yes")

    reply = await gpt_4_drift(user, rows, {"name": "query", "input": "query", "output": "answer"})

    assert (reply["verdict"], reply["candidate"]["pass_rate"]) == ("worse", 0.511)
    assert reply["why"] == [
        'One answer took over: "no" rose from 0.1% to 99% of answers.',
        "Answers got shorter: the median went from 528 to 4 characters.",
    ]


async def test_llmdrift_code_answers_gained_fences(user):
    mapping = {"name": "id", "input": "query", "output": "answer", "passed": "Directly Usable"}

    reply = await gpt_4_drift(user, llmdrift_rows("LEETCODE_EASY_EVAL.csv"), mapping)

    assert (reply["baseline"]["pass_rate"], reply["candidate"]["pass_rate"]) == (26 / 50, 5 / 50)
    assert reply["why"] == ["Code fences rose from 0% to 88% of trials."]
