"""The evals.json of Anthropic's skill-creator."""

import os
from pathlib import Path
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text
from evalwright.core.text import quote
from evalwright.formats.datasets.base import Evidence, SourceFields, TestFormat
from evalwright.formats.datasets.unconverted import Entry, judge, stand_in, with_stand_ins
from evalwright.formats.fields import Json, object_of, objects_of, text
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.host.project import Project

_FILE = "evals.json"
_FITS_DESCRIPTION = {
    "type": "judge",
    "criterion": "What the assistant did and said fits this description of success: {{ expected }}",
    "target": "conversation",
    "reference": False,
}


class SkillCreator(TestFormat):
    """Prompts for a skill, each with its input files and statements that a judge checks against the session."""

    name = "skill-creator"
    list_keys = ("evals",)

    @classmethod
    def files_in(cls, project: Project, folder: Path) -> list[str]:
        is_skill = os.path.isfile(folder / "SKILL.md")
        is_in_skill = os.path.isfile(folder.parent / "SKILL.md")
        name = f"evals/{_FILE}" if is_skill else _FILE
        return [name] if (is_skill or is_in_skill) and os.path.isfile(folder / name) else []

    def evidence(self, record: SourceRecord) -> Evidence:
        has_evals = any("prompt" in case for case in objects_of(record.fields.get("evals")))
        return Evidence.OWN_FIELDS if has_evals or "skill_name" in (record.outer or {}) else Evidence.NONE

    def convert(self, fields: SourceFields) -> Json:
        identifier = fields.take("id")
        expected = fields.take("expected_output") or None
        statements = _listed(fields, "expectations") + _listed(fields, "assertions")
        graders = list(map(_statement_judge, statements))
        if expected is not None and not graders:
            graders = self.default_graders(fields, _FITS_DESCRIPTION, "a judge of expected_output")
        files = {}
        stand_ins = []
        for name in _listed(fields, "files"):
            try:
                files[name] = self.file.project_path(self._skill_folder, name)
            except Refusal as refusal:
                stand_ins.append(stand_in(f"files: {refusal}"))
        category = fields.take("category")
        return {
            "name": fields.take("name") or (None if identifier is None else f"eval-{as_text(identifier)}"),
            "input": fields.take("prompt"),
            "expected": expected,
            "tags": [category] if category else None,
            "workspace": {"project_files": files} if files else None,
            "graders": with_stand_ins(graders, stand_ins),
        }

    @property
    def _skill_folder(self) -> Path:
        """Where the paths of input files start. The file is normally SKILL/evals/evals.json."""
        folder = self.file.path.parent
        return folder.parent if folder.name == "evals" else folder


def _listed(fields: SourceFields, name: str) -> list[Any]:
    value = fields.take(name) or []
    if not isinstance(value, list):
        raise Refusal(f"{name} should be a list, got {quote(value)}")
    return value


def _statement_judge(statement: Any) -> Entry:
    """The judge of an expectation, which is a sentence or an object with one as its `text`."""
    criterion = statement if isinstance(statement, str) else text(object_of(statement), "text")
    if not criterion or not criterion.strip():
        return stand_in("an expectation has no text", statement)
    return judge(criterion) | {"target": "conversation", "reference": False}
