"""Loading the labels that a variant gave, each with the right one."""

from dataclasses import dataclass, field

from anyio import to_thread

from evalwright.analysis.classification import Prediction, counted_label
from evalwright.engine.library.expectations import Expectations
from evalwright.storage.queries import scores
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx


@dataclass
class Predictions:
    """What one grader of labels saw of a variant."""

    visible: list[Prediction] = field(default_factory=list)
    held_out: list[Prediction] = field(default_factory=list)


async def load(tx: Tx, run: Run, variant: int, grader_name: str) -> Predictions:
    """The predictions of the trials that passed or failed under this grader. An agent that crashed gave no label."""
    rows = await scores.given_labels(tx, run, variant, grader_name)
    return await to_thread.run_sync(_predictions, rows, grader_name)


def _predictions(rows: list[scores.GivenLabel], grader_name: str) -> Predictions:
    found = Predictions()
    expectations = Expectations()
    for row in rows:
        if (right := expectations.of(row, grader_name).right_label) is not None:
            given = counted_label(row.verdict, given=row.label, right=right)
            predictions = found.held_out if row.holdout else found.visible
            predictions.append(Prediction(row.position, right, given))
    return found
