"""Serving over HTTP, and each refusal that it adds."""

import json
import os
import sys
from pathlib import Path

import httpx
import pytest
from support import Raw, cli, counts, echo_tests
from support.processes.command_line import outside
from support.processes.http_server import TOKEN, remote, serving

pytestmark = pytest.mark.slow

OTHER_TOKEN = "second-token-0123456789"
SECRET = 's3cr3t/Value+with"odd chars'
PING = {"jsonrpc": "2.0", "id": 1, "method": "initialize"} | {
    "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    root = tmp_path_factory.mktemp("shared").resolve()
    env = {"EVALWRIGHT_TOKENS": f"{TOKEN},{OTHER_TOKEN}", "LISTED": "listed-value", "UNLISTED": "unlisted-value"}
    flags = ("--allow-env", "LISTED", "--max-request-mb", "1", "--allowed-host", "evals.example")
    with serving(root, *flags, env=env | {"OPENAI_API_KEY": "unlisted-key"}) as process:
        yield process.url, root


def test_tokens_hosts_origins_and_sizes_are_checked(shared):
    def status(body=PING, **headers):
        usual = {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {TOKEN}"}
        return httpx.post(shared[0], json=body, headers=usual | headers).status_code

    assert [status(), status(Authorization=f"bearer {OTHER_TOKEN}"), status(Host="evals.example")] == [200] * 3
    assert {status(Authorization=value) for value in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}")} == {401}
    assert (status(Host="other.example"), status(Origin="https://other.example")) == (421, 403)
    assert status(PING | {"padding": "x" * 2**20}) == 413


@pytest.mark.parametrize(
    ("flags", "env", "said"),
    [
        (["--http", "--host", "0.0.0.0"], {}, "needs a bearer token"),
        (["--http", "--allowed-host", "evals.example"], {}, "needs a bearer token"),
        (["--http", "--host", "0.0.0.0"], {"EVALWRIGHT_TOKENS": TOKEN}, "--allowed-host"),
        (["--http"], {"EVALWRIGHT_TOKENS": ""}, "at least 16"),
        (["--allow-env", "X"], {}, "goes with --http"),
    ],
)
def test_an_unsafe_server_does_not_start(flags, env, said, root):
    done = cli(root, "serve", *flags, env=os.environ | env)
    assert done.returncode == 2 and said in done.stderr


async def test_nothing_starts_a_process_without_leave(shared, server):
    touch = ["touch", str(shared[1] / "ran")]
    agents = [
        {"kind": "command", "command": touch},
        {"kind": "python", "target": "os:getcwd"},
        {"kind": "claude_code"},
        {"kind": "http", "start": touch, "url": "http://127.0.0.1:${PORT}"},
        server.model(tools=[{"mcp": touch}]),
        server.model(tools=[{"name": "t", "target": "os:getcwd"}]),
    ]
    grader = {"type": "command", "command": touch}
    fixtures = [
        {"graders": [grader]},
        {"workspace": {"setup": [touch]}},
        {"workspace": {"verify": {"command": touch}}},
    ]
    assert cli(shared[1], "save-agent", "local", json.dumps(agents[0])).returncode == 0
    async with remote(*shared) as user:
        await user.save_agent(name="bot", spec=server.model())
        await user.linked(echo_tests(1))
        run = await user.run()
        refusals = [
            *[await user.refused("save_agent", name="x", spec=spec) for spec in agents],
            *[
                await user.refused("save_tests", tests=[{"name": "x", "input": "x", **fixtures}])
                for fixtures in fixtures
            ],
            await user.refused("save_definition", kind="tool", name="x", spec={"mcp": touch}),
            await user.refused("rescore", run_id=run["run_id"], graders=[grader]),
            await user.refused("start_run", agent="local@1", suites=["main"]),
            await user.refused("start_run", agent="bot", matrix={"tools": [[{"mcp": touch}]]}),
            await user.refused("start_run", agent="bot", detach=True),
            (await user.check_setup(agent="local"))["problems"][0]["message"],
        ]
    assert counts(run) == {"passed": 1}
    assert all("--allow-processes" in text for text in refusals), refusals
    assert not (shared[1] / "ran").exists()


async def test_only_listed_variables_can_be_read(shared, server):
    judge = {"type": "judge", "criterion": "?", "model": "openai/j", "base_url": server.url, "api_key_env": "UNLISTED"}
    async with remote(*shared) as user:
        for spec in (
            server.model(api_key_env="UNLISTED"),
            server.model(api_key_env="EVALWRIGHT_TOKENS"),
            {"kind": "http", "url": server.url + "/${HOME}"},
            {"kind": "http", "url": server.url, "headers": {"X": "${UNLISTED}"}},
            server.model(tools=[{"mcp": server.url, "headers": {"X": "${UNLISTED}"}}]),
        ):
            assert "--allow-env" in await user.refused("save_agent", name="x", spec=spec)
        assert "--allow-env" in await user.refused(
            "save_tests", tests=[{"name": "x", "input": "x", "graders": [judge]}]
        )
        assert "provider's key" in await user.refused("save_agent", name="x", spec=server.model("anthropic/x"))
        odd = server.model("anthropic/x", api_key_env="LISTED", params={"aws_profile_name": "os.environ/UNLISTED"})
        assert "over HTTP" in await user.refused("save_agent", name="x", spec=odd)
        saved = await user.save_agent(name="x", spec={"kind": "model", "model": "openai/gpt-4.1"})
        assert "OPENAI_API_KEY (--allow-env)" in saved["warnings"][0]

        await user.try_once(server.model(api_key_env="LISTED"))

    assert server.requests[0].headers["authorization"] == "Bearer listed-value"


async def test_paths_stay_inside_the_project_and_off_its_hidden_files(shared):
    root = shared[1]
    (root / ".env").write_text("input\nsecret\n")
    (root / "out.jsonl").symlink_to(__file__)
    (root / "sly.csv").symlink_to(root / ".env")
    async with remote(*shared) as user:
        for path, said in (
            ("../x.csv", "outside"),
            ("out.jsonl", "outside"),
            (".env", "hidden"),
            ("sly.csv", "hidden"),
        ):
            assert said in await user.refused("import_tests", path=path)
        test = {"name": "x", "input": "x", "workspace": {"database": {"seed": ".evalwright/evalwright.db"}}}
        assert "store" in await user.refused("save_tests", tests=[test])
        assert "goes under" in await user.refused("export", format="yaml", path="evalwright.yaml")


async def test_with_leave_a_process_sees_listed_variables_only_and_a_signal_leaves_runs_resumable(root, server):
    env = {"LISTED": "yes", "UNLISTED": "no", "EVALWRIGHT_TOKENS": TOKEN}
    server.hold_after(0)
    with serving(root, "--allow-processes", "--allow-env", "LISTED", env=env) as process:
        async with remote(process.url, root) as user:
            trial = await user.try_once({"kind": "command", "command": ["env"]})
            detached = await user.only_trial(await user.run(tests=["only"], detach=True))
            await user.correct(
                corrections=[{"trial_id": trial["trial_id"], "verdict": "pass", "by": "r", "source": "human"}]
            )
            [correction] = (await user.get_trial(trial_id=trial["trial_id"]))["corrections"]
            await user.save_agent(name="bot", spec=server.model())
            run = await user.start_run(agent="bot", tests=["only"])

    names = {line.partition("=")[0] for line in trial["transcript"]["output"].splitlines()}
    assert {line.partition("=")[0] for line in detached["transcript"]["output"].splitlines()} == names
    assert (names & set(env), correction["channel"], process.returncode) == ({"LISTED"}, "http", 0)
    assert json.loads(cli(root, "get-run", run["run_id"], "--json").stdout)["stop_reason"] == "the server shut down"


async def test_a_secret_in_a_header_appears_nowhere_even_when_it_is_echoed(root, server):
    def echo(request):
        said = request.headers["x-auth"]
        calls = [{"tool": "log", "arguments": {said: said}, "output": said}]
        good = {"response": f"you sent {said}", "tool_calls": calls, "model": said}
        return {"q0": good, "q1": Raw(500, f"bad {said}"), "q2": Raw(401, {"e": said}), "q3": {"odd": said}}[
            request.text
        ]

    server.script = echo
    replies = []
    with serving(root, "--allow-env", "APP_PASS", env={"APP_PASS": SECRET}) as process:
        async with remote(process.url, root) as user:
            await user.save_agent(
                name="bot", spec={"kind": "http", "url": server.url, "headers": {"X-Auth": "${APP_PASS}"}}
            )
            await user.linked(echo_tests(4))
            run_id = (await user.run())["run_id"]
            rows = await user.all_rows(run_id, compact=False)
            replies += [rows, await user.check_setup(agent="bot"), await user.list_failures(run_id=run_id)]
            replies += [await user.get_trial(trial_id=row["trial_id"]) for row in rows]
            for format in ("html", "markdown", "junit", "csv", "jsonl"):
                await user.export(run_id=run_id, format=format)
            await user.export(format="yaml")
            files = [path for path in root.rglob("*") if path.is_file()]
            written = b"".join(path.read_bytes() for path in files)

    assert server.requests[0].headers["x-auth"] == SECRET and len(files) > 7
    assert "you sent ${APP_PASS}" in json.dumps(replies)
    assert "s3cr3t" not in json.dumps(replies) + process.log and b"s3cr3t" not in written


async def test_templates_are_sandboxed(user, server):
    await user.save_agent(name="bot", spec=server.model(prompt="{{ input.__class__.__mro__ }}"))
    await user.linked(echo_tests(1))

    assert "unsafe" in await user.refused("start_run", agent="bot")


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_inspectors_strict_listing_passes(transport, root):
    with serving(root) as process:
        target = (
            [process.url, "--transport", "http"]
            if transport == "http"
            else [str(Path(sys.executable).with_name("evalwright")), "serve"]
        )
        done = outside(root, "mcp-inspector", "--cli", *target, "--method", "tools/list", "--strict")
    assert len(json.loads(done.stdout)["tools"]) > 25


def test_the_conformance_scenarios_pass(root):
    listings = ("tools-list", "resources-list", "prompts-list")
    with serving(root) as process:
        for name in ("server-initialize", "ping", *listings, "server-sse-multiple-streams", "dns-rebinding-protection"):
            assert (
                " 0 failed" in outside(root, "conformance", "server", "--url", process.url, "--scenario", name).stdout
            )
