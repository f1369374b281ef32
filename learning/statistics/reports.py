"""The results of a whole study."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...schemas.errors import WarifuError
from ..privacy.accounting import Guarantee
from .results import Result

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Section:
    """One analysis of a study."""

    command: str
    title: str
    words: str
    """What was asked for."""
    outcome: Result | WarifuError
    """Its result, or why it has none."""


@dataclass(frozen=True)
class Report(Sequence[Result]):
    """A study's results, in the order of its plan. Taking one that was refused raises the reason."""

    title: str
    purpose: str
    sites: dict[str, str]
    """Each table's name in the column `site`."""
    rows: int
    """Those of all tables together."""
    privacy: Guarantee | None
    limited: bool
    rounds: int
    sections: list[Section]

    def __len__(self) -> int:
        return len(self.sections)

    def __getitem__(self, number: int) -> Result:  # pyright: ignore[reportIncompatibleMethodOverride]
        outcome = self.sections[number].outcome
        if isinstance(outcome, WarifuError):
            raise outcome
        return outcome

    @property
    def failures(self) -> list[tuple[str, WarifuError]]:
        """The title of each analysis that has no result, and the reason."""
        return [(each.title, each.outcome) for each in self.sections if isinstance(each.outcome, WarifuError)]

    def to_json(self) -> dict[str, Any]:
        """Return the results as plain values. An analysis without one has "error" instead."""
        analyses = []
        for section in self.sections:
            outcome = section.outcome
            figures = {"error": str(outcome)} if isinstance(outcome, WarifuError) else outcome.to_json()
            analyses.append({"kind": section.command, "title": section.title} | figures)
        privacy = self.privacy and self.privacy.model_dump()
        return {"title": self.title, "rows": self.rows, "rounds": self.rounds, "privacy": privacy, "analyses": analyses}

    def to_pandas(self) -> "pd.DataFrame":
        """Return the records of all results, one below the other, with the title of each as "analysis"."""
        import pandas as pd

        results = [(each.title, each.outcome) for each in self.sections if isinstance(each.outcome, Result)]
        return pd.DataFrame([{"analysis": title} | record for title, result in results for record in result.records()])

    def _repr_html_(self) -> str:
        parts = []
        for section in self.sections:
            outcome = section.outcome
            body = outcome._repr_html_() if isinstance(outcome, Result) else f"<p>{html.escape(str(outcome))}</p>"
            parts.append(f"<h4>{html.escape(section.title)}</h4>{body}")
        return "".join(parts)
