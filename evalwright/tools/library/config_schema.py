"""The shape of evalwright.yaml. Its items are the specs that the tools take, each with a name."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from evalwright.agents import AGENT_KINDS, AGENTS
from evalwright.agents.simulated_user import SimulatedUser
from evalwright.agents.tool_use.tool_specs import CannedResult, FunctionTool, McpServer
from evalwright.core.cases import SuiteSpec, TestSpec
from evalwright.core.corrections import GroupSpec
from evalwright.core.files.workspaces import SolutionSpec, WorkspaceSpec
from evalwright.core.monitors import MonitorRule
from evalwright.core.release.policies import PolicySpec
from evalwright.core.spec import Name, Spec
from evalwright.graders import GRADER_TYPES, GRADERS, GraderReference
from evalwright.tools.files.import_tests import ImportTests
from evalwright.tools.run.reply.schema import RowOptions
from evalwright.tools.run.start import StartRun
from evalwright.tools.schemas import schema_of

NOT_IN_MATRICES = ("wait_s", "dry_run", "idempotency_key", "preset", *RowOptions.model_fields)
"""The arguments of start_run that belong to one call, and so cannot be saved in a matrix."""
Items = list[dict[str, Any]]


class ConfigSuite(SuiteSpec):
    name: Name
    tests: list[str | dict[str, Any]] = Field([], description="Tests, or the names of tests given elsewhere.")  # type: ignore[assignment]
    imports: list[str | dict[str, Any]] = Field(
        [], description="Files to read tests from. Each is a path, or the arguments of import_tests."
    )


class Link(Spec):
    suites: list[str] = Field([])
    tests: list[str] = Field([])


class Config(Spec):
    """evalwright.yaml, which load_config and `evalwright run` read. Each item is the spec that its tool takes, with
    a name. Paths start at the project root, but those in extends at the file itself."""

    example: ClassVar[dict[str, Any]] = {
        "agents": [{"name": "bot", "kind": "python", "target": "bot:answer", "sources": ["bot.py"]}],
        "suites": [
            {
                "name": "smoke",
                "type": "regression",
                "tests": [{"name": "hello", "input": "Hi", "graders": [{"type": "contains", "value": "Hello"}]}],
                "imports": [{"path": "qa.csv", "graders": [{"type": "contains"}]}],
            }
        ],
        "links": {"bot": ["smoke"]},
        "gates": [{"name": "release", "min_pass_rate": 0.9}],
    }

    extends: str | list[str] = Field(
        [], description="Files that this one builds on. Items of the same name are merged, unless a list has !replace."
    )
    agents: Items = Field([], description="The agents, each as {name, kind, ...}.")
    graders: Items = Field(
        [], description="Saved graders, each as {name, type, ...}. A test refers to one as {use: NAME}."
    )
    tools: Items = Field([], description="Saved tools, which the steps of flows can call.")
    groups: Items = Field([], description="Groups of the people who correct verdicts.")
    tests: list[TestSpec] = Field([], description="Tests that are in no suite, or that several suites share.")
    suites: list[ConfigSuite] = Field([])
    links: dict[str, list[str] | Link] = Field(
        {}, description="What each agent runs, as a list of suites or as {suites, tests}."
    )
    matrices: Items = Field(
        [], description="Named runs. Each has a name, any gates, and arguments of start_run, which takes it as preset."
    )
    gates: Items = Field([], description="The release gates. Each has a name and the fields of a policy.")
    monitors: list[MonitorRule] = Field([], description="Rules for `evalwright monitor`, which scores live traffic.")


def published_schema(*, with_plugins: bool = False) -> dict[str, Any]:
    """The JSON Schema of evalwright.yaml, for editors. The one that is committed has no plugins."""
    grader_types = GRADERS | (GRADER_TYPES.plugins() if with_plugins else {})
    agent_kinds = AGENTS | (AGENT_KINDS.plugins() if with_plugins else {})
    graders: dict[str, Any] = {
        kind: _named(model, type={"const": kind}) | {"required": []} for kind, model in grader_types.items()
    }
    grader_refs = [{"$ref": f"#/$defs/{kind}"} for kind in graders]
    test = _named(
        TestSpec,
        graders=_list_of(*grader_refs, schema_of(GraderReference)),
        tool_results=_list_of(schema_of(CannedResult)),
        workspace=schema_of(WorkspaceSpec),
        user=schema_of(SimulatedUser),
        solution=schema_of(SolutionSpec),
    )
    sections = _sections(grader_refs, agent_kinds)
    schema = schema_of(Config)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "evalwright.yaml",
        **schema,
        "properties": {key: value | sections.get(key, {}) for key, value in schema["properties"].items()},
        "patternProperties": {"^(x-|\\$)": {}},
        "$defs": graders | {"test": test},
    }


def _sections(grader_refs: list[dict[str, str]], agent_kinds: Mapping[str, type[Spec]]) -> dict[str, Any]:
    """The schema of each section whose items `Config` leaves untyped."""
    text = {"type": "string"}
    test_ref = {"$ref": "#/$defs/test"}
    agents = [_named(model, kind={"const": kind}) for kind, model in agent_kinds.items()]
    suite = _named(ConfigSuite, tests=_list_of(text, test_ref), imports=_list_of(text, schema_of(ImportTests)))
    matrix = _named(StartRun, gates=_list_of(text))
    matrix["properties"] = {key: value for key, value in matrix["properties"].items() if key not in NOT_IN_MATRICES}
    return {
        "agents": _list_of(*agents),
        "graders": _list_of(*grader_refs),
        "tools": _list_of(_named(FunctionTool), _named(McpServer)),
        "groups": _list_of(_named(GroupSpec)),
        "tests": _list_of(test_ref),
        "suites": _list_of(suite),
        "matrices": _list_of(matrix),
        "gates": _list_of(_named(PolicySpec)),
        "monitors": _list_of(_named(MonitorRule, graders=_list_of(*grader_refs, schema_of(GraderReference)))),
    }


def _named(model: type[Spec], **properties: Any) -> dict[str, Any]:
    """A spec's schema as an item of the file. One that extends another may be partial, so only its name is required."""
    schema = schema_of(model)
    all_properties = schema["properties"] | {"name": {"type": "string"}} | properties
    return schema | {"properties": all_properties, "required": ["name"]}


def _list_of(*choices: dict[str, Any]) -> dict[str, Any]:
    items = choices[0] if len(choices) == 1 else {"anyOf": list(choices)}
    return {"type": "array", "items": items}
