"""Plans the analyses of a study on the cards of its tables."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...learning.privacy.options import Privacy
from ...learning.programs.study import Study, constant_name
from ...learning.statistics.language.drafts import Reads
from ...learning.statistics.options import CohortOptions
from ...learning.statistics.plans import Plan, Question, WorkedOut, work_out
from ...learning.statistics.registry import statistic_named
from ...learning.training.stacking import carded_cell_bound
from ...schemas.errors import InputError
from ...schemas.jobs import ReleasePolicy
from ...schemas.wording import phrase
from ...sharing.ring import SEED_BYTES
from ...tables.encoding import Encoding
from ...tables.linking.options import Joining
from ...tables.pooling.carding import CardedTable, Choices
from ...tables.pooling.cards import Gaps
from ...tables.pooling.pool import ColumnMap
from ...tables.reading.sources import Source
from ...tables.studies.sourcing import Sourcing, sourcing_of
from ...tables.studies.variables import CardVariables
from ..budgets import budget_of
from ..connection import Connection
from .joins import read_cards
from .prepared import OwnInput, PreparedJob, StoredInput
from .sources import stored_tables, with_local_notes

_NO_COLUMNS = ColumnMap((), np.zeros((3, 0)))


class Asked(NamedTuple):
    """One analysis, as a user asks for it."""

    command: str
    options: CohortOptions
    title: str = ""
    constants: Mapping[str, np.ndarray] = {}
    """Further secrets, which go to the workers in shares and not to the owners."""
    missing: tuple[str, ...] = ()
    """Further marks of a missing cell, for the job's files."""


def asked(command: str, keywords: dict[str, Any], title: str = "") -> Asked:
    """Remove an analysis's own options from a user's keywords, and return them validated."""
    kind = statistic_named(command).options
    own = {name: keywords.pop(name) for name in kind.model_fields if name in keywords}
    return Asked(command, kind.checked(**own), title)


def prepare_study(
    analyses: Sequence[Asked],
    sources: Sequence[Source],
    choices: Choices,
    connect: Callable[[], Connection],
    joining: Joining,
    privacy: Privacy,
    title: str | None,
) -> PreparedJob:
    """Plan one job for some analyses. `connect` is called only if a table is stored."""
    stored, foreign = stored_tables([*sources, *joining.tables], connect)
    policy = ReleasePolicy(limited=bool(foreign), rho=privacy.rho(bool(foreign)))
    for each in analyses if policy.is_private else ():
        statistic_named(each.command).private_form()
    words = [each.options.mentioned() for each in analyses]
    mentioned = None if None in words else [word for each in words for word in each or ()]
    missing = (*choices.reading.missing, *(mark for each in analyses for mark in each.missing))
    reading = choices.reading.model_copy(update={"missing": missing})
    choices = replace(choices, for_studies=True, mentioned=mentioned, reading=reading)
    tables = read_cards(sources, joining, stored, choices, connect, policy)
    local, cards, links = tables

    variables = CardVariables(cards, local.keys(), choices.ignore, choices.categorical, links)
    rows = tables.rows
    questions = tuple(Question.of(each.command, each.options, each.title) for each in analyses)
    reads = Reads()
    worked_out: list[WorkedOut] = []
    for number, question in enumerate(questions, 1):
        try:
            worked_out.append(work_out(question, variables, reads, rows, policy))
        except InputError as error:
            raise error if title is None else in_analysis(number, error) from None
    variables.check_agreement(joining.sites_differ)
    program = Study.of(worked_out, reads, links)
    plan = Plan(
        questions=questions,
        variables=variables.known(),
        sites=variables.sites,
        rows=rows,
        policy=policy,
        title=title,
        purpose=privacy.purpose,
        salt=os.urandom(SEED_BYTES),
    )
    sourcings = {name: sourcing_of(reads, card, name, plan.sites, tables.side(name)) for name, card in cards.items()}
    for table in foreign if policy.is_private else ():
        budget_of(connect(), table).check_room(table.path, policy.rho)
    return PreparedJob(
        program,
        policy,
        Encoding(inputs=(), target=None),
        with_local_notes(variables.summary(), local, links),
        matrix=None,
        constants={
            constant_name(number, name): values
            for number, each in enumerate(analyses)
            for name, values in each.constants.items()
        },
        stored=[StoredInput(each, _NO_COLUMNS, Gaps(count=0), sourcings[each.path]) for each in stored],
        purpose=privacy.purpose,
        plan=plan,
        own=[_own_input(table, sourcings[name], tables.side(name)) for name, table in local.items()],
    )


def in_analysis(number: int, error: InputError) -> InputError:
    """Return an error that says which of a study's analyses it is about."""
    placed = InputError(phrase("Analysis {}: {}", number, error.cause), field=error.field, remedy=error.remedy)
    placed.analysis = number
    return placed


def _own_input(table: CardedTable, sourcing: Sourcing, side: int) -> OwnInput:
    rows = table.card.rows
    sources = table.matrix[:, sourcing.places] if table.matrix.shape[1] else np.zeros((rows, len(sourcing.places)))
    return OwnInput(np.empty((rows, 0)), sources, sourcing.factors, carded_cell_bound(rows), side, table.keys)
