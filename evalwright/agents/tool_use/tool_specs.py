"""The tools that a model can be offered: declared ones, Python functions and MCP servers."""

from typing import Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from evalwright.agents.headers import Headers, expand_headers
from evalwright.core import matching
from evalwright.core.errors import Refusal
from evalwright.core.spec import Name, Spec, decoded
from evalwright.core.text import quote
from evalwright.host import secrets, trust
from evalwright.host.checkout import Checkout
from evalwright.host.programs import CommandProgram, Program, Word
from evalwright.host.project import Project
from evalwright.host.source_files import script_file
from evalwright.host.workers import Target, target_file

MAX_TOOLS = 512


class ToolDeclaration(Spec):
    """What a model is told of a tool."""

    name: Name = Field(description="The name that the model calls it by.")
    description: str = Field("", description="The text that tells the model what the tool does.")
    parameters: dict[str, Any] = Field(
        {"type": "object", "properties": {}}, description="A JSON Schema of the tool's arguments."
    )
    strict: bool | None = Field(
        None, description="Whether to use OpenAI's strict mode, in which the arguments must fit the schema."
    )
    read_only: bool = Field(
        False,
        description=(
            "Set this if the tool changes nothing, so that a replay may run it. Otherwise its calls count as writes."
        ),
    )

    @classmethod
    def read(cls, data: Any) -> Self:
        """Parse a tool that is written in our way, or in OpenAI's, Anthropic's or MCP's."""
        data = decoded(data)
        return cls.parse(_in_our_form(data) if isinstance(data, dict) else data)


def _in_our_form(tool: dict[str, Any]) -> dict[str, Any]:
    """A tool's fields without OpenAI's {type: function, function: ...} wrapper, and with the schema as parameters."""
    wrapped = tool["function"] if isinstance(tool.get("function"), dict) else {}
    wrapper = {"type": "function", "function": wrapped}
    fields = {}
    for key, value in (tool | wrapped).items():
        if key in wrapper and value == wrapper[key]:
            continue
        name = "parameters" if key in ("input_schema", "inputSchema") else key
        fields[name] = value
    return fields


class FunctionTool(ToolDeclaration, Program):
    """A tool for a model agent or a flow. With target, that Python function gets the call's arguments by
    name (and workspace, if it has such a parameter). Without, its results come from the test's
    tool_results; if there are none, the proposed calls are the agent's output."""

    example: ClassVar[dict[str, Any]] = {
        "name": "find_order",
        "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}},
        "target": "shop:find_order",
        "read_only": True,
    }

    target: Target | None = Field(
        None, description='The function that runs the tool, as "module:function" or "path/file.py:function".'
    )
    python: Word | None = Field(
        None, description="The Python interpreter to use. Default: the project's .venv, or else python3."
    )

    @property
    def runs_code(self) -> bool:
        """Whether a call can be run, as opposed to only proposed or answered by the test."""
        return self.target is not None

    def credential_names(self) -> list[str]:
        """As `Agent.credential_names`."""
        return secrets.named_in(self.env)

    def source_patterns(self, project: Project) -> list[str]:
        module = target_file(project, self.target) if self.target else []
        return [*self.sources, *module]

    def check_ready(self, checkout: Checkout) -> None:
        super().check_ready(checkout)
        checkout.project.interpreter(self.python)

    def check_allowed(self) -> None:
        if self.target:
            super().check_allowed()

    def check_confinable(self) -> None:
        """Refuse nothing: a function's worker starts inside the sandbox."""


class McpServer(Program):
    """The tools of an MCP server, for a model agent or a flow. A command is started afresh for each
    trial; ${EVALWRIGHT_WORKSPACE} in its arguments or env is the trial's workspace."""

    example: ClassVar[dict[str, Any]] = {"mcp": ["python3", "shop_server.py"], "read_only": ["find_order"]}

    mcp: list[Word] | str = Field(
        min_length=1, description="The command that starts the server, with its arguments, or the server's URL."
    )
    headers: Headers = Field({}, description="Headers to send to a server at a URL. Their values can use ${NAME}.")
    only: list[str] | None = Field(
        None, min_length=1, description="The tools to offer to the model. Default: all of them."
    )
    read_only: list[str] = Field(
        [], description="The tools that change nothing. Calls of all the others count as writes."
    )
    trust_hints: bool = Field(
        False, description="Whether a tool also counts as read-only if the server marks it with readOnlyHint."
    )

    @field_validator("mcp")
    @classmethod
    def _command_or_url(cls, value: list[str] | str) -> list[str] | str:
        if isinstance(value, list):
            return value
        if "://" not in value and not value.startswith("${"):
            raise Refusal(f"give a command as a list of words, or a URL; got {quote(value)}")
        return secrets.check_url(value)

    @property
    def label(self) -> str:
        """Its URL or its command, as messages name it."""
        return self.mcp if isinstance(self.mcp, str) else " ".join(self.mcp)

    @property
    def runs_code(self) -> bool:
        return True

    def credential_names(self) -> list[str]:
        """As `Agent.credential_names`."""
        return secrets.named_in(self.headers | self.env)

    def source_patterns(self, project: Project) -> list[str]:
        script = script_file(project, self.mcp) if isinstance(self.mcp, list) else []
        return [*self.sources, *script]

    def secret_names(self) -> list[str]:
        in_url = secrets.named_in_url(self.mcp) if isinstance(self.mcp, str) else []
        return [*super().secret_names(), *secrets.references(*self.headers.values()), *in_url]

    def check_ready(self, checkout: Checkout) -> None:
        if isinstance(self.mcp, list):
            CommandProgram(command=self.mcp, env=self.env).check_ready(checkout)
            return
        secrets.expand_url(self.mcp)
        expand_headers(self.headers)
        if self.sources and checkout.outdated:
            raise Refusal(
                f"{checkout.outdated[0]} changed since this version, and an older version of a server at a URL "
                "cannot be run"
            )

    def check_allowed(self) -> None:
        if isinstance(self.mcp, list):
            super().check_allowed()
        else:
            trust.check_variables(secrets.references(self.mcp, *self.headers.values()))

    def check_confinable(self) -> None:
        if isinstance(self.mcp, str):
            raise Refusal(f"the test asks for a sandbox, but an MCP server at a URL cannot be put in one: {self.mcp}")


ToolSpec = FunctionTool | McpServer


def parse_tool(data: Any) -> ToolSpec:
    data = decoded(data)
    return McpServer.parse(data) if isinstance(data, dict) and "mcp" in data else FunctionTool.read(data)


def check_distinct(names: list[str]) -> None:
    """Refuse too many tools, or two of one name."""
    if len(names) > MAX_TOOLS:
        raise Refusal(f"there can be at most {MAX_TOOLS} tools")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise Refusal(f"two tools are named {repeated[0]!r}")


class CannedResult(Spec):
    """One of a test's tool_results. The first that matches a call answers it. Several with the same tool
    and arguments are given in turn, and the last repeats."""

    example: ClassVar[dict[str, Any]] = {"tool": "find_order", "arguments": {"order": 9}, "output": {"total": 40}}

    tool: str = Field(min_length=1, description="The tool's name.")
    arguments: dict[str, Any] = Field(
        {},
        description=(
            "The arguments that a call must have to get this result. It may have more. Values can be matchers."
        ),
    )
    output: Any = Field(description="The result that the model is given.")
    error: bool = Field(False, description="Set this if the tool should fail. The output is then its error message.")

    @model_validator(mode="after")
    def _sound_matchers(self) -> Self:
        matching.check(self.arguments)
        return self
