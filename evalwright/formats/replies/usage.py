"""A reply's id, model, tokens and billed cost, as OpenAI, Anthropic and those who follow them write these."""

from evalwright.core.calls.model_calls import ModelCall, Tokens
from evalwright.formats.fields import Json, amount, object_of, objects_of, parsed, text, tokens

_STANDARD = ("default", "auto", "standard", "on_demand", "unspecified", "global", "not_available")
_PLAIN_KEYS = frozenset(("prompt_tokens", "completion_tokens", "total_tokens"))
_XAI_TICKS_PER_USD = 1e10


def read_call(body: Json) -> ModelCall:
    """The record of a call, without how it ended."""
    usage = object_of(parsed(body.get("usage")))
    model = text(body, "model")
    call = ModelCall(id=text(body, "id"), model=model, tokens=_with_iterations(usage, model))
    call.provider = _selected_provider(body) or text(body, "provider")
    call.service_tier = unless_standard(text(body, "service_tier") or text(usage, "service_tier"))
    if usage.keys() != _PLAIN_KEYS:
        _read_charges(call, usage)
    return call


def _read_charges(call: ModelCall, usage: Json) -> None:
    """Fill in what was billed, and what changes a call's price apart from its tokens."""
    call.speed = unless_standard(text(usage, "speed"))
    call.region = unless_standard(text(usage, "inference_geo"))
    call.web_searches = tokens(object_of(usage.get("server_tool_use")), "web_search_requests") or 0
    call.cost_usd = _billed_cost(usage)
    call.cost_source = "unknown" if call.cost_usd is None else "billed"


def _selected_provider(body: Json) -> str | None:
    """Who served a call, in the metadata that OpenRouter adds if it is asked to."""
    metadata = body.get("openrouter_metadata")
    if not metadata:
        return None
    offered = objects_of(object_of(object_of(metadata).get("endpoints")).get("available"))
    selected = {text(endpoint, "provider") for endpoint in offered if endpoint.get("selected") is True}
    return selected.pop() if len(selected) == 1 else None


def unless_standard(name: str | None) -> str | None:
    """A service tier, speed or region, or None if it is the one that the listed prices are for."""
    return None if name is None or name.lower() in _STANDARD else name.lower()


def read_tokens(usage: Json) -> Tokens:
    """The tokens of a `usage` object."""
    if plain := _plain_tokens(usage):
        return plain
    inputs = object_of(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    outputs = object_of(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    prompt = tokens(usage, "prompt_tokens", "input_tokens")
    completion = tokens(usage, "completion_tokens", "output_tokens")
    read = tokens(usage, "cache_read_input_tokens") or 0
    written = tokens(usage, "cache_creation_input_tokens") or 0
    if prompt is not None and "prompt_tokens" not in usage:
        # Anthropic's input count leaves cached tokens out. Everyone else's has them in.
        prompt += read + written
    if not prompt and not completion:
        # litellm fills in zeros where the provider said nothing.
        return Tokens()
    reasoning = tokens(outputs, "reasoning_tokens", "thinking_tokens") or tokens(usage, "reasoning_tokens") or 0
    if prompt and completion is not None:
        uncounted = _uncounted_output(usage, prompt=prompt, completion=completion, reasoning=reasoning)
        completion += uncounted
        reasoning = reasoning or uncounted
    lifetimes = _cache_lifetimes(usage, inputs)
    media = (tokens(inputs, "audio_tokens"), tokens(outputs, "audio_tokens"), tokens(outputs, "image_tokens"))
    return Tokens(
        # No real prompt has no tokens.
        prompt=prompt or None,
        completion=completion,
        reasoning=reasoning,
        cache_read=read or tokens(inputs, "cached_tokens") or tokens(usage, "prompt_cache_hit_tokens") or 0,
        cache_write=written or tokens(inputs, "cache_write_tokens", "cache_creation_tokens") or 0,
        cache_write_1h=tokens(lifetimes, "ephemeral_1h_input_tokens") or 0,
        cache_write_12h=tokens(lifetimes, "ttl_12h_tokens", "ephemeral_12h_input_tokens") or 0,
        media=sum(filter(None, media)),
    )


def _plain_tokens(usage: Json) -> Tokens | None:
    """The tokens, if the usage has only the two counts and their sum."""
    if usage.keys() != _PLAIN_KEYS:
        return None
    prompt = tokens(usage, "prompt_tokens")
    completion = tokens(usage, "completion_tokens")
    if prompt and completion and prompt + completion == usage["total_tokens"]:
        return Tokens(prompt=prompt, completion=completion)
    return None


def _cache_lifetimes(usage: Json, inputs: Json) -> Json:
    """The cache writes by how long they are kept, where Anthropic, OpenAI or litellm puts them."""
    return object_of(
        usage.get("cache_creation")
        or inputs.get("cache_write_tokens_details")
        or inputs.get("cache_creation_token_details")
    )


def _with_iterations(usage: Json, model: str | None) -> Tokens:
    """The tokens of a reply. Anthropic's top-level counts leave out a compaction, and any other model's part."""
    whole = read_tokens(usage)
    if "prompt_tokens" in usage:
        return whole
    iterations = objects_of(usage.get("iterations"))
    if all(item.get("type") == "message" for item in iterations):
        return whole
    parts = [read_tokens(item) for item in iterations]
    summed = Tokens(**{name: sum(getattr(part, name) or 0 for part in parts) for name in Tokens.model_fields})
    summed.reasoning = summed.reasoning or whole.reasoning
    for item, part in zip(iterations, parts, strict=True):
        if text(item, "model") not in (None, model):
            summed.unlisted += (part.prompt or 0) + (part.completion or 0)
    return summed


def _uncounted_output(usage: Json, *, prompt: int, completion: int, reasoning: int) -> int:
    """Reasoning tokens that are billed but left out of the completion's, as xAI and Gemini's OpenAI endpoint do."""
    beyond = (tokens(usage, "total_tokens") or 0) - prompt - completion
    if beyond > 0:
        return min(beyond, reasoning) if reasoning else beyond
    return reasoning if reasoning > completion and "total_tokens" not in usage else 0


def _billed_cost(usage: Json) -> float | None:
    """What the provider says that it charged, in the words of OpenRouter, Perplexity, DeepInfra or xAI."""
    cost = amount(usage, "cost", "estimated_cost")
    if cost is None:
        cost = amount(object_of(usage.get("cost")), "total_cost")
    if cost is None and (ticks := amount(usage, "cost_in_usd_ticks")) is not None:
        return ticks / _XAI_TICKS_PER_USD
    if cost is not None and usage.get("is_byok") is True:
        # With the caller's own key, OpenRouter's figure is only its fee, and the provider bills the rest.
        upstream = amount(object_of(usage.get("cost_details")), "upstream_inference_cost")
        return None if upstream is None else cost + upstream
    return cost
