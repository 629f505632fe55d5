"""Fetches the public data sets that some tests read, with their licences. See docs/methods/data-sets.md.

public_data.toml names each file by its git blob hash. So the file is found wherever its repository keeps it, and it is
byte for byte the one that the documented figures were measured on.
"""

import argparse
import hashlib
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

MANIFEST = Path(__file__).with_name("public_data.toml")
_DOWNLOAD_TIMEOUT_S = 120


class FetchError(Exception):
    """A repository or a file could not be fetched."""


@dataclass(frozen=True)
class DataSet:
    """The files that come from one repository."""

    repository: str
    files: dict[str, str]
    """The blob hash of each file, by the name that the tests know it by."""
    downloads: dict[str, str] = field(default_factory=dict)
    """The address of each file that is in Git LFS, where the repository itself has only a pointer."""


def read_manifest(path: Path) -> dict[str, DataSet]:
    return {name: DataSet(**entry) for name, entry in tomllib.loads(path.read_text()).items()}


def blob_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def _git(*arguments: str) -> bytes:
    result = subprocess.run(["git", *arguments], capture_output=True, check=False)
    if result.returncode:
        raise FetchError(result.stderr.decode(errors="replace").strip())
    return result.stdout


def _read(data_set: DataSet, name: str, clone: str) -> bytes:
    if address := data_set.downloads.get(name):
        with urllib.request.urlopen(address, timeout=_DOWNLOAD_TIMEOUT_S) as response:
            content: bytes = response.read()
    else:
        content = _git("--git-dir", clone, "cat-file", "blob", data_set.files[name])
    if blob_hash(content) != data_set.files[name]:
        raise FetchError("its content is not what the manifest names")
    return content


def _is_present(path: Path, expected_hash: str) -> bool:
    return path.is_file() and blob_hash(path.read_bytes()) == expected_hash


def fetch(data_set: DataSet, folder: Path) -> list[str]:
    """Write the files that the folder lacks, and return a message for each failure."""
    missing = [name for name, expected in data_set.files.items() if not _is_present(folder / name, expected)]
    if not missing:
        return []
    failures = []
    with tempfile.TemporaryDirectory() as clone:
        try:
            # A clone without contents is small. Git then downloads each blob that is asked for.
            _git("clone", "--quiet", "--bare", "--depth=1", "--filter=blob:none", data_set.repository, clone)
        except (FetchError, OSError) as error:
            return [f"cannot clone {data_set.repository}: {error}"]
        for name in missing:
            try:
                content = _read(data_set, name, clone)
            except (FetchError, OSError) as error:
                failures.append(f"cannot fetch {name}: {error}")
                continue
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description="Fetch the public data sets that some tests read.")
    parser.add_argument("folder", type=Path, help="where to put them; give it to the tests as EVALWRIGHT_PUBLIC_DATA")
    parser.add_argument("names", nargs="*", help="the data sets to fetch (default: all)")
    parser.add_argument("--manifest", type=Path, default=MANIFEST, help="another list of sources, such as mirrors")
    options = parser.parse_args()
    data_sets = read_manifest(options.manifest)
    if unknown := [name for name in options.names if name not in data_sets]:
        parser.error(f"no data set is named {', '.join(unknown)}; choose from {', '.join(data_sets)}")

    has_failed = False
    for name in options.names or data_sets:
        failures = fetch(data_sets[name], options.folder / name)
        print(f"{name}: {'incomplete' if failures else 'complete'}", flush=True)
        for failure in failures:
            print(f"  {failure}", file=sys.stderr)
            has_failed = True
    return 1 if has_failed else 0


if __name__ == "__main__":
    sys.exit(main())
