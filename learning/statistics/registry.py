"""The analyses of a study. To add one, subclass `Statistic` and add its line here."""

from functools import cache
from pkgutil import resolve_name

from ...schemas.errors import InputError
from ...schemas.jobs import Spec
from .base import Statistic

STATISTICS: dict[str, str] = {
    "describe": "describe.exact:Describe",
    "evaluate": "evaluate.exact:Evaluate",
    "glm": "regression.glm.statistic:Glm",
    "survival": "survival.curves:Survival",
    "cox": "survival.cox:Cox",
}
"""Where each command's class is. It is imported only when it is needed."""


@cache
def statistic_named(command: str) -> type[Statistic]:
    """Return the class of an analysis in its exact form."""
    if command not in STATISTICS:
        raise InputError(f"There is no analysis {command[:40]!r}.", remedy=f"Choose one of: {', '.join(STATISTICS)}.")
    return resolve_name(f"{__package__}.{STATISTICS[command]}")


def statistic_of(spec: Spec) -> Statistic:
    """Validate one analysis of a job. Its tag is such as "describe/1", or "private-describe/1"."""
    name = spec.program.partition("/")[0]
    kind = statistic_named(name.removeprefix("private-"))
    if name.startswith("private-"):
        kind = kind.private_form()
    if kind.tag != spec.program:
        raise InputError(f"This warifu does not know {spec.program[:40]!r}.", remedy="Run the same version everywhere.")
    return kind.unpack(spec.content)
