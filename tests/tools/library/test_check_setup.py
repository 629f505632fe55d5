"""check_setup's probes of agents, keys and files."""

from support import Raw, echo_tests


async def test_check_setup_probes_the_agent(user, server):
    await user.save_agent(name="bot", spec={"kind": "http", "url": server.url})
    await user.linked(echo_tests(2))
    server.replies({"response": "fine"}, {"text": "wrong shape"}, Raw(401))

    good, malformed, refused = [await user.check_setup(agent="bot") for _ in range(3)]

    assert (good["ok"], good["problems"], good["probe"]["output"]) == (True, [], "fine")
    assert '"response"' in malformed["problems"][0]["message"] and "401" in refused["problems"][0]["message"]
    assert len(server.requests) == 3 and (await user.list_runs())["total"] == 0


async def test_the_probe_names_the_tools_that_were_called(user, server):
    await user.save_agent(name="bot", spec={"kind": "http", "url": server.url})
    await user.linked(echo_tests(1))
    server.replies({"response": "done", "tool_calls": [{"tool": "look"}, {"tool": "write"}]})

    assert (await user.check_setup(agent="bot"))["probe"]["tools_called"] == ["look", "write"]


async def test_check_setup_finds_what_is_missing_without_calling(user, server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    saved = await user.save_agent(name="keyless", spec={"kind": "model", "model": "gpt-4.1"})
    await user.save_agent(name="gone", spec={"kind": "command", "command": ["no-such-program"]})
    await user.save_agent(name="fine", spec=server.model())
    await user.save_definition(kind="grader", name="old", spec={"type": "contains", "value": "x"})
    await user.save_tests(tests=[{"name": "t", "input": "x", "graders": [{"use": "old"}]}], suite="s")
    await user.archive(kind="grader", name="old")

    problems = {item["where"]: item["message"] for item in (await user.check_setup(suite="s"))["problems"]}

    assert problems.keys() == {"agent keyless", "agent gone", "test t"} and not server.requests
    assert "OPENAI_API_KEY" in problems["agent keyless"] and "OPENAI_API_KEY" in saved["warnings"][0]
