"""A client of OpenRouter's API: the catalogue, the records of calls, and keys."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import anyio
import httpx
from anyio import to_thread

from evalwright.core.errors import ServiceError
from evalwright.core.text import clip
from evalwright.formats.fields import Json, amount, object_of, objects_of, parsed, text, tokens
from evalwright.host.routers import Account
from evalwright.host.secrets import KEY_MASK

TIMEOUT_S = 10.0
_MESSAGE_CHARS = 200
_MAX_KEY_PAGES = 200


class OpenRouterError(ServiceError):
    """A request that OpenRouter turned down."""


@dataclass(frozen=True)
class Generation:
    """OpenRouter's own record of a call."""

    cost_usd: float | None
    provider: str | None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @classmethod
    def read(cls, data: Json) -> "Generation":
        cost_usd = amount(data, "total_cost")
        if cost_usd is not None and data.get("is_byok") is True:
            # With the caller's own key for the provider, the total is only OpenRouter's fee.
            upstream_usd = amount(data, "upstream_inference_cost")
            cost_usd = None if upstream_usd is None else cost_usd + upstream_usd
        # The total has the discount for cached tokens in it already.
        return cls(
            cost_usd=cost_usd,
            provider=text(data, "provider_name"),
            prompt_tokens=tokens(data, "native_tokens_prompt"),
            completion_tokens=tokens(data, "native_tokens_completion"),
            cached_tokens=tokens(data, "native_tokens_cached") or 0,
            reasoning_tokens=tokens(data, "native_tokens_reasoning") or 0,
        )


class Client:
    """The requests of one account. Each raises `OpenRouterError` if it fails. Get one from `connect`."""

    def __init__(self, account: Account, http: httpx.AsyncClient, timeout_s: float) -> None:
        self.account = account
        self._http = http
        self._timeout_s = timeout_s

    async def current_key(self) -> Json:
        """The key's limit and kind."""
        return object_of(await self._data("/key"))

    async def provider_slugs(self) -> dict[str, str]:
        """Each provider's slug, by its display name."""
        pairs = ((text(item, "name"), text(item, "slug")) for item in objects_of(await self._data("/providers")))
        return {name: slug for name, slug in pairs if name and slug}

    async def model_ids(self, *, of_account: bool = False) -> list[str]:
        """All models, or those that the account's settings and guardrails allow."""
        models = objects_of(await self._data("/models/user" if of_account else "/models"))
        return [name for model in models if (name := text(model, "id"))]

    async def endpoints(self, model: str) -> list[Json] | None:
        """The offers of a model, one or more from each provider. None if there is no such model."""
        author, _, slug = model.partition("/")
        data = await self._data_if_found(f"/models/{quote(author, safe='')}/{quote(slug, safe=':')}/endpoints")
        return None if data is None else objects_of(data.get("endpoints"))

    async def generation(self, call_id: str) -> Generation | None:
        """The record of a call. None if there is none yet, as for some seconds after the call."""
        data = await self._data_if_found("/generation", id=call_id)
        return None if data is None else Generation.read(data)

    async def create_key(self, name: str, limit_usd: float, expires_at: float) -> tuple[str, str]:
        """Make a key, and return it with its hash. The account's key must be a management key."""
        request = {
            "name": name,
            "limit": limit_usd,
            "include_byok_in_limit": True,
            "expires_at": datetime.fromtimestamp(expires_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        reply = await self._request("POST", "/keys", json=request)
        key = text(reply, "key")
        key_hash = text(object_of(reply.get("data")), "hash")
        if not (key and key_hash):
            raise OpenRouterError("OpenRouter's reply has no key")
        return key, key_hash

    async def find_key(self, name: str) -> str | None:
        """The hash of the key with this name, if there is one."""
        offset = 0
        for _ in range(_MAX_KEY_PAGES):
            page = objects_of(await self._data("/keys", offset=offset))
            if not page:
                return None
            if named := next((key for key in page if key.get("name") == name), None):
                return text(named, "hash")
            offset += len(page)
        raise OpenRouterError(f"the key is not among the account's first {offset:,}")

    async def delete_key(self, key_hash: str) -> None:
        """Revoke a key. One that is gone already is no error."""
        try:
            await self._request("DELETE", f"/keys/{quote(key_hash, safe='')}")
        except OpenRouterError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def _data_if_found(self, path: str, **query: Any) -> Json | None:
        try:
            return object_of(await self._data(path, **query))
        except OpenRouterError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def _data(self, path: str, **query: Any) -> Any:
        reply = await self._request("GET", path, params=query)
        if not isinstance(reply.get("data"), dict | list):
            raise OpenRouterError(f"the reply to {path} is not one of OpenRouter's")
        return reply["data"]

    async def _request(self, method: str, path: str, **options: Any) -> Json:
        key = self.account.key
        if not (key.isascii() and key.isprintable()):
            raise OpenRouterError(f"{self.account.key_name} has characters that no key has", HTTPStatus.UNAUTHORIZED)
        headers = {"authorization": f"Bearer {key}"} if key else {}
        try:
            with anyio.fail_after(self._timeout_s):
                response = await self._http.request(method, self.account.url + path, headers=headers, **options)
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            cause = self._shown(str(error)) or type(error).__name__
            raise OpenRouterError(f"no reply from OpenRouter: {cause}") from None
        reply = object_of(parsed(response.text))
        if not response.is_success:
            message = self._shown(text(object_of(reply.get("error")), "message") or response.reason_phrase)
            raise OpenRouterError(f"OpenRouter answered {response.status_code}: {message}", response.status_code)
        return reply

    def _shown(self, message: str) -> str:
        key = self.account.key
        return clip(message.replace(key, KEY_MASK) if key else message, _MESSAGE_CHARS)


@asynccontextmanager
async def connect(account: Account, timeout_s: float = TIMEOUT_S) -> AsyncIterator[Client]:
    """A client whose requests each have this time limit."""
    # Making one reads the certificates, which would hold up trials.
    http = await to_thread.run_sync(lambda: httpx.AsyncClient(timeout=None))
    try:
        yield Client(account, http, timeout_s)
    finally:
        with anyio.CancelScope(shield=True):
            await http.aclose()
