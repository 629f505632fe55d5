"""The describe operation: the schemas of specs, tools and replies, and the specs of saved things.

Schemas are given here on demand, which keeps the list of tools small.
"""

import typing
from typing import Any, Literal

from pydantic import Field

from evalwright.agents import AGENT_KINDS, AGENTS
from evalwright.agents.simulated_user import SimulatedUser
from evalwright.agents.tool_use.tool_specs import CannedResult, FunctionTool, McpServer
from evalwright.core.cases import SuiteSpec, TestSpec
from evalwright.core.corrections import GroupSpec
from evalwright.core.errors import Refusal, suggest
from evalwright.core.files.workspaces import SolutionSpec, WorkspaceSpec
from evalwright.core.jsontext import dumps
from evalwright.core.release.policies import PolicySpec
from evalwright.core.selectors import VersionSelector
from evalwright.core.spec import Spec
from evalwright.core.text import quote
from evalwright.engine.backends.registry import BACKENDS
from evalwright.graders import GRADER_TYPES, GRADERS, GraderReference
from evalwright.storage import definitions, pins
from evalwright.storage.definitions import Kind, Version
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.library.config_schema import Config
from evalwright.tools.library.plugin_topics import REGISTRIES, plugin_kinds, plugin_names, plugin_problems
from evalwright.tools.library.reply_types import reply_types
from evalwright.tools.operation import DECLARED, Call, operation
from evalwright.tools.replies import (
    Advice,
    Reply,
    at_most,
    fill_dicts,
    hint,
    size,
    timestamp,
    window,
    within,
    without_base64,
)
from evalwright.tools.schemas import schema_of, shallow_schema_of

_VERSIONS_SHOWN = 20
_SOURCES_SHOWN = 30
_PINS_LOGGED = 100
_HASH_CHARS = 12
_SPEC_CHARS = 25_000
_PINS_CHARS = 4_000
_PIN_LOG_CHARS = 6_000
_OTHER_TOPICS: dict[tuple[Kind, str], tuple[type[Spec], dict[str, Any]]] = {
    ("test", "test"): (
        TestSpec,
        {"name": "capital", "input": "Capital of France?", "expected": "Paris", "graders": [{"type": "contains"}]},
    ),
    ("suite", "suite"): (SuiteSpec, {"description": "Must never break.", "tests": ["capital"]}),
    ("test", "workspace"): (WorkspaceSpec, WorkspaceSpec.example),
    ("test", "solution"): (SolutionSpec, SolutionSpec.example),
    ("test", "tool_results"): (CannedResult, CannedResult.example),
    ("test", "user"): (SimulatedUser, SimulatedUser.example),
    ("tool", "tool"): (FunctionTool, FunctionTool.example),
    ("tool", "mcp"): (McpServer, McpServer.example),
    ("group", "group"): (GroupSpec, GroupSpec.example),
    ("policy", "policy"): (PolicySpec, PolicySpec.example),
    ("matrix", "config"): (Config, Config.example),
    ("grader", "use"): (GraderReference, {"use": "polite", "required": False}),
}
TOPICS: dict[tuple[Kind, str], tuple[type[Spec], dict[str, Any]]] = {
    **{("agent", name): (model, model.example) for name, model in AGENTS.items()},
    **{("grader", name): (model, model.example) for name, model in GRADERS.items()},
    **_OTHER_TOPICS,
}
"""The model and the example of each built-in topic, by its kind and name."""


class Describe(Spec):
    topic: str | None = Field(
        None,
        description="A listed topic, a tool, a type in a reply, or a saved name[@version]. The listed topics are the "
        "agent kinds, the grader types, the backends, and others such as test, workspace, config and policy.",
    )
    kind: Literal[Kind, "operation", "reply"] | None = Field(
        None,
        description="Chooses between things that have the same name. operation means one of Evalwright's own tools, "
        "and reply means a type in their replies.",
    )
    offset: int = Field(0, ge=0, description="Where to continue in a very long spec.")


class VersionRow(Reply):
    version: int
    hash: str
    created_at: str


class Description(Advice):
    topics: dict[str, list[str]] | None = None
    topic: str | None = None
    kind: str | None = None
    plugin: str | None = None
    description: str | None = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    reply_schema: dict[str, Any] | None = None
    example: dict[str, Any] | None = None
    id: str | None = None
    name: str | None = None
    version: int | None = None
    archived: bool = False
    spec: dict[str, Any] | None = None
    text: str | None = Field(None, description="A part of a spec too long to send whole, as JSON text.")
    sources: list[str] | None = None
    versions: list[VersionRow] | None = None
    pins: dict[str, int] | None = Field(None, description='By segment; "" is the project.')
    pin_log: list[dict[str, Any]] | None = None


@operation("read", "topic", reads_runs=False)
async def describe(call: Call, args: Describe) -> Description:
    """Get the schema and an example of an agent kind, a grader type or a test. Call it before you write a spec that
    you are unsure of. It also explains any tool in full, and shows anything saved. With no topic, it lists the
    topics.

    For something saved, it gives the spec and the versions. For a tool, it gives every argument with its limits,
    and the fields of the reply. A type that a reply holds, such as Summary, is a topic too.
    """
    if not args.topic:
        other = [name for kind, name in _OTHER_TOPICS if kind != "grader"]
        topics = {
            "agents": [*AGENTS, *AGENT_KINDS.plugins()],
            "graders": [*GRADERS, *GRADER_TYPES.plugins(), "use"],
            "backends": list(BACKENDS),
            "other": other,
        }
        return Description(topics=topics, warnings=plugin_problems())
    if args.topic in BACKENDS and args.kind is None:
        return _describe_backend(args.topic)
    if args.kind == "operation":
        return _describe_operation(args.topic)
    if args.kind == "reply":
        return _describe_reply_type(args.topic)
    kinds: tuple[Kind, ...] = (args.kind,) if args.kind else typing.get_args(Kind)
    if built_in_kinds := [kind for kind in kinds if (kind, args.topic) in TOPICS]:
        reply = _describe_built_in(built_in_kinds[0], args.topic)
        other_kinds = built_in_kinds[1:]
    elif kinds_of_plugins := plugin_kinds(args.topic, kinds):
        reply = _describe_plugin(kinds_of_plugins[0], args.topic)
        other_kinds = kinds_of_plugins[1:]
    else:
        async with call.lab.db.read() as tx:
            saved = await _find(tx, kinds, args.topic)
            if not saved:
                return await _describe_unsaved(tx, args.topic, kinds, any_kind=args.kind is None)
            reply = await _describe_saved(tx, saved[0], args.offset)
        other_kinds = [item.kind for item in saved[1:]]
    reply.next += [hint("describe", topic=args.topic, kind=kind) for kind in other_kinds]
    if args.kind is None and args.topic in DECLARED:
        reply.next.append(hint("describe", topic=args.topic, kind="operation"))
    if args.kind is None and args.topic in reply_types():
        reply.next.append(hint("describe", topic=args.topic, kind="reply"))
    return reply


async def _describe_unsaved(tx: Tx, topic: str, kinds: tuple[Kind, ...], *, any_kind: bool) -> Description:
    """A tool or a reply type. They are tried last, so that a user's own names always mean the user's things."""
    if any_kind and topic in DECLARED:
        return _describe_operation(topic)
    if any_kind and topic in reply_types():
        return _describe_reply_type(topic)
    known = [name for kind, name in TOPICS if kind in kinds] + plugin_names(kinds)
    for kind in kinds:
        known += await definitions.names(tx, kind)
    if any_kind:
        known += [*DECLARED, *reply_types()]
    raise Refusal(f"no topic or saved name {quote(topic)}. {suggest(topic, dict.fromkeys(known))}")


def _describe_operation(name: str) -> Description:
    if name not in DECLARED:
        raise Refusal(f"there is no tool {quote(name)}. {suggest(name, DECLARED)}")
    described = DECLARED[name]
    return Description(
        topic=name,
        kind="operation",
        description=described.description,
        schema=described.input_schema(),
        reply_schema=shallow_schema_of(described.reply),
    )


def _describe_reply_type(name: str) -> Description:
    if name not in reply_types():
        raise Refusal(f"no reply has the type {quote(name)}. {suggest(name, reply_types())}")
    model = reply_types()[name]
    description = " ".join((model.__doc__ or "").split())
    return Description(topic=name, kind="reply", description=description or None, schema=shallow_schema_of(model))


def _describe_built_in(kind: Kind, topic: str) -> Description:
    model, example = TOPICS[kind, topic]
    # Only its own docstring is for users. One that it would inherit from Agent or Grader is for contributors.
    docstring = model.__doc__ or ""
    return Description(
        topic=topic,
        kind=None if model is Config else kind,
        description=" ".join(docstring.split()),
        schema=schema_of(model),
        example=example,
    )


def _describe_plugin(kind: Kind, topic: str) -> Description:
    model = REGISTRIES[kind].get(topic)
    return Description(
        topic=topic,
        kind=kind,
        plugin=REGISTRIES[kind].release_of(topic),
        description=" ".join((model.__doc__ or "").split()),
        schema=schema_of(model),
        example=model.example,
    )


def _describe_backend(topic: str) -> Description:
    backend = BACKENDS[topic]
    return Description(
        topic=topic,
        kind="backend",
        description=" ".join((backend.__doc__ or "").split()),
        schema=schema_of(backend),
        example=backend.example,
        next=[hint("describe", topic=topic, kind="agent")] if topic in AGENTS else [],
    )


async def _find(tx: Tx, kinds: tuple[Kind, ...], selector: str) -> list[Version]:
    """The saved things of these kinds that a selector names, with those that have exactly its name first."""
    matches = []
    refusals = []
    for kind in kinds:
        try:
            if match := await definitions.find(tx, kind, selector):
                matches.append(match)
        except Refusal as refusal:
            refusals.append(refusal)
    if refusals and not matches:
        raise refusals[0]
    name = VersionSelector.parse(selector).name
    return sorted(matches, key=lambda item: item.name != name)


async def _describe_saved(tx: Tx, item: Version, offset: int) -> Description:
    if item.holdout:
        raise Refusal(f"the test {item.name!r} is held out, so its contents are not shown")
    history = await definitions.history(tx, item.id, at_most(_VERSIONS_SHOWN))
    reply = Description(
        kind=item.kind,
        id=item.ref,
        name=item.name,
        version=item.version,
        archived=bool(item.archived),
        sources=_first_sources(list(item.sources.files)) or None,
        versions=[
            VersionRow(version=old.version, hash=old.hash[:_HASH_CHARS], created_at=timestamp(old.created_at))
            for old in history
        ],
    )
    spec = without_base64(item.spec)
    if size(spec) <= _SPEC_CHARS:
        reply.spec = spec
    else:
        reply.text, next_offset = window(dumps(spec), offset)
        if next_offset:
            reply.next.append(hint("describe", topic=item.label, kind=item.kind, offset=next_offset))
    if item.kind == "agent":
        reply.pins = within(await pins.current(tx, item.id), _PINS_CHARS) or None
        log = await pins.log(tx, item.id, at_most(_PINS_LOGGED))
        reply.pin_log = fill_dicts([_pin_row(pin) for pin in log], _PIN_LOG_CHARS) or None
    if item.kind == "suite":
        reply.next.append(hint("list_tests", suite=item.name))
    return reply


def _first_sources(files: list[str]) -> list[str]:
    if len(files) <= at_most(_SOURCES_SHOWN):
        return files
    return [*files[:_SOURCES_SHOWN], f"…(+{len(files) - _SOURCES_SHOWN} files)"]


def _pin_row(pin: pins.Pin) -> dict[str, Any]:
    fields = vars(pin) | {"at": timestamp(pin.at)}
    return {name: value for name, value in fields.items() if value != ""}
