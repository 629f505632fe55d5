"""The python agent and its worker processes."""

import ast
import json
import subprocess
import sys

import pytest
from support import alive, counts, echo_tests
from support.agents import PROGRAMS
from support.paths import REPO


async def test_python_workers_stay_warm_and_survive_prints_and_exceptions(user):
    await user.python_agent("""
        import asyncio, os, sys
        async def answer(case):
            print("noise"); sys.stdin.read(); await asyncio.sleep(0)
            if case["input"] == "q1":
                raise KeyError("order")
            return str(os.getpid())
    """)
    await user.linked(echo_tests(4))
    run = await user.run(concurrency=1)

    rows = {row["test"]: row for row in await user.all_rows(run["run_id"], compact=False)}
    crashed = await user.get_trial(trial_id=rows.pop("t1")["trial_id"])
    assert crashed["reason"] == "crash: KeyError: 'order'" and "Traceback" in crashed["transcript"]["stderr"]
    [pid] = {row["output"] for row in rows.values()}
    assert not alive(pid)


@pytest.mark.parametrize(
    ("source", "outcome", "words"),
    [
        ("def other(case): ...", "errored", "has no 'answer'"),
        ("import not_installed_here", "errored", "No module named 'not_installed_here'"),
        ("import not_installed_here", "errored", "set `python` in the spec"),
        ("def answer(:", "failed", "SyntaxError"),
        ("def answer(case): ...", "failed", "returned None"),
        ("def answer(case): return object()", "failed", "not JSON"),
        ("import os\ndef answer(case): os._exit(4)", "failed", "exit code 4"),
    ],
)
async def test_python_faults(source, outcome, words, user):
    user.write("bot.py", source)
    trial = await user.try_once(PROGRAMS[1])
    assert trial["outcome"] == outcome and words in trial["reason"]


async def test_python_runs_in_the_projects_own_interpreter(user):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", user.root / ".venv"], check=True)
    user.write("src/app/bot.py", "import sys\ndef answer(case): return sys.prefix")
    trial = await user.try_once({"kind": "python", "target": "app.bot:answer"})
    assert trial["transcript"]["output"] == str(user.root / ".venv")


@pytest.mark.parametrize(
    "arguments",
    [
        {"text": "Q: {{ input }}", "order": "{{ order }}", "session": "{{ session_id }}"},
        ["Q: {{ input }}", "{{ order }}", "{{ session_id }}"],
    ],
)
async def test_any_function_is_called_by_way_of_arguments(arguments, user):
    user.write("bot.py", "def answer(text, order, session): return [text, order, len(session)]")
    trial = await user.try_once(PROGRAMS[1] | {"arguments": arguments}, {"input": "hi", "vars": {"order": {"id": 9}}})
    assert json.loads(trial["transcript"]["output"]) == ["Q: hi", {"id": 9}, 36]


async def test_arguments_are_checked_before_a_run(user):
    await user.python_agent(arguments={"text": "{{ question }}"})
    await user.linked(echo_tests(1))
    assert "arguments: the template cannot be rendered: 'question'" in await user.refused("start_run", agent="bot")
    assert "do not use {{ model }}" in await user.refused("start_run", agent="bot", models=["a", "b"])


async def test_a_conversation_stays_with_the_worker_that_has_its_history(user):
    source = """
        import collections
        histories = collections.defaultdict(list)
        def answer(text, session_id):
            histories[session_id].append(text)
            return " ".join(histories[session_id])
    """
    await user.python_agent(source, arguments={"text": "{{ input }}", "session_id": "{{ session_id }}"})
    graded = {"turns": ["b", "c", "d"], "graders": [{"type": "equals"}]}
    await user.linked([{"name": f"t{n}", "input": str(n), "expected": f"{n} b c d", **graded} for n in range(12)])
    assert counts(await user.run(concurrency=3)) == {"passed": 12}


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_the_pieces_of_a_streamed_answer_are_joined(kind, user):
    user.write("bot.py", f"{kind} answer(case):\n    yield 'one '\n    yield 'two'")
    assert (await user.try_once(PROGRAMS[1]))["transcript"]["output"] == "one two"


async def test_results_of_the_usual_types_are_serialised(user):
    source = """
        import dataclasses, datetime, decimal, enum, pathlib, uuid, pydantic
        class State(enum.Enum):
            PAID = "paid"
        class Refund(pydantic.BaseModel):
            amount: decimal.Decimal
            state: State
        class Link(pydantic.BaseModel):
            url: pydantic.HttpUrl
        @dataclasses.dataclass
        class Day:
            totals: dict
        def answer(case):
            day = Day({datetime.date(2026, 1, 2): decimal.Decimal("0.10")})
            refund = Refund(amount="12.50", state="paid")
            return [refund, Link(url="http://shop.test/"), day, {"b", "a"}, uuid.UUID(int=0), pathlib.Path("a/b")]
    """
    user.write("bot.py", source)
    trial = await user.try_once(PROGRAMS[1] | {"python": sys.executable})
    assert json.loads(trial["transcript"]["output"]) == [
        {"amount": "12.50", "state": "paid"},
        {"url": "http://shop.test/"},
        {"totals": {"2026-01-02": "0.10"}},
        ["a", "b"],
        "00000000-0000-0000-0000-000000000000",
        "a/b",
    ]


def test_what_workers_run_is_python_3_8_with_only_the_standard_library():
    files = list((REPO / "evalwright" / "host" / "workers" / "runtime").rglob("*.py"))
    assert files
    for file in files:
        nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))))
        imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names, file


async def test_a_traceback_starts_in_the_projects_code(user):
    user.write("app.py", "import not_installed_here")
    await user.save_agent(name="bot", spec={"kind": "python", "target": "app.py:answer"})

    stderr = (await user.check_setup(agent="bot"))["probe"]["stderr"]

    assert ("app.py" in stderr, "not_installed_here" in stderr, "main.py" in stderr) == (True, True, False)
