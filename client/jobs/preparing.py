"""Reads and pools the tables that a user names, and has a program plan its job on them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...learning.columns import Selection
from ...learning.privacy.mechanisms.rows import CELL_LIMIT, MAX_RESCALING
from ...learning.privacy.options import DEFAULT_PRIVACY, Privacy
from ...learning.programs.base import Analysis, Program
from ...learning.programs.filtered_train import FilteredTrain, PrivateFilteredTrain
from ...learning.programs.train import Train, TrainOptions
from ...learning.statistics.plans import Plan
from ...learning.training.stacking import InputTable, apply_rescaling, carded_cell_bound, cell_bound
from ...party import contexts
from ...schemas.catalogue import SCHEME
from ...schemas.errors import InputError
from ...schemas.jobs import MAX_TABLES, ROW_NUMBER, JobInputs, ReleasePolicy, TableUse
from ...schemas.wording import option, phrase
from ...sharing.ring import encode
from ...tables.encoding import EncodedTable, Encoding, Summary, encode_table
from ...tables.pooling.carding import CardedTable, Choices, card_table
from ...tables.pooling.cards import Card, Gaps
from ...tables.pooling.options import DEFAULT_POOLING, Pooling
from ...tables.pooling.pool import ColumnMap, Pool
from ...tables.reading.options import Reading
from ...tables.reading.sheet import Sheet, check_size, loose, quoted
from ...tables.reading.sources import Source
from ...tables.scaling import first_places, rescaled_encoding, rescaled_table
from ...tables.studies.sourcing import NO_SOURCING, Sourcing
from ...tables.studies.variables import CardVariables
from ...tables.units import shape_of, units_of
from ..budgets import budget_of
from ..connection import Connection
from ..consent.plans import with_plan
from ..consent.rescalings import with_rescaling
from ..stored import StoredTable, cards_of
from ..transfers import sealed_shares, upload
from .filtering import Filter, for_filter, own_cohort, plan_filter, with_possible_classes


class OwnInput(NamedTuple):
    """A table on this machine that a job's recipes read."""

    rows: np.ndarray
    """The job's columns in its own scaling. A study has none."""
    sources: np.ndarray
    factors: np.ndarray
    bound: float

    def upload(self, connection: Connection, job_id: str) -> TableUse:
        width = self.rows.shape[1]
        use = upload(connection, np.hstack([self.rows, self.sources]) if width else self.sources, self.bound)
        use = use.replace(columns=use.columns[:width], sources=use.columns[width:], factors=len(self.factors))
        unchanged = np.r_[np.ones(width), np.zeros(2 * width)]
        return with_rescaling(use, connection.keyring, job_id, np.r_[unchanged, self.factors], ())


class StoredInput(NamedTuple):
    """A table that the workers hold already, and how a job reads it."""

    stored: StoredTable
    mapping: ColumnMap
    without_target: Gaps
    sourcing: Sourcing = NO_SOURCING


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
    purpose: str = ""
    plan: Plan | None = None
    """Its filters and formulas, if it has any."""
    own: Sequence[OwnInput] = ()
    """In such a job, the tables on this machine."""

    def plain_tables(self) -> list[InputTable]:
        """Return the tables on this machine, for a job in floats."""
        tables = [] if self.matrix is None else [InputTable(self.matrix)]
        return tables + [InputTable(each.rows, sources=each.sources, factors=each.factors) for each in self.own]

    def upload(self, connection: Connection, job_id: str) -> JobInputs:
        """Send the local rows to the workers as shares, and return the job's inputs."""
        tables = [] if self.matrix is None else [self._upload_rows(connection, self.matrix)]
        tables += [each.upload(connection, job_id) for each in self.own]
        keyring = connection.keyring
        owners = {each.stored.table.owner for each in self.stored} - {keyring.name}
        for stored, mapping, without_target, sourcing in self.stored:
            table = stored.table
            use = TableUse(
                table=table.id,
                version=stored.version,
                rows=table.rows - without_target.count,
                bound=table.bound,
                columns=mapping.columns,
                without=without_target.sealed,
                owner=table.owner if table.owner in owners else None,
                path=stored.path,
                people=table.people if self.policy.is_private else None,
                sources=sourcing.places,
                factors=len(sourcing.factors),
            )
            # An exact result hides an owner's rows only among the others', so each owner must see that those count.
            shown_to = {table.owner} if self.policy.is_private else owners
            secret = np.r_[mapping.moves.ravel(), sourcing.factors]
            tables.append(with_rescaling(use, keyring, job_id, secret, shown_to if use.owner else ()))
        constants = {
            name: sealed_shares(keyring, encode(values), contexts.attached(job_id, name))
            for name, values in self.constants.items()
        }
        inputs = JobInputs(tables=tuple(tables), constants=constants)
        return with_plan(inputs, keyring, job_id, self.plan, owners) if self.plan else inputs

    def _upload_rows(self, connection: Connection, matrix: np.ndarray) -> TableUse:
        if self.policy.is_private:
            return upload(connection, matrix, CELL_LIMIT)
        if not self.stored:
            return upload(connection, matrix, cell_bound(self.summary.rows))
        # A pool's scaling comes from all rows, also those that have no target.
        return upload(connection, matrix, carded_cell_bound(self.summary.rows + self.summary.rows_without_target))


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


def filtered(source: Source, choices: Choices, selection: Selection) -> Source:
    """Return a local table without the rows that any filter leaves out."""
    if not selection.where:
        return source
    return own_cohort(source, selection.where, replace(choices, target=selection.target))


def read_file(source: Source, choices: Choices, selection: Selection) -> EncodedTable:
    """Read and encode the selected columns of one local table."""
    ignore = [*choices.ignore, *selection.leave_out]
    table = encode_table(
        source, selection.target, selection.task, ignore, choices.categorical, choices.reading, choices.allow_rare
    )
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
    privacy: Privacy = DEFAULT_PRIVACY,
) -> PreparedJob:
    """Plan a job on one or several tables. `connect` is called only if one of them is stored."""
    selection = analysis.select(options)
    if len(sources) == 1 and not is_stored(sources[0]):
        sources = [filtered(sources[0], choices, selection)]
        selection = replace(selection, where="")
    # A private model must not hold a table's exact figures either, so even one file goes by its card.
    if len(sources) != 1 or is_stored(sources[0]) or privacy.epsilon:
        return _prepare_pooled(analysis, options, sources, choices, selection, connect, pooling, privacy)
    table = read_file(sources[0], choices, selection)
    policy = analysis.policy(options, limited=False, rho=0)
    program = analysis.plan(options, shape_of(table.encoding, table.summary.rows), policy)
    table = rescaled_table(table, partial(program.rescaling, options))
    constants = program.constants(options, units_of(table.encoding))
    return PreparedJob(program, policy, table.encoding, table.summary, table.matrix, constants, purpose=privacy.purpose)


def _prepare_pooled(
    analysis: type[Analysis],
    options: Any,
    sources: Sequence[Source],
    choices: Choices,
    selection: Selection,
    connect: Callable[[], Connection],
    pooling: Pooling,
    privacy: Privacy,
) -> PreparedJob:
    choices = replace(choices, target=selection.target, ignore=[*choices.ignore, *selection.leave_out])
    stored, foreign = stored_tables(sources, connect)
    policy = analysis.policy(options, limited=bool(foreign), rho=privacy.rho(bool(foreign)))
    if policy.is_private:
        analysis = analysis.private_form()
    where = selection.where
    local_choices = for_filter(choices, where) if where else choices
    local, cards = all_cards(sources, stored, local_choices, connect, discreet=policy.is_private)

    only = choices.reading.columns if selection.only is None else selection.only
    pool = Pool(
        cards,
        selection.target,
        selection.task,
        choices.ignore,
        choices.categorical,
        only,
        choices.allow_rare,
        policy.is_private,
    )
    pool.check_agreement(pooling.sites_differ)
    without_target = {name: pool.gaps(name) for name in cards}
    encoding = pool.encoding.remembering(choices.reading)
    summary = with_local_notes(pool.summary(sum(gaps.count for gaps in without_target.values())), local)
    if selection.only is not None:
        encoding = _narrowed(encoding, selection.only)
        summary = _summary_of(encoding, summary)
    if where:
        encoding = with_possible_classes(encoding, where, CardVariables(cards, local.keys(), (), choices.categorical))
    shared_rows = sum(each.table.rows - each.table.people.count for each in stored if each.table.people)
    shape = replace(shape_of(encoding, summary.rows), people=max(1, summary.rows - shared_rows))
    check_size("The pooled table", shape.rows, shape.features + shape.outputs)

    program = analysis.plan(options, shape, policy)
    encoding = rescaled_encoding(encoding, pool.extremes, partial(program.rescaling, options))
    mappings = {name: pool.mapping(name, encoding) for name in cards}
    matrices = [_in_pool(table, mappings[name], without_target[name]) for name, table in local.items()]
    if policy.is_private:
        matrices = [matrix.clip(-CELL_LIMIT, CELL_LIMIT) for matrix in matrices]
        for table in stored:
            _check_rescalable(table.path, mappings[table.path], encoding)
        for table in foreign:
            budget_of(connect(), table).check_room(table.path, policy.rho)
    prepared = PreparedJob(
        program,
        policy,
        encoding,
        summary,
        matrix=np.concatenate(matrices) if matrices else None,
        constants=program.constants(options, units_of(encoding)),
        stored=[StoredInput(each, mappings[each.path], without_target[each.path]) for each in stored],
        purpose=privacy.purpose,
    )
    if not where:
        return prepared
    variables = CardVariables(cards, local.keys(), (), choices.categorical)
    found = plan_filter(where, variables, cards, summary.rows, policy)
    variables.check_agreement(pooling.sites_differ)
    own = []
    for (name, table), matrix in zip(local.items(), matrices, strict=True):
        places, factors = found.sourcings[name]
        read = _with_target(table.matrix[:, list(places)], without_target[name])
        own.append(OwnInput(matrix, read, factors, carded_cell_bound(sum(card.rows for card in cards.values()))))
    return _with_filter(prepared, options, found, own)


def _with_filter(prepared: PreparedJob, options: TrainOptions, found: Filter, own: Sequence[OwnInput]) -> PreparedJob:
    """Return a training job in which the workers apply a filter."""
    assert isinstance(prepared.program, Train)
    kind = PrivateFilteredTrain if prepared.policy.is_private else FilteredTrain
    program = kind.of(prepared.program, options, prepared.policy, found.recipe, found.reads)
    return replace(
        prepared,
        program=program,
        summary=prepared.summary.replace(notes=(*prepared.summary.notes, *found.notes)),
        matrix=None,
        constants=program.constants(options, units_of(prepared.encoding)),
        stored=[each._replace(sourcing=found.sourcings[each.stored.path]) for each in prepared.stored],
        plan=found.plan,
        own=own,
    )


def stored_tables(
    sources: Sequence[Source], connect: Callable[[], Connection]
) -> tuple[list[StoredTable], list[StoredTable]]:
    """Return a job's stored tables, and those of them that are other people's."""
    if not 1 <= len(sources) <= MAX_TABLES:
        raise InputError(f"A job reads 1 to {MAX_TABLES} tables.")
    stored = [StoredTable.at(connect(), source) for source in sources if is_stored(source)]
    return stored, [table for table in stored if table.table.owner != connect().keyring.name]


def all_cards(
    sources: Sequence[Source],
    stored: Sequence[StoredTable],
    choices: Choices,
    connect: Callable[[], Connection],
    discreet: bool,
) -> tuple[dict[str, CardedTable], dict[str, Card]]:
    """Read a job's tables on this machine. Return those, and the cards of all its tables, each by the table's name."""
    local = _card_local_tables(sources, choices, discreet)
    cards = {}
    if stored:
        cards = dict(zip([table.path for table in stored], cards_of(stored, connect()), strict=True))
    cards |= {name: table.card for name, table in local.items()}
    if len(cards) < len(sources):
        raise InputError("A table is named twice. Its rows would count double.")
    return local, cards


def _check_rescalable(path: str, mapping: ColumnMap, encoding: Encoding) -> None:
    """Refuse a stored column whose ordinary values are too coarse, beside its far ones, for a private job."""
    is_beyond = np.abs(mapping.moves).max(0) > MAX_RESCALING
    if is_beyond.any():
        name = [*encoding.features, *encoding.outputs][is_beyond.argmax()]
        raise InputError(
            f"{path}, column {quoted(name)} has values so far out that they squeeze the others.",
            field="ignore",
            remedy=phrase("Its owner must correct them. Or leave the column out with {ignore}."),
        )


def _card_local_tables(sources: Sequence[Source], choices: Choices, discreet: bool) -> dict[str, CardedTable]:
    """Read each table that is on this machine, with the one codebook that there is or with its own."""
    codebooks = choices.reading.codebook
    local = [(table_name(source, place), source) for place, source in enumerate(sources) if not is_stored(source)]
    carded = {}
    for place, (name, source) in enumerate(local):
        own = codebooks if len(codebooks) <= 1 else (codebooks[place],)
        own_choices = replace(choices, reading=_with_codebook(choices.reading, own))
        carded[name] = card_table(source, own_choices, lambda rows: {"": rows}, discreet, in_pool=True)
        if carded[name].people:
            person = quoted(carded[name].card.person)
            raise InputError(
                f"{name} has several rows for each {person}, and the noise for a file covers one row.",
                field="epsilon",
                remedy=phrase("Store it as a secret table, where {person} covers all of a person's rows."),
            )
    return carded


def with_local_notes(summary: Summary, local: dict[str, CardedTable]) -> Summary:
    """Add to a pool's summary the rows that were left out while its local tables were read."""
    without_target = sum(table.summary.rows_without_target for table in local.values())
    notes = tuple(f"{name}: {note}" for name, table in local.items() for note in table.summary.notes)
    return summary.replace(rows_without_target=summary.rows_without_target + without_target, notes=notes)


def _in_pool(table: CardedTable, mapping: ColumnMap, without_target: Gaps) -> np.ndarray:
    """Return a local table's rows in the pool's encoding, less those without a target."""
    return apply_rescaling(_with_target(table.matrix[:, mapping.columns], without_target), mapping.moves)


def _with_target(rows: np.ndarray, without_target: Gaps) -> np.ndarray:
    return np.delete(rows, np.frombuffer((without_target.sealed or {}).get("", b""), ROW_NUMBER), axis=0)


def table_name(source: Source, place: int) -> str:
    """Return what messages call a local table."""
    if isinstance(source, Sheet):
        return source.source
    return str(source) if isinstance(source, str | os.PathLike) else f"Table {place + 1}"
