"""A form's fields: how they come from the commands' options, and how what was typed becomes keywords and flags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic.fields import FieldInfo
from werkzeug.datastructures import MultiDict

from ...schemas.errors import InputError
from ...schemas.options import choices_of, help_of, type_to_parse
from ...schemas.wording import Reference, for_command_line, option

Kind = Literal["text", "int", "float", "switch", "choice", "lines", "checks", "file", "files", "hidden", "secret"]
Typed = MultiDict[str, str]
"""What a browser has sent, with the id of each upload in its place."""
FileName = Callable[[str], str | None]
"""Gives the name of the file that has an upload's id."""

ARGUMENT = "argument"
NO_FLAG = "none"
_KINDS: dict[type, Kind] = {bool: "switch", int: "int", float: "float", str: "text"}
_LABELS = {
    "allow_rare": "Name rare values of",
    "budget": "Privacy budget ε",
    "by": "Group by",
    "categorical": "Read as categories",
    "decimal": "Decimal mark",
    "epsilon": "Privacy loss ε",
    "exact": "Exact result",
    "hidden": "Hidden layers",
    "ignore": "Leave out",
    "keep_shared": "Keep in shares",
    "missing": "Marks of missing cells",
    "on": "Join by",
    "person": "Column of people",
    "positive": "The event's class",
    "where": "Cohort filter",
}


def label_of(name: str) -> str:
    """Return what the console calls an option."""
    return _LABELS.get(name) or name.replace("_", " ").capitalize()


def for_console(reference: Reference) -> str:
    """Spell an option as its field's label. An action keeps the command's spelling."""
    if reference.kind == "action":
        return for_command_line(reference)
    label = f"“{label_of(reference.name)}”"
    return label if reference.value is None else f"{reference.value} under {label}"


@dataclass(frozen=True)
class Field:
    """One input, and the keyword that it gives."""

    keyword: str
    kind: Kind = "text"
    label: str = ""
    help: str = ""
    group: str = ""
    required: bool = False
    choices: tuple[str, ...] = ()
    flag: str = ""
    """`ARGUMENT`, `NO_FLAG`, or a flag other than the keyword's."""
    names_column: bool = False
    learners: tuple[str, ...] = ()
    """The only learners that take it."""
    prefix: str = ""
    """Tells the same field apart in several analyses of a study."""

    @property
    def name(self) -> str:
        return self.prefix + self.keyword

    @property
    def title(self) -> str:
        return self.label or label_of(self.keyword)

    @property
    def takes_many(self) -> bool:
        return self.kind in ("lines", "checks", "files")

    @property
    def is_upload(self) -> bool:
        return self.kind in ("file", "files")

    def but(self, **changes: Any) -> "Field":
        return replace(self, **changes)

    def texts(self, typed: Typed) -> list[str]:
        """Return the values that were given, which are none for an empty field."""
        given = typed.getlist(self.name)
        if self.kind == "lines":
            given = [line for text in given for line in text.splitlines()]
        is_typed_by_hand = self.kind in ("text", "int", "float", "lines", "secret")
        return list(filter(None, map(str.strip, given) if is_typed_by_hand else given))

    def words(self, typed: Typed, file_name: FileName) -> list[str]:
        """Return the values as a command takes them, with each upload by its file's name."""
        texts = self.texts(typed)
        return [file_name(text) or text for text in texts] if self.is_upload else texts

    def value(self, typed: Typed) -> Any:
        """Return the keyword's value, or None if the field is empty."""
        texts = self.texts(typed)
        if not texts and self.required:
            remedy = {"switch": "Tick it.", "checks": "Tick at least one."}.get(self.kind, "Fill it in.")
            raise InputError(f"“{self.title}” is needed.", field=self.name, remedy=remedy)
        if not texts or self.takes_many:
            return texts or None
        try:
            return {"int": int, "float": float, "switch": bool}.get(self.kind, str)(texts[0])
        except ValueError:
            remedy = "Write one such as 20." if self.kind == "int" else "Write one such as 2.5, with a point."
            noun = "whole number" if self.kind == "int" else "number"
            raise InputError(f"{texts[0]!r:.80} is not a {noun}.", field=self.name, remedy=remedy) from None

    def arguments(self, texts: list[str]) -> list[str]:
        """Return the words that give a command the same."""
        if self.flag in (ARGUMENT, NO_FLAG):
            return texts if self.flag == ARGUMENT else []
        flag = self.flag or for_command_line(option(self.keyword))
        if self.kind == "switch":
            return [flag] if texts else []
        return [word for text in texts for word in (flag, text)]


def fields_of(declared: Mapping[str, FieldInfo], group: str | None = None) -> dict[str, Field]:
    """Return a field for each declared option, under its own heading or under this one."""
    return {name: _field(name, info, group) for name, info in declared.items()}


def _field(name: str, info: FieldInfo, group: str | None) -> Field:
    presentation = help_of(info)
    choices = choices_of(info.annotation)
    kind = "choice" if choices else _KINDS[type_to_parse(info.annotation)]
    if presentation.repeats:
        kind = "files" if presentation.metavar == "FILE" else "lines"
    return Field(
        keyword=name,
        kind=kind,
        help=presentation.text.replace("Repeatable.", "One a line." if kind == "lines" else "").strip(),
        group=presentation.group if group is None else group,
        required=info.is_required(),
        choices=choices,
        names_column=presentation.metavar == "COLUMN",
    )


def keywords_of(fields: list[Field], typed: Typed) -> dict[str, Any]:
    """Return the value of each field that is not empty, by its name."""
    values = {field.name: field.value(typed) for field in fields}
    return {name: value for name, value in values.items() if value is not None}
