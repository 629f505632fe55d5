"""The fields that agents and graders share when they run the project's own code."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from evalwright.core.errors import Refusal
from evalwright.core.spec import Spec
from evalwright.host import secrets, trust
from evalwright.host.checkout import Checkout
from evalwright.host.project import Project
from evalwright.host.source_files import script_file
from evalwright.host.workers import Target, target_file


def _check_word(word: str) -> str:
    if "\0" in word:
        raise Refusal("cannot hold a NUL character")
    return word


def _check_env(env: dict[str, str]) -> dict[str, str]:
    secrets.refuse_literals(env)
    for name in env:
        if not name or "=" in name or "\0" in name:
            raise Refusal(f"{name!r} cannot be the name of an environment variable")
    return env


Url = Annotated[str, AfterValidator(secrets.check_url)]
Word = Annotated[str, AfterValidator(_check_word)]
"""Text that can be passed to a process, as an argument or as a variable's value."""
Environment = Annotated[dict[str, Word], AfterValidator(_check_env)]


class Runnable(Spec):
    """A spec that may depend on files, programs or secrets of this machine."""

    is_safe_over_http: ClassVar[bool] = False
    """For a plugin: whether callers over HTTP may use it, with any options, though they may not start processes."""

    def source_patterns(self, project: Project) -> list[str]:
        """The files or globs whose contents are part of its version."""
        return []

    def secret_names(self) -> list[str]:
        """The environment variables whose values must be masked."""
        return []

    def check_allowed(self) -> None:
        """Refuse what the operator has not allowed. That goes for saving too, or a trusted user might run it later."""

    def check_ready(self, checkout: Checkout) -> None:
        """Refuse, without calling anything, if a key or a program is missing."""


# A spec that runs in a process of its own.
class Program(Runnable):
    sources: list[Word] = Field(
        [],
        description=(
            "The files, folders or globs that decide how it behaves, including prompts. Editing one makes a new "
            "version."
        ),
    )
    env: Environment = Field({}, description="Extra environment variables. Their values can use ${NAME}.")

    def secret_names(self) -> list[str]:
        return secrets.named_in(self.env)

    def check_allowed(self) -> None:
        trust.check_process()
        trust.check_variables(secrets.references(*self.env.values()))

    def check_ready(self, checkout: Checkout) -> None:
        # Building the environment refuses a ${NAME} that is not set.
        checkout.environment(self.env)


# A program that is given as a command line.
class CommandProgram(Program):
    command: list[Word] = Field(min_length=1, description="The program and its arguments. It is run without a shell.")

    def source_patterns(self, project: Project) -> list[str]:
        return [*self.sources, *script_file(project, self.command)]

    def check_ready(self, checkout: Checkout) -> None:
        check_program(self.command, checkout, checkout.environment(self.env), spec_env=self.env)


def check_program(
    command: Sequence[str], checkout: Checkout, env: Mapping[str, str], *, spec_env: Mapping[str, str]
) -> None:
    """Refuse a command whose program is missing from this environment, or that would not run the checkout's code."""
    program = command[0]
    in_snapshot = program.removeprefix("./") in checkout.sources.files and checkout.outdated
    if not in_snapshot and not checkout.project.program(program, env.get("PATH")):
        hint = " Give each argument as an item of its own." if " " in program else ""
        raise Refusal(f"the program {program!r} was not found, or is not executable.{hint}")
    import_paths = env.get("PYTHONPATH", "").split(":")
    checkout.check_command([*command, *spec_env.values(), *import_paths])


# A program that is given as a Python function, which a worker process calls.
class PythonProgram(Program):
    target: Target = Field(
        description='The function to call, as "module:function" or "path/file.py:function". It can be sync or async.'
    )
    python: Word | None = Field(
        None, description="The Python interpreter to use. Default: the project's .venv, or else python3."
    )

    def source_patterns(self, project: Project) -> list[str]:
        return [*self.sources, *target_file(project, self.target)]

    def check_ready(self, checkout: Checkout) -> None:
        super().check_ready(checkout)
        checkout.project.interpreter(self.python)
