"""The jsonl export, and its way back through import_run."""

import json
import shutil

import pytest
from mcp import Client
from support import Raw, User, chat, counts, echo_tests
from support.judges import judge, judge_reply

from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.server.mcp_server import build_server

pytestmark = pytest.mark.anyio

PRICE = {"input": 1000, "output": 1000}
IDS = ("run_id", "trial_id", "transcript_id", "id", "agent", "next", "next_cursor", "inherited_from")


@pytest.fixture
async def other(tmp_path):
    (root := tmp_path / "other").mkdir()
    async with open_lab(Project.at(root)) as lab, Client(build_server(lab)) as client:
        yield User(client, root)


def without_ids(value):
    if isinstance(value, dict):
        return {key: without_ids(item) for key, item in value.items() if key not in IDS}
    return [without_ids(item) for item in value] if isinstance(value, list) else value


async def exported(user, run):
    reply = await user.export(run_id=run["run_id"], format="jsonl", path="run.jsonl", overwrite=True)
    return [json.loads(line) for line in (user.root / reply["path"]).read_text().splitlines()]


async def carried(user, to, run, **options):
    await exported(user, run)
    if to is not user:
        shutil.copy(user.root / "run.jsonl", to.root)
    return await to.import_run(path="run.jsonl", agent="bot", wait_s=60, **options)


async def view(user, run):
    whole = await user.get_run(run_id=run["run_id"], compact=False, limit=100)
    trials = [await user.get_trial(trial_id=row["trial_id"]) for row in whole["results"][:4]]
    return without_ids([whole, trials])


async def mark(user, trial_id, verdict, source="human"):
    await user.correct(corrections=[{"trial_id": trial_id, "verdict": verdict, "by": "reviewer-1", "source": source}])


@pytest.fixture
async def matrix(user, server):
    """A rescored matrix against a baseline, with a judge, an outage, and corrections before and after."""

    def script(request):
        if request.body["model"] == "arbiter":
            return judge_reply("pass")
        return Raw(500) if request.text == "q3" else chat(request.text)

    server.script = script
    await user.save_definition(kind="grader", name="polite", spec=judge(server, price=PRICE))
    tests = echo_tests(4, wrong={0, 1})
    for name in ("bot", "old"):
        await user.save_agent(name=name, spec=server.model(f"openai/{name}", price=PRICE))
    await user.linked([test | {"graders": [*test["graders"], {"use": "polite"}]} for test in tests])
    first = await user.run(matrix={"params.temperature": [0, 1]}, baseline="old", repetitions=2, retries=0)
    failed = {row["test"]: row["trial_id"] for row in first["results"]}
    await mark(user, failed["t0"], "pass", "model")
    run = await user.rescore(run_id=first["run_id"], wait_s=60)
    await mark(user, next(row["trial_id"] for row in run["results"] if row["test"] == "t1"), "pass")
    server.requests.clear()
    return run


@pytest.mark.parametrize("store", [pytest.param("same", marks=pytest.mark.slow), "empty"])
async def test_a_run_comes_back_whole_and_nothing_is_called(user, other, server, matrix, store):
    to = user if store == "same" else other
    before = await view(user, matrix)
    del before[0]["rescore_of"]

    back = await carried(user, to, matrix)

    assert counts(back) == {"passed": 8, "failed": 4, "errored": 4} and await view(to, back) == before
    analysed = [await who.analyze_run(run_id=run["run_id"]) for who, run in ((user, matrix), (to, back))]
    assert without_ids(analysed[0]["ranking"]) == without_ids(analysed[1]["ranking"])
    assert back["variants"][0]["agent"] == ("bot@1" if to is user else "bot")
    assert {test["version"] for test in (await to.list_tests(suite="main"))["items"]} == {1}
    assert counts(await to.rescore(run_id=back["run_id"], wait_s=60)) == {"passed": 12, "errored": 4}
    assert counts(await to.rescore(run_id=back["run_id"], corrections="human", wait_s=60))["failed"] == 4
    assert server.requests == []


async def test_a_line_is_flat_where_it_counts_and_a_filtered_file_says_so(user, other, server):
    await user.save_agent(name="bot", spec=server.model(price=PRICE))
    await user.linked(echo_tests(4))
    lines = await exported(user, await user.run(baseline="bot", repetitions=2))
    flat = {key: lines[0][key] for key in ("format", "test", "variant", "baseline", "outcome", "output", "cost_usd")}
    assert list(flat.values()) == ["evalwright.trial/1", "t0", "baseline", True, "passed", "q0", 0.015]
    kept = [line for line in lines if line["test"] == "t2" and not line["baseline"]]

    part = await other.import_run(path=other.write_lines("part.jsonl", kept), agent="bot")

    assert (counts(part), part["summary"]["cost_usd"], "baseline" in part) == ({"passed": 2}, 0.03, False)
    assert "2 of the 8 trials" in part["warnings"][0]


async def test_a_stopped_run_keeps_its_rule_and_its_pending_trials(user, other, server):
    server.script = lambda request: chat(request.text if request.body["model"] == "bot" else "no")
    for name in ("bot", "old"):
        await user.save_agent(name=name, spec=server.model(f"openai/{name}"))
    await user.linked(echo_tests(40))
    run = await user.run(baseline="old", until_decided=True, concurrency=1)

    back = await carried(user, other, run)

    assert back["summary"]["pending"] > 20 and back["baseline"]["settled"]
    assert await view(other, back) == await view(user, run)
    old, new = await user.compare_runs(candidate=run["run_id"]), await other.compare_runs(candidate=back["run_id"])
    assert [new[key] for key in ("verdict", "interval", "p_value")] == ["better", old["interval"], old["p_value"]]


@pytest.mark.slow
async def test_end_states_and_flow_steps_come_back_without_their_code(user, other):
    writes = "import pathlib\ndef answer(case):\n    pathlib.Path(case['workspace'], 'out.txt').write_text('x')\n"
    await user.python_agent(writes + "    return 'done\\u2028'\n", name="writer")
    await user.save_agent(name="bot", spec={"kind": "flow", "steps": [{"name": "write", "agent": "writer"}]})
    await user.linked([{"name": "w", "input": "go", "workspace": {}, "graders": [{"type": "contains", "value": "d"}]}])
    run = await user.run()

    back = await carried(user, other, run)

    assert await view(other, back) == await view(user, run)
    [old], [new] = await exported(user, run), await exported(other, back)
    assert old["transcript"] == new["transcript"] and "out.txt" in json.dumps(new["transcript"]["end_state"])
    assert list(new["transcript"]["steps"]) == ["write"]


@pytest.fixture
async def logged(user):
    records = [test | {"output": test["input"]} for test in echo_tests(2, wrong={0})]
    return await user.import_run(path=user.write_lines("qa.jsonl", records), agent="bot", wait_s=60)


async def test_an_old_export_undoes_no_edit_and_no_later_correction(user, other, logged):
    await mark(user, trial_id := logged["results"][0]["trial_id"], "pass")
    await exported(user, logged)
    await mark(user, trial_id, "fail")
    shutil.copy(user.root / "run.jsonl", other.root)
    await other.save_tests(tests=[{"name": "qa/t1", "input": "edited"}])

    here, there = [await who.import_run(path="run.jsonl", agent="bot") for who in (user, other)]

    assert counts(await user.rescore(run_id=here["run_id"], wait_s=60)) == {"passed": 1, "failed": 1}
    assert counts(await other.rescore(run_id=there["run_id"], wait_s=60)) == {"passed": 2}
    assert "kept as earlier versions: qa/t1" in there["warnings"][0]
    assert (await other.list_tests(q="qa/t1", compact=False))["items"][0]["input"] == "edited"


async def test_given_graders_rescore_it(user, other, logged):
    back = await carried(user, other, logged, graders=[{"type": "contains", "value": "q"}])

    assert counts(back) == {"passed": 2}
    assert counts(await other.get_run(run_id=back["rescore_of"])) == {"passed": 1, "failed": 1}


async def test_a_damaged_export_is_refused_by_line(user, other, logged):
    cases = [
        ({"format": "evalwright.trial/2"}, "Upgrade Evalwright"),
        ({"run_id": "r_other1"}, "only one run"),
        ({"outcome": "great"}, "outcome: should be"),
        ({"transcript": None}, "only a pending trial"),
        ({"test_spec": {"input": "q", "graders": [{"type": "nope"}]}}, "test_spec: graders[0]: unknown type"),
        (None, "repeats the trial"),
    ]
    first, second = await exported(user, logged)
    for change, cause in cases:
        path = other.write_lines("run.jsonl", [first, second | change if change else first])
        refusal = await other.refused("import_run", path=path, agent="bot")
        assert "line 2" in refusal and cause in refusal
        assert (await other.list_runs())["total"] == (await other.list_tests())["total"] == 0


@pytest.mark.parametrize("trials", [1, 2])
async def test_an_export_with_deeply_nested_tool_arguments_is_read_back(trials, user):
    arguments = json.loads('{"a":' * 60 + "1" + "}" * 60)
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": json.dumps(arguments)}}
    transcript = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a", "tool_calls": [call]}]
    path = user.write_lines("log.jsonl", [{"transcript": transcript, "passed": True}] * trials)
    run = await user.import_run(path=path, agent="bot", replay=True, wait_s=60)
    await user.export(run_id=run["run_id"], format="jsonl", path="run.jsonl")

    copy = await user.import_run(path="run.jsonl", agent="bot", wait_s=60)
    await user.export(run_id=copy["run_id"], format="jsonl", path="copy.jsonl")
    lines = [json.loads(line) for line in (user.root / "copy.jsonl").read_text().splitlines()]
    assert [line["transcript"]["messages"][-1]["tool_calls"][0]["arguments"] for line in lines] == [arguments] * trials


async def test_only_an_export_may_be_nested_past_the_limit(user):
    deep = json.loads("[" * 70 + "]" * 70)
    path = user.write_lines("tests.jsonl", [{"input": "evalwright.trial/1", "expected": deep}])
    assert "nested more than 64 levels" in await user.refused("import_tests", path=path)


async def test_a_run_whose_workspace_copies_a_folder_comes_back(user):
    await user.python_agent()
    user.write("desk/notes.txt", "hi")
    await user.linked([echo_tests(1)[0] | {"workspace": {"folder": "desk"}}])
    run = await user.run()
    exported = await user.export(run_id=run["run_id"], format="jsonl")
    assert (await user.import_run(path=exported["path"], agent="bot"))["summary"] == run["summary"]
