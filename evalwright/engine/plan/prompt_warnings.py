"""Warnings about an agent that can run a test, but would not ask its model what the author meant to."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from evalwright.agents.base import Agent
from evalwright.core.cases import Case
from evalwright.core.errors import some
from evalwright.core.messages import SYSTEM_ROLES
from evalwright.core.notices import Notice
from evalwright.host import templates

_INPUT_NAMES = frozenset(("input", "messages"))
# What Python's format strings, LangChain's prompts and JavaScript's template strings would fill in.
_SINGLE_BRACES = re.compile(r"(?<!\{)\{ ?(\w+) ?\}")


class PromptChecker:
    """Collects the warnings about one agent's prompts, over the tests that it is to run."""

    def __init__(self, name: str, agent: Agent) -> None:
        self._name = name
        self._agent = agent
        prompts = agent.prompts()
        self._used_names = templates.names([prompts.input, prompts.other])
        self._ignores_input = prompts.input is not None and self._used_names.isdisjoint(_INPUT_NAMES)
        self._in_single_braces = set(_in_single_braces(agent))
        self._unfilled = self._in_single_braces & _INPUT_NAMES
        self._loses_input = False
        self._meets_system_prompt = False
        self._meets_attachments = False

    def add(self, case: Case) -> None:
        if self._in_single_braces:
            self._unfilled |= self._in_single_braces & case.variables().keys()
        if self._ignores_input and case.input:
            # An import may give a question both as the input and as a var.
            self._loses_input |= all(case.vars.get(name) != case.input for name in self._used_names)
        if case.messages and case.messages[0]["role"] in SYSTEM_ROLES:
            self._meets_system_prompt = True
        if case.attachments:
            self._meets_attachments = True

    def warnings(self) -> Iterator[Notice]:
        if self._loses_input or (self._ignores_input and "input" in self._unfilled):
            advice = _braces_advice(self._unfilled) if self._unfilled else "Put {{ input }} in its template."
            yield Notice("input_unused", f"{self._name} never uses the test's input. {advice}")
        elif self._unfilled:
            yield Notice("placeholder_unfilled", f"{self._name}: {_braces_advice(self._unfilled)}")
        if self._meets_attachments and not any(part.passes_on_attachments() for part in self._agent.leaves()):
            advice = "Put {{ attachments }}, a list of paths, in its template."
            yield Notice("attachments_unused", f"{self._name} is never given the tests' attachments. {advice}")
        if self._meets_system_prompt and self._agent.test_system is None:
            yield from self._system_prompt_warning()

    def _system_prompt_warning(self) -> Iterator[Notice]:
        adds = {part.adds_system_prompt() for part in self._agent.leaves() if part.test_system is None}
        if True in adds:
            problem = f"and so has {self._name}: the model gets both"
        elif None in adds:
            problem = f"which {self._name} is given. If it adds its own, the model gets both"
        else:
            return
        advice = 'Set the agent\'s test_system to "drop" to leave out the test\'s, or to "keep".'
        yield Notice("two_system_prompts", f"A test has a system prompt, {problem}. {advice}")


def _in_single_braces(agent: Agent) -> Iterator[str]:
    """The names that an agent's templates, or those of its steps, have in single braces and never use properly."""
    sources: list[Any] = list(agent.prompts())
    used_names = templates.names(sources)
    for source in templates.strings(sources):
        yield from (name for name in _SINGLE_BRACES.findall(source) if name not in used_names)
    for step in agent.step_agents():
        yield from _in_single_braces(step.agent)


def _braces_advice(names: Collection[str]) -> str:
    written = some(f"{{{name}}}" for name in sorted(names))
    return f"Single braces are not filled in, so in place of {written}, write {{{{ {min(names)} }}}}."
