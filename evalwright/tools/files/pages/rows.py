"""One trial for a page: its row in the list, and its card with the verdict."""

from typing import Any

from evalwright.core.corrections import in_force
from evalwright.core.jsontext import as_text
from evalwright.core.messages import text_of
from evalwright.core.scores import MEASURES_ONLY
from evalwright.core.text import clip
from evalwright.engine.exports import reader
from evalwright.engine.exports.reader import ExportedTrial
from evalwright.engine.library.frozen_graders import Grading
from evalwright.graders.base import Grader
from evalwright.storage import plans, runs, trials
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.files import trial_cards
from evalwright.tools.files.page_attachments import PageAttachments

PREVIEW_CHARS = 200
# A page that holds one trial at a time can have a card this many times as large as a report's.
LONE_CARD_SCALE = 10


def row(
    exported: ExportedTrial, column: int, *, cluster: str | None = None, change: str | None = None
) -> dict[str, Any]:
    """A trial's row in the list, with all that the filters look at. Empty fields are left out."""
    trial = exported.trial
    transcript = exported.transcript
    scores = [score for score in exported.scores if score.grader not in MEASURES_ONLY]
    labels = {item.verdict for item in in_force(exported.corrections) if item.scope != "item"}
    fields = {
        "id": exported.id,
        "test": trial.test,
        "column": column,
        "repetition": trial.repetition,
        "outcome": trial.outcome,
        "input": clip(_input_text(exported), PREVIEW_CHARS),
        "output": clip(transcript.output, PREVIEW_CHARS) if transcript else None,
        "reason": clip(trial.reason, PREVIEW_CHARS),
        "change": change,
        "cluster": cluster,
        "tags": exported.test.spec.get("tags"),
        "failed_graders": [score.grader for score in scores if score.verdict != "passed"],
        "labels": sorted(labels),
        "predicted": [score.label for score in scores if score.label is not None],
        "latency_ms": transcript.latency_ms if transcript else None,
        "cost_usd": (transcript.usage.cost_usd or None) if transcript else None,
    }
    return {name: value for name, value in fields.items() if value not in (None, "", [])}


def _input_text(exported: ExportedTrial) -> str:
    """What a trial was asked. An imported repetition can have been asked something other than its test's input."""
    of_test = _test_input_text(exported.test.spec)
    transcript = exported.transcript
    prompt = transcript.messages[: transcript.prompt_length] if transcript else []
    asked = [message.text for message in prompt if message.role == "user"]
    is_only_vars = exported.test.spec.get("input") is None and not exported.test.spec.get("messages")
    if not asked or is_only_vars or any(of_test in message.text for message in prompt):
        return of_test
    return asked[-1]


def _test_input_text(spec: dict[str, Any]) -> str:
    """What a test asks: its input, or the user's last message, or else its variables."""
    if spec.get("input") is not None:
        return as_text(spec["input"])
    asked = [message for message in spec.get("messages") or () if message.get("role") == "user"]
    if asked:
        return text_of(asked[-1].get("content"))
    return as_text(spec["vars"]) if spec.get("vars") else ""


async def state_graders(tx: Tx, run: Run, exported: ExportedTrial) -> list[Grader]:
    """The graders of a trial that changed a workspace, from which its card tells the unwanted changes."""
    if exported.transcript is None or exported.transcript.end_state is None:
        return []
    grading = Grading.load(await plans.grading_of(tx, run, exported.trial.number))
    return [grader for _, grader in grading.graders]


async def read_card(tx: Tx, trial_id: str) -> trial_cards.Card:
    """The card of the trial with this id, with its verdict and its attached files. A held-out one is refused."""
    run, trial = await trials.get(tx, trial_id)
    scope = reader.ExportScope(run, await runs.variants(tx, run), [trial.variant])
    [exported] = await reader.read_page(tx, scope, [trial])
    files = PageAttachments()
    await files.add(tx, [exported.test])
    graders = await state_graders(tx, run, exported)
    return trial_cards.card(exported, LONE_CARD_SCALE, graders=graders) | {"files": files.urls}
