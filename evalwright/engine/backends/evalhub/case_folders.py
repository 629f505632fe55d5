"""Using a `cases` export in S3 as a job's test data, so that the job itself need not hold the tests and their files.

Both sides know the export's contents by their hashes alone. So the job gets exactly what the run froze: whatever the
export lacks, or has in another version, is sent in the job.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import digest_bytes, dumps
from evalwright.formats.datasets.case_folders import FILES_FOLDER, TEST_FILE
from evalwright.host.outputs import MANIFEST

# An export adds the name, and writes saved graders out in full.
_CHANGED_BY_EXPORT = ("name", "graders")


def split_test(spec: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """The part of a stored test that an export has unchanged, as JSON, and its other fields."""
    shared = {key: spec[key] for key in sorted(spec) if key not in _CHANGED_BY_EXPORT}
    others = {key: spec[key] for key in _CHANGED_BY_EXPORT if key in spec}
    return dumps(shared).encode(), others


def contents_of(folder: Path) -> Iterator[tuple[str, bytes]]:
    """The hash and the content of each test and each file in an export."""
    if not (folder / MANIFEST).is_file():
        raise Refusal(f'it has no {MANIFEST}. Write it with export(format="cases").')
    for test_file in folder.glob(f"*/{TEST_FILE}"):
        shared, _ = split_test(_read_test(test_file))
        yield digest_bytes(shared), shared
        for file in (test_file.parent / FILES_FOLDER).rglob("*"):
            if file.is_file() and not file.is_symlink():
                content = file.read_bytes()
                yield digest_bytes(content), content


def _read_test(file: Path) -> dict[str, Any]:
    try:
        test = json.loads(file.read_bytes())
    except ValueError:
        test = None
    if not isinstance(test, dict):
        raise Refusal(f"{file.parent.name}/{TEST_FILE} is damaged. Export the suite again.")
    return test
