"""read_request: one conversation reads alike in the request of every API."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support.strategies import damaged

from evalwright.core.errors import Refusal
from evalwright.formats.logs.messages import read_chat, sendable
from evalwright.formats.logs.requests import read_request

SCHEMA = {"type": "object", "properties": {"city_name": {"type": "string"}}}
ARGUMENTS = '{"city_name": "Paris"}'
CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weather?"},
        {
            "role": "assistant",
            "reasoning_content": "Look it up.",
            "tool_calls": [{"id": "c", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": '{"sky": "rain"}'},
    ],
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
        {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Look it up."}]},
        {"type": "function_call", "call_id": "c", "name": "weather", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "c", "output": '{"sky": "rain"}'},
    ],
    "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}, {"type": "web_search"}],
}
MESSAGES = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        {"role": "user", "content": "Weather?"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Look it up.", "signature": "s"},
                {"type": "tool_use", "id": "c", "name": "weather", "input": {"city_name": "Paris"}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": '{"sky": "rain"}'}]},
    ],
    "tools": [{"name": "weather", "input_schema": SCHEMA}],
}
GEMINI_SCHEMA = {"type": "OBJECT", "properties": {"city_name": {"type": "STRING"}}}
GEMINI = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "contents": [
        {"parts": [{"text": "Weather?"}]},
        {
            "role": "model",
            "parts": [
                {"text": "Look it up.", "thought": True},
                {"functionCall": {"name": "weather", "args": {"city_name": "Paris"}}},
            ],
        },
        {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {"sky": "rain"}}}]},
    ],
    "tools": [{"functionDeclarations": [{"name": "weather", "parameters": GEMINI_SCHEMA}]}, {"googleSearch": {}}],
}


def check_weather_request(body):
    request = read_request(body)

    system, user, assistant = read_chat(request.messages)
    assert [(m.role, m.content) for m in (system, user)] == [("system", "Be brief."), ("user", "Weather?")]
    assert (assistant.role, assistant.text, assistant.reasoning) == ("assistant", "", "Look it up.")
    [call] = assistant.tool_calls
    assert (call.tool, call.arguments, call.output) == ("weather", {"city_name": "Paris"}, '{"sky": "rain"}')
    assert request.tools == [{"name": "weather", "parameters": SCHEMA}] and request.ends_with_tool_results
    assert sendable(request.messages)[2].keys() == {"role", "content", "tool_calls"}


@pytest.mark.parametrize("body", [CHAT, RESPONSES, MESSAGES, GEMINI], ids=["chat", "responses", "messages", "gemini"])
def test_one_conversation_reads_alike_in_every_api(body):
    check_weather_request(body)


@pytest.mark.slow
def test_the_arguments_of_geminis_sdk_read_as_its_request_does():
    from google.genai import types

    config = types.GenerateContentConfig(system_instruction="Be brief.", tools=GEMINI["tools"])
    contents = [types.Content.model_validate(content).model_dump(mode="json") for content in GEMINI["contents"]]

    check_weather_request({"contents": contents, "config": config.model_dump(mode="json")})


def test_geminis_results_go_to_its_calls_by_name_and_in_order():
    calls = [{"functionCall": {"name": name, "args": {"n": n}}} for n, name in enumerate("aba")]
    responses = [("b", {"n": 1}), ("a", {"n": 0}), ("a", {"error": "no"})]
    results = [{"functionResponse": {"name": name, "response": response}} for name, response in responses]

    request = read_request({"contents": ["Go.", {"role": "model", "parts": calls}, {"parts": results}]})

    answered = [(call.output, call.error) for call in read_chat(request.messages)[1].tool_calls]
    assert answered == [('{"n": 0}', False), ('{"n": 1}', False), ('{"error": "no"}', True)]


def test_geminis_image_becomes_a_data_url():
    [message] = read_request(
        {"contents": {"parts": [{"inlineData": {"mimeType": "image/png", "data": "a-b_"}}]}}
    ).messages

    assert message["content"] == [{"type": "image_url", "image_url": {"url": "data:image/png;base64,a+b/"}}]


def test_earlier_items_come_after_the_instructions_and_an_unknown_item_is_named():
    *earlier, last = RESPONSES["input"]
    body = RESPONSES | {"input": [{"type": "item_reference", "id": "x"}, last]}

    request = read_request(body, earlier_items=earlier)

    assert request.messages == read_request(RESPONSES).messages and request.skipped == ["item_reference"]


@seed(12)
@settings(max_examples=200)
@given(damaged(st.sampled_from([CHAT, RESPONSES, MESSAGES, GEMINI])))
def test_a_damaged_request_is_read_or_refused(body):
    try:
        request = read_request(body)
        messages = read_chat(request.messages)
    except Refusal:
        return
    assert len(messages) <= len(request.messages)
