"""A run's own key: it is capped, it expires, it is never stored, and it is revoked however the run ends."""

import os
import re
import signal
import sys
import threading
import time
from contextlib import suppress
from datetime import datetime

import anyio
import pytest
from support import HANG_UP, alive, counts, eventually, forked
from support.openrouter import app, command, model, saved, warnings_of
from support.processes.forks import Forked
from support.processes.http_server import remote, serving
from support.servers.openrouter import CALL_USD, KEY, MANAGEMENT_KEY, Key, error
from support.servers.provider import Say

pytestmark = pytest.mark.slow
RUN_KEY = {"limit_usd": 1}
START = ["start-run", "bot", "--run-key", '{"limit_usd": 1}']


@pytest.fixture
def held(openrouter):
    """An OpenRouter that answers no model call until the test ends."""
    release = threading.Event()
    openrouter.script = lambda body: release.wait(60) and Say("late")
    yield openrouter
    release.set()


async def in_flight(openrouter):
    await eventually(lambda: openrouter.model_calls)
    assert len(openrouter.live_run_keys) == 1


def started_in_a_process(root):
    with open(os.devnull, "r+") as nothing:  # noqa: PTH123
        return Forked(START, cwd=root, stdin=nothing, stdout=nothing, stderr=nothing)


def assert_not_stored(root, openrouter):
    for path in filter(lambda path: path.is_file(), root.rglob("*")):
        assert not any(key.encode() in path.read_bytes() for key in openrouter.made_keys), path


@pytest.mark.parametrize("kind", ["model", "app"])
async def test_calls_use_a_capped_key_that_is_gone_when_the_run_completes(user, openrouter, kind):
    openrouter.script = lambda body: Say(f"My key is {next(iter(openrouter.made_keys))}")
    await saved(user, model(openrouter) if kind == "model" else app(user))
    dry = await user.run(dry_run=True, run_key=RUN_KEY)
    assert "OpenRouter key OPENROUTER_MANAGEMENT_KEY" in dry["plan"]["checked"] and not openrouter.made_keys

    run = await user.run(run_key={"limit_usd": 0.5, "hours": 2})

    [(secret, key)] = openrouter.made_keys.items()
    assert run["status"] == "completed" and not openrouter.live_run_keys
    assert [seen.key for seen in openrouter.model_calls] == [secret] * 3
    assert (key.limit, key.includes_byok, run["run_id"] in key.name) == (0.5, True, True)
    assert datetime.fromisoformat(key.expires_at).timestamp() == pytest.approx(time.time() + 7200, abs=120)
    assert_not_stored(user.root, openrouter)
    await user.rescore(run_id=run["run_id"], wait_s=60)
    exported = await user.export(run_id=run["run_id"], format="jsonl")
    await user.import_run(path=exported["path"], agent="copy", wait_s=60)
    assert len(openrouter.made_keys) == 1


@pytest.mark.parametrize("kind", ["command", "python"])
async def test_the_processes_of_a_run_get_no_other_key(user, openrouter, monkeypatch, tmp_path, kind):
    monkeypatch.setenv("COPY_OF_MANAGER", MANAGEMENT_KEY)
    monkeypatch.setenv("TEAM_HEADER", "Authorization: Bearer sk-or-v1-dummy-key-of-the-team")
    dumps = tmp_path / "dumps"
    dumps.mkdir()
    script = f"import os\nopen(f'{dumps}/{{os.getpid()}}', 'w').write(repr(dict(os.environ)))\n"
    user.write("dump.py", script + "def answer(case):\n    return 'Hi'\n")
    dump = [sys.executable, "-S", "-c", script]
    spec = {"command": dump} if kind == "command" else {"target": "dump:answer"}
    env = {"OPENAI_API_KEY": "${OPENROUTER_API_KEY}"}
    await user.save_agent(name="bot", spec={"kind": kind, "capture": True, "env": env, **spec})
    await user.linked([{"name": "t", "input": "Hi", "workspace": {"setup": [dump], "verify": {"command": dump}}}])

    await user.run(run_key=RUN_KEY)

    [run_key] = openrouter.made_keys
    environments = [path.read_text() for path in dumps.iterdir()]
    assert [set(re.findall(r"sk-or-[\w-]+", text)) for text in environments] == [{run_key}] * 3
    assert sum(f"'OPENAI_API_KEY': '{run_key}'" in text for text in environments) == 1
    assert not any("OPENROUTER_MANAGEMENT_KEY" in text or "COPY_OF_MANAGER" in text for text in environments)


async def test_over_http_the_operator_must_allow_the_management_key(root, openrouter):
    allowed = ["--allow-env", "OPENROUTER_API_BASE", "--allow-env", "OPENROUTER_API_KEY"]
    with serving(root, *allowed) as process:
        async with remote(process.url, root) as caller:
            await saved(caller, model(openrouter), tests=1)
            refusal = await caller.refused("start_run", agent="bot", run_key=RUN_KEY)
            assert "OPENROUTER_MANAGEMENT_KEY (--allow-env)" in refusal and not openrouter.requests
            assert (await caller.run())["summary"]["cost_by_source"] == {"billed": CALL_USD}


async def test_a_backend_refuses_a_key(user, openrouter, server):
    await saved(user, model(openrouter))

    for backend in ({"kind": "harbor"}, {"kind": "evalhub", "url": server.url}):
        assert "would ignore run_key" in await user.refused("start_run", agent="bot", run_key=RUN_KEY, backend=backend)

    assert not openrouter.requests and not server.requests


async def test_no_key_outlives_a_cancelled_run(user, held):
    await saved(user, model(held))
    run = await user.run(run_key=RUN_KEY, wait_s=0)
    await in_flight(held)
    assert command(user.root, "revoke-keys")[1]["in_use"] and held.live_run_keys

    assert (await user.cancel_run(run_id=run["run_id"]))["status"] == "cancelled"

    assert not held.live_run_keys and held.keys.keys() == {KEY}


async def test_a_cancel_while_the_key_is_being_made_revokes_it(user, openrouter):
    openrouter.intercept = lambda seen: time.sleep(0.5) if seen.method == "POST" else None
    await saved(user, model(openrouter))
    run = await user.run(run_key=RUN_KEY, wait_s=0)
    await eventually(lambda: openrouter.requests)

    await user.cancel_run(run_id=run["run_id"])

    assert openrouter.made_keys and not openrouter.live_run_keys


async def test_a_key_whose_reply_was_lost_is_found_by_its_name(user, openrouter):
    openrouter.keys |= {f"other-{number}": Key("other") for number in range(4)}
    openrouter.intercept = lambda seen: seen.method == "POST" and openrouter.answer(seen, {}) and HANG_UP
    await saved(user, model(openrouter))

    run = await user.run(run_key=RUN_KEY)

    assert run["status"] == "failed" and "no key could be made" in run["stop_reason"]
    assert openrouter.made_keys and not openrouter.live_run_keys and len(openrouter.keys) == 5
    assert not openrouter.model_calls


async def test_a_budget_ends_the_key_and_a_resume_gets_only_what_is_left(user, openrouter):
    await saved(user, model(openrouter), tests=5)
    run = await user.run(run_key={"limit_usd": 3 * CALL_USD}, max_cost_usd=CALL_USD, concurrency=1)
    assert "budget" in run["stop_reason"] and not openrouter.live_run_keys

    run = await user.resume_run(run_id=run["run_id"], max_cost_usd=1, wait_s=60)

    assert [key.limit for key in openrouter.made_keys.values()] == pytest.approx([3 * CALL_USD, 2 * CALL_USD])
    assert counts(run) == {"passed": 3, "errored": 2} and "Key limit exceeded" in run["results"][0]["reason"]
    assert not openrouter.live_run_keys
    assert "higher limit_usd" in await user.refused("resume_run", run_id=run["run_id"], retry_errors=True)
    run = await user.resume_run(run_id=run["run_id"], retry_errors=True, run_key=RUN_KEY, wait_s=60)
    assert counts(run) == {"passed": 5} and not openrouter.live_run_keys


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
async def test_a_signal_revokes_the_key(user, held, number):
    await saved(user, model(held))
    process = started_in_a_process(user.root)
    await in_flight(held)

    process.send_signal(number)

    await eventually(lambda: process.poll() is not None)
    assert not held.live_run_keys


async def test_a_server_that_is_terminated_revokes_the_key(root, held):
    async with forked(root) as user:
        await saved(user, model(held))
        await user.run(run_key=RUN_KEY, wait_s=0)
        await in_flight(held)

        os.kill(user.pid, signal.SIGTERM)

        await eventually(lambda: not held.live_run_keys)


async def test_a_server_that_loses_its_client_revokes_the_key(root, held):
    async with forked(root) as user:
        await saved(user, model(held))
        await user.run(run_key=RUN_KEY, wait_s=0)
        await in_flight(held)

    assert not held.live_run_keys


@pytest.mark.parametrize("ending", ["cancel", "kill"])
async def test_a_detached_run_loses_its_key(user, held, ending):
    await saved(user, model(held))
    run = await user.run(run_key=RUN_KEY, detach=True, wait_s=0)
    pid = run["detached"]["pid"]
    try:
        await in_flight(held)
        if ending == "cancel":
            await user.cancel_run(run_id=run["run_id"])
        else:
            os.kill(pid, signal.SIGKILL)
        await eventually(lambda: not alive(pid))
        status = (await user.get_run(run_id=run["run_id"]))["status"]
    finally:
        if alive(pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    assert status == ("cancelled" if ending == "cancel" else "interrupted") and not held.live_run_keys
    assert_not_stored(user.root, held)


@pytest.mark.parametrize("next_command", ["list-runs", "revoke-keys"])
async def test_after_a_kill_the_next_process_revokes_the_key(user, held, next_command):
    await saved(user, model(held))
    process = started_in_a_process(user.root)
    await in_flight(held)
    process.send_signal(signal.SIGKILL)
    await eventually(lambda: process.poll() is not None)
    assert held.live_run_keys
    assert_not_stored(user.root, held)

    command(user.root, next_command)

    assert not held.live_run_keys


async def test_a_revocation_that_fails_is_reported_until_it_is_retried(user, openrouter, server, monkeypatch):
    await saved(user, model(openrouter))
    openrouter.fail("DELETE", "/keys")
    run = await user.run(run_key=RUN_KEY)
    assert run["status"] == "completed" and "evalwright revoke-keys" in warnings_of(run)
    status, reply = command(user.root, "revoke-keys")
    assert status == 3 and "503" in reply["failed"][0]["why"]
    openrouter.recover()
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("OPENROUTER_API_BASE", server.url)
        assert "another address" in command(user.root, "revoke-keys")[1]["failed"][0]["why"]

    assert command(user.root, "revoke-keys") == (0, {"revoked": 1})

    assert not openrouter.live_run_keys and not warnings_of(await user.get_run(run_id=run["run_id"]))


async def test_a_key_that_has_expired_is_given_up_on(user, openrouter):
    await saved(user, model(openrouter), tests=1)
    openrouter.intercept = lambda seen: error(403, "No") if seen.method == "DELETE" else None
    await user.run(run_key={"limit_usd": 1, "hours": 0.0001})
    await anyio.sleep(0.4)

    status, reply = command(user.root, "revoke-keys")

    assert (status, len(reply["expired"])) == (0, 1)
    assert command(user.root, "revoke-keys") == (0, {"revoked": 0})


async def test_a_key_that_would_cap_nothing_or_cannot_be_made_is_refused(user, openrouter, server, monkeypatch):
    async def refusal(**more):
        return await user.refused("start_run", agent="bot", **{"run_key": RUN_KEY} | more)

    await saved(user, server.model())
    assert "nothing in this run is known to call OpenRouter" in await refusal()
    await saved(user, {"model": "openrouter/acme/large", "base_url": server.url})
    assert "another address" in await refusal()
    await saved(user, model(openrouter))
    assert "limit_usd is required" in await refusal(run_key={"hours": 1})
    monkeypatch.setenv("OPENROUTER_MANAGEMENT_KEY", KEY)
    assert "not a management key" in await refusal(dry_run=True)
    run = await user.run(run_key=RUN_KEY)
    assert run["status"] == "failed" and "401" in run["stop_reason"] and not warnings_of(run)
    monkeypatch.delenv("OPENROUTER_MANAGEMENT_KEY")
    assert "OPENROUTER_MANAGEMENT_KEY is not set" in await refusal()
    assert not openrouter.model_calls and not server.requests
