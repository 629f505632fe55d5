"""promptfoo's configs and test files as tests.

Its prompts and providers belong in an agent, and are not imported.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalwright.core import jsontext
from evalwright.core.errors import Refusal, located, some
from evalwright.core.notices import Notice
from evalwright.core.text import clip, quote
from evalwright.formats.datasets.promptfoo import rows
from evalwright.formats.datasets.promptfoo.asserts import AssertConverter, check_threshold
from evalwright.formats.datasets.promptfoo.files import PREFIX, ReferencedFiles, is_code, is_reference
from evalwright.formats.datasets.unconverted import (
    Entry,
    UnconvertedParts,
    is_name,
    name_apart,
    stand_in,
    with_stand_ins,
)
from evalwright.formats.readers.json_file import SourceRecord, is_promptfoo_config, place_of
from evalwright.host import templates

MAX_COMBINATIONS = 100_000
MAX_FILES = 10_000
Case = dict[str, Any]
"""A test in promptfoo's own shape."""

_MAX_LEFT_OUT = 100
_MAPS = ("vars", "options", "metadata")
_UNSUPPORTED = ("provider", "providerOutput", "assertScoringFunction")
_UNSUPPORTED_OPTIONS = ("prefix", "suffix", "transformVars", "storeOutputAs")
_KEYS = {"description", "assert", "threshold", *_MAPS, *_UNSUPPORTED}
_READ_OPTIONS = {
    "transform",
    "postprocess",
    "rubricPrompt",
    "factuality",
    "disableVarExpansion",
    "disableDefaultAsserts",
    *_UNSUPPORTED_OPTIONS,
}
_READ_SECTIONS = {"description", "tests", "scenarios", "defaultTest", "assertionTemplates"}


def is_marked(record: SourceRecord) -> bool:
    """Whether the record has something that only promptfoo writes."""
    if record.tabular:
        return any(map(rows.is_special, record.fields))
    return "assert" in record.fields or is_promptfoo_config(record.fields)


def is_bare(record: SourceRecord) -> bool:
    """Whether the record has variables, and nothing that only our own tests have."""
    return not record.tabular and "vars" in record.fields and record.fields.keys() <= _KEYS


class PromptfooReader:
    """Converts the records of one promptfoo file, and of the files that it refers to."""

    def __init__(self, files: ReferencedFiles, path: Path, losses: UnconvertedParts) -> None:
        self._files = files
        self._unconverted = losses
        self._open_files = [path]
        self._files_read = 0
        self._config: dict[str, Any] = {}
        self._default_case: Case = {}
        self._conversation_ids: set[str] = set()
        self._left_out: dict[str, None] = {}
        """The names of the settings that were not imported, as an ordered set."""
        self._expanded: dict[str, None] = {}
        """The places of the cases that gave several tests, as an ordered set."""

    def tests(self, record: SourceRecord) -> Iterator[SourceRecord]:
        """The tests of one record, which is a row, a case or a whole config."""
        for case in self._cases(record):
            with located(case.where):
                fields = _merged(self._default_case, self._normalised(case.fields))
                for test in self._tests(case.where, fields):
                    yield replace(case, fields=test, size=len(jsontext.dumps(test)))

    def warnings(self) -> list[Notice]:
        warnings = []
        if self._left_out:
            text = (
                f"Not imported from promptfoo: {some(self._left_out, 10)}. Prompts, providers and their transforms "
                "belong in an agent, and a judge's model in judge_model."
            )
            warnings.append(Notice("promptfoo_not_imported", text))
        if self._expanded:
            text = f"List variables gave a test for each combination, as in promptfoo: {some(self._expanded)}."
            warnings.append(Notice("list_variables", text))
        return warnings

    def _leave_out(self, names: list[str]) -> None:
        if len(self._left_out) < _MAX_LEFT_OUT:
            self._left_out |= dict.fromkeys(clip(name, 40) for name in names)

    def _cases(self, record: SourceRecord) -> Iterator[SourceRecord]:
        if record.tabular:
            yield replace(record, fields=rows.to_case(record.fields))
        elif not is_promptfoo_config(record.fields):
            yield record
        elif len(self._open_files) > 1:
            raise Refusal("is a whole config, where tests were expected. Import it on its own.")
        else:
            yield from self._config_cases(record.fields)

    def _config_cases(self, config: dict[str, Any]) -> Iterator[SourceRecord]:
        self._config = config
        self._leave_out([key for key in config if key not in _READ_SECTIONS])
        with located("defaultTest"):
            self._default_case = self._normalised(self._resolved(config.get("defaultTest")) or {})
        yield from self._listed_cases(config.get("tests"), "test")
        yield from self._scenario_cases(config.get("scenarios"))

    def _scenario_cases(self, scenarios: Any) -> Iterator[SourceRecord]:
        """Each of a scenario's tests with each of its configs."""
        for number, scenario in enumerate(self._resolved_list(scenarios), 1):
            if not isinstance(scenario, dict) or not scenario.get("config"):
                raise Refusal(f"scenario {number} should be an object with config and tests, got {quote(scenario)}")
            label = f"scenario {number}"
            for setting in list(self._listed_cases(scenario["config"], f"{label} config")):
                for case in self._listed_cases(scenario.get("tests") or [{}], f"{label} test"):
                    where = f"{case.where} with {setting.where}"
                    with located(where):
                        fields = _merged(self._normalised(setting.fields), self._normalised(case.fields))
                    yield SourceRecord(where, fields)

    def _listed_cases(self, entries: Any, noun: str) -> Iterator[SourceRecord]:
        """The cases of a list, whose entries are cases or references to files of them."""
        for number, entry in enumerate(_as_list(entries), 1):
            where = place_of(entry, f"{noun} {number}")
            if isinstance(entry, dict) and "path" not in entry:
                yield SourceRecord(where, entry)
                continue
            reference = entry["path"] if isinstance(entry, dict) else entry
            if not isinstance(reference, str):
                raise Refusal(f"{where} should be an object or a file:// path, got {quote(entry)}")
            if is_code(reference) or "://" in reference.removeprefix(PREFIX):
                self._unconverted.skip(
                    where, f"{quote(reference, 120)} is code or a remote source. Save its tests to a file"
                )
            else:
                for match in self._files.matches(reference):
                    yield from self._file_cases(match)

    def _file_cases(self, reference: str) -> Iterator[SourceRecord]:
        name, _, sheet = reference.removeprefix(PREFIX).partition("#")
        path = self._files.path(name)
        self._files_read += 1
        if path in self._open_files or self._files_read > MAX_FILES:
            raise Refusal(f"{name} refers back to itself, or more than {MAX_FILES:,} files are referred to")
        self._open_files.append(path)
        with located(name):
            for record in self._files.records(name, sheet or None):
                for case in self._cases(record):
                    yield replace(case, where=f"{name} {case.where}")
        self._open_files.pop()

    def _resolved(self, value: Any) -> Any:
        """What a path to a file, or a $ref into the config, stands for."""
        if isinstance(value, str):
            return self._files.value(value)
        if not isinstance(value, dict) or not str(value.get("$ref")).startswith("#/"):
            return value
        target = _follow_pointer(self._config, value["$ref"])
        if not isinstance(target, dict):
            return target
        return target | {key: item for key, item in value.items() if key != "$ref"}

    def _resolved_list(self, entries: Any) -> list[Any]:
        """One flat list of what the entries stand for, with wildcards expanded."""
        items = []
        for entry in _as_list(entries):
            matches = self._files.matches(entry) if isinstance(entry, str) else [entry]
            for match in matches:
                items += _as_list(self._resolved(match))
        return items

    def _normalised(self, case: Any) -> Case:
        """A case with its references resolved, and with vars, options, metadata and assert always present."""
        case = self._resolved(case)
        if not isinstance(case, dict):
            raise Refusal(f"a test should be an object, got {quote(case)}")
        normalised: Case = {key: value for key, value in case.items() if value is not None}
        for key in _MAPS:
            combined = {}
            for part in self._resolved_list(case.get(key)):
                if not isinstance(part, dict):
                    raise Refusal(f"{key} should be an object, got {quote(case[key])}")
                combined.update(part)
            normalised[key] = combined
        return normalised | {"assert": self._resolved_list(case.get("assert"))}

    def _tests(self, where: str, case: Case) -> Iterator[dict[str, Any]]:
        """A test for each combination of the case's variables."""
        self._leave_out([f"options.{key}" for key in case["options"] if key not in _READ_OPTIONS])
        if any(isinstance(assertion, dict) and "provider" in assertion for assertion in case["assert"]):
            self._leave_out(["an assertion's provider"])
        unsupported = self._unsupported(case)
        common = self._common_fields(case)
        for combination in self._combinations(where, case):
            variables, unreadable = self._variables(combination)
            graders = self._graders(case, variables, unsupported + unreadable)
            test = common | {"vars": variables, "graders": _as_list(common.get("graders")) + graders}
            if not variables and "input" not in test and "messages" not in test:
                test["input"] = self._only_prompt()
            yield test

    def _common_fields(self, case: Case) -> dict[str, Any]:
        """The fields that all the tests of a case have."""
        # Our own fields pass through, and so do unknown ones, which the mapper then names.
        fields = {key: value for key, value in case.items() if key not in _KEYS}
        if "description" in case:
            fields["description"] = jsontext.as_text(case["description"])
        tags = _as_list(fields.get("tags")) + list(self._tags(case["metadata"]))
        fields["tags"] = list(dict.fromkeys(tags))
        conversation_id = str(case["metadata"].get("conversationId", ""))
        if is_name(conversation_id):
            fields["cluster"] = conversation_id
        return fields

    def _graders(self, case: Case, variables: dict[str, Any], stand_ins: list[Entry]) -> list[Entry]:
        """The graders of a case's assertions, followed by the stand-ins for what concerns the whole case."""
        converter = AssertConverter(variables, case["options"], self._files)
        graders = []
        for assertion in case["assert"]:
            graders += converter.graders(assertion)
        try:
            check_threshold(case.get("threshold"), graders)
        except Refusal as refusal:
            stand_ins = [*stand_ins, stand_in(str(refusal))]
        name_apart(graders)
        return with_stand_ins(graders, stand_ins)

    def _unsupported(self, case: Case) -> list[Entry]:
        """A stand-in for each setting of a case that cannot be converted."""
        stand_ins = []
        for key in _UNSUPPORTED:
            if key in case:
                reason = f"{key} cannot be converted"
                if key == "provider" and "promptfoo:simulated-user" in jsontext.dumps(case[key]):
                    reason = "promptfoo:simulated-user needs a model: give the test user: {model, goal}"
                stand_ins.append(stand_in(reason, case[key]))
        for key in _UNSUPPORTED_OPTIONS:
            if value := case["options"].get(key):
                stand_ins.append(stand_in(f"options.{key} cannot be converted", value))
        conversation_id = case["metadata"].get("conversationId")
        if conversation_id is not None or "_conversation" in str(self._config.get("prompts")):
            if str(conversation_id) in self._conversation_ids:
                stand_ins.append(stand_in("it continues an earlier test's conversation: join them with turns"))
            self._conversation_ids.add(str(conversation_id))
        return stand_ins

    def _tags(self, metadata: dict[str, Any]) -> Iterator[str]:
        for key, value in metadata.items():
            for item in _as_list(value):
                text = jsontext.as_text(item).strip()
                tag = text if key.lower() == "tags" else f"{key}:{text}"
                if isinstance(item, dict | list) or (text and not is_name(tag)):
                    self._leave_out([f"metadata.{key}"])
                elif text:
                    yield tag

    def _combinations(self, where: str, case: Case) -> Iterator[dict[str, Any]]:
        """The case's variables, once for each way to choose from those that are lists of text or wildcards."""
        choices: dict[str, list[Any]] = {}
        for name, value in case["vars"].items():
            if case["options"].get("disableVarExpansion") in (True, "True"):
                choices[name] = [value]
            elif isinstance(value, list) and value and isinstance(value[0], str):
                choices[name] = value
            else:
                choices[name] = self._files.matches(value) if is_reference(value) else [value]
        total = math.prod(map(len, choices.values()))
        if total > MAX_COMBINATIONS:
            raise Refusal(f"its list variables make more than {MAX_COMBINATIONS:,} combinations")
        if total > 1:
            self._expanded[where] = None
        return (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))

    def _variables(self, written: dict[str, Any]) -> tuple[dict[str, Any], list[Entry]]:
        """The variables with files read and templates filled, and a stand-in for each where that failed."""
        variables = dict(written)
        stand_ins = []
        templated = [name for name, value in written.items() if isinstance(value, str) and "{{" in value]
        plain = [name for name in written if name not in templated]
        # A template can use the plain variables, and the templates before it.
        for name in plain + templated:
            try:
                if name in templated:
                    ready = {key: value for key, value in variables.items() if key not in templated}
                    variables[name] = templates.render(written[name], ready)
                    templated.remove(name)
                if is_reference(written[name]):
                    variables[name] = self._files.value(variables[name], parse=False)
            except Refusal as refusal:
                stand_ins.append(stand_in(f"the variable {clip(name, 40)}: {refusal}"))
        return variables, stand_ins

    def _only_prompt(self) -> str:
        """The input of a test with no variables. With several prompts, each agent brings its own."""
        prompts = _as_list(self._config.get("prompts"))
        if len(prompts) == 1 and isinstance(prompts[0], str) and "://" not in prompts[0]:
            return prompts[0]
        return ""


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _follow_pointer(config: dict[str, Any], pointer: str) -> Any:
    """The part of a config at a pointer such as `#/assertionTemplates/polite`."""
    target: Any = config
    for part in pointer.split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        if not isinstance(target, dict) or part not in target:
            raise Refusal(f"$ref {quote(pointer)} leads nowhere")
        target = target[part]
    return target


def _merged(base: Case, case: Case) -> Case:
    """A case laid over its defaults. Maps are merged, and assertions are added."""
    inherited = [] if case["options"].get("disableDefaultAsserts") is True else base.get("assert", [])
    maps = {key: base.get(key, {}) | case[key] for key in _MAPS}
    return base | case | maps | {"assert": inherited + case["assert"]}
