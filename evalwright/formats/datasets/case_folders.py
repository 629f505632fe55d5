"""Our own case folders: one test in each, beside copies of the project files that it names."""

import copy
import os
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path

from evalwright.core import jsontext
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, located
from evalwright.core.files.workspaces import Layout, SolutionSpec, WorkspaceSpec
from evalwright.core.text import quote
from evalwright.formats.datasets.base import ConvertedTest, Evidence, TestFile, TestFormat
from evalwright.formats.fields import Json
from evalwright.formats.readers.folders import matching_files
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.readers.text import open_text
from evalwright.host.project import Project
from evalwright.host.workspaces.project_files import read_layout

TEST_FILE = "evalwright-case.json"
FILES_FOLDER = "files"
"""Holds each of the test's files under the path that it had in its project."""


class CaseFolders(TestFormat):
    """What `export` writes as the format `cases`."""

    name = "cases"
    is_exact = True

    @classmethod
    def files_in(cls, project: Project, folder: Path) -> list[str]:
        return [TEST_FILE] if os.path.isfile(folder / TEST_FILE) else matching_files(project, folder, f"*/{TEST_FILE}")

    @classmethod
    def read(cls, file: TestFile) -> list[SourceRecord]:
        if file.path.name != TEST_FILE:
            return []
        with open_text(file.path, file.encoding) as text:
            test = jsontext.loads(text.read())
        if not isinstance(test, dict):
            raise Refusal(f"should hold one test, got {quote(test)}")
        return [SourceRecord("the test", test)]

    def file_evidence(self) -> Evidence:
        return Evidence.OWN_CHECKS if self.file.path.name == TEST_FILE else Evidence.NONE

    def tests(self, record: SourceRecord) -> Iterator[ConvertedTest]:
        if self.file.mapping:
            raise Refusal("is an Evalwright export, which is imported as it is, so leave out mapping")
        test = _checked(record.fields)
        paths = project_paths(test)
        if paths:
            folder = self.file.project_path(self.file.path.parent, FILES_FOLDER)
            # Paths are part of a test's input, so a project that has the very same files keeps its own.
            if not self._project_has_same(paths, folder):
                test = _with_paths(test, lambda path: posixpath.normpath(f"{folder}/{path}"))
        yield ConvertedTest(SourceRecord(record.where, test), None)

    def _project_has_same(self, paths: list[str], folder: str) -> bool:
        project = self.file.project
        exported = Project(project.root / folder, project.db)
        with located(FILES_FOLDER):
            copies = [read_layout(exported, layout_of(path))[0] for path in paths]
        try:
            return copies == [read_layout(project, layout_of(path))[0] for path in paths]
        except Refusal:
            return False


def _checked(fields: Json) -> Json:
    """A test in its stored form, in which every path is known to be relative."""
    test = TestSpec.parse(fields)
    if test.workspace is not None:
        with located("workspace"):
            test.workspace = WorkspaceSpec.parse(test.workspace).stored()
    if test.solution is not None:
        with located("solution"):
            test.solution = SolutionSpec.parse(test.solution).stored()
    return test.stored()


def layout_of(path: str) -> Layout:
    """The layout that copies a project path to the same path."""
    return Layout(folder=path) if path == "." else Layout(project_files={path: path})


def project_paths(test: Json) -> list[str]:
    """The project files and folders that a stored test copies or attaches. A folder comes before what is in it."""
    paths = set()

    def note(path: str) -> str:
        paths.add(path)
        return path

    _with_paths(test, note)
    return sorted(paths, key=lambda path: Path(path).parts)


def _with_paths(test: Json, change: Callable[[str], str]) -> Json:
    """A copy of a stored test, with each project path changed."""
    test = copy.deepcopy(test)
    workspace = test.get("workspace", {})
    for layout in (workspace, workspace.get("verify", {}), test.get("solution", {})):
        if "folder" in layout:
            layout["folder"] = change(layout["folder"])
        if "project_files" in layout:
            layout["project_files"] = {place: change(path) for place, path in layout["project_files"].items()}
    database = workspace.get("database", {})
    if "seed" in database:
        database["seed"] = change(database["seed"])
    if "attachments" in test:
        test["attachments"] = [change(path) for path in test["attachments"]]
    return test
