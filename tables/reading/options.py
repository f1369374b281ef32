"""The options that say how to read a table, declared once for every command and method that reads one."""

import os
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from ...schemas.options import Help, Options

READING = "Reading a table"


def _texts(value: Any) -> Any:
    """Also accept one value in place of a list, and numbers and paths in place of their text."""
    values = [value] if isinstance(value, str | int | float | os.PathLike) else value
    return [str(each) for each in values] if isinstance(values, list | tuple) else values


def _comma_separated(value: Any) -> Any:
    """Also accept the command line's "a,b"."""
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else _texts(value)


class Reading(Options):
    """What a user can say about a table, where its file alone does not settle how to read it."""

    columns: Annotated[
        Annotated[tuple[str, ...], BeforeValidator(_comma_separated)] | None,
        Help(READING, "A,B,...", "Use only these columns, and the target."),
    ] = None
    missing: Annotated[
        tuple[str, ...],
        BeforeValidator(_texts),
        Help(READING, "TEXT", "A further mark of a missing cell, such as -999. Repeatable.", repeats=True),
    ] = ()
    codebook: Annotated[
        tuple[str, ...],
        BeforeValidator(_texts),
        Help(READING, "FILE", "A Table Schema in JSON. Give one for all files, or one for each.", repeats=True),
    ] = ()
    decimal: Annotated[
        Literal[".", ","] | None, Help(READING, ".|,", "The decimal mark, where 1,234 is ambiguous.")
    ] = None
    encoding: Annotated[
        str | None, Help(READING, "NAME", "A text file's encoding, such as cp1252. Default: UTF-8.")
    ] = None
    no_header: Annotated[
        bool, Help(READING, None, "The first row is data. The columns are then column1, column2, ...")
    ] = False
    sheet: Annotated[str | None, Help(READING, "NAME", "The sheet of a workbook.")] = None


DEFAULT_READING = Reading()
