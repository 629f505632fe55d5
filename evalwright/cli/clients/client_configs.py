"""Adds our server to a client's config file, in JSON or TOML.

Text is only ever inserted, so the user's comments, line ends and layout stay as they are.
"""

import json
import re
import tomllib
from typing import Any

NAME = "evalwright"
_MAX_ITEMS_ON_A_LINE = 8
_STRING = r'"(?:[^"\\]|\\.)*"'
# These two also match strings, as group 1, so that nothing inside a string is taken for a comment or a comma.
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*(?s:.*?)\*/")
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_STRING_OR_BRACKET = re.compile(rf"{_STRING}|[{{}}\[\]]")
_INDENTED_KEY = re.compile(r'^([ \t]+)"', re.MULTILINE)


def add_to_json(text: str, entry: dict[str, Any], *, comments: bool) -> tuple[str, dict[str, Any] | None]:
    """Adds the entry to `mcpServers`, unless the file has one of that name.

    Returns the new text, and the entry that was there already. `comments` allows comments and trailing commas. Raises
    ValueError for a file that cannot take the entry.
    """
    if not text.strip():
        text = "{}\n"
    strict_json = _blank_comments(text) if comments else text
    document = json.loads(strict_json)
    existing = _existing_entry(document, "mcpServers")
    if existing is not None:
        return text, existing

    indent = _indent_of(strict_json)
    if "mcpServers" in document:
        position = _servers_start(strict_json)
        margin = indent
        member = {NAME: entry}
    else:
        position = strict_json.index("{") + 1
        margin = ""
        member = {"mcpServers": {NAME: entry}}

    lines_inside_braces = json.dumps(member, indent=indent).splitlines()[1:-1]
    added = "".join(f"\n{margin}{line}" for line in lines_inside_braces)
    is_only_member = strict_json[position:].lstrip().startswith("}")
    added += f"\n{margin}" if is_only_member else ","
    return text[:position] + _match_line_ends(added, text) + text[position:], None


def add_to_toml(text: str, entry: dict[str, Any]) -> tuple[str, dict[str, Any] | None]:
    """Adds the entry to `mcp_servers`, as a table at the end of the file.

    It returns and raises as `add_to_json` does.
    """
    import tomlkit

    existing = _existing_entry(tomllib.loads(text), "mcp_servers")
    if existing is not None:
        return text, existing

    # The table is appended as text. Adding it to a parsed document would let tomlkit reorder the user's tables, and
    # put it above top-level keys that follow a dotted `mcp_servers.NAME.KEY`, which would move them into it.
    table = tomlkit.dumps({"mcp_servers": {NAME: {key: _toml_value(value) for key, value in entry.items()}}})
    if text:
        blank_line = "\n" if text.endswith("\n") else "\n\n"
        table = blank_line + table
    text += _match_line_ends(table, text)
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise ValueError("mcp_servers is an inline table; write its servers as [mcp_servers.NAME] tables") from None
    return text, None


def _toml_value(value: Any) -> Any:
    """The value, with one item on each line if it is a long list."""
    import tomlkit

    if isinstance(value, list) and len(value) > _MAX_ITEMS_ON_A_LINE:
        array = tomlkit.array()
        array.extend(value)
        return array.multiline(True)
    return value


def _existing_entry(document: Any, key: str) -> dict[str, Any] | None:
    servers = document.get(key, {}) if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise ValueError(f"it should be an object whose {key} maps names to servers")
    if NAME in servers and not isinstance(servers[NAME], dict):
        raise ValueError(f"{key}.{NAME} should be an object")
    return servers.get(NAME)


def _blank_comments(text: str) -> str:
    """The text with spaces in place of comments and trailing commas, so that positions stay the same."""

    def blank_unless_string(match: re.Match[str]) -> str:
        return match[1] or re.sub(r"\S", " ", match[0])

    text = _COMMENT.sub(blank_unless_string, text)
    return _TRAILING_COMMA.sub(blank_unless_string, text)


def _indent_of(strict_json: str) -> str:
    match = _INDENTED_KEY.search(strict_json)
    return match[1] if match else "  "


def _servers_start(strict_json: str) -> int:
    """The position just inside the top-level mcpServers. If the key is repeated, the last one counts."""
    depth = 0
    last_string = ""
    position = 0
    for match in _STRING_OR_BRACKET.finditer(strict_json):
        token = match[0]
        if token.startswith('"'):
            last_string = token
            continue
        if token == "{" and depth == 1 and json.loads(last_string) == "mcpServers":
            position = match.end()
        depth += 1 if token in "{[" else -1
    return position


def _match_line_ends(added: str, original: str) -> str:
    return added.replace("\n", "\r\n") if "\r\n" in original else added
