"""A self-contained HTML page: our own style and scripts inline, and a policy that lets nothing else load or run."""

import base64
import hashlib
import html
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any

from evalwright.core.jsontext import dumps

START = re.compile(
    rb'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
    rb'<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; script-src \'sha256-'
)
"""How the pages of every release begin."""
_SHARED = ("styles", "components", "transcript", "results")
"""The folders of web/static that every page has."""
_MARKDOWN_LIBRARY = ("vendor/markdown-it.LICENSE.js", "vendor/markdown-it.min.js")


def _files(name: str) -> list[Traversable]:
    """The file of web/static with this name, or the files of that folder in alphabetical order."""
    entry = resources.files("evalwright").joinpath("web", "static", *name.split("/"))
    return sorted(entry.iterdir(), key=lambda file: file.name) if entry.is_dir() else [entry]


def _joined(names: Sequence[str], suffix: str) -> str:
    files = [file for name in names for file in _files(name) if file.name.endswith(suffix)]
    return "\n".join(file.read_text("utf-8") for file in files)


def _policy_hash(text: str) -> str:
    """How a Content-Security-Policy allows one inline script or style."""
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def page(title: str, *scripts: str, data: Mapping[str, Any] | None = None) -> str:
    """The HTML of a page with the shared scripts and styles, and then these files or folders of web/static.

    With `data`, it is a file that can reach nothing. Without, it can ask the server that it came from.
    """
    style = _joined([*_SHARED, *scripts], ".css")
    script = '"use strict";\n' + _joined([*_MARKDOWN_LIBRARY, *_SHARED, *scripts], ".js")
    connect_source = "'self'" if data is None else "'none'"
    policy = (
        f"default-src 'none'; script-src {_policy_hash(script)}; style-src {_policy_hash(style)}; img-src data:; "
        f"media-src data:; connect-src {connect_source}; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    # With no "<" in it, no text can end its element.
    texts = {name: dumps(value).replace("<", "\\u003c") for name, value in (data or {}).items()}
    blocks = "".join(f'<script type="application/json" id="{name}">{text}</script>\n' for name, text in texts.items())
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="referrer" content="no-referrer">
<title>{html.escape(title)}</title><link rel="icon" href="data:,">
<style>{style}</style></head>
<body><noscript>This page needs JavaScript.</noscript>
{blocks}<script>{script}</script></body></html>
"""
