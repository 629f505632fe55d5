"""What a run's summary says of each grader of labels."""

from evalwright.analysis.classification import Classification, ClassStats, classify
from evalwright.core.text import count
from evalwright.engine.library import predictions
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools import rounding
from evalwright.tools.replies import Reply, at_most

MAX_GRADERS = 10
MAX_CLASSES = 100
"""The most classes in a reply, which its variants and graders share."""
MIN_CLASSES = 5
MAX_CONFUSIONS = 20
"""The most labels that are listed as given for one class."""


class ClassView(Reply):
    precision: float | None
    recall: float | None
    f1: float
    tests: int

    @classmethod
    def of(cls, stats: ClassStats) -> "ClassView":
        return cls(
            precision=rounding.rate(stats.precision),
            recall=rounding.rate(stats.recall),
            f1=rounding.rate(stats.f1),
            tests=stats.tests,
        )


class LabelsView(Reply):
    accuracy: float
    macro_f1: float
    classes: dict[str, ClassView] | None = None
    confusion: dict[str, dict[str, int]] | None = None
    note: str | None = None


async def label_views(tx: Tx, run: Run, variant: int, *, variants: int) -> dict[str, LabelsView]:
    """The figures of each of a variant's graders of labels, in a reply that gives them for this many variants."""
    names = run.settings.labels[: at_most(MAX_GRADERS)]
    loaded = {name: await predictions.load(tx, run, variant, name) for name in names}
    # A grader that only held-out tests have could single them out.
    shown = {name: found for name, found in loaded.items() if found.visible}
    shown = shown or {name: found for name, found in loaded.items() if found.held_out}
    most_classes = at_most(max(MIN_CLASSES, MAX_CLASSES // (variants * len(names))))
    return {name: _view(found, most_classes) for name, found in shown.items()}


def _view(found: predictions.Predictions, most_classes: int) -> LabelsView:
    """Held-out tests count in the two totals. A table, less the visible trials, would give their labels away."""
    overall = classify([*found.visible, *found.held_out])
    view = LabelsView(accuracy=rounding.rate(overall.accuracy), macro_f1=rounding.rate(overall.macro_f1))
    notes = []
    if held_out := len({prediction.test for prediction in found.held_out}):
        notes.append(f"classes and confusion leave out {count(held_out, 'held-out test')}")
    if found.visible:
        visible = classify(found.visible) if held_out else overall
        notes += _add_tables(view, visible, most_classes)
    view.note = "; ".join(notes) or None
    return view


def _add_tables(view: LabelsView, found: Classification, most_classes: int) -> list[str]:
    """Add the classes, worst first, and their rows of the matrix. It returns notes of what did not fit."""
    worst_first = sorted(found.classes, key=lambda label: found.classes[label].f1)[:most_classes]
    rows = {label: found.confusion[label] for label in worst_first if label in found.confusion}
    view.classes = {label: ClassView.of(found.classes[label]) for label in worst_first}
    view.confusion = {label: dict(row.most_common(at_most(MAX_CONFUSIONS))) for label, row in rows.items()}
    notes = []
    if len(worst_first) < len(found.classes):
        notes.append(f"only the {most_classes} of {len(found.classes):,} classes with the lowest F1 are listed")
    if any(len(row) > at_most(MAX_CONFUSIONS) for row in rows.values()):
        notes.append(f"each row of the confusion matrix has only its {MAX_CONFUSIONS} commonest labels")
    return notes
