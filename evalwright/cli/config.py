"""`evalwright config`: checks evalwright.yaml, and prints it merged with the files that it extends."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from evalwright.cli.exit_codes import BAD_INPUT, FINE
from evalwright.cli.operations import in_lab
from evalwright.core.errors import Refusal, innermost
from evalwright.formats import config_files
from evalwright.host.project import Project
from evalwright.tools.library.config_schema import published_schema
from evalwright.tools.library.load_config import load_config
from evalwright.tools.library.plugin_topics import plugin_problems

# The document is printed even if it does not parse, so `holdout` is read here as pydantic would read it.
_FALSE_WORDS = ("0", "false", "no", "off", "n", "f")


async def show_config(project: Project, parsed: argparse.Namespace) -> int:
    if parsed.schema:
        _show_schema(as_yaml="yaml" in parsed)
        return FINE
    merged = config_files.read(project, parsed.path)
    refusal = await _find_mistake(project, parsed.path)
    if refusal:
        print(f"evalwright: {refusal}", file=sys.stderr)
    document = _without_held_out(merged.document)
    if "json" in parsed:
        sources = [{"section": key[0], "name": key[1], "files": files} for key, files in merged.origins.items()]
        print(json.dumps({"config": document, "sources": sources}, indent=2))
    else:
        print(config_files.dump(document, merged.origins), end="")
    return BAD_INPUT if refusal else FINE


def _show_schema(*, as_yaml: bool) -> None:
    for problem in plugin_problems():
        print(f"evalwright: {problem}", file=sys.stderr)
    schema = published_schema(with_plugins=True)
    if as_yaml:
        print(config_files.portable_yaml(schema), end="")
    else:
        print(json.dumps(schema, indent=1))


async def _find_mistake(project: Project, path: str) -> Refusal | None:
    """Load the file into a store that is thrown away, which finds every mistake that loading it for real would."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Project.at(project.root, Path(folder, "check.db"))
        try:
            await in_lab(scratch, lambda call: load_config.invoke(call, {"path": path, "dry_run": True}))
        except Exception as error:
            cause = innermost(error)
            if not isinstance(cause, Refusal):
                raise
            return cause
    return None


def _without_held_out(value: Any) -> Any:
    """A part of the document, with a placeholder for each held-out test."""
    if isinstance(value, list):
        return [{"holdout": True} if _is_held_out(item) else _without_held_out(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_held_out(item) for key, item in value.items()}
    return value


def _is_held_out(item: Any) -> bool:
    # An item with a path is an import, whose `holdout` is a share of its tests.
    if not isinstance(item, dict) or "path" in item:
        return False
    return str(item.get("holdout", 0)).lower() not in _FALSE_WORDS
