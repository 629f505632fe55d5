"""Schemas and paths that would keep the server busy for minutes."""

import json

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import counts
from support.judges import judged

from evalwright.core import jsontext
from evalwright.graders.structured import _hashable

SMALL_JSON = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, "1", "list"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)
# Each level of nesting doubles the work.
DOUBLING = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "items": {"allOf": [{"$ref": "#"}, {"$ref": "#"}]},
}


def answers(*outputs):
    return [{"input": f"q{number}", "output": output} for number, output in enumerate(outputs)]


@given(SMALL_JSON, SMALL_JSON)
def test_items_are_unique_by_json_equality(left, right):
    assert (_hashable(left) == _hashable(right)) == jsontext.same(left, right)


async def test_unique_items_takes_ten_thousand_objects(user):
    items = [{"id": number} for number in range(10_000)]
    records = answers(json.dumps(items), json.dumps([*items, {"id": 9.0}]))
    run = await judged(user, {"type": "json_schema", "schema": {"uniqueItems": True}}, records=records)
    assert {row["test"][4:6]: row["outcome"] for row in run["results"]} == {"q0": "passed", "q1": "failed"}


@pytest.mark.slow
async def test_a_pattern_in_a_path_has_a_time_limit(user):
    grader = {"type": "json_path", "path": "$[?match(@, '(a|aa)+')]", "op": "exists"}
    run = await judged(user, grader, records=answers('["aa"]', '["aab"]', json.dumps(["a" * 80 + "b"])))
    assert counts(run) == {"passed": 1, "failed": 1, "errored": 1}


@pytest.mark.slow
async def test_a_schema_check_can_be_cancelled_and_otherwise_ends_as_an_error(user):
    await user.python_agent()
    test = {"name": "t", "input": "[" * 40 + "]" * 40, "graders": [{"type": "json_schema", "schema": DOUBLING}]}
    await user.linked([test])
    run = await user.run(wait_s=2)
    assert (await user.cancel_run(run_id=run["run_id"]))["status"] == "cancelled"
    assert "ran past its limit of 10 s" in (await user.run())["results"][0]["reason"]


@pytest.mark.slow
async def test_other_calls_are_answered_while_slow_templates_are_planned(user):
    prompt = "{% for a in range(99999) %}{% endfor %}{{ input }}"
    agent = {"kind": "model", "model": "openai/m", "base_url": "http://127.0.0.1:1/v1", "prompt": prompt}
    await user.save_agent(name="bot", spec=agent)
    await user.linked([{"name": f"t{number}", "input": "hi"} for number in range(400)])
    finished = []

    async def plan():
        await user.run(dry_run=True)
        finished.append("plan")

    async with anyio.create_task_group() as group:
        group.start_soon(plan)
        await anyio.sleep(0.5)
        await user.describe(topic="bot")
        finished.append("describe")
        group.cancel_scope.cancel()
    assert finished == ["describe"]
