"""The options that choose between a private result and an exact one, declared once for every kind of job."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from ...schemas.errors import InputError
from ...schemas.jobs import Purpose
from ...schemas.options import Help, Options
from ...schemas.wording import phrase
from .accounting import DEFAULT_EPSILON, MAX_EPSILON, MIN_EPSILON, rho_of

_PRIVACY = "Privacy"
_LIMITS = "Further limits"
GRANT_JOBS = 10
GRANT_DAYS = 30

Budget = Annotated[float, Field(ge=0, le=MAX_EPSILON)]


class Privacy(Options):
    """What a submitter says about a job's result."""

    epsilon: Annotated[
        Annotated[float, Field(ge=MIN_EPSILON, le=MAX_EPSILON)] | None,
        Help(_PRIVACY, "E", "Give a differentially private result. Default: 3 on others' rows, exact on your own."),
    ] = None
    exact: Annotated[bool, Help(_PRIVACY, None, "Add no noise. Each owner must allow that.")] = False
    purpose: Annotated[Purpose, Help(_PRIVACY, "TEXT", "What the job is for. The owners read it.")] = ""

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.epsilon and self.exact:
            raise InputError(phrase("Give {epsilon} or {exact}, not both."), field="exact")
        return self

    def rho(self, uses_others_rows: bool) -> int:
        """Return what the job will spend, which is 0 if it is exact."""
        if self.epsilon:
            return rho_of(self.epsilon)
        return rho_of(DEFAULT_EPSILON) if uses_others_rows and not self.exact else 0


DEFAULT_PRIVACY = Privacy()


class BudgetOptions(Options):
    """An owner's choice of a budget."""

    budget: Budget


class GrantOptions(Options):
    """The limits of a grant."""

    jobs: Annotated[int, Help("", "N", f"How many jobs it covers. Default: {GRANT_JOBS}.")] = GRANT_JOBS
    days: Annotated[float, Help("", "N", f"How long it lasts. Default: {GRANT_DAYS}.")] = GRANT_DAYS
    learners: Annotated[tuple[str, ...], Help(_LIMITS, "NAME", "Only this learner. Repeatable.", repeats=True)] = ()
    most_steps: Annotated[int | None, Help(_LIMITS, "N", "No job may take more steps.")] = None
    least_batch_size: Annotated[int | None, Help(_LIMITS, "N", "No job may take fewer rows a step.")] = None
    only_kept: Annotated[bool, Help(_LIMITS, None, "Only models that stay in shares.")] = False
    columns: Annotated[str | None, Help(_LIMITS, "A,B,...", "Only these columns.")] = None
    outcome: Annotated[str | None, Help(_LIMITS, "COLUMN", "Only to predict this column.")] = None


def budget_rho(epsilon: float) -> int:
    """Return the rho of a budget that an owner gave as an epsilon, or refuse it."""
    return rho_of(BudgetOptions.checked(budget=epsilon).budget)


def needs_exact(what: str, field: str | None = None) -> InputError:
    """Return the error for something that has no private form."""
    return InputError(
        phrase("{} has no private form, so it needs {exact}.", what),
        field=field,
        remedy=phrase("Each owner must then allow an exact result. On your own rows, leave out {epsilon}."),
    )
