"""Recognising other tools' test files, and putting their records under our names."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from evalwright.core.errors import Refusal, some
from evalwright.core.notices import pass_on, warn
from evalwright.core.spec import decoded
from evalwright.formats.datasets.adk import Adk
from evalwright.formats.datasets.agent_eval_harness import AgentEvalHarness
from evalwright.formats.datasets.base import ConvertedTest, Evidence, TestFile, TestFormat
from evalwright.formats.datasets.bfcl import Bfcl
from evalwright.formats.datasets.calibrate import Calibrate
from evalwright.formats.datasets.case_folders import CaseFolders
from evalwright.formats.datasets.claude_plugin.cases import ClaudePluginEval
from evalwright.formats.datasets.deepeval import DeepEval
from evalwright.formats.datasets.humaneval import HumanEval
from evalwright.formats.datasets.inspect_ai import Inspect
from evalwright.formats.datasets.langfuse import Langfuse
from evalwright.formats.datasets.mt_bench import MtBench
from evalwright.formats.datasets.multiple_choice import MultipleChoice
from evalwright.formats.datasets.openai_evals import OpenAiEvals
from evalwright.formats.datasets.promptfoo.format import Promptfoo
from evalwright.formats.datasets.pydantic_evals import PydanticEvals
from evalwright.formats.datasets.ragas import Ragas
from evalwright.formats.datasets.skill_creator import SkillCreator
from evalwright.formats.datasets.unconverted import UNCONVERTED, Entry, UnconvertedParts
from evalwright.formats.mapping import split_tags
from evalwright.formats.readers.folders import SourceFile, named_files, source_files
from evalwright.formats.readers.json_file import SourceRecord
from evalwright.formats.recognition import only_format, take_head
from evalwright.host.project import Project

FORMATS: tuple[type[TestFormat], ...] = (
    Adk,
    AgentEvalHarness,
    Bfcl,
    Calibrate,
    CaseFolders,
    ClaudePluginEval,
    DeepEval,
    HumanEval,
    Inspect,
    Langfuse,
    MtBench,
    MultipleChoice,
    OpenAiEvals,
    Promptfoo,
    PydanticEvals,
    Ragas,
    SkillCreator,
)
"""Their order does not matter."""
Dialect = Literal[
    "plain",
    "adk",
    "agent-eval-harness",
    "bfcl",
    "calibrate",
    "cases",
    "claude-plugin-eval",
    "deepeval",
    "humaneval",
    "inspect",
    "langfuse",
    "mt-bench",
    "multiple-choice",
    "openai-evals",
    "promptfoo",
    "pydantic-evals",
    "ragas",
    "skill-creator",
]


def files_of_tests(project: Project, source: Path, dialect: Dialect | None) -> list[SourceFile]:
    """The files to read. In a folder that a tool laid out, the others are its settings and its tests' inputs."""
    if not os.path.isdir(source):
        return source_files(project, source)
    files = {kind.name: names for kind in _candidates(dialect) if (names := kind.files_in(project, source))}
    if not files:
        return source_files(project, source)
    name = only_format(list(files))
    warn("folder_layout", f"Read as a folder of {name}, from {some(files[name])}. Other files gave no tests.")
    return named_files(project, [str(source.relative_to(project.root) / file) for file in files[name]])


class TestReader:
    """Converts the records of one file that another tool wrote, and lets others through."""

    __test__ = False
    recognised: str | None
    """The tool whose format the records turned out to have."""

    def __init__(
        self,
        project: Project,
        path: Path,
        encoding: str | None,
        mapping: Mapping[str, str],
        losses: UnconvertedParts,
        *,
        graders: Sequence[Entry] = (),
    ) -> None:
        self._file = TestFile(project, path, encoding, mapping, losses, graders)
        self.recognised = None
        self.is_exact = False

    def convert(self, records: Iterator[SourceRecord], dialect: Dialect | None) -> Iterator[ConvertedTest]:
        """Each test's record. If it was converted, also the fields that a mapping's paths start from."""
        self._file = replace(self._file, is_named=dialect is not None)
        if own_records := [record for kind in _candidates(dialect) for record in kind.read(self._file)]:
            records = iter(own_records)
        head = take_head(records)
        formats = [kind(self._file, head) for kind in _candidates(dialect)]
        chosen = _best(formats) if dialect is None else next(iter(formats), None)
        has_tests = False
        with_checks = [found for found in formats if found.checks_key]
        for record in itertools.chain(head, records):
            for test in self._tests(record, chosen, with_checks):
                has_tests = True
                yield test
        if not has_tests:
            reasons = " ".join(self._file.unconverted.listed()[:3])
            raise Refusal(f"has no tests that can be read. {reasons}".strip())
        pass_on(warning for found in formats if found.name == self.recognised for warning in found.warnings())

    def _tests(
        self, record: SourceRecord, chosen: TestFormat | None, with_checks: list[TestFormat]
    ) -> Iterator[ConvertedTest]:
        # Checks that first appear far down in a file must not be dropped as unknown fields.
        chosen = chosen or next((found for found in with_checks if found.checks_key in record.fields), None)
        if chosen is None:
            yield ConvertedTest(record, None)
            return
        self.recognised = chosen.name
        self.is_exact = chosen.is_exact
        for test in chosen.tests(record):
            if test.original is not None:
                self._tag_if_unconverted(test.record)
            yield test

    def _tag_if_unconverted(self, test: SourceRecord) -> None:
        if not self._file.unconverted.note(test.where, test.fields):
            return
        tags = decoded(test.fields.get("tags")) or []
        if isinstance(tags, str):
            tags = split_tags(tags)
        # Tags of another type are refused when the test is parsed.
        test.fields["tags"] = [*tags, UNCONVERTED] if isinstance(tags, list) else tags


def _candidates(dialect: Dialect | None) -> list[type[TestFormat]]:
    return [kind for kind in FORMATS if dialect in (None, kind.name)]


def _best(formats: list[TestFormat]) -> TestFormat | None:
    """The format that the file has the most evidence for, if any."""
    evidence = {found.name: found.file_evidence() for found in formats}
    most = max(evidence.values())
    if most is Evidence.NONE:
        return None
    name = only_format([name for name, strength in evidence.items() if strength is most])
    return next(found for found in formats if found.name == name)
