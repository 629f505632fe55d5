"""Reading spans and sessions as other programs export them."""

import csv
import io
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import calls_of, counts, public_data
from support.strategies import damaged

from evalwright.core.errors import Refusal
from evalwright.core.notices import collect_warnings
from evalwright.formats.logs.detect import FORMATS, RunLog
from evalwright.formats.logs.log_format import FormatName

SAMPLES = Path(__file__).with_name("samples")
LOOP = [json.loads(line) for line in (SAMPLES / "openinference.jsonl").read_text().splitlines()]
CALL_USD = (60 * 2 + 40 * 0.5 + 10 * 8) / 1e6
NOON = "2026-03-01T12:00:0{}.000Z"

PHOENIX_ROWS = [
    {
        "context.trace_id": "t1",
        "context.span_id": span_id,
        "parent_id": None if span_id == "root" else "root",
        "span_kind": kind,
        "start_time": f"2026-03-01 12:00:0{start}+00:00",
        "end_time": f"2026-03-01 12:00:0{end}+00:00",
        "status_code": "OK",
    }
    | columns
    for span_id, kind, start, end, columns in (
        (
            "root",
            "CHAIN",
            0,
            3,
            {"attributes.input.value": "Weather?", "attributes.output.value": "Rain", "eval.qa.score": 0.5},
        ),
        (
            "search",
            "RETRIEVER",
            0,
            1,
            {"attributes.retrieval.documents": [{"document.id": "d1", "document.content": "Wet"}]},
        ),
        (
            "call",
            "LLM",
            1,
            2,
            {
                "attributes.llm.input_messages": [{"message.role": "user", "message.content": "Wet. Weather?"}],
                "attributes.llm.output_messages": [{"message.role": "assistant", "message.content": "Rain"}],
                "attributes.llm.model_name": "gpt-4.1",
                "attributes.llm.token_count.prompt": 100.0,
                "attributes.llm.token_count.completion": 10.0,
                "attributes.llm.token_count.prompt_details.cache_read": 40.0,
            },
        ),
    )
]
OBSERVATIONS = [
    {
        "id": name,
        "traceId": "t1",
        "type": kind,
        "parentObservationId": None if name == "root" else "root",
        "startTime": NOON.format(start),
        "endTime": NOON.format(end),
    }
    | columns
    for name, kind, start, end, columns in (
        ("root", "SPAN", 0, 3, {"input": {"args": ["Weather?"], "kwargs": {}}, "output": "Rain", "qa": [0.25, 0.75]}),
        ("search", "RETRIEVER", 0, 1, {"output": [{"id": "d1", "page_content": "Wet"}], "qa": None}),
        (
            "call",
            "GENERATION",
            1,
            2,
            {
                "input": [{"role": "user", "content": "Wet. Weather?"}],
                "output": {"role": "assistant", "content": "Rain"},
                "model": "gpt-4.1",
                "usageDetails": {"input": 60, "input_cached_tokens": 40, "output": 10, "total": 110},
                "totalCost": 0,
            },
        ),
    )
]
LANGFUSE_TRACE = {
    "id": "t1",
    "timestamp": NOON.format(0),
    "htmlPath": "/project/p/traces/t1",
    "input": {"question": "Weather?"},
    "output": {"answer": "Rain"},
    "observations": OBSERVATIONS,
    "scores": [{"name": "qa", "value": 0.5, "dataType": "NUMERIC"}],
}


def session_line(kind, content, **fields):
    message = {"role": kind, "content": content}
    if kind == "assistant":
        usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 10}
        message |= {"id": fields.pop("id"), "model": "claude-sonnet-4-5", "usage": usage, "stop_reason": "end_turn"}
    return {"type": kind, "parentUuid": None, "sessionId": "s1", "message": message} | fields


SESSION = [
    {"type": "queue-operation", "operation": "enqueue", "sessionId": "s1", "content": "Weather?"},
    session_line("user", "<command-name>/model</command-name>\n<command-args></command-args>"),
    session_line("user", "<local-command-stdout>Set model</local-command-stdout>"),
    session_line("user", "Weather?"),
    session_line("assistant", [{"type": "text", "text": "Looking."}], id="m1"),
    session_line("assistant", [{"type": "tool_use", "id": "t1", "name": "Read", "input": {"path": "w"}}], id="m1"),
    session_line("user", [{"type": "tool_result", "tool_use_id": "t1", "content": "wet"}]),
    session_line("assistant", [{"type": "text", "text": "Rain"}], id="m2"),
    session_line("user", "<command-name>/forecast</command-name>\n<command-args>Monday</command-args>"),
    session_line("user", "The skill's text", isMeta=True),
    session_line("assistant", [{"type": "text", "text": "Sun"}], id="m3"),
]


async def imported(user, path, **options):
    return await user.import_run(**{"path": path, "agent": "prod", "wait_s": 60} | options)


def exchanges(path):
    with collect_warnings():
        return [
            entry.read()
            for entry in RunLog(None, path, {}, encoding=None, sheet=None).entries(live=False, growing=False)
        ]


def table(rows, as_cell):
    text = io.StringIO()
    columns = list(dict.fromkeys(key for row in rows for key in row))
    # pandas writes Phoenix's index again as the first column.
    columns = [column for column in columns if column == "context.span_id"] + columns
    cells = [[row.get(column) for column in columns] for row in rows]
    written = [[as_cell(cell) if isinstance(cell, list | dict) else cell for cell in row] for row in cells]
    csv.writer(text, lineterminator="\n").writerows([columns, *written])
    return text.getvalue()


def test_every_format_can_be_named():
    assert {*FORMATS, "harbor"} == set(get_args(FormatName))


@pytest.mark.parametrize(
    ("name", "question", "answer", "tools", "tokens"),
    [
        ("agentevals/jaeger_helm.json", "list all Helm releases", "There are two", ["helm_list_releases"], (3776, 130)),
        (
            "agentevals/tempo_batches.json",
            "list all helm releases\n",
            "There are two",
            ["helm_list_releases"],
            (4648, 129),
        ),
        (
            "strands/smolagents_live_spans.json",
            "What is the population of Tokyo?",
            "The population of Tokyo",
            ["web_search", "final_answer"],
            (6256, 163),
        ),
        (
            "strands/openinference_live_spans.json",
            "What is the weather difference between Taipei and Seattle?",
            "Taipei is warmer than Seattle overall.",
            ["get_weather", "finish"],
            (None, None),
        ),
    ],
)
async def test_public_traces(user, name, question, answer, tools, tokens):
    shutil.copy(public_data(name), user.root / "trace.json")

    trial = await user.only_trial(await imported(user, "trace.json"))

    [test] = (await user.list_tests(compact=False))["items"]
    usage = trial["transcript"]
    assert test["messages"][-1] == {"role": "user", "content": question} and trial["transcript"]["output"].startswith(
        answer
    )
    assert [call["tool"] for call in calls_of(trial)] == tools
    assert (usage.get("prompt_tokens"), usage.get("completion_tokens")) == tokens


async def test_a_tool_loop_is_one_trial_in_one_trace_or_in_several(user):
    call = {"tool": "weather", "arguments": {"city": "Paris"}}
    graders = [{"type": "equals", "value": "Rain"}, {"type": "tool_calls", "match": "exact", "calls": [call]}]
    for name in ("vercel.json", "openinference.jsonl"):
        shutil.copy(SAMPLES / name, user.root)

        trial = await user.only_trial(await imported(user, name, graders=graders))

        assert (trial["outcome"], trial["transcript"]["cost_usd"]) == ("passed", pytest.approx(2 * CALL_USD))
        assert calls_of(trial)[0]["output"] == "wet"
    for test in (await user.list_tests(compact=False))["items"]:
        assert [message["content"] for message in test["messages"]] == ["Be brief.", "Weather?"]
        assert test["tools"][0]["parameters"]["type"] == "object"


def test_interleaved_loops_with_the_same_call_ids_are_told_apart(tmp_path):
    spans = []
    for number, (span, word) in enumerate(
        [(LOOP[0], "a"), (LOOP[0], "b"), (LOOP[1], "a"), (LOOP[1], "b"), (LOOP[1], "c")]
    ):
        reworded = json.loads(json.dumps(span).replace("Weather?", word).replace("Rain", word.upper()))
        times = {"start_time": NOON.format(number), "end_time": NOON.format(number + 1)}
        spans.append(reworded | times | {"context": {"trace_id": f"t{number}", "span_id": "s"}})
    path = tmp_path / "spans.json"
    path.write_text(json.dumps(spans[::-1]))

    found = {
        (item.fields["messages"][1]["content"], item.transcript.output, len(item.bills)) for item in exchanges(path)
    }

    assert found == {("a", "A", 2), ("b", "B", 2), ("c", "C", 1)}


async def test_phoenix_and_langfuse_keep_the_apps_question_its_context_and_its_scores(user):
    download = {"trace": LANGFUSE_TRACE | {"observations": None}, "observations": OBSERVATIONS}
    for path in (
        user.write_lines("phoenix.jsonl", PHOENIX_ROWS),
        user.write("phoenix.csv", table(PHOENIX_ROWS, repr)),
        user.write("observations.json", json.dumps({"data": OBSERVATIONS, "meta": {}})),
        user.write("observations.csv", table(OBSERVATIONS, json.dumps)),
        user.write("trace.json", json.dumps(LANGFUSE_TRACE)),
        user.write("download.json", json.dumps(download)),
    ):
        run = await imported(user, path, suite="all")

        trial = await user.only_trial(run)
        assert (trial["transcript"]["output"], trial["transcript"]["cost_usd"], trial["transcript"]["latency_ms"]) == (
            "Rain",
            pytest.approx(CALL_USD),
            3000,
        ), path
        assert trial["transcript"]["context"] == [{"id": "d1", "text": "Wet"}]
        assert run["summary"]["scores"]["imported_scores.qa"]["mean"] == 0.5
    assert [test["input"] for test in (await user.list_tests(compact=False))["items"]] == ["Weather?"]


async def test_a_trace_is_joined_across_the_files_of_a_folder(user):
    for number, row in enumerate(PHOENIX_ROWS):
        user.write_lines(f"phoenix/{number}.jsonl", [row])
    user.write_lines("langfuse/a-traces.jsonl", [LANGFUSE_TRACE | {"observations": ["call"], "totalCost": CALL_USD}])
    user.write_lines("langfuse/b-observations.jsonl", OBSERVATIONS)
    for options in ({"path": "phoenix"}, {"path": "langfuse"}, {"path": "phoenix", "agent": "new", "only_new": True}):
        transcript = (await user.only_trial(await imported(user, **options)))["transcript"]
        assert (transcript["output"], transcript["cost_usd"]) == ("Rain", pytest.approx(CALL_USD)), options


def test_phoenixs_spans_in_otlps_form_and_in_a_table_by_column(tmp_path):
    given = {"openinference.span.kind": "CHAIN", "input.value": "Weather?", "output.value": "Rain"}
    attributes = [{"key": key, "value": {"int_value": None, "string_value": value}} for key, value in given.items()]
    listed = {"data": [{"trace_id": "t1", "span_id": "s1", "attributes": attributes}]}
    by_column = {key: {"ab" * 8: value} for key, value in PHOENIX_ROWS[0].items()}
    path = tmp_path / "spans.json"
    for document in (listed, by_column):
        path.write_text(json.dumps(document))
        [found] = exchanges(path)
        assert (found.fields["input"], found.transcript.output) == ("Weather?", "Rain")


def test_a_downloaded_trace_needs_only_its_input_and_output(tmp_path):
    path = tmp_path / "trace.json"
    path.write_text(json.dumps({"trace": {"id": "t1", "input": '"2+2?"', "output": '"4"'}, "observations": []}))

    [found] = exchanges(path)

    assert (found.fields["input"], found.transcript.output) == ("2+2?", "4")


def test_the_turns_that_a_rewind_took_back_are_left_out(tmp_path):
    lines = []
    for name, parent in [("a", None), ("b", "a"), ("c", "b"), ("d", "a"), ("e", "d")]:
        reply = [{"type": "text", "text": name.upper()}]
        lines.append(session_line("user", name, uuid=name, parentUuid=parent and parent.upper()))
        lines.append(session_line("assistant", reply, id=name, uuid=name.upper(), parentUuid=name))
    path = tmp_path / "session.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))

    [found] = exchanges(path)

    assert [message.text for message in found.transcript.messages] == list("aAdDeE")


async def test_langfuses_table_of_traces(user):
    common = {"timestamp": NOON.format(0), "name": "chat", "bookmarked": False, "tags": ["prod"], "tone": ["warm"]}
    rows = [
        common | {"id": "t1", "input": "Open?", "output": "At nine", "Is helpful": ["True"], "totalCost": 0.5},
        common | {"id": "t2", "input": {"sku": 7}, "output": {"price": 3}, "Is helpful": [0], "totalCost": 0.25},
    ]
    path = user.write("traces.csv", table(rows, json.dumps))

    run = await imported(user, path)

    assert {row["output"] for row in await user.all_rows(run["run_id"], compact=False)} == {"At nine", '{"price": 3}'}
    assert list(run["summary"]["scores"]) == ["imported_scores.Is helpful"] and run["summary"]["cost_usd"] == 0.75
    assert run["summary"]["scores"]["imported_scores.Is helpful"]["mean"] == 0.5
    assert 'In 2 records, the score "tone" is not a number, and was left out.' in run["warnings"]
    assert [test["tags"] for test in (await user.list_tests(compact=False))["items"]] == [["prod"], ["prod"]]
    assert counts(await imported(user, path, mapping={"passed": "bookmarked"})) == {"failed": 2}


def test_a_trace_of_one_step_keeps_the_calls_in_its_reply(tmp_path):
    reply = {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": {"name": "weather"}}]}
    path = tmp_path / "trace.json"
    path.write_text(json.dumps(LANGFUSE_TRACE | {"observations": ["call"], "output": reply}))

    [found] = exchanges(path)

    assert [call.tool for call in found.transcript.tool_calls] == ["weather"]


async def test_a_saved_session_of_claude_codes(user):
    used = {"inputTokens": 180, "cacheReadInputTokens": 120, "outputTokens": 30, "costUSD": 0.001026}
    totals = {"type": "cost-state", "sessionId": "s1", "modelUsage": {"claude-sonnet-4-5": used}}
    error = session_line("assistant", [{"type": "text", "text": "API Error: 529"}], id="e", isApiErrorMessage=True)
    user.write_lines("sessions/s1.jsonl", [*SESSION, totals])
    user.write_lines("sessions/s1/agent-a.jsonl", [line | {"isSidechain": True} for line in SESSION[3:8]])

    trial = await user.only_trial(await imported(user, "sessions"))

    [test] = (await user.list_tests(compact=False))["items"]
    assert (test["input"], test["turns"], trial["transcript"]["output"]) == ("Weather?", ["/forecast Monday"], "Sun")
    assert [(call["tool"], call["output"]) for call in calls_of(trial)] == [("Read", "wet")]
    assert trial["transcript"]["cost_usd"] == pytest.approx(0.001026)
    without_totals = await user.only_trial(await imported(user, user.write_lines("old.jsonl", SESSION)))
    assert without_totals["transcript"]["prompt_tokens"] == 300 and without_totals["transcript"]["cost_usd"] is None
    for lines in (SESSION[:7], [*SESSION[:4], error]):
        assert counts(await imported(user, user.write_lines("cut.jsonl", lines))) == {"errored": 1}


JAEGER_SPAN = {
    "spanID": "s",
    "references": [{"refType": "CHILD_OF", "spanID": "p"}],
    "startTime": 1,
    "tags": [{"key": key, "value": value} for key, value in LOOP[1]["attributes"].items()],
}
INSPECT_SAMPLE = {
    "id": 1,
    "input": [{"role": "user", "content": [{"type": "text", "text": "a"}]}],
    "messages": [{"role": "assistant", "content": "b", "tool_calls": [{"id": "c", "function": "f"}]}],
    "output": {"completion": "b", "choices": [{"stop_reason": "stop"}]},
    "scores": {"match": {"value": "C"}},
    "events": [{"event": "model", "output": {"usage": {"input_tokens": 1}}}],
}
DOCUMENTS = [
    LOOP,
    PHOENIX_ROWS,
    OBSERVATIONS,
    LANGFUSE_TRACE,
    SESSION,
    json.loads((SAMPLES / "vercel.json").read_text()),
    json.loads((SAMPLES / "promptfoo.jsonl").read_text().splitlines()[0]),
    {"data": [{"traceID": "t", "spans": [JAEGER_SPAN]}]},
    {"eval": {"task": "t"}, "plan": {}, "samples": [INSPECT_SAMPLE]},
    {"user_input": [{"type": "human", "content": "a"}], "retrieved_context_ids": [1], "faithfulness": 1},
    {"example_id": "e", "repetition_number": 1, "input": {"q": "a"}, "reference_output": {}, "annotations": [{}]},
]


@given(document=damaged(st.sampled_from(DOCUMENTS)))
@settings(max_examples=200, derandomize=True, deadline=None)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, document):
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(document))

    with suppress(Refusal):
        assert all(isinstance(item.fields, dict) for item in exchanges(path))
