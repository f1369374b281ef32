"""What all pages use: the user's seat, the forms as they are to be shown, and long lists in pages."""

import math
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

import flask
from flask import g, request
from werkzeug.datastructures import MultiDict

from ...client import Client
from ..forms import FORMS
from ..forms.base import Form
from ..forms.fields import Field, Typed
from ..seats import Seat, Seats
from ..tasks import Problem, Task, Tasks

CONSOLE = "warifu"
_PAGE_ROWS = 50
T = TypeVar("T")


class Console(NamedTuple):
    seats: Seats
    tasks: Tasks


def console() -> Console:
    return flask.current_app.extensions[CONSOLE]


def seat() -> Seat:
    return g.seat


def reader() -> Client:
    return seat().reader()


def take_seat(name: str | None) -> None:
    """Note whom a request acts as, and the task whose end its page shows."""
    g.seat = console().seats.by_name.get(name or "")
    if name and not g.seat:
        flask.abort(404)
    task = console().tasks.get(request.args.get("task", ""))
    g.task = task if task and task.ended.is_set() and task.seat in (g.seat, None) else None


def seated_blueprint(name: str) -> flask.Blueprint:
    """Return a group of pages whose addresses name their user, so that each tab can have another role."""
    blueprint = flask.Blueprint(name, __name__)

    @blueprint.url_value_preprocessor
    def take_user(_endpoint: str | None, values: dict[str, Any] | None) -> None:
        take_seat((values or {}).pop("user"))

    @blueprint.url_defaults
    def add_user(_endpoint: str, values: dict[str, Any]) -> None:
        if "user" not in values:
            values["user"] = seat().name

    return blueprint


def command_line(form: Form, typed: Typed) -> str:
    """Return a form's command for the present user. A practice profile goes by its user's name."""
    user: Seat | None = g.get("seat")
    profile = user and (user.name if user.is_practice else str(user.profile))
    return form.command_line(typed, profile, console().tasks.uploads.name_of)


@dataclass(frozen=True)
class Filled:
    """A form with its values and any problem, ready for a template."""

    form: Form
    typed: Typed
    problem: Problem | None
    offered: Mapping[str, Iterable[str | tuple[str, str]]]
    """The choices that depend on the cluster, by keyword. Each is a value, or a value and its label."""
    once: str
    """Makes each showing of a form a new task."""

    @property
    def fields(self) -> list[Field]:
        return self.form.fields_for(self.typed)

    @property
    def groups(self) -> dict[str, list[Field]]:
        """The visible fields under their headings, of which the open ones come first."""
        groups: dict[str, list[Field]] = {}
        for field in self.fields:
            if field.kind != "hidden":
                groups.setdefault(field.group, []).append(field)
        return dict(sorted(groups.items(), key=lambda each: each[0] not in self.form.open_groups))

    @property
    def faulty(self) -> Field | None:
        """The visible field that the problem is about."""
        visible = (field for field in self.fields if field.kind != "hidden")
        return next((field for field in visible if self.problem and field.name == self.problem.field), None)

    @property
    def command(self) -> str:
        return command_line(self.form, self.typed)

    def is_used(self, fields: Sequence[Field]) -> bool:
        return any(field.texts(self.typed) or field == self.faulty for field in fields)

    def choices(self, field: Field) -> list[tuple[str, str]]:
        given = self.offered.get(field.keyword, field.choices)
        return [(each, each) if isinstance(each, str) else each for each in given]

    def chosen(self, fields: Sequence[Field]) -> dict[str, dict[str, None]]:
        """Return each field's values by its name, in order and quick to search."""
        return {field.name: dict.fromkeys(field.texts(self.typed)) for field in fields}

    def held_files(self, field: Field) -> dict[str, str]:
        """Return the name of each upload that a field still has, by its id."""
        names = {each: console().tasks.uploads.name_of(each) for each in field.texts(self.typed)}
        return {upload_id: name for upload_id, name in names.items() if name}


def filled(name: str, values: Any = None, /, **offered: Iterable[str | tuple[str, str]]) -> Filled:
    """Return a form with some first values, or as the user left it if it has just come back to them."""
    form = FORMS[name]
    typed: Typed = MultiDict(values or {})
    task: Task | None = g.get("task")
    problem = None
    if task and task.keeps_values and task.form.command == form.command:
        hidden = [field for field in form.fields if field.kind == "hidden"]
        if all(field.texts(typed) == field.texts(task.typed) for field in hidden):
            typed, problem = task.typed, task.problem
            g.is_problem_shown = True
    return Filled(form, typed, problem, offered, secrets.token_hex(16))


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a list, after the user's search."""

    name: str
    rows: Sequence[T]
    number: int
    last: int
    found: int
    total: int
    search: str

    def address(self, number: int) -> str:
        arguments = {name: value for name, value in request.args.items() if name != "task"}
        return f"?{urlencode(arguments | {f'{self.name}_page': number})}#{self.name}"


def page_of(name: str, rows: Sequence[T], words: Callable[[T], str], size: int = _PAGE_ROWS) -> Page[T]:
    """Return the page of a list that the request asks for. A search looks through each row's `words`."""
    search = request.args.get(f"{name}_search", "").strip()
    found = [row for row in rows if search.casefold() in words(row).casefold()] if search else rows
    asked = request.args.get(f"{name}_page", 1, type=int)
    last = max(1, math.ceil(len(found) / size))
    number = max(1, min(asked, last))
    return Page(name, found[(number - 1) * size : number * size], number, last, len(found), len(rows), search)
