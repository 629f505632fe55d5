"""Finding the project's Python modules that a job's sources import, and that the job does not hold.

An agent that lacks a module may crash in every trial, which would read as a pass rate of 0.
"""

import ast
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from evalwright.engine.backends.evalhub.package import Package


def undeclared_imports(package: Package, root: Path) -> list[str]:
    """The paths of those modules, from the project's root."""
    imported: set[str] = set()
    for path, content_hash in package.sources.items():
        if path.endswith(".py"):
            imported.update(_possible_files(PurePosixPath(path), package.files[content_hash]))
    return sorted(path for path in imported - package.sources.keys() if (root / path).is_file())


def _possible_files(source: PurePosixPath, content: bytes) -> Iterator[str]:
    """Every file that a source's imports could stand for."""
    for module, level in _imports(content):
        folders = source.parents[level - 1 : level] if level else (source.parent, "", "src")
        for folder in folders:
            stem = PurePosixPath(folder, *module.split("."))
            yield f"{stem}.py"
            yield str(stem / "__init__.py")


def _imports(content: bytes) -> Iterator[tuple[str, int]]:
    """Each name that may be an imported module, and how many dots precede it in a relative import."""
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError, RecursionError):
        # It may be written for a newer Python than this one.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name, 0
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            yield module, node.level
            for alias in node.names:
                yield f"{module}.{alias.name}", node.level
