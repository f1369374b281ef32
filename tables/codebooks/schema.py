"""Reads a codebook: a Frictionless Table Schema in JSON, as https://datapackage.org/standard/table-schema defines it.

The standard lets a field have further properties. Ours are `unit`, and `site` for how one site's export differs from
what was agreed.
"""

import difflib
import json
import os
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_READ_COLUMNS
from ...schemas.wording import action, phrase
from ..columns import category_key
from ..reading.sheet import loose, quoted, tidy

MAX_CODEBOOK_BYTES = 16 << 20
MAX_LISTED_VALUES = 10_000
"""The limit on each list of one field, such as its categories."""
NUMERIC_TYPES = ("number", "integer", "year")
DATE_TYPES = ("date", "datetime")

FieldType = Literal[
    "string", "number", "integer", "boolean", "object", "array", "list", "datetime", "date", "time", "year",
    "yearmonth", "duration", "geopoint", "geojson", "any",
]  # fmt: skip
Value = str | bool | int | float
Bound = float | str
"""The standard also allows a bound as text, which a date's has to be."""

_SLIP_LIKENESS = 0.85
"""An unknown property that is this like one of ours is taken for a slip of the keyboard."""
_LIMITED = Field(max_length=MAX_LISTED_VALUES)


def text_of(value: Value) -> str:
    """Return a codebook's value as a cell would hold it."""
    return category_key(str(value))


def _as_object(value: Any) -> Any:
    """Also accept a bare value, where the standard allows that or an object with a label."""
    return value if isinstance(value, dict) else {"value": value}


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _refuse_repeats(what: str, keys: Iterable[str]) -> None:
    for key, count in Counter(keys).items():
        if count > 1:
            raise ValueError(f"the {what} {quoted(key)} occurs {count} times")


class _Descriptor(BaseModel):
    """A JSON object that may hold properties which do not concern warifu."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_slips(cls, given: Any) -> Any:
        """Refuse a property such as "missingvalues", which would otherwise do nothing without a word."""
        known = [to_camel(name) for name in cls.model_fields]
        for name in given if isinstance(given, dict) else ():
            if name not in known and (close := difflib.get_close_matches(name, known, 1, _SLIP_LIKENESS)):
                raise ValueError(f"{quoted(name)} should be spelled {quoted(close[0])}")
        return given


class Labelled(_Descriptor):
    """A category or a missing code."""

    value: Value
    label: str | None = None


_Values = Annotated[tuple[Annotated[Labelled, BeforeValidator(_as_object)], ...], _LIMITED]
_Names = Annotated[tuple[str, ...], BeforeValidator(_as_list), _LIMITED]


class Constraints(_Descriptor):
    """What every value of a field must meet, once the site's mapping has been applied."""

    model_config = ConfigDict(extra="forbid")  # the standard asks for an error where a constraint is not checked

    required: bool = False
    unique: bool = False
    minimum: Bound | None = None
    maximum: Bound | None = None
    exclusive_minimum: Bound | None = None
    exclusive_maximum: Bound | None = None
    min_length: int | None = None
    max_length: int | None = None
    pattern: str | None = None
    enum: Annotated[tuple[Value, ...], _LIMITED] = ()

    @property
    def bounds(self) -> dict[str, Bound]:
        """The bounds that are set, by the standard's name for each."""
        names = {"minimum", "maximum", "exclusive_minimum", "exclusive_maximum"}
        return self.model_dump(include=names, exclude_none=True, by_alias=True)


class SiteMapping(_Descriptor):
    """How one site's export differs from an agreed field."""

    model_config = ConfigDict(extra="forbid")

    names: _Names = ()
    """What the export may call the column."""
    missing_values: _Values = ()
    """Missing codes on top of the agreed ones."""
    replace: Annotated[dict[str, Value | None], _LIMITED] = {}
    """Cells and what each stands for. A number is still in the site's unit, and null means missing."""
    factor: Annotated[float, Field(gt=0)] = 1
    offset: float = 0
    """The agreed value is the site's times `factor`, plus this."""

    @property
    def converts(self) -> bool:
        return (self.factor, self.offset) != (1, 0)


class AgreedField(_Descriptor):
    """One column of a codebook."""

    name: Annotated[str, Field(min_length=1)]
    type: FieldType = "any"
    format: str = "default"
    unit: Annotated[str, Field(max_length=60)] | None = None
    categories: _Values = ()
    constraints: Constraints = Constraints()
    missing_values: _Values | None = None
    """If given, they take the place of the codebook's."""
    true_values: _Names = ("true", "True", "TRUE", "1")
    false_values: _Names = ("false", "False", "FALSE", "0")
    decimal_char: Literal[".", ","] | None = None
    group_char: Annotated[str, Field(max_length=1)] | None = None
    bare_number: bool = True
    site: SiteMapping = SiteMapping()

    @cached_property
    def levels(self) -> dict[str, str]:
        """Each way to write a category, with the name that models give it: its label, or else its value."""
        if self.type == "boolean":
            true_texts = dict.fromkeys(map(text_of, (True, *self.true_values)), "True")
            return dict.fromkeys(map(text_of, (False, *self.false_values)), "False") | true_texts
        listed = self.constraints.enum if self.type in ("string", "integer", "any") else ()
        allowed = set(map(text_of, listed))
        categories = self.categories or [Labelled(value=value) for value in listed]
        by_value = {
            text_of(category.value): text_of(category.label or category.value)
            for category in categories
            if not allowed or text_of(category.value) in allowed
        }
        return {name: name for name in by_value.values()} | by_value

    @model_validator(mode="before")
    @classmethod
    def _refuse_misplaced(cls, given: Any) -> Any:
        """Refuse a property such as "factor" outside the object in which it has an effect."""
        for home, model in (("site", SiteMapping), ("constraints", Constraints)):
            for name in model.model_fields.keys() - cls.model_fields.keys():
                if isinstance(given, dict) and to_camel(name) in given:
                    raise ValueError(f"{quoted(to_camel(name))} belongs inside {quoted(home)}")
        return given

    @model_validator(mode="after")
    def _check_categories(self) -> Self:
        if self.categories and self.type not in ("string", "integer", "any"):
            raise ValueError("only the types 'string' and 'integer' can have categories")
        _refuse_repeats("category", (text_of(category.value) for category in self.categories))
        _refuse_repeats("label", (text_of(category.label or category.value) for category in self.categories))
        if self.type == "boolean":
            _refuse_repeats("true or false value", [*set(self.true_values), *set(self.false_values)])
        return self

    @model_validator(mode="after")
    def _check_mapping(self) -> Self:
        is_quantity = self.type in NUMERIC_TYPES and not self.levels
        if self.site.converts and not is_quantity:
            raise ValueError("a factor or an offset needs the type 'number' or 'integer', and no categories")
        for cell, value in self.site.replace.items():
            if value is None:
                continue
            if self.levels and text_of(value) not in self.levels:
                raise ValueError(f"{quoted(cell)} is replaced by {quoted(value)}, which is none of the categories")
            if is_quantity and number_in(value) is None:
                raise ValueError(f"{quoted(cell)} is replaced by {quoted(value)}, which is not a number")
        return self

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        for name, bound in self.constraints.bounds.items():
            if self.type in ("any", "string", "boolean"):
                raise ValueError(f"a {name} needs a type such as 'number'")
            if self.type in NUMERIC_TYPES and number_in(bound) is None:
                raise ValueError(f"the {name} {quoted(bound)} is not a number")
        return self


def number_in(value: Value) -> float | None:
    """Return the finite number that a codebook's value is or spells, if any."""
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if abs(number) < float("inf") else None


class Codebook(_Descriptor):
    """The agreed columns, with one site's mapping to them."""

    fields: Annotated[tuple[AgreedField, ...], Field(min_length=1, max_length=MAX_READ_COLUMNS)]
    fields_match: Literal["exact", "equal", "subset", "superset", "partial"] | None = None
    missing_values: _Values = ()
    primary_key: _Names = ()

    def replacements(self, field: AgreedField) -> dict[str, Value | None]:
        """Return the cells of a field that stand for something else. None means missing."""
        agreed = self.missing_values if field.missing_values is None else field.missing_values
        missing = dict.fromkeys(str(code.value) for code in (*agreed, *field.site.missing_values))
        return missing | field.site.replace

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        _refuse_repeats("field", (tidy(field.name) for field in self.fields))
        _refuse_repeats("site's name", (name for field in self.fields for name in set(map(loose, field.site.names))))
        if unknown := set(self.primary_key) - {field.name for field in self.fields}:
            raise ValueError(f"the primary key {quoted(min(unknown))} is not a field")
        return self


def read_codebook(path: str | os.PathLike[str]) -> Codebook:
    """Read and validate a codebook's file."""
    descriptor = _read_json(Path(path))
    try:
        return Codebook.model_validate(descriptor)
    except ValidationError as error:
        remedy = phrase("Correct it, or draft a new one with {}.", action("codebook"))
        raise InputError(f"{path}{_complaint(descriptor, error)}.", field="codebook", remedy=remedy) from None


def _read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CODEBOOK_BYTES + 1)
        if len(content) <= MAX_CODEBOOK_BYTES:
            return json.loads(content, object_pairs_hook=_without_repeats)
        problem = f"is larger than {MAX_CODEBOOK_BYTES >> 20} MB, which is the limit for a codebook"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except json.JSONDecodeError as error:
        problem = f"is not JSON, at line {error.lineno}, column {error.colno}: {error.msg}"
    except UnicodeDecodeError:
        problem = "is not UTF-8 text"
    except RecursionError:
        problem = "is nested too deeply"
    except ValueError as error:
        problem = f"is not a codebook: {error}"
    raise InputError(f"{path} {problem}.", field="codebook")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object. Python would keep only the last of two properties with one name."""
    _refuse_repeats("property", (name for name, _ in pairs))
    return dict(pairs)


def _complaint(descriptor: Any, error: ValidationError) -> str:
    """Return where a codebook is wrong and why, to follow its path."""
    problem = error.errors()[0]
    place = list(problem["loc"])
    parts = [""]
    if len(place) > 1 and place[0] == "fields":
        index = int(place[1])
        field = descriptor["fields"][index]
        is_named = isinstance(field, dict) and "name" in field
        parts.append(f"field {quoted(field['name']) if is_named else index + 1}")
        place = place[2:]
    # Of a value that may have several types, pydantic also names the first that it tried.
    if properties := [name for name in place if isinstance(name, str) and name not in ("str", "float")]:
        parts.append(f"property {quoted('.'.join(properties))}")
    own_words = {
        "model_type": "this must be a JSON object",
        "tuple_type": "this must be a JSON array",
        "missing": "a Table Schema must have this",
        "extra_forbidden": "warifu does not know this, and would not apply it",
    }
    reason = own_words.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{', '.join(parts)}: {reason}"
