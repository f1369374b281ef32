"""A plan: a job's analyses as the submitter wrote them, with all else that is needed to work the job out.

The servers get only recipes and shares of their constants. Each owner gets the plan, sealed, and their client works the
job out again. It refuses unless the result is what was signed, so the words that an owner reads are what runs.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from ...schemas.errors import InputError, NotPermittedError, WarifuError
from ...schemas.jobs import ReleasePolicy, Rows
from ...schemas.wire import Record, as_input_error
from ...schemas.wording import phrase
from ..privacy.disclosure import MIN_TABLE_ROWS
from .base import Planned, Statistic
from .language.columns import Columns
from .language.drafts import Reads
from .language.variables import KnownVariables, Variables
from .options import CohortOptions
from .recipes import Recipe
from .registry import statistic_named

MAX_ANALYSES = 50
MAX_TITLE_CHARACTERS = 300
Title = Annotated[str, Field(max_length=MAX_TITLE_CHARACTERS)]


class Question(Record):
    """One analysis, as a user asked for it."""

    command: str
    options: str
    """In JSON."""
    title: Title = ""

    @classmethod
    def of(cls, command: str, options: CohortOptions, title: str = "") -> Self:
        return cls(command=command, options=options.model_dump_json(exclude_defaults=True), title=title)

    def read_options(self, kind: type[CohortOptions]) -> Any:
        try:
            return kind.model_validate_json(self.options)
        except ValidationError as error:
            raise as_input_error(error) from None


class Plan(Record):
    questions: Annotated[tuple[Question, ...], Field(min_length=1, max_length=MAX_ANALYSES)]
    variables: KnownVariables
    sites: dict[str, str]
    """What the column `site` holds for each table."""
    rows: Rows
    """Those of all tables together."""
    policy: ReleasePolicy
    title: Title | None = None
    """A whole study's. None for one analysis by itself."""
    purpose: str = ""
    salt: bytes = b""
    """Keeps the servers, who see the plan's digest, from testing guesses."""


@dataclass(frozen=True)
class WorkedOut:
    """One analysis of a plan, ready to run and to be read."""

    question: Question
    where: str
    planned: Planned
    recipe: Recipe
    errors: list[WarifuError]
    """What each flag of a refused cohort means."""
    notes: tuple[str, ...]


def too_small(policy: ReleasePolicy) -> WarifuError:
    """Return the error for a cohort that is empty, or too small for an exact result on other people's rows."""
    remedy = phrase("Check {where}. A row must also have a value in every column that is used.")
    if policy.limited:
        cause = f"The cohort is empty, or has under {MIN_TABLE_ROWS} of other people's rows."
        return NotPermittedError(cause, field="where", remedy=remedy)
    return InputError("The cohort is empty.", field="where", remedy=remedy)


def work_out(question: Question, variables: Variables, reads: Reads, rows: int, policy: ReleasePolicy) -> WorkedOut:
    """Plan an analysis, and add what it reads of the tables to `reads`."""
    kind: type[Statistic] = statistic_named(question.command)
    if policy.is_private:
        kind = kind.private_form()
    options = question.read_options(kind.options)
    columns = Columns(variables, reads, options.where, rows, policy)
    planned = kind.plan(options, columns)
    recipe = columns.finish()
    planned.statistic.check(len(recipe.outputs), rows)
    errors = [too_small(policy), *columns.draft.errors]
    return WorkedOut(question, " ".join(options.where.split()), planned, recipe, errors, tuple(columns.draft.notes))


def follow(plan: Plan) -> tuple[list[WorkedOut], Reads]:
    """Work a plan out again from its own variables."""
    reads = Reads()
    return [work_out(each, plan.variables, reads, plan.rows, plan.policy) for each in plan.questions], reads
