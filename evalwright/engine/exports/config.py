"""Stored definitions, as the document that evalwright.yaml holds."""

import dataclasses
from typing import Any

from evalwright.agents import agent_class
from evalwright.core.errors import some
from evalwright.core.notices import warn
from evalwright.core.selectors import VersionSelector
from evalwright.engine.exports.reader import read_tests
from evalwright.host.plugins.parts import without_release
from evalwright.storage import definitions, links
from evalwright.storage.definitions import Kind, Version
from evalwright.storage.queries import definition_lists
from evalwright.storage.queries.definition_lists import DefinitionFilter
from evalwright.storage.sqlite.transactions import Tx

_NO_LIMIT = 10**9


async def document(tx: Tx, suite: Version | None, *, holdout: bool) -> dict[str, Any]:
    """The config document of the whole store, or of one suite and the saved graders."""

    async def saved(kind: Kind) -> list[Version]:
        if suite is not None and kind != "grader":
            return []
        return await definition_lists.page(tx, DefinitionFilter(kind), limit=_NO_LIMIT, offset=0)

    async def specs(kind: Kind) -> list[dict[str, Any]]:
        # The name comes first in the file, and the saved name outranks one in the spec.
        return [{"name": item.name} | without_release(item.spec) | {"name": item.name} for item in await saved(kind)]

    tests = {
        test.id: await _with_graders_spelled_out(tx, test) for test in await read_tests(tx, suite, holdout=holdout)
    }
    suites, loose_tests = await _suites(tx, [suite] if suite else await saved("suite"), tests)
    agents = [agent for agent in await saved("agent") if not agent_class(agent.spec).is_placeholder]
    return {
        "agents": [{"name": agent.name} | await _without_step_versions(tx, agent) for agent in agents],
        "graders": await specs("grader"),
        "tools": await specs("tool"),
        "groups": await specs("group"),
        "tests": [test.spec for test in loose_tests],
        "suites": suites,
        "links": await _links(tx, agents, tests),
        "matrices": await specs("matrix"),
        "gates": await specs("policy"),
    }


async def _suites(
    tx: Tx, suites: list[Version], tests: dict[int, Version]
) -> tuple[list[dict[str, Any]], list[Version]]:
    """The suites' entries, and the tests that are in none. A test is written out once, and named after that."""
    unwritten = dict(tests)
    entries = []
    for suite in suites:
        members: list[dict[str, Any] | str] = []
        for test_id in sorted(await links.members(tx, suite.id, "test")):
            if test_id in unwritten:
                members.append(unwritten.pop(test_id).spec)
            elif test_id in tests:
                members.append(tests[test_id].name)
        entries.append({"name": suite.name, **suite.spec, "tests": members})
    return entries, list(unwritten.values())


async def _links(tx: Tx, agents: list[Version], tests: dict[int, Version]) -> dict[str, Any]:
    """Each agent's links. Those to suites alone are written as a plain list."""
    by_agent: dict[str, Any] = {}
    for agent in agents:
        linked_suites = await links.members(tx, agent.id, "suite")
        linked_tests = await links.members(tx, agent.id, "test")
        suite_names = list(linked_suites.values())
        test_names = [name for test_id, name in linked_tests.items() if test_id in tests]
        if test_names:
            by_agent[agent.name] = {"suites": suite_names, "tests": test_names}
        elif suite_names:
            by_agent[agent.name] = suite_names
    return by_agent


async def _without_step_versions(tx: Tx, agent: Version) -> dict[str, Any]:
    """An agent's spec, with a flow's steps named without version numbers, which mean nothing in another store."""
    if not agent_class(agent.spec).has_steps:
        return without_release(agent.spec)
    steps = []
    outdated = []
    for step in agent.spec["steps"]:
        kind: Kind = "agent" if "agent" in step else "tool"
        part = await definitions.get(tx, kind, step[kind], archived_too=True)
        steps.append(step | {kind: part.name})
        if part.version < part.latest:
            outdated.append(part.label)
    if outdated:
        warn(
            "flow_unlocked", f"The flow {agent.name} is locked to {some(outdated)}; loading the file adopts the latest."
        )
    return agent.spec | {"steps": steps}


async def _with_graders_spelled_out(tx: Tx, test: Version) -> Version:
    graders = test.spec.get("graders", ())
    if all(VersionSelector.parse(grader.get("use", "")).is_latest for grader in graders):
        return test
    spelled_out = [await _spelled_out(tx, grader) for grader in graders]
    return dataclasses.replace(test, spec=test.spec | {"graders": spelled_out})


async def with_saved_graders_in_full(tx: Tx, test: dict[str, Any]) -> dict[str, Any]:
    """A stored test that needs no saved grader."""
    if "graders" not in test:
        return test
    return test | {"graders": [await _in_full(tx, grader) if "use" in grader else grader for grader in test["graders"]]}


async def _spelled_out(tx: Tx, grader: dict[str, Any]) -> dict[str, Any]:
    """A test's grader, in full if it uses a numbered version. The file holds only each saved grader's latest."""
    if VersionSelector.parse(grader.get("use", "")).version is None:
        return grader
    return await _in_full(tx, grader)


async def _in_full(tx: Tx, grader: dict[str, Any]) -> dict[str, Any]:
    """The saved grader that a test uses, with the test's own options."""
    saved = await definitions.get(tx, "grader", grader["use"], archived_too=True)
    overrides = {key: value for key, value in grader.items() if key != "use"}
    return {"name": saved.name} | without_release(saved.spec) | overrides
