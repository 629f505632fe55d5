"""Every spec on the providers page is saved, and is run against a loopback server unless it logs in to a cloud."""

import json
import re
from urllib.parse import urlsplit

import pytest
from support import REPO, chat, counts
from support.docs import doc_snippets

from evalwright.agents import parse_agent
from evalwright.models import capabilities

PAGE = (REPO / "docs/reference/providers.md").read_text()
SPECS = [json.loads(item.text) for item in doc_snippets.find(PAGE) if item.kind == "spec"]
# Their adapters look for credentials on the network, so no call is made to them.
CLOUDS = ("azure/", "bedrock/", "vertex_ai/")
AT_CLOUDS = [spec for spec in SPECS if spec["model"].startswith(CLOUDS)]
CALLABLE = [spec for spec in SPECS if spec not in AT_CLOUDS]
ADDRESS_VARIABLES = {
    "openai": ["OPENAI_BASE_URL", "OPENAI_API_BASE"],
    "anthropic": ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"],
    "gemini": ["GEMINI_API_BASE"],
    "openrouter": ["OPENROUTER_API_BASE"],
    "groq": ["GROQ_API_BASE"],
    "mistral": ["MISTRAL_AZURE_API_BASE"],
    "deepseek": ["DEEPSEEK_API_BASE"],
    "xai": ["XAI_API_BASE"],
    "ollama_chat": ["OLLAMA_API_BASE"],
}
KEY = "key-for-this-test"


def model_of(spec):
    return spec["model"]


def answer(request):
    """A reply of "Paris", in the format of the API that the request's path belongs to."""
    if request.path.endswith("/messages"):
        content = [{"type": "text", "text": "Paris"}]
        usage = {"input_tokens": 10, "output_tokens": 5}
        return {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}
    if ":generateContent" in request.path:
        candidate = {"finishReason": "STOP", "content": {"role": "model", "parts": [{"text": "Paris"}]}}
        return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5}}
    if request.path.endswith("/api/chat"):
        message = {"role": "assistant", "content": "Paris"}
        return {"message": message, "done": True, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 5}
    return chat("Paris")


def test_every_spec_on_the_page_is_found():
    assert len(SPECS) == len(re.findall(r'^\{"kind"', PAGE, re.M))
    assert len(AT_CLOUDS) == len(CLOUDS) and len(CALLABLE) >= 10


@pytest.mark.parametrize("spec", AT_CLOUDS, ids=model_of)
def test_a_clouds_spec_has_a_price_and_parameters_that_its_model_takes(spec):
    [endpoint] = parse_agent(spec).endpoints()

    capabilities.check_parameters(endpoint.model, endpoint.params)
    assert endpoint.priced


@pytest.mark.slow
@pytest.mark.parametrize("spec", CALLABLE, ids=model_of)
async def test_a_spec_runs_with_the_key_that_the_page_names(spec, user, server, monkeypatch):
    provider = spec["model"].partition("/")[0]
    for variable in ADDRESS_VARIABLES[provider]:
        monkeypatch.setenv(variable, server.url)
    is_hosted = "base_url" not in spec
    key_variable = f"{provider.upper()}_API_KEY" if is_hosted else spec.get("api_key_env")
    if key_variable:
        assert key_variable in PAGE
        monkeypatch.setenv(key_variable, KEY)
    if not is_hosted:
        spec = spec | {"base_url": server.url + urlsplit(spec["base_url"]).path}
    server.script = answer
    await user.save_agent(name="bot", spec=spec)
    await user.linked([{"name": "t", "input": "Capital of France?", "graders": [{"type": "equals", "value": "Paris"}]}])

    run = await user.run()

    assert counts(run) == {"passed": 1}
    [request] = [request for request in server.requests if "Capital of France?" in json.dumps(request.body)]
    assert (KEY in str(request.headers)) == bool(key_variable)
    [call] = (await user.only_trial(run))["transcript"]["model_calls"]
    assert call["tokens"] == {"prompt": 10, "completion": 5}
    assert (call["cost_usd"] is not None) == (is_hosted or "price" in spec)
