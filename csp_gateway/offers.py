"""What a gateway's operator offers for federated training, and to whom. Each offer is a file in its folder."""

import importlib
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from ..learning.federated import arrays, planning
from ..learning.federated.trainers import NetworkTrainer, Trainer, split_held_out
from ..learning.privacy.disclosure import MIN_TABLE_ROWS
from ..party.folders import Folder
from ..party.service import log_unexpected
from ..schemas.cluster import ADMIN
from ..schemas.errors import InputError, NotPermittedError
from ..schemas.federation import SUGGEST, ModelLayout
from ..schemas.jobs import Training
from ..schemas.wire import Name, Record, check_name
from ..tables.files import write_whole

# A gateway that offers no table need not load the table readers.
if TYPE_CHECKING:
    from ..tables.encoding import Summary
    from ..tables.pooling.offered import LocalTable, OfferCard


class Offer(Record):
    format_version: Literal[1] = 1
    users: tuple[Name, ...] = (ADMIN,)
    plain_updates: bool = False
    data: str | None = None
    target: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    allow_rare: tuple[str, ...] = ()
    decimal: str | None = None
    sheet: str | None = None
    client: str | None = None
    """MODULE:FACTORY, the operator's own code."""
    directory: str | None = None
    """Where to look for that module first."""

    def table(self) -> "LocalTable":
        from ..tables.encoding import Reading
        from ..tables.pooling.carding import Choices
        from ..tables.pooling.offered import LocalTable

        choices = Choices(
            self.target, self.ignore, self.categorical, self.allow_rare, Reading(self.decimal, self.sheet)
        )
        return LocalTable(Path(self.data or ""), choices)

    def factory(self) -> Callable[[], Trainer]:
        module, _, name = (self.client or "").partition(":")
        if self.directory and self.directory not in sys.path:
            sys.path.insert(0, self.directory)
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise InputError(f"--client {self.client} is no MODULE:FACTORY that can be imported. ({error})") from None


def layout_of(trainer: Trainer) -> ModelLayout:
    """Also checks that it is a trainer, and has rows."""
    if not all(hasattr(trainer, name) for name in ("rows", "parameters", "fit")):
        raise InputError("A --client must return an object with rows, parameters() and fit(arrays, lesson).")
    check_rows(trainer.rows)
    planning.check_layout(layout := arrays.layout_of(trainer.parameters(), getattr(trainer, "averaged", ())))
    return layout


def check_rows(rows: Any) -> int:
    if not hasattr(rows, "__index__") or rows < 1:
        raise arrays.BadUpdateError("It has no rows to train on.")
    return int(rows)


def trouble_of(error: Exception) -> str:
    """What others may be told. Another library's message, or one about the table, could quote a row."""
    log_unexpected(error)
    if isinstance(error, arrays.BadUpdateError | NotPermittedError):
        return str(error)[:500]
    return (
        f"Its offer failed with {type(error).__name__}. Its operator can look in its log, or run `warifu offer` again."
    )


class Offers:
    def __init__(self, folder: Folder, habits: Callable[[], Trainer] | None = None) -> None:
        if folder.role != "gateway":
            raise InputError(f"{folder.path} is not a gateway's folder.")
        self._directory, self._habits = folder.path / "offers", habits
        self._lock = threading.Lock()
        self._cards: dict[str, tuple[object, OfferCard]] = {}

    def _file(self, task: str) -> Path:
        return self._directory / f"{check_name(task)}.json"

    def put(self, task: str, offer: Offer) -> None:
        if task == SUGGEST:
            raise InputError(f"The task {SUGGEST} is built in. Choose another name.")
        self._directory.mkdir(exist_ok=True)
        write_whole(self._file(task), offer.model_dump_json(indent=2, exclude_none=True).encode() + b"\n")

    def withdraw(self, task: str) -> None:
        if not self._file(task).exists():
            raise InputError(f"This gateway offers no task {task}.")
        self._file(task).unlink()

    def find(self, task: str, user: str) -> Offer:
        """Read anew each time, so that a change needs no restart."""
        try:
            offer = (
                Offer()
                if task == SUGGEST and self._habits
                else Offer.model_validate_json(self._file(task).read_bytes())
            )
        except FileNotFoundError:
            offer = None
        except ValidationError:
            raise InputError(f"The offer of {task} is damaged. Its operator must make it again.") from None
        if not offer or user not in offer.users:
            raise NotPermittedError(f"The task {task} is not offered to {user}.")
        return offer

    def factory(self, task: str, offer: Offer) -> Callable[[], Trainer]:
        return self._habits if task == SUGGEST and self._habits else offer.factory()

    def card(self, task: str, offer: Offer) -> "OfferCard":
        """Kept, since a user's request comes again while a large table is read."""
        state = offer, offer.data and Path(offer.data).exists() and Path(offer.data).stat().st_mtime_ns
        with self._lock:
            if task == SUGGEST or self._cards.get(task, (None,))[0] != state:
                self._cards[task] = state, self.described(task, offer)[0]
            return self._cards[task][1]

    def described(self, task: str, offer: Offer) -> "tuple[OfferCard, Summary | None]":
        from ..tables.pooling.offered import OfferCard

        if not offer.data:
            trainer = self.factory(task, offer)()
            return OfferCard(layout=layout_of(trainer), rows=int(trainer.rows), plain_updates=offer.plain_updates), None
        card, summary = offer.table().card()
        if card.rows < MIN_TABLE_ROWS:
            raise InputError(f"A table on offer needs at least {MIN_TABLE_ROWS} rows.")
        rows = len(split_held_out(card.rows)[0])
        return OfferCard(rows=rows, plain_updates=offer.plain_updates, card=card, target=offer.target), summary


def table_trainer(offer: Offer, training: Training, packed_encoding: bytes) -> NetworkTrainer:
    from ..tables.encoding import Encoding

    matrix = offer.table().encoded(Encoding.unpack(packed_encoding))
    if matrix.shape[1] != training.features + training.outputs:
        raise InputError("The job's columns do not fit its model.")
    rows, held_out = split_held_out(len(matrix))
    return NetworkTrainer(training, matrix[rows], matrix[held_out])
