"""The operations that save, list and archive agents, graders, suites, policies, tools and groups."""

from typing import Any, Literal

from pydantic import Field

from evalwright.core.cases import SuiteSpec
from evalwright.core.errors import Refusal, located
from evalwright.core.spec import Name, Spec
from evalwright.engine.library import flows, versions
from evalwright.engine.library.definitions import save
from evalwright.engine.plan.prompt_warnings import PromptChecker
from evalwright.models.client import ModelEndpoint
from evalwright.storage import definitions, links
from evalwright.storage.definitions import Draft, Kind, Saved, Version
from evalwright.storage.queries import definition_lists
from evalwright.storage.queries.definition_lists import DefinitionFilter
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.operation import Call, operation
from evalwright.tools.replies import Advice, Paged, Reply, at_most, clip, fill_page, hint

_DESCRIPTION_CHARS = 200
_SUITES_SHOWN = 20


class SavedReply(Advice):
    name: str
    version: int
    changed: bool
    locked: list[str] | None = Field(None, description="A flow's parts.")


def _saved_reply(name: str, saved: Saved) -> SavedReply:
    warnings = [f"{name} was archived, and is restored."] if saved.restored else []
    return SavedReply(name=name, version=saved.version, changed=saved.change != "unchanged", warnings=warnings)


class SaveAgent(Spec):
    name: Name
    spec: dict[str, Any] = Field(
        description="{kind: model, model, base_url?, system?, prompt?, tools?} | {kind: http, url, headers?} | "
        '{kind: command, command: [...], sources?} | {kind: python, target: "module:function", sources?} | '
        "{kind: claude_code} | {kind: flow, steps}"
    )


@operation("write", "name", "spec", reads_runs=False)
async def save_agent(call: Call, args: SaveAgent) -> SavedReply:
    """Save the app or model to test, which is called an agent. A changed spec adds a version. List its code and
    prompt files in sources, so that edits to them add versions too. Give secrets as ${VAR} or in api_key_env, never
    by value.

    An agent is a model, an HTTP endpoint, a command, a Python function, Claude Code or a flow of these.
    describe(topic=KIND) has the full schema of each.
    """
    async with call.lab.db.write() as tx:
        with located("spec"):
            saved = await save(tx, call.lab.project, "agent", args.name, args.spec)
        current = await definitions.get(tx, "agent", args.name)
        agent = await flows.FlowAssembler(tx, call.lab.project).assemble(current.spec)
    reply = _saved_reply(args.name, saved)
    reply.warnings += PromptChecker(args.name, agent).warnings()
    if agent.has_steps:
        reply.locked = [step.selector for step in agent.step_agents()]
    try:
        await versions.check_ready(call.lab.project, agent, current.sources)
    except Refusal as refusal:
        reply.warnings.append(f"It cannot run yet: {refusal}")
    else:
        _load_soon(call, [endpoint for part in agent.leaves() for endpoint in part.endpoints()])
    if saved.change == "created":
        reply.next = [hint("check_setup", agent=args.name)]
    return reply


def _load_soon(call: Call, endpoints: list[ModelEndpoint]) -> None:
    """Start loading what these models need, so that a later run in this process need not wait for that."""
    if not call.stays:
        for endpoint in endpoints:
            endpoint.load_soon()


class SaveDefinition(Spec):
    kind: Literal["grader", "suite", "policy", "tool", "group"]
    name: Name
    spec: dict[str, Any] = Field(
        description="A grader is {type, ...}, a suite is {type?, tests?: [names]}, and describe(topic=KIND) has the "
        "others. A tool is {target} or {mcp}."
    )


@operation("write", "kind", "name", "spec", reads_runs=False)
async def save_definition(call: Call, args: SaveDefinition) -> SavedReply:
    """Save a grader that tests share as {use: NAME}, a suite, a release policy, a tool for flows, or a group of
    reviewers. A changed spec adds a version.

    After you change a grader, rescore applies it to stored results. A group sets the weight of its members'
    corrections.
    """
    async with call.lab.db.write() as tx:
        with located("spec"):
            if args.kind == "suite":
                return await _save_suite(tx, args.name, SuiteSpec.parse(args.spec))
            saved = await save(tx, call.lab.project, args.kind, args.name, args.spec)
    return _saved_reply(args.name, saved)


async def _save_suite(tx: Tx, name: str, suite: SuiteSpec) -> SavedReply:
    # Membership is live, not versioned: each run freezes the tests that it takes.
    spec = {key: value for key, value in suite.stored().items() if key != "tests"}
    [saved] = await definitions.save(tx, "suite", [Draft(name, spec)])
    reply = _saved_reply(name, saved)
    if suite.tests is not None:
        members = [(await definitions.get_unversioned(tx, "test", selector)).id for selector in suite.tests]
        reply.changed |= await links.replace(tx, saved.id, members)
    return reply


# The arguments that list_definitions and list_tests share. Their cursor is an offset.
class SearchOptions(Paged):
    q: str | None = Field(None, description="Text to find in the name or the spec.")
    archived: bool = Field(False, description="List the archived ones instead.")

    @property
    def start(self) -> int:
        """The index of the page's first item."""
        [start] = self.cursor_numbers("o", 1) or [self.offset]
        return start

    def next_cursor(self, shown: int, total: int) -> str | None:
        end = self.start + shown
        return f"o{end}" if shown and end < total else None


class ListDefinitions(SearchOptions):
    kind: Literal["agent", "grader", "suite", "policy", "tool", "group", "matrix"]


class DefinitionRow(Reply):
    id: str
    name: str
    version: int
    kind: str | None = Field(None, description="An agent's kind.")
    type: str | None = Field(None, description="A grader's type.")
    model: str | None = None
    description: str = ""
    tests: int | None = Field(None, description="A suite's members, or an agent's linked tests.")
    suites: list[str] | None = Field(None, description="An agent's linked suites.")


class DefinitionList(Reply):
    items: list[DefinitionRow]
    total: int
    next_cursor: str | None


@operation("read", "kind", reads_runs=False)
async def list_definitions(call: Call, args: ListDefinitions) -> DefinitionList:
    """List what is saved of one kind. describe(topic=NAME) gives the spec and versions of one."""
    wanted = DefinitionFilter(args.kind, archived=args.archived, text=args.q)
    async with call.lab.db.read() as tx:
        total = await definition_lists.count(tx, wanted)
        page = await definition_lists.page(tx, wanted, limit=args.limit, offset=args.start)
        items = fill_page([await _row(tx, item) for item in page])
    return DefinitionList(items=items, total=total, next_cursor=args.next_cursor(len(items), total))


async def _row(tx: Tx, item: Version) -> DefinitionRow:
    shown = {key: item.spec.get(key) for key in ("kind", "type", "model")}
    description = clip(item.spec.get("description", ""), _DESCRIPTION_CHARS)
    row = DefinitionRow(id=item.ref, name=item.name, version=item.version, description=description, **shown)
    if item.kind == "suite":
        row.tests = await definition_lists.count(tx, DefinitionFilter.all_tests(suite_id=item.id))
    elif item.kind == "agent":
        row.tests = await definition_lists.count(tx, DefinitionFilter.all_tests(agent_id=item.id))
        suites = await links.members(tx, item.id, "suite")
        row.suites = list(suites.values())[: at_most(_SUITES_SHOWN)] or None
    return row


class Archive(Spec):
    kind: Kind
    name: str
    restore: bool = False


class ArchiveReply(Reply):
    name: str
    archived: bool
    changed: bool


@operation("write", "kind", "name", reads_runs=False)
async def archive(call: Call, args: Archive) -> ArchiveReply:
    """Hide something saved from lists and new runs, or bring it back with restore. Nothing is deleted.

    Its versions, links and past runs stay.
    """
    async with call.lab.db.write() as tx:
        item = await definitions.get_unversioned(tx, args.kind, args.name, archived_too=True)
        changed = await definitions.set_archived(tx, item.id, not args.restore)
    return ArchiveReply(name=item.name, archived=not args.restore, changed=changed)
