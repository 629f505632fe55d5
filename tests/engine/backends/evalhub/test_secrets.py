"""What a job may carry, where the token goes, and what is refused."""

import base64
import json
import random
import zlib

import pytest
from support import Raw, cli, counts, echo_tests
from support.processes.http_server import remote, serving

TOKEN = "dummy-token-of-the-tenant"
LOCAL_KEY = "dummy-key-on-this-machine"
JOB_KEY = "dummy-key-of-the-cluster"
TELLS_KEY = "import os\ndef answer(case):\n    return os.environ['KEY'] + ' ' + os.environ['KEY'][-7:]\n"


def package_of(job):
    return zlib.decompress(base64.b64decode(job["benchmarks"][0]["parameters"]["package"])).decode()


@pytest.fixture
async def ready(user, monkeypatch):
    for name in ("EVALHUB_URL", "EVALHUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    await user.python_agent()
    await user.linked(echo_tests(1))


@pytest.mark.slow
async def test_keys_are_the_jobs_own_and_no_value_is_sent_or_stored(user, hub, proxy, monkeypatch):
    monkeypatch.setenv("HUB_LOGIN", TOKEN)
    monkeypatch.setenv("APP_KEY", LOCAL_KEY)
    await user.python_agent(TELLS_KEY, env={"KEY": "${APP_KEY}"})
    await user.linked(echo_tests(1))
    await user.save_tests(tests=[{"name": "unrelated", "input": "in no run"}])
    provider = hub.register(APP_KEY=JOB_KEY)

    run = await user.run(backend=hub.backend(url=proxy.url, provider=provider, token_env="HUB_LOGIN", namespace="team"))

    assert (await user.only_trial(run))["transcript"]["output"] == "${APP_KEY} cluster"
    sent = {(request.headers["Authorization"], request.headers["X-Tenant"]) for request in proxy.requests}
    assert sent == {(f"Bearer {TOKEN}", "team")}
    [job] = hub.jobs(run["run_id"])
    stored = b"".join(file.read_bytes() for file in (user.root / ".evalwright").glob("*.db*") if file.is_file())
    everything = json.dumps(job) + package_of(job) + stored.decode(errors="replace")
    assert not [secret for secret in (TOKEN, LOCAL_KEY, JOB_KEY) if secret in everything]
    assert "in no run" not in package_of(job)


@pytest.mark.slow
async def test_a_key_that_the_job_lacks_fails_the_run_and_no_trial(user, hub):
    await user.python_agent(TELLS_KEY, env={"KEY": "${APP_KEY}"})
    await user.linked(echo_tests(2))

    run = await user.run(backend=hub.backend())

    assert (run["status"], counts(run)) == ("failed", {"pending": 2})
    assert "APP_KEY is not set in the job's environment" in run["stop_reason"]


@pytest.mark.slow
async def test_a_source_with_a_secret_in_it_is_not_sent(user, hub, ready, monkeypatch):
    monkeypatch.setenv("APP_KEY", LOCAL_KEY)
    await user.python_agent(f"KEY = {LOCAL_KEY!r}\ndef answer(case):\n    return 'hi'\n")

    refusal = await user.refused("start_run", agent="bot", backend=hub.backend(), dry_run=True)

    assert "bot.py holds the value of ${APP_KEY}" in refusal


@pytest.mark.slow
async def test_the_usual_token_goes_only_to_the_usual_url(user, hub, proxy, server, ready, monkeypatch):
    monkeypatch.setenv("EVALHUB_TOKEN", TOKEN)
    monkeypatch.setenv("EVALHUB_URL", proxy.url)

    await user.run(backend=hub.backend(url=proxy.url), dry_run=True)
    await user.run(backend={"kind": "evalhub"}, dry_run=True)

    assert [request.headers.get("Authorization") for request in proxy.requests] == [None, f"Bearer {TOKEN}"]
    proxy.script = lambda request, forward: Raw(307, headers={"Location": server.url})
    assert "Redirects are not followed" in await user.refused("start_run", agent="bot", backend={"kind": "evalhub"})
    proxy.script = lambda request, forward: Raw(401, {"message": f"{TOKEN} has expired."})
    refusal = await user.refused("start_run", agent="bot", backend={"kind": "evalhub"})
    assert "401: [token] has expired. Check the token" in refusal


@pytest.mark.slow
async def test_held_out_tests_go_only_to_the_server_that_was_allowed(user, hub, ready, monkeypatch):
    await user.linked([echo_tests(2, wrong=[1])[1] | {"holdout": True}])
    monkeypatch.setenv("EVALWRIGHT_EVALHUB_HOLDOUT", "http://127.0.0.1:1")
    assert "held-out tests" in await user.refused("start_run", agent="bot", backend=hub.backend())

    monkeypatch.setenv("EVALWRIGHT_EVALHUB_HOLDOUT", hub.url)
    run = await user.run(backend=hub.backend())

    assert counts(run) == {"passed": 1, "failed": 1}
    assert [row["test"] for row in await user.all_rows(run["run_id"])] == ["t0"]


@pytest.mark.slow
async def test_over_http_it_needs_the_operators_permission(root, hub):
    with serving(root, env={"EVALWRIGHT_TOKENS": "first-token-0123456789"}) as process:
        async with remote(process.url, root) as caller:
            assert "--allow-processes" in await caller.refused("start_run", agent="bot", backend=hub.backend())


@pytest.mark.slow
async def test_a_wrong_provider_benchmark_or_url_is_refused_before_a_run_is_made(user, hub, proxy, ready):
    async def refusal(**options):
        return await user.refused("start_run", agent="bot", backend=hub.backend(**options))

    assert "registered under this provider id" in await refusal(provider="other")
    assert "Did you mean 'suite'?" in await refusal(benchmark="suit")
    proxy.script = lambda request, forward: Raw(200, "<html>")
    assert "does not answer as EvalHub does" in await refusal(url=proxy.url)
    assert (await user.list_runs())["items"] == []


@pytest.mark.slow
async def test_a_dry_run_tells_of_a_job_that_is_too_large(user, hub, ready):
    (user.root / "weights.bin").write_bytes(random.Random(0).randbytes(8 * 2**20))
    await user.linked([echo_tests(1)[0] | {"workspace": {"project_files": {"a": "weights.bin"}}}])

    refusal = await user.refused("start_run", agent="bot", backend=hub.backend(), dry_run=True)

    assert "the job would be 10.7 MiB" in refusal and "test_data" in refusal
    from_s3 = hub.backend(namespace="team", test_data="s3://evals/suite", test_data_secret="s3")
    assert not (await user.run(backend=from_s3, dry_run=True)).get("warnings")
    (user.root / "weights.bin").write_bytes(random.Random(0).randbytes(2**20))
    planned = await user.run(backend=hub.backend(namespace="team"), dry_run=True)
    assert "1.3 MiB, and a cluster takes 1" in str(planned["warnings"])


@pytest.mark.slow
async def test_a_dry_run_names_the_modules_that_the_job_would_lack(user, hub, ready):
    user.write("shop/__init__.py", "from . import prices\n")
    for name in ("shop/prices.py", "src/words.py", "unused.py"):
        user.write(name, "")
    source = "import json\ndef answer(case):\n    import shop\n    from words import WORD\n"
    await user.python_agent(source, sources=["shop/__init__.py"])

    [warning] = (await user.run(backend=hub.backend(), dry_run=True))["warnings"]

    assert "will lack shop/prices.py, src/words.py, which" in warning
    await user.python_agent(source, sources=["shop", "src"])
    assert not (await user.run(backend=hub.backend(), dry_run=True)).get("warnings")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "give url, or set EVALHUB_URL"),
        ({"url": "evalhub"}, "should be a URL"),
        ({"url": "http://127.0.0.1:1?tenant=a"}, "cannot hold credentials or a query"),
        ({"url": "http://127.0.0.1:1", "token_env": "NOT_SET_ANYWHERE"}, "NOT_SET_ANYWHERE is not set"),
        ({"token_env": "dummy-token"}, "not its value"),
        ({"provider": "../jobs"}, "provider"),
        ({"test_data": "s3://evals/suite"}, "test_data_secret"),
        ({"test_data": "s3://evals", "test_data_secret": "s3"}, "a folder in a bucket"),
    ],
)
async def test_bad_options_are_refused(user, ready, options, cause):
    assert cause in await user.refused("start_run", agent="bot", backend={"kind": "evalhub", **options})


@pytest.mark.slow
def test_the_adapter_says_that_it_is_not_started_by_hand(root):
    done = cli(root, "evalhub-adapter", env={"EVALHUB_JOB_SPEC_PATH": "missing.json"})

    assert done.returncode == 2
    assert "EvalHub starts this command" in done.stderr
