"""The jsonl export: one self-contained line for each trial. `imports.archive` reads it back."""

import dataclasses
import json
from typing import Any, TextIO

from anyio import to_thread

from evalwright.core.archived import FORMAT, RERUN_FORMAT, Origin, RunFacts, SavedGrader, VariantFacts
from evalwright.core.jsontext import dumps
from evalwright.core.messages import Record
from evalwright.core.runs import Totals
from evalwright.core.scores import weighted_score
from evalwright.core.selectors import VersionSelector
from evalwright.core.settings import BASELINE
from evalwright.engine.exports import reader
from evalwright.storage import archives, definitions, links, run_totals, runs
from evalwright.storage.sqlite.transactions import Tx

# The totals that an import counts again from the trials, so they are not exported.
_RECOUNTED = {"outcomes", "cells", "corrected", "rounds", "reused", "final"}
# JSON allows these in a string, but some readers of JSON Lines split at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


async def write_jsonl(tx: Tx, scope: reader.ExportScope, file: TextIO) -> int:
    """Write a run's trials, and return how many were written."""
    run = scope.run
    # Reruns compare a candidate with the baseline, and say nothing without both.
    scope = dataclasses.replace(scope, reruns=BASELINE in scope.numbers and len(scope.numbers) > 1)
    run_facts = await _run_facts(tx, run)
    variant_facts = await _variant_facts(tx, scope)
    saved = _SavedDefinitions(tx)
    written = 0
    async for page in reader.pages(tx, scope):
        details = await archives.details(tx, run, [exported.trial.number for exported in page])
        suites = await links.suites_of(tx, [exported.test.id for exported in page])
        lines = []
        for exported in page:
            trial = exported.trial
            detail = details[trial.number]
            origin = Origin(
                run=run_facts,
                variant=variant_facts[trial.variant],
                number=trial.number,
                position=trial.position,
                attempt=trial.attempt,
                transcript_id=trial.transcript_id,
                reused=trial.reused,
                imported_pass=detail["imported_pass"],
                corrected_by=detail["corrected_by"],
                graders=json.loads(detail["grading"]),
                saved_graders=await saved.graders(exported.test.spec),
                suites={name: await saved.suite(name) for name in suites.get(exported.test.id, ())},
                files=exported.test.sources,
            )
            lines.append(_line(scope, exported, origin))
        await to_thread.run_sync(_write, file, lines)
        written += len(page)
    return written


async def _run_facts(tx: Tx, run: runs.Run) -> RunFacts:
    facts = RunFacts.model_validate(run, from_attributes=True)
    facts.warning_codes = [warning.code for warning in run.warnings]
    original = run
    while original.rescore_of:
        original = await runs.get(tx, original.rescore_of)
    if run.settings.stopping and original.status != "completed" and run.status == "completed":
        # A completed run with a stopping rule reads as settled, which a rescore of one that was cut short is not.
        facts.status = original.status
    return facts


async def _variant_facts(tx: Tx, scope: reader.ExportScope) -> list[VariantFacts]:
    all_totals = await run_totals.get(tx, scope.run)
    facts = []
    for number, (variant, totals) in enumerate(zip(scope.variants, all_totals, strict=True)):
        version = variant.agent_version
        selector = VersionSelector(variant.agent_name, version)
        saved = await definitions.find(tx, "agent", str(selector)) if version else None
        facts.append(
            VariantFacts(
                number=number,
                agent=variant.agent_name,
                version=version,
                agent_hash=saved.hash if saved else None,
                trials=totals.total,
                spending=Totals(**totals.model_dump(exclude=_RECOUNTED)),
            )
        )
    return facts


class _SavedDefinitions:
    """The saved graders and suites of the tests, each read once."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._graders: dict[str, dict[str, SavedGrader]] = {}
        self._suites: dict[str, dict[str, Any]] = {}

    async def graders(self, test: dict[str, Any]) -> dict[str, SavedGrader]:
        """The saved graders that a stored test uses, by name."""
        graders: dict[str, SavedGrader] = {}
        for entry in test.get("graders", ()):
            if "use" in entry:
                graders |= await self._grader(entry["use"])
        return graders

    async def _grader(self, selector: str) -> dict[str, SavedGrader]:
        """The grader under its name, or nothing if it is not saved."""
        if selector not in self._graders:
            self._graders[selector] = {}
            if saved := await definitions.find(self._tx, "grader", selector):
                self._graders[selector][saved.name] = SavedGrader(spec=saved.spec, sources=saved.sources)
        return self._graders[selector]

    async def suite(self, name: str) -> dict[str, Any]:
        if name not in self._suites:
            self._suites[name] = (await definitions.get(self._tx, "suite", name, archived_too=True)).spec
        return self._suites[name]


def _line(scope: reader.ExportScope, exported: reader.ExportedTrial, origin: Origin) -> dict[str, Any]:
    trial = exported.trial
    transcript = exported.transcript
    levels = exported.variant.levels
    # A flow without overrides has no such level, yet differs from one with them.
    if exported.variant.spec and any("overrides" in variant.levels for variant in scope.variants):
        levels = {"overrides": "none"} | levels
    return {
        "format": RERUN_FORMAT if trial.rerun else FORMAT,
        "run_id": scope.run.ref,
        "trial_id": exported.id,
        "test": exported.test.name,
        "variant": exported.variant.name,
        "agent": exported.variant.agent,
        "levels": levels,
        "baseline": scope.run.settings.is_baseline(trial.variant),
        "repetition": trial.repetition,
        **({"rerun": True} if trial.rerun else {}),
        "outcome": trial.outcome,
        "reason": trial.reason,
        "score": weighted_score(exported.scores),
        "output": transcript.output if transcript and not transcript.verdict_only else None,
        "cost_usd": transcript.usage.cost_usd if transcript else None,
        "latency_ms": transcript.latency_ms if transcript else None,
        "prompt_tokens": transcript.usage.prompt_tokens if transcript else None,
        "completion_tokens": transcript.usage.completion_tokens if transcript else None,
        "holdout": bool(trial.holdout),
        "scores": [_as_json(score) for score in exported.scores],
        "corrections": [_as_json(correction) for correction in exported.corrections],
        "test_spec": exported.test.spec,
        "transcript": _as_json(transcript) if transcript else None,
        "origin": _as_json(origin),
    }


def _as_json(record: Record) -> dict[str, Any]:
    return record.model_dump(mode="json", exclude_defaults=True)


def _write(file: TextIO, lines: list[dict[str, Any]]) -> None:
    for text in map(dumps, lines):
        file.write((text if text.isascii() else text.translate(_LINE_BREAKS)) + "\n")
