"""Messages that mention an option or an action, which each front end words for itself.

The same setting is `--batch-size` to the command and `batch_size` to Python. So code below the front ends never spells
either. It writes `phrase("Lower {batch_size}.")`, and the front end supplies the spelling:

    phrase("Give {epochs} or {steps}, not both.")              a name that is not bound is an option
    phrase("Leave it out with {}.", option("ignore", column))  an option with a value
    phrase("{} shows the jobs.", action("job list"))           something that the user can do
    phrase("{} has no rows. Check {sheet}.", path)             any other value is plain text

A template is always a literal. Users' text goes in as a value, so it can never be taken for a placeholder.
"""

import itertools
from collections.abc import Callable
from string import Formatter
from typing import Literal, NamedTuple, Self


class Reference(NamedTuple):
    """An option or an action that a message mentions."""

    kind: Literal["option", "action"]
    name: str
    value: str | int | float | None
    """The option's value, or what the action applies to."""


Part = str | Reference

_FLAGS = {"sure": "yes", "learners": "learner"}
"""The options whose flag is not their keyword."""
_PYTHON_CALLS = {
    "data get": "client.data.get",
    "data list": "client.data.list",
    "data publish": "client.data.publish",
    "data share": "client.data.share",
    "grant list": "client.grants.list",
    "inbox": "client.inbox.list",
    "job list": "client.jobs",
    "space list": "client.spaces.list",
    "status": "client.status",
    "user invite": "client.users.invite",
    "user list": "client.users.list",
}


def option(name: str, value: str | int | float | None = None) -> Reference:
    """Refer to an option by its Python keyword."""
    return Reference("option", name, value)


def action(name: str, value: str | None = None) -> Reference:
    """Refer to an action by the words of its command, such as "job list"."""
    return Reference("action", name, value)


def for_command_line(reference: Reference) -> str:
    """Spell a reference as it is typed in a shell."""
    value = "" if reference.value is None else f" {reference.value}"
    if reference.kind == "option":
        flag = _FLAGS.get(reference.name, reference.name).replace("_", "-")
        return f"--{flag}{value}"
    return f"`warifu {reference.name}{value}`"


def for_python(reference: Reference) -> str:
    """Spell a reference as it is written in Python. An action that only the command has keeps that spelling."""
    value = "" if reference.value is None else repr(reference.value)
    if reference.kind == "option":
        return f"`{reference.name}={value}`" if value else f"`{reference.name}`"
    if reference.name in _PYTHON_CALLS:
        return f"`{_PYTHON_CALLS[reference.name]}({value})`"
    return for_command_line(reference)


class Phrase(str):
    """Text that remembers its references. As a plain string, it is worded for Python."""

    parts: tuple[Part, ...]

    def __new__(cls, *parts: Part) -> Self:
        flat = tuple(itertools.chain.from_iterable(map(parts_of, parts)))
        text = super().__new__(cls, _spell(flat, for_python))
        text.parts = flat
        return text


def parts_of(text: Part) -> tuple[Part, ...]:
    """Return the plain strings and references that make up a text."""
    return text.parts if isinstance(text, Phrase) else (text,)


def _spell(parts: tuple[Part, ...], spelling: Callable[[Reference], str]) -> str:
    return "".join(part if isinstance(part, str) else spelling(part) for part in parts)


def worded(text: str, spelling: Callable[[Reference], str]) -> str:
    """Return a text with its references in one front end's spelling."""
    return _spell(parts_of(text), spelling)


def phrase(template: str, /, *values: object, **named: object) -> Phrase:
    """Fill a template as `str.format` does, keeping references. A name that is not bound stands for that option."""
    unnamed = iter(values)
    parts: list[Part] = []
    for literal, name, format_spec, conversion in Formatter().parse(template):
        parts.append(literal)
        if name is None:
            continue
        value = named.get(name, option(name)) if name else next(unnamed)
        if isinstance(value, Reference | Phrase):
            parts.append(value)
        else:
            parts.append(format(Formatter().convert_field(value, conversion), format_spec or ""))
    return Phrase(*parts)
