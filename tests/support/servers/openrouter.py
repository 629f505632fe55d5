"""A loopback OpenRouter. tests/openrouter/test_sdk.py shows that OpenRouter's own SDK accepts its replies.

It routes by the request's `provider` object, unless `serves` is set. The chat reply names its provider only in the
metadata that a header asks for, and the Anthropic-style reply, as Claude Code gets it, has neither cost nor provider.
"""

import hashlib
import itertools
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from support.servers.provider import COMPLETION_TOKENS, PROMPT_TOKENS, Say, encoded_event, written_as_json
from support.servers.scripted_server import LoopbackServer, Raw, ReplyHandler

KEY = "sk-or-v1-dummy-key-of-the-account"
MANAGEMENT_KEY = "sk-or-v1-dummy-management-key"
MODEL = "acme/large"
CLAUDE = "anthropic/claude-sonnet-4.5"
CALL_USD = 0.004
SLUGS = {"DeepInfra": "deepinfra", "Google": "google-vertex", "Google AI Studio": "google-ai-studio", "Groq": "groq"}
_KEYS_A_PAGE = 2
_NOW = "2026-01-01T00:00:00Z"
_PERIODS = [f"{kind}{period}" for kind in ("usage", "byok_usage") for period in ("", "_daily", "_weekly", "_monthly")]
_PRICING = {"prompt": "0.0002", "completion": "0.0004"}
_ARCHITECTURE = {"input_modalities": ["text"], "output_modalities": ["text"], "modality": "text->text"}


@dataclass
class Offer:
    provider: str
    tag: str
    quantization: str | None = None
    parameters: tuple = ("tools", "temperature", "max_tokens", "seed")
    status: int = 0


@dataclass
class Key:
    name: str
    limit: float | None = None
    expires_at: str | None = None
    includes_byok: bool = False
    usage: float = 0.0

    @property
    def has_expired(self):
        return bool(self.expires_at) and datetime.fromisoformat(self.expires_at).timestamp() < time.time()


@dataclass
class Seen:
    method: str
    path: str
    key: str
    headers: dict
    body: dict


def _echo(body):
    content = body["messages"][-1]["content"]
    return Say(content if isinstance(content, str) else content[-1].get("text", "done"))


class OpenRouter(LoopbackServer):
    """Its `script` turns a request's body into a `Say`. By default it echoes."""

    def __init__(self):
        super().__init__(_Handler, _echo)
        self.api = f"{self.url}/api/v1"
        self.models = {
            MODEL: [
                Offer("DeepInfra", "deepinfra/fp8", "fp8"),
                Offer("Google", "google-vertex", "bf16"),
                Offer("Groq", "groq", parameters=("max_tokens",), status=-2),
            ],
            CLAUDE: [Offer("Google", "google-vertex")],
        }
        self.keys = {KEY: Key("account")}
        self.made_keys = {}
        """All that were ever made, including those that were revoked."""
        self.generations = {}
        self.serves = lambda body: None
        """Gives the display name of the provider that serves a request whatever its pins."""
        self.tells_cost = True
        self.tells_provider = True
        self.byok_usd = None
        self.record_delay_s = 0.0
        self.intercept = lambda seen: None
        """Can wait, or give a reply in place of the usual one."""
        self.numbers = itertools.count(1)

    @property
    def env(self):
        """The server's variables. A call to any https address would come here too, and fail."""
        proxy = {"https_proxy": self.url, "no_proxy": "127.0.0.1"}
        proxy |= {name.upper(): value for name, value in proxy.items()}
        keys = {"OPENROUTER_API_KEY": KEY, "OPENROUTER_MANAGEMENT_KEY": MANAGEMENT_KEY}
        return {"OPENROUTER_API_BASE": self.api, **keys, **proxy}

    @property
    def live_run_keys(self):
        return self.keys.keys() & self.made_keys.keys()

    @property
    def model_calls(self):
        return [seen for seen in self.requests if "messages" in seen.body]

    def fail(self, method, path, status=503):
        """Answer the requests whose path starts so with an error, until `recover`."""
        matches = lambda seen: seen.method == method and seen.path.startswith(path)  # noqa: E731
        self.intercept = lambda seen: error(status, f"No, not with {seen.key}") if matches(seen) else None

    def recover(self):
        self.intercept = lambda seen: None

    def answer(self, seen, query):
        if seen.path.startswith("/keys"):
            return self._manage_keys(seen, query) if seen.key == MANAGEMENT_KEY else error(401, "Not a management key")
        key = self.keys.get(seen.key)
        if seen.path == "/key" and seen.key == MANAGEMENT_KEY:
            return {"data": _current_key(Key("manager"), manages=True)}
        if key is None or key.has_expired:
            return error(401, f"No such key: {seen.key}")
        if seen.path in ("/chat/completions", "/messages"):
            return self._complete(seen, key)
        if seen.path == "/key":
            return {"data": _current_key(key, manages=False)}
        if seen.path == "/providers":
            return {"data": [{"name": name, "slug": slug, "privacy_policy_url": None} for name, slug in SLUGS.items()]}
        if seen.path in ("/models", "/models/user"):
            return {"data": list(map(_model, self.models)), "links": {"next": None}, "total_count": len(self.models)}
        if (model := seen.path.removeprefix("/models/").removesuffix("/endpoints")) in self.models:
            return {"data": _endpoints(model, self.models[model])}
        made_at, record = self.generations.get(query.get("id"), (0, None))
        if seen.path == "/generation" and record and time.monotonic() >= made_at + self.record_delay_s:
            return {"data": record}
        return error(404, "Not found")

    def _manage_keys(self, seen, query):
        if seen.method == "POST":
            body = seen.body
            secret = f"sk-or-v1-dummy-run-key-{next(self.numbers):06}"
            key = Key(body["name"], body.get("limit"), body.get("expires_at"), body.get("include_byok_in_limit", False))
            self.keys[secret] = self.made_keys[secret] = key
            return Raw(201, {"key": secret, "data": _listed_key(secret, key)})
        if seen.method == "GET":
            page = list(self.keys.items())[int(query.get("offset", 0)) :][:_KEYS_A_PAGE]
            return {"data": [_listed_key(secret, key) for secret, key in page]}
        for secret in list(self.keys):
            if seen.path == f"/keys/{_hash(secret)}":
                del self.keys[secret]
                return {"deleted": True, "propagation_seconds": 0}
        return error(404, "No such key")

    def _complete(self, seen, key):
        body = seen.body
        if key.limit is not None and key.usage >= key.limit - 1e-12:
            return error(403, "Key limit exceeded")
        provider = self.serves(body) or _route(self.models.get(body["model"], []), body.get("provider", {}))
        if provider is None:
            return error(404, "No allowed providers are available for the selected model.")
        api = "chat" if seen.path == "/chat/completions" else "messages"
        number = next(self.numbers)
        whole, events = written_as_json(api, self.script(body), body | {"stream_options": {"include_usage": 1}}, number)
        call_id = f"gen-{number}"
        key.usage += CALL_USD
        self.generations[call_id] = (time.monotonic(), _generation(call_id, body["model"], provider, self.byok_usd))
        if api == "messages":
            whole["id"] = events[0]["message"]["id"] = call_id
        else:
            for part in (whole, *events[:-1]):
                part["id"] = call_id
            whole["system_fingerprint"] = None
            for part in (whole, events[-2]):
                part["usage"] = part["usage"] | self._cost()
                if self.tells_provider and seen.headers.get("x-openrouter-metadata") == "enabled":
                    part["openrouter_metadata"] = _metadata(body["model"], provider)
        if not body.get("stream"):
            return whole
        stream = b": OPENROUTER PROCESSING\n\n" + b"".join(map(encoded_event, events))
        return Raw(body=stream.decode(), headers={"Content-Type": "text/event-stream"})

    def _cost(self):
        return {"cost": CALL_USD, "is_byok": self.byok_usd is not None} if self.tells_cost else {}


def error(status, message):
    return Raw(status, {"error": {"code": status, "message": message}})


def _route(offers, preferences):
    order = preferences.get("order", [])
    allowed = preferences.get("only") or (order if preferences.get("allow_fallbacks") is False else None)
    for pin in [*order, None]:
        for offer in offers:
            names = {offer.tag, SLUGS[offer.provider]}
            if pin in (None, *names) and (allowed is None or names.intersection(allowed)):
                return offer.provider
    return None


def _hash(secret):
    return hashlib.sha256(secret.encode()).hexdigest()


def _key_fields(key):
    return dict.fromkeys(_PERIODS, 0) | {
        "usage": key.usage,
        "label": key.name,
        "limit": key.limit,
        "limit_remaining": None if key.limit is None else key.limit - key.usage,
        "limit_reset": None,
        "include_byok_in_limit": key.includes_byok,
        "expires_at": key.expires_at,
        "creator_user_id": None,
        "workspace_id": "workspace",
    }


def _listed_key(secret, key):
    fields = {"hash": _hash(secret), "name": key.name, "created_at": _NOW, "disabled": False, "tags": []}
    return _key_fields(key) | fields | dict.fromkeys(("external_user", "last_used_at", "updated_at"))


def _current_key(key, *, manages):
    return _key_fields(key) | {
        "is_management_key": manages,
        "is_provisioning_key": manages,
        "is_free_tier": False,
        "allowed_data_regions": ["global"],
        "budgets": [],
        "effective_budget": None,
        "organization_id": None,
        "free_model_daily_requests": {"limit": 50, "remaining": 50, "used": 0},
        "rate_limit": {"interval": "10s", "note": "", "requests": -1},
    }


def _model(name):
    return dict.fromkeys(("default_parameters", "per_request_limits", "supported_voices")) | {
        "id": name,
        "canonical_slug": name,
        "name": name,
        "created": 1,
        "context_length": 100_000,
        "architecture": _ARCHITECTURE,
        "endpoints": [],
        "links": {"details": f"/api/v1/models/{name}/endpoints"},
        "pricing": _PRICING,
        "supported_parameters": ["tools"],
        "top_provider": {"is_moderated": False},
    }


def _endpoints(model, offers):
    unknown = "latency_last_30m throughput_last_30m max_completion_tokens max_prompt_tokens service_tier"
    unknown += " uptime_last_1d uptime_last_30m uptime_last_5m"
    endpoints = [
        dict.fromkeys(unknown.split())
        | {
            "name": f"{offer.provider} | {model}",
            "model_id": model,
            "model_name": model,
            "provider_name": offer.provider,
            "tag": offer.tag,
            "quantization": offer.quantization,
            "status": offer.status,
            "supported_parameters": list(offer.parameters),
            "context_length": 100_000,
            "pricing": _PRICING,
            "native_tools": {},
            "supports_diarization": False,
            "supports_implicit_caching": False,
            "supports_tool_choice": dict.fromkeys(("auto", "function", "none", "required"), True),
        }
        for offer in offers
    ]
    about = {"id": model, "name": model, "created": 1, "description": ""}
    return about | {"architecture": _ARCHITECTURE | {"instruct_type": None, "tokenizer": None}, "endpoints": endpoints}


def _metadata(model, provider):
    available = [{"model": model, "provider": name, "selected": name == provider} for name in SLUGS]
    about = {"attempt": 1, "is_byok": False, "region": None, "requested": model, "strategy": "direct", "summary": ""}
    return about | {"endpoints": {"available": available, "total": len(available)}}


def _generation(call_id, model, provider, byok_usd):
    unknown = """api_type app_id cancelled external_user finish_reason generation_time http_referer latency
        moderation_latency native_finish_reason native_tokens_completion_images native_tokens_reasoning num_fetches
        num_input_audio_prompt num_media_completion num_media_prompt num_search_results preset_id provider_responses
        router service_tier streamed upstream_id user_agent web_search_engine workspace_id"""
    return dict.fromkeys(unknown.split()) | {
        "id": call_id,
        "model": model,
        "provider_name": provider,
        "created_at": _NOW,
        "data_region": "global",
        "origin": "",
        "total_cost": CALL_USD,
        "usage": CALL_USD,
        # Neither of these is to be added to the total, or taken off it, unless the key was the caller's own.
        "cache_discount": 0.001,
        "upstream_inference_cost": 0.003 if byok_usd is None else byok_usd,
        "is_byok": byok_usd is not None,
        # OpenRouter's own count differs from the provider's, which is the one that is billed.
        "tokens_prompt": PROMPT_TOKENS + 2,
        "tokens_completion": COMPLETION_TOKENS + 2,
        "native_tokens_prompt": PROMPT_TOKENS,
        "native_tokens_completion": COMPLETION_TOKENS,
        "native_tokens_cached": 0,
    }


class _Handler(ReplyHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        url = urlsplit(self.path)
        key = headers.get("authorization", "").removeprefix("Bearer ")
        seen = Seen(self.command, unquote(url.path).removeprefix("/api/v1"), key, headers, json.loads(content or "{}"))
        self.server.requests.append(seen)
        self.send_reply(self.server.intercept(seen) or self.server.answer(seen, dict(parse_qsl(url.query))))

    do_GET = do_DELETE = do_POST


@contextmanager
def running_openrouter(monkeypatch):
    """An OpenRouter that is listening, and that the environment points to."""
    with OpenRouter() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
