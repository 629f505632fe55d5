"""Python agents for speed.py: two that answer at once, and two that ask the model through the openai client."""

import os
from typing import Any

if URL := os.environ.get("MODEL_URL"):
    import openai

    CLIENT = openai.OpenAI(base_url=URL, api_key="none", max_retries=0).chat.completions
    ASYNC_CLIENT = openai.AsyncOpenAI(base_url=URL, api_key="none", max_retries=0).chat.completions


def echo(case: dict[str, Any]) -> Any:
    return case["input"]


async def echo_async(case: dict[str, Any]) -> Any:
    return case["input"]


def ask(case: dict[str, Any]) -> Any:
    reply = CLIENT.create(model="echo", messages=case["messages"])
    return reply.choices[0].message.content


async def ask_async(case: dict[str, Any]) -> Any:
    reply = await ASYNC_CLIENT.create(model="echo", messages=case["messages"])
    return reply.choices[0].message.content
