"""The routes by which a chat request reaches a provider.

On the direct route we build the request. On the litellm route litellm builds it, and for the common providers we send
it. Each gives the provider's reply as it came.
"""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from evalwright.core import jsontext
from evalwright.formats.fields import object_of, text
from evalwright.models import capabilities, openai_requests, providers
from evalwright.models.calls import AgentFault, Caller
from evalwright.models.translation import TRANSLATED_PROVIDERS, Translator
from evalwright.models.transport import HttpRequest, RawReply, Stopwatch, Transport

PLAIN_PARAMS = {
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "max_completion_tokens",
    "stop",
    "seed",
    "user",
    "logit_bias",
    "presence_penalty",
    "frequency_penalty",
    "response_format",
    "tool_choice",
    "parallel_tool_calls",
    "logprobs",
    "reasoning_effort",
    "thinking",
    "verbosity",
    "top_logprobs",
}
"""The parameters that go to the model, as opposed to those that configure litellm."""
_TRANSLATED_PARAMS = {*PLAIN_PARAMS, "model", "messages", "tools"}
_COMPARED_CHARS = 200
_NO_SUCH_ENDPOINT = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)


@dataclass(frozen=True, slots=True)
class DirectRoute:
    """An OpenAI-compatible endpoint. It gets the spec's key or none, and never a provider's default key."""

    base_url: str
    key: str | None

    def needs_litellm(self, request: dict[str, Any]) -> bool:
        return openai_requests.needs_responses_api(request)

    async def send(self, caller: Caller, request: dict[str, Any], stopwatch: Stopwatch) -> RawReply:
        transport = await Transport.of(caller.resources)
        headers = openai_requests.headers_of(request, self.key)
        if openai_requests.needs_responses_api(request):
            body = await self._responses_body(caller, request)
            reply = await transport.send(self._post("/responses", headers, body), stopwatch)
            # A gateway may serve such a model through Chat Completions alone.
            if reply.status not in _NO_SUCH_ENDPOINT:
                return reply
        if request.get("drop_params") is True:
            request = capabilities.without_untaken(request["model"], request)
        body = openai_requests.chat_body(request)
        return await transport.send(self._post("/chat/completions", headers, body), stopwatch)

    def _post(self, path: str, headers: dict[str, str], body: dict[str, Any]) -> HttpRequest:
        return HttpRequest(openai_requests.url_of(self.base_url, path), headers, jsontext.dumps(body).encode())

    async def _responses_body(self, caller: Caller, request: dict[str, Any]) -> dict[str, Any]:
        """The body for the Responses API. litellm is given none of its own settings, which a spec could misuse."""
        params = openai_requests.model_params(request)
        plain = {name: value for name, value in params.items() if name in _TRANSLATED_PARAMS}
        others = {name: value for name, value in params.items() if name not in _TRANSLATED_PARAMS}
        plain["drop_params"] = request.get("drop_params") is True
        translator = await Translator.of(caller.resources)
        translated = await translator.translate(_for_responses_api(plain), self.base_url, key="unused")
        if translated is None:
            given = ", ".join(sorted(params.keys() - {"model", "messages"})) or "these messages"
            raise AgentFault("setup", f"this model needs the Responses API, and litellm cannot send it {given}")
        body: dict[str, Any] = jsontext.loads(translated.body.decode())
        return body | others | (request.get("extra_body") or {})


@dataclass(frozen=True, slots=True)
class LitellmRoute:
    """Any provider that litellm knows."""

    provider: str
    base_url: str | None
    key: str | None

    def needs_litellm(self, request: dict[str, Any]) -> bool:
        return True

    async def send(self, caller: Caller, request: dict[str, Any], stopwatch: Stopwatch) -> RawReply:
        if self.provider == "openai":
            request = openai_requests.with_metadata_in_body(request)
            if openai_requests.needs_responses_api(request):
                request = _for_responses_api(request)
        elif self.provider == "azure":
            # litellm may choose the Responses API here too.
            request = openai_requests.with_explicit_strict(request)
        if self.provider in TRANSLATED_PROVIDERS:
            translator = await Translator.of(caller.resources)
            if translated := await translator.translate(request, self.base_url, self.key):
                _check_files_kept(request, translated)
                transport = await Transport.of(caller.resources)
                return await transport.send(_with_extra_body(translated, request), stopwatch)
        return await providers.send_through_litellm(
            request, base_url=self.base_url, key=self.key, timeout_s=caller.settings.timeout_s, stopwatch=stopwatch
        )


def _check_files_kept(request: dict[str, Any], translated: HttpRequest) -> None:
    """Refuse a translation that lost an image, a document or a sound. litellm drops what a provider cannot take."""
    for message in request["messages"]:
        parts = message.get("content")
        for part in parts if isinstance(parts, list) else ():
            kind, data = _encoded_file(object_of(part))
            if data and data[-_COMPARED_CHARS:].encode() not in translated.body:
                raise AgentFault("setup", f"{request['model']} cannot be sent {kind}, and would answer without it")


def _encoded_file(part: dict[str, Any]) -> tuple[str, str]:
    """What kind of file a message's part holds, in words, and its base64. That is empty if it holds none."""
    if audio := text(object_of(part.get("input_audio")), "data"):
        return "audio", audio
    if document := text(object_of(part.get("file")), "file_data"):
        return "a document", document.partition(";base64,")[2]
    image = text(object_of(part.get("image_url")), "url") or ""
    return "an image", image.partition(";base64,")[2]


def _with_extra_body(translated: HttpRequest, request: dict[str, Any]) -> HttpRequest:
    """A request with its `extra_body`, which litellm leaves out when it turns to the Responses API."""
    if not request.get("extra_body") or not translated.url.endswith("/responses"):
        return translated
    body = jsontext.loads(translated.body.decode()) | request["extra_body"]
    return HttpRequest(translated.url, translated.headers, jsontext.dumps(body).encode())


def _for_responses_api(request: dict[str, Any]) -> dict[str, Any]:
    return openai_requests.with_explicit_strict(openai_requests.for_responses_api(request))
