"""Which calls are OpenRouter's, and the verdict on who served one."""

import pytest
from support.servers.openrouter import SLUGS

from evalwright.host.routers import OPENROUTER_URL, openrouter_at
from evalwright.openrouter.pins import read_pins, verdict_on


@pytest.mark.parametrize(
    ("preferences", "served_by", "verdict"),
    [
        ({"only": ["deepinfra"]}, "DeepInfra", "clean"),
        ({"only": ["deepinfra/fp8"]}, "DeepInfra", "clean"),
        ({"only": ["google-vertex"]}, "Google", "clean"),
        ({"only": ["Google"]}, "Google", "clean"),
        ({"only": ["google-vertex"]}, "Google AI Studio", "violation"),
        ({"only": ["google-ai-studio"]}, "Google", "violation"),
        ({"only": ["deepinfra"]}, "A New Provider", "violation"),
        ({"only": ["deepinfra"]}, None, "unknown"),
        ({"order": ["deepinfra"]}, "DeepInfra", "unpinned"),
        ({"order": ["deepinfra"], "allow_fallbacks": False}, "DeepInfra", "clean"),
        ({"order": ["deepinfra"], "allow_fallbacks": False}, "Groq", "violation"),
        ({"only": ["deepinfra", "groq"], "order": ["deepinfra"]}, "Groq", "clean"),
        ({"only": ["deepinfra", "groq"], "order": ["deepinfra"], "allow_fallbacks": False}, "Groq", "violation"),
        ({"ignore": ["google-vertex"]}, "Google", "violation"),
        ({"ignore": ["google-vertex"]}, "Groq", "unpinned"),
        ({"only": ["deepinfra"], "ignore": ["deepinfra/fp4"]}, "DeepInfra", "clean"),
        ({"only": []}, "Groq", "unpinned"),
        ({"only": "groq"}, "Groq", "unpinned"),
    ],
)
def test_the_verdict(preferences, served_by, verdict):
    assert verdict_on(read_pins(preferences), served_by, SLUGS) == verdict


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://openrouter.ai/api/v1/chat/completions", OPENROUTER_URL),
        ("https://openrouter.ai/api", OPENROUTER_URL),
        ("https://eu.openrouter.ai/api/v1", "https://eu.openrouter.ai/api/v1"),
        ("https://openrouter.ai.example.com/api/v1", None),
        ("http://proxy.test/or/v1/messages?beta=true", "http://proxy.test/or/v1"),
        ("http://proxy.test/or/", "http://proxy.test/or/v1"),
        ("http://proxy.test/or/v10", None),
        ("http://proxy.test/openai/v1", None),
    ],
)
def test_which_addresses_are_openrouters(url, address):
    assert openrouter_at(url, ("http://proxy.test/or/v1",)) == address


def test_without_the_list_of_providers_another_name_is_no_violation():
    pins = read_pins({"only": ["google-vertex", "moonshotai"]})

    assert verdict_on(pins, "Moonshot AI", {}) == "clean"
    assert verdict_on(pins, "Google", {}) == "unknown"
