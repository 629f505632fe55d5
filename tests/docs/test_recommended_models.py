"""The models that the manual, the skills and the examples name are current, and take the parameters shown with them."""

import itertools
import json
import re
import textwrap
from datetime import date

from support import REPO
from support.docs import doc_snippets

from evalwright.agents import AGENTS
from evalwright.agents.simulated_user import SimulatedUser
from evalwright.graders import GRADERS
from evalwright.models import capabilities, prices
from evalwright.tools.library.config_schema import Config

MUST_LAST_UNTIL = date(2027, 7, 1)
PATTERNS = ("README.md", "docs/**/*.md", "skills/**/*.md", "examples/**/*", "schema/*.json", "evalwright/**/*")
SUFFIXES = (".md", ".json", ".jsonl", ".yaml", ".yml", ".py", ".txt")
# This code tells models apart by name, and recommends none.
NOT_EXAMPLES = ("evalwright/models/", "evalwright/formats/")
# Models that others' published results were measured on.
HISTORY = {("docs/methods/data-sets.md", "gpt-4o")}
NAME = re.compile(r"[A-Za-z][\w./:@-]*\w")
WELL_KNOWN = re.compile(r"(openai/)?gpt-\d|(anthropic/)?claude-[a-z]+-\d|(gemini/)?gemini-\d")


def pages():
    paths = sorted(path for pattern in PATTERNS for path in REPO.glob(pattern) if path.suffix in SUFFIXES)
    names = (path.relative_to(REPO).as_posix() for path in paths)
    return {name: (REPO / name).read_text() for name in names if not name.startswith(NOT_EXAMPLES)}


def models_in(text):
    """The words that the price table lists, or that look like a well-known model."""
    words = {word for word in NAME.findall(text) if re.search(r"\d|/|-latest|-chat", word)}
    return {word for word in words if WELL_KNOWN.match(word) or prices.listing(word)}


def is_current(model):
    retirement = capabilities.retirement(model)
    return prices.listing(model) is not None and (retirement is None or retirement.day >= MUST_LAST_UNTIL)


def test_no_recommended_model_retires_before_july_2027():
    mentions = {(page, model) for page, text in pages().items() for model in models_in(text)} - HISTORY

    assert len(mentions) >= 20
    assert sorted((page, model) for page, model in mentions if not is_current(model)) == []


def test_the_scan_finds_a_retiring_model_however_it_is_written():
    text = 'Try openai/gpt-4.1. Or `claude-sonnet-4-5`, {"model": "gemini/gemini-2.5-pro"}, gpt-9z or [gpt-6-sol].'

    outdated = {model for model in models_in(text) if not is_current(model)}

    assert outdated == {"openai/gpt-4.1", "claude-sonnet-4-5", "gemini/gemini-2.5-pro", "gpt-9z"}


def written_values():
    """Every JSON and YAML value with params that a page shows, that an example file holds, or that `describe` gives."""
    for page, text in pages().items():
        if page.endswith((".yaml", ".yml")) and "params" in text:
            yield doc_snippets._load(text)
        for language, block in doc_snippets.FENCE.findall(text) if page.endswith(".md") else ():
            if "params" not in block:
                continue
            if language == "yaml":
                yield doc_snippets._load(textwrap.dedent(block))
            elif language in ("json", "jsonl"):
                yield from map(json.loads, doc_snippets._values(textwrap.dedent(block)))
    for kind in (*AGENTS.values(), *GRADERS.values(), SimulatedUser, Config):
        yield getattr(kind, "example", None)


def endpoints_in(value):
    if isinstance(value, dict):
        if isinstance(value.get("model"), str) and "params" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        yield from itertools.chain.from_iterable(map(endpoints_in, value))


def test_every_example_gives_its_model_parameters_that_it_takes():
    endpoints = list(endpoints_in(list(written_values())))

    assert len(endpoints) >= 5
    for endpoint in endpoints:
        capabilities.check_parameters(endpoint["model"], endpoint["params"])
