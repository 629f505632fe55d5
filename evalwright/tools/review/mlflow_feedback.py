"""Recording the feedback that was left on a run's traces in MLflow as corrections."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pydantic import Field

from evalwright.core.corrections import Correction
from evalwright.core.errors import Refusal
from evalwright.core.spec import Spec
from evalwright.core.text import count, quote
from evalwright.engine.exports import reader
from evalwright.engine.exports.reader import ExportedTrial
from evalwright.engine.lab import Lab
from evalwright.engine.review.corrections import CorrectionInput, record
from evalwright.formats.mlflow.feedback import Feedback
from evalwright.host.secrets import Masker
from evalwright.storage import runs
from evalwright.storage.copies.long_writes import long_write
from evalwright.storage.sqlite.transactions import Tx

CHANNEL = "mlflow"


class FromMlflow(Spec):
    run_id: str
    path: str | None = Field(None, description="The path that export was given.")
    names: list[str] = Field(
        [], description="More feedback names to read as verdicts. Each is taken as a verdict on the whole trial."
    )


@dataclass
class FeedbackCounts:
    """What became of a run's feedback."""

    run_id: str
    saved: int = 0
    known: int = 0
    """Read before, or outdated by a later correction of its author's."""
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By the feedback's name and the reason."""

    def warnings(self) -> list[str]:
        return [
            f"Left out {count(times, 'assessment')} named {quote(name)}: {why}."
            for (name, why), times in self.left_out.most_common()
        ]


async def record_feedback(lab: Lab, source: FromMlflow) -> FeedbackCounts:
    """Record each author's latest feedback on each subject, unless that has been done already."""
    from evalwright.tools.files import mlflow

    async with lab.db.read() as tx:
        run = await runs.get(tx, source.run_id)
        variants = await runs.variants(tx, run)
    feedback = await mlflow.read_feedback(lab.project, run, source.path)
    scope = reader.ExportScope(run, variants, range(len(variants)), holdout=True)

    async def store(tx: Tx) -> FeedbackCounts:
        counts = FeedbackCounts(run.ref)
        by_trace: dict[str, list[Feedback]] = defaultdict(list)
        for item in sorted(feedback, key=lambda item: item.at):
            by_trace[item.trace_digest].append(item)
        async for page in reader.pages(tx, scope):
            for exported in page:
                if exported.transcript and (of_trial := by_trace.pop(mlflow.trace_digest(exported), None)):
                    await _record_of_trial(tx, exported, of_trial, source.names, counts)
        for outdated in by_trace.values():
            counts.left_out.update((item.name, "the trial has changed since it was exported") for item in outdated)
        return counts

    return await long_write(lab.db, store)


async def _record_of_trial(
    tx: Tx, exported: ExportedTrial, feedback: Sequence[Feedback], names: Collection[str], counts: FeedbackCounts
) -> None:
    """Record one trial's feedback, which is in order of time."""
    latest = {}
    for item in feedback:
        try:
            request = _request(exported, item, names)
        except Refusal as refusal:
            counts.left_out[item.name, str(refusal)] += 1
        else:
            latest[request.by, request.source, request.grader, request.on] = item, request
    for item, request in sorted(latest.values(), key=lambda pair: pair[0].at):
        if _is_known(request, item.at, exported.corrections):
            counts.known += 1
            continue
        try:
            await record(tx, request, CHANNEL)
            counts.saved += 1
        except Refusal as refusal:
            counts.left_out[item.name, str(refusal).replace(exported.id, "the trial").rstrip(".")] += 1


def _request(exported: ExportedTrial, item: Feedback, names: Collection[str]) -> CorrectionInput:
    subject = item.subject([score.grader for score in exported.scores], names)
    fields = {"trial_id": exported.id, "by": item.author, "source": item.source, "why": item.why}
    return CorrectionInput.parse(Masker().value(fields) | subject | item.judgement(of_grader="grader" in subject))


def _is_known(request: CorrectionInput, at: float, corrections: Sequence[Correction]) -> bool:
    """Whether feedback that was given at this time adds nothing to a trial's corrections, which are oldest first."""
    [scope] = request.scopes()
    own = [
        item
        for item in corrections
        if (item.trial_id, item.by, item.source) == (request.trial_id, request.by, request.source)
        and (item.scope, item.grader) == (scope, request.grader)
    ]
    if any(item.channel != CHANNEL and item.at >= at for item in own):
        return True
    read_before = [item for item in own if item.channel == CHANNEL]
    if not read_before:
        return False
    last = read_before[-1]
    return (last.rating, last.why) == (request.rating, request.why) and request.verdict in (None, last.verdict)
