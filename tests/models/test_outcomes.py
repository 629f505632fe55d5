"""A provider's reply leads to the same outcome on every route, and every attempt is on record."""

import json
import ssl
import subprocess
import threading

import pytest
from support import Raw, Scripted, calling, chat

from evalwright.agents.base import UsageMeter
from evalwright.agents.registry import parse_agent
from evalwright.agents.trial_runner import run_trial
from evalwright.core.cases import Case
from evalwright.core.files.sources import Sources
from evalwright.core.settings import RequestedSettings
from evalwright.core.transcript import Usage
from evalwright.host.project import Project
from evalwright.host.resources import Resources
from evalwright.models.calls import AgentFault, Caller
from evalwright.models.client import ModelEndpoint

PRICE = {"input": 1_000_000, "output": 0}
ROUTES = [
    pytest.param("openai/echo", id="direct"),
    pytest.param("hosted_vllm/echo", id="translated", marks=pytest.mark.slow),
    pytest.param("lm_studio/echo", id="sent by litellm", marks=pytest.mark.slow),
]
NO_WAIT = {"retry-after": "0"}
FIND = {"name": "find", "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}}}
LOOKUP = {"input": "Where is it?", "tool_results": [{"tool": "find", "output": "Sent."}]}


def error(status, **fields):
    return Raw(status, {"error": {"message": "no", **fields}}, NO_WAIT)


async def ask(root, spec, **settings):
    """Call a model once, and return its completion or fault, the records of its attempts, and their usage."""
    resources = Resources(Project.at(root), load_contents=None)
    caller = Caller(settings=RequestedSettings(**{"retries": 1, **settings}), resources=resources, seed=7)
    endpoint = ModelEndpoint(**{key: value for key, value in spec.items() if key != "kind"})
    calls = []
    usage = Usage()
    try:
        outcome = await endpoint.complete(caller, [{"role": "user", "content": "hi"}], usage, calls=calls)
    except AgentFault as fault:
        outcome = fault
    finally:
        await resources.aclose()
    return outcome, calls, usage


@pytest.mark.parametrize("model", ROUTES)
@pytest.mark.parametrize(
    ("reply", "kind", "attempts", "cost_usd"),
    [
        (error(400, code="tool_use_failed"), "malformed", 1, None),
        (error(400, code="context_length_exceeded"), "context_limit", 1, 0),
        (error(429, code="insufficient_quota"), "setup", 1, 0),
        (error(200, code=402), "setup", 1, 0),
        (error(503), "provider", 2, 0),
        (chat("Half an ans", finish="network_error"), "provider", 2, 20),
        (chat("") | {"choices": []}, "provider", 2, 20),
    ],
)
async def test_a_bad_reply_has_one_outcome(model, reply, kind, attempts, cost_usd, root, server):
    server.replies(reply)

    fault, calls, usage = await ask(root, server.model(model, price=PRICE))

    assert (fault.kind, len(server.requests), usage.cost_usd) == (kind, attempts, cost_usd)
    assert len(calls) == attempts
    assert all(call.error and call.provider and call.started_at and call.latency_ms for call in calls)


@pytest.mark.parametrize("model", ROUTES)
async def test_a_wait_in_the_body_of_a_429_is_heeded(model, root, server):
    server.replies(Raw(429, {"error": {"message": "slow down", "details": [{"retryDelay": "900s"}]}}))
    fault, _, _ = await ask(root, server.model(model))
    assert "a wait of 900 s" in str(fault) and len(server.requests) == 1


async def test_a_model_that_thinks_past_the_timeout_is_tried_twice(root, server):
    server.hold_after(0)
    fault, calls, usage = await ask(root, server.model(), timeout_s=0.05, retries=5)
    assert "timeout_s" in str(fault) and fault.kind == "provider"
    assert len(calls) == usage.unpriced_calls == 2


async def test_the_transcript_has_every_attempt_and_says_that_the_reply_was_cut(root, server):
    server.replies(error(503), chat("The ans", finish="length"))
    resources = Resources(Project.at(root), load_contents=None)
    case = Case("hi", [{"role": "user", "content": "hi"}], {})
    agent = parse_agent(server.model(price=PRICE))
    checkout = await resources.checkout(Sources())

    transcript = await run_trial(agent, case, RequestedSettings(), resources, checkout, UsageMeter(), peers=None)

    await resources.aclose()
    assert [(call.status, call.cost_usd) for call in transcript.model_calls] == [(503, None), (200, 10)]
    assert (transcript.incomplete, transcript.finish_reason) == ("cut", "length")


@pytest.fixture
def private_server(tmp_path):
    """A model behind a certificate that nobody trusts, which is in the file `bundle`."""
    bundle = tmp_path / "certificate.pem"
    key = tmp_path / "key.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names, "-keyout", key, "-out", bundle], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(bundle, key)
    with Scripted() as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = server.url.replace("http:", "https:")
        server.bundle = str(bundle)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("model", ROUTES)
async def test_a_certificate_error_is_not_retried(model, root, private_server):
    fault, calls, _ = await ask(root, private_server.model(model))
    assert (fault.kind, len(calls)) == ("setup", 1)
    assert "SSL_CERT_FILE" in str(fault)


async def test_an_http_agent_does_not_retry_a_certificate_error_or_a_spent_quota(user, server, private_server):
    server.replies(error(429, code="insufficient_quota"))
    for url, cause in [(private_server.url, "CERTIFICATE_VERIFY_FAILED"), (server.url, "insufficient_quota")]:
        trial = await user.try_once({"kind": "http", "url": url})
        assert trial["outcome"] == "errored"
        assert cause in trial["reason"] and "attempts" not in trial["reason"]


@pytest.mark.parametrize("model", ROUTES[:2])
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_VERIFY"])
async def test_a_bundle_of_authorities_is_trusted(model, variable, root, private_server, monkeypatch):
    monkeypatch.setenv(variable, private_server.bundle)
    completion, _, _ = await ask(root, private_server.model(model))
    assert completion.message.text == "hi"


@pytest.mark.parametrize("model", ROUTES[:2])
@pytest.mark.parametrize(("variable", "exempt"), [("http_proxy", ""), ("all_proxy", ""), ("http_proxy", "127.0.0.1")])
async def test_the_proxy_variables_are_followed(model, variable, exempt, root, server, monkeypatch):
    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    # The server is its own proxy. A request to a proxy has the whole URL as its path.
    monkeypatch.setenv(variable, server.url)
    monkeypatch.setenv("no_proxy", exempt)

    await ask(root, server.model(model))

    assert server.requests[0].path == ("" if exempt else server.url) + "/v1/chat/completions"


@pytest.mark.slow
async def test_a_seed_is_left_out_for_a_model_that_takes_none(root, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    server.replies(claude({"type": "text", "text": "Hello."}))
    completion, _, _ = await ask(root, server.model("anthropic/claude-sonnet-4-5"))
    assert (completion.message.text, completion.finish_reason) == ("Hello.", "stop")
    assert "seed" not in server.requests[0].body


@pytest.mark.slow
async def test_a_malformed_call_by_gemini_fails_the_trial_and_is_paid_for(user, server, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "key")
    server.replies(gemini(finish="MALFORMED_FUNCTION_CALL"))
    trial = await user.try_once(server.model("gemini/gemini-2.5-flash", price=PRICE))
    summary = (await user.get_run(run_id=trial["run_id"]))["summary"]
    assert (trial["outcome"], summary["cost_usd"], len(server.requests)) == ("failed", 10, 1)


def claude(*blocks, stop="end_turn"):
    usage = {"input_tokens": 10, "output_tokens": 5}
    return {"type": "message", "role": "assistant", "content": blocks, "stop_reason": stop, "usage": usage}


def gemini(*parts, finish="STOP"):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish}
    return {"candidates": [candidate], "usageMetadata": usage}


def response(*items):
    usage = {"input_tokens": 10, "output_tokens": 5}
    return {"id": "resp_1", "object": "response", "status": "completed", "output": items, "usage": usage}


def said(text, **fields):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], **fields}


SIGNED = "c2lnbmVkLXN0YXRl"
TOOL_LOOPS = {
    "openai/gpt-5.6": (
        response(
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNED},
            said("Let me look.", id="msg_1", phase="commentary"),
            {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "{}"},
        ),
        response(said("Done.")),
    ),
    "anthropic/claude-sonnet-4-5": (
        claude(
            {"type": "thinking", "thinking": "Look it up.", "signature": SIGNED},
            {"type": "tool_use", "id": "c1", "name": "find", "input": {}},
            stop="tool_use",
        ),
        claude({"type": "text", "text": "Done."}),
    ),
    "gemini/gemini-3-pro-preview": (
        gemini({"functionCall": {"name": "find", "args": {}}, "thoughtSignature": SIGNED}),
        gemini({"text": "Done."}),
    ),
    "openrouter/google/gemini-3-pro-preview": (
        calling(("find", {}), reasoning_details=[{"type": "reasoning.encrypted", "data": SIGNED}]),
        chat("Done."),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("model", TOOL_LOOPS)
async def test_a_tool_loop_sends_the_models_state_back(model, user, server, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "team-key")
    server.replies(*TOOL_LOOPS[model])

    trial = await user.try_once(server.model(model, tools=[FIND], api_key_env="TEAM_KEY"), LOOKUP)

    assert trial["transcript"]["output"] == "Done.", trial
    second = json.dumps(server.requests[1].body)
    assert SIGNED in second and "Sent." in second
    assert '"strict": null' not in second
    assert ('"phase": "commentary"' in second) == model.startswith("openai/")


@pytest.mark.slow
async def test_a_gateway_without_the_responses_api_is_asked_through_chat_and_gets_no_default_key(
    user, server, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-openai-alone")
    server.script = lambda request: chat("Done.") if request.path.endswith("/completions") else Raw(404, "no")

    trial = await user.try_once(server.model("openai/gpt-5.6", tools=[FIND]))

    assert trial["transcript"]["output"] == "Done."
    assert [request.path for request in server.requests] == ["/v1/responses", "/v1/chat/completions"]
    assert not any("authorization" in request.headers for request in server.requests)
