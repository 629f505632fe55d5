"""What a dry run and check_setup ask OpenRouter."""

import pytest
from support.openrouter import app, model, saved, warnings_of
from support.servers.openrouter import KEY, MANAGEMENT_KEY, MODEL

pytestmark = pytest.mark.slow
TOOL = {"name": "look", "parameters": {"type": "object"}}


async def test_a_sound_spec_is_checked_without_a_model_call(user, openrouter):
    await saved(user, model(openrouter, {"only": ["google-vertex", "deepinfra/fp8"]}, tools=[TOOL]))

    dry = await user.run(dry_run=True)

    assert dry["plan"]["checked"] == ["OpenRouter key OPENROUTER_API_KEY", f"OpenRouter model {MODEL}"]
    assert not warnings_of(dry) and not openrouter.model_calls
    setup = await user.check_setup(agent="bot")
    assert setup["ok"] and f"OpenRouter model {MODEL}" in setup["checked"]


@pytest.mark.parametrize(
    ("provider", "more", "problem"),
    [
        (None, {"model": "openai/acme/larg"}, "no model acme/larg. Did you mean 'acme/large'?"),
        ({"only": ["deepinfre"]}, {}, "no provider deepinfre. Did you mean 'deepinfra'"),
        ({"only": ["google-ai-studio"]}, {}, "served by deepinfra/fp8 (fp8), google-vertex (bf16), groq (unknown)"),
        ({"only": ["deepinfra/fp4"]}, {}, "no provider that the pins allow"),
        ({"only": ["deepinfra"], "quantizations": ["bf16"]}, {}, "no provider that the pins allow"),
        ({"only": ["groq"]}, {"tools": [TOOL]}, "no pinned provider of acme/large supports tools"),
        (None, {"params": {"temperature": 0, "extra_body": {"provider": {"only": ["groq"]}}}}, "supports temperature"),
    ],
)
async def test_a_problem_refuses_the_dry_run_and_fails_the_setup(user, openrouter, provider, more, problem):
    await saved(user, model(openrouter, provider) | more)

    assert problem in await user.refused("start_run", agent="bot", dry_run=True)
    setup = await user.check_setup()
    assert not setup["ok"] and problem in setup["problems"][0]["message"]


async def test_what_may_go_wrong_is_a_warning(user, openrouter):
    await saved(user, model(openrouter, {"order": ["groq"]}, model=f"openai/{MODEL}:nitro"))
    warnings = warnings_of(await user.run(dry_run=True, seeds=[1]))
    assert "order does not pin" in warnings and "At groq, acme/large ignores seed" in warnings

    await saved(user, model(openrouter, {"only": ["groq", "google-ai-studio"]}))
    warnings = warnings_of(await user.run(dry_run=True))
    assert "degraded at groq" in warnings and "google-ai-studio has no fitting endpoint" in warnings

    openrouter.keys[KEY].limit = 1
    assert "has $1 left" in warnings_of(await user.run(dry_run=True, cost_per_trial_usd=1))

    openrouter.fail("GET", "/")
    dry = await user.run(dry_run=True)
    assert "could not be finished" in warnings_of(dry) and KEY not in str(dry) and "checked" not in dry["plan"]


async def test_the_key_must_work(user, openrouter, monkeypatch):
    await saved(user, model(openrouter))
    openrouter.keys[KEY].limit = 0
    assert "has reached its spending limit" in await user.refused("start_run", agent="bot", dry_run=True)

    monkeypatch.setenv("OPENROUTER_API_KEY", MANAGEMENT_KEY)
    assert "cannot call models" in await user.refused("start_run", agent="bot", dry_run=True)

    monkeypatch.setenv("OPENROUTER_API_KEY", "a-wrong-key")
    refusal = await user.refused("start_run", agent="bot", dry_run=True)
    assert "OPENROUTER_API_KEY does not work" in refusal and "a-wrong-key" not in refusal


async def test_tests_tools_judges_users_and_apps_are_checked_too(user, openrouter):
    await saved(user, model(openrouter, {"only": ["groq"]}))
    missing = model(openrouter, model="openai/acme/gone")
    tests = {
        "supports tools": {"tools": [TOOL]},
        "no model acme/gone": {"graders": [{"type": "judge", "criterion": "Kind?", **missing}]},
        "no provider nobody": {"user": {"goal": "Chat.", **model(openrouter, {"only": ["nobody"]})}},
    }
    for problem, test in tests.items():
        await user.save_tests(tests=[{"name": problem, "input": "Hi", **test}])
        assert problem in await user.refused("start_run", agent="bot", tests=[problem], dry_run=True)

    await saved(user, app(user, openrouter={"providers": ["google-ai-studio"], "models": [MODEL]}))
    assert "no provider that the pins allow" in await user.refused("start_run", agent="bot", dry_run=True)
    assert "needs capture" in await user.refused("save_agent", name="b", spec=app(user, openrouter=True, capture=False))
