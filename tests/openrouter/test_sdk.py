"""OpenRouter's own SDK accepts the loopback OpenRouter's replies, and the requests that we make."""

import importlib.util
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from support.servers.openrouter import CALL_USD, KEY, MANAGEMENT_KEY, MODEL, SLUGS

from evalwright.host.routers import Account
from evalwright.openrouter.client import connect

pytestmark = pytest.mark.slow
HELLO = {"model": MODEL, "messages": [{"role": "user", "content": "Hello there"}], "x_open_router_metadata": "enabled"}


@pytest.fixture
def sdk(openrouter):
    from openrouter import OpenRouter

    return lambda key=KEY: OpenRouter(api_key=key, server_url=openrouter.api, retry_config=None)


def served_by(reply):
    return [endpoint.provider for endpoint in reply.openrouter_metadata.endpoints.available if endpoint.selected]


def test_the_catalogue(sdk, openrouter):
    from openrouter import components

    client = sdk()
    assert {item.name: item.slug for item in client.providers.list().data} == SLUGS
    endpoints = client.endpoints.list(author="acme", slug="large").data.endpoints
    assert [(item.tag, item.quantization, item.status) for item in endpoints][::2] == [
        ("deepinfra/fp8", "fp8", 0),
        ("groq", None, -2),
    ]
    assert client.api_keys.get_current_key_metadata().data.is_management_key is False
    # The SDK's paging needs jsonpath-python, which cannot be installed beside ours. So its models read these.
    for path in ("/models", "/models/user"):
        reply = httpx.get(openrouter.api + path, headers={"authorization": f"Bearer {KEY}"})
        assert components.ModelsListResponse.model_validate_json(reply.text).data[0].id == MODEL


def test_a_call_and_its_record(sdk, openrouter):
    from openrouter import errors

    client = sdk()
    reply = client.chat.send(**HELLO, provider={"only": ["google-vertex"]})
    assert (reply.choices[0].message.content, reply.usage.cost) == ("Hello there", CALL_USD)
    assert served_by(reply) == ["Google"]
    record = client.generations.get_generation(id=reply.id).data
    assert (record.total_cost, record.provider_name) == (CALL_USD, "Google")

    *pieces, last = client.chat.send(**HELLO, stream=True)
    assert "".join(piece.choices[0].delta.content or "" for piece in pieces) == "Hello there"
    assert (last.usage.cost, served_by(last)) == (CALL_USD, ["DeepInfra"])
    openrouter.record_delay_s = 60
    with pytest.raises(errors.NotFoundResponseError):
        client.generations.get_generation(id=last.id)


async def test_keys_and_our_request_for_one(sdk, openrouter):
    from openrouter import errors, operations

    manager = sdk(MANAGEMENT_KEY)
    expires_at = int(time.time()) + 60
    made = manager.api_keys.create(
        name="n", limit=2.5, expires_at=datetime.fromtimestamp(expires_at, UTC), include_byok_in_limit=True
    )
    async with connect(Account(openrouter.api, MANAGEMENT_KEY)) as ours:
        await ours.create_key("n", 2.5, expires_at)
    by_sdk, by_us = (seen.body for seen in openrouter.requests)
    assert by_us == by_sdk

    assert sdk(made.key).api_keys.get_current_key_metadata().data.limit_remaining == 2.5
    listed = httpx.get(f"{openrouter.api}/keys", headers={"authorization": f"Bearer {MANAGEMENT_KEY}"})
    assert operations.ListResponseBody.model_validate_json(listed.text).data[1].hash == made.data.hash
    assert manager.api_keys.delete(hash=made.data.hash).propagation_seconds == 0
    with pytest.raises(errors.UnauthorizedResponseError):
        sdk(made.key).chat.send(**HELLO)


def test_jsonpath_works_after_the_sdks_dependency_has_overwritten_its_package(tmp_path):
    installed = Path(importlib.util.find_spec("jsonpath").origin).parent
    shutil.copytree(installed, tmp_path / "jsonpath")
    (tmp_path / "jsonpath/__init__.py").write_text("")
    script = "from evalwright.host.json_paths import select; print(select('$[?search(@, \"b\")]', ['a', 'b']))"

    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)

    assert done.stdout == "(True, ['b'])\n", done.stderr
