"""Whose model a name stands for, whichever router or host serves it."""

import re

_NAMES = {
    "openai": r"(?:chat)?gpt|o[1-9](?![a-z0-9])|codex|davinci|babbage",
    "anthropic": r"claude|sonnet|opus|haiku",
    "google": r"gemini|(?:code|med)?gemma|palm|bison",
    "meta": r"(?:code)?llama",
    "mistral": r"(?:mi[sx]|minis|magis|codes|devs|pix|vox)tral",
    "qwen": r"qwen|qwq|qvq",
    "deepseek": r"deepseek",
    "xai": r"grok",
    "cohere": r"command-[ar]|aya",
    "amazon": r"nova-(?:\d|micro|lite|pro)|titan",
    "microsoft": r"phi",
    "moonshot": r"kimi|moonshot",
    "zhipu": r"(?:chat)?glm",
}
_KNOWN = re.compile("(?<![a-z])(?:{})(?![a-z])".format("|".join(f"(?P<{k}>{v})" for k, v in _NAMES.items())))
# `openai/` is absent because it also stands for any compatible endpoint.
_MAKERS = {"anthropic": "anthropic", "gemini": "google", "mistral": "mistral", "deepseek": "deepseek", "xai": "xai"}


def family(model: str) -> str | None:
    """The maker of a known model, else its bare name. None where the name leaves the choice to a router."""
    *route, name = model.strip().lower().split("/")
    # The first name in it wins: deepseek-r1-distill-llama was last trained by DeepSeek.
    if known := _KNOWN.search(name):
        return known.lastgroup
    if route and route[-1] in _MAKERS:
        return _MAKERS[route[-1]]
    return None if name in ("", "auto") else name
