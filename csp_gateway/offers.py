"""What a gateway's operator offers for federated training, and to whom. Each offer is a file in its folder."""

import importlib
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import ValidationError

from ..learning.federated import arrays, planning
from ..learning.federated.trainers import Trainer, split_held_out
from ..learning.privacy.disclosure import MIN_TABLE_ROWS
from ..party.folders import Folder
from ..party.service import for_operator, log_unexpected
from ..schemas.cluster import ADMIN
from ..schemas.errors import InputError, NotPermittedError, WarifuError
from ..schemas.federation import SUGGEST, ModelLayout
from ..schemas.wire import Name, Record, check_name
from ..schemas.wording import action, option, phrase
from ..tables.files import write_whole

# A gateway that offers no table need not load the table readers.
if TYPE_CHECKING:
    from ..tables.encoding import Summary
    from ..tables.pooling.offered import LocalTable, OfferCard

_MAX_TROUBLE_LENGTH = 500


class Offer(Record):
    """One task that a gateway offers: a table in `data`, or the operator's own trainer in `client`."""

    format_version: Literal[1] = 1
    users: tuple[Name, ...] = (ADMIN,)
    plain_updates: bool = False
    """Whether the coordinator may see this gateway's updates, as CO-OP needs."""
    allow_exact: bool = False
    """Whether jobs may train without noise."""
    data: str | None = None
    person: str | None = None
    target: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    allow_rare: tuple[str, ...] = ()
    decimal: str | None = None
    sheet: str | None = None
    columns: tuple[str, ...] | None = None
    missing: tuple[str, ...] = ()
    codebook: tuple[str, ...] = ()
    encoding: str | None = None
    no_header: bool = False
    client: str | None = None
    """The function that makes the operator's trainer, as MODULE:FACTORY."""
    directory: str | None = None
    """Where to look for that module first."""

    def table(self) -> "LocalTable":
        """Return the table on offer, to be read as the operator chose."""
        from ..tables.pooling.carding import Choices
        from ..tables.pooling.offered import LocalTable
        from ..tables.reading.options import Reading

        reading = Reading.taken_from(self.model_dump())
        choices = Choices(self.target, self.ignore, self.categorical, self.allow_rare, reading, self.person)
        return LocalTable(Path(self.data or ""), choices)

    def factory(self) -> Callable[[], Trainer]:
        """Import the function that makes the operator's trainer."""
        module, _, name = (self.client or "").partition(":")
        if self.directory and self.directory not in sys.path:
            sys.path.insert(0, self.directory)
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise InputError(
                phrase("{} is no MODULE:FACTORY that can be imported. ({})", option("client", self.client), error),
                field="client",
            ) from None


def layout_of(trainer: Trainer) -> ModelLayout:
    """Return the layout of a trainer's model. Refuse an object that is no trainer, or has no rows."""
    if not all(hasattr(trainer, name) for name in ("rows", "parameters", "fit")):
        raise InputError(
            phrase("A {client} must return an object with rows, parameters() and fit(arrays, lesson)."), field="client"
        )
    check_rows(trainer.rows)
    layout = arrays.layout_of(trainer.parameters(), getattr(trainer, "averaged", ()))
    planning.check_layout(layout)
    return layout


def check_rows(rows: Any) -> int:
    """Return the number of rows that an operator's trainer claims, or refuse all but a positive integer."""
    if not hasattr(rows, "__index__") or rows < 1:
        raise arrays.BadUpdateError("It has no rows to train on.")
    return int(rows)


def trouble_of(error: Exception) -> str:
    """Return what others may be told of a failure. Another library's text, or one on the table, could quote a row."""
    log_unexpected(error)
    if isinstance(error, arrays.BadUpdateError | NotPermittedError):
        return for_operator(error)[:_MAX_TROUBLE_LENGTH]
    remedy = phrase("Its operator can look in its log, or run {} again.", action("offer"))
    return for_operator(WarifuError(f"Its offer failed with {type(error).__name__}.", remedy=remedy))


class _CachedCard(NamedTuple):
    offer: Offer
    modified_ns: list[int]
    """When the table and its codebook last changed."""
    card: "OfferCard"


class Offers:
    """The offers in a gateway's folder. `habits` makes the trainer of the built-in task, if the gateway has it."""

    def __init__(self, folder: Folder, habits: Callable[[], Trainer] | None = None) -> None:
        if folder.role != "gateway":
            raise InputError(f"{folder.path} is not a gateway's folder.")
        self._directory = folder.path / "offers"
        self._habits = habits
        self._lock = threading.Lock()
        self._cards: dict[str, _CachedCard] = {}

    def _file(self, task: str) -> Path:
        return self._directory / f"{check_name(task)}.json"

    def _card_file(self, task: str) -> Path:
        """Return where the card is kept that users have been shown. It stays when the offer ends."""
        return self._directory / f"{check_name(task)}.card"

    def keep_card(self, task: str, card: "OfferCard") -> None:
        """Keep a table's card, so that it stays the same when the file changes."""
        if card.card:
            self._directory.mkdir(exist_ok=True)
            write_whole(self._card_file(task), card.card.pack())

    def put(self, task: str, offer: Offer) -> None:
        """Offer a task, in place of any earlier offer of that name."""
        if task == SUGGEST:
            raise InputError(f"The task {SUGGEST} is built in.", remedy="Choose another name.")
        self._directory.mkdir(exist_ok=True)
        write_whole(self._file(task), offer.model_dump_json(indent=2, exclude_none=True).encode() + b"\n")

    def withdraw(self, task: str) -> None:
        """Stop offering a task."""
        if not self._file(task).exists():
            raise InputError(f"This gateway offers no task {task}.")
        self._file(task).unlink()

    def find(self, task: str, user: str) -> Offer:
        """Return the offer of a task to a user, or raise `NotPermittedError`."""
        offer = self._read(task)
        if offer is None or user not in offer.users:
            raise NotPermittedError(f"The task {task} is not offered to {user}.")
        return offer

    def _read(self, task: str) -> Offer | None:
        """Read an offer anew each time, so that a change needs no restart."""
        if task == SUGGEST and self._habits:
            return Offer(allow_exact=True)
        try:
            return Offer.model_validate_json(self._file(task).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise InputError(f"The offer of {task} is damaged.", remedy="Its operator must make it again.") from None

    def factory(self, task: str, offer: Offer) -> Callable[[], Trainer]:
        """Return the function that makes the trainer for a task without a table."""
        if task == SUGGEST and self._habits:
            return self._habits
        return offer.factory()

    def card(self, task: str, offer: Offer) -> "OfferCard":
        """Return an offer's card. It is cached, since a user's request comes again while a large table is read."""
        files = [Path(name) for name in (offer.data, *offer.codebook) if name]
        modified_ns = [file.stat().st_mtime_ns for file in files if file.exists()]
        with self._lock:
            cached = self._cards.get(task)
            if cached and task != SUGGEST and cached.offer == offer and cached.modified_ns == modified_ns:
                return cached.card
            card, _ = self.describe(task, offer)
            self.keep_card(task, card)
            self._cards[task] = _CachedCard(offer, modified_ns, card)
            return card

    def describe(self, task: str, offer: Offer, new_card: bool = False) -> "tuple[OfferCard, Summary | None]":
        """Load what is on offer, and return its card. For a table, also return the summary for its operator."""
        from ..tables.pooling.cards import Card
        from ..tables.pooling.offered import OfferCard

        terms: dict[str, Any] = {"plain_updates": offer.plain_updates, "allows_exact": offer.allow_exact}
        if not offer.data:
            make_trainer = self.factory(task, offer)
            trainer = make_trainer()
            return OfferCard(layout=layout_of(trainer), rows=int(trainer.rows), **terms), None
        card_file = self._card_file(task)
        carded = offer.table().carded(Card.unpack(card_file.read_bytes()) if card_file.exists() else None)
        if not new_card:
            carded.check_unchanged()
        card = carded.card
        if card.rows < MIN_TABLE_ROWS:
            raise InputError(f"A table on offer needs at least {MIN_TABLE_ROWS} rows.")
        training_rows, _ = split_held_out(card.rows)
        people = carded.people.count if carded.people else None
        return OfferCard(
            rows=len(training_rows), card=card, target=offer.target, people=people, **terms
        ), carded.summary
