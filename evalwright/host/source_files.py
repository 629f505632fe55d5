"""Finding and hashing the files that a spec declares as its sources."""

import glob
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from evalwright.core.errors import Refusal
from evalwright.core.files.sources import Sources
from evalwright.core.jsontext import digest_bytes
from evalwright.core.text import quote
from evalwright.host.project import Project
from evalwright.host.secrets import is_dotenv

MAX_FILES = 5_000
MAX_BYTES = 64 * 2**20
NOT_SOURCE = frozenset(("__pycache__", "node_modules", "site-packages"))
_MAX_PATTERN_CHARS = 1000
_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".php")


def matching(project: Project, pattern: str) -> list[str]:
    """The files that a pattern names. A folder stands for all that is in it; wildcards skip dot files."""
    _check_pattern(pattern)
    literal = project.inside(pattern)
    if os.path.isfile(literal):
        return [os.path.normpath(pattern)]
    glob_pattern = f"{glob.escape(pattern)}/**" if os.path.isdir(literal) else pattern
    matches = glob.iglob(glob_pattern, root_dir=project.root, recursive=True)
    files = (
        os.path.normpath(path)
        for path in matches
        if NOT_SOURCE.isdisjoint(path.split("/")) and os.path.isfile(project.root / path)
    )
    # One more than the limit is enough to show that it is passed.
    return list(itertools.islice(files, MAX_FILES + 1))


def _check_pattern(pattern: str) -> None:
    leaves_root = Path(pattern).is_absolute() or ".." in Path(pattern).parts
    if not pattern.strip() or len(pattern) > _MAX_PATTERN_CHARS or leaves_root:
        raise Refusal(f"sources: {quote(pattern)} should be a path from the project root, without '..'")


def read_sources(
    project: Project, patterns: Iterable[str], *, must_match: bool = True
) -> tuple[Sources, dict[str, bytes]]:
    """Today's sources, and their contents by hash."""
    sources = Sources(patterns=list(dict.fromkeys(patterns)))
    contents: dict[str, bytes] = {}
    total_bytes = 0
    for path in _matching_any(project, sources.patterns, must_match=must_match):
        real = project.inside(path)
        if is_dotenv(real.name):
            raise Refusal(f"sources: {path} holds secrets, and sources are stored. Leave it out.")
        try:
            total_bytes += real.stat().st_size
            if total_bytes > MAX_BYTES:
                raise Refusal(f"sources: the files pass the limit of {MAX_BYTES // 2**20} MiB at {path}")
            content = real.read_bytes()
        except OSError as error:
            raise Refusal(f"sources: cannot read {path}: {error.strerror}") from None
        content_hash = digest_bytes(content)
        sources.files[path] = content_hash
        contents[content_hash] = content
    return sources, contents


def _matching_any(project: Project, patterns: Iterable[str], *, must_match: bool) -> list[str]:
    """The files that any of the patterns names, sorted."""
    paths: set[str] = set()
    for pattern in patterns:
        matches = matching(project, pattern)
        if must_match and not matches:
            raise Refusal(f"sources: {pattern} matches no file under {project.root}")
        paths.update(matches)
    if len(paths) > MAX_FILES:
        raise Refusal(f"sources: more than the limit of {MAX_FILES:,} files match")
    return sorted(paths)


def script_file(project: Project, command: Sequence[str]) -> list[str]:
    """The project's script that a command runs, if one can be seen. It always counts as a source."""
    for index, word in enumerate(command):
        path = Path(os.path.normpath(project.root / word))
        if not os.path.isfile(path) or not path.resolve().is_relative_to(project.root):
            continue
        runs_directly = index == 0 and "/" in word
        if word.endswith(_SCRIPT_SUFFIXES) or (runs_directly and _has_shebang(path)):
            return [str(path.resolve().relative_to(project.root))]
    return []


def _has_shebang(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!"
