"""Rewrites the committed files that are derived from the code. Run it with `make generate`."""

import json
from pathlib import Path

from evalwright.api import stubs
from evalwright.cli.docs.command_reference import commands_page
from evalwright.cli.docs.field_reference import fields_page
from evalwright.cli.docs.reference import reference_page
from evalwright.server import catalogue
from evalwright.tools.library.config_schema import published_schema

REPO = Path(__file__).resolve().parent.parent


def generated_files() -> dict[str, str]:
    """The text that each file should have, by its path. A new one also needs a line in .gitattributes."""
    return {
        "evalwright/server/catalogue.json": catalogue.generate(),
        "evalwright/api/methods.pyi": stubs.methods_stub(),
        "evalwright/api/replies.py": stubs.replies_module(),
        "docs/reference/tools.md": reference_page(),
        "docs/reference/commands.md": commands_page(),
        "docs/reference/fields.md": fields_page(),
        "schema/evalwright.schema.json": json.dumps(published_schema(), indent=1) + "\n",
    }


def main() -> None:
    for name, text in generated_files().items():
        (REPO / name).write_text(text, encoding="utf-8")
        print(f"Wrote {name}")


if __name__ == "__main__":
    main()
