"""Inspect's data sets."""

from contextlib import suppress
from typing import Any

from evalwright.core.errors import Refusal
from evalwright.core.jsontext import as_text
from evalwright.formats.datasets.base import Evidence, SourceFields, TestFormat
from evalwright.formats.datasets.multiple_choice import CHOICE
from evalwright.formats.datasets.unconverted import Entry, stand_in, with_stand_ins
from evalwright.formats.fields import Json, objects_of, parsed
from evalwright.formats.readers.json_file import SourceRecord

_MEDIA_TYPES = ("image", "audio", "video", "document")


class Inspect(TestFormat):
    """Samples of `input` and `target`. The scorer is in the task's code, so the file does not say how to grade."""

    name = "inspect"

    def evidence(self, record: SourceRecord) -> Evidence:
        fields = record.fields
        if "input" not in fields or "target" not in fields:
            return Evidence.NONE
        # Without any of these, the mapper reads the record as it is. A target that is a number is not Inspect's.
        has_choices = "choices" in fields and isinstance(fields["target"], str | list)
        has_more = has_choices or not fields.keys().isdisjoint(("files", "setup", "sandbox"))
        has_media = any(_media_parts(message) for message in objects_of(fields["input"]))
        return Evidence.COMMON_FIELDS if has_more or has_media else Evidence.NONE

    def convert(self, fields: SourceFields) -> Json:
        stand_ins = [
            stand_in(f"its {key} cannot be converted", value)
            for key in ("sandbox", "setup")
            if (value := fields.take(key))
        ]
        test = self._input(fields.take("input"), stand_ins)
        if isinstance(parsed(fields.get("files")), dict):
            test["workspace"] = self._workspace(parsed(fields.take("files")))
        test["choices"] = _choices(fields.take("choices"))
        target = fields.take("target")
        test["expected"] = target if target not in ("", []) else None
        graders = []
        if test["expected"] is not None and test["choices"]:
            graders = self.default_graders(fields, CHOICE, "the choice grader")
        return test | {"graders": with_stand_ins(graders, stand_ins)}

    def _input(self, value: Any, stand_ins: list[Entry]) -> Json:
        """The input, or the messages with their media files as attachments."""
        if not value:
            raise Refusal("has no input")
        if not any(map(_media_parts, objects_of(value))):
            return {"input": value}
        messages = []
        attachments = []
        for message in objects_of(value):
            media = _media_parts(message)
            for part in media:
                try:
                    attachments.append(self.file.project_path(self.file.path.parent, part.get(part["type"])))
                except Refusal:
                    stand_ins.append(stand_in(f"its {part['type']} is not a file in the project"))
            if media:
                message = message | {"content": [part for part in message["content"] if part not in media] or ""}
            messages.append(message)
        return {"messages": messages, "attachments": attachments or None}

    def _workspace(self, files: Json) -> Json | None:
        """As in Inspect, a value is a file's path if there is such a file, and otherwise the content itself."""
        workspace: Json = {}
        for name, value in files.items():
            with suppress(Refusal):
                path = self.file.project_path(self.file.path.parent, value or None)
                workspace.setdefault("project_files", {})[name] = path
                continue
            workspace.setdefault("files", {})[name] = value
        return workspace or None


def _media_parts(message: Json) -> list[Json]:
    """The parts that name a file in Inspect's way, as in {"type": "image", "image": "cat.png"}."""
    parts = objects_of(message.get("content"))
    return [part for part in parts if part.get("type") in _MEDIA_TYPES and part["type"] in part]


def _choices(value: Any) -> Any:
    """A list of options. In a table, Inspect has them between commas, or else between spaces."""
    value = parsed(value)
    if isinstance(value, str):
        return [option.strip() for option in value.split("," if "," in value else None)] or None
    return [as_text(option) for option in value] or None if isinstance(value, list) else value
