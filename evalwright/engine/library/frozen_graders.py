"""Freezing a test's graders for a run: saved ones filled in, names made distinct, sources hashed."""

import functools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import from_json

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal, located
from evalwright.core.files.sources import Sources
from evalwright.core.jsontext import digest_bytes, dumps
from evalwright.core.notices import Notice
from evalwright.core.runs import FrozenGrader
from evalwright.core.scores import RESERVED_NAMES
from evalwright.core.selectors import VersionSelector
from evalwright.core.settings import Settings
from evalwright.core.text import count
from evalwright.engine.library import versions
from evalwright.engine.library.fixtures import FixtureStore
from evalwright.graders import GRADER_TYPES, GraderReference, entries_of, parse_entry, parse_grader
from evalwright.graders.base import Grader
from evalwright.host.plugins.parts import without_release
from evalwright.host.project import Project
from evalwright.host.work_limits import Breaks
from evalwright.storage import blobs, definitions
from evalwright.storage.definitions import Version
from evalwright.storage.sqlite.transactions import Tx

MAX_GRADERS = 100
_CACHED_GRADINGS = 1_000


@dataclass(frozen=True)
class Grading:
    """All the graders of one test, each as frozen for the run and as parsed."""

    key: str
    """The hash of its stored form."""
    graders: list[tuple[FrozenGrader, Grader]]

    @functools.cached_property
    def decides(self) -> bool:
        """Whether it can pass or fail a trial, which takes a required grader."""
        return any(grader.required for _, grader in self.graders)

    @functools.cached_property
    def calls_models(self) -> bool:
        return any(grader.calls_models for _, grader in self.graders)

    @functools.cached_property
    def needs_baseline(self) -> bool:
        return any(grader.needs_baseline for _, grader in self.graders)

    @functools.cached_property
    def steps(self) -> set[str]:
        """The steps of a flow that its graders name."""
        return {grader.step for _, grader in self.graders if grader.step}

    @staticmethod
    def dump(graders: Iterable[FrozenGrader]) -> bytes:
        """The stored form of a grading, which `load` reads."""
        return f"[{','.join(frozen.to_json() for frozen in graders)}]".encode()

    @staticmethod
    @functools.lru_cache(maxsize=_CACHED_GRADINGS)
    def load(content: bytes) -> "Grading":
        frozen = [FrozenGrader.model_validate(item) for item in json.loads(content)]
        return Grading(digest_bytes(content), [(item, parse_grader(item.spec)) for item in frozen])


def normalised(entries: Sequence[Any]) -> list[dict[str, Any]]:
    """Graders as they are stored, so that spelling out a default makes no new version."""
    if len(entries) > MAX_GRADERS:
        raise Refusal(f"a test can have at most {MAX_GRADERS} graders")
    stored: list[dict[str, Any]] = from_json(_normalised(dumps(list(entries))))
    return stored


@functools.lru_cache(maxsize=64)
def _normalised(text: str) -> str:
    """`normalised` from JSON to JSON, which can be cached. The tests of a file mostly have the same graders."""
    stored = []
    for index, entry in enumerate(json.loads(text)):
        with located(f"graders[{index}]"):
            # As with a grader's source files, the release of its plugin belongs to a run, and not to the test.
            stored.append(without_release(parse_entry(entry).stored()))
    return dumps(stored)


def ungraded_warning(tests: int) -> Notice:
    return Notice(
        "ungraded_tests",
        f"{count(tests, 'test')} with no required grader will be ungraded. "
        "Add graders to the tests, or give graders to rescore.",
    )


class _ResolvedGrader(NamedTuple):
    grader: Grader
    default_name: str
    sources: Sources


class GraderFreezer:
    """Turns tests' graders into `Grading`s, for the length of one transaction.

    With `for_run`, it also checks that the graders can run here, and stores them with their sources.
    """

    def __init__(self, tx: Tx, project: Project, *, for_run: bool, settings: Settings | None = None) -> None:
        self._settings = settings or Settings()
        self.skipped: set[str] = set()
        """The names of the graders that skip_judges left out."""
        self._tx = tx
        self._project = project
        self._for_run = for_run
        self.fixture_store = FixtureStore(tx, project)
        self._breaks = Breaks()
        self._gradings: dict[str, Grading] = {}
        self._saved: dict[str, Version] = {}
        self._sources: dict[tuple[str, ...], Sources] = {}

    async def freeze(self, test: TestSpec, instead: list[dict[str, Any]] | None = None) -> Grading:
        """Freeze a test's graders, or those given `instead`, and check that the test has what they need."""
        # Saving and planning both come here once for each test, and may render its templates.
        await self._breaks.take_if_due()
        entries = entries_of(test) if instead is None else instead
        cache_key = dumps(entries)
        grading = self._gradings.get(cache_key)
        if grading is None:
            if len(self._gradings) >= _CACHED_GRADINGS:
                self._gradings.clear()
            grading = await self._build(entries)
            self._gradings[cache_key] = grading
        for frozen, grader in grading.graders:
            with located(f"grader {frozen.name}"):
                grader.check_test(test)
        return grading

    async def _build(self, entries: list[dict[str, Any]]) -> Grading:
        resolved = [await self._resolve(parse_entry(entry)) for entry in entries]
        graders = []
        for name, (grader, _, sources) in zip(_distinct_names(resolved), resolved, strict=True):
            if grader.calls_models and self._settings.skip_judges:
                self.skipped.add(name)
                continue
            if model := self._settings.judge_model:
                grader = grader.with_model(model)
            with located(f"grader {name}"):
                grader.check_allowed()
            spec = grader.stored()
            frozen = FrozenGrader(name=name, hash=definitions.behaviour_hash(spec, sources), spec=spec, sources=sources)
            graders.append((frozen, grader))
        content = Grading.dump(frozen for frozen, _ in graders)
        grading = Grading(digest_bytes(content), graders)
        if self._for_run:
            await blobs.put(self._tx, {grading.key: content})
            await check_graders_ready(self._project, grading)
        return grading

    async def _resolve(self, entry: Grader | GraderReference) -> _ResolvedGrader:
        if isinstance(entry, Grader):
            patterns = tuple(entry.source_patterns(self._project))
            if self._for_run and patterns not in self._sources:
                self._sources[patterns] = await versions.store_sources(self._tx, self._project, entry)
            return _ResolvedGrader(entry, entry.default_name, sources=self._sources.get(patterns) or Sources())
        saved = await self._saved_grader(entry.use)
        overrides = entry.model_dump(exclude={"use"}, exclude_none=True)
        # Only a numbered version is held to the release of its plugin that it was saved with.
        parse = GRADER_TYPES.parse if VersionSelector.parse(entry.use).is_latest else parse_grader
        with located(f"grader {saved.name}"):
            grader = parse(saved.spec | {"name": None} | overrides)
        return _ResolvedGrader(grader, default_name=saved.spec.get("name", saved.name), sources=saved.sources)

    async def _saved_grader(self, selector: str) -> Version:
        if selector not in self._saved:
            if self._for_run:
                # This saves a new version if its source files were edited.
                self._saved[selector] = await versions.resolve(self._tx, self._project, "grader", selector)
            else:
                self._saved[selector] = await definitions.get(self._tx, "grader", selector)
        return self._saved[selector]


def _distinct_names(resolved: list[_ResolvedGrader]) -> list[str]:
    """A name for each grader: its own, or else its default one, numbered as in `contains#2` if that is taken."""
    chosen = [item.grader.name for item in resolved if item.grader.name]
    if repeated := [name for name in chosen if chosen.count(name) > 1 or name in RESERVED_NAMES]:
        raise Refusal(f"the grader name {repeated[0]!r} is taken; a test's graders need names of their own")
    taken = {*chosen, *RESERVED_NAMES}
    names = []
    for item in resolved:
        name = item.grader.name or _free_name(item.default_name, taken)
        taken.add(name)
        names.append(name)
    return names


def _free_name(stem: str, taken: set[str]) -> str:
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}#{number}"
    return name


async def check_graders_ready(project: Project, grading: Grading) -> None:
    """Refuse a grading that could not run here."""
    for frozen, grader in grading.graders:
        # Most graders need nothing, and are spared the trip to a worker thread.
        if type(grader).check_ready is not Grader.check_ready:
            with located(f"grader {frozen.name}"):
                await versions.check_ready(project, grader, frozen.sources)
