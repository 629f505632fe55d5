"""What an audit finds in the graders of choices, labels, fields, retrieval and mathematics."""

import pytest

ONLY_MATCHED = {"type": "fields", "fields": {"id": {"matcher": {"$regex": "^INV"}}}}


async def flaws(user, cases):
    """The kinds of finding for each test, of cases that give its expected and its one grader."""
    tests = [
        {"name": name, "input": name, "expected": expected, "graders": [grader]}
        for name, (expected, grader) in cases.items()
    ]
    await user.save_tests(tests=tests, suite="main")
    audit = (await user.check_setup(suite="main", timeout_s=120)).get("audit", [])
    return {example.partition(" (")[0]: finding["kind"] for finding in audit for example in finding["examples"]}


async def test_sound_graders_pass_and_unsound_ones_are_named(user):
    found = await flaws(
        user,
        {
            "choice": ("B", {"type": "choice"}),
            "label": ("a", {"type": "label", "labels": ["a", "b"]}),
            "fields": ({"total": 5, "id": {"$any": True}}, {"type": "fields"}),
            "retrieval": (["a"], {"type": "retrieval"}),
            "contains": ("A", {"type": "contains"}),
            "equals": ("B", {"type": "equals"}),
            "wide": ({"total": 5}, {"type": "fields", "tolerance": 1000}),
            "mismatched": ({"id": "7"}, ONLY_MATCHED),
            "unreachable": (["a"], {"type": "retrieval", "k": 5, "metric": "precision", "threshold": 0.5}),
            "forbids": (["a"], {"type": "retrieval", "negate": True}),
        },
    )
    assert found == {
        "contains": "letter_as_text",
        "equals": "letter_as_text",
        "wide": "passes_wrong",
        "mismatched": "reference_fails",
        "unreachable": "reference_fails",
        "forbids": "only_prohibits",
    }


@pytest.mark.slow
async def test_an_expression_that_cannot_be_read_is_found(user):
    cases = {"sound": (r"\frac{1}{2}", {"type": "math"}), "broken": (r"\frac{1}{", {"type": "math"})}
    assert await flaws(user, cases) == {"broken": "reference_fails"}


async def test_an_agent_without_context_is_a_problem(user):
    await user.python_agent()
    await user.linked([{"name": "t", "input": "q", "expected": ["a"], "graders": [{"type": "retrieval"}]}])
    assert "reply has no context" in str((await user.check_setup(agent="bot"))["problems"])
