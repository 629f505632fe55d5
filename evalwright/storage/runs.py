"""Stored runs, with their variants and warnings."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evalwright.core.errors import Refusal, suggest
from evalwright.core.files.sources import Sources
from evalwright.core.jsontext import dumps
from evalwright.core.monitors import WINDOW_INCOMPLETE, WINDOW_OPEN
from evalwright.core.notices import Notice, code_of, has_code, stored_notice, stored_notices
from evalwright.core.runs import ACTIVE, RunType, Status, new_run_id
from evalwright.core.selectors import LATEST, VariantSelector, VersionSelector
from evalwright.core.settings import Settings
from evalwright.core.text import quote
from evalwright.storage.sqlite.fragments import ACTIVE_STATUSES, JOIN_VERSION_OF_ANY_TEST, json_list
from evalwright.storage.sqlite.transactions import Row, Tx

OTHER_STORE = "agent_of_other_store"
"""The level that names the agent of a baseline from another store."""
_SUGGESTED_RUNS = 10
SELECT_RUNS = """
    SELECT id, ref, type, status, stop_reason, stop_code, name, note, settings, warnings, warning_codes, rescore_of,
           idempotency_key, request_hash, owner, lease_until, cancel_requested, created_at, ended_at
    FROM runs
"""


@dataclass(frozen=True)
class Run:
    """A run as it stood when it was read."""

    id: int
    ref: str
    """Its id as users see it, such as r_7k2m9x."""
    type: RunType
    status: Status
    stop_reason: Notice | None
    name: str | None
    note: str | None
    settings: Settings
    warnings: list[Notice]
    rescore_of: str | None
    idempotency_key: str | None
    request_hash: str | None
    owner: str | None
    """The process that executes it, and that alone may write its results."""
    lease_until: float | None
    cancel_requested: bool
    created_at: float
    ended_at: float | None

    @property
    def active(self) -> bool:
        return self.status in ACTIVE

    @property
    def is_open_window(self) -> bool:
        """Whether it is a window of live traffic that may get more traces. It is not active while no monitor runs."""
        return has_code(self.warnings, WINDOW_OPEN)

    @property
    def is_partial_window(self) -> bool:
        """Whether it is an open window, or a copy that was made of one."""
        return self.is_open_window or has_code(self.warnings, WINDOW_INCOMPLETE.code)

    @property
    def stop_code(self) -> str | None:
        """Why it ended as it did, such as "budget". `engine.execute.stop_reasons` has them all."""
        return None if self.stop_reason is None else code_of(self.stop_reason)

    @property
    def settled(self) -> bool:
        """Whether its stopping rule ended it, or the run that it rescores, so that pending trials are by design."""
        if self.status != "completed" or self.settings.stopping is None:
            return False
        return self.rescore_of is None or self.settings.rescores_settled

    @property
    def has_backend(self) -> bool:
        """Whether a backend calls its agents."""
        return self.settings.backend is not None and self.type not in ("import", "rescore")

    @property
    def makes_key(self) -> bool:
        """Whether it gets an OpenRouter key of its own. A rescore or an import only repeats its source's settings."""
        return self.settings.run_key is not None and self.type not in ("import", "rescore")

    def selector(self, variants: Sequence["Variant"], number: int) -> str:
        """The shortest way to name one of its variants: RUN_ID/VARIANT, or RUN_ID if it is the only one."""
        return str(VariantSelector(self.ref, variants[number].name if len(variants) > 1 else None))

    def calls(self, variant: int) -> bool:
        """Whether the run calls this variant's agent, as opposed to grading stored transcripts."""
        if self.type in ("import", "rescore"):
            return False
        return self.settings.baseline_alongside or not self.settings.is_baseline(variant)

    def reruns(self, variant: int) -> bool:
        """Whether the run calls this variant's agent to confirm flips."""
        if self.type in ("import", "rescore") or not self.settings.confirm:
            return False
        return self.settings.reruns_baseline or not self.settings.is_baseline(variant)


@dataclass(frozen=True)
class NewRun:
    """What is known of a run before it is planned."""

    type: RunType
    settings: Settings
    name: str | None = None
    note: str | None = None
    rescore_of: str | None = None
    idempotency_key: str | None = None
    request_hash: str | None = None


@dataclass(frozen=True)
class Variant:
    """One configuration of one agent. An imported one has no version and no spec."""

    name: str
    agent_id: int
    agent_name: str
    agent_version: int | None = None
    hash: str | None = None
    levels: dict[str, Any] = field(default_factory=dict)
    sources: Sources = field(default_factory=Sources)
    spec: dict[str, Any] | None = None

    @property
    def is_recorded(self) -> bool:
        """Whether it stands for the tests' own recordings."""
        return self.levels.get("recorded") is True

    @property
    def agent(self) -> str:
        """How a reply names its agent: name@version, with any overrides."""
        if self.is_recorded:
            return "recorded"
        if self.spec is None and OTHER_STORE in self.levels:
            return f"{self.levels[OTHER_STORE]} of another store"
        label = str(VersionSelector(self.agent_name, self.agent_version))
        if self.spec and "overrides" in self.levels:
            return f"{label}+{self.levels['overrides']}"
        return label


def read_run(row: Row) -> Run:
    """The run in a row of `SELECT_RUNS`."""
    fields = dict(row)
    fields["settings"] = Settings.model_validate_json(row["settings"])
    warning_codes = json.loads(fields.pop("warning_codes"))
    fields["warnings"] = stored_notices(json.loads(row["warnings"]), warning_codes)
    stop_code = fields.pop("stop_code")
    if row["stop_reason"] is not None:
        fields["stop_reason"] = stored_notice(row["stop_reason"], stop_code)
    return Run(**fields)


async def create(tx: Tx, header: NewRun, variants: Sequence[Variant]) -> Run:
    """Add a queued run and its variants. `plans` adds its tests and trials."""
    ref = await _unused_ref(tx)
    await tx.run(
        """
        INSERT INTO runs (
            ref, type, status, name, note, settings, rescore_of, idempotency_key, request_hash, created_at
        ) VALUES (
            :ref, :type, 'queued', :name, :note, :settings, :rescore_of, :idempotency_key, :request_hash, :created_at
        )
        """,
        ref=ref,
        type=header.type,
        name=header.name,
        note=header.note,
        settings=header.settings.to_json(),
        rescore_of=header.rescore_of,
        idempotency_key=header.idempotency_key,
        request_hash=header.request_hash,
        created_at=time.time(),
    )
    run = await get(tx, ref)
    await add_variants(tx, run, variants)
    return run


async def _unused_ref(tx: Tx) -> str:
    while True:
        ref = new_run_id()
        if await find(tx, ref) is None:
            return ref


async def add_variants(tx: Tx, run: Run, variants: Sequence[Variant], *, first_number: int = 0) -> None:
    await tx.many(
        """
        INSERT INTO variants (run_id, number, name, agent_id, agent_version, hash, levels, sources, spec)
        VALUES (:run_id, :number, :name, :agent_id, :agent_version, :hash, :levels, :sources, :spec)
        """,
        (
            {
                "run_id": run.id,
                "number": number,
                "name": variant.name,
                "agent_id": variant.agent_id,
                "agent_version": variant.agent_version,
                "hash": variant.hash,
                "levels": dumps(variant.levels),
                "sources": variant.sources.to_json(),
                "spec": None if variant.spec is None else dumps(variant.spec),
            }
            for number, variant in enumerate(variants, first_number)
        ),
    )


async def finish_plan(tx: Tx, run: Run, settings: Settings, warnings: Sequence[str]) -> None:
    """Record what follows from the run's tests and trials, once they are all written: settings, warnings and suites."""
    await set_settings(tx, run, settings)
    await set_warnings(tx, run, warnings)
    await tx.run(
        f"""
        INSERT INTO run_suites (run_id, suite_id)
        SELECT DISTINCT r.run_id, suite.id
        FROM run_tests r
        {JOIN_VERSION_OF_ANY_TEST}
        CROSS JOIN links l ON l.member_id = v.definition_id
        CROSS JOIN definitions suite ON suite.id = l.owner_id
        WHERE r.run_id = :run_id AND suite.kind = 'suite'
        """,
        run_id=run.id,
    )


async def set_settings(tx: Tx, run: Run, settings: Settings) -> None:
    await tx.run("UPDATE runs SET settings = ? WHERE id = ?", settings.to_json(), run.id)


async def find(tx: Tx, ref: str) -> Run | None:
    """The run with this id, or the newest for "latest". That can change, so a caller that asks twice uses its `ref`."""
    if ref.lower() == LATEST:
        row = await tx.one(f"{SELECT_RUNS} ORDER BY id DESC LIMIT 1")
    else:
        row = await tx.one(f"{SELECT_RUNS} WHERE ref = ?", ref.lower())
    return read_run(row) if row else None


async def get(tx: Tx, ref: str) -> Run:
    """Like `find`, but it refuses a run that is missing."""
    if run := await find(tx, ref):
        return run
    newest = await tx.column("SELECT ref FROM runs ORDER BY id DESC LIMIT ?", _SUGGESTED_RUNS)
    raise Refusal(f"no run {quote(ref)}. {suggest(ref, newest, label='The newest')}")


async def by_idempotency_key(tx: Tx, key: str) -> Run | None:
    row = await tx.one(f"{SELECT_RUNS} WHERE idempotency_key = ?", key)
    return read_run(row) if row else None


async def variants(tx: Tx, run: Run) -> list[Variant]:
    """The run's variants. A variant's number is its index in this list."""
    rows = await tx.all(
        """
        SELECT var.name, var.agent_id, d.name AS agent_name, var.agent_version, var.hash,
               var.levels, var.sources, var.spec
        FROM variants var
        JOIN definitions d ON d.id = var.agent_id
        WHERE var.run_id = :run_id
        ORDER BY var.number
        """,
        run_id=run.id,
    )
    return [
        Variant(
            name=row["name"],
            agent_id=row["agent_id"],
            agent_name=row["agent_name"],
            agent_version=row["agent_version"],
            hash=row["hash"],
            levels=json.loads(row["levels"]),
            sources=Sources.model_validate_json(row["sources"]),
            spec=None if row["spec"] is None else json.loads(row["spec"]),
        )
        for row in rows
    ]


async def with_variant(tx: Tx, variant: Variant, limit: int | None = None) -> list[tuple[Run, int]]:
    """The runs that called the same configuration, the latest first, each with the variant's number there."""
    rows = await tx.all(
        """
        SELECT run.ref, var.number
        FROM variants var
        JOIN runs run ON run.id = var.run_id
        WHERE var.hash = :hash AND run.type != 'rescore'
        ORDER BY run.id DESC
        LIMIT :limit
        """,
        hash=variant.hash,
        limit=-1 if limit is None else limit,
    )
    return [(await get(tx, row["ref"]), row["number"]) for row in rows]


async def add_warning(tx: Tx, run: Run, warning: Notice) -> None:
    """Add a warning to a run, in place of any that has the same code."""
    current = await get(tx, run.ref)
    others = [earlier for earlier in current.warnings if earlier.code != warning.code]
    await set_warnings(tx, run, [*others, warning])


async def remove_warning(tx: Tx, run: Run, code: str) -> None:
    current = await get(tx, run.ref)
    await set_warnings(tx, run, [warning for warning in current.warnings if warning.code != code])


async def set_warnings(tx: Tx, run: Run, warnings: Sequence[str]) -> None:
    await tx.run(
        "UPDATE runs SET warnings = :warnings, warning_codes = :codes WHERE id = :run_id",
        warnings=json_list(warnings),
        codes=json_list(code_of(warning) for warning in warnings),
        run_id=run.id,
    )


async def active(tx: Tx) -> list[Run]:
    """The runs that are queued or running."""
    return [read_run(row) for row in await tx.all(f"{SELECT_RUNS} WHERE status IN {ACTIVE_STATUSES}")]
