"""Finding the calls, commands and specs that a Markdown page shows, and checking them with the real parsers."""

import argparse
import ast
import contextlib
import difflib
import functools
import io
import json
import re
import shlex
import textwrap
from dataclasses import dataclass

from pydantic import ValidationError

from evalwright.agents import parse_agent
from evalwright.agents.simulated_user import SimulatedUser
from evalwright.agents.tool_use.tool_specs import CannedResult, parse_tool
from evalwright.cli import flags, main
from evalwright.core.cases import SuiteSpec, TestSpec
from evalwright.core.corrections import GroupSpec
from evalwright.core.errors import Refusal
from evalwright.core.files.workspaces import WorkspaceSpec
from evalwright.core.release.policies import PolicySpec
from evalwright.formats.readers import yaml_file
from evalwright.graders import parse_entry
from evalwright.tools import OPERATIONS
from evalwright.tools.library.config_schema import Config

# A block whose opening has a further word, such as "yaml with-plugin", is left to a test of its own.
FENCE = re.compile(r"^ *```([\w -]*)\n(.*?)^ *```$", re.M | re.S)
SPAN = re.compile(r"`([^`]+)`")
CALL = re.compile(r"(?<![\w./-])([a-z][a-z_]*)\(")
COMMAND = re.compile(r"(?:^|[|;&(]|\s--\s|^\$)\s*(?:[A-Z_]+=\S*\s+)*(?:[\w./]*/)?evalwright +(?=\S)")
PLACEHOLDER = re.compile(r"[A-Z][A-Z_]*|\.\.\.|…|\$\w+|@[\w./-]+")
CONSTANTS = {"true": True, "false": False, "null": None}


class Placeholder(str):
    """A placeholder: it stands for any value."""


@dataclass(frozen=True)
class Snippet:
    kind: str
    line: int
    text: str
    whole: bool
    """Prose in the manual may mention a call without its required arguments. Code blocks and skills may not."""

    def fault(self):
        try:
            {"call": _check_written_call, "command": _check_command, "spec": _check_block}[self.kind](self)
        except (ValueError, SyntaxError) as error:
            return f"{self.line}: {self.text[:100]!r}: {error}"
        return None


def find(page, *, skill=False):
    def line_of(match):
        return page.count("\n", 0, match.start()) + 1

    for block in FENCE.finditer(page):
        language, text = block[1], textwrap.dedent(block[2])
        if language in ("json", "jsonl", "yaml"):
            parts = _values(text) if language != "yaml" else re.split(r"^# (?:agent|test)\n", text, flags=re.M)
            yield from (Snippet("spec", line_of(block), part, True) for part in parts if _is_spec(part))
        if language in ("", "python"):
            yield from _calls(text, line_of(block), whole=True, only_tools=skill and not language)
        if language in ("", "sh", "bash", "console", "yaml"):
            yield from commands(text, line_of(block), whole=True)
    prose = FENCE.sub(lambda block: re.sub(r"[^\n]", " ", block[0]), page)
    for span in SPAN.finditer(prose):
        text = " ".join(span[1].split())
        yield from _calls(text, line_of(span), whole=skill, only_tools=skill)
        yield from commands(text, line_of(span), whole=False)
        if re.match(r'\{"?(kind|type|use)"?: ', text) and "..." not in text:
            yield Snippet("spec", line_of(span), text, True)
    # The reference quotes the tools' descriptions, whose calls are not marked as code.
    for number, text in enumerate(SPAN.sub(lambda span: re.sub(r"[^\n]", " ", span[0]), prose).splitlines(), 1):
        yield from _calls(text, number, whole=False, only_tools=False)


# Calls


def _calls(text, line, *, whole, only_tools):
    end = 0
    for match in CALL.finditer(text):
        if match.start() >= end and (only_tools or difflib.get_close_matches(match[1], OPERATIONS, cutoff=0.8)):
            closings = (match.start() + found.end() for found in re.finditer(r"\)", text[match.start() :]))
            end = next((at for at in closings if _parses(text[match.start() : at])), len(text))
            yield Snippet("call", line, text[match.start() : end], whole)


def _parses(text):
    with contextlib.suppress(SyntaxError):
        return bool(ast.parse(text, mode="eval"))
    return False


def _check_written_call(written):
    call = ast.parse(written.text, mode="eval").body
    arguments = {keyword.arg: _value(keyword.value) for keyword in call.keywords}
    whole = written.whole
    for node in call.args:
        if isinstance(node, ast.Constant) and node.value is ...:
            whole = False
        elif isinstance(node, ast.Name) and not written.whole:
            arguments[node.id] = Placeholder("...")
        else:
            raise Refusal("arguments go by name")
    check_call(call.func.id, arguments, whole=whole)


def _value(node):
    match node:
        case ast.Name(id=name) if name in CONSTANTS:
            return CONSTANTS[name]
        case ast.Name(id=name) if PLACEHOLDER.fullmatch(name):
            return Placeholder(name)
        case ast.Constant(value=value) if value is ...:
            return Placeholder("...")
        case ast.List(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
    return ast.literal_eval(node)


@functools.cache
def _properties(tool):
    return OPERATIONS[tool].input_schema()["properties"]


def check_call(tool, arguments, *, whole=True):
    if tool not in OPERATIONS:
        raise Refusal(f"there is no tool {tool}")
    # A number in place of a blank lets the rules that span several arguments run.
    numeric = {name for name, schema in _properties(tool).items() if schema.get("type") in ("integer", "number")}
    arguments = {
        name: 1 if isinstance(value, Placeholder) and name in numeric else value for name, value in arguments.items()
    }
    try:
        OPERATIONS[tool].arguments.model_validate(arguments)
    except ValidationError as error:
        for detail in error.errors():
            lacks = detail["type"] == "missing" or not (detail["loc"] or "unknown field" in detail["msg"])
            if not isinstance(detail["input"], Placeholder) and (whole or not lacks or len(detail["loc"]) > 1):
                raise Refusal(f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}") from None
    inner = {"graders": parse_entry, "tests": _check_test, "policy": PolicySpec.parse}
    inner["spec"] = DEFINITIONS.get("agent" if tool == "save_agent" else arguments.get("kind"))
    for name, check in inner.items():
        _each(arguments.get(name), check)
    if isinstance(arguments.get("gate"), dict):
        check_call("check_gate", arguments["gate"])


def _each(value, check):
    """Text is a name or a blank; only what is spelled out can be checked."""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            check(item)


# Command lines


def commands(script, line=1, *, whole=True):
    lines = script.replace("\\\n", " ").splitlines()
    for number, text in enumerate(lines):
        for match in () if text.lstrip().startswith("#") else COMMAND.finditer(text):
            # A quoted argument may go on over the next lines.
            spans = ("\n".join(lines[number:end])[match.end() :] for end in range(number + 1, len(lines) + 1))
            yield Snippet("command", line, next(filter(_is_closed, spans), text[match.end() :]), whole)


def _is_closed(text):
    with contextlib.suppress(ValueError):
        return bool(list(_words(text)))
    return False


def _words(text):
    for optional in (r"\$\{\w+:\+([^}]*)\}", r"\[(--[^\]]*)\]"):
        text = re.sub(optional, r"\1", text)
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for word in lexer:
        if word and set(word) <= set(lexer.punctuation_chars):
            return
        yield word


@functools.cache
def _parser(command):
    parser = main._parser([command])
    [choices] = [action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    for action in choices[command]._actions if command in choices else ():
        if action.nargs != 0:
            action.type = functools.partial(_blank_or, action.type or str)
    return parser


def _blank_or(convert, word):
    return Placeholder(word) if PLACEHOLDER.fullmatch(word) else convert(word)


def _check_command(written):
    words = list(_words(written.text))
    if PLACEHOLDER.fullmatch(words[0]):
        return
    command = next((word for word in words if word.replace("-", "_") in OPERATIONS), words[0])
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(io.StringIO()):
        try:
            parsed = _parser(words[0] if words[0][0] != "-" else command).parse_args(words)
        except SystemExit as stop:
            if stop.code:
                raise Refusal(said.getvalue().splitlines()[-1]) from None
            return
    if operation := OPERATIONS.get(parsed.command.replace("-", "_")):
        check_call(operation.name, flags.read_arguments(parsed, operation), whole=written.whole)


# Specs


def _values(text):
    """A block may hold several JSON values."""
    while text := text.strip():
        try:
            end = json.JSONDecoder().raw_decode(text)[1]
        except ValueError:
            end = len(text)
        yield text[:end]
        text = text[end:]


def _load(text):
    return yaml_file.load(text.replace("!replace", ""))


def _is_spec(text):
    try:
        return _checker(_load(text)) is not None
    except Refusal:
        return True


def _checker(value):
    """By its telling keys, so that a wrong field beside them does not hide it."""
    keys = value.keys() if isinstance(value, dict) else set()
    if keys & {"run_id", "verdict", "summary"}:
        return None
    signs = (
        ({"kind"}, parse_agent),
        ({"type", "use"}, parse_entry),
        ({"input", "messages", "user", "workspace"} if "name" in keys else set(), _check_test),
        ({"agent", "matrix"}, functools.partial(check_call, "start_run")),
        ({"corrections"}, functools.partial(check_call, "correct")),
        (PolicySpec.model_fields.keys() - {"description", "graders"}, PolicySpec.parse),
        (Config.model_fields.keys(), _check_config),
        ({"folder", "database", "verify"}, WorkspaceSpec.parse),
    )
    return next((check for telling, check in signs if keys & telling), None)


def _check_block(written):
    value = _load(written.text)
    _checker(value)(value)


def _check_test(spec):
    test = TestSpec.parse(spec)
    _each(test.graders, parse_entry)
    _each(test.workspace, WorkspaceSpec.parse)
    _each(test.user, SimulatedUser.parse)
    _each(test.tool_results, CannedResult.parse)


DEFINITIONS = {
    "agent": parse_agent,
    "grader": parse_entry,
    "tool": lambda spec: parse_tool(spec if "mcp" in spec else {"name": "saved"} | spec),
    "group": GroupSpec.parse,
    "policy": PolicySpec.parse,
    "suite": SuiteSpec.parse,
}


def _check_config(document):
    config = Config.parse({key: value for key, value in document.items() if not key.startswith("x-")})
    sections = {"agents": "agent", "graders": "grader", "tools": "tool", "groups": "group", "gates": "policy"}
    for section, kind in sections.items():
        for item in getattr(config, section):
            if "name" not in item:
                raise Refusal(f"each of {section} needs a name")
            # An item that extends another may give only what differs.
            if not (config.extends and kind in ("agent", "grader") and not item.keys() & {"kind", "type"}):
                DEFINITIONS[kind]({key: value for key, value in item.items() if key != "name"})
    _each(document.get("tests"), _check_test)
    for suite in config.suites:
        _each(suite.tests, _check_test)
        _each(suite.imports, functools.partial(check_call, "import_tests"))
    for matrix in config.matrices:
        check_call("start_run", {key: value for key, value in matrix.items() if key != "gates"})
