"""Requests to create and list spaces, and to choose their members."""

from ...schemas.catalogue import CreateSpace, ListSpaces, SetMember, Space, SpaceList
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.wording import action, phrase
from ..lifecycle.consents import ConsentSettler
from ..lifecycle.items import ItemLifecycle
from ..rights import Right, require
from ..stores.inboxes import InboxStore
from ..stores.spaces import SpaceStore
from ..stores.users import UserStore
from .routing import UserRequest, recorded, repeatable

MAX_SPACES_PER_USER = 1000


class SpaceHandler:
    """Serves the founders and members of shared spaces and projects."""

    def __init__(
        self,
        spaces: SpaceStore,
        users: UserStore,
        inboxes: InboxStore,
        item_lifecycle: ItemLifecycle,
        settler: ConsentSettler,
    ) -> None:
        self._spaces = spaces
        self._users = users
        self._inboxes = inboxes
        self._item_lifecycle = item_lifecycle
        self._settler = settler

    @recorded("create a space")
    def create(self, request: UserRequest, message: CreateSpace) -> None:
        """Create a space, with the user as its founder."""
        founder = request.user.name
        request.log_as(message.name)
        require(request.user, Right.CREATE_SPACES)
        self._spaces.check_name_is_free(message.name)
        if self._spaces.count_founded_by(founder) > MAX_SPACES_PER_USER:  # their personal space is free
            raise InputError(f"A user may create {MAX_SPACES_PER_USER:,} spaces.")
        self._spaces.create(message.name, message.kind, founder)
        for member in message.members:
            self._add_member(request, message.name, member)

    @recorded("add a member")
    def set_member(self, request: UserRequest, message: SetMember) -> None:
        """Add a member to a space, or remove one."""
        actor = request.user.name
        request.log_as(f"{message.user} in {message.space}")
        if not message.on:
            request.action = "remove a member"
        space = self._spaces.get_as_member(actor, message.space)
        request.concerns.update(space.members)
        _check_may_choose(actor, space, message)

        if message.on:
            self._add_member(request, space.name, message.user)
            for member in set(space.members) - {message.user}:
                self._inboxes.notify(member, actor, space.name, f"{message.user} is now a member of {space.name}.")
        elif message.user in space.members:
            self._item_lifecycle.leave_space(message.user, space.name)
            self._settler.stop_jobs_without_access(f"{message.user} is no longer a member of {space.name}.")
        else:
            raise InputError(f"{message.user[:64]!r} is no member of {space.name}.")

    def _add_member(self, request: UserRequest, space: str, name: str) -> None:
        actor = request.user.name
        member = self._users.active(name).name
        request.concerns.add(member)
        if self._spaces.add_member(space, member):
            self._inboxes.notify(member, actor, space, f"{actor} made you a member of {space}.")

    @repeatable("list spaces")
    def list_spaces(self, request: UserRequest, message: ListSpaces) -> SpaceList:
        """Return the spaces that the user belongs to."""
        spaces = (self._spaces.get(name) for name in self._spaces.names_joined_by(request.user.name))
        return SpaceList(spaces=tuple(space for space in spaces if space))


def _check_may_choose(actor: str, space: Space, change: SetMember) -> None:
    """Refuse a change of members unless the founder makes it. Anyone may leave, and without a founder all decide."""
    if space.kind == "personal":
        raise NotPermittedError(
            "A personal space has no other members.", remedy=phrase("Use {}.", action("data share"))
        )
    is_leaving = not change.on and change.user == actor
    if space.founder in space.members and actor != space.founder and not is_leaving:
        raise NotPermittedError(f"Only {space.founder} chooses the members of {space.name}.")
