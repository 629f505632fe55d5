"""Saving the tests of an imported run beside the store's own."""

from collections.abc import Iterable
from typing import Any

from evalwright.core.cases import FIXTURE_FIELDS, TestSpec, input_hash
from evalwright.core.errors import located, some
from evalwright.core.jsontext import digest
from evalwright.core.notices import Notice
from evalwright.core.spec import check_name
from evalwright.core.text import count
from evalwright.engine.imports.rows import ImportRow, twin_name
from evalwright.engine.library.frozen_graders import normalised
from evalwright.engine.library.tests import TestSaver
from evalwright.engine.plan.run_tests import imported_tools_warning
from evalwright.storage import definitions
from evalwright.storage.plans import PlannedTest

_KEPT_AS_SAVED = ("input", "graders", *FIXTURE_FIELDS)


class LogTests:
    """Saves a log's tests. A log adds to the saved tests: it never erases a field, a grader or a question."""

    def __init__(self, saver: TestSaver, *, replay: bool = False) -> None:
        self.saver = saver
        self._replay = replay
        self.graders_replaced = 0
        """How many saved tests are graded, in this run, by the import's graders instead of their own."""
        self._with_other_input: list[str] = []
        self._protected: set[int] = set()
        """The positions of the tests that stand in for tools, or give them a workspace."""
        self._with_live_tools: set[int] = set()

    async def save(self, rows: list[ImportRow]) -> list[PlannedTest]:
        """Save the tests of rows that are the first of their names, and return them as the run's tests."""
        existing = await definitions.by_names(self.saver.tx, "test", [row.test.name for row in rows])
        tests = []
        replacements: dict[str, list[dict[str, Any]]] = {}
        for row in rows:
            test = row.test
            old = existing.get(test.name)
            if old and _question(old.spec) != _question(test.stored()):
                self._with_other_input.append(old.shown_name)
                test.name = check_name(twin_name(test.name, input_hash(test.stored())))
            elif old:
                added = {key: value for key, value in test.stored().items() if key not in _KEPT_AS_SAVED}
                if self._replay and TestSpec.from_stored(old.spec).case().fixtures.replayed is None:
                    added |= {"recording": old.spec.get("recording", test.recording), "replay": True}
                graders = normalised(test.graders)
                test = TestSpec.parse({"graders": graders} | old.spec | added)
                if graders and graders != test.graders:
                    replacements[test.name] = graders
            tests.append((row.where, test))
            if test.workspace is not None or test.case().fixtures.gives_results:
                self._protected.add(row.seen.position)
        self.graders_replaced += len(replacements)

        planned = []
        for row, (where, test), (saved, grading_key) in zip(rows, tests, await self.saver.save(tests), strict=True):
            if test.name in replacements:
                with located(where):
                    grading = await self.saver.freezer.freeze(test, instead=replacements[test.name])
                grading_key = grading.key
            planned.append(PlannedTest(row.seen.position, saved.version_id, grading_key))
        return planned

    def note_tool_calls(self, positions: Iterable[int]) -> None:
        """Note the saved tests whose records called tools."""
        self._with_live_tools.update(position for position in positions if position not in self._protected)

    def warnings(self) -> list[Notice]:
        warnings = []
        if self._with_live_tools:
            warnings.append(imported_tools_warning(len(self._with_live_tools)))
        if self._with_other_input:
            names = some(self._with_other_input)
            text = f"Saved tests of these names have another input, so the file's are kept apart: {names}."
            warnings.append(Notice("input_differs", text))
        if self.graders_replaced:
            tests = count(self.graders_replaced, "saved test")
            warnings.append(
                Notice("graders_replaced", f"For this run only, the given graders replace those of {tests}.")
            )
        if updated := self.saver.counts["updated"]:
            warnings.append(Notice("tests_updated", f"The import gave {count(updated, 'saved test')} a new version."))
        return warnings


def _question(stored: dict[str, Any]) -> str:
    """A hash of what a stored test asks, apart from its fixtures."""
    return digest([stored.get("input", "").strip(), stored.get("messages"), stored.get("choices"), stored.get("vars")])
