"""import_tests on the files of promptfoo, Calibrate and BFCL."""

import json
import shutil

import pytest
from support import chat, counts, public_data

SAYS = "def answer(case):\n    return case['vars']['say']\n"


async def stored(user, **filters):
    return (await user.list_tests(compact=False, limit=100, **filters))["items"]


async def outcomes(user, suite, source=SAYS):
    """By each test's description, or else its name."""
    await user.python_agent(source)
    rows = await user.all_rows((await user.run(suites=[suite]))["run_id"])
    labels = {test["name"]: test.get("description") or test["name"] for test in await stored(user, suite=suite)}
    return {labels[row["test"]]: row["outcome"] for row in rows}


async def test_promptfoo_assertions_keep_their_meaning(user):
    def one(kind, value=None, **more):
        return {"assert": [{"type": kind, "value": value, **more}]}

    both = [{"type": "contains", "value": "a"}, {"type": "contains", "value": "z"}]
    script = {"type": "javascript", "value": "true"}
    city = {"required": ["city"]}
    unexpanded = {"options": {"disableVarExpansion": True}}
    cases = [
        ("Paris", one("equals", "{{city}}"), "passed"),
        ("Paris ", one("equals", "Paris"), "failed"),
        ('{"a": 1.0}', one("equals", {"a": 1}), "passed"),
        ("paris", one("contains", "Paris"), "failed"),
        ("paris", one("icontains", "{{ city }}"), "passed"),
        ("paris", one("not-icontains", "Paris"), "failed"),
        ("a", one("contains-all", ["a", "b"]), "failed"),
        ("b", one("contains-any", "a, b"), "passed"),
        ("c", one("contains-any", "a,b,"), "failed"),
        ("a", one("not-contains-all", ["a", "b"]), "passed"),
        ("a.b", one("starts-with", "a."), "passed"),
        ("ab a.", one("starts-with", "a."), "failed"),
        ("no 12", one("regex", r"\d{2}"), "passed"),
        ("see {}", one("is-json"), "failed"),
        ("{}", one("is-json", {"required": ["a"]}), "failed"),
        ('see {"a": 1}', one("contains-json"), "passed"),
        ("42", one("contains-json"), "failed"),
        ("hello", one("equals", "file://word.txt"), "passed"),
        ("a", one("latency", threshold=60_000), "passed"),
        ("a", {"assert": [both[0], both[1] | {"weight": 0}]}, "passed"),
        ("a", {"assert": [both[0], script | {"weight": 0}]}, "passed"),
        ("a", {"assert": [{"type": "assert-set", "assert": both}]}, "failed"),
        ("a", {"assert": both, "threshold": 0.9}, "failed"),
        ("a", {"assert": both, "threshold": 0.5}, "errored"),
        ("a", {"assert": [{"type": "assert-set", "assert": both, "threshold": 0.5}]}, "errored"),
        ("a", {"assert": [both[0], script]}, "errored"),
        ("a", one("not-javascript", "false"), "errored"),
        ("a", one("contains", "a", transform="output.slice(1)"), "errored"),
        ("a", one("contains", "a") | {"options": {"transform": "output.slice(1)"}}, "errored"),
        ("a", one("contains", "z") | {"options": {"prefix": "Say z. "}}, "errored"),
        ("a", one("not-contains", "{{ missing }}"), "errored"),
        ("a", one("contains", "file://check.py:run"), "errored"),
        ('[{"town":"Paris"}]', one("contains-json", city), "failed"),
        ('[{"town":"Paris"}]', one("not-contains-json", city), "passed"),
        ('{"town": "Paris, France"} or [{"city": 1}]', one("contains-json", city), "passed"),
        ('{"town": "Paris, France"} or [{"city": 1}]', one("not-contains-json", city), "failed"),
        ('{"in": {"city": 1}}', one("contains-json", city), "failed"),
        ("[1]", one("not-contains-json"), "passed"),
        ("green tea", one("not-contains-any", "{{banned}}") | unexpanded, "failed"),
        ("brown rice", one("not-contains-any", "{{ banned }}") | unexpanded, "failed"),
        ("water", one("not-contains-any", "{{banned}}") | unexpanded, "passed"),
        ("tea,rice", one("equals", "{{banned}}") | unexpanded, "passed"),
    ]
    tests = [{"description": str(n), "vars": {"say": say, "n": n}} | case for n, (say, case, _) in enumerate(cases)]
    for test in tests[-4:]:
        test["vars"]["banned"] = ["tea", "rice"]
    user.write("word.txt", "hello\n")
    path = user.write("pf.json", json.dumps({"defaultTest": {"vars": {"city": "Paris"}}, "tests": tests}))

    reply = await user.import_tests(path=path)

    assert await outcomes(user, "pf") == {str(n): outcome for n, (_, _, outcome) in enumerate(cases)}
    assert "test 21, test 26: javascript: no grader has this meaning" in reply["unconverted"]
    assert len(await stored(user, tag="unconverted")) == 10


@pytest.mark.parametrize("assertion", ["{value: x}", "3", "{type: assert-set, threshold: 1, assert: [{value: x}]}"])
async def test_a_promptfoo_assertion_without_a_type_is_unconverted_under_a_threshold(user, assertion):
    path = user.write("pf.yaml", f"- {{vars: {{q: a}}, threshold: 1, assert: [{assertion}]}}")

    reply = await user.import_tests(path=path)

    assert "an assertion has no type" in str(reply["unconverted"])
    assert len(await stored(user, tag="unconverted")) == 1


async def test_promptfoo_csv(user):
    text = (
        "\ufeffsay,__expected,__expected,__metadata:tags[],__metadata:area,__description,__metric\n"
        'in Paris,contains: Paris,not-contains:Rome,"a,b\\,c,",geo,both,Fit\n'
        "Paris Rome,contains: Paris,not-contains:Rome,,,second fails,\n"
        'x,"contains-any:a, b,",,,,no empty item,\n'
        "note: 1,note: 1,,,,plain text,\n"
        "y,fn:output.length,similar(0.8):y,,,code,\n"
    )

    reply = await user.import_tests(path=user.write("t.csv", text))

    [test] = await stored(user, tag="area:geo")
    assert (test["vars"], sorted(test["tags"])) == ({"say": "in Paris"}, ["a", "area:geo", "b,c"])
    assert [(grader["name"], grader["value"]) for grader in test["graders"]] == [("Fit", "Paris"), ("Fit#2", "Rome")]
    assert [line.split(": ")[:2] for line in reply["unconverted"]] == [["line 6", "javascript"], ["line 6", "similar"]]
    assert await outcomes(user, "t") == {
        "both": "passed",
        "second fails": "failed",
        "no empty item": "failed",
        "plain text": "passed",
        "code": "errored",
    }


async def test_promptfoo_files_lists_and_scenarios(user):
    user.write("../secret.txt", "hidden words")
    user.write("evals/doc.txt", "the text\n")
    user.write("evals/more/a.csv", "topic\nfrom csv\n")
    user.write("evals/more/b.yaml", "- vars: {topic: file://doc.txt, line: 'On {{topic}}'}\n")
    config = """\
        assertionTemplates:
          polite: {type: not-contains, value: "no {{topic}}"}
        defaultTest:
          assert: [$ref: "#/assertionTemplates/polite"]
        tests:
          - vars: {topic: [no, 1.10], size: [1, 2]}
          - vars: {topic: file://../../secret.txt}
          - file://more/*
          - file://make.py:tests
        scenarios:
          - config: [{vars: {topic: s1}}, {vars: {topic: s2}}]
            tests: [{assert: [{type: equals, value: "{{topic}}"}]}]
        """

    reply = await user.import_tests(path=user.write("evals/c.yaml", config))

    tests = {test["vars"]["topic"]: test for test in await stored(user)}
    assert set(tests) == {"no", "1.10", "file://../../secret.txt", "from csv", "the text", "s1", "s2"}
    assert (tests["no"]["vars"]["size"], tests["the text"]["vars"]["line"]) == ([1, 2], "On the text")
    assert [grader["value"] for grader in tests["s2"]["graders"]] == ["no s2", "s2"]
    assert reply["unconverted"][0].startswith("line 7: the variable topic") and "outside" in reply["unconverted"][0]
    assert reply["unconverted"][1].startswith("test 4: not imported")
    for tests, cause in (
        ("file://../secret.txt", "outside the project"),
        ("file://../*.txt", "outside the project"),
        ("file://c.yaml", "refers back to itself"),
        ("file://gone.csv", 'no file "gone.csv"'),
        ("file://make.js", "no tests that can be read"),
        (json.dumps([{"assert": [], "vars": {str(n): list("abcdefghij") for n in range(9)}}]), "combinations"),
    ):
        assert cause in await user.refused("import_tests", path=user.write("c.yaml", f"tests: {tests}"))


async def test_the_same_variables_with_other_assertions_are_two_tests(user):
    records = [{"vars": {"q": "a"}, "assert": [{"type": "contains", "value": value}]} for value in "xyz"]
    assert (await user.import_tests(path=user.write_lines("t.jsonl", records)))["created"] == 3


async def test_format_overrules_what_is_recognised(user):
    async def variables(path, **options):
        return [test.get("vars") for test in (await user.import_tests(path=path, dry_run=True, **options))["sample"]]

    table, listed = user.write("t.csv", "question,gold\nhi,1\n"), user.write("t.yaml", "- vars: {a: [x, y]}")
    assert await variables(table, format="promptfoo") == [{"question": "hi", "gold": "1"}]
    assert await variables(table, format="promptfoo", mapping={"expected": "gold"}) == [{"question": "hi"}]
    assert await variables(listed) == [{"a": "x"}, {"a": "y"}]
    assert await variables(listed, format="plain") == [{"a": ["x", "y"]}]


async def test_rubrics_become_judges_with_their_thresholds(user, server):
    text = """\
        - vars: {say: hi, city: Rome}
          assert:
            - {type: llm-rubric, value: "Names {{city}}", threshold: 0.80}
            - {type: g-eval, value: [Clear, Short]}
            - {type: factuality, value: "It is {{city}}"}
        """
    await user.import_tests(path=user.write("t.yaml", text))
    [test] = await stored(user)
    endpoint = {"model": "openai/judge", "base_url": f"{server.url}/v1"}
    server.script = lambda request: chat('{"reasoning": "r", "rating": 7, "verdict": "pass"}')
    await user.python_agent(SAYS)
    graders = [grader | endpoint for grader in test["graders"]]
    await user.save_tests(tests=[{"name": "t", "vars": test["vars"], "graders": graders}])

    trial = await user.only_trial(await user.run(tests=["t"]))

    assert [score["outcome"] for score in trial["scores"]] == ["failed", "passed", "passed"]
    assert all(words in str([r.body for r in server.requests]) for words in ("Names Rome", "- Short", "It is Rome"))


async def test_calibrate_tool_calls(user):
    def case(name, arguments, **more):
        history = [{"role": "user", "content": name}]
        return {
            "name": name,
            "conversation_history": history,
            "tool_calls": [{"tool": "book", "arguments": arguments, **more}],
        }

    tests = [
        case("exact", {"room": {"match_type": "exact", "value": "101"}, "guest": {"id": {"match_type": "any"}}}),
        case("literal", {"room": 101, "guest": {"id": 3}}),
        case("any", {"room": "9"}, accept_any_arguments=True),
    ]
    await user.import_tests(path=user.write("c.json", json.dumps({"type": "tool_call", "tests": tests})))
    cells = [[t["name"], json.dumps(t["conversation_history"]), json.dumps(t["tool_calls"])] for t in tests]
    rows = ['"' + '","'.join(cell.replace('"', '""') for cell in row) + '"' for row in cells]
    table = user.write("c.csv", "\n".join(["name,conversation_history,tool_calls", *rows]))
    assert (await user.import_tests(path=table))["unchanged"] == 3

    calls = [{"tool": "book", "arguments": {"room": "101", "guest": {"id": 3}}}]
    agent = f"def answer(case):\n    return {{'response': '', 'tool_calls': {calls}}}\n"
    assert await outcomes(user, "c", agent) == {"c/exact": "passed", "c/literal": "failed", "c/any": "passed"}

    judged = case("note", {"note": {"match_type": "llm_judge", "criteria": "Mentions the delay"}})
    [test] = (await user.import_tests(path=user.write_lines("j.jsonl", [judged]), dry_run=True))["sample"]
    assert test["graders"][1] == {
        "type": "judge",
        "criterion": "Mentions the delay",
        "tool": "book",
        "argument": '$["note"]',
    }


async def test_calibrate_evaluators(user):
    history = '"[{""role"": ""user"", ""content"": ""hi""}]"'
    text = f"name,conversation_history,Tone,Tone/criteria,Safety\na,{history},true,Is kind,no\nb,{history},false,,\n"

    reply = await user.import_tests(path=user.write("c.csv", text), dry_run=True)

    assert reply["sample"][0]["graders"] == [{"type": "judge", "name": "Tone", "criterion": "Is kind"}]
    assert reply["unconverted"] == ['line 3: the evaluator "Safety" needs its prompt, which is not in the file']


async def test_several_ideal_answers_are_pointed_out(user):
    records = [{"input": "a", "ideal": ["x"]}, {"input": "b", "ideal": ["y", "z"]}]
    reply = await user.import_tests(path=user.write_lines("e.jsonl", records), dry_run=True)
    assert [test["expected"] for test in reply["sample"]] == ["x", ["y", "z"]] and '"any"' in reply["warnings"][0]


async def test_bfcl_without_its_answers_cannot_pass(user):
    turn, function = [{"role": "user", "content": "hi"}], [{"name": "f", "parameters": {"type": "dict"}}]
    questions = [{"id": name, "question": [turn], "function": function} for name in ("a", "b", "irrelevance_0")]
    user.write_lines("possible_answer/q.json", [{"id": "a", "ground_truth": [{"f": {}}]}])

    reply = await user.import_tests(path=user.write_lines("q.json", [*questions, {"id": "c", "question": [turn] * 2}]))

    assert [line[:26] for line in reply["unconverted"]] == ["line 2: its answer is not ", "line 4: not imported: has "]
    agent = "def answer(case):\n    return {'response': 'no', 'tool_calls': []}\n"
    assert await outcomes(user, "q", agent) == {"q/a": "failed", "q/b": "errored", "q/irrelevance_0": "passed"}
    assert "parent folder" in await user.refused("import_tests", path="possible_answer/q.json")


# Each file's tests, and how many of them have a part that cannot be converted.
PUBLIC = {
    "promptfoo/assistant-cli/tests.csv": (10, 0),
    "promptfoo/csv-metadata/promptfooconfig.yaml": (3, 0),
    "promptfoo/csv-metadata/tests.csv": (3, 0),
    "promptfoo/g-eval/promptfooconfig.yaml": (5, 0),
    "promptfoo/jsonl-test-cases/cases.jsonl": (2, 0),
    "promptfoo/jsonl-test-cases/promptfooconfig.yaml": (2, 0),
    "promptfoo/multiple-translations/promptfooconfig.yaml": (25, 0),
    "promptfoo/multiple-turn-conversation/promptfooconfig.yaml": (7, 4),
    "promptfoo/openai-eval-factuality/promptfooconfig.yaml": (1, 0),
    "promptfoo/self-grading/tests.csv": (10, 0),
    "promptfoo/simple-csv/promptfooconfig.yaml": (4, 0),
    "promptfoo/simple-csv/tests.csv": (4, 0),
    "promptfoo/sql-validation/promptfooconfig.yaml": (3, 3),
    "promptfoo/tau-simulated-user/promptfooconfig.yaml": (33, 33),
    "bfcl/BFCL_v4_parallel.json": (200, 0),
    "bfcl/BFCL_v4_simple_python.json": (400, 0),
    "openai-evals/pattern_identification.jsonl": (250, 0),
}


@pytest.mark.slow
async def test_every_public_test_file(user):
    for folder in ("promptfoo", "bfcl", "openai-evals"):
        shutil.copytree(public_data(folder), user.root / folder)
    found = {}
    for number, path in enumerate(PUBLIC):
        reply = await user.import_tests(path=path, suite=f"s{number}")
        flawed = (await user.list_tests(suite=f"s{number}", tag="unconverted"))["total"]
        found[path] = (reply["created"], flawed)
        assert bool(flawed) == ("unconverted" in reply)
    assert found == PUBLIC

    await user.python_agent("def answer(case):\n    return 'foo'\n")
    labels = [json.loads(line)["ideal"] for line in (user.root / path).read_text().splitlines()]
    run = await user.run(suites=[f"s{number}"])
    graded = await user.rescore(run_id=run["run_id"], graders=[{"type": "equals"}], wait_s=60)
    assert counts(graded) == {"passed": labels.count("foo"), "failed": labels.count("bar")}
