"""The real Claude Code, on the loopback OpenRouter."""

import json
import sys

import pytest
from support import spawned
from support.openrouter import check, command, warnings_of
from support.servers.anthropic_api import claude_env
from support.servers.openrouter import CALL_USD, CLAUDE, KEY, MANAGEMENT_KEY, MODEL
from support.servers.provider import Say

pytestmark = pytest.mark.slow
SPEC = {"kind": "claude_code", "model": MODEL, "openrouter": {"providers": ["google-vertex"]}}
TEST = {"name": "t", "input": "MAIN", "graders": [{"type": "contains", "value": "done"}]}
CLEAN = "require_clean_routing"


@pytest.fixture
async def real(root, openrouter, server, tmp_path):
    """A user whose server also has a key and an address for Anthropic, neither of which may be used."""
    async with spawned(root, claude_env(server, tmp_path / "home") | openrouter.env) as user:
        yield user
    assert not server.requests
    assert not any(seen.headers.get("x-api-key") for seen in openrouter.requests)


async def saved(user, **spec):
    await user.save_agent(name="bot", spec=SPEC | spec)
    await user.linked([TEST])


def delegating(body):
    said = json.dumps(body["messages"])
    if "MAIN" not in said:
        return Say("HELPED")
    if "tool_result" in said:
        return Say("All done.")
    return Say(calls=[("Agent", {"description": "Look", "prompt": "Look.", "subagent_type": "general-purpose"})])


async def test_its_own_prices_are_not_taken_and_its_subagents_calls_are_filled_in(real, openrouter):
    openrouter.script = delegating
    openrouter.fail("GET", "/generation", 403)
    await saved(real, max_budget_usd=5)
    warnings = warnings_of(await real.run(dry_run=True))
    assert "cannot send pins" in warnings and "Anthropic's prices" in warnings
    run = await real.run()
    assert (run["summary"]["passed"], run["summary"]["cost_usd"]) == (1, None)
    assert (await check(real, run, CLEAN))["verdict"] == "insufficient_evidence"
    openrouter.recover()

    assert command(real.root, "fill-costs", run["run_id"])[0] == 0

    calls = len(openrouter.model_calls)
    summary = (await real.get_run(run_id=run["run_id"]))["summary"]
    assert calls >= 3 and summary["cost_usd"] == pytest.approx(calls * CALL_USD)
    assert (summary["prompt_tokens"], summary["completion_tokens"]) == (10 * calls, 5 * calls)
    assert summary["routing"] == {"calls": calls, "violation": calls, "providers": {"DeepInfra": calls}}
    assert (await check(real, run, "require_billed_cost"))["verdict"] == "pass"
    assert (await check(real, run, CLEAN))["verdict"] == "fail"


async def test_quantizations_that_it_could_not_send_are_refused(user, openrouter):
    await saved(user, program=sys.executable, openrouter={"quantizations": ["fp8"]})

    assert "quantizations needs capture" in await user.refused("start_run", agent="bot")


async def test_with_capture_its_calls_are_pinned(real, openrouter):
    openrouter.script = lambda body: Say("All done.")
    await saved(real, capture=True)

    run = await real.run(run_key={"limit_usd": 1})

    assert run["summary"]["cost_usd"] == pytest.approx(len(openrouter.model_calls) * CALL_USD)
    assert (await check(real, run, CLEAN))["verdict"] == "pass"
    assert {seen.key for seen in openrouter.model_calls} == set(openrouter.made_keys)
    assert not openrouter.live_run_keys


async def test_with_a_key_for_the_run_it_has_no_other(real, openrouter):
    def script(body):
        return Say("done") if "tool_result" in str(body["messages"]) else Say(calls=[("Bash", {"command": "env"})])

    openrouter.script = script
    env = {"ANTHROPIC_BASE_URL": f"{openrouter.url}/api", "ANTHROPIC_AUTH_TOKEN": "${OPENROUTER_API_KEY}"}
    await saved(real, model=CLAUDE, openrouter=False, env=env | {"ANTHROPIC_API_KEY": ""}, allowed_tools=["Bash"])

    run = await real.run(run_key={"limit_usd": 1})

    [run_key] = openrouter.made_keys
    seen_by_model = str(openrouter.model_calls[-1].body["messages"])
    assert run_key in seen_by_model and KEY not in seen_by_model and MANAGEMENT_KEY not in seen_by_model
    assert run["summary"]["cost_by_source"] == {"billed": pytest.approx(2 * CALL_USD)}
    assert not any(run_key.encode() in path.read_bytes() for path in real.root.rglob("*") if path.is_file())
