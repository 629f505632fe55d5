"""A report's trials: a row for each, and its transcript packed away until it is opened. Their size is bounded."""

import base64
import gzip
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evalwright.core.jsontext import dumps
from evalwright.core.text import count
from evalwright.engine.exports.reader import ExportedTrial
from evalwright.graders.base import Grader
from evalwright.tools.files import trial_cards
from evalwright.tools.files.pages import rows
from evalwright.tools.files.pages.trial_index import Counterpart

MAX_BYTES = 30_000_000
_GZIP_LEVEL = 6
# The page writes each "<" as an escape of six characters.
_EXTRA_BYTES_PER_ESCAPE = 5


class Related(NamedTuple):
    """What a trial's row and card take from outside the trial."""

    change: str | None = None
    counterpart: Counterpart | None = None
    graders: Sequence[Grader] = ()


@dataclass(frozen=True)
class _Pack:
    """Some trials: their rows in the list, and their cards as gzip in base64."""

    rows: list[dict[str, Any]]
    cards: str
    size: int
    clipped: int


@dataclass
class _Group:
    """The packs of one kind of trial, and how many trials of that kind did not fit."""

    packs: list[_Pack] = field(default_factory=list)
    left_out: int = 0


class TrialBuffer:
    """Collects a report's trials in `room` bytes. Once it is full, failed and errored trials push the others out."""

    def __init__(self, room: int = MAX_BYTES) -> None:
        self._limit = room
        self._room = room
        self._failing = _Group()
        self._others = _Group()

    def add(
        self,
        page: Sequence[ExportedTrial],
        columns: Mapping[int, int],
        clusters: Mapping[str, str],
        related: Mapping[str, Related] | None = None,
    ) -> None:
        """Add trials. `columns` gives a column's index by variant number. The other two are by trial id."""
        failing = [exported for exported in page if _is_failing(exported)]
        others = [exported for exported in page if not _is_failing(exported)]
        for group, trials in ((self._failing, failing), (self._others, others)):
            if group.left_out:
                group.left_out += len(trials)
            elif trials:
                pack = _pack(trials, columns, clusters, related or {})
                group.packs.append(pack)
                self._room -= pack.size
                self._drop_until_it_fits()

    def _drop_until_it_fits(self) -> None:
        while self._room < 0:
            group = self._others if self._others.packs else self._failing
            dropped = group.packs.pop()
            group.left_out += len(dropped.rows)
            self._room += dropped.size

    def _packs(self) -> list[_Pack]:
        return self._failing.packs + self._others.packs

    def blocks(self) -> dict[str, Any]:
        """The page's data blocks, by their ids: one of all the rows, and one of cards for each pack."""
        packs = self._packs()
        cards = {f"cards-{index}": pack.cards for index, pack in enumerate(packs)}
        return {"trials": [pack.rows for pack in packs]} | cards

    def omissions(self) -> list[str]:
        """Sentences that say what was left out or clipped."""
        sentences = []
        if self._failing.left_out or self._others.left_out:
            sentences.append(
                f"To keep the trials under {self._limit / 1e6:g} MB, the list leaves out {self._failing.left_out:,} "
                f"failed or errored ones and {count(self._others.left_out, 'other')}. They count in every figure."
            )
        if clipped := sum(pack.clipped for pack in self._packs()):
            sentences.append(
                f"Long text is clipped in {count(clipped, 'transcript')}, and marked there. "
                "get_trial and the jsonl export have all of it."
            )
        return sentences


def _is_failing(exported: ExportedTrial) -> bool:
    return exported.trial.outcome in ("failed", "errored")


def _pack(
    trials: Sequence[ExportedTrial],
    columns: Mapping[int, int],
    clusters: Mapping[str, str],
    related: Mapping[str, Related],
) -> _Pack:
    listed = []
    cards: list[trial_cards.Card] = []
    for exported in trials:
        change, counterpart, graders = related.get(exported.id, Related())
        column = columns[exported.trial.variant]
        listed.append(rows.row(exported, column, cluster=clusters.get(exported.id), change=change))
        cards.append(trial_cards.card(exported, graders=graders) | {"counterpart": counterpart})
    compressed = gzip.compress(dumps(cards).encode(), compresslevel=_GZIP_LEVEL, mtime=0)
    encoded_cards = base64.b64encode(compressed).decode()
    encoded_rows = dumps(listed).encode()
    size = len(encoded_cards) + len(encoded_rows) + _EXTRA_BYTES_PER_ESCAPE * encoded_rows.count(b"<")
    return _Pack(rows=listed, cards=encoded_cards, size=size, clipped=sum(card["clipped"] for card in cards))
