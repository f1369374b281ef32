"""Reads and pools the tables that a user names, and has a program plan its job on them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...learning.columns import Selection, Units
from ...learning.linking.layout import Origins, linkage_of
from ...learning.privacy.mechanisms.rows import CELL_LIMIT, MAX_RESCALING
from ...learning.privacy.options import DEFAULT_PRIVACY, Privacy
from ...learning.programs.base import Analysis
from ...learning.programs.filtered_train import FilteredTrain, PrivateFilteredTrain, Selecting
from ...learning.programs.train import Train, TrainOptions
from ...learning.training.stacking import apply_rescaling, carded_cell_bound
from ...schemas.errors import InputError
from ...schemas.jobs import ROW_NUMBER
from ...schemas.wording import phrase
from ...tables.encoding import EncodedTable, Encoding, Summary, encode_table
from ...tables.linking.options import NO_JOINS, Joining
from ...tables.linking.pool import LinkedPool, with_target_needed
from ...tables.pooling.carding import CardedTable, Choices
from ...tables.pooling.cards import Card, Gaps
from ...tables.pooling.pool import ColumnMap, Pool, Wishes
from ...tables.reading.sheet import check_size, loose, quoted
from ...tables.reading.sources import Source
from ...tables.scaling import first_places, rescaled_encoding, rescaled_table
from ...tables.studies.variables import CardVariables
from ...tables.units import shape_of, units_of
from ..budgets import budget_of
from ..connection import Connection
from .filtering import Filter, for_filter, own_cohort, plan_filter, with_possible_classes
from .joins import JobCards, read_cards
from .prepared import OwnInput, PreparedJob, StoredInput
from .sources import is_stored, stored_tables, with_local_notes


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
    joining: Joining = NO_JOINS,
    privacy: Privacy = DEFAULT_PRIVACY,
) -> PreparedJob:
    """Plan a job on one or several tables. `connect` is called only if one of them is stored."""
    selection = analysis.select(options)
    if joining.tables and not issubclass(analysis, Train):
        raise InputError(f"A {analysis.command} job cannot join tables.", field="join")
    is_one_file = len(sources) == 1 and not is_stored(sources[0]) and not joining.tables
    if is_one_file:
        sources = [filtered(sources[0], choices, selection)]
        selection = replace(selection, where="")
    # A private model must not hold a table's exact figures either, so even one file goes by its card.
    if not is_one_file or privacy.epsilon:
        return _prepare_pooled(analysis, options, sources, choices, selection, connect, joining, privacy)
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
    joining: Joining,
    privacy: Privacy,
) -> PreparedJob:
    choices = replace(choices, target=selection.target, ignore=[*choices.ignore, *selection.leave_out])
    stored, foreign = stored_tables([*sources, *joining.tables], connect)
    policy = analysis.policy(options, limited=bool(foreign), rho=privacy.rho(bool(foreign)))
    if policy.is_private:
        analysis = analysis.private_form()
    where = selection.where
    local_choices = for_filter(choices, where) if where or joining.tables else choices
    tables = read_cards(sources, joining, stored, local_choices, connect, policy)
    tables = tables._replace(links=with_target_needed(tables.cards, tables.links, selection.target))
    local, cards, links = tables

    only = choices.reading.columns if selection.only is None else selection.only
    wishes = Wishes(
        selection.target,
        selection.task,
        choices.ignore,
        choices.categorical,
        only,
        choices.allow_rare,
        policy.is_private,
    )
    pool = LinkedPool(cards, links, wishes) if links else Pool(cards, wishes)
    pool.check_agreement(joining.sites_differ)
    without_target = {name: pool.gaps(name) for name in cards}
    encoding = pool.encoding.remembering(choices.reading)
    dropped = sum(gaps.count for name, gaps in without_target.items() if not tables.side(name))
    summary = with_local_notes(pool.summary(dropped), local, links)
    if selection.only is not None:
        encoding = _narrowed(encoding, selection.only)
        summary = _summary_of(encoding, summary)
    if where:
        encoding = with_possible_classes(encoding, where, _variables(tables, choices))
    stacked = [each.table for each in stored if not tables.side(each.path)]
    shared_rows = sum(table.rows - table.people.count for table in stacked if table.people)
    shape = replace(shape_of(encoding, summary.rows), people=max(1, summary.rows - shared_rows))
    check_size("The pooled table", shape.rows, shape.features + shape.outputs)

    program = analysis.plan(options, shape, policy)
    encoding = rescaled_encoding(encoding, pool.extremes, partial(program.rescaling, options))
    mappings = {name: pool.mapping(name, encoding) for name in cards}
    matrices = [_in_pool(table, mappings[name], without_target[name]) for name, table in local.items()]
    if policy.is_private:
        matrices = [matrix.clip(-CELL_LIMIT, CELL_LIMIT) for matrix in matrices]
        for table in stored:
            _check_rescalable(table.path, mappings[table.path], cards[table.path])
        for table in foreign:
            budget_of(connect(), table).check_room(table.path, policy.rho)
    units = units_of(encoding, pool.extremes)
    prepared = PreparedJob(
        program,
        policy,
        encoding,
        summary,
        matrix=np.concatenate(matrices) if matrices and not links else None,
        constants=program.constants(options, units),
        stored=[StoredInput(each, mappings[each.path], without_target[each.path]) for each in stored],
        purpose=privacy.purpose,
    )
    if not where and not links:
        return prepared
    variables = _variables(tables, choices)
    found = plan_filter(where, variables, cards, summary.rows, policy)
    variables.check_agreement(joining.sites_differ)
    bound = carded_cell_bound(sum(card.rows for card in cards.values()))
    own = []
    for (name, table), matrix in zip(local.items(), matrices, strict=True):
        places, factors = found.sourcings[name]
        read = _with_target(table.matrix[:, list(places)], without_target[name])
        keys = None if table.keys is None else _with_target(table.keys, without_target[name])
        own.append(OwnInput(matrix, read, factors, bound, tables.side(name), keys))
    columns = pool.origins(encoding) if isinstance(pool, LinkedPool) else Origins()
    return _with_filter(prepared, options, units, found, own, columns)


def _variables(tables: JobCards, choices: Choices) -> CardVariables:
    return CardVariables(tables.cards, tables.local.keys(), (), choices.categorical, tables.links)


def _with_filter(
    prepared: PreparedJob, options: TrainOptions, units: Units, found: Filter, own: Sequence[OwnInput], columns: Origins
) -> PreparedJob:
    """Return a training job in which the workers apply a filter, and any joins."""
    assert isinstance(prepared.program, Train)
    kind = PrivateFilteredTrain if prepared.policy.is_private else FilteredTrain
    linkage = linkage_of(found.plan.variables.links, found.reads, columns)
    selecting = Selecting(found.recipe, len(found.reads.sources), linkage)
    program = kind.of(prepared.program, options, prepared.policy, selecting)
    return replace(
        prepared,
        program=program,
        summary=prepared.summary.replace(notes=(*prepared.summary.notes, *found.notes)),
        matrix=None,
        constants=program.constants(options, units),
        stored=[each._replace(sourcing=found.sourcings[each.stored.path]) for each in prepared.stored],
        plan=found.plan,
        own=own,
    )


def _check_rescalable(path: str, mapping: ColumnMap, card: Card) -> None:
    """Refuse a stored column whose ordinary values are too coarse, beside its far ones, for a private job."""
    is_beyond = np.abs(mapping.moves).max(0) > MAX_RESCALING
    if is_beyond.any():
        name = next(entry.name for entry in card.columns if mapping.columns[is_beyond.argmax()] in entry.places)
        raise InputError(
            f"{path}, column {quoted(name)} has values so far out that they squeeze the others.",
            field="ignore",
            remedy=phrase("Its owner must correct them. Or leave the column out with {ignore}."),
        )


def _in_pool(table: CardedTable, mapping: ColumnMap, without_target: Gaps) -> np.ndarray:
    """Return a local table's rows in the pool's encoding, less those without a target."""
    return apply_rescaling(_with_target(table.matrix[:, mapping.columns], without_target), mapping.moves)


def _with_target(rows: np.ndarray, without_target: Gaps) -> np.ndarray:
    return np.delete(rows, np.frombuffer((without_target.sealed or {}).get("", b""), ROW_NUMBER), axis=0)
