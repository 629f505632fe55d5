"""Flows: chained versions, overrides, and graders of one step."""

import sys

import pytest
from support import calls_of, counts

RETRIEVER = "def search(query):\n    open('log', 'a').write('x')\n    return {{'docs': ['{0} ' + query]}}\n"
STEPS = [
    {"name": "search", "tool": "retriever", "arguments": {"query": "{{ input }}"}},
    {"name": "draft", "agent": "writer", "input": "{{ steps.search.json.docs[0] }}"},
    {"name": "shout", "agent": "loud"},
]


@pytest.fixture
async def flow(user, server):
    user.write("retriever.py", RETRIEVER.format("old"))
    await user.save_definition(kind="tool", name="retriever", spec={"target": "retriever:search"})
    await user.save_agent(
        name="writer", spec=server.model(prompt="about {{ input }}", price={"input": 100, "output": 0})
    )
    await user.python_agent("def answer(case):\n    return case['input'].upper()\n", name="loud")
    saved = await user.save_agent(name="bot", spec={"kind": "flow", "steps": STEPS})
    await user.linked([{"name": "t", "input": "cats"}])
    return saved


async def output(user, **options):
    return (await user.only_trial(await user.run(**options)))["transcript"]["output"]


async def test_steps_feed_on_each_other_and_can_be_graded_one_by_one(user, flow):
    graders = [
        {"type": "equals", "value": "about old cats", "step": "draft"},
        {"type": "tool_calls", "calls": [{"tool": "retriever", "arguments": {"query": "cats"}}], "step": "search"},
        {"type": "equals", "value": "ABOUT OLD CATS"},
        {"type": "limits", "max_cost_usd": 0.001, "step": "draft"},
    ]
    await user.save_tests(tests=[{"name": "t", "input": "cats", "graders": graders}])

    run = await user.run()

    trial = await user.only_trial(run)
    assert flow["locked"] == ["retriever@1", "writer@1", "loud@1"]
    assert trial["outcome"] == "passed", trial["reason"]
    assert [step["name"] for step in trial["transcript"]["flow"]] == ["search", "draft", "shout"]
    assert (run["summary"]["cost_usd"], run["summary"]["known_cost_usd"]) == (None, pytest.approx(0.001))
    lost = [{"type": "equals", "value": "x", "step": "drft"}]
    assert counts(await user.rescore(run_id=run["run_id"], graders=lost, wait_s=30)) == {"errored": 1}
    await user.save_tests(tests=[{"name": "t", "input": "cats", "graders": lost}])
    assert "Did you mean 'draft'" in await user.refused("start_run", agent="bot")


async def test_parts_stay_locked_until_overridden_or_saved_again(user, flow):
    user.write("retriever.py", RETRIEVER.format("newer"))

    locked = await user.run()
    assert (await user.only_trial(locked))["transcript"]["output"] == "ABOUT OLD CATS"
    assert "locked to retriever@1" in locked["warnings"][0]

    tried = await user.run(overrides=["retriever"])
    assert (await user.only_trial(tried))["transcript"]["output"] == "ABOUT NEWER CATS"
    assert tried["agent"] == "bot@1+retriever@2"
    assert (await user.describe(topic="bot"))["version"] == 1

    assert (await user.save_agent(name="bot", spec={"kind": "flow", "steps": STEPS}))["version"] == 2
    assert await output(user) == "ABOUT NEWER CATS"
    assert await output(user, overrides=["retriever@1"]) == "ABOUT OLD CATS"


async def test_overrides_must_name_a_part_and_a_version_of_it(user, flow):
    await user.python_agent(name="other")
    for arguments, said in (
        ({"overrides": ["other@1"]}, "does not use 'other@1'"),
        ({"overrides": ["retriever@7"]}, "no version 7"),
        ({"overrides": ["loud@1", "loud"]}, "once"),
        ({"agent": "loud", "overrides": ["writer@1"]}, "Only a flow has parts"),
        ({"models": ["openai/x"]}, "overrides"),
    ):
        assert said in await user.refused("start_run", **{"agent": "bot", **arguments})
    assert (await user.list_runs())["total"] == 0


async def test_flows_nest_but_not_without_end(user, flow):
    outer = {"kind": "flow", "steps": [{"name": "all", "agent": "bot"}], "output": "<{{ previous }}>"}
    await user.save_agent(name="bot", spec=outer)

    assert await output(user) == "<ABOUT OLD CATS>"
    assert (await user.check_setup(agent="bot"))["probe"]["output"] == "<ABOUT OLD CATS>"
    assert "nested 5 deep" in await user.refused("start_run", agent="bot", overrides=["bot@2"])


async def test_a_step_that_fails_ends_the_flow_and_is_named(user, flow, server):
    for source, reason in (
        ("raise KeyError('index')", "crash: step search"),
        ("return 'prose'", "malformed: step draft"),
    ):
        user.write("retriever.py", f"def search(query):\n    {source}\n")
        trial = await user.only_trial(await user.run(overrides=["retriever"]))
        assert trial["outcome"] == "failed" and trial["reason"].startswith(reason)
    assert not server.requests


async def test_a_flows_tool_step_is_replayed(user, flow):
    await user.save_agent(name="bot", spec={"kind": "flow", "steps": STEPS[:2]})
    first = await user.only_trial(await user.run())
    await user.save_tests(tests=[{"name": "t", "input": "cats", "recording": first["trial_id"]}])

    trial = await user.only_trial(await user.run())

    assert (calls_of(trial)[0]["source"], trial["transcript"]["output"]) == ("recorded", "about old cats")
    assert (user.root / "log").read_text() == "x"
    assert "a python agent runs its own tools" in await user.refused("start_run", agent="bot@1")


async def test_a_bad_flow_is_refused_before_it_runs(user, flow):
    for steps, said in (
        ([STEPS[1], STEPS[0]], "'search' is not an earlier step"),
        ([STEPS[2], STEPS[2]], "two steps"),
        ([{"name": "a", "agent": "lod"}], "Did you mean 'loud'"),
        ([{"name": "a"}], "either agent or tool"),
        ([{"name": "a", "tool": "retriever", "call": "x"}], "MCP server"),
    ):
        assert said in await user.refused("save_agent", name="bad", spec={"kind": "flow", "steps": steps})
    await user.save_agent(name="bot", spec={"kind": "flow", "steps": [STEPS[2] | {"input": "{{ topic }}"}]})
    assert "'topic'" in await user.refused("start_run", agent="bot")


async def test_a_partly_live_replay_still_counts_refusals_and_grades_no_end_state(user, flow):
    recording = [{"role": "user", "content": "cats"}]
    await user.save_tests(tests=[{"name": "t", "input": "cats", "recording": recording}])
    run = await user.run(allow_live_tools=True)
    assert "refused the write of step search" in run["results"][0]["reason"]

    await user.save_agent(name="bot", spec={"kind": "flow", "steps": [STEPS[0], STEPS[2]]})
    test = {"name": "t", "input": "cats", "recording": recording, "workspace": {"verify": {"command": ["false"]}}}
    await user.save_tests(tests=[test])
    assert counts(await user.run(allow_live_tools=True)) == {"ungraded": 1}
    await user.save_tests(tests=[test | {"graders": [{"type": "end_state"}]}])
    run = await user.run(allow_live_tools=True)
    assert (counts(run), run["summary"]["refused_writes"]) == ({"errored": 1}, 1)


@pytest.mark.slow
async def test_steps_share_one_mcp_server(user):
    server = """
        from mcp.server.mcpserver import MCPServer
        server, cart = MCPServer("cart", log_level="ERROR"), []
        @server.tool()
        def add() -> int:
            cart.append(1)
            return len(cart)
        server.run()
    """
    await user.save_definition(kind="tool", name="cart", spec={"mcp": [sys.executable, user.write("cart.py", server)]})
    steps = [{"name": name, "tool": "cart", "call": "add"} for name in "ab"]

    assert (await user.try_once({"kind": "flow", "steps": steps}))["transcript"]["output"] == "2"
