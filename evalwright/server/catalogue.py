"""The tool catalogue: each tool's name, description and schemas, as clients see them.

It is generated from the operations and kept in catalogue.json, so that listing the tools imports none of the engine.
"""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalwright.core.errors import Refusal, suggest

if TYPE_CHECKING:
    from evalwright.tools.operation import Operation

FILE = Path(__file__).with_name("catalogue.json")
_NOTICE = "Generated from the operations by scripts/generate.py. Do not edit: run `make generate`."


def generate() -> str:
    """The text that catalogue.json should have. `make generate` writes it, and a test checks that it is current."""
    from evalwright.tools import OPERATIONS, TOOLSETS

    content = {
        "$comment": _NOTICE,
        "toolsets": TOOLSETS,
        "tools": [_tool_definition(operation) for operation in OPERATIONS.values()],
    }
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def _tool_definition(operation: "Operation") -> dict[str, Any]:
    from evalwright.tools import OPERATIONS, listing

    return {
        "name": operation.name,
        "description": listing.listed_description(operation),
        "inputSchema": listing.listed_input_schema(operation, OPERATIONS),
        "outputSchema": listing.listed_output_schema(operation),
        "annotations": {
            "title": operation.name.replace("_", " ").capitalize(),
            "readOnlyHint": operation.effect == "read",
            "destructiveHint": False,
            "idempotentHint": operation.idempotent,
            "openWorldHint": operation.effect == "spend",
        },
    }


@functools.cache
def _load() -> dict[str, Any]:
    content: dict[str, Any] = json.loads(FILE.read_bytes())
    return content


def tools() -> dict[str, dict[str, Any]]:
    """Every tool's MCP definition, by name."""
    return {tool["name"]: tool for tool in _load()["tools"]}


def toolsets() -> dict[str, list[str]]:
    """The names of the tools in each toolset."""
    return dict(_load()["toolsets"])


@dataclass(frozen=True)
class OfferedTools:
    """The part of the catalogue that a server offers. With no toolsets named, it offers them all."""

    read_only: bool = False
    toolsets: Sequence[str] = ()

    def tools(self) -> dict[str, dict[str, Any]]:
        """The definitions of the offered tools, by name. Refuses a toolset that does not exist."""
        all_toolsets = toolsets()
        names: set[str] = set()
        for toolset in self.toolsets or all_toolsets:
            if toolset not in all_toolsets:
                raise Refusal(f"there is no toolset {toolset!r}. {suggest(toolset, all_toolsets)}")
            names.update(all_toolsets[toolset])

        offered = {name: tool for name, tool in tools().items() if name in names}
        if self.read_only:
            return {name: tool for name, tool in offered.items() if tool["annotations"]["readOnlyHint"]}
        return offered
