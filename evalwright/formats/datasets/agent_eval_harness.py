"""agent-eval-harness's eval.yaml, with its folder of cases."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from evalwright.core.errors import Refusal, located
from evalwright.core.jsontext import as_text
from evalwright.core.text import clip, quote
from evalwright.formats.datasets.base import ConvertedTest, Evidence, TestFormat, objects
from evalwright.formats.datasets.unconverted import Entry, judge, name_apart, number, stand_in, with_stand_ins
from evalwright.formats.fields import Json, object_of, text
from evalwright.formats.readers.folders import matching_files
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.readers.records import read_document
from evalwright.host import templates
from evalwright.host.project import Project

_CONFIG_FILE = "eval.yaml"
_INPUT_FILES = ("input.yaml", "input.yml", "input.json")
_READ_SECTIONS = ("name", "description", "skill", "arguments", "execution", "dataset", "judges")
_PLACEHOLDER = re.compile(r"\{(?P<name>[^{}?]+)(?P<optional>\?)?\}")
_SHOWN_TO_OUR_JUDGE = re.compile(r"\{\{\s*(conversation|inputs|tool_trace|evidence)\s*\}\}")
_DEFAULT_RATINGS = (1, 5)
_MAX_LEVELS = 11


class AgentEvalHarness(TestFormat):
    """A config that names a folder of cases, the command that each is run with, and the judges of them all."""

    name = "agent-eval-harness"

    @classmethod
    def files_in(cls, project: Project, folder: Path) -> list[str]:
        has_cases = os.path.isfile(folder / _CONFIG_FILE) and matching_files(project, folder, "**/input.yaml")
        return [_CONFIG_FILE] if has_cases else []

    def evidence(self, record: SourceRecord) -> Evidence:
        has_dataset = "path" in object_of(record.fields.get("dataset"))
        is_config = has_dataset and not record.fields.keys().isdisjoint(("judges", "execution", "skill"))
        return Evidence.OWN_FIELDS if is_config else Evidence.NONE

    def tests(self, record: SourceRecord) -> Iterator[ConvertedTest]:
        config = record.fields
        self.file.leave_out(*(section for section in config if section not in _READ_SECTIONS))
        folder = self._folder_of_cases(config)
        for case in sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith(".")):
            with located(case.name):
                test = self._test(config, case)
            original = {"input": test["vars"], "annotations": test["expected"]}
            yield ConvertedTest(SourceRecord(case.name, test), original)

    def _folder_of_cases(self, config: Json) -> Path:
        """The folder at dataset.path, which starts at the config, or in older configs at the project root."""
        name = text(object_of(config.get("dataset")), "path")
        if name is None:
            raise Refusal("has no dataset.path, which names the folder of cases")
        for start in (self.file.path.parent, self.file.project.root):
            folder = self.file.project.inside(str(start / name))
            if os.path.isdir(folder):
                return folder
        raise Refusal(f"dataset.path: there is no folder {quote(name, 120)}")

    def _test(self, config: Json, case: Path) -> Json:
        input_file = next((name for name in _INPUT_FILES if os.path.isfile(case / name)), None)
        if input_file is None:
            raise Refusal(f"has no {_INPUT_FILES[0]}")
        variables = self._document(case / input_file)
        listed = object_of(config["dataset"].get("workspace")).get("files")
        # A case need not have all of the files that are listed.
        names = [name for name in listed if os.path.lexists(case / str(name))] if isinstance(listed, list) else []
        graders = [self._grader(config, spec) for spec in objects(config.get("judges"), "judges")]
        name_apart(graders)
        return {
            "name": case.name,
            "input": _command(config, variables),
            "vars": {name: value for name, value in variables.items() if name != "input"},
            "expected": self._document(case / "annotations.yaml") or None,
            "workspace": {"project_files": {name: self.file.project_path(case, name) for name in [input_file, *names]}},
            "graders": with_stand_ins(graders, _setup_stand_ins(config)),
        }

    def _document(self, path: Path) -> Json:
        real = self.file.project.inside(str(path))
        with located(path.name):
            return read_document(real, self.file.encoding) if os.path.isfile(real) else {}

    def _grader(self, config: Json, spec: Json) -> Entry:
        name = as_text(spec.get("name", "judge"))
        try:
            thresholds = object_of(object_of(config.get("thresholds")).get(name))
            return _converted_judge(spec, thresholds) | {"name": name}
        except Refusal as refusal:
            return stand_in(f"the judge {clip(name, 60)}: {refusal}", spec)


def _command(config: Json, variables: Json) -> str | None:
    """What the agent is sent: a prompt, or a skill's slash command with its arguments."""
    execution = object_of(config.get("execution"))
    template = text(execution, "prompt", "arguments") or text(config, "arguments")
    arguments = _filled(template, variables) if template else text(variables, "prompt")
    skill = text(execution, "skill") or text(config, "skill")
    # Another runner is a program of the user's, which is given only the arguments.
    takes_slash_commands = object_of(config.get("runner")).get("type") != "cli"
    return f"/{skill} {arguments or ''}".strip() if skill and takes_slash_commands else arguments


def _filled(template: str, variables: Json) -> str:
    """A template in Jinja over `input`, or with placeholders such as {prompt} and the optional {priority?}."""
    if "{{" in template or "{%" in template:
        return templates.render(template, {"input": variables}).strip()

    def value(placeholder: re.Match[str]) -> str:
        found = variables.get(placeholder["name"])
        if found is None and not placeholder["optional"]:
            raise Refusal(f"its input has no {quote(placeholder['name'])}")
        return "" if found is None else as_text(found)

    return _PLACEHOLDER.sub(value, template).strip()


def _setup_stand_ins(config: Json) -> list[Entry]:
    reasons = {
        "execution.mode batch runs all the cases at once": object_of(config.get("execution")).get("mode") == "batch",
        "hooks are code, which is not run: give the workspace a setup": config.get("hooks"),
        "inputs.tools cannot be converted: give tool_results": object_of(config.get("inputs")).get("tools"),
        "workspace_mode repo: give the workspace a folder": object_of(config.get("runner")).get("workspace_mode"),
    }
    return [stand_in(reason) for reason, applies in reasons.items() if applies]


def _converted_judge(spec: Json, thresholds: Json) -> Entry:
    if "if" in spec or "check" in spec or "module" in spec:
        raise Refusal("it is code, which is not run")
    if spec.get("builtin") == "cost_budget":
        budget = object_of(spec.get("arguments")).get("max_cost_usd")
        return {"type": "limits", "max_cost_usd": number(budget, "max_cost_usd")}
    prompt = text(spec, "llm_rubric", "prompt")
    if prompt is None or spec.get("context"):
        raise Refusal("only a judge whose whole prompt is in the config can be converted")
    criterion = _SHOWN_TO_OUR_JUDGE.sub("", prompt).strip()
    if not criterion or "{{" in criterion or "{%" in criterion:
        raise Refusal("its prompt uses values that our judges are not given")
    grader = judge(criterion) | {"target": "conversation", "reference": False}
    is_pass_or_fail = spec.get("feedback_type") == "bool" or "min_pass_rate" in thresholds
    return grader if is_pass_or_fail else grader | _rating(spec, thresholds)


def _rating(spec: Json, thresholds: Json) -> Entry:
    """The scale of a judge that gives a rating. A test passes at the rating that the mean must reach."""
    ends = spec.get("score_range", _DEFAULT_RATINGS)
    if "min_mean" not in thresholds or not isinstance(ends, list | tuple) or len(ends) != 2:
        raise Refusal("it gives a rating, and has no min_mean to pass at")
    lowest, highest = (int(number(end, "score_range")) for end in ends)
    pass_mark = math.ceil(number(thresholds["min_mean"], "min_mean"))
    if not lowest < pass_mark <= highest < lowest + _MAX_LEVELS:
        raise Refusal(f"a scale has at most {_MAX_LEVELS} levels, and its pass mark is above the lowest")
    scale = {str(level): f"{level} of {highest}, as the criterion describes" for level in range(lowest, highest + 1)}
    return {"scale": scale, "pass_mark": pass_mark}
