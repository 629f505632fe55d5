"""The eval sets of Google's Agent Development Kit."""

import functools
import os
from pathlib import Path
from typing import Any

from evalwright.core.errors import Refusal, located
from evalwright.core.text import clip
from evalwright.formats.datasets.base import CORRECT, Evidence, SourceFields, TestFormat
from evalwright.formats.datasets.unconverted import (
    Entry,
    expected_call,
    judge,
    number,
    simulated_user_stand_in,
    stand_in,
    with_stand_ins,
)
from evalwright.formats.fields import Json, camel_keys, object_of, objects_of, text
from evalwright.formats.readers.folders import matching_files
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.readers.records import read_document
from evalwright.host.project import Project

_CONFIG_FILE = "test_config.json"
_DEFAULT_CRITERIA = {"tool_trajectory_avg_score": 1.0, "response_match_score": 0.8}
_MATCHES = {"EXACT": "exact", "IN_ORDER": "in_order", "ANY_ORDER": "includes"}


class Adk(TestFormat):
    """Cases of one or more turns. They are graded by the criteria of test_config.json, or else by ADK's defaults."""

    name = "adk"
    list_keys = ("eval_cases", "evalCases")

    @classmethod
    def files_in(cls, project: Project, folder: Path) -> list[str]:
        names = matching_files(project, folder, "**/*.json")
        is_adk = any(name.endswith(".evalset.json") or Path(name).name == _CONFIG_FILE for name in names)
        return [name for name in names if is_adk and name.endswith((".evalset.json", ".test.json"))]

    def evidence(self, record: SourceRecord) -> Evidence:
        fields = SourceFields(record)
        is_case = fields.has("eval_id") and fields.has("conversation", "conversation_scenario")
        is_case = is_case and not fields.has_plain_input
        return Evidence.OWN_FIELDS if is_case or fields.has("eval_cases") else Evidence.NONE

    def convert(self, fields: SourceFields) -> Json:
        fields.take("creation_timestamp")
        invocations = [camel_keys(invocation) for invocation in fields.take_objects("conversation")]
        scenario = camel_keys(fields.take("conversation_scenario"))
        turns = [_text(invocation.get("userContent")) for invocation in invocations]
        replies = [_text(invocation.get("finalResponse")) for invocation in invocations]
        if not turns and not scenario:
            raise Refusal("has no conversation")
        if any(replies[:-1]):
            self.file.leave_out("the final_response of an earlier turn")
        expected = replies[-1] or None if replies else None
        graders = self._graders(invocations, has_reference=expected is not None)
        rubrics = fields.take_objects("rubrics") + [item for turn in invocations for item in _rubrics(turn)]
        graders += map(_rubric_judge, rubrics)
        if state := fields.take("final_session_state"):
            graders.append(stand_in("final_session_state: no grader has this meaning", state))
        return {
            "name": fields.take("eval_id"),
            "input": turns[0] if turns else scenario.get("startingPrompt"),
            "turns": turns[1:] or None,
            "vars": object_of(fields.take("session_input")).get("state") or None,
            "expected": expected,
            "graders": with_stand_ins(graders, _setup_stand_ins(invocations, scenario)),
        }

    @functools.cached_property
    def _criteria(self) -> Json:
        path = self.file.project.inside(str(self.file.path.with_name(_CONFIG_FILE)))
        if not os.path.isfile(path):
            return _DEFAULT_CRITERIA
        with located(_CONFIG_FILE):
            return object_of(read_document(path, None).get("criteria")) or _DEFAULT_CRITERIA

    def _graders(self, invocations: list[Json], *, has_reference: bool) -> list[Entry]:
        graders = []
        for metric, criterion in self._criteria.items():
            options = camel_keys(criterion) if isinstance(criterion, dict) else {"threshold": criterion}
            try:
                graders += self._metric_graders(metric, options, invocations, has_reference=has_reference)
            except Refusal as refusal:
                graders.append(stand_in(f"{clip(metric, 60)}: {refusal}", criterion))
        return graders

    def _metric_graders(
        self, metric: str, options: Json, invocations: list[Json], *, has_reference: bool
    ) -> list[Entry]:
        threshold = number(options.get("threshold"), "threshold")
        if metric == "tool_trajectory_avg_score":
            return self._trajectory(invocations, options, threshold) if invocations else []
        if metric == "response_match_score":
            return [{"type": "similarity", "method": "token_f1", "threshold": threshold}] if has_reference else []
        if metric == "final_response_match_v2":
            return [dict(CORRECT)] if has_reference else []
        if threshold < 1:
            raise Refusal("no grader has this meaning with a threshold below 1")
        if metric == "hallucinations_v1":
            return [{"type": "judge", "preset": "grounded"}]
        if metric.startswith("rubric_based_"):
            return list(map(_rubric_judge, _rubrics(options)))
        raise Refusal("no grader has this meaning")

    def _trajectory(self, invocations: list[Json], options: Json, threshold: float) -> list[Entry]:
        # Each turn scores 0 or 1, and ADK compares their mean with the threshold.
        if threshold <= 1 - 1 / len(invocations):
            raise Refusal("its threshold lets some turns fail, and here every call must match")
        match = _MATCHES.get(str(options.get("matchType", "EXACT")).upper())
        if match is None:
            raise Refusal(f"its match_type should be one of {', '.join(_MATCHES)}")
        calls = [call for invocation in invocations for call in self._calls(invocation)]
        return [{"type": "tool_calls", "calls": calls, "match": match}] if calls or match == "exact" else []

    def _calls(self, invocation: Json) -> list[Json]:
        steps = camel_keys(invocation.get("intermediateData"))
        parts = [part for event in objects_of(steps.get("invocationEvents")) for part in _parts(event.get("content"))]
        if steps.get("toolResponses") or any(part.get("functionResponse") for part in parts):
            self.file.leave_out("the recorded tool responses")
        calls = objects_of(steps.get("toolUses")) + objects_of([part.get("functionCall") for part in parts])
        return [expected_call(call.get("name"), call.get("args")) for call in calls]


def _parts(content: Any) -> list[Json]:
    return [camel_keys(part) for part in objects_of(object_of(content).get("parts"))]


def _text(content: Any) -> str:
    return "\n".join(words for part in _parts(content) if (words := text(part, "text")) and not part.get("thought"))


def _setup_stand_ins(invocations: list[Json], scenario: Json) -> list[Entry]:
    """A stand-in for each thing that the agent would be given in ADK, and is not given here."""
    stand_ins = [simulated_user_stand_in(scenario)] if scenario else []
    parts = [part for invocation in invocations for part in _parts(invocation.get("userContent"))]
    if any(not text(part, "text") for part in parts):
        stand_ins.append(stand_in("a part of the user's message is not text: give attachments"))
    return stand_ins


def _rubrics(holder: Json) -> list[Json]:
    return objects_of(holder.get("rubrics"))


def _rubric_judge(rubric: Json) -> Entry:
    rubric = camel_keys(rubric)
    criterion = text(camel_keys(rubric.get("rubricContent")), "textProperty")
    if criterion is None:
        return stand_in("a rubric has no text", rubric)
    return judge(criterion) | {"name": rubric.get("rubricId"), "target": "conversation"}
