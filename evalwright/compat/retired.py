"""Released classes whose successors behave differently. `table` leads their old names here."""

from dataclasses import dataclass

from evalwright.storage.queries.definition_lists import DefinitionFilter


@dataclass(frozen=True)
class Filter(DefinitionFilter):
    """A `DefinitionFilter` that matches held-out tests too, unless it is told otherwise."""

    holdout: bool | None = None
