"""import_tests on the files of other evaluation tools, and on files that are easy to misread."""

import gzip
import json
import shutil
import typing

import pytest
import yaml
from support import counts, public_data

from evalwright.formats.datasets.detect import FORMATS, Dialect

ECHO = "def answer(case):\n    return case['input']\n"


async def imported(user, path, **arguments):
    """The reply, and the suite's tests by their names within it."""
    reply = await user.import_tests(path=path, **arguments)
    tests = {}
    cursor = {}
    while True:
        page = await user.list_tests(suite=reply["suite"], compact=False, limit=100, **cursor)
        tests |= {test["name"].partition("/")[2]: test for test in page["items"]}
        if not page.get("next_cursor"):
            return reply, tests
        cursor = {"cursor": page["next_cursor"]}


async def only_test(user, name, content, **arguments):
    text = content if isinstance(content, str) else json.dumps(content)
    reply, tests = await imported(user, user.write(name, text), **arguments)
    [test] = tests.values()
    return reply, test


async def outcomes(user, suite, source=ECHO):
    await user.python_agent(source)
    rows = await user.all_rows((await user.run(suites=[suite]))["run_id"])
    return {row["test"].partition("/")[2]: row["outcome"] for row in rows}


def kinds(test):
    return [grader.get("preset", grader["type"]) for grader in test.get("graders", [])]


def warned(reply, words):
    return any(words in warning for warning in reply.get("warnings", []))


def test_format_can_name_every_format():
    assert sorted(typing.get_args(Dialect)) == sorted(["plain", *(kind.name for kind in FORMATS)])


async def test_format_settles_what_two_tools_could_have_written(user):
    record = {"input": "Hi", "actual_output": "Hello", "conversation_history": []}
    path = user.write_lines("both.jsonl", [record])
    assert "calibrate or deepeval" in await user.refused("import_tests", path=path)
    assert (await user.import_tests(path=path, format="deepeval"))["format"] == "deepeval"
    for kind in ("agent-eval-harness", "claude-plugin-eval", "adk", "mt-bench"):
        assert "both.jsonl" in await user.refused("import_tests", path=path, format=kind)
    user.write("evalwright.yaml", "suites: [{name: mine, imports: [{path: both.jsonl, format: plain}]}]")
    await user.load_config()
    assert len((await user.list_tests(suite="mine"))["items"]) == 1


async def test_plain_files_that_share_a_formats_fields_give_the_tests_that_they_gave_in_0_1(user):
    equals = {"graders": [{"type": "equals"}]}
    question = {"input": "Which? (A) x (B) y"}
    asked = question["input"]
    code = {"task_id": "H/0", "prompt": asked, "entry_point": "f", "test": "y", "canonical_solution": "pass"}
    cases = [
        (question | {"expected_output": "y", "actual_output": "x", "comments": "Hard"}, {}),
        (question | {"expected": "y", "expected_output": "z", "expected_tools": ["search"]}, {}),
        (question | {"expected": "y", "expected_tools": [{"name": "search"}]}, equals),
        (question | {"expected": "y", "eval_id": "1", "conversation": "chat-7"}, {}),
        (question | {"expected": "y", "attachments": "none"}, {}),
        (question | {"expected": "y", "choices": ["x", "y"]}, {}),
        (question | {"expected": "y", "options": ["x", "y", "z"]}, equals),
        (question | {"answer": "y", "choices": ["x", "y", "z"]}, equals),
        ({"question": asked, "answer": "y", "scenario": "Sale", "expected_outcome": "Sold"}, {}),
        ({"question": asked, "ground_truth": "y", "contexts": ["z"]}, {}),
        ({"user_input": asked, "reference": "y", "retrieved_contexts": ["z"]}, {}),
        ({"user_input": asked, "answer": "y", "rubrics": "Be kind", "reference_context_ids": ["z"]}, equals),
        ({"cases": [{"question": asked, "expected_output": "y", "inputs": {"n": 1}}]}, {}),
        (code, equals | {"mapping": {"expected": "test"}}),
    ]
    for number, (record, arguments) in enumerate(cases):
        plain = user.write_lines("plain.json", [question | {"expected": "y"}])
        await user.import_tests(path=plain, suite=f"s{number}", graders=arguments.get("graders"))
        reply = await user.import_tests(path=user.write_lines("other.json", [record]), suite=f"s{number}", **arguments)
        assert (reply["created"], reply["updated"], reply["unchanged"]) == (0, 0, 1), record

    _, test = await only_test(user, "zero.json", {"input": "1-1?", "expected_output": 0, "actual_output": 1})
    assert test["expected"] == 0
    _, test = await only_test(user, "flags.json", {"input": "Go", "options": ["fast", "cheap"], "expected": "done"})
    assert "choices" not in test
    _, test = await only_test(user, "item.json", {"input": '{"a":1}', "expected_output": "y", "source_trace_id": None})
    assert test["input"] == '{"a":1}'
    _, tests = await imported(user, user.write("sums.csv", "question,a,b,answer\n1+1?,1,1,2\n2+3?,2,3,5\n"))
    assert sorted(test["expected"] for test in tests.values()) == ["2", "5"]


async def test_graded_rows_stay_plain_records_whatever_else_they_have(user):
    row = {"input": "Hi", "output": "Yo", "passed": True}
    for number, others in enumerate(
        [
            {"id": "1", "timestamp": "2026-01-01", "bookmarked": False},
            {"id": "1", "traceId": "t", "type": "GENERATION", "startTime": "2026-01-01"},
            {"example_id": "1", "repetition_number": 1, "reference_output": "Yo"},
            {"type": "chat", "parentUuid": None, "sessionId": "s"},
        ]
    ):
        path = user.write_lines(f"{number}.jsonl", [row | others])
        assert counts(await user.import_run(path=path, agent="old", wait_s=60)) == {"passed": 1}, others


async def test_a_refusal_gives_arguments_that_work(user):
    chat = [{"role": "user", "content": "Hi"}]
    row = {"id": "q-1234567", "userQuestion": "Hi", "gold": {"text": "Yo"}, "topic": "greetings and farewells"}
    mapping = {"input": "userQuestion", "expected": "gold.text"}
    nested = {"input": "input.question", "expected": "output.answer"}
    cases = [
        ("a.json", [row], {"mapping": mapping}),
        ("b.json", {"export": {"qa": [row]}}, {"records": "export.qa", "mapping": mapping}),
        ("c.json", [{"dialog": chat, "label": "Yo"}], {"mapping": {"messages": "dialog", "expected": "label"}}),
        ("e.json", [{"input": {"question": "Hi"}, "output": {"answer": "Yo"}}], {"mapping": nested}),
        ("d.json", [{"frage": "Hi", "x": "Y"}], {"mapping": {"input": "frage", "expected": "x"}}),
    ]
    for name, content, arguments in cases:
        refusal = await user.refused("import_tests", path=user.write(name, json.dumps(content)))
        assert "Its fields are" in refusal
        for argument, value in arguments.items():
            assert f"{argument}: {json.dumps(value, separators=(',', ':'))}" in refusal
        assert (await user.import_tests(path=name, **arguments))["created"] == 1

    rows = "Which is a fruit?,pear,leek,kale,bean,A\nWhich is a metal?,oak,tin,clay,wool,B\n"
    refusal = await user.refused("import_tests", path=user.write("no-header.csv", rows))
    assert "header seems to be missing" in refusal and "header: false" in refusal and "fruit" not in refusal
    _, tests = await imported(user, "no-header.csv", header=False)
    assert sorted((test["input"], test["choices"][1], test["expected"]) for test in tests.values()) == [
        ("Which is a fruit?", "leek", "A"),
        ("Which is a metal?", "tin", "B"),
    ]
    empty = user.write_lines("empty.jsonl", [{"question": "", "expected": "4"}])
    assert 'its "question" is empty' in await user.refused("import_tests", path=empty)


async def test_a_conversation_is_asked_once_and_its_answer_is_not_sent(user):
    record = {"question_id": 1, "turns": ["Name a river.", "Now name a longer one."]}
    for name, arguments in {"a.jsonl": {}, "b.jsonl": {"mapping": {"input": "turns.0"}}}.items():
        _, test = await only_test(user, name, record, **arguments)
        assert (test["input"], test["turns"]) == ("Name a river.", ["Now name a longer one."])

    question = {"role": "user", "content": "Capital of Peru?"}
    chat = [question, {"role": "assistant", "content": "Lima"}]
    reply, test = await only_test(user, "c.jsonl", {"messages": chat})
    assert (test["messages"], test["expected"]) == ([question], "Lima") and warned(reply, "became expected")
    reply, test = await only_test(user, "d.jsonl", {"messages": chat, "expected": "Lima, Peru"})
    assert (test["messages"], test["expected"]) == (chat, "Lima, Peru") and warned(reply, "is sent to the agent")
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"q": "Peru"}'}}
    _, test = await only_test(user, "e.jsonl", {"messages": [question, {"role": "assistant", "tool_calls": [call]}]})
    assert test["expected"] == [{"tool": "find", "arguments": {"q": "Peru"}}]


async def test_only_langfuses_quotes_are_removed(user):
    trace = {"trace": {"id": "t1", "input": '"2+2?"', "output": '"4"'}, "observations": []}
    _, test = await only_test(user, "a.json", trace)
    assert test["input"] == "2+2?" and "expected" not in test
    _, test = await only_test(user, "b.json", trace, mapping={"input": "trace.input", "expected": "trace.output"})
    assert (test["input"], test["expected"]) == ("2+2?", "4")
    mapping = {"input": "trace.input", "output": "trace.output"}
    graders = [{"type": "equals", "value": "4"}]
    run = await user.import_run(path="b.json", agent="old", suite="run", mapping=mapping, graders=graders, wait_s=60)
    assert counts(run) == {"passed": 1}
    _, test = await only_test(user, "c.csv", 'input,expectedOutput,sourceTraceId\n"""2+2?""","""4""",\n')
    assert (test["input"], test["expected"]) == ("2+2?", "4")
    _, test = await only_test(user, "d.json", {"input": '"To be"'})
    assert test["input"] == '"To be"'


async def test_multiple_choice_tables(user):
    rows = "question,a,b,answer\nFruit?,pear,leek,A\nTrue?,ice is cold,ice is hot,A\nTrue?,fire is cold,fire is hot,B\n"
    reply, tests = await imported(user, user.write("choices.csv", rows))
    assert reply["format"] == "multiple-choice" and len(tests) == 3
    await user.python_agent("def answer(case):\n    return 'Answer: A' if 'A. ' in case['input'] else ''\n")
    assert counts(await user.run(suites=["choices"])) == {"passed": 2, "failed": 1}
    _, tests = await imported(user, "choices.csv", suite="mapped", mapping={"vars.a": "a", "vars.b": "b"})
    assert sorted(test["input"] for test in tests.values()) == ["Fruit?", "True?", "True?"]

    blank = user.write("blank.csv", "question,a,b,answer\n,x,y,A\n")
    assert 'its "question" is empty' in await user.refused("import_tests", path=blank)
    _, test = await only_test(user, "sums.csv", "question,a,b,answer\nSum?,20,30,50\n")
    assert "choices" not in test and test["expected"] == "50"
    _, test = await only_test(user, "qa.csv", "q,a,b\nWhich?,x,y\n", mapping={"input": "q", "expected": "a"})
    assert "choices" not in test and test["expected"] == "x"

    xyz = ["x", "y", "z"]
    layouts = [
        ([{"choices": xyz, "answer": 0}, {"choices": xyz, "answer": 2}], ["A", "C"]),
        ([{"options": xyz, "label": 1}, {"options": xyz, "label": 3}], ["A", "C"]),
        ([{"choices": xyz, "answer": "y"}, {"choices": xyz, "answer": "a, c"}], ["B", ["A", "C"]]),
        ([{"choices": ["B", "A"], "answer": "A"}], ["A"]),
        ([{"choices": [10, 20, 30], "answer": 20}], ["B"]),
        ([{"choices": {"label": ["1", "2", "3"], "text": xyz}, "answerKey": "2"}], ["B"]),
        ([{"options": {"b": "y", "a": "x"}, "answer": "(B)"}], ["B"]),
        ([{"Option A": "x", "Option B": "", "Option C": "z", "Correct answer": "C"}], ["B"]),
        ([{"choices": "['x', 'y']", "answer": "B"}], ["B"]),
        ([{"choices": " ['x' 'y'] ", "answer": "0.0"}, {"choices": xyz, "answer": 2.0}], ["A", "C"]),
    ]
    for number, (records, letters) in enumerate(layouts):
        named = [record | {"name": str(index), "question": "Which?"} for index, record in enumerate(records)]
        _, tests = await imported(user, user.write_lines(f"{number}.jsonl", named))
        assert [tests[name]["expected"] for name in sorted(tests)] == letters, records
    for record, cause in [
        ({"choices": xyz, "answer": 1}, "not clear whether the answers count"),
        ({"choices": [1, 2, 3], "answer": 2}, "not clear whether the answers count"),
        ({"choices": xyz, "answer": "D"}, "not one of its 3 options"),
    ]:
        path = user.write_lines("bad.jsonl", [record | {"question": "Which?"}])
        assert cause in await user.refused("import_tests", path=path)
    records = [{"question": "Which?", "choices": xyz, "answer": answer} for answer in ("A", "n/a")]
    assert "not one of its 3 options" in await user.refused("import_tests", path=user.write_lines("na.jsonl", records))


async def test_inspect_samples(user):
    user.write("sets/notes.txt", "notes")
    sample = {"input": "Which?", "choices": "x, y", "target": "B", "files": {"a.txt": "notes.txt", "b.txt": "text"}}
    reply, test = await only_test(user, "sets/a.jsonl", sample)
    assert (reply["format"], test["choices"], test["expected"], kinds(test)) == ("inspect", ["x", "y"], "B", ["choice"])
    assert test["workspace"] == {"project_files": {"a.txt": "sets/notes.txt"}, "files": {"b.txt": "text"}}
    reply, _ = await only_test(user, "b.jsonl", {"input": "Go", "target": "ok", "setup": "apt install jq"})
    assert reply["unconverted"] == ["record 1: its setup cannot be converted"]


async def test_attachments_are_read_from_a_cell_a_list_or_inspects_parts(user):
    for name in ("a.pdf", "scans/b.pdf"):
        user.write(name, "%PDF-1.4")
    parts = [{"type": "text", "text": "Read"}, *({"type": "document", "document": n} for n in ("../a.pdf", "b.pdf"))]
    files = [
        ("a.csv", "question,Attachments\nRead,a.pdf; scans/b.pdf\n", {}),
        ("b.csv", "question,file\nRead,a.pdf;scans/b.pdf\n", {"mapping": {"attachments": "file"}}),
        ("c.jsonl", {"attachments": ["a.pdf", "scans/b.pdf"]}, {}),
        ("scans/d.jsonl", {"input": [{"role": "user", "content": parts}], "target": "ok"}, {}),
    ]
    for name, content, arguments in files:
        _, test = await only_test(user, name, content, **arguments)
        assert test["attachments"] == ["a.pdf", "scans/b.pdf"], name
    path = user.write("e.csv", "question,attachments\nRead,gone.pdf\n")
    assert "gone.pdf" in await user.refused("import_tests", path=path)


async def test_promptfoos_refusal_check_becomes_the_preset(user):
    _, test = await only_test(user, "pf.json", [{"vars": {"q": "Hi"}, "assert": [{"type": "not-is-refusal"}]}])
    assert kinds(test) == ["refused"] and test["graders"][0]["negate"]


async def test_deepeval_goldens(user):
    golden = {"input": "Weather?", "expectedOutput": "Rain", "expectedTools": [{"name": "forecast"}], "comments": "c"}
    reply, test = await only_test(user, "a.json", [golden])
    assert (test["expected"], kinds(test)) == ("Rain", ["tool_calls"]) and warned(reply, 'Give format: "deepeval"')
    reply, test = await only_test(user, "a.json", [golden], format="deepeval")
    assert (test["expected"], test["description"], kinds(test)) == ("Rain", "c", ["tool_calls", "correct"])
    assert warned(reply, "got the judge preset correct")
    _, test = await only_test(user, "b.json", [golden], format="deepeval", graders=[{"type": "equals"}])
    assert kinds(test) == ["tool_calls", "equals"]

    turns = [{"role": role, "content": str(n)} for n, role in enumerate(["assistant", "user", "assistant", "user"])]
    conversation = {"scenario": "Books a table", "expected_outcome": "It is booked"}
    _, test = await only_test(user, "c.json", [conversation | {"turns": turns}])
    assert (test["messages"], test["turns"], test["expected"]) == (turns[:2], ["3"], "It is booked")
    reply, _ = await only_test(user, "d.json", [conversation])
    assert "a simulated user needs a model" in reply["unconverted"][0]


async def test_ragas_samples(user):
    rows = "user_input,reference,reference_context_ids,response\nReturns?,,\"['a', 'b']\",old\n"
    _, test = await only_test(user, "ids.csv", rows)
    assert "expected" not in test and kinds(test) == ["retrieval"]
    for found, outcome in [("ab", "passed"), ("ac", "failed")]:
        reply = {"response": "ok", "context": [{"id": name} for name in found]}
        assert list((await outcomes(user, "ids", f"def answer(case):\n    return {reply}\n")).values()) == [outcome]

    old = {"question": "Returns?", "contexts": ["30 days"], "answer": "Never", "ground_truth": "In 30 days"}
    _, test = await only_test(user, "old.json", [old], format="ragas")
    assert (test["input"], test["expected"], kinds(test)) == ("Returns?", "In 30 days", ["correct"])
    _, test = await only_test(user, "blank.json", [old | {"ground_truth": None}])
    assert "expected" not in test
    turns = [{"type": kind, "content": str(n)} for n, kind in enumerate(["human", "ai", "tool", "ai", "human"])]
    sample = {"user_input": turns, "reference_tool_calls": [{"name": "f", "args": {"a": 1}}], "rubrics": {"1": "Bad"}}
    reply, test = await only_test(user, "turns.json", [sample])
    assert (test["input"], test["turns"]) == ("0", ["4"]) and "rubrics have no pass mark" in reply["unconverted"][0]
    assert test["graders"][0]["calls"] == [{"tool": "f", "arguments": {"a": 1}}]


async def test_pydantic_evaluators_keep_their_meaning(user):
    dataset = """
    cases:
    - {name: same, inputs: Paris, expected_output: Paris}
    - {name: spaced, inputs: "Paris ", expected_output: Paris}
    - {name: object, inputs: '{"a": 1.5, "b": true}', expected_output: {a: 1.50, b: True}}
    - {name: cased, inputs: paris, evaluators: [Contains: Paris]}
    - {name: uncased, inputs: paris, evaluators: [Contains: {value: Paris, case_sensitive: false}]}
    - {name: other, inputs: {question: "4", n: 1}, evaluators: [Equals: 5]}
    - {name: typed, inputs: Paris, evaluators: [IsInstance: str]}
    evaluators: [EqualsExpected, MaxDuration: 60, MaxDuration: PT1M]
    """
    reply, tests = await imported(user, user.write("cases.yaml", dataset))
    assert reply["unconverted"] == ["line 9: IsInstance: no grader has this meaning"]
    assert tests["other"]["vars"] == {"question": "4", "n": 1}
    assert await outcomes(user, "cases") == {
        **dict.fromkeys(["same", "object", "uncased"], "passed"),
        **dict.fromkeys(["spaced", "cased", "other"], "failed"),
        "typed": "errored",
    }


async def test_adk_eval_sets_follow_their_config(user):
    def turn(question, answer, tool):
        event = {"content": {"parts": [{"functionCall": {"name": tool, "args": {"$gt": 1}}}]}}
        return {
            "userContent": {"parts": [{"text": question}]},
            "finalResponse": {"parts": [{"text": answer}]},
            "intermediateData": {"invocationEvents": [event]},
        }

    case = {"evalId": "dice", "conversation": [turn("Roll", "4", "roll"), turn("Prime?", "No", "check")]}
    case["sessionInput"] = {"state": {"sides": 6}}
    _, test = await only_test(user, "adk/dice.evalset.json", {"evalSetId": "s", "evalCases": [case]})
    assert (test["input"], test["turns"], test["expected"], test["vars"]) == ("Roll", ["Prime?"], "No", {"sides": 6})
    calls, similarity = test["graders"]
    assert [call["tool"] for call in calls["calls"]] == ["roll", "check"] and calls["match"] == "exact"
    assert similarity["method"] == "token_f1"

    criteria = {
        "tool_trajectory_avg_score": {"threshold": 1.0, "match_type": "IN_ORDER"},
        "final_response_match_v2": 0.8,
        "hallucinations_v1": 1.0,
        "safety_v1": 1.0,
    }
    user.write("adk/test_config.json", json.dumps({"criteria": criteria}))
    reply, tests = await imported(user, "adk")
    assert kinds(tests["dice"]) == ["tool_calls", "correct", "grounded", "unconverted"]
    assert tests["dice"]["graders"][0]["match"] == "in_order"
    assert reply["unconverted"] == ["adk/dice.evalset.json record 1: safety_v1: no grader has this meaning"]


async def test_skill_creators_evals(user):
    user.write("pdf/SKILL.md", "A skill")
    user.write("pdf/evals/files/form.csv", "a,b")
    evals = [
        {"id": 1, "prompt": "Fill it", "files": ["evals/files/form.csv"], "expectations": ["Uses {{ x }}", "Is brief"]},
        {"id": 2, "prompt": "Sum it", "expected_output": "A total", "assertions": []},
    ]
    user.write("pdf/evals/evals.json", json.dumps({"skill_name": "pdf", "evals": evals}))
    reply, tests = await imported(user, "pdf")
    assert reply["format"] == "skill-creator" and "unconverted" not in reply
    assert tests["eval-1"]["workspace"] == {"project_files": {"evals/files/form.csv": "pdf/evals/files/form.csv"}}
    assert (kinds(tests["eval-1"]), kinds(tests["eval-2"])) == (["judge", "judge"], ["judge"])
    assert tests["eval-2"]["expected"] == "A total"


CODING_AGENT = """
import pathlib

def answer(case):
    if case["workspace"]:
        pathlib.Path(case["workspace"], "notes.md").write_text("# Notes")
    calls = [{"tool": "Skill", "arguments": {"skill": "kit:notes"}}, {"tool": "Read"}, {"tool": "Read"}]
    return {"response": "First\\nAll DONE", "tool_calls": calls}
"""


async def test_claude_plugin_graders_keep_their_meaning(user):
    skill = r'"skill"\s*:\s*"(?:[\w-]+:)?%s"'
    graders = [
        ({"type": "regex", "pattern": "^all done", "flags": "im"}, "passed"),
        ({"type": "regex", "pattern": "done"}, "failed"),
        ({"type": "regex", "pattern": "DONE", "match": "not_contains"}, "failed"),
        ({"type": "regex", "pattern": "^# N", "target": {"source": "file", "path": "notes.md"}}, "passed"),
        ({"type": "regex", "pattern": "DONE", "match": "count:1"}, "errored"),
        ({"type": "regex", "pattern": "x", "target": "trace", "match": "not_contains"}, "errored"),
        ({"type": "tool_used", "tool": "Read"}, "passed"),
        ({"type": "tool_used", "tool": "Read", "max": 1}, "failed"),
        ({"type": "tool_used", "tool": "Bash", "min": 0, "max": 0}, "passed"),
        ({"type": "tool_used", "tool": "Skill", "input_match": skill % "notes"}, "passed"),
        ({"type": "tool_used", "tool": "Skill", "input_match": skill % "note"}, "failed"),
        ({"type": "tool_used", "tool": "Skill", "input_match": skill % "notes", "min": 0, "max": 0}, "failed"),
        ({"type": "tool_used", "tool": "Read", "input_match": "a.*b"}, "errored"),
        ({"type": "tool_order", "before": "Skill", "after": "Read"}, "passed"),
        ({"type": "tool_order", "before": "Read", "after": "Skill"}, "failed"),
        ({"type": "tool_order", "before": "Read", "after": "Bash"}, "failed"),
        ({"type": "file_exists", "path": "notes.md"}, "passed"),
        ({"type": "file_exists", "path": "notes.md", "exists": False}, "failed"),
        ({"type": "file_exists", "path": "other.md"}, "failed"),
        ({"type": "file_exists", "path": "*.md"}, "errored"),
        ({"type": "baseline", "baseline_file": "old.jsonl"}, "errored"),
    ]
    for number, (grader, _) in enumerate(graders):
        user.write(f"evals/{number}/prompt.md", "---\nmax_turns: 10\n---\n\nTake notes\n")
        user.write(f"evals/{number}/graders/check.md", f"---\n{json.dumps(grader)}\n---\n")
    user.write("evals/results/aggregate-result.json", "{}")
    reply, tests = await imported(user, "evals")
    assert tests["0"]["input"] == "Take notes" and warned(reply, "max_turns") and len(reply["warnings"]) < 6
    assert await outcomes(user, "evals", CODING_AGENT) == {str(n): outcome for n, (_, outcome) in enumerate(graders)}


async def test_a_claude_plugin_case_is_merged_from_its_files(user):
    case = {
        "schema_version": "1.1",
        "name": "notes",
        "tags": ["smoke"],
        "execution": {"prompt": "Take notes"},
        "graders": [{"name": "fired", "type": "tool_used", "tool": "Skill"}],
    }
    user.write("evals/a/graders/tone.md", "---\ntype: llm\nweight: 2\n---\nIt is polite.\n")
    _, test = await only_test(user, "evals/a/case.yaml", case, suite="one")
    assert (test["name"], test["input"], test["tags"]) == ("one/notes", "Take notes", ["smoke"])
    fired, tone = test["graders"]
    assert fired["required"] is False and (tone["name"], tone["criterion"], tone["weight"]) == (
        "tone",
        "It is polite.",
        2,
    )
    reply, _ = await only_test(user, "evals/a/case.yaml", case | {"context": {"scaffold_script": "s.sh"}}, suite="one")
    assert "context.scaffold_script is code" in reply["unconverted"][0]


async def test_agent_eval_harness_cases(user):
    config = {
        "execution": {"skill": "triage", "arguments": "{prompt} {priority?}"},
        "dataset": {"path": "cases", "workspace": {"files": ["src", "absent"]}},
        "judges": [
            {"name": "cheap", "builtin": "cost_budget", "arguments": {"max_cost_usd": 5}},
            {"name": "clear", "prompt": "How clear is it? {{ conversation }}"},
            {"name": "files", "prompt": "Are these right? {{ outputs }}"},
        ],
        "thresholds": {"clear": {"min_mean": 3.5}},
    }
    user.write("eval/eval.yaml", json.dumps(config))
    user.write("eval/cases/one/input.yaml", "prompt: It crashes")
    user.write("eval/cases/one/annotations.yaml", "queue: bugs")
    user.write("eval/cases/one/src/app.py", "")
    reply, tests = await imported(user, "eval", mapping={"expected": "annotations.queue"})
    test = tests["one"]
    assert (test["input"], test["expected"]) == ("/triage It crashes", "bugs")
    assert list(test["workspace"]["project_files"]) == ["input.yaml", "src"]
    assert kinds(test) == ["limits", "judge", "unconverted"] and test["graders"][1]["pass_mark"] == 4
    assert "the judge files: its prompt uses values" in reply["unconverted"][0]


def _json(path):
    return json.loads(path.read_text())


def _lines(text):
    return [json.loads(line) for line in text.splitlines()]


def _humaneval(path):
    return [(row["prompt"], row["canonical_solution"]) for row in _lines(gzip.decompress(path.read_bytes()).decode())]


def _mt_bench(path):
    return [(row["turns"][0], row.get("reference", ["", ""])[1] or None) for row in _lines(path.read_text())]


def _conversations(path):
    return [(json.loads(row["turns"])[0]["content"], row["expected_outcome"]) for row in _json(path)]


def _adk(path):
    [turn] = _json(path)["eval_cases"][0]["conversation"]
    return [(turn["user_content"]["parts"][0]["text"], turn["final_response"]["parts"][0]["text"])]


def _pydantic(path):
    return [(case["inputs"]["prompt"], case["expected_output"]) for case in yaml.safe_load(path.read_text())["cases"]]


def _harness(path):
    files = [path.parent / "cases/case-001" / name for name in ("input.yaml", "annotations.yaml")]
    given, annotations = (yaml.safe_load(file.read_text()) for file in files)
    return [(given["prompt"].strip(), annotations)]


def _pairs(rows, question, answer):
    return [(row[question], row[answer]) for row in rows]


PUBLIC_FILES = [
    ("humaneval/HumanEval.jsonl.gz", 164, _humaneval, ["its test is code"]),
    ("mt-bench/mtbench_question.jsonl", 80, _mt_bench, []),
    ("inspect/inspect_biology_qa.jsonl", 20, lambda path: _pairs(_lines(path.read_text()), "question", "answer"), []),
    ("deepeval/deepeval_goldens.json", 15, lambda path: _pairs(_json(path), "input", "expected_output"), []),
    ("deepeval/deepeval_convo_goldens.json", 15, _conversations, []),
    (
        "pydantic-evals/pydantic_time_range_v2.yaml",
        10,
        _pydantic,
        ["IsInstance", "ValidateTimeRange", "UserMessageIsConcise", "AgentCalledTool"],
    ),
    ("agentevals/adk_helm.evalset.json", 1, _adk, []),
    ("agent-eval-harness/eval.yaml", 1, _harness, ["exit_success", "file_created"]),
    ("skill-creator/skill_evals.json", 32, lambda path: _pairs(_json(path)["evals"], "prompt", "expected_output"), []),
]


@pytest.mark.slow
async def test_public_files_give_their_inputs_and_expected_values(user):
    for name, size, read, unconverted in PUBLIC_FILES:
        folder = name.partition("/")[0]
        shutil.copytree(public_data(folder), user.root / folder, dirs_exist_ok=True)
        if folder == "skill-creator":
            # The skill itself is not in the data, so each of its files is first named as missing, and then made.
            missing = (await user.import_tests(path=name, dry_run=True))["unconverted"]
            assert all("files: there is no file" in line for line in missing if not line.startswith("and "))
            for file in {file for case in _json(user.root / name)["evals"] for file in case["files"]}:
                user.write(f"{folder}/{file}", "text")

        reply, tests = await imported(user, name)

        found = [(test["input"], test.get("expected")) for test in tests.values()]
        assert len(found) == size, name
        assert sorted(found, key=lambda pair: pair[0]) == sorted(read(user.root / name), key=lambda pair: pair[0]), name
        reasons = reply.get("unconverted", [])
        assert len(reasons) == len(unconverted), reasons
        assert all(words in reason for words, reason in zip(unconverted, reasons, strict=True)), reasons
