"""The interface of the installed version, as facts about paths, and the text form in which a release keeps them.

A line is a path and its facts: `start_run.concurrency | type integer | default 8`.
In a path, `[]` is an item of a list, `*` is a value of a map, and `<model>` is one kind of object among several.
`#1` is a command's first positional argument.
`fields-of PATH` stands for the same nested lines as those of an earlier path.
"""

import argparse
import contextlib
import gc
import io
import json
import re
import sys
from unittest import mock

from evalwright.__main__ import main

LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_LIMITS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
SEPARATOR = " | "


def write(file, interface):
    lines = []
    first_with = {}
    left_out = set()
    for path, facts in interface.items():
        if path in left_out:
            continue
        nested = _nested(interface, path)
        first = first_with.setdefault(json.dumps(nested), path)
        if first != path and len(nested) > 3:
            facts = facts | {"fields-of": first}
            left_out.update(path + rest for rest in nested)
        stated = [f"{key} {value}".strip() for key, value in facts.items()]
        lines.append(SEPARATOR.join([path, *stated]) + "\n")
    file.write_text("".join(lines), encoding="utf-8")
    assert read(file) == interface


def read(file):
    interface = {}
    for line in file.read_text(encoding="utf-8").splitlines():
        path, *stated = line.split(SEPARATOR)
        parts = [fact.partition(" ") for fact in stated]
        interface[path] = {key: value for key, _, value in parts}
        if first := interface[path].pop("fields-of", None):
            interface |= {path + rest: facts for rest, facts in _nested(interface, first).items()}
    return interface


def _nested(interface, owner):
    """The facts about all that is inside `owner`, by the rest of the path."""
    starts = (f"{owner}.", f"{owner}[", f"{owner}<")
    return {path.removeprefix(owner): facts for path, facts in interface.items() if path.startswith(starts)}


async def arguments(user):
    found = {}
    for tool in (await user.client.list_tools()).tools:
        found |= fields(tool.input_schema, tool.name)
        if tool.annotations.read_only_hint:
            found[tool.name]["read-only"] = ""
    return found


async def replies(user):
    found = {}
    described = {}
    for tool in (await user.client.list_tools()).tools:
        found |= fields(await spelled_out(user, tool.output_schema, described), tool.name)
    return found


async def spelled_out(user, node, described):
    """A reply's schema, with each type that it leaves to `describe` fetched from there. `described` is a cache."""
    if isinstance(node, list):
        return [await spelled_out(user, item, described) for item in node]
    if not isinstance(node, dict):
        return node
    if pointer := re.search(r"See describe\(topic='(\w+)'\)\.$", str(node.get("description"))):
        name = pointer[1]
        if name not in described:
            schema = (await user.describe(topic=name))["schema"]
            described[name] = await spelled_out(user, schema, described)
        return node | described[name]
    return {key: await spelled_out(user, child, described) for key, child in node.items()}


async def specs(user):
    """The schemas that `describe` gives, which tools take as plain objects."""
    found = {}
    for group, topics in (await user.describe())["topics"].items():
        kind = {"agents": {"kind": "agent"}, "graders": {"kind": "grader"}}.get(group, {})
        for topic in topics:
            if topic != "config":
                described = await user.describe(topic=topic, **kind)
                found |= fields(described["schema"], f"{topic}({group})")
    return found


async def resources_and_prompts(user):
    found = {}
    for template in (await user.client.list_resource_templates()).resource_templates:
        found[f"resource {template.uri_template}"] = {"name": template.name, "mime": template.mime_type}
    for prompt in (await user.client.list_prompts()).prompts:
        found[f"prompt {prompt.name}"] = {}
        for argument in prompt.arguments or ():
            found[f"prompt {prompt.name}.{argument.name}"] = {"required": ""} if argument.required else {}
    return found


def config():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        _run_command("config", "--schema")
    return fields(json.loads(printed.getvalue()), "config")


def commands():
    top = _parser()
    found = _flags(top, "evalwright")
    for name in _commands_of(top):
        # A command gets its flags only when it is the one in use.
        found |= _flags(_commands_of(_parser(name))[name], name)
    return found


def fields(schema, name):
    """The facts about a JSON Schema and all that is nested in it."""
    found = {}

    def visit(node, path):
        facts = found.setdefault(path, {})
        for choice in _choices(node, schema):
            _note(facts, choice)
            owner = path + _kind_of(choice)
            found.setdefault(owner, {})
            for field, child in choice.get("properties", {}).items():
                visit(child, f"{owner}.{field}")
                if field in choice.get("required", ()):
                    found[f"{owner}.{field}"]["required"] = ""
            for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
                if isinstance(choice.get(key), dict):
                    visit(choice[key], owner + suffix)

    visit(schema, name)
    return found


def _choices(node, root):
    """The alternatives that a schema allows, with references followed."""
    if "$ref" in node:
        return _choices(root["$defs"][node["$ref"].rpartition("/")[2]], root)
    # A reply's schema spells a large part out once, and later says "As summary."
    if repeated := re.fullmatch(r"As ([\w.]+)\.", node.get("description", "")):
        return _choices(_field_at(root, repeated[1]), root)
    if "anyOf" not in node:
        return [node]
    shared = {key: value for key, value in node.items() if key != "anyOf"}
    return [choice for option in node["anyOf"] for choice in _choices(shared | option, root)]


def _field_at(node, path):
    for name in path.split("."):
        node = node["properties"][name]
        while "items" in node:
            node = node["items"]
    return node


def _kind_of(node):
    for key in ("kind", "type"):
        if kind := node.get("properties", {}).get(key, {}).get("const"):
            return f"<{kind}>"
    return ""


def _note(facts, node):
    if "type" in node:
        _add_words(facts, "type", [node["type"]])
    if "enum" in node or "const" in node:
        _add_words(facts, "values", node.get("enum") or [node["const"]])
    for key in ("default", *LOWER_LIMITS, *UPPER_LIMITS):
        if key in node:
            facts[key] = json.dumps(node[key])
    _note_stated_default(facts, node.get("description"))


def _add_words(facts, key, words):
    merged = {*facts.get(key, "").split(), *map(str, words)}
    facts[key] = " ".join(sorted(merged))


def _note_stated_default(facts, text):
    """Some numeric defaults are applied late, and only the help says what they are."""
    stated = re.search(r"Default:? (\d+([.:]\d+)*)", text or "")
    if stated and "default" not in facts:
        facts["default"] = stated[1]


def _run_command(*words):
    """Runs `evalwright WORDS` in this process, and undoes its settings of the garbage collector."""
    threshold = gc.get_threshold()
    try:
        with mock.patch.object(sys, "argv", ["evalwright", *words]), contextlib.suppress(SystemExit):
            main()
    finally:
        gc.unfreeze()
        gc.set_threshold(*threshold)


def _parser(*words):
    """The parser that the command builds for these words. It is stopped before it parses them."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse:
        _run_command(*words)
    return parse.call_args.args[0]


def _commands_of(parser):
    [commands] = [action for action in parser._actions if action.nargs == argparse.PARSER]
    return commands.choices


def _flags(parser, command):
    found = {command: {}}
    position = 0
    for action in parser._actions:
        if action.nargs == argparse.PARSER or action.dest == "help":
            continue
        facts = _flag_facts(action)
        for flag in action.option_strings:
            found[f"{command}.{flag}"] = facts
        if not action.option_strings:
            position += 1
            found[f"{command}.#{position}"] = {"name": action.metavar or action.dest.upper()} | facts
    return found


def _flag_facts(action):
    facts = {"takes": str(1 if action.nargs is None else action.nargs)}
    if action.type in (int, float):
        facts["type"] = "integer" if action.type is int else "number"
    if action.choices:
        _add_words(facts, "values", action.choices)
    elif str(action.metavar).startswith("{"):
        _add_words(facts, "values", action.metavar.strip("{}").split(","))
    if action.default not in (None, argparse.SUPPRESS):
        facts["default"] = json.dumps(action.default)
    _note_stated_default(facts, action.help)
    if isinstance(action, argparse._AppendAction):
        facts["repeats"] = ""
    if action.required and action.nargs not in ("*", "?"):
        facts["required"] = ""
    return facts
