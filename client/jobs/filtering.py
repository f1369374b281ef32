"""Applies a training job's filter: here to a single table of one's own, and otherwise by a recipe for the workers."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...learning.statistics.cohorts import apply_recipe
from ...learning.statistics.language.columns import Columns
from ...learning.statistics.language.drafts import Reads
from ...learning.statistics.language.syntax import Name, names_in, parse, words_of
from ...learning.statistics.options import CohortOptions
from ...learning.statistics.plans import Plan, Question
from ...learning.statistics.recipes import Recipe
from ...learning.training.stacking import InputTable
from ...schemas.errors import InputError
from ...schemas.jobs import ReleasePolicy
from ...schemas.wording import phrase
from ...sharing.engine import PlainEngine
from ...sharing.ring import SEED_BYTES
from ...tables.columns import Category, Warn, category_key
from ...tables.encoding import Encoding
from ...tables.linking.sides import side_of
from ...tables.pooling.carding import Choices, card_table
from ...tables.pooling.cards import Card
from ...tables.reading.sheet import Sheet, loose
from ...tables.reading.sources import Source
from ...tables.road import read_chosen
from ...tables.studies.sourcing import Sourcing, sourcing_of
from ...tables.studies.variables import CardVariables


class Filter(NamedTuple):
    """A filter that has been worked out on the cards of some tables."""

    recipe: Recipe
    reads: Reads
    plan: Plan
    sourcings: dict[str, Sourcing]
    """For each table, by its name."""
    notes: tuple[str, ...]


def plan_filter(
    where: str, variables: CardVariables, cards: Mapping[str, Card], rows: int, policy: ReleasePolicy
) -> Filter:
    """Work out a filter, for a job that reads `rows` of these tables."""
    reads = Reads()
    columns = Columns(variables, reads, where, rows, policy)
    recipe = columns.finish()
    plan = Plan(
        questions=(Question.of("train", CohortOptions(where=where)),),
        variables=variables.known(),
        sites=variables.sites,
        rows=rows,
        policy=policy,
        salt=os.urandom(SEED_BYTES),
    )
    sourcings = {
        name: sourcing_of(reads, card, name, plan.sites, side_of(name, variables.links)) for name, card in cards.items()
    }
    return Filter(recipe, reads, plan, sourcings, tuple(columns.draft.notes))


def for_filter(choices: Choices, where: str) -> Choices:
    """Return how to read a file so that a filter can use any column of it, also one that the model ignores."""
    words = set(map(loose, words_of(where)))
    ignore = [name for name in choices.ignore if loose(name) not in words]
    reading = choices.reading.model_copy(update={"columns": None})
    return replace(choices, ignore=ignore, reading=reading, for_studies=True)


def with_possible_classes(encoding: Encoding, where: str, variables: CardVariables) -> Encoding:
    """Return an encoding without the classes that a filter rules out."""
    target = encoding.target
    if not isinstance(target, Category):
        return encoding
    possible: Collection[str] = target.categories
    with suppress(InputError):  # the workers then find out
        possible = Columns(variables, Reads(), where, 1, ReleasePolicy()).factor(Name(target.name)).levels
    keys = set(map(category_key, possible))
    classes = tuple(label for label in target.categories if category_key(label) in keys)
    if len(classes) < 2:
        raise InputError("The cohort has only one class.", field="where", remedy=phrase("Widen {where}."))
    return encoding.replace(target=target.replace(categories=classes))


def keep_cohort(sheet: Sheet, where: str, choices: Choices) -> int:
    """Drop the rows of a sheet that do not pass a filter, and return how many remain."""
    reading = for_filter(choices, where).reading
    own = Choices(categorical=choices.categorical, reading=reading, for_studies=True, mentioned=words_of(where))
    table = card_table(sheet.copy(), own, lambda rows: {"": rows}, discreet=False, in_pool=True)
    cards = {sheet.source: table.card}
    variables = CardVariables(cards, cards.keys(), (), choices.categorical)
    found = plan_filter(where, variables, cards, len(sheet), ReleasePolicy())
    places, factors = found.sourcings[sheet.source]
    sources = table.matrix[:, places] if places else sheet.row_numbers[:, None]
    weights = apply_recipe(PlainEngine(), found.recipe, [InputTable(sources, sources=sources, factors=factors)]).weights
    sheet.keep_rows(np.asarray(weights)[:, 0] > 0.5)
    return len(sheet)


def cohort_to_test(sheet: Sheet, where: str, choices: Choices, warn: Warn) -> Sheet:
    """Return the test rows that pass a filter, or all if they lack what it names."""
    try:
        remaining = keep_cohort(sheet, where, choices)
    except InputError as error:
        if set(map(loose, names_in(parse(where)))) <= set(map(loose, sheet.columns)):
            raise
        warn(f"All test rows are scored, because the filter cannot be applied to them. {error.cause}")
        return sheet
    if not remaining:
        raise InputError(f"No row of {sheet.source} passes the filter.", field="test")
    return sheet


def own_cohort(source: Source, where: str, choices: Choices) -> Sheet:
    """Read a table of one's own, and return only its rows that pass a filter."""
    sheet = read_chosen(source, choices)
    rows = len(sheet)
    if not keep_cohort(sheet, where, choices):
        raise InputError(
            "The cohort is empty: no row passes the filter.", field="where", remedy=phrase("Widen {where}.")
        )
    sheet.notes.append(f"{rows - len(sheet):,} of its {rows:,} rows do not pass the filter, and are left out.")
    return sheet
