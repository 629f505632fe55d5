"""An agent that Harbor installs and runs, such as Codex or Gemini CLI."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from evalwright.agents.base import Agent, Attempt, Prompts
from evalwright.core.cases import Case
from evalwright.core.errors import Refusal, located
from evalwright.core.text import quote
from evalwright.host import secrets, templates
from evalwright.host.programs import Program, Word
from evalwright.host.project import Project
from evalwright.host.workers import target_file


def _check_name_or_class(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}(:[\w.@-]{1,100})?", text):
        raise Refusal(f'should be a name that Harbor knows, or "module:Class", got {quote(text)}')
    return text


def _check_options(options: dict[str, Any]) -> dict[str, Any]:
    if key := secrets.first_secret(options):
        raise Refusal(f"{key} looks like a secret, and these options are stored. Give it through the environment.")
    if secrets.references(str(options)):
        raise Refusal("${NAME} is filled in only in env")
    return options


NameOrClass = Annotated[str, AfterValidator(_check_name_or_class)]
ClassOptions = Annotated[dict[str, Any], AfterValidator(_check_options)]
"""Keyword arguments for one of Harbor's classes."""


class HarborAgent(Agent, Program):
    """One of Harbor's agents, such as codex, gemini-cli or claude-code, or a class of your own. It runs only with
    a backend of kind harbor."""

    example: ClassVar[dict[str, Any]] = {"kind": "harbor", "agent": "codex", "options": {"reasoning_effort": "low"}}
    only_backend: ClassVar[str | None] = "harbor"

    agent: NameOrClass = Field(description='The agent\'s name in Harbor, or "module:Class" for one of your own.')
    model: Word | None = Field(
        None, description="The model, as provider/name. The models argument of start_run replaces it."
    )
    options: ClassOptions = Field({}, description="Keyword arguments for the agent's class.")
    skill: Word | None = Field(
        None, description="A folder with a SKILL.md, which is installed for the agent. Its files count as sources."
    )
    arguments: str | None = Field(
        None,
        description=(
            'A template for the skill\'s arguments, such as "{{ input }}". The agent is then told "/SKILL ARGUMENTS".'
        ),
    )

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if self.arguments is not None and self.skill is None:
            raise Refusal("arguments are passed to a skill, so give skill too")
        if self.test_system:
            raise Refusal("Harbor would ignore test_system")
        if secrets.uses_workspace(self.env):
            raise Refusal("env: the workspace of a Harbor task is always /task/workspace")
        with located("arguments"):
            templates.check(self.arguments)
        return self

    def source_patterns(self, project: Project) -> list[str]:
        patterns = list(self.sources)
        if ":" in self.agent:
            patterns += target_file(project, self.agent)
        if self.skill is not None:
            with located("skill"):
                project.file(f"{self.skill}/SKILL.md")
                if not PurePosixPath(self.skill).name:
                    raise Refusal("should be a folder of its own, whose name is the skill's")
            patterns.append(self.skill)
        return patterns

    def known_model(self) -> str | None:
        return self.model

    def prompts(self) -> Prompts:
        return Prompts(input=self.arguments)

    def skill_call(self, case: Case) -> str | None:
        """What it is told in place of the test's input, if it has arguments."""
        if self.skill is None or self.arguments is None:
            return None
        arguments = templates.render(self.arguments, case.variables() | {"workspace": "/task/workspace"})
        return f"/{PurePosixPath(self.skill).name} {arguments}".rstrip()

    def check_case(self, case: Case) -> None:
        self.skill_call(case)

    async def act(self, trial: Attempt) -> None:
        raise Refusal('a harbor agent runs only with start_run(backend={"kind": "harbor"})')
