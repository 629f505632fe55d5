"""Which corrections count, and what they make of a trial's scores."""

import math
from collections.abc import Mapping, Sequence

from evalwright.core.corrections import Correction, LabelSource, fingerprint, standing
from evalwright.core.runs import Settings
from evalwright.core.scores import CORRECTION, Aspect, Score, Verdict
from evalwright.core.text import clip, quote
from evalwright.core.transcript import Transcript


def concerning(near: Sequence[Correction], transcript: Transcript, transcript_id: int | None) -> list[Correction]:
    """Of a test's corrections, the verdicts on this transcript or on an identical one."""
    verdicts = [item for item in near if item.scope != "item"]
    same = fingerprint(transcript) if verdicts else None
    return [item for item in verdicts if item.transcript_id == transcript_id or (same and item.fingerprint == same)]


def against(corrections: list[Correction], baseline: Transcript | None) -> list[Correction]:
    """Without those made on a comparison with some other output."""
    same = baseline and fingerprint(baseline)
    return [item for item in corrections if not item.target or item.target.baseline in (None, same)]


def counted(corrections: list[Correction], settings: Settings) -> list[Correction]:
    """People's and models' corrections are never pooled: a model's count only where no person's does."""
    experts_only = settings.group_weights == "experts-only"
    kept = [item for item in standing(corrections) if item.weight and (item.expert or not experts_only)]
    human = [item for item in kept if item.source == "human"]
    return human if human or settings.corrections == "human" else kept


def majority(corrections: Sequence[Correction]) -> bool | None:
    """By weight. None if there are none, or they cancel out."""
    balance = math.fsum(item.weight if item.verdict == "pass" else -item.weight for item in corrections)
    return None if abs(balance) < 1e-9 else balance > 0


def correct(scores: list[Score], aspects: Mapping[str, Aspect | None], marks: list[Correction]) -> LabelSource | None:
    """Lay corrections over the scores, which stay readable. Gives their source, if any took effect."""
    for aspect in ("answer", "tools"):
        if ruling := _ruling([item for item in marks if item.scope == aspect]):
            covered = [score for score in scores if aspects.get(score.grader) == aspect]
            # That the calls broke no stated rule does not show that they were the right ones.
            if aspect == "tools" and ruling[0] == "passed" and all(m.inferred for m in marks if m.scope == aspect):
                covered = []
            if not any(score.required for score in covered):
                scores.append(_score(f"{CORRECTION}:{aspect}", *ruling))
            for score in covered:
                score.corrected, score.correction = ruling
    present = {score.grader_hash for score in scores}
    for score in scores:
        if ruling := _ruling([item for item in marks if item.is_about(score.grader, score.grader_hash, present)]):
            score.corrected, score.correction = ruling
    if ruling := _ruling([item for item in marks if item.scope == "trial"]):
        scores.append(_score(CORRECTION, *ruling))
    return marks[0].source if any(score.corrected for score in scores) else None


def _score(name: str, verdict: Verdict, reason: str) -> Score:
    return Score(grader=name, outcome=verdict, score=verdict == "passed", corrected=verdict, correction=reason)


def _ruling(marks: list[Correction]) -> tuple[Verdict, str] | None:
    if (passed := majority(marks)) is None:
        return None
    agreeing = [item for item in marks if (item.verdict == "pass") == passed]
    last = agreeing[-1]
    others = f", {len(agreeing)} to {len(marks) - len(agreeing)}" if len(marks) > 1 else ""
    details = [
        clip(last.why, 300),
        "" if last.should_say is None else f"should say {quote(last.should_say)}",
        *(f"should call {call['tool']}" for call in last.should_call[:3]),
        *(f"must not call {call['tool']}" for call in last.must_not_call[:3]),
    ]
    said = "; ".join(filter(None, details))
    reason = f"marked {last.verdict} by {last.by} ({last.source}{others})" + (f": {said}" if said else "")
    return "passed" if passed else "failed", reason
