"""The tool catalogue as a whole. After a deliberate change, `make generate` rewrites the committed files."""

import json
import runpy
import subprocess
import sys

import jsonschema
import pytest
from released import interface
from support import REPO

from evalwright.server import catalogue
from evalwright.tools import OPERATIONS


def test_the_generated_files_are_current():
    files = runpy.run_path(str(REPO / "scripts" / "generate.py"))["generated_files"]()
    stale = [name for name, text in files.items() if (REPO / name).read_text(encoding="utf-8") != text]
    assert not stale, "if the change is meant, run `make generate`; `git diff` then shows what clients will see"

    attributes = (REPO / ".gitattributes").read_text().splitlines()
    assert set(files) == {line.split()[0] for line in attributes if line.endswith(" linguist-generated")}


async def test_the_served_tools_are_the_catalogue(user):
    tools = (await user.client.list_tools()).tools
    served = [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]
    assert served == json.loads(catalogue.FILE.read_bytes())["tools"]


async def test_the_list_of_tools_is_small(user):
    listed = (await user.client.list_tools()).model_dump(mode="json", by_alias=True, exclude_none=True)
    inputs = [{key: tool[key] for key in ("name", "description", "inputSchema")} for tool in listed["tools"]]

    assert len(listed["tools"]) <= 32
    assert len(json.dumps(listed)) <= 80_000
    assert len(json.dumps(inputs)) <= 40_000


@pytest.mark.slow
async def test_describe_has_all_that_the_list_leaves_out(user):
    for name, operation in OPERATIONS.items():
        described = await user.describe(topic=name)

        assert described["description"] == operation.description
        assert described["schema"] == operation.input_schema()
        assert described["reply_schema"] == catalogue.tools()[name]["outputSchema"]


@pytest.mark.slow
async def test_the_types_that_replies_point_to_add_up_to_the_full_schemas(user):
    described = {}
    for tool in (await user.client.list_tools()).tools:
        spelled_out = await interface.spelled_out(user, tool.output_schema, described)
        full = OPERATIONS[tool.name].output_schema()

        assert interface.fields(spelled_out, tool.name) == interface.fields(full, tool.name)
    assert "pass_rate" in described["Summary"]["properties"]


async def test_a_saved_name_comes_before_a_tools(user):
    await user.save_definition(kind="grader", name="correct", spec={"type": "equals"})

    saved = await user.describe(topic="correct")
    tool = await user.describe(topic="correct", kind="operation")

    assert saved["spec"] == {"type": "equals"}
    assert saved["next"] == ["describe(topic='correct', kind='operation')"]
    assert "corrections" in tool["schema"]["properties"]
    assert "Did you mean 'Summary'" in await user.refused("describe", topic="Sumary", kind="reply")
    assert "Did you mean 'get_run'" in await user.refused("describe", topic="getrun", kind="operation")


async def test_a_limit_that_is_not_listed_is_named_in_the_refusal(user):
    assert "maximum" not in catalogue.tools()["start_run"]["inputSchema"]["properties"]["concurrency"]
    assert "4096" in await user.refused("start_run", agent="bot", concurrency=5_000)


async def test_every_tool_is_plain_and_strict(user):
    tools = (await user.client.list_tools()).tools
    assert len(user.client.instructions) < 2_000
    for tool in tools:
        assert 50 < len(tool.description) < 2_000
        for schema in (tool.input_schema, tool.output_schema):
            jsonschema.Draft202012Validator.check_schema(schema)
            assert schema["type"] == "object" and "$ref" not in json.dumps(schema)
        assert 'unknown field "bogus"' in await user.refused(tool.name, bogus=1)
    assert "Did you mean 'get_run'" in await user.refused("getrun")


def arrays_in(node, path):
    """Each schema of an array at any depth, with its path."""
    if isinstance(node, dict):
        kinds = node.get("type")
        if kinds == "array" or (isinstance(kinds, list) and "array" in kinds):
            yield path, node
        for key, child in node.items():
            yield from arrays_in(child, f"{path}.{key}")
    elif isinstance(node, list):
        for index, child in enumerate(node):
            yield from arrays_in(child, f"{path}[{index}]")


async def test_every_array_in_every_schema_has_items(user):
    schemas = {path.name: json.loads(path.read_text()) for path in REPO.glob("schema/*.json")}
    for tool in (await user.client.list_tools()).tools:
        schemas[tool.name] = {"input": tool.input_schema, "output": tool.output_schema}
    topics = (await user.describe())["topics"]
    for group, kind in (("agents", "agent"), ("graders", "grader"), ("other", None)):
        for topic in topics[group]:
            schemas[f"{group}/{topic}"] = (await user.describe(topic=topic, kind=kind))["schema"]

    arrays = dict(arrays_in(schemas, ""))

    assert len(arrays) > 200
    assert [path for path, array in arrays.items() if not isinstance(array.get("items"), dict)] == []


async def test_every_topic_has_an_example_that_fits_its_schema(user):
    topics = (await user.describe())["topics"]
    for group, kind in (("agents", "agent"), ("graders", "grader"), ("other", None)):
        for topic in topics[group]:
            reply = await user.describe(topic=topic, kind=kind)
            jsonschema.validate(reply["example"], reply["schema"])
            assert reply["description"]


def test_listing_tools_imports_nothing_heavy(root):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    command = [sys.executable, "-X", "importtime", "-m", "evalwright", "serve"]
    with (
        (root / "imports").open("w") as log,
        subprocess.Popen(
            command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
        ) as server,
    ):
        for method, params in (("initialize", hello), ("tools/list", {})):
            print(
                json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
                file=server.stdin,
                flush=True,
            )
            reply = json.loads(server.stdout.readline())

    loaded = {line.rpartition("|")[2].strip() for line in (root / "imports").read_text().splitlines()}
    assert reply["result"]["tools"] and "mcp" in loaded
    assert not {"litellm", "scipy", "numpy", "aiohttp", "jinja2", "temporalio", "evalwright.tools"} & loaded
