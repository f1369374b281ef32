"""Takes a user's request to the handler's method that serves it, and writes it to the audit log.

A handler marks each such method with `@recorded` or `@repeatable`. The annotation of the method's `message` says which
requests it gets. It returns the reply, or None for a plain `Done`.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, get_type_hints

from ...schemas.cluster import Member
from ...schemas.control import Done
from ...schemas.errors import BadMessageError, InputError, NotPermittedError
from ...schemas.refusals import Refusal
from ...schemas.wire import Message
from ..stores.audit import AuditLog
from ..stores.replies import ReplyStore
from ..stores.users import UserStore
from ..transactions import Transactions

Method = TypeVar("Method", bound=Callable[..., Message | None])


@dataclass
class UserRequest:
    """Who sent a request, and what the log should say of it.

    A handler fills in the log's part as early as it can, so that a refusal is logged with its subject too.
    """

    user: Member
    action: str
    subject: str = ""
    concerns: set[str] = field(default_factory=set)
    """The users in whose log the request appears."""

    def log_as(self, subject: str, *concerns: str) -> None:
        """Set the subject of the log's entry, and add users whom it concerns."""
        self.subject = subject
        self.concerns.update(concerns)


class _Mark(NamedTuple):
    action: str
    recorded: bool


class _Route(NamedTuple):
    action: str
    recorded: bool
    serve: Callable[[UserRequest, Any], Message | None]


def recorded(action: str) -> Callable[[Method], Method]:
    """Mark a method that runs once for a request, in one transaction with its entry in the log.

    It holds the database meanwhile, so it must not wait for another party.
    """
    return _marker(_Mark(action, recorded=True))


def repeatable(action: str) -> Callable[[Method], Method]:
    """Mark a method that may run again for a request that was sent again. Only a refusal is logged."""
    return _marker(_Mark(action, recorded=False))


def _marker(mark: _Mark) -> Callable[[Method], Method]:
    def attach(method: Method) -> Method:
        vars(method)["mark"] = mark
        return method

    return attach


def _find_routes(handlers: Iterable[object]) -> dict[type[Message], _Route]:
    routes = {}
    for handler in handlers:
        for _, method in inspect.getmembers(handler, inspect.ismethod):
            mark: _Mark | None = vars(method).get("mark")
            if mark:
                routes[get_type_hints(method)["message"]] = _Route(mark.action, mark.recorded, method)
    return routes


class Router:
    """Serves users' requests through the marked methods of its handlers."""

    def __init__(
        self,
        handlers: Iterable[object],
        transactions: Transactions,
        users: UserStore,
        replies: ReplyStore,
        audit: AuditLog,
    ) -> None:
        self._routes = _find_routes(handlers)
        self._transactions = transactions
        self._users = users
        self._replies = replies
        self._audit = audit

    def serves(self, message: Message) -> bool:
        """Return whether a user may send this kind of message."""
        return type(message) in self._routes

    def serve(self, user: Member, message: Message, request_id: str) -> Message:
        """Return the reply to a user's request, or a refusal. Every copy of a request has the same `request_id`."""
        route = self._routes[type(message)]
        request = UserRequest(user, route.action, concerns={user.name})
        try:
            self._users.refuse_removed(user.name)
            if route.recorded:
                return self._serve_once(route, request, message, request_id)
            return route.serve(request, message) or Done()
        except (NotPermittedError, InputError, BadMessageError) as error:
            self._audit.write(user.name, request.action, request.subject, request.concerns, refusal=error.message)
            return Refusal.of(error)

    def _serve_once(self, route: _Route, request: UserRequest, message: Message, request_id: str) -> Message:
        user = request.user.name
        with self._transactions.transaction():
            earlier_reply = self._replies.get(user, request_id)
            if earlier_reply is not None:
                return earlier_reply
            self._users.refuse_removed(user)  # a removal may have been committed since the first check
            reply = route.serve(request, message) or Done()
            self._audit.write(user, request.action, request.subject, request.concerns)
            self._replies.add(user, request_id, reply)
        return reply
