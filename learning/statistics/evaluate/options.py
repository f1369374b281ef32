"""What owners are told of a model that is evaluated, and how its features follow from their columns."""

from contextlib import suppress
from typing import Annotated, Self

from pydantic import Field, model_validator

from ....schemas.errors import InputError
from ....schemas.jobs import KeptModel, LearnerSettings
from ....schemas.options import Help
from ....schemas.wire import Id, Record
from ....schemas.wording import phrase
from ...learners.base import Learner
from ...learners.registry import read_learner
from ..describe.options import groups_of
from ..language.columns import Columns, Factor
from ..language.drafts import Form
from ..language.syntax import Chain, Literal, Name, shown
from ..language.variables import SITE
from ..options import ANALYSIS, CohortOptions

MAX_GROUPS = 100
NO_GROUPS = "none"


class ModelColumn(Record):
    """One column as a model reads it: a number, or its `categories`. With neither, it has no effect."""

    name: str
    categories: tuple[str, ...] = ()
    rare_codes: tuple[float, ...] = ()
    """The number that stands for each category in a table where it is too rare to name."""
    origin: float = 0.0
    unit: Annotated[float, Field(ge=0)] = 0.0
    limit: float = 0.0
    """A number that is more than this many units from its origin is refused."""
    unit_name: str | None = None
    flags_missing: bool = False

    @model_validator(mode="after")
    def _check_codes(self) -> Self:
        if len(self.rare_codes) != len(self.categories):
            raise ValueError("each category needs its code")
        return self

    @property
    def is_read(self) -> bool:
        return bool(self.categories or self.unit or self.flags_missing)


class ModelFacts(Record):
    """All of a model but its parameters."""

    training: LearnerSettings
    inputs: tuple[ModelColumn, ...]
    target: ModelColumn
    positive: str | None = None
    job: str = ""
    kept_as: Id | None = None

    @model_validator(mode="after")
    def _check_learner(self) -> Self:
        if self.learner.task != ("classification" if self.target.categories else "regression"):
            raise ValueError("the learner does not fit the target")
        return self

    @property
    def learner(self) -> Learner:
        return read_learner(self.training)

    @property
    def kept(self) -> KeptModel | None:
        return KeptModel(job=self.job, transcript=bytes.fromhex(self.kept_as)) if self.kept_as else None

    def in_words(self) -> str:
        names = ", ".join(column.name for column in self.inputs if column.is_read)
        parameters = f"kept in shares by job {self.job}" if self.kept else "whose parameters only the submitter knows"
        return f"a test of a {self.learner.name} model of {self.target.name} on {names}, {parameters}"


class EvaluateOptions(CohortOptions):
    by: Annotated[str, Help(ANALYSIS, "COLUMN", "Give figures for these groups, or for none. Default: site.")] = ""
    model: ModelFacts
    """It comes from the user's model, and is no option of theirs."""

    def mentioned(self) -> list[str] | None:
        columns = [column.name for column in (*self.model.inputs, self.model.target) if column.is_read]
        return [*(super().mentioned() or ()), *columns, SITE]


def evaluated_groups(by: str, columns: Columns) -> Factor | None:
    """Return the groups that a user named, or else the sites, if there are several and each row has one."""
    if by:
        return None if by == NO_GROUPS and not columns.variables.has(by) else groups_of(by, columns, MAX_GROUPS)
    with suppress(InputError):
        site = columns.variables.find(SITE)
        if 1 < len(site.levels) <= MAX_GROUPS and not (site.has_gaps or site.has_rare):
            return groups_of(SITE, columns, MAX_GROUPS)
    return None


def feature_places(model: ModelFacts, columns: Columns) -> tuple[int, ...]:
    """Ask for the model's features. A missing number is its origin, and an unknown category sets no feature."""
    places = []
    for column in model.inputs:
        if column.categories:
            _match_categories(column, columns)
            places += [columns.is_level(column.name, label) for label in column.categories]
        else:
            places.append(
                _number(column, columns) if column.unit else columns.draft.output(columns.draft.linear(Form()))
            )
            places += [columns.is_missing(column.name)] if column.flags_missing else []
    return tuple(places)


def target_places(model: ModelFacts, columns: Columns) -> tuple[int, ...]:
    """Ask for the number to predict, for the second of two classes, or for each of more."""
    target = model.target
    if not target.categories:
        columns.need(target.name)
        return (_number(target, columns),)
    _match_categories(target, columns)
    has_two = len(target.categories) == 2
    columns.need(target.name, target.categories if has_two else ())
    return tuple(columns.is_level(target.name, label) for label in target.categories[has_two:])


def _match_categories(column: ModelColumn, columns: Columns) -> None:
    """Look for the model's categories, and note those that are new. Refuse a column that is coded otherwise."""
    variable = columns.variable(column.name)
    columns.look_for(column.name, dict(zip(column.categories, column.rare_codes, strict=True)))
    matched = {variable.level(label) for label in column.categories}
    new = [level for place, level in enumerate(variable.levels) if place not in matched]
    if new and len(new) == len(variable.levels):
        raise InputError(
            f"Column {shown(column.name)} has categories such as {shown(new[0])}, and none that the model knows, such "
            f"as {shown(column.categories[0])}.",
            remedy=phrase("Map them in a {codebook}."),
        )
    if new:
        listed = ", ".join(map(shown, new[:5])) + " and more" * (len(new) > 5)
        columns.draft.notes[f"The model does not know {listed} in {shown(column.name)}."] = None


def _number(column: ModelColumn, columns: Columns) -> int:
    if not column.unit:
        raise InputError(f"The model's target {shown(column.name)} never varied.")
    place = columns.standardised(column.name, column.origin, column.unit)
    quantity = columns.variable(column.name).quantity
    if quantity and quantity.unit_name and column.unit_name and quantity.unit_name != column.unit_name:
        raise InputError(
            f"Column {shown(column.name)} is in {quantity.unit_name}, and the model takes it in {column.unit_name}.",
            remedy=phrase("Convert it in a {codebook}."),
        )
    error = InputError(
        f"Column {shown(column.name)} has a value far outside all that the model was trained on, where it was near "
        f"{column.origin:.4g}.",
        remedy=phrase("Check its unit, or leave those rows out with {where}."),
    )
    name = Name(column.name)
    low, high = (
        Literal(end, f"{end:g}") for end in (column.origin + sign * column.limit * column.unit for sign in (-1, 1))
    )
    for operands in () if columns.policy.is_private else [(name, low), (high, name)]:
        columns.refuse_negative(Chain(operands, ("-",)), error)
    return place
