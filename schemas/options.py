"""Declares each option once: its name, its type, its limits and its help.

The Python API validates keywords with such a declaration, the command builds its flags from it, and the estimators
their parameters.
"""

from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from .errors import InputError
from .jobs import Hidden
from .wire import checked
from .wording import phrase


@dataclass(frozen=True)
class Help:
    """How a front end presents an option. It goes into the option's `Annotated` type."""

    group: str
    """The heading that the option stands under."""
    metavar: str | None
    """What stands for its value, or None for a switch."""
    text: str
    repeats: bool = False
    """Whether its flag may be given several times, for a list of values."""


def help_of(field: FieldInfo) -> Help:
    """Return the help that an option was declared with."""
    return next(each for each in field.metadata if isinstance(each, Help))


def _first_type(annotation: Any) -> Any:
    """Return an option's type without its annotations, and without None."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _first_type(next(each for each in get_args(annotation) if each is not NoneType))
    return annotation


def type_to_parse(annotation: Any) -> type:
    """Return bool, int or float where that is an option's type. Any other reaches its model as text."""
    kind = _first_type(annotation)
    return kind if kind in (bool, int, float) else str


def choices_of(annotation: Any) -> tuple[str, ...]:
    """Return the only values that an option can have, or none if it has no such list."""
    kind = _first_type(annotation)
    return tuple(map(str, get_args(kind))) if get_origin(kind) is Literal else ()


class Options(BaseModel):
    """What a user chose. An option that is None leaves the choice to warifu.

    Rules between options go into a pydantic `model_validator` that raises `InputError`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def checked(cls, **keywords: Any) -> Self:
        """Validate a user's keywords, or raise an `InputError` that names the one at fault."""
        return checked(cls, **given(keywords))

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> Self:
        """Remove these options from a user's keywords, and return them validated."""
        return cls.checked(**{name: keywords.pop(name) for name in cls.model_fields if name in keywords})

    @classmethod
    def offered(cls) -> dict[str, FieldInfo]:
        """Return the options that a front end presents, which are those with a `Help`."""
        fields = cls.model_fields.items()
        return {name: field for name, field in fields if any(isinstance(each, Help) for each in field.metadata)}


def given(keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that say something. None and False are the same as leaving one out."""
    return {name: value for name, value in keywords.items() if value is not None and value is not False}


def _layer_sizes(value: Any) -> Any:
    """Also accept one number, or the command line's "64,32"."""
    if isinstance(value, int):
        return (value,)
    if not isinstance(value, str):
        return value
    try:
        return [int(size) for size in value.split(",")]
    except ValueError:
        raise InputError(
            phrase("{hidden} takes the sizes of the layers, such as 32 or 64,32."), field="hidden"
        ) from None


LayerSizes = Annotated[Hidden, Field(min_length=1), BeforeValidator(_layer_sizes)]
"""The type of an option that gives a network's hidden layers."""
