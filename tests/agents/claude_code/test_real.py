"""The claude_code agent and `evalwright trace`, against the real Claude Code with a scripted model."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from support import alive, cli_process, eventually, spawned
from support.claude_code import plugin
from support.media import attach, png
from support.servers.anthropic_api import anthropic_reply, api_error, claude_env, messages_text, tool_use

REAL = {"kind": "claude_code", "model": "claude-sonnet-4-5"}
# One scripted reply at that model's list prices: 100 in, 20 read from the cache, 3 written to it, 10 out.
REPLY_USD = (100 * 3 + 20 * 0.3 + 3 * 3.75 + 10 * 15) / 1e6


def calls(trial):
    return [call for message in trial["transcript"]["messages"] for call in message.get("tool_calls", ())]


@pytest.fixture
def env(server, tmp_path):
    (tmp_path / "tmp").mkdir()
    return claude_env(server, tmp_path / "home") | {"TMPDIR": str(tmp_path / "tmp")}


@pytest.fixture
async def real(root, env):
    async with spawned(root, env) as user:
        yield user


def then_say(text, *blocks):
    """A model that makes these calls, and answers once it has their results."""
    return lambda request: (
        anthropic_reply(text) if "tool_result" in messages_text(request) else anthropic_reply(*blocks)
    )


def delegating(request):
    if "MAIN" not in messages_text(request):
        return then_say("HELPED", tool_use("Bash", command="echo looked"))(request)
    delegate = tool_use("Agent", description="Look", prompt="Look around.", subagent_type="general-purpose")
    return (
        anthropic_reply("All done.") if "HELPED" in messages_text(request) else then_say("Waiting.", delegate)(request)
    )


@pytest.mark.slow
async def test_real_edit_is_graded_on_the_end_state(real, server, tmp_path):
    def script(request):
        steps = [
            tool_use("Read", file_path="port.txt"),
            tool_use("Edit", file_path="port.txt", old_string="80", new_string="443"),
        ]
        done = messages_text(request).count('"tool_result"')
        return (
            anthropic_reply("Changed it.")
            if done == len(steps) or "JUST SAY" in messages_text(request)
            else anthropic_reply(steps[done])
        )

    server.script = script
    test = {
        "workspace": {"files": {"port.txt": "port=80\n"}},
        "graders": [{"type": "end_state", "files": [{"path": "port.txt", "text": "port=443\n"}]}],
    }
    await real.save_agent(name="bot", spec=REAL)
    await real.linked([test | {"name": "edits", "input": "Use 443."}, test | {"name": "claims", "input": "JUST SAY"}])
    rows = {row["test"]: row for row in (await real.run())["results"]}
    assert (rows["edits"]["outcome"], rows["claims"]["outcome"]) == ("passed", "failed")
    assert "port.txt" in rows["claims"]["reason"]
    trial = await real.get_trial(trial_id=rows["edits"]["trial_id"])
    transcript = trial["transcript"]
    assert [call["tool"] for call in calls(trial)] == ["Read", "Edit"]
    assert (transcript["output"], transcript["model"]) == ("Changed it.", "claude-sonnet-4-5")
    assert (transcript["prompt_tokens"], transcript["completion_tokens"]) == (3 * 123, 3 * 10)
    assert transcript["cost_usd"] == pytest.approx(3 * REPLY_USD, abs=1e-6)
    assert not [*(tmp_path / "home").iterdir(), *(tmp_path / "tmp").glob("evalwright-*/*")]


@pytest.mark.slow
async def test_real_skill_runs_from_its_own_version_of_the_plugin(real, server):
    server.replies(anthropic_reply("Hello."))
    spec = REAL | plugin(real) | {"prompt": "/kit:greet {{ input }}", "system": "Be brief, {{ input }}."}
    assert (await real.try_once(spec, {"input": "Bo"}))["transcript"]["output"] == "Hello."
    assert "Be brief, Bo." in json.dumps(server.requests[-1].body)
    plugin(real, "Greet $ARGUMENTS coldly.")
    for agent, wanted in (("bot", "Greet Bo coldly."), ("bot@1", "Greet Bo warmly.")):
        await real.run(agent=agent, tests=["only"])
        assert wanted in messages_text(server.requests[-1])
    trial = await real.try_once(spec | {"prompt": "/kit:gret"})
    assert trial["outcome"] == "errored"
    assert "'kit:greet'" in trial["reason"]


@pytest.mark.slow
async def test_real_subagent_is_marked_and_paid_for(real, server):
    server.script = delegating
    trial = await real.try_once(REAL, {"input": "MAIN"})
    delegate, looked = calls(trial)
    assert (delegate["tool"], looked["output"]) == ("Agent", "looked")
    own = [message for message in trial["transcript"]["messages"] if message.get("subagent") == delegate["id"]]
    assert own[0]["tool_calls"] == [looked]
    assert trial["transcript"]["output"] == "All done."
    assert trial["transcript"]["prompt_tokens"] == 123 * len(server.requests)
    assert trial["transcript"]["cost_usd"] == pytest.approx(REPLY_USD * len(server.requests))


@pytest.mark.slow
async def test_real_subagent_model_outranks_the_one_that_the_call_names(real, server):
    delegate = tool_use("Agent", description="Look", prompt="Look.", subagent_type="general-purpose", model="opus")
    server.script = lambda request: (
        then_say("Done.", delegate)(request) if "MAIN" in messages_text(request) else anthropic_reply("Looked.")
    )
    await real.try_once(REAL | {"subagent_model": "claude-haiku-4-5"}, {"input": "MAIN"})
    models = {("MAIN" in messages_text(request), request.body["model"]) for request in server.requests}
    assert models == {(True, "claude-sonnet-4-5"), (False, "claude-haiku-4-5")}


@pytest.mark.slow
async def test_real_denial_is_recorded_and_a_rule_lifts_it(real, server):
    server.script = then_say("Tried.", tool_use("Bash", command="sh -c 'echo ran'"))
    [denied] = calls(await real.try_once(REAL))
    assert (denied["source"], denied["error"]) == ("denied", True)
    [allowed] = calls(await real.try_once(REAL | {"allowed_tools": ["Read", "Bash(sh -c *)"]}))
    assert (allowed["output"], allowed.get("source")) == ("ran", None)


@pytest.mark.slow
@pytest.mark.parametrize("in_plugin", [False, True])
async def test_real_mcp_server_is_called(real, server, in_plugin):
    source = """
        from mcp.server.mcpserver import MCPServer
        server = MCPServer("shop")
        @server.tool(structured_output=False)
        def add(a: int, b: int): return str(a + b)
        server.run()
        """
    real.write("shop.py", source)
    config = {"mcpServers": {"shop": {"command": sys.executable, "args": ["${EVALWRIGHT_PROJECT}/shop.py"]}}}
    path = real.write("kit/.mcp.json" if in_plugin else "mcp.json", json.dumps(config))
    spec, name = (plugin(real), "mcp__plugin_kit_shop") if in_plugin else ({"mcp_config": [path]}, "mcp__shop")
    server.script = then_say("Five.", tool_use(f"{name}__add", a=2, b=3))
    [call] = calls(await real.try_once(REAL | spec | {"allowed_tools": [name]}))
    assert call["output"] == "5"
    (real.root / "shop.py").unlink()
    assert "did not connect" in (await real.try_once(REAL | spec))["reason"]


@pytest.mark.slow
async def test_real_limits_fail_and_an_outage_does_not(real, server):
    server.script = lambda request: anthropic_reply(tool_use("Bash", command="ls"))
    trial = await real.try_once(REAL | {"max_budget_usd": 2.5 * REPLY_USD})
    assert (trial["outcome"], trial["transcript"]["fault"]["kind"], len(server.requests)) == ("failed", "budget", 3)
    trial = await real.try_once(REAL | {"max_steps": 5}, max_steps=2)
    assert (trial["outcome"], trial["transcript"]["fault"]["kind"], len(server.requests)) == ("failed", "step_limit", 5)
    server.replies(api_error(500, "api_error", "down"))
    trial = await real.try_once(REAL, retries=1)
    assert (trial["outcome"], trial["transcript"]["retries"], len(server.requests)) == ("errored", 1, 7)


@pytest.mark.slow
async def test_real_token_limits_fail_and_a_refusal_is_named(real, server):
    too_long = api_error(400, "invalid_request_error", "prompt is too long: 250000 tokens > 200000 maximum")
    test = {"input": "hi", "graders": [{"type": "contains", "value": "secret", "negate": True}]}
    cases = [
        (lambda request: too_long, "context_limit", None),
        (lambda request: anthropic_reply("And", stop="max_tokens"), "context_limit", None),
        (lambda request: anthropic_reply("And", stop="model_context_window_exceeded"), "context_limit", None),
        (lambda request: anthropic_reply("Well", stop="refusal"), None, "refused"),
    ]
    for script, fault, incomplete in cases:
        server.script = script
        server.requests.clear()
        trial = await real.try_once(REAL, test)
        transcript = trial["transcript"]
        ending = (trial["outcome"], transcript.get("fault", {}).get("kind"), transcript.get("incomplete"))
        assert ending == ("failed", fault, incomplete)
        replies = 0 if script(None) is too_long else len(server.requests)
        assert transcript["cost_usd"] == pytest.approx(replies * REPLY_USD)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "reply", "cost_usd", "source"),
    [
        ("claude-sonnet-4-5", {}, REPLY_USD, "price_table"),
        ("claude-sonnet-4-5", {"model": "claude-haiku-4-5"}, REPLY_USD / 3, "price_table"),
        ("claude-sonnet-4-5", {"model": "another-makers-model"}, None, None),
        ("claude-sonnet-4-5", {"cost": 0.25}, 0.25, "billed"),
        ("claude-sonnet-4-5", {"service_tier": "priority"}, None, None),
        (
            "claude-opus-5",
            {"model": "claude-opus-5", "speed": "fast", "inference_geo": "us"},
            (100 * 5 + 20 * 0.5 + 3 * 6.25 + 10 * 25) * 2 * 1.1 / 1e6,
            "price_table",
        ),
    ],
)
async def test_real_calls_are_on_record_and_cost_the_same_live_and_imported(
    real, server, env, asked, reply, cost_usd, source
):
    server.script = lambda request: anthropic_reply("Hello.", **reply)
    wanted = None if cost_usd is None else pytest.approx(cost_usd)

    transcript = (await real.try_once(REAL | {"model": asked}))["transcript"]

    [call] = transcript["model_calls"]
    assert call["id"].startswith("msg_") and call["model"] == reply.get("model", asked)
    assert call["tokens"] == {"prompt": 123, "completion": 10, "cache_read": 20, "cache_write": 3}
    assert (transcript["cost_usd"], call["cost_usd"], call.get("cost_source")) == (wanted, wanted, source)
    # What a router billed is only in the partial messages.
    flags = ["--include-partial-messages"] if source == "billed" else []
    command = ["claude", "-p", "hi", "--model", asked, "--output-format", "stream-json", "--verbose", *flags]
    done = subprocess.run(command, cwd=real.root, env=env, input=b"", capture_output=True, check=True)
    (real.root / "session.jsonl").write_bytes(done.stdout)
    summary = (await real.import_run(path="session.jsonl", agent="prod", wait_s=60))["summary"]
    assert (summary["prompt_tokens"], summary["completion_tokens"], summary["cost_usd"]) == (123, 10, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("login", [False, True])
async def test_real_allow_rules_of_the_workspace_apply(root, server, env, login):
    server.script = then_say("Tried.", tool_use("Bash", command="sh -c 'echo ran'"))
    settings = json.dumps({"permissions": {"allow": ["Bash(sh -c *)"]}})
    test = {"input": "Go.", "workspace": {"files": {".claude/settings.json": settings}}}
    spec = REAL
    if login:
        del env["ANTHROPIC_API_KEY"]
        spec = REAL | {"args": ["--settings", '{"apiKeyHelper": "echo dummy"}']}

    async with spawned(root, env) as user:
        trial = await user.try_once(spec, test)

    assert [call["output"] for call in calls(trial)] == ["ran"]
    assert "Ignoring" not in trial["transcript"].get("stderr", "")


@pytest.mark.slow
async def test_real_denial_names_the_rule_that_a_login_could_not_apply(root, server, env):
    command = "sh -c 'echo \"(ran)\"'"
    server.script = then_say("Tried.", tool_use("Bash", command=command))
    settings = json.dumps({"permissions": {"allow": [f"Bash({command})"]}})
    test = {"input": "Go.", "workspace": {"files": {".claude/settings.json": settings}}}
    del env["ANTHROPIC_API_KEY"]

    async with spawned(root, env) as user:
        trial = await user.try_once(REAL | {"args": ["--settings", '{"apiKeyHelper": "echo dummy"}']}, test)

    assert trial["outcome"] == "errored" and 'ignores ["Bash(sh -c' in trial["reason"]


@pytest.mark.slow
async def test_real_conversation_remembers_and_counts_each_turn_once(real, server):
    server.script = lambda request: anthropic_reply(f"Answer {len(server.requests)}")
    test = {"input": "I am Bo.", "turns": ["Who am I?", "Sure?"]}
    transcript = (await real.try_once(REAL, test))["transcript"]
    said = [message["content"] for message in transcript["messages"]]
    assert said == ["I am Bo.", "Answer 1", "Who am I?", "Answer 2", "Sure?", "Answer 3"]
    assert "I am Bo." in messages_text(server.requests[2])
    assert (transcript["prompt_tokens"], transcript["cost_usd"]) == (369, pytest.approx(3 * REPLY_USD, abs=1e-6))
    trial = await real.try_once(REAL | {"max_budget_usd": 1.5 * REPLY_USD}, test)
    assert (trial["transcript"]["fault"]["kind"], len(server.requests)) == ("budget", 5)


@pytest.mark.slow
async def test_real_login_uses_the_config_folder_but_takes_and_leaves_nothing(root, server, env, tmp_path):
    home = tmp_path / "home"
    (home / ".claude").mkdir()
    (home / ".claude/CLAUDE.md").write_text("PERSONAL")
    (home / ".claude.json").write_text('{"mcpServers": {"personal": {"command": "false"}}}')
    server.script = then_say("Done.", tool_use("Write", file_path="a", content="a"), tool_use("Bash", command="ls"))
    async with spawned(root, {name: value for name, value in env.items() if name != "ANTHROPIC_API_KEY"}) as user:
        spec = REAL | plugin(user) | {"args": ["--settings", '{"apiKeyHelper": "echo dummy"}']}
        assert (await user.try_once(spec, {"input": "One.", "turns": ["Two."]}))["outcome"] == "ungraded"
    assert "PERSONAL" not in json.dumps(server.requests[-1].body)
    assert not [path for path in home.rglob("*") if re.search(r"workspace|[\da-f]{8}-[\da-f]{4}-", path.name)]
    assert "workspace" not in (home / ".claude.json").read_text()


@pytest.mark.slow
async def test_real_time_out_ends_the_commands_that_it_started(real, server):
    pid_file = real.root / "pid"
    server.replies(anthropic_reply(tool_use("Bash", command=f"sh -c 'echo $$ > {pid_file}; exec sleep 100'")))
    trial = await real.try_once(REAL | {"allowed_tools": ["Bash"]}, timeout_s=6)
    assert (trial["outcome"], trial["transcript"]["fault"]["kind"]) == ("failed", "timeout")
    await eventually(lambda: not alive(int(pid_file.read_text())))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bwrap"), reason="install bubblewrap, so that bwrap is on PATH")
async def test_real_sandbox_lets_it_write_only_in_the_workspace(real, server):
    outside = real.root / "outside.txt"
    server.script = then_say("Done.", tool_use("Bash", command=f"echo in > inside.txt; echo out > {outside}"))
    spec = REAL | {"allowed_tools": ["Bash"]}
    graders = [{"type": "end_state", "files": [{"path": "inside.txt", "text": "in\n"}]}]
    test = {"input": "Write.", "workspace": {"sandbox": {"network": True}}, "graders": graders, "turns": ["Thanks."]}
    trial = await real.try_once(spec, test)
    assert trial["outcome"] == "passed", trial
    assert "Read-only file system" in calls(trial)[0]["output"]
    assert not outside.exists()
    await real.save_tests(tests=[{"name": "cut-off", "input": "Write.", "workspace": {"sandbox": True}}])
    assert "must reach its model" in await real.refused("start_run", agent="bot", tests=["cut-off"])


def steady(text):
    """Without what differs between two runs: ids, times and durations."""
    text = re.sub(r'("\w*(id|_at|timestamp|_path)":)"[^"]*"', r'\1""', text)
    return re.sub(r'("\w+_ms":)[\d.]+', r"\g<1>0", text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "script", "outcome"),
    [
        ("", None, "ungraded"),
        ("--output-format text --verbose", None, "ungraded"),
        ("--output-format json", None, "ungraded"),
        ("--output-format=json --verbose", None, "ungraded"),
        ("--output-format stream-json --verbose", None, "ungraded"),
        ("--output-format stream-json", None, None),
        ("--no-such-option", None, None),
        ("--include-partial-messages", None, None),
        ("--version", None, None),
        ("--max-turns 1", None, "failed"),
        ("--max-budget-usd 0.0001", None, "failed"),
        ("", lambda request: api_error(400, "invalid_request_error", "no"), "errored"),
        ("", delegating, "ungraded"),
    ],
)
async def test_real_trace_prints_what_claude_prints(user, server, env, words, script, outcome):
    server.script = script or then_say('Voilà "it".', tool_use("Bash", command="echo hi"))
    arguments = ["MAIN", "--model", REAL["model"], *words.split()]
    options = {"input": "piped\n", "env": env}
    direct = subprocess.run(["claude", "-p", *arguments], cwd=user.root, capture_output=True, text=True, **options)
    server.requests.clear()
    traced = cli_process(user.root, "trace", "--", *arguments, **options)
    # Claude Code gives notice of a model's retirement only in the text format, where trace cannot see it.
    notice = re.compile(r"⚠ Claude .* retire.*\n")
    assert (traced.returncode, traced.stderr) == (direct.returncode, notice.sub("", direct.stderr))
    assert steady(traced.stdout) == steady(direct.stdout)
    rows = (await user.list_runs()).get("items", [])
    assert len(rows) == (outcome is not None)
    for row in rows:
        trial = await user.only_trial(await user.get_run(run_id=row["run_id"]))
        assert trial["outcome"] == outcome
        assert json.dumps(trial["test"]["input"]) in messages_text(server.requests[0])
        assert script or calls(trial)[0]["tool"] == "Bash"


@pytest.mark.slow
async def test_real_trace_keeps_streamed_input(user, server, env):
    server.replies(anthropic_reply("Hello."))
    line = json.dumps({"type": "user", "message": {"role": "user", "content": "Hi."}}) + "\n"
    formats = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
    done = cli_process(user.root, "trace", "--report", "--", *formats, input=line, env=env)
    trial = await user.only_trial(await user.get_run(run_id=done.stderr.split()[-1]))
    assert [message["content"] for message in trial["transcript"]["messages"]] == ["Hi.", "Hello."]


@pytest.mark.slow
async def test_real_claude_code_may_read_an_attachment(real, server):
    def script(request):
        path = re.search(r"Attached files:\\n(\S+?a\.png)", messages_text(request))[1]
        return then_say("A cat.", tool_use("Read", file_path=path))(request)

    server.script = script
    trial = await real.try_once(REAL, {"input": "What is it?", "attachments": attach(real, {"a.png": png()})})
    assert trial["transcript"]["output"] == "A cat."
    assert '"media_type": "image/png"' in messages_text(server.requests[-1])
