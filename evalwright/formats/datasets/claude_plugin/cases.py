"""The cases of `claude plugin eval`. Each is a folder with a prompt.md, a case.yaml or both, and graders/*.md."""

import os
import re
from pathlib import Path

from evalwright.core.errors import Refusal, located
from evalwright.core.text import quote
from evalwright.formats.datasets.base import Evidence, SourceFields, TestFile, TestFormat, objects
from evalwright.formats.datasets.claude_plugin.graders import convert_graders
from evalwright.formats.datasets.unconverted import Entry, stand_in, with_stand_ins
from evalwright.formats.fields import Json, object_of
from evalwright.formats.readers import yaml_file
from evalwright.formats.readers.folders import matching_files
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.readers.records import MAX_YAML_CHARS, read_document
from evalwright.formats.readers.text import open_text
from evalwright.host.project import Project

_PROMPT_FILE = "prompt.md"
_CASE_FILE = "case.yaml"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?P<settings>.*?)^---[ \t]*$(?P<body>.*)", re.DOTALL | re.MULTILINE)
_CASE_KEYS = ("name", "description", "tags", "expected_outcome", "graders", "context", "prompt", "schema_version")
_CONTEXT_ADVICE = {
    "scaffold_script": "is code, which is not run: give the workspace a setup",
    "add_dirs": "cannot be converted: give the workspace project_files",
    "history_file": "cannot be converted: give messages",
}


class ClaudePluginEval(TestFormat):
    """A case's prompt and graders. Its model, tools and limits belong in an agent."""

    name = "claude-plugin-eval"

    @classmethod
    def files_in(cls, project: Project, folder: Path) -> list[str]:
        names = [name for file in (_PROMPT_FILE, _CASE_FILE) for name in matching_files(project, folder, f"**/{file}")]
        by_case = {Path(name).parent: name for name in names if _is_case_file(project, folder / name)}
        return sorted(by_case.values())

    @classmethod
    def read(cls, file: TestFile) -> list[SourceRecord]:
        if not _is_case_file(file.project, file.path):
            return []
        return [SourceRecord("the case", _read_case(file, file.path.parent))]

    def evidence(self, record: SourceRecord) -> Evidence:
        return Evidence.OWN_CHECKS if record.fields.keys() == set(_CASE_KEYS) else Evidence.NONE

    def convert(self, fields: SourceFields) -> Json:
        if not self.evidence(fields.record):
            raise Refusal(f"is not a case. Give a folder of cases, a {_PROMPT_FILE} or a {_CASE_FILE}.")
        fields.take("schema_version")
        graders = convert_graders(fields.take_objects("graders"))
        needs_workspace = any(grader["type"] == "end_state" for grader in graders)
        return {
            "input": fields.take("prompt"),
            "expected": fields.take("expected_outcome"),
            "workspace": {} if needs_workspace else None,
            "graders": with_stand_ins(graders, self._setup_stand_ins(object_of(fields.take("context")))),
        }

    def _setup_stand_ins(self, context: Json) -> list[Entry]:
        stand_ins = [
            stand_in(f"context.{key} {_CONTEXT_ADVICE.get(key, 'cannot be converted')}", value)
            for key, value in context.items()
            if value
        ]
        case = self.file.path.parent
        folders = [folder for folder in case.parents if folder.is_relative_to(self.file.project.root)]
        suite = next((folder for folder in folders if folder.name == "evals"), case.parent)
        if os.path.isdir(case / "mocks") or os.path.isdir(suite / "mocks"):
            stand_ins.append(stand_in("mocks/ cannot be converted: give tool_results"))
        return stand_ins


def _is_case_file(project: Project, path: Path) -> bool:
    if path.name not in (_PROMPT_FILE, _CASE_FILE):
        return False
    if os.path.isdir(path.with_name("graders")):
        return True
    case_file = project.inside(str(path.with_name(_CASE_FILE)))
    if not os.path.isfile(case_file):
        return False
    with open_text(case_file, None) as file:
        return "schema_version" in file.read(MAX_YAML_CHARS)


def _read_case(file: TestFile, folder: Path) -> Json:
    """A case's files as one record. prompt.md outranks case.yaml, and graders/*.md follow the graders listed there."""
    case: Json = {"name": folder.name}
    if os.path.isfile(folder / _CASE_FILE):
        with located(_CASE_FILE):
            case |= read_document(file.project.inside(str(folder / _CASE_FILE)), file.encoding)
        case |= object_of(case.pop("execution", None))
    if os.path.isfile(folder / _PROMPT_FILE):
        settings, body = _read_markdown(file, folder / _PROMPT_FILE)
        case |= settings | {"prompt": body or case.get("prompt")}
    graders = list(objects(case.get("graders"), "graders"))
    for name in matching_files(file.project, folder, "graders/*.md"):
        settings, body = _read_markdown(file, folder / name)
        body_key = "pattern" if settings.get("type") == "regex" else "criteria"
        graders.append({"name": Path(name).stem, body_key: body} | settings)
    file.leave_out(*(key for key in case if key not in _CASE_KEYS))
    return {key: case.get(key) for key in _CASE_KEYS} | {"graders": graders}


def _read_markdown(file: TestFile, path: Path) -> tuple[Json, str]:
    """A Markdown file's front matter, and its body."""
    with located(path.name), open_text(file.project.inside(str(path)), file.encoding) as stream:
        text = stream.read(MAX_YAML_CHARS + 1)
        if len(text) > MAX_YAML_CHARS:
            raise Refusal(f"has more than {MAX_YAML_CHARS:,} characters")
        parts = _FRONT_MATTER.match(text)
        if parts is None:
            if text.lstrip().startswith("---"):
                raise Refusal("its front matter has no closing ---")
            return {}, text.strip()
        settings = yaml_file.load(parts["settings"]) or {}
        if not isinstance(settings, dict):
            raise Refusal(f"its front matter should be a map, got {quote(settings)}")
        return settings, parts["body"].strip()
