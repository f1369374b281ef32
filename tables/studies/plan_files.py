"""Reads a study's plan from a TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...learning.statistics.plans import MAX_ANALYSES, MAX_TITLE_CHARACTERS
from ...schemas.catalogue import SCHEME
from ...schemas.errors import InputError
from ..reading.sheet import quoted

MAX_PLAN_BYTES = 1 << 20
_FILE_SETTINGS = ("codebook", "join", "left_join", "left-join")
_EXAMPLE = 'Write each as [[analysis]], with a line such as kind = "describe".'


class PlannedAnalysis(NamedTuple):
    kind: str
    title: str
    keywords: dict[str, Any]


class WrittenPlan(NamedTuple):
    """A plan as its author wrote it. The client validates the keywords."""

    title: str
    tables: list[Any]
    analyses: list[PlannedAnalysis]
    keywords: dict[str, Any]
    """The settings that hold for all analyses."""

    @property
    def files(self) -> list[Path]:
        """The files that it reads, which no output may replace."""
        models = [each.keywords.get("model") for each in self.analyses]
        named = [*self.tables, *(each for name in _FILE_SETTINGS for each in self.keywords.get(name, ())), *models]
        return [Path(each) for each in named if isinstance(each, str)]


def read_plan(path: Path) -> WrittenPlan:
    """Read a plan's file. The files that it names are taken from its own folder."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_PLAN_BYTES + 1)
        if len(content) > MAX_PLAN_BYTES:
            raise InputError(f"{path} is too large for a plan, which may have {MAX_PLAN_BYTES:,} bytes.")
        fields = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8.", remedy="Save it in that encoding.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply for a plan.") from None
    except InputError:
        raise
    except ValueError as error:
        remedy = "Put each text in straight quotes, and a path with backslashes in single ones."
        raise InputError(f"{path} is not valid TOML: {str(error)[:200]}.", remedy=remedy) from None
    return written_plan({"title": path.stem} | fields, path.parent)


def written_plan(fields: Mapping[str, Any], folder: Path = Path()) -> WrittenPlan:
    """Check the shape of a plan that has been read, or that a program gave."""
    keywords = dict(fields)
    tables = _as_list(keywords.pop("tables", []))
    if not tables:
        raise InputError("The plan names no table.", remedy='Add a line such as tables = ["warifu://north/patients"].')
    analyses = _as_list(keywords.pop("analysis", []))
    if not 1 <= len(analyses) <= MAX_ANALYSES:
        raise InputError(f"A plan must have 1 to {MAX_ANALYSES} analyses.", remedy=_EXAMPLE)
    for name in keywords.keys() & _FILE_SETTINGS:
        keywords[name] = [_located(each, folder) for each in _as_list(keywords[name])]
    return WrittenPlan(
        title=_title(keywords.pop("title", "")) or "Study",
        tables=[_located(table, folder) for table in tables],
        analyses=[_analysis(number, each, folder) for number, each in enumerate(analyses, 1)],
        keywords=keywords,
    )


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _located(source: Any, folder: Path) -> Any:
    """Return a file's name as a path from the plan's folder. A program may also give a DataFrame or a model."""
    if isinstance(source, str):
        if "\0" in source:
            raise InputError(f"{quoted(source)} cannot be a file's name.")
        return source if source.startswith(SCHEME) else str(folder / source)
    if not hasattr(source, "shape") and not hasattr(source, "predict") and not isinstance(source, Path):
        raise InputError(f"The plan has {quoted(source)} where a file or a table should be named.")
    return source


def _title(title: Any) -> str:
    if not isinstance(title, str) or len(title) > MAX_TITLE_CHARACTERS:
        raise InputError(f"A title must be a text of up to {MAX_TITLE_CHARACTERS} characters.")
    return title


def _analysis(number: int, fields: Any, folder: Path) -> PlannedAnalysis:
    if not isinstance(fields, Mapping) or not isinstance(fields.get("kind"), str):
        raise InputError(f"Analysis {number} does not say what kind it is.", remedy=_EXAMPLE)
    keywords = dict(fields)
    if "model" in keywords:
        keywords["model"] = _located(keywords["model"], folder)
    return PlannedAnalysis(keywords.pop("kind"), _title(keywords.pop("title", "")), keywords)
