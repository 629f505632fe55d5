"""import_run on the results of Inspect, promptfoo, Ragas and Phoenix, and on people's own tables."""

import json
import math
import shutil
from pathlib import Path

import pytest
from support import calls_of, counts, public_data

from evalwright.core.errors import Refusal
from evalwright.formats.logs.numbers import read_number
from evalwright.formats.logs.results.inspect_files import read_samples, zipfile

SAMPLES = Path(__file__).with_name("samples")
HEADER = {"version": 2, "status": "success", "eval": {"task": "weather", "model": "openai/gpt-4.1"}, "plan": {}}
USAGE = {"input_tokens": 60, "output_tokens": 10, "total_tokens": 110, "input_tokens_cache_read": 40}
CALL_USD = (60 * 2 + 40 * 0.5 + 10 * 8) / 1e6


async def imported(user, path, **options):
    return await user.import_run(**{"path": path, "agent": "prod", "wait_s": 60} | options)


def means(run):
    return {name.removeprefix("imported_scores."): score["mean"] for name, score in run["summary"]["scores"].items()}


async def trials_of(user, run):
    rows = sorted(await user.all_rows(run["run_id"]), key=lambda row: row["test"])
    return [await user.get_trial(trial_id=row["trial_id"]) for row in rows]


async def saved_tests(user):
    return (await user.list_tests(compact=False))["items"]


def sample(name, epoch, grade, usage=USAGE):
    call = {"id": "c1", "function": "forecast", "arguments": {"city": "Paris"}, "type": "function"}
    model_event = {"event": "model", "output": {"model": "gpt-4.1", "usage": usage}}
    scoring = [
        {"event": "span_begin", "type": "scorers", "id": "all"},
        {"event": "span_begin", "type": "agent", "id": "judge", "parent_id": "all"},
        model_event | {"span_id": "judge"},
    ]
    return {
        "id": name,
        "epoch": epoch,
        "input": f"{name}?",
        "target": ["Rain"],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": f"Answer this: {name}?"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "attachment://a1", "tool_call_id": "c1", "function": "forecast"},
            {
                "role": "assistant",
                "content": [{"type": "reasoning", "reasoning": "Hm"}, {"type": "text", "text": "Rain"}],
            },
        ],
        "scores": {"style": {"value": {"tone": 4, "depth": math.nan}}, "match": {"value": grade, "explanation": "why"}},
        "events": [model_event, *scoring, model_event],
        "attachments": {"a1": "wet"},
    }


def write_eval(path, samples):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps(HEADER))
        for item in samples:
            archive.writestr(f"samples/{item['id']}_epoch_{item['epoch']}.json", json.dumps(item))


async def test_inspects_public_logs_give_their_own_accuracy(user):
    for name, accuracy, scorer, tokens in (("json", 2 / 3, "match", 198), ("eval", 0, "choice", 156)):
        shutil.copy(public_data(f"inspect/inspect_log.{name}"), user.root)

        run = await imported(user, f"inspect_log.{name}")

        assert [run["summary"]["pass_rate"], means(run)[scorer]] == pytest.approx([accuracy] * 2, abs=1e-6)
        usages = [trial["transcript"] for trial in await trials_of(user, run)]
        assert sum(usage["prompt_tokens"] + usage["completion_tokens"] for usage in usages) == tokens
    mmlu, *popularity = sorted(await saved_tests(user), key=lambda test: test["name"])
    assert [test["expected"] for test in popularity] == [" Yes", " No", " Yes"]
    assert (mmlu["expected"], len(mmlu["choices"])) == ("A", 4) and mmlu["input"].startswith("Positronium")


async def test_an_inspect_log_keeps_epochs_scores_and_the_solvers_own_cost(user):
    broken = sample("c", 1, None) | {"scores": {}, "events": [], "error": {"message": "Error code: 401"}}
    older_usage = USAGE | {"input_tokens": 100}
    samples = [sample("a", 1, "C"), sample("a", 2, "C", older_usage), sample("b", 1, "I"), sample("b", 2, "P"), broken]
    (user.root / "logs").mkdir()
    write_eval(user.root / "logs/log.eval", samples)
    user.write("log.json", json.dumps(HEADER | {"samples": samples}))

    for path in ("logs", "log.json"):
        run = await imported(user, path)

        assert counts(run) == {"passed": 2, "failed": 2, "errored": 1}
        assert means(run) == {"match": 0.625, "style.tone": 4}
        assert any("partial credit" in warning for warning in run["warnings"])
        first, second, third, *_ = await trials_of(user, run)
        assert first["transcript"]["cost_usd"] == second["transcript"]["cost_usd"] == pytest.approx(2 * CALL_USD)
        assert [(call["tool"], call["output"]) for call in calls_of(first)] == [("forecast", "wet")]
        assert third["reason"] == "imported: the file marks it as failed: why"
    tests = {test["name"]: (test["input"], test["expected"]) for test in await saved_tests(user)}
    assert tests == {f"weather/{name}": (f"{name}?", "Rain") for name in "abc"}


def test_an_eval_file_is_refused_if_it_is_damaged_or_unpacks_to_too_much(tmp_path):
    path = tmp_path / "log.eval"
    write_eval(path, [sample("a", 1, "C"), sample("b", 1, "C")])
    whole = path.read_bytes()
    # In the archive's directory, a member's unpacked size is 24 bytes after its signature.
    size_at = whole.rindex(b"PK\x01\x02") + 24
    for content, cause in (
        (whole[:-30], "damaged"),
        (whole[:size_at] + (3 * 2**30).to_bytes(4, "little") + whole[size_at + 4 :], "unpacks to more than 2 GB"),
        (whole[:size_at] + (10).to_bytes(4, "little") + whole[size_at + 4 :], "damaged"),
    ):
        path.write_bytes(content)
        with pytest.raises(Refusal, match=cause):
            list(read_samples(path, None))


async def test_promptfoos_providers_are_variants(user):
    results = [json.loads(line) for line in (SAMPLES / "promptfoo.jsonl").read_text().splitlines()]
    user.write_lines("lines.jsonl", results)
    user.write("whole.json", json.dumps({"evalId": "e1", "results": {"version": 3, "results": results}, "config": {}}))

    for path in ("lines.jsonl", "whole.json"):
        run = await imported(user, path)

        model, echo = run["variants"]
        assert counts(model) == {"passed": 3, "failed": 2, "errored": 2} and counts(echo) == {"failed": 6}
        assert model["summary"]["cost_usd"] == pytest.approx(5 * CALL_USD)
        assert means(echo)["tone"] == 0.25
        assert any("Expected output to contain" in row["reason"] for row in run["results"])
        assert "warnings" not in run
    run_id = run["run_id"]
    compared = await user.compare_runs(baseline=f"{run_id}/echo", candidate=f"{run_id}/openai:chat:gpt-4.1")
    assert compared["delta"] == 0.5


async def test_ragas_metrics_are_measures_that_can_be_compared(user):
    header = ",user_input,retrieved_contexts,response,reference,faithfulness,context_recall\n"
    rows = """0,Who?,"['It was Ada', ""Ada's notes""]",Ada,Ada,{},1.0\n1,When?,[],1843,1842,{},\n"""

    before = await imported(user, user.write("before.csv", header + rows.format(0.5, 0.25)), suite="qa")
    after = await imported(
        user, user.write("after.csv", header + rows.format(1, 0.75)), suite="qa", graders=[{"type": "equals"}]
    )

    assert counts(before) == {"ungraded": 2} and counts(after) == {"passed": 1, "failed": 1}
    assert means(before) == {"faithfulness": 0.375, "context_recall": 1}
    _, who = await trials_of(user, before)
    assert who["transcript"]["context"] == [{"text": "It was Ada"}, {"text": "Ada's notes"}]
    metric = "imported_scores.faithfulness"
    assert (await user.compare_runs(baseline=before["run_id"], candidate=after["run_id"], metric=metric))[
        "delta"
    ] == 0.5
    await user.export(run_id=before["run_id"], format="jsonl", path="again.jsonl")
    assert means(await imported(user, "again.jsonl")) == means(before)
    assert means(await user.rescore(run_id=before["run_id"], graders=[{"type": "equals"}], wait_s=60)) == means(before)


async def test_ragas_before_its_renaming_and_with_several_turns(user):
    old = {"question": "Who?", "answer": "Ada", "contexts": ["Ada"], "ground_truth": "Ada", "faithfulness": 1}
    turns = [
        {"content": "Book it", "type": "human"},
        {"content": "", "type": "ai", "tool_calls": [{"name": "book", "args": {"at": 8}}]},
        {"content": "ok", "type": "tool"},
        {"content": "Booked", "type": "ai", "tool_calls": None},
    ]
    for record, output in ((old, "Ada"), ({"user_input": turns, "reference": "Booked", "faithfulness": 1}, "Booked")):
        run = await imported(user, user.write_lines(f"{output}.jsonl", [record]), graders=[{"type": "equals"}])

        assert counts(run) == {"passed": 1} and means(run) == {"faithfulness": 1}
    [call] = calls_of(await user.only_trial(run))
    assert (call["tool"], call["arguments"], call["output"]) == ("book", {"at": 8}, "ok")


async def test_a_phoenix_experiment(user):
    example = {"example_id": "RGF0", "input": {"question": "Who?"}, "reference_output": {"answer": "Ada"}}
    runs = [
        example | {"repetition_number": number, "output": output, "annotations": [{"name": "judge", "score": score}]}
        for number, output, score in ((1, "Ada", 1), (2, {"answer": "Bob"}, 0.5))
    ]
    table = "example_id,repetition_number,input,reference_output,output,error,annotation_judge_score\n"
    row = 'RGF0,{},"{{""question"": ""Who?""}}","{{""answer"": ""Ada""}}",{},,{}\n'
    user.write("runs.csv", table + row.format(1, "Ada", 1) + row.format(2, "Bob", 0.5))

    for path in (user.write("runs.json", json.dumps(runs)), "runs.csv"):
        run = await imported(user, path, graders=[{"type": "equals"}])

        assert counts(run) == {"passed": 1, "failed": 1} and means(run) == {"judge": 0.75}
    assert [test["input"] for test in await saved_tests(user)] == ["Who?"]


async def test_verdicts_and_amounts_as_spreadsheets_write_them(user):
    table = """\
        input;output;passed;Cost;latency_ms
        a;4;Pass;0,0125;1.25E+03
        b;7;FAIL;$0.50;1.250,5
        c;7;1.0;1e-1;3
        d;7;0.0;0;4
    """

    run = await imported(user, user.write("sheet.csv", table))

    assert counts(run) == {"passed": 2, "failed": 2} and "warnings" not in run
    assert [
        (trial["transcript"]["cost_usd"], trial["transcript"]["latency_ms"]) for trial in await trials_of(user, run)
    ] == [
        (0.0125, 1250),
        (0.5, 1250.5),
        (0.1, 3),
        (0, 4),
    ]


@pytest.mark.parametrize(
    ("written", "number"),
    [
        ("0,125", 0.125),
        ("1,234,567", 1234567),
        ("1,234.5", 1234.5),
        ("1234,567", 1234.567),
        (".5", 0.5),
        ("1,2,3", None),
    ],
)
def test_a_number_is_read_whole_or_not_at_all(written, number):
    assert read_number(written, "cost") == number


async def test_a_shared_name_joins_other_questions_only_if_the_caller_or_the_file_says_so(user):
    records = [{"name": "support-chat", "input": text, "output": "x", "passed": text == "a"} for text in "abcb"]
    numbered = [record | {"repetition": number} for number, record in enumerate(records)]
    for suite, lines, mapping, tests in (
        ("plain", records, {}, 3),
        ("plain", records[::-1], {}, 3),
        ("mapped", records, {"name": "name"}, 1),
        ("numbered", numbered, {}, 1),
    ):
        run = await imported(user, user.write_lines(f"{suite}.jsonl", lines), mapping=mapping)

        assert len({row["test"] for row in await user.all_rows(run["run_id"])}) == tests
    assert len(await saved_tests(user)) == 5


async def test_a_record_may_have_context(user):
    contexts = [[{"id": 7, "text": "Ada"}], "One passage", {"user": "u1"}, "['a' 'b']"]
    records = [{"name": str(n), "input": "Who?", "output": "Ada", "context": item} for n, item in enumerate(contexts)]
    path = user.write_lines("log.jsonl", records)

    run = await imported(user, path)

    found = [trial["transcript"].get("context") for trial in await trials_of(user, run)]
    assert found == [[{"id": "7", "text": "Ada"}], [{"text": "One passage"}], None, [{"text": "a"}, {"text": "b"}]]
    assert any("context is not a list" in warning for warning in run["warnings"])
    assert "line 3: context" in await user.refused("import_run", path=path, agent="a", mapping={"context": "context"})


async def test_a_refusal_says_what_would_work(user):
    user.write("own.csv", "question,notes,model_reply\n2+2?,from the first batch,4\n")
    user.write("comma.csv", 'input,output,latency_ms\n2+2?,4,"1,250"\n')
    user.write_lines("both.jsonl", [{"resourceSpans": [], "user_input": "a", "response": "b"}])
    for path, options, said in (
        (
            "own.csv",
            {},
            'question, notes, model_reply; map the output or a transcript, probably with {"output":"model_r',
        ),
        ("own.csv", {"format": "inspect"}, "not an Inspect sample"),
        ("own.csv", {"format": "harbor"}, "not the folder of a Harbor job"),
        ("own.csv", {"format": "ragas", "mapping": {"output": "notes"}}, "gives output itself"),
        ("comma.csv", {}, "could be 1250 or 1.250"),
        ("both.jsonl", {}, "ragas or otlp. Choose with format"),
    ):
        assert said in await user.refused("import_run", path=path, agent="prod", **options)
    assert counts(await imported(user, "own.csv", mapping={"output": "model_reply"})) == {"ungraded": 1}
    assert counts(await imported(user, "both.jsonl", format="ragas")) == {"ungraded": 1}


async def test_an_unknown_responses_item_is_skipped_wherever_it_is(user):
    question = {"role": "user", "content": "Hi"}
    unknown = {"type": "hologram", "id": "h1"}
    reply = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]}
    records = [
        {"request": {"input": [unknown, question]}, "response": {"object": "response", "output": [reply]}},
        {"request": {"input": "Hi"}, "response": {"object": "response", "output": [unknown, reply]}},
        {"items": [question, unknown, reply]},
        {"transcript": [question, unknown, reply]},
    ]

    run = await imported(user, user.write_lines("log.jsonl", records), graders=[{"type": "equals", "value": "Hello"}])

    assert counts(run) == {"passed": 4}
    assert run["warnings"] == ['In 4 records, an item of the unknown type "hologram" was left out.']
