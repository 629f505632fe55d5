"""A run as one call of get_run reads it."""

from dataclasses import dataclass
from typing import Self

from evalwright.core.runs import Totals
from evalwright.engine.plan.selection import variant_number
from evalwright.storage import run_totals, runs
from evalwright.storage.runs import Run, Variant
from evalwright.storage.sqlite.transactions import Tx


@dataclass(frozen=True)
class RunSnapshot:
    """A run with its variants and their totals, all read in one transaction."""

    run: Run
    variants: list[Variant]
    totals: list[Totals]
    chosen: int | None
    """The number of the variant that the caller asked for, if it asked for one."""

    @classmethod
    async def read(cls, tx: Tx, ref: str, variant: str | None) -> Self:
        run = await runs.get(tx, ref)
        variants = await runs.variants(tx, run)
        totals = await run_totals.get(tx, run)
        chosen = None if variant is None else variant_number(variants, variant)
        return cls(run=run, variants=variants, totals=totals, chosen=chosen)

    @property
    def has_several_candidates(self) -> bool:
        return len(self.run.settings.candidates(self.variants)) > 1

    @property
    def shown_variants(self) -> list[int]:
        """The number of the chosen variant, or else those of all the candidates."""
        if self.chosen is not None:
            return [self.chosen]
        return list(self.run.settings.candidate_numbers(len(self.variants)))

    @property
    def single_variant(self) -> int | None:
        """The number of the chosen variant, or else of the only candidate."""
        if self.chosen is not None or self.has_several_candidates:
            return self.chosen
        return self.run.settings.first_candidate
