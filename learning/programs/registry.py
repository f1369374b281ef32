"""The kinds of job. To add one, write its program's file and add its line here."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name

from ...schemas.errors import InputError
from ...schemas.jobs import Spec
from .base import Analysis, Program

_PROGRAMS = [
    "train:Train",
    "private_train:PrivateTrain",
    "predict:Predict",
    "sdcd:Sdcd",
]


@cache
def programs() -> Mapping[str, type[Program]]:
    """Return every program's class by its tag."""
    classes = [resolve_name(f"{__package__}.{entry}") for entry in _PROGRAMS]
    return {each.tag: each for each in classes}


def analyses() -> dict[str, type[Analysis]]:
    """Return the programs that users can start, by their commands."""
    return {each.command: each for each in programs().values() if issubclass(each, Analysis) and not each.is_private}


def program_of(spec: Spec) -> Program:
    """Validate a job's spec, and return its program."""
    if spec.program not in programs():
        raise InputError(
            f"This warifu does not know jobs of the kind {spec.program[:40]!r}.",
            remedy="Run the same version everywhere.",
        )
    return programs()[spec.program].unpack(spec.content)
