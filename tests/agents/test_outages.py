"""Telling an outage of an app's provider from a crash of the app, without the app's help."""

import json
import shutil
import subprocess
import sys

import pytest
from support.app_environments import apps_python, link_node_modules
from support.paths import REPO
from support.servers.scripted_server import HANG_UP, Raw

from evalwright.agents.outages import ProviderError, error_in_stderr, fault_for

RATE_LIMITED = Raw(429, {"error": {"message": "slow down", "code": 429}}, {"Retry-After": "7"})
BROKEN = Raw(503, {"error": {"message": "overloaded", "code": 503}})
BAD_KEY = Raw(401, {"error": {"message": "no such key", "code": 401}})
BAD_REQUEST = Raw(400, {"error": {"message": "no such parameter", "code": 400}})
NO_CREDIT = Raw(429, {"error": {"message": "insufficient_quota", "code": 429}})
OUTCOMES = [
    (RATE_LIMITED, "retried"),
    (BROKEN, "retried"),
    (HANG_UP, "retried"),
    (BAD_KEY, "errored"),
    (NO_CREDIT, "errored"),
    (BAD_REQUEST, "failed"),
]

# A stand-in for the SDK, which takes a second to import. The slow tests use the real ones.
SMALL_SDK = """
class APIError(Exception):
    status_code = 429
"""
CALLS = {
    "openai": """
import openai
def ask(url):
    openai.OpenAI(base_url=url, api_key="dummy", max_retries=0).chat.completions.create(model="m", messages=HI)
""",
    "anthropic": """
import anthropic
def ask(url):
    client = anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0)
    client.messages.create(model="m", messages=HI, max_tokens=9)
""",
    "google-genai": """
from google import genai
def ask(url):
    options = {"base_url": url, "retry_options": {"attempts": 1}}
    client = genai.Client(api_key="dummy", vertexai=False, http_options=options)
    client.models.generate_content(model="m", contents="hi")
""",
    "litellm": """
import litellm
def ask(url):
    litellm.completion("openai/m", HI, api_base=url, api_key="dummy", max_retries=0)
""",
    "pydantic-ai": """
import openai, pydantic_ai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
def ask(url):
    provider = OpenAIProvider(openai_client=openai.AsyncOpenAI(base_url=url, api_key="dummy", max_retries=0))
    pydantic_ai.Agent(OpenAIChatModel("m", provider=provider)).run_sync("hi")
""",
    "langchain": """
from langchain_openai import ChatOpenAI
def ask(url):
    ChatOpenAI(model="m", base_url=url, api_key="dummy", max_retries=0).invoke("hi")
""",
}
# Prints what a worker would find behind each exception, and what a command that died of it would leave in stderr.
REPORTING = """
import json, runpy, sys, traceback
HI = [{"role": "user", "content": "hi"}]
provider_error = runpy.run_path(sys.argv[1])["provider_error"]
found = []
for url in sys.argv[2:]:
    try:
        ask(url)
    except Exception as error:
        found.append([provider_error(error), traceback.format_exc()])
print(json.dumps(found))
"""
NODE_CALLS = {
    "openai": """
import OpenAI from "openai";
const client = new OpenAI({ baseURL: process.argv[2], apiKey: "dummy", maxRetries: 0 });
const ask = () => client.chat.completions.create({ model: "m", messages: [] });
""",
    "ai": """
import { createOpenAI } from "@ai-sdk/openai";
import { generateText } from "ai";
const model = createOpenAI({ baseURL: process.argv[2], apiKey: "dummy" }).chat("m");
const ask = () => generateText({ model, prompt: "hi", maxRetries: 0 });
""",
}
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_MODE": "PRODUCTION",
}
DIED = 'Traceback (most recent call last):\n  File "bot.py", line 1\n    ask()\n'
RATE_LIMIT_LINE = "openai.RateLimitError: Error code: 429 - {}\n"


def outcome_of(error):
    fault = fault_for(error, crash="crashed")
    return "retried" if fault.transient else {"setup": "errored", "crash": "failed"}[fault.kind]


def urls_for_outcomes(server):
    server.script = lambda request: OUTCOMES[int(request.path.split("/")[1])][0]
    return [f"{server.url}/{number}" for number in range(len(OUTCOMES))]


@pytest.mark.slow
@pytest.mark.parametrize("library", CALLS)
def test_the_exceptions_of_real_python_libraries(library, server):
    python = sys.executable if library == "litellm" else apps_python()
    finder = REPO / "evalwright" / "host" / "workers" / "runtime" / "provider_errors.py"
    command = [python, "-c", CALLS[library] + REPORTING, finder, *urls_for_outcomes(server)]
    done = subprocess.run(command, env=OFFLINE, capture_output=True, text=True, check=True)
    found = json.loads(done.stdout.splitlines()[-1])

    wanted = [outcome for _, outcome in OUTCOMES]
    errors = [error and ProviderError(**error) for error, _ in found]
    assert [outcome_of(error) for error in errors] == wanted
    assert fault_for(errors[0], crash="").retry_after_s == 7
    if library == "google-genai":
        # It lets httpx's own error through, and the text does not tell that from a failure of the app's tools.
        wanted[2] = "failed"
    assert [outcome_of(error_in_stderr(stderr[-8000:])) for _, stderr in found] == wanted


@pytest.mark.slow
@pytest.mark.parametrize("library", NODE_CALLS)
@pytest.mark.parametrize(
    "ending", ["await ask();", "ask().catch((error) => { console.error(error); process.exit(1); });"]
)
def test_the_stderr_of_real_node_libraries(library, ending, server, root):
    link_node_modules(root)
    (root / "bot.mjs").write_text(NODE_CALLS[library] + ending)
    outcomes = []
    for url in urls_for_outcomes(server):
        done = subprocess.run([shutil.which("node"), root / "bot.mjs", url], env={}, capture_output=True, text=True)
        outcomes.append(outcome_of(error_in_stderr(done.stderr[-8000:])))
    assert outcomes == [outcome for _, outcome in OUTCOMES]


@pytest.mark.parametrize(
    ("stderr", "outcome"),
    [
        (DIED + RATE_LIMIT_LINE, "retried"),
        (
            f"{DIED}{RATE_LIMIT_LINE}\nDuring handling of the above exception, another:\n\n{DIED}KeyError: 1\n",
            "retried",
        ),
        (f"{DIED}{RATE_LIMIT_LINE}{DIED}KeyError: 1\n", "failed"),
        (f"{DIED}{RATE_LIMIT_LINE}bad order\n", "failed"),
        (DIED + "ValueError: openai.RateLimitError: Error code: 429\n", "failed"),
        (RATE_LIMIT_LINE, "failed"),
        ("Error: 429 from our own database\n    at main (bot.js:1:1) {\n  status: 429\n}\n", "failed"),
        ("", "failed"),
    ],
)
def test_stderr_counts_only_for_what_the_program_died_of(stderr, outcome):
    assert outcome_of(error_in_stderr(stderr)) == outcome


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
@pytest.mark.parametrize(
    "source", ["throw new RangeError('no order 9');", "console.error(new RangeError('no order 9')); process.exit(1);"]
)
async def test_a_node_programs_crash_is_named_by_its_error(source, user):
    user.write("bot.js", source)
    trial = await user.try_once({"kind": "command", "command": ["node", "bot.js"]})
    assert trial["reason"] == "crash: exit code 1: RangeError: no order 9"


@pytest.mark.parametrize(
    ("handling", "outcome"),
    [
        ("raise", "errored"),
        ("raise RuntimeError('sorry') from error", "errored"),
        ("raise RuntimeError('sorry') from None", "errored"),
        ("raise ExceptionGroup('all', [error, error])", "errored"),
        ("raise ExceptionGroup('some', [error, KeyError()])", "failed"),
        ("pass", "failed"),
    ],
)
async def test_an_outage_is_found_behind_an_apps_own_exception(handling, outcome, user):
    user.write("openai.py", SMALL_SDK)
    source = f"""
        import openai
        def answer(case):
            try:
                raise openai.APIError("slow down")
            except openai.APIError as error:
                {handling}
            raise KeyError("order")
    """
    user.write("bot.py", source)
    trial = await user.try_once({"kind": "python", "target": "bot:answer"}, retries=0)
    assert trial["outcome"] == outcome
    assert ("provider had an outage: APIError: slow down" in trial["reason"]) == (outcome == "errored")
