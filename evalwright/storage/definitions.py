"""Definitions: the named, versioned things that a project saves, such as agents, tests, graders and suites."""

import functools
import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import from_json

from evalwright.core.cases import grading_hash, input_hash
from evalwright.core.errors import Refusal, suggest
from evalwright.core.files.sources import NO_FILES, Sources
from evalwright.core.jsontext import digest, dumps
from evalwright.core.selectors import VersionSelector
from evalwright.core.text import quote
from evalwright.storage import pins
from evalwright.storage.sqlite.fragments import IS_VISIBLE, json_list, listed
from evalwright.storage.sqlite.transactions import Row, Tx

Kind = Literal["agent", "test", "grader", "suite", "tool", "group", "policy", "matrix"]
Change = Literal["created", "updated", "unchanged"]

_NOT_BEHAVIOUR = {"name", "description", "tags", "holdout", "cluster"}
# A ref starts with its kind's first letter, except where another kind has that letter.
_REF_LETTERS = {"tool": "o", "group": "u"}
_REF_HASH_CHARS = 12
_SUGGESTION_POOL = 2_000
_MAX_QUOTED_SELECTOR_CHARS = 300

_SELECT_VERSIONS = """
    SELECT d.id, d.ref, d.kind, d.name, d.archived, d.holdout, d.version AS latest,
           v.id AS version_id, v.version, v.hash, v.input_hash, v.created_at, v.sources, v.spec
    FROM definitions d
    JOIN versions v ON v.definition_id = d.id
"""
SELECT_LATEST = f"{_SELECT_VERSIONS} AND v.version = d.version"


@dataclass(frozen=True)
class Draft:
    """A definition that is ready to be saved."""

    name: str
    spec: dict[str, Any]
    sources: Sources = field(default_factory=Sources)


@dataclass(frozen=True)
class Saved:
    """What saving a draft came to."""

    id: int
    version_id: int
    version: int
    change: Change
    restored: bool = False
    """Whether it was archived until this save."""


@dataclass
class Version:
    """One version of a definition, together with the definition's present state."""

    id: int
    """The definition's id, which all its versions share."""
    ref: str
    """The definition's id as users see it."""
    kind: Kind
    name: str
    archived: bool
    holdout: bool
    """Whether the test is held out today, which hides its older versions too."""
    latest: int
    """The number of the definition's newest version."""
    version_id: int
    version: int
    hash: str
    """See `behaviour_hash`."""
    input_hash: str | None
    """Equal for versions of a test that ask the same question. None for other kinds."""
    created_at: float
    sources: Sources
    spec: dict[str, Any]

    @property
    def label(self) -> str:
        """Its selector, name@version."""
        return str(VersionSelector(self.name, self.version))

    @property
    def shown_name(self) -> str:
        """What to call it in a message, which must not name a held-out test."""
        return "a held-out test" if self.holdout else self.name


def read_version(row: Row) -> Version:
    """The version in a row of `SELECT_LATEST`."""
    fields = dict(zip(row.keys(), row, strict=True))
    fields["sources"] = _sources(row["sources"])
    fields["spec"] = from_json(row["spec"])
    return Version(**fields)


@functools.lru_cache(maxsize=64)
def _sources(text: str) -> Sources:
    """Most tests have the same sources, or none, so they share one object."""
    return Sources.model_validate_json(text)


def behaviour_hash(spec: dict[str, Any], sources: Sources) -> str:
    """A hash of all that can change a result: the source files, and the spec without its name, tags and the like."""
    behaviour = {key: spec[key] for key in spec.keys() - _NOT_BEHAVIOUR}
    return digest([behaviour, sources.files])


@functools.lru_cache(maxsize=1_024)
def _ref(kind: Kind, name: str) -> str:
    """The id that users see. It follows from the kind and the name, so it is the same in every store."""
    letter = _REF_LETTERS.get(kind, kind[0])
    return f"{letter}d_{digest([kind, name])[:_REF_HASH_CHARS]}"


async def save(tx: Tx, kind: Kind, drafts: Sequence[Draft]) -> list[Saved]:
    """Add a version for each draft that differs from the latest, and restore archived ones. Names must be distinct."""
    saved = await _assign_versions(tx, kind, drafts)
    pairs = list(zip(drafts, saved, strict=True))
    changed = [(draft, item) for draft, item in pairs if item.change != "unchanged"]
    changed_or_restored = [(draft, item) for draft, item in pairs if item.change != "unchanged" or item.restored]
    await _put_definitions(tx, kind, changed_or_restored)
    await _add_versions(tx, kind, changed)
    await _replace_tags(tx, changed)
    return saved


async def _assign_versions(tx: Tx, kind: Kind, drafts: Sequence[Draft]) -> list[Saved]:
    """Compare each draft with what is saved, and choose its ids beforehand, so that rows can be written in bulk."""
    existing = await by_names(tx, kind, [draft.name for draft in drafts])
    new_ids = itertools.count(await tx.value("SELECT coalesce(max(id), 0) + 1 FROM definitions"))
    new_version_ids = itertools.count(await tx.value("SELECT coalesce(max(id), 0) + 1 FROM versions"))
    saved = []
    for draft in drafts:
        old = existing.get(draft.name)
        if old is None:
            item = Saved(next(new_ids), next(new_version_ids), version=1, change="created")
        elif digest(old.spec) == digest(draft.spec) and old.sources == draft.sources:
            item = Saved(old.id, old.version_id, old.version, change="unchanged", restored=bool(old.archived))
        else:
            item = Saved(old.id, next(new_version_ids), old.version + 1, change="updated", restored=bool(old.archived))
        saved.append(item)
    return saved


async def _put_definitions(tx: Tx, kind: Kind, pairs: list[tuple[Draft, Saved]]) -> None:
    await tx.with_rows(
        """
        INSERT INTO definitions (id, ref, kind, name, folded_name, version, holdout) VALUES {rows}
        ON CONFLICT (id) DO UPDATE SET version = excluded.version, archived = 0, holdout = excluded.holdout
        """,
        (
            (
                item.id,
                _ref(kind, draft.name),
                kind,
                draft.name,
                draft.name.casefold(),
                item.version,
                draft.spec.get("holdout", False),
            )
            for draft, item in pairs
        ),
    )


async def _add_versions(tx: Tx, kind: Kind, pairs: list[tuple[Draft, Saved]]) -> None:
    now = time.time()
    await tx.with_rows(
        """
        INSERT INTO versions (id, definition_id, version, hash, input_hash, grading_hash, created_at, sources, spec)
        VALUES {rows}
        """,
        (
            (
                item.version_id,
                item.id,
                item.version,
                _hash_of(kind, draft),
                input_hash(draft.spec, draft.sources) if kind == "test" else None,
                grading_hash(draft.spec) if kind == "test" else None,
                now,
                "{}" if draft.sources is NO_FILES else draft.sources.to_json(),
                dumps(draft.spec),
            )
            for draft, item in pairs
        ),
    )


def _hash_of(kind: Kind, draft: Draft) -> str:
    spec = draft.spec
    if kind == "test" and "solution" in spec:
        # No run uses a solution, so adding one leaves the test's results and corrections its own.
        spec = {key: value for key, value in spec.items() if key != "solution"}
    return behaviour_hash(spec, draft.sources)


async def _replace_tags(tx: Tx, pairs: list[tuple[Draft, Saved]]) -> None:
    if updated := [item.id for _, item in pairs if item.change == "updated"]:
        await tx.run(f"DELETE FROM tags WHERE test_id IN {listed('ids')}", ids=json_list(updated))
    rows = ((item.id, tag) for draft, item in pairs for tag in draft.spec.get("tags", []))
    await tx.many("INSERT OR IGNORE INTO tags (test_id, tag) VALUES (?, ?)", rows)


async def by_names(tx: Tx, kind: Kind, names: Iterable[str]) -> dict[str, Version]:
    """The latest version of each of these that exists, by its exact name."""
    refs = json_list(_ref(kind, name) for name in names)
    rows = await tx.all(f"{SELECT_LATEST} WHERE d.ref IN {listed('refs')}", refs=refs)
    return {row["name"]: read_version(row) for row in rows}


async def by_version_ids(tx: Tx, version_ids: Sequence[int]) -> list[Version]:
    """These versions, in the order given."""
    rows = await tx.all(f"{_SELECT_VERSIONS} WHERE v.id IN {listed('ids')}", ids=json_list(version_ids))
    by_id = {row["version_id"]: row for row in rows}
    return [read_version(by_id[version_id]) for version_id in version_ids]


async def specs(tx: Tx, version_ids: Sequence[int]) -> list[dict[str, Any]]:
    """The specs of these versions, in the order given."""
    rows = await tx.all(f"SELECT id, spec FROM versions WHERE id IN {listed('ids')}", ids=json_list(version_ids))
    by_id = {row["id"]: row["spec"] for row in rows}
    return [from_json(by_id[version_id]) for version_id in version_ids]


def split_selector(selector: str) -> tuple[str, int | None]:
    """The name and the version number. Without a number, the name is the whole selector."""
    parsed = VersionSelector.parse(selector)
    if parsed.version is None:
        return selector, None
    return parsed.name, parsed.version


async def unpinned(tx: Tx, selector: str, segment: str | None = None) -> str:
    """An agent's selector, with @pinned replaced by the version that it stands for."""
    parsed = VersionSelector.parse(selector)
    if not parsed.pinned:
        return selector
    agent = await get(tx, "agent", parsed.name, archived_too=True)
    pin = await pins.resolve(tx, agent.id, segment)
    if pin is None:
        where = f"for {segment} or " if segment else ""
        raise Refusal(f"the agent {agent.name!r} has no pin {where}for the project. Set one with pin_version.")
    _, version = pin
    return f"{agent.name}@{version}"


async def find(tx: Tx, kind: Kind, selector: str) -> Version | None:
    """The version that an id, a name or name@version selects, or None if there is no such definition."""
    if kind == "agent":
        selector = await unpinned(tx, selector)
    name, number = split_selector(selector)
    latest = await _find_latest(tx, kind, name)
    if latest is None:
        return None
    if number is None:
        return read_version(latest)
    row = await tx.one(f"{_SELECT_VERSIONS} WHERE d.id = ? AND v.version = ?", latest["id"], number)
    if row is None:
        raise Refusal(f"the {kind} {latest['name']!r} has no version {number}; its latest is {latest['latest']}")
    return read_version(row)


async def _find_latest(tx: Tx, kind: Kind, name: str) -> Row | None:
    """Look by the exact name, then by the id, then by the name in any case. A part of a name never matches."""
    if row := await tx.one(f"{SELECT_LATEST} WHERE d.ref = ?", _ref(kind, name)):
        return row
    if row := await tx.one(f"{SELECT_LATEST} WHERE d.ref = ? AND d.kind = ?", name, kind):
        return row
    rows = await tx.all(f"{SELECT_LATEST} WHERE d.kind = ? AND d.folded_name = ?", kind, name.casefold())
    if len(rows) > 1:
        choices = " or ".join(repr(row["name"]) for row in rows)
        raise Refusal(f"{quote(name)} could be the {kind} {choices}")
    return rows[0] if rows else None


async def get(tx: Tx, kind: Kind, selector: str, *, archived_too: bool = False) -> Version:
    """Like `find`, but it refuses a definition that is missing or archived."""
    version = await find(tx, kind, selector)
    if version is None:
        suggestion = suggest(selector, await names(tx, kind), label="Saved")
        raise Refusal(f"no {kind} {quote(selector, _MAX_QUOTED_SELECTOR_CHARS)}. {suggestion}")
    if version.archived and not archived_too:
        raise Refusal(
            f"the {kind} {version.name!r} is archived. "
            f"Bring it back with archive(kind={kind!r}, name={version.name!r}, restore=true)."
        )
    return version


async def get_unversioned(tx: Tx, kind: Kind, selector: str, *, archived_too: bool = False) -> Version:
    """Like `get`, but it refuses an older version. It is for actions that apply to every version, such as linking."""
    version = await get(tx, kind, selector, archived_too=archived_too)
    if version.version != version.latest:
        raise Refusal(f"this applies to every version, so give {version.name!r} without @{version.version}")
    return version


async def names(tx: Tx, kind: Kind) -> list[str]:
    """The newest names of this kind, to suggest in place of a wrong one."""
    return await tx.column(
        f"""
        SELECT d.name
        FROM definitions d
        WHERE d.kind = :kind AND NOT d.archived AND {IS_VISIBLE}
        ORDER BY d.id DESC
        LIMIT :limit
        """,
        kind=kind,
        limit=_SUGGESTION_POOL,
    )


async def history(tx: Tx, definition_id: int, limit: int) -> list[Version]:
    """A definition's versions, newest first."""
    rows = await tx.all(f"{_SELECT_VERSIONS} WHERE d.id = ? ORDER BY v.version DESC LIMIT ?", definition_id, limit)
    return [read_version(row) for row in rows]


async def set_archived(tx: Tx, definition_id: int, archived: bool) -> bool:
    """Archive or restore a definition, and return whether that changed it."""
    sql = "UPDATE definitions SET archived = :archived WHERE id = :id AND archived != :archived"
    return bool(await tx.run(sql, archived=archived, id=definition_id))


async def all_tags(tx: Tx) -> list[str]:
    """The tags of visible tests, to suggest in place of a wrong one."""
    sql = f"SELECT DISTINCT tag FROM tags JOIN definitions d ON d.id = test_id WHERE {IS_VISIBLE} LIMIT ?"
    return await tx.column(sql, _SUGGESTION_POOL)


async def with_sources(tx: Tx, version_ids: Sequence[int]) -> list[Version]:
    """Those of these versions that have source files."""
    rows = await tx.all(
        f"{_SELECT_VERSIONS} WHERE v.id IN {listed('ids')} AND v.sources != :no_sources",
        ids=json_list(version_ids),
        no_sources="{}",
    )
    return [read_version(row) for row in rows]


async def clusters(tx: Tx, version_ids: Sequence[int]) -> dict[int, str]:
    """The cluster of each of these tests that declares one, by the version's id."""
    rows = await tx.all(
        f"SELECT id, json_extract(spec, '$.cluster') AS cluster FROM versions WHERE id IN {listed('ids')}",
        ids=json_list(version_ids),
    )
    return {row["id"]: row["cluster"] for row in rows if row["cluster"] is not None}
