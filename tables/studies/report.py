"""The results of a whole study."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...learning.privacy.accounting import Guarantee
from ...learning.statistics.plans import Plan
from ...learning.statistics.results import Result, Section
from ...schemas.errors import WarifuError
from ...schemas.wording import for_command_line, worded
from ..files import write_whole

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class StudyReport:
    """A study's results, in the order of its plan. Taking one that was refused raises the reason."""

    job: str
    protocol: str
    plan: Plan
    rounds: int
    sections: tuple[Section, ...]

    def __len__(self) -> int:
        return len(self.sections)

    def __getitem__(self, number: int) -> Result:
        return self.sections[number].result()

    def __iter__(self) -> Iterator[Result]:
        return map(Section.result, self.sections)

    @property
    def privacy(self) -> Guarantee | None:
        """The guarantee of all results together, or None if they are exact."""
        return Guarantee.of(self.plan.policy.rho)

    @property
    def results(self) -> list[tuple[str, Result]]:
        """The title and the result of each analysis that has one."""
        return [(each.title, each.outcome) for each in self.sections if isinstance(each.outcome, Result)]

    @property
    def failures(self) -> list[tuple[str, WarifuError]]:
        """The title of each analysis that has no result, and the reason."""
        return [(each.title, each.outcome) for each in self.sections if isinstance(each.outcome, WarifuError)]

    def to_json(self) -> dict[str, Any]:
        """Return the results as plain values. An analysis without one has "error" instead."""
        analyses = []
        for section in self.sections:
            outcome = section.outcome
            if isinstance(outcome, WarifuError):
                figures = {"error": worded(outcome.message, for_command_line)}
            else:
                figures = outcome.to_json()
            analyses.append({"kind": section.command, "title": section.title} | figures)
        privacy = self.privacy and self.privacy.model_dump()
        about = {"title": self.plan.title, "rows": self.plan.rows, "rounds": self.rounds, "privacy": privacy}
        return about | {"analyses": analyses}

    def to_pandas(self) -> "pd.DataFrame":
        """Return the records of all results, one below the other, with the title of each as "analysis"."""
        import pandas as pd

        return pd.DataFrame([{"analysis": title} | each for title, result in self.results for each in result.records()])

    def to_html(self) -> str:
        """Return the report as one page that needs no other file."""
        from .page import page

        return page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file."""
        write_whole(Path(path), self.to_html().encode())

    def _repr_html_(self) -> str:
        from .page import body

        return body(self)
