"""The cases export of a suite: a self-contained folder for each test. `formats.datasets` reads it back."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anyio import to_thread

from evalwright.core.errors import Refusal, located, some
from evalwright.core.notices import warn
from evalwright.engine.exports.config import with_saved_graders_in_full
from evalwright.formats.datasets.case_folders import FILES_FOLDER, TEST_FILE, layout_of, project_paths
from evalwright.formats.harbor.tasks import slug
from evalwright.graders import GRADERS
from evalwright.host import outputs
from evalwright.host.programs import Program
from evalwright.host.project import STORE_FOLDER, Project
from evalwright.host.workspaces.project_files import lay_out, read_layout
from evalwright.storage.database import Database
from evalwright.storage.definitions import Version


async def write_cases(db: Database, project: Project, suite: Version, tests: Sequence[Version], folder: Path) -> None:
    """Write the tests into a folder, with their project files as they are today."""
    outputs.check_replaceable(folder)
    async with db.long_read() as tx:
        specs = [await with_saved_graders_in_full(tx, test.spec | {"name": test.name}) for test in tests]
    if with_code := [spec["name"] for spec in specs if _has_own_code(spec)]:
        warn("code_left_out", f"Graders run the project's own code, which is not in the export: {some(with_code)}.")
    await to_thread.run_sync(_write, project, suite.name, specs, folder)


def _has_own_code(test: dict[str, Any]) -> bool:
    classes = [GRADERS[grader["type"]] for grader in test.get("graders", ()) if grader["type"] in GRADERS]
    return any(issubclass(grader_class, Program) for grader_class in classes)


def _write(project: Project, suite: str, tests: list[dict[str, Any]], folder: Path) -> None:
    by_folder = {slug(test["name"]): test for test in tests}
    with outputs.staged(folder) as draft:
        for name, test in by_folder.items():
            (draft / name).mkdir(parents=True)
            _write_json(draft / name / TEST_FILE, test)
            with located(f"test {test['name']!r}"):
                for path in project_paths(test):
                    _check_apart(project, path, folder)
                    layout = layout_of(path)
                    lay_out(draft / name / FILES_FOLDER, layout, *read_layout(project, layout), without=[])
        names = {name: test["name"] for name, test in by_folder.items()}
        _write_json(draft / outputs.MANIFEST, {"suite": suite, "cases": names})
        # Files may have been put in the folder in the meantime.
        outputs.check_replaceable(folder)


def _check_apart(project: Project, path: str, export: Path) -> None:
    """Refuse to export into a folder that is being copied. The store's folder is never copied with its parent."""
    copied = project.inside(path)
    if export.is_relative_to(copied) and STORE_FOLDER not in export.relative_to(copied).parts:
        raise Refusal(f"it copies {path}, so agents would see an export in there. Give another path.")


def _write_json(file: Path, value: dict[str, Any]) -> None:
    file.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
