"""Secrets in the files of a Harbor job: masking those that Harbor leaves, and warning of what it takes for one."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from evalwright.core.errors import some
from evalwright.core.notices import warn
from evalwright.formats.harbor.trajectory import MAX_FILE_BYTES
from evalwright.host.secrets import Masker

# Harbor redacts the value of a variable with such a name, unless it is one of the flags.
_REDACTED_NAME = re.compile(r"KEY|SECRET|TOKEN(?!S)|PASSWORD|CREDENTIAL|AUTH", re.IGNORECASE)
_FLAGS = ("true", "false", "yes", "no", "1", "0")
_MIN_UNIQUE_CHARS = 8
"""A shorter value is likely to occur in other text too."""


def warn_of_redaction(variables: Mapping[str, str]) -> None:
    """Warn of the short values that Harbor will replace wherever they occur in a trial's files."""
    names = [
        name
        for name, value in variables.items()
        if _REDACTED_NAME.search(name) and 0 < len(value) < _MIN_UNIQUE_CHARS and value.lower() not in _FLAGS
    ]
    if names:
        warn(
            "harbor_redacts",
            f"Harbor takes the value of {some(names)} for a secret, and writes [REDACTED] wherever it occurs. "
            "A value so short can change transcripts or make results unreadable. Use a longer one.",
        )


def mask_files(folder: Path, masker: Masker) -> None:
    """Mask the secrets in a folder's text files. Agents write there, so no link is followed."""
    for parent, _, names in os.walk(folder):
        for name in names:
            # A file that a container wrote may belong to another user.
            with contextlib.suppress(OSError):
                _mask_file(Path(parent, name), masker)


def _mask_file(file: Path, masker: Masker) -> None:
    if file.is_symlink() or not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
        return
    content = file.read_bytes()
    is_binary = b"\0" in content
    if is_binary:
        return
    text = content.decode(errors="surrogateescape")
    masked = masker.text(text)
    if masked != text:
        file.write_bytes(masked.encode(errors="surrogateescape"))
