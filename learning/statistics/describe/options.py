"""What a user asks of a Table 1, and the columns that this means."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field

from ....schemas.errors import InputError
from ....schemas.options import Help
from ....schemas.wording import phrase
from ..language.columns import Columns, Factor, blaming
from ..language.syntax import Call, Expression, Name, shown, unwrapped, words_of
from ..options import ANALYSIS, CohortOptions

MAX_COLUMNS = 1000
NumberT = TypeVar("NumberT")


def _split(value: Any) -> Any:
    """Also accept one text, which is cut at the commas that are outside brackets and quotes."""
    if not isinstance(value, str):
        return value
    parts, depth, quote = [""], 0, ""
    for character in value:
        if character in '`"' and quote in ("", character):
            quote = "" if quote else character
        elif not quote:
            depth += (character in "([") - (character in ")]")
        if character == "," and depth <= 0 and not quote:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


class DescribeOptions(CohortOptions):
    by: Annotated[
        str, Help(ANALYSIS, "COLUMN", "Compare the groups of a column, such as sex, site or cut(age, [65]).")
    ] = ""
    columns: Annotated[
        tuple[str, ...],
        BeforeValidator(_split),
        Field(max_length=MAX_COLUMNS),
        Help(ANALYSIS, "A,B,...", "Describe only these. C(stage) counts the values of a number. Default: all."),
    ] = ()

    def mentioned(self) -> list[str] | None:
        if not self.columns:
            return None
        return [
            *(super().mentioned() or ()),
            *self.columns,
            *(word for text in self.columns for word in words_of(text)),
        ]


def groups_of(by: str, columns: Columns, most: int) -> Factor | None:
    """Return the groups that the option `by` names. A row that is in none is left out as incomplete."""
    if not by.strip():
        return None
    with blaming("by"):
        groups = columns.factor(columns.expression(by))
        if len(groups.levels) > most:
            raise InputError(f"{shown(by)} has {len(groups.levels)} groups, and the limit is {most}.")
    return groups


def chosen_columns(
    options: DescribeOptions, columns: Columns, number: Callable[[Columns, Expression], NumberT]
) -> dict[str, Factor | NumberT]:
    """Return each column to describe, as categories or as what `number` makes of it."""
    grouped = _column_of(columns.expression(options.by), columns) if options.by.strip() else None
    usual = () if options.columns else [name for name in columns.variables.names() if name != grouped]
    chosen: dict[str, Factor | NumberT] = {}
    seen = {grouped}
    for text in options.columns or usual:
        with blaming("columns"):
            expression = Name(text) if usual else columns.expression(text)
            name = _column_of(expression, columns)
            if name is not None and name in seen:
                # The mean of a few codes would give their withheld counts back.
                raise InputError(f"{shown(name)} comes twice.", remedy=phrase("Name it once, in {columns} or in {by}."))
            seen.add(name)
            is_factor = columns.is_factor(expression) or _has_two_values(expression, columns)
            label = name or str(expression)
            chosen[label] = columns.factor(expression, optional=True) if is_factor else number(columns, expression)
    if not chosen:
        raise InputError("The tables have no column in common that can be described.", field="columns")
    return chosen


def _column_of(expression: Expression, columns: Columns) -> str | None:
    """Return the name of the column that an expression stands for as a whole, as both x and C(x) do."""
    match unwrapped(expression):
        case Name(name):
            return columns.variable(name).name
        case Call(function, (argument, *_)) as call if function != "cut" and columns.is_factor(call):
            return None if columns.is_binary(call) else _column_of(argument, columns)
    return None


def _has_two_values(expression: Expression, columns: Columns) -> bool:
    if not isinstance(name := unwrapped(expression), Name):
        return False
    variable = columns.variable(name.name)
    has_third = variable.has_rare and not variable.rare_levels
    return len(variable.levels) == 2 and not has_third
