"""From the tables that a user names to a job's settings and rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...learning.defaults import settle
from ...learning.options import CLUSTERING, Options
from ...learning.training.folds import cell_bound, moved
from ...party import contexts
from ...schemas.catalogue import SCHEME
from ...schemas.errors import InputError
from ...schemas.jobs import ROW_NUMBER, TableUse, Training
from ...sharing.ring import encode
from ...tables.encoding import Encoding, Summary, encode_table
from ...tables.pooling.carding import Choices, card_table
from ...tables.pooling.cards import Gaps
from ...tables.pooling.pool import Mapping, Pool
from ...tables.reading.sheet import check_size
from ...tables.reading.sources import Source
from ...tables.scaling import rescale, rescaled
from ..connection import Connection
from ..stored import StoredTable, cards_of
from ..transfers import sealed_shares, upload


@dataclass(frozen=True)
class PreparedJob:
    training: Training
    encoding: Encoding
    summary: Summary
    matrix: np.ndarray | None
    """The rows that are on this machine."""
    stored: Sequence[tuple[StoredTable, Mapping, Gaps]] = ()

    def uses(self, connection: Connection, job_id: str) -> tuple[TableUse, ...]:
        """Uploads the rows that are here."""
        uses = [] if self.matrix is None else [upload(connection, self.matrix, self._bound())]
        for stored, mapping, gaps in self.stored:
            table, moves = stored.table, encode(mapping.moves)
            rescaling = sealed_shares(connection.keyring, moves, contexts.attached(job_id, f"rescaling {table.id}"))
            use = TableUse(
                table=table.id, version=stored.version, rows=table.rows - gaps.count, bound=table.bound,
                columns=mapping.columns, rescaling=rescaling, without=gaps.sealed,
            )  # fmt: skip
            uses.append(use)
        return tuple(uses)

    def _bound(self) -> float:
        return cell_bound(self.summary.rows + self.summary.rows_without_target if self.stored else self.summary.rows)


def is_stored(source: Source) -> bool:
    return isinstance(source, str) and source.startswith(SCHEME)


def for_learner(columns: Choices, options: Options) -> Choices:
    if options.learner in CLUSTERING:  # labels that the user has must not shape the clusters
        return replace(columns, target=None, ignore=[*columns.ignore, *filter(None, [columns.target])])
    if not columns.target:
        raise InputError("Name the column to predict, with --target.")
    return columns


def prepare(
    sources: Sequence[Source], columns: Choices, options: Options, connect: Callable[[], Connection]
) -> PreparedJob:
    columns = for_learner(columns, options)
    if len(sources) != 1 or is_stored(sources[0]):
        return _pooled(sources, columns, options, connect)
    table = encode_table(sources[0], columns.target, options.task, columns.ignore, columns.categorical, columns.reading)
    training = _settled(options, table.encoding, table.summary, guarded=False)
    table = rescale(table, training, options.same_units)
    return PreparedJob(training, table.encoding, table.summary, table.matrix)


def _settled(options: Options, encoding: Encoding, summary: Summary, guarded: bool) -> Training:
    features, outputs = len(encoding.features), len(encoding.outputs)
    check_size("The pooled table", summary.rows, features + outputs)
    return settle(options, encoding.task, summary.rows, features, outputs, encoding.is_numeric, guarded)


def _pooled(
    sources: Sequence[Source], columns: Choices, options: Options, connect: Callable[[], Connection]
) -> PreparedJob:
    if not 1 <= len(sources) <= 100:
        raise InputError("A job trains on 1 to 100 tables.")
    stored = [StoredTable.at(connect(), source) for source in sources if is_stored(source)]
    local = {
        _name(source, at): card_table(source, columns, lambda rows: {"": rows}, discreet=False)
        for at, source in enumerate(sources)
        if not is_stored(source)
    }
    cards = dict(zip([each.path for each in stored], cards_of(stored, connect()), strict=True)) if stored else {}
    cards |= {name: each.card for name, each in local.items()}
    if len(cards) < len(sources):
        raise InputError("A table is named twice. Its rows would count double.")
    pool = Pool(cards, columns.target, options.task, columns.ignore, columns.categorical)
    guarded = any(each.table.owner != connect().keyring.name for each in stored)
    gaps = {name: pool.gaps(name) for name in cards}
    summary = pool.summary(sum(each.count for each in gaps.values()))
    training = _settled(options, pool.encoding, summary, guarded)
    encoding, matrices = rescaled(pool.encoding, pool.extremes, training, options.same_units), []
    for name, each in local.items():
        mapping, without = (
            pool.mapping(name, encoding),
            np.frombuffer((gaps[name].sealed or {}).get("", b""), ROW_NUMBER),
        )
        matrices.append(moved(np.delete(each.matrix[:, mapping.columns], without, axis=0), mapping.moves))
    parts = [(each, pool.mapping(each.path, encoding), gaps[each.path]) for each in stored]
    return PreparedJob(training, encoding, summary, np.concatenate(matrices) if matrices else None, parts)


def _name(source: Source, place: int) -> str:
    return str(source) if isinstance(source, str) or hasattr(source, "__fspath__") else f"Table {place + 1}"
