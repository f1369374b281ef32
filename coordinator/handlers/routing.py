"""How a user's request finds the method that serves it."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

from ...schemas.cluster import Member
from ...schemas.wire import Message

F = TypeVar("F", bound=Callable[..., Message | None])


@dataclass
class Visit:
    """One request of a user, and what the log should say of it."""

    user: Member
    action: str
    subject: str = ""
    concerns: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.user.name

    def about(self, subject: str, *owners: str) -> None:
        self.subject = subject
        self.concerns.update(owners)


@dataclass(frozen=True)
class Route:
    action: str
    recorded: bool
    serve: Callable[[Visit, Any], Message | None]


def records(action: str) -> Callable[[F], F]:
    """The method runs once for a request, in one transaction with its line in the log. It must not wait."""
    return lambda method: _marked(method, action, True)


def answers(action: str) -> Callable[[F], F]:
    """The method may run again for a request that was sent again. Only a refusal is logged."""
    return lambda method: _marked(method, action, False)


def _marked(method: F, action: str, recorded: bool) -> F:
    vars(method)["route"] = {"action": action, "recorded": recorded}
    return method


def routes(desks: Iterable[object]) -> dict[type, Route]:
    """By the type of each marked method's `message`."""
    methods = [method for desk in desks for _, method in inspect.getmembers(desk, inspect.ismethod)]
    return {
        get_type_hints(method)["message"]: Route(serve=method, **vars(method)["route"])
        for method in methods
        if "route" in vars(method)
    }
