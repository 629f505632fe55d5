"""Telling a report of ours from a file that may be the user's data."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from evalwright.core.archived import FAMILY
from evalwright.formats import junit
from evalwright.tools.files import html_page

_STARTS = {
    "html": html_page.START,
    "junit": junit.START,
    "markdown": re.compile(rb"## (Evalwright: )?`.*`\n\n"),
    "csv": re.compile(codecs.BOM_UTF8 + rb'"trial_id","test","variant","repetition","outcome",'),
    "jsonl": re.compile(re.escape(f'{{"format":"{FAMILY}'.encode())),
}
"""How the reports of every release begin."""
_START_BYTES = 4096


def is_own_report(path: Path, format_: str) -> bool:
    """Whether a file is a run's report in this format."""
    if not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        return _STARTS[format_].match(file.read(_START_BYTES)) is not None
    return False
