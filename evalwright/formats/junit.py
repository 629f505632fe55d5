"""JUnit XML, written a case at a time."""

import re
from collections.abc import Mapping
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from evalwright.core.scores import Outcome
from evalwright.core.text import clip

HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n'
START = re.compile(
    re.escape(HEAD.encode())
    + rb'<testsuites name=[^>]+>\n<testsuite name=[^>]+ tests="\d+" failures="\d+" errors="\d+" skipped="\d+">\n'
)
"""How the files of every release begin."""
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ELEMENTS = {"failed": "failure", "errored": "error", "ungraded": "skipped", "pending": "skipped"}
_DETAIL_CHARS = 4_000


def opening(tag: str, **attributes: Any) -> str:
    """An opening tag, without the attributes that are None."""
    pairs = (f" {key}={quoteattr(_legal(str(value)))}" for key, value in attributes.items() if value is not None)
    return f"<{tag}{''.join(pairs)}>"


def properties(values: Mapping[str, str]) -> str:
    """The properties element that opens a test suite, or nothing if there are none."""
    inner = "".join(f"{opening('property', name=name, value=value)}</property>" for name, value in values.items())
    return inner and f"<properties>{inner}</properties>\n"


def case(name: str, group: str, outcome: Outcome, reason: str, detail: str = "", seconds: float | None = None) -> str:
    """The testcase element of one trial."""
    inner = ""
    if tag := _ELEMENTS.get(outcome):
        body = escape(_legal(clip(detail, _DETAIL_CHARS)))
        inner = f"{opening(tag, message=clip(reason or outcome, 500))}{body}</{tag}>"
    time = None if seconds is None else f"{seconds:.3f}"
    return f"{opening('testcase', name=name, classname=group, time=time)}{inner}</testcase>\n"


def _legal(text: str) -> str:
    """Text without the characters that XML cannot hold, even escaped."""
    return _ILLEGAL.sub("\ufffd", text)
