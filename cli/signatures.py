"""Gives a command one flag for each option that an `Options` model declares."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from ..schemas.options import given, help_of, type_to_parse
from ..schemas.wording import for_command_line, option

Command = Callable[..., None]


def with_options(declared: Mapping[str, FieldInfo], into: str = "options") -> Callable[[Command], Command]:
    """Replace a command's parameter `into` by the declared flags. It then receives those that were typed, as a dict.

    `declared` is a model's `model_fields`, or a part of them. The model, not the command, validates the values.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            options = {name: arguments.pop(name) for name in declared}
            command(**arguments, **{into: given(options)})

        parameters = []
        for parameter in inspect.signature(command).parameters.values():
            if parameter.name == into:
                parameters += [_parameter(name, declared) for name in declared]
            else:
                parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
        vars(with_flags)["__signature__"] = inspect.Signature(parameters)
        return with_flags

    return decorate


def without_parameter(command: Command, name: str) -> Command:
    """Return a command that does not offer one of its parameters, and always gets None for it."""

    @functools.wraps(command)
    def shortened(**arguments: Any) -> None:
        command(**arguments, **{name: None})

    parameters = [each for each in inspect.signature(command).parameters.values() if each.name != name]
    vars(shortened)["__signature__"] = inspect.Signature(parameters)
    return shortened


def flag_for(name: str, declared: Mapping[str, FieldInfo]) -> Any:
    """Return the flag of a declared option."""
    presentation = help_of(declared[name])
    return typer.Option(
        for_command_line(option(name)),
        metavar=presentation.metavar,
        help=presentation.text,
        rich_help_panel=presentation.group or None,
        show_default=False,
    )


def _parameter(name: str, declared: Mapping[str, FieldInfo]) -> inspect.Parameter:
    """Return the parameter from which typer makes an option's flag."""
    field = declared[name]
    flag = flag_for(name, declared)
    kind: Any = list[str] if help_of(field).repeats else type_to_parse(field.annotation)
    if kind is bool:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, flag])
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, flag]
    )
