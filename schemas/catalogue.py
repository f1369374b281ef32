"""Messages about the catalogue: spaces, the items in them, and each user's inbox.

An item is a file, which the coordinator stores, or a secret table, which the workers hold in shares. Its path is
SPACE/NAME. Users send these requests to the coordinator, which replies `Done` unless another reply is named.
"""

import unicodedata
from typing import Annotated, Literal

from pydantic import Field

from .errors import InputError
from .people import User
from .wire import Id, Index, Message, Name, Record, Signed, Text

SCHEME = "warifu://"
PART_BYTES = 2 << 20
"""A file travels and rests in parts of this size."""
MAX_FILE_BYTES = 64 << 30
MAX_NAME_BYTES = 200

SpaceKind = Literal["personal", "shared", "project"]
ApprovalStep = Literal["accept-additions", "replace-duplicates", "delete-duplicates", "keep-copies"]
"""What a user can approve once and for all."""
EntryKind = Literal["consent", "addition", "columns", "copy", "notice"]
"""What an entry in an inbox asks: to run a job, to add an item, to see columns, to keep a copy, or nothing."""
Size = Annotated[int, Field(ge=0, le=MAX_FILE_BYTES)]
Checksum = Annotated[bytes, Field(max_length=100)]
"""A file's SHA-256. That of a secret table is sealed by its owner to themselves."""
SealedCard = Annotated[bytes, Field(max_length=32 << 20)]
"""A secret table's columns, sealed by its owner to one user."""


def split_path(path: str) -> tuple[str, str]:
    """Return a path's space and name, or refuse it. The name is safe to give to a file."""
    space, _, name = unicodedata.normalize("NFC", path).removeprefix(SCHEME).partition("/")
    if not space[:1].isalnum() or not _is_safe_name(name):
        raise InputError(
            f"{path[:80]!r} is not SPACE/NAME.",
            remedy=f"A name has up to {MAX_NAME_BYTES} bytes, holds no slash or colon, and starts with no dot or dash.",
            text=path,
        )
    return space, name


def _is_safe_name(name: str) -> bool:
    return (
        name.isprintable()
        and 0 < len(name.encode()) <= MAX_NAME_BYTES
        and name == name.strip()
        and not name.startswith((".", "-"))
        and set(name).isdisjoint("/\\:")
    )


def count_parts(size: int) -> int:
    """Return how many parts a file of this size has."""
    return (size + PART_BYTES - 1) // PART_BYTES


class Space(Record):
    """A place for items, and the users who may add to it."""

    name: Name
    kind: SpaceKind
    founder: Name
    members: tuple[Name, ...]


class Item(Record):
    """A file or a secret table, as one user may see it. A replacement is another item, with another id."""

    id: Id
    path: str
    owner: Name
    secret: bool
    size: Size
    checksum: Checksum
    added_at: float
    published: bool
    """Its owner lets every user see it."""
    confirmed: bool
    """Its project lets every user see it."""
    shared_with: tuple[Name, ...]
    """The users to whom its owner has given access. Only the owner is told."""


class StandingApproval(Record):
    """A user's yes to every future question about one step."""

    step: ApprovalStep
    space: Text
    """Empty for every space."""


class Entry(Record):
    """A question or a notice in a user's inbox."""

    id: Id
    kind: EntryKind
    sender: Name
    subject: str
    text: str
    created_at: float


# Spaces and standing approvals.


class CreateSpace(Message, tag="create-space"):
    """Create a space, with the sender as its founder."""

    name: Text
    kind: Literal["shared", "project"]
    members: Annotated[tuple[Text, ...], Field(max_length=1000)]


class SetMember(Message, tag="set-member"):
    """Add a user to a space, or with `on` false remove them."""

    space: Text
    user: Text
    on: bool


class ListSpaces(Message, tag="list-spaces"):
    """Ask for a `SpaceList`."""


class SpaceList(Message, tag="space-list"):
    """The spaces that the user belongs to."""

    spaces: tuple[Space, ...]


class SetStanding(Message, tag="set-standing"):
    """Give a standing approval, or with `on` false end it."""

    standing: StandingApproval
    on: bool


class ListStanding(Message, tag="list-standing"):
    """Ask for a `StandingList`."""


class StandingList(Message, tag="standing-list"):
    """The user's standing approvals."""

    standing: tuple[StandingApproval, ...]


# Looking at items.


class ListItems(Message, tag="list-items"):
    """Ask for an `ItemList` with one page of the items that the user may see, by path."""

    after: Text = ""
    """The last path of the previous page."""
    size: Size | None = None
    """List only the items of this size, to look for duplicates."""


class Suggest(Message, tag="suggest"):
    """Ask for an `ItemList` of the items that the user is likeliest to want next."""

    count: Annotated[int, Field(ge=1, le=100)]


class ItemList(Message, tag="item-list"):
    """Some of the items that the user may see."""

    items: tuple[Item, ...]
    more: bool = False
    """Another page may follow."""


class ShowItem(Message, tag="show-item"):
    """Ask for an `ItemView`."""

    path: Text


class FetchItem(Message, tag="fetch-item"):
    """Begin a download, which is logged. The reply is an `ItemView`."""

    path: Text


class AskForColumns(Message, tag="ask-for-columns"):
    """Ask a secret table's owner to seal its columns to the user."""

    path: Text


class ItemView(Message, tag="item-view"):
    """One item, with what a client needs to check it and to use it."""

    item: Item
    owner: User
    table: Signed | None
    """The signed `Table`, if the item is a secret one."""
    card: SealedCard | None


# Adding and deleting items.


class PreviewAddition(Message, tag="preview-addition"):
    """Ask for the `ChangePreview` of adding an item."""

    path: Text
    secret: bool


class PreviewDeletion(Message, tag="preview-deletion"):
    """Ask for the `ChangePreview` of deleting an item."""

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
    """Begin the upload of a file."""

    id: Id
    size: Size


class PutPart(Message, tag="put-part"):
    """Upload one part of a file."""

    id: Id
    index: Index
    data: bytes


class DropFile(Message, tag="drop-file"):
    """Give up the upload of a file."""

    id: Id


class GetPart(Message, tag="get-part"):
    """Ask for one `Part` of a file."""

    item: Id
    index: Index


class Part(Message, tag="part"):
    """One part of a file that is being downloaded."""

    data: bytes


class AddItem(Message, tag="add-item"):
    """Make an item of a finished upload, whose id it takes. The reply is `Added`."""

    id: Id
    path: Text
    checksum: Checksum
    replaces: Id | None
    """The item that the user saw at this path."""
    copies: bool
    """Whether the readers of that item may keep a copy of it."""
    keep: Signed | None = None
    """For a secret table, the order to keep it."""
    erase: Signed | None = None
    """The order to erase the secret table that it replaces."""
    cards: dict[Name, SealedCard] = Field(default_factory=dict)


class Added(Message, tag="added"):
    """The item is placed, or will be once some members agree."""

    waiting: tuple[Name, ...]
    """Those who have yet to agree."""


class DeleteItem(Message, tag="delete-item"):
    """Delete the item at a path, if it still has this id. For a secret table the reply is `Ordered`."""

    path: Text
    id: Id
    erase: Signed | None
    """For a secret table, the order to erase it."""
    copies: bool
    """Whether the item's readers may keep a copy."""


# Access to items.


class GiveAccess(Message, tag="share-item"):
    """Give a user access to the item at a path, if it still has this id."""

    path: Text
    id: Id
    user: Text
    card: SealedCard | None


class TakeAccess(Message, tag="unshare-item"):
    """Take away a user's access to an item. For a secret table the reply is `Ordered`."""

    path: Text
    user: Text
    revocations: tuple[Signed, ...]
    """An order to revoke each consent that the user has for the item."""


class Publish(Message, tag="publish"):
    """Let every user see one's own item, or with `on` false end that."""

    path: Text
    on: bool


class Confirm(Message, tag="confirm"):
    """Let every user see a project's item, or with `on` false end that."""

    path: Text
    on: bool


# The inbox.


class ListInbox(Message, tag="list-inbox"):
    """Ask for the user's `Inbox`, or with the start of an id for only that entry."""

    id: Text | None = None
    skip: Index = 0
    """How many entries the pages before have had."""


class Inbox(Message, tag="inbox"):
    """Entries of the user's inbox."""

    entries: tuple[Entry, ...]
    more: bool = False


class Answer(Message, tag="answer"):
    """Answer a question in the inbox, or dismiss a notice. The reply is `Answered`."""

    id: Text
    yes: bool
    consents: tuple[Signed, ...] = ()
    """With a yes to a job, a consent for each of the owner's tables in it."""
    reason: Annotated[str, Field(max_length=500)] = ""
    """With a no, what the asker is told."""


class Answered(Message, tag="answered"):
    """What came of an answer, in words for the user."""

    text: str
