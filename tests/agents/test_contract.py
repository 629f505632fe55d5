"""Every kind of agent, and both ways to a model, must behave alike."""

import json
import sys

import pytest
from support import Raw, chat

# Claude Code takes no chat history, so it is held to the same in claude_code/test_agent.py.
KINDS = ["direct", "litellm", "litellm-anthropic", "http", "command", "python", "flow"]
MODELS = KINDS[:3]
PRICE = {"input": 100, "output": 400}
PROGRAM = """
    import json, sys
    def answer(case):
        open("seen.json", "w").write(json.dumps(case))
        metrics = {"cost": 0.003, "prompt_tokens": 10, "completion_tokens": 5}
        return {"response": "é " + case["input"], "metrics": metrics, "model": "served-model-001"}
    if __name__ == "__main__":
        print(json.dumps(answer(json.load(sys.stdin))))
"""


def anthropic(text):
    return {
        "id": "m1",
        "type": "message",
        "role": "assistant",
        "model": "served-model-001",
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }


def make(kind, user, server, monkeypatch):
    monkeypatch.setenv("TEST_MODEL_KEY", "key-for-the-contract")
    user.write("bot.py", PROGRAM)
    metrics = {"cost": 0.003, "prompt_tokens": 10, "completion_tokens": 5}
    server.script = {
        "http": lambda request: {"response": "é " + request.text, "metrics": metrics, "model": "served-model-001"},
        "litellm-anthropic": lambda request: anthropic("é " + request.text),
    }.get(kind, lambda request: chat("é " + request.text))
    keyed = {"price": PRICE, "api_key_env": "TEST_MODEL_KEY"}
    return {
        "direct": server.model(**keyed),
        "flow": {"kind": "flow", "steps": [{"name": "only", "agent": "part"}]},
        "litellm": server.model("hosted_vllm/echo", **keyed),
        "litellm-anthropic": server.model("anthropic/claude-sonnet-4-5", **keyed) | {"base_url": server.url},
        "http": {"kind": "http", "url": server.url},
        "command": {"kind": "command", "command": [sys.executable, "bot.py"]},
        "python": {"kind": "python", "target": "bot:answer"},
    }[kind]


@pytest.mark.parametrize("kind", KINDS)
async def test_answers_and_records_usage_without_seeing_the_answer(kind, user, server, monkeypatch):
    history = [{"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}]
    test = {
        "messages": [*history, {"role": "user", "content": 'say "{{ 7 * 7 }}"\n$HOME'}],
        "expected": "HIDDEN-ANSWER",
        "graders": [{"type": "contains", "value": "HIDDEN-GRADER", "negate": True}],
    }
    await user.save_agent(name="part", spec=make("direct", user, server, monkeypatch))
    trial = await user.try_once(make(kind, user, server, monkeypatch), test)

    transcript = trial["transcript"]
    assert trial["outcome"] == "passed"
    assert transcript["output"] == 'é say "{{ 7 * 7 }}"\n$HOME'
    assert [message["role"] for message in transcript["messages"]] == ["user", "assistant"] * 2
    assert transcript["prompt_length"] == 3
    assert (transcript["prompt_tokens"], transcript["completion_tokens"]) == (10, 5)
    assert transcript["cost_usd"] == pytest.approx(0.003)
    assert transcript["latency_ms"] > 0
    assert transcript["model"] == "served-model-001"
    seen = json.dumps(server.requests[0].body) if server.requests else (user.root / "seen.json").read_text()
    assert "two" in seen and "HIDDEN" not in seen


@pytest.mark.parametrize("kind", [*MODELS, "http"])
async def test_a_rate_limit_is_retried_after_the_wait_it_asks_for(kind, user, server, monkeypatch):
    spec = make(kind, user, server, monkeypatch)
    answer = server.script
    limited = Raw(429, {"error": {"type": "rate_limit_error", "message": "slow"}}, {"Retry-After": "1"})
    server.script = lambda request: limited if len(server.requests) == 1 else answer(request)

    trial = await user.try_once(spec)

    first, second = server.requests
    assert second.at - first.at >= 1
    assert (trial["transcript"]["output"], trial["transcript"]["retries"]) == ("é hi", 1)


@pytest.mark.parametrize("kind", [*MODELS, "http"])
@pytest.mark.parametrize(("status", "calls"), [(429, 3), (503, 3), (400, 1), (401, 1)])
async def test_only_transient_faults_are_retried_and_only_so_often(kind, status, calls, user, server, monkeypatch):
    spec = make(kind, user, server, monkeypatch)
    server.replies(Raw(status, {"error": {"message": "no luck"}}, {"Retry-After": "0"}))

    trial = await user.try_once(spec, retries=2)

    assert trial["outcome"] == "errored"
    assert f"HTTP {status}" in trial["reason"] and "no luck" in trial["reason"]
    assert len(server.requests) == calls


@pytest.mark.parametrize("kind", MODELS)
async def test_a_stalled_provider_is_an_error_of_unknown_cost(kind, user, server, monkeypatch):
    spec = make(kind, user, server, monkeypatch)
    server.hold_after(0)

    trial = await user.try_once(spec, timeout_s=0.3, retries=0)

    assert (trial["outcome"], trial["transcript"]["cost_usd"]) == ("errored", None)
    assert "stalled" in trial["reason"]


@pytest.mark.parametrize("kind", MODELS[:2])
async def test_missing_usage_is_unknown_not_free(kind, user, server, monkeypatch):
    spec = make(kind, user, server, monkeypatch)
    server.replies(chat("hi", usage=None))

    transcript = (await user.try_once(spec))["transcript"]

    assert transcript["cost_usd"] is None and "prompt_tokens" not in transcript


@pytest.mark.parametrize(("model", "cost"), [("openai/gpt-4.1", 0.00285), ("openai/not-listed", None)])
async def test_both_paths_price_a_call_alike(model, cost, user, server, monkeypatch):
    """At $2, $0.50 and $8 a million: 900 fresh, 500 cached and 100 completion tokens."""
    reply = chat("hi", usage=(1400, 100), model=model.removeprefix("openai/"))
    reply["usage"]["prompt_tokens_details"] = {"cached_tokens": 500}
    server.replies(reply)
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-the-contract")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")

    for spec in (server.model(model), {"kind": "model", "model": model}):
        assert (await user.try_once(spec))["transcript"]["cost_usd"] == pytest.approx(cost)
    assert ["authorization" in request.headers for request in server.requests] == [False, True]


@pytest.mark.parametrize("kind", ["direct", "http", "command", "python", "flow"])
async def test_is_shown_the_choices(kind, user, server, monkeypatch):
    await user.save_agent(name="part", spec=make("direct", user, server, monkeypatch))
    test = {"input": "Which?", "choices": ["tea", "rice"]}
    trial = await user.try_once(make(kind, user, server, monkeypatch), test)
    assert trial["transcript"]["output"] == "é Which?\n\nA. tea\nB. rice"
