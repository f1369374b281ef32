"""The kinds of job. To add one, write its program's file and add its line here.

`warifu --help` reads this file, which therefore imports no program until one is asked for.
"""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ...schemas.errors import InputError

if TYPE_CHECKING:
    from ...schemas.jobs import Spec
    from .base import Analysis, Program

_PROGRAMS = [
    "train:Train",
    "private_train:PrivateTrain",
    "filtered_train:FilteredTrain",
    "filtered_train:PrivateFilteredTrain",
    "predict:Predict",
    "sdcd:Sdcd",
    "study:Study",
    "study:PrivateStudy",
]
_ADDED_ANALYSES: list[str] = []
"""Further programs, each of which gets a command that is made from its options."""


def _resolve(entries: list[str]) -> list[type]:
    return [resolve_name(f"{__package__}.{entry}") for entry in entries]


@cache
def programs() -> Mapping[str, type["Program"]]:
    """Return every program's class by its tag."""
    return {each.tag: each for each in _resolve(_PROGRAMS + _ADDED_ANALYSES)}


def added_analyses() -> list[type["Analysis"]]:
    """Return the programs that have no command of their own."""
    return _resolve(_ADDED_ANALYSES)


def analyses() -> dict[str, type["Analysis"]]:
    """Return the programs that users can start, by their commands."""
    from .base import Analysis

    return {
        each.command: each for each in programs().values() if issubclass(each, Analysis) and "command" in vars(each)
    }


def program_of(spec: "Spec") -> "Program":
    """Validate a job's spec, and return its program."""
    if spec.program not in programs():
        raise InputError(
            f"This warifu does not know jobs of the kind {spec.program[:40]!r}.",
            remedy="Run the same version everywhere.",
        )
    return programs()[spec.program].unpack(spec.content)
