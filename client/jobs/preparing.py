"""Reads and pools the tables that a user names, and has a program plan its job on them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...learning.columns import Selection
from ...learning.programs.base import Analysis, Program
from ...learning.programs.inputs import rescaling_purpose
from ...learning.training.stacking import apply_rescaling, cell_bound
from ...party import contexts
from ...schemas.catalogue import SCHEME
from ...schemas.errors import InputError
from ...schemas.jobs import MAX_TABLES, ROW_NUMBER, JobInputs, ReleasePolicy, SealedShares, TableUse
from ...schemas.wording import option, phrase
from ...sharing.ring import encode
from ...tables.encoding import EncodedTable, Encoding, Summary, encode_table
from ...tables.pooling.carding import CardedTable, Choices, card_table
from ...tables.pooling.cards import Gaps
from ...tables.pooling.options import DEFAULT_POOLING, Pooling
from ...tables.pooling.pool import ColumnMap, Pool
from ...tables.reading.options import Reading
from ...tables.reading.sheet import check_size, loose, quoted
from ...tables.reading.sources import Source
from ...tables.scaling import first_places, rescaled_encoding, rescaled_table
from ...tables.units import shape_of, units_of
from ..connection import Connection
from ..stored import StoredTable, cards_of
from ..transfers import sealed_shares, upload


class StoredInput(NamedTuple):
    """A table that the workers hold already, and how a job reads it."""

    stored: StoredTable
    mapping: ColumnMap
    without_target: Gaps


@dataclass(frozen=True)
class PreparedJob:
    """All that a job needs, before anything has left this machine."""

    program: Program
    policy: ReleasePolicy
    encoding: Encoding
    summary: Summary
    matrix: np.ndarray | None
    """The encoded rows that are on this machine."""
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    stored: Sequence[StoredInput] = ()

    def upload(self, connection: Connection, job_id: str) -> JobInputs:
        """Send the local rows to the workers as shares, and return the job's inputs."""

        def attach(purpose: str, values: np.ndarray) -> SealedShares:
            return sealed_shares(connection.keyring, encode(values), contexts.attached(job_id, purpose))

        tables = [] if self.matrix is None else [self._upload_rows(connection, self.matrix)]
        for stored, mapping, without_target in self.stored:
            table = stored.table
            use = TableUse(
                table=table.id,
                version=stored.version,
                rows=table.rows - without_target.count,
                bound=table.bound,
                columns=mapping.columns,
                rescaling=attach(rescaling_purpose(table.id), mapping.moves),
                without=without_target.sealed,
            )
            tables.append(use)
        constants = {name: attach(name, values) for name, values in self.constants.items()}
        return JobInputs(tables=tuple(tables), constants=constants)

    def _upload_rows(self, connection: Connection, matrix: np.ndarray) -> TableUse:
        # A pool's scaling comes from all rows, also those that have no target.
        scaled_rows = self.summary.rows + (self.summary.rows_without_target if self.stored else 0)
        return upload(connection, matrix, cell_bound(scaled_rows))


def is_stored(source: Source) -> bool:
    """Return whether a source is the address of a table in the catalogue."""
    return isinstance(source, str) and source.startswith(SCHEME)


def split_reading(reading: Reading, sources: Sequence[Source], has_test: bool) -> tuple[Reading, Reading]:
    """Return how to read a job's own files, and how its test rows. Refuse codebooks that do not go with the files."""
    files = sum(not is_stored(source) for source in sources) + has_test
    for name in ("codebook", "missing"):
        if getattr(reading, name) and not files:
            raise InputError(
                phrase("A stored table was read when it was added, so {} cannot apply.", option(name)),
                field=name,
                remedy="Its owner can add it again with that option.",
            )
    if len(reading.codebook) <= 1:
        return reading, reading
    if len(reading.codebook) != files:
        last = phrase(", and the last for {test}") if has_test else ""
        raise InputError(
            f"There are {len(reading.codebook)} codebooks, and the files to read are {files}.",
            field="codebook",
            remedy=phrase("Give one {codebook} for all files, or one for each in their order{}.", last),
        )
    own = reading.codebook[:-1] if has_test else reading.codebook
    return _with_codebook(reading, own), _with_codebook(reading, reading.codebook[-1:])


def _with_codebook(reading: Reading, codebook: tuple[str, ...]) -> Reading:
    return reading.model_copy(update={"codebook": codebook})


def read_file(source: Source, choices: Choices, selection: Selection) -> EncodedTable:
    """Read and encode the selected columns of one local table."""
    ignore = [*choices.ignore, *selection.leave_out]
    table = encode_table(source, selection.target, selection.task, ignore, choices.categorical, choices.reading)
    if selection.only is None:
        return table
    encoding = _narrowed(table.encoding, selection.only)
    places = first_places(table.encoding)
    columns = [*encoding.inputs, *filter(None, [encoding.target])]
    kept = [places[column.name] + offset for column in columns for offset in range(len(column.features))]
    return EncodedTable(encoding, table.matrix[:, kept], _summary_of(encoding, table.summary))


def _narrowed(encoding: Encoding, names: Sequence[str]) -> Encoding:
    """Return an encoding with only the named inputs, in that order."""
    by_name = {loose(column.name): column for column in encoding.inputs}
    for name in names:
        if loose(name) not in by_name:
            raise InputError(f"There is no column {quoted(name)} that the job could use.")
    return encoding.replace(inputs=tuple(by_name[loose(name)] for name in names))


def _summary_of(encoding: Encoding, summary: Summary) -> Summary:
    """Return a summary of only the columns that an encoding uses."""
    return summary.replace(columns={name: summary.columns[name] for name in first_places(encoding)})


def prepare(
    analysis: type[Analysis],
    options: Any,
    sources: Sequence[Source],
    choices: Choices,
    connect: Callable[[], Connection],
    pooling: Pooling = DEFAULT_POOLING,
) -> PreparedJob:
    """Plan a job on one or several tables. `connect` is called only if one of them is stored."""
    selection = analysis.select(options)
    if len(sources) != 1 or is_stored(sources[0]):
        return _prepare_pooled(analysis, options, sources, choices, selection, connect, pooling)
    table = read_file(sources[0], choices, selection)
    policy = analysis.policy(options, limited=False)
    program = analysis.plan(options, shape_of(table.encoding, table.summary.rows), policy)
    table = rescaled_table(table, partial(program.rescaling, options))
    constants = program.constants(options, units_of(table.encoding))
    return PreparedJob(program, policy, table.encoding, table.summary, table.matrix, constants)


def _prepare_pooled(
    analysis: type[Analysis],
    options: Any,
    sources: Sequence[Source],
    choices: Choices,
    selection: Selection,
    connect: Callable[[], Connection],
    pooling: Pooling,
) -> PreparedJob:
    if not 1 <= len(sources) <= MAX_TABLES:
        raise InputError(f"A job trains on 1 to {MAX_TABLES} tables.")
    choices = replace(choices, target=selection.target, ignore=[*choices.ignore, *selection.leave_out])
    stored = [StoredTable.at(connect(), source) for source in sources if is_stored(source)]
    local = _card_local_tables(sources, choices)
    cards = {}
    if stored:
        cards = dict(zip([table.path for table in stored], cards_of(stored, connect()), strict=True))
    cards |= {name: table.card for name, table in local.items()}
    if len(cards) < len(sources):
        raise InputError("A table is named twice. Its rows would count double.")

    only = choices.reading.columns if selection.only is None else selection.only
    pool = Pool(cards, selection.target, selection.task, choices.ignore, choices.categorical, only)
    pool.check_agreement(pooling.sites_differ)
    without_target = {name: pool.gaps(name) for name in cards}
    encoding = pool.encoding.remembering(choices.reading)
    summary = _with_local_notes(pool.summary(sum(gaps.count for gaps in without_target.values())), local)
    if selection.only is not None:
        encoding = _narrowed(encoding, selection.only)
        summary = _summary_of(encoding, summary)
    shape = shape_of(encoding, summary.rows)
    check_size("The pooled table", shape.rows, shape.features + shape.outputs)

    limited = any(table.table.owner != connect().keyring.name for table in stored)
    policy = analysis.policy(options, limited)
    program = analysis.plan(options, shape, policy)
    encoding = rescaled_encoding(encoding, pool.extremes, partial(program.rescaling, options))
    matrices = [_in_pool(table, pool.mapping(name, encoding), without_target[name]) for name, table in local.items()]
    return PreparedJob(
        program,
        policy,
        encoding,
        summary,
        matrix=np.concatenate(matrices) if matrices else None,
        constants=program.constants(options, units_of(encoding)),
        stored=[StoredInput(each, pool.mapping(each.path, encoding), without_target[each.path]) for each in stored],
    )


def _card_local_tables(sources: Sequence[Source], choices: Choices) -> dict[str, CardedTable]:
    """Read each table that is on this machine, with the one codebook that there is or with its own."""
    codebooks = choices.reading.codebook
    local = [(table_name(source, place), source) for place, source in enumerate(sources) if not is_stored(source)]
    carded = {}
    for place, (name, source) in enumerate(local):
        own = codebooks if len(codebooks) <= 1 else (codebooks[place],)
        own_choices = replace(choices, reading=_with_codebook(choices.reading, own))
        carded[name] = card_table(source, own_choices, lambda rows: {"": rows}, discreet=False)
    return carded


def _with_local_notes(summary: Summary, local: dict[str, CardedTable]) -> Summary:
    """Add to a pool's summary the rows that were left out while its local tables were read."""
    without_target = sum(table.summary.rows_without_target for table in local.values())
    notes = tuple(f"{name}: {note}" for name, table in local.items() for note in table.summary.notes)
    return summary.replace(rows_without_target=summary.rows_without_target + without_target, notes=notes)


def _in_pool(table: CardedTable, mapping: ColumnMap, without_target: Gaps) -> np.ndarray:
    """Return a local table's rows in the pool's encoding, less those without a target."""
    row_numbers = np.frombuffer((without_target.sealed or {}).get("", b""), ROW_NUMBER)
    rows = np.delete(table.matrix[:, mapping.columns], row_numbers, axis=0)
    return apply_rescaling(rows, mapping.moves)


def table_name(source: Source, place: int) -> str:
    """Return what messages call a local table."""
    return str(source) if isinstance(source, str | os.PathLike) else f"Table {place + 1}"
