"""The verdict on who served a call."""

import pytest
from support.servers.openrouter import SLUGS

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


def test_without_the_list_of_providers_another_name_is_no_violation():
    pins = read_pins({"only": ["google-vertex", "moonshotai"]})

    assert verdict_on(pins, "Moonshot AI", {}) == "clean"
    assert verdict_on(pins, "Google", {}) == "unknown"
