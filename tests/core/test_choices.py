"""A test's `choices`, and how they are put to an agent."""

import pytest

from evalwright.core.cases import TestSpec, input_hash
from evalwright.core.errors import Refusal

IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


def test_options_follow_the_users_last_message():
    history = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    question = {"role": "user", "content": [{"type": "text", "text": "How many?"}, IMAGE]}
    test = TestSpec.parse({"name": "t", "messages": [*history, question], "choices": [2, 2.5, True]})
    case = test.case()
    assert case.input == "How many?\n\nA. 2\nB. 2.5\nC. true"
    assert case.messages[:2] == history and IMAGE in case.messages[2]["content"]
    assert test.messages[2] == question


def test_another_order_is_another_input():
    one, other = ({"input": "Which?", "choices": choices} for choices in (["x", "y"], ["y", "x"]))
    assert input_hash(one) != input_hash(other)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input": "q", "choices": ["x"]}, "at least 2"),
        ({"input": "q", "choices": list(range(27))}, "at most 26"),
        ({"input": "q", "choices": ["x", " "]}, "cannot be empty"),
        ({"input": "q", "choices": ["x", None]}, r"choices\[1\]"),
        ({"vars": {"q": 1}, "choices": ["x", "y"]}, "shown after the question"),
    ],
)
def test_choices_that_cannot_be_shown_are_refused(fields, cause):
    with pytest.raises(Refusal, match=cause):
        TestSpec.parse({"name": "t", **fields})
