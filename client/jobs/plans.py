"""Turns a study's written plan into the analyses to run, and the settings that they share."""

import difflib
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BeforeValidator

from ...learning.privacy.options import Privacy
from ...learning.statistics.language.columns import blaming
from ...learning.statistics.language.syntax import parse
from ...learning.statistics.options import CohortOptions
from ...learning.statistics.registry import statistic_named
from ...schemas.errors import InputError
from ...tables.linking.options import Joining
from ...tables.reading.options import Reading
from ...tables.reading.sheet import quoted
from ...tables.studies.plan_files import PlannedAnalysis, WrittenPlan
from .evaluating import asked_to_evaluate
from .studies import Asked, asked, in_analysis

_Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class _Common(CohortOptions):
    """A plan's settings, beside those for reading, pooling and privacy."""

    protocol: str = "secure"
    ignore: _Names = ()
    categorical: _Names = ()
    allow_rare: _Names = ()


def asked_in(plan: WrittenPlan, overrides: dict[str, Any]) -> tuple[list[Asked], dict[str, Any]]:
    """Return a plan's analyses and its other settings, with a user's `overrides`."""
    known = {name for each in (_Common, Reading, Joining, Privacy) for name in each.model_fields} - {"columns"}
    own = _with_underscores(plan.keywords)
    _check_names(own | overrides, known, "A plan")
    filters = [_filter_of(each) for each in (own, overrides)]
    if overrides.keys() & {"exact", "epsilon"}:
        own = {name: value for name, value in own.items() if name not in ("exact", "epsilon")}
    settings = own | overrides
    common = _Common.checked(**{name: settings.pop(name) for name in _Common.model_fields if name in settings})
    analyses = []
    for number, analysis in enumerate(plan.analyses, 1):
        try:
            analyses.append(_asked(analysis, filters))
        except InputError as error:
            raise in_analysis(number, error) from None
    return analyses, settings | common.model_dump(exclude={"where"})


def _asked(analysis: PlannedAnalysis, filters: list[str]) -> Asked:
    keywords = _with_underscores(analysis.keywords)
    filters = list(filter(None, [*filters, _filter_of(keywords)]))
    keywords["where"] = " and ".join(f"({each})" if len(filters) > 1 else each for each in filters)
    _check_names(keywords, statistic_named(analysis.kind).options.model_fields, f"A {analysis.kind} analysis")
    if analysis.kind == "evaluate":
        if "model" not in keywords:
            raise InputError("It names no model.", remedy='Add a line such as model = "model.safetensors".')
        return asked_to_evaluate(keywords.pop("model"), keywords, analysis.title)
    return asked(analysis.kind, keywords, analysis.title)


def _with_underscores(keywords: dict[str, Any]) -> dict[str, Any]:
    """Also accept the spelling of the command's flags."""
    return {str(name).replace("-", "_"): value for name, value in keywords.items()}


def _filter_of(keywords: dict[str, Any]) -> str:
    """Return the filter among some keywords. It must be whole by itself, or it could undo one that it is joined to."""
    where = CohortOptions.checked(where=keywords.get("where")).where.strip()
    if where:
        with blaming("where"):
            parse(where)
    return where


def _check_names(keywords: Collection[str], known: Collection[str], subject: str) -> None:
    for name in keywords:
        if name not in known:
            close = difflib.get_close_matches(name[:100], known, 1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(sorted(known))}."
            raise InputError(f"{subject} has no setting {quoted(name)}.", remedy=remedy)
