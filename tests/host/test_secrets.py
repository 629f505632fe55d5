"""Secrets are masked, and refused in specs."""

from urllib.parse import quote

import pytest
from support import Raw
from support.agents import shell

from evalwright.host.secrets import Masker


async def test_secrets_are_masked_even_when_echoed(user, server, monkeypatch):
    secret = 'tok"en/1234567890abcdef'
    monkeypatch.setenv("APP_CREDENTIAL", secret)
    monkeypatch.setenv("OTHER_API_KEY", "inherited-1234567890abcdef")
    http = {"kind": "http", "url": server.url, "headers": {"Authorization": "Bearer ${APP_CREDENTIAL}"}}

    server.script = lambda request: {"response": request.headers["authorization"]}
    assert (await user.try_once(http))["transcript"]["output"] == "Bearer ${APP_CREDENTIAL}"
    assert server.requests[0].headers["authorization"] == f"Bearer {secret}"
    server.script = lambda request: Raw(500, "x" * 273 + request.headers["authorization"] + "y" * 50)
    assert "${APP_CREDENTIAL}…" in (await user.try_once(http))["reason"]
    server.script = lambda request: Raw(404, request.path)
    monkeypatch.setenv("URL_CREDENTIAL", "url-1234567890")
    in_url = {"kind": "http", "url": server.url + "/?api_key=${URL_CREDENTIAL}"}
    assert (await user.try_once(in_url))["reason"].endswith("/?api_key=${URL_CREDENTIAL}")
    assert (await user.try_once(shell("echo $OTHER_API_KEY")))["transcript"]["output"] == "${OTHER_API_KEY}"

    stored = b"".join(path.read_bytes() for path in (user.root / ".evalwright").glob("*.db*") if path.is_file())
    assert b"APP_CREDENTIAL" in stored and b"1234567890" not in stored


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "http", "url": "http://127.0.0.1:1", "headers": {"X-Api-Key": "sk-live-123"}},
        {"kind": "http", "url": "http://me:sk-live-123@127.0.0.1:1"},
        {"kind": "http", "url": "http://127.0.0.1:1/?api_key=sk-live-123"},
        {"kind": "model", "model": "openai/x", "api_key_env": "sk-live-123"},
        {"kind": "model", "model": "openai/x", "params": {"api_key": "sk-live-123"}},
        {"kind": "command", "command": ["true"], "env": {"DB_PASSWORD": "sk-live-123"}},
    ],
)
async def test_a_literal_secret_is_refused_and_not_repeated(spec, user):
    assert "sk-live" not in await user.refused("save_agent", name="bot", spec=spec)


LONG = "0123456789abcdef/secret+1"


@pytest.mark.parametrize(
    ("name", "value", "said", "masked"),
    [
        ("GITHUB_PAT", LONG, LONG, "${GITHUB_PAT}"),
        ("SERVICE_ACCESSKEY", LONG, quote(LONG), "${SERVICE_ACCESSKEY}"),
        ("DB_PASS", "0123456789 abcdef", "0123456789+abcdef", "${DB_PASS}"),
        ("OPENAI_API_KEY_PROD", LONG, LONG, "${OPENAI_API_KEY_PROD}"),
        ("BOT", "ghp_0123456789abcdefgh", "ghp_0123456789abcdefgh", "${BOT}"),
        ("DATABASE_URL", "postgres://app:pw@db/shop", "at postgres://app:pw@db/shop", "at ${DATABASE_URL}"),
        ("DATABASE_URL", "postgres://app:pw@db/shop", "postgresql://app:pw@db", "postgresql://app:[key]@db"),
        ("DATABASE_URL", f"postgres://app:{quote(LONG, safe='')}@db", f"password={LONG}", "password=[key]"),
        ("DATABASE_URL", "postgres://app:postgres@db", "We use postgres.", None),
        ("PWD", "/home/app/projects/shop", "/home/app/projects/shop", None),
        ("PASS_MESSAGE", "The order has been refunded.", "The order has been refunded.", None),
        ("MODEL_NAME", "claude-sonnet-5-5-20261001", "claude-sonnet-5-5-20261001", None),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/app/account.json", "/etc/app/account.json", None),
    ],
)
def test_what_is_masked_although_no_spec_names_it(monkeypatch, name, value, said, masked):
    monkeypatch.setenv(name, value)
    assert Masker().text(said) == (masked or said)


async def test_no_way_in_leaves_a_secret_in_the_store(user, monkeypatch):
    monkeypatch.setenv("GITHUB_PAT", LONG)
    # The cut of stderr falls inside the key.
    trial = await user.try_once(shell("printf %s $GITHUB_PAT >&2; printf '%7980s' '' >&2"))
    assert trial["outcome"] == "ungraded"
    await user.import_tests(path=user.write_lines("tests.jsonl", [{"input": f"My key is {LONG}"}]))
    await user.import_run(path=user.write_lines("log.jsonl", [{"input": LONG, "output": "no"}]), agent="log", wait_s=60)
    for env in ({"SERVICE_ACCESSKEY": LONG}, {"DB": f"postgres://app:{quote(LONG, safe='')}@db"}):
        spec = {"kind": "command", "command": ["true"], "env": env}
        assert "looks like a secret" in await user.refused("save_agent", name="bot", spec=spec)
    user.write("app/.env.example", "KEY=")
    tests = [{"name": "t", "input": "hi", "workspace": {"folder": "app"}}]
    await user.save_tests(tests=tests)
    user.write("app/.env.local", f"KEY={LONG}")
    assert ".env.local may hold secrets" in await user.refused("save_tests", tests=tests)

    stored = b"".join(path.read_bytes() for path in (user.root / ".evalwright").glob("*.db*") if path.is_file())
    assert b"My key is ${GITHUB_PAT}" in stored
    assert b"abcdef" not in stored
