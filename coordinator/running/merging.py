"""Turns a batch of gateways' updates into the next version of a federated model."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...learning.federated import arrays, rules
from ...learning.federated.arrays import Arrays
from ...learning.federated.linear import LinearFit
from ...party.model_pieces import each_piece, joined
from ...party.rpc_client import RpcClient
from ...schemas.errors import UnreachableError
from ...schemas.federation import PIECE_BYTES, PIECE_WORDS, Federation, PlainPiece, Summed, SumUpdates, Ticket, Update
from ...sharing.protocols.sums import open_sum


class _PlainUpdate(NamedTuple):
    """The pieces of a CO-OP update that have arrived, by their number."""

    id: str
    pieces: dict[int, bytes]


class Merger:
    """Merges the updates of one job. If part of an update is out of reach, it raises `UnreachableError`."""

    def __init__(self, job: Federation, rpc: RpcClient, timeout_seconds: float) -> None:
        self._job = job
        self._linear_fit = LinearFit(self._job.layout) if job.plan.ending == "converged" else None
        self._rpc = rpc
        self._timeout_seconds = timeout_seconds
        self._lock = threading.Lock()
        self._plain_updates: dict[str, _PlainUpdate] = {}

    @property
    def has_converged(self) -> bool:
        """Whether the job is a linear fit that more merges would not change."""
        return self._linear_fit is not None and self._linear_fit.has_converged

    def merge_sum(self, model: Arrays, version: int, batch: Sequence[Update]) -> Arrays:
        """Return the model after a batch of updates in shares. The workers add them up, and only the sum is opened."""
        total = np.empty(sum(slot.size for slot in self._job.layout))
        update_ids = {update.gateway: update.id for update in batch}

        def open_piece(piece: int) -> None:
            request = SumUpdates(job=self._job.id, version=version, updates=update_ids, piece=piece)
            requests = dict.fromkeys(self._rpc.keyring.workers, request)
            shares = self._rpc.request_all(requests, Summed, self._timeout_seconds)
            start = piece * PIECE_WORDS
            total[start : start + PIECE_WORDS] = open_sum([share.data for share in shares.values()])

        each_piece(open_piece, len(total), PIECE_WORDS)
        if self._linear_fit:
            return self._linear_fit.next_version(model, total)
        weights = rules.weights(batch, version, self._job.plan.strategy == "infemo")
        return arrays.merged(self._job.layout, model, total, sum(weights))

    def add_plain_piece(self, gateway: str, message: PlainPiece) -> None:
        """Keep a piece of a CO-OP update, which comes in the clear. A new update displaces the gateway's last."""
        if message.piece * PIECE_BYTES >= arrays.byte_size(self._job.layout):
            return
        with self._lock:
            update = self._plain_updates.get(gateway)
            if update is None or update.id != message.update:
                update = _PlainUpdate(message.update, {})
                self._plain_updates[gateway] = update
            update.pieces[message.piece] = message.data

    def merge_plain(self, model: Arrays, version: int, update: Update, ticket: Ticket | None) -> Arrays:
        """Return the model blended with one gateway's, by the rule of CO-OP."""
        with self._lock:
            plain = self._plain_updates.pop(update.gateway, None)
        data = None
        if plain and plain.id == update.id:
            pieces = [plain.pieces[number] for number in sorted(plain.pieces)]
            data = joined(pieces, arrays.byte_size(self._job.layout))
        if not data or ticket is None:
            raise UnreachableError(f"Part of {update.gateway}'s update was lost.")
        fraction = rules.co_op_fraction(self._job.plan, ticket, version)
        return arrays.blended(self._job.layout, model, arrays.from_bytes(self._job.layout, data), fraction)
