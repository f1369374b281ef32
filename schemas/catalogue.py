"""Spaces, the items in them, and each user's inbox."""

import unicodedata
from typing import Annotated, Literal

from pydantic import Field

from .errors import InputError
from .people import User
from .wire import Id, Index, Message, Name, Record, Signed, Text

SCHEME = "warifu://"
PART_BYTES = 2 << 20
MAX_FILE_BYTES = 64 << 30
MAX_NAME_BYTES = 200

SpaceKind = Literal["personal", "shared", "project"]
ApprovalStep = Literal["accept-additions", "replace-duplicates", "delete-duplicates", "keep-copies"]
"""What a user can approve once and for all."""
Size = Annotated[int, Field(ge=0, le=MAX_FILE_BYTES)]
Checksum = Annotated[bytes, Field(max_length=100)]
"""A file's SHA-256. That of a secret table is sealed by its owner to themselves."""
SealedCard = Annotated[bytes, Field(max_length=32 << 20)]
"""A secret table's columns, sealed by its owner to one user."""


def split_path(path: str) -> tuple[str, str]:
    """A space and a name. The name is safe to give to a file."""
    space, _, name = unicodedata.normalize("NFC", path).removeprefix(SCHEME).partition("/")
    plain = name.isprintable() and not set(name) & set("/\\:") and name == name.strip() and name[:1] not in ".-"
    if not (plain and space[:1].isalnum() and len(name.encode()) <= MAX_NAME_BYTES):
        raise InputError(
            f"{path[:80]!r} is not SPACE/NAME. A name has up to {MAX_NAME_BYTES} bytes, holds no slash or colon, "
            "and starts with no dot or dash."
        )
    return space, name


def parts_of(size: int) -> int:
    return -(-size // PART_BYTES)


class Space(Record):
    name: Name
    kind: SpaceKind
    founder: Name
    members: tuple[Name, ...]


class Item(Record):
    """As one user may see it. A replacement is another item, with another id."""

    id: Id
    path: str
    owner: Name
    secret: bool
    size: Size
    checksum: Checksum
    added_at: float
    published: bool
    confirmed: bool
    shared_with: tuple[Name, ...]
    """Only its owner is told."""


class StandingApproval(Record):
    step: ApprovalStep
    space: Text
    """Empty for every space."""


class Entry(Record):
    """A question or a notice in a user's inbox."""

    id: Id
    kind: Literal["consent", "addition", "columns", "copy", "notice"]
    sender: Name
    subject: str
    text: str
    created_at: float


class CreateSpace(Message, tag="create-space"):
    name: Text
    kind: Literal["shared", "project"]
    members: Annotated[tuple[Text, ...], Field(max_length=1000)]


class SetMember(Message, tag="set-member"):
    space: Text
    user: Text
    on: bool


class ListSpaces(Message, tag="list-spaces"):
    pass


class SpaceList(Message, tag="space-list"):
    spaces: tuple[Space, ...]


class SetStanding(Message, tag="set-standing"):
    standing: StandingApproval
    on: bool


class ListStanding(Message, tag="list-standing"):
    pass


class StandingList(Message, tag="standing-list"):
    standing: tuple[StandingApproval, ...]


class ListItems(Message, tag="list-items"):
    after: Text = ""
    size: Size | None = None


class Suggest(Message, tag="suggest"):
    count: Annotated[int, Field(ge=1, le=100)]


class ItemList(Message, tag="item-list"):
    items: tuple[Item, ...]
    more: bool = False


class ShowItem(Message, tag="show-item"):
    path: Text


class FetchItem(Message, tag="fetch-item"):
    """Begins a download."""

    path: Text


class AskForColumns(Message, tag="ask-for-columns"):
    path: Text


class ItemView(Message, tag="item-view"):
    item: Item
    owner: User
    table: Signed | None
    card: SealedCard | None


class PreviewAddition(Message, tag="preview-addition"):
    path: Text
    secret: bool


class PreviewDeletion(Message, tag="preview-deletion"):
    path: Text


class ChangePreview(Message, tag="change-preview"):
    """What a change would meet, so that the user can decide before anything happens."""

    path: str
    existing: Item | None
    others: tuple[User, ...]
    """Who else would have access, or has it."""
    approved: bool = False
    """The user has given standing approval for replacing their own items."""


class BeginFile(Message, tag="begin-file"):
    id: Id
    size: Size


class PutPart(Message, tag="put-part"):
    id: Id
    index: Index
    data: bytes


class DropFile(Message, tag="drop-file"):
    id: Id


class GetPart(Message, tag="get-part"):
    item: Id
    index: Index


class Part(Message, tag="part"):
    data: bytes


class AddItem(Message, tag="add-item"):
    """Makes an item of a finished upload, whose id it takes."""

    id: Id
    path: Text
    checksum: Checksum
    replaces: Id | None
    copies: bool
    keep: Signed | None = None
    """For a secret table, the order to keep it."""
    erase: Signed | None = None
    """The order to erase the secret table that it replaces."""
    cards: dict[Name, SealedCard] = Field(default_factory=dict)


class Added(Message, tag="added"):
    waiting: tuple[Name, ...]
    """Those who have yet to agree."""


class DeleteItem(Message, tag="delete-item"):
    path: Text
    id: Id
    erase: Signed | None
    copies: bool


class ShareItem(Message, tag="share-item"):
    path: Text
    id: Id
    user: Text
    card: SealedCard | None


class UnshareItem(Message, tag="unshare-item"):
    path: Text
    user: Text
    revocations: tuple[Signed, ...]


class Publish(Message, tag="publish"):
    path: Text
    on: bool


class Confirm(Message, tag="confirm"):
    path: Text
    on: bool


class ListInbox(Message, tag="list-inbox"):
    id: Text | None = None


class Inbox(Message, tag="inbox"):
    entries: tuple[Entry, ...]


class Answer(Message, tag="answer"):
    id: Text
    yes: bool
    consents: tuple[Signed, ...] = ()


class Answered(Message, tag="answered"):
    text: str
