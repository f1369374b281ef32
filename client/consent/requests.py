"""A job that waits for an owner's consent, and what the owner reads about it."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from ...learning.privacy.accounting import Guarantee, epsilon_of
from ...learning.programs.base import Description, Program
from ...learning.programs.registry import program_of
from ...learning.statistics.language.drafts import Reads
from ...learning.statistics.language.variables import Link
from ...party.keys import digest, fingerprint
from ...schemas import consent
from ...schemas.budgets import Charge
from ...schemas.cluster import Member
from ...schemas.consent import Span, request_suffix
from ...schemas.errors import BadMessageError, InputError, NotPermittedError
from ...schemas.jobs import JobRecord, TableUse
from ...schemas.wire import Signed
from ...schemas.wording import phrase
from ...tables.linking.sides import renamed_card
from ...tables.pooling.cards import Card
from ...tables.studies.sourcing import sought_rare_categories
from ..budgets import budget_of, jobs_on
from ..connection import Connection
from ..stored import StoredTable
from .grants import new_consent
from .joins import cautions_on_joins, joins_in_words, joins_unchecked_table, table_in_words
from .plans import described, shown_plan, verified_sources
from .rescalings import ColumnsRead, constant_columns, read_columns, shown_rescaling

CONSENT_DAYS = 31
"""How long consent to one job is valid. It outlasts the time that the other owners may take to answer."""

_EXACT = (
    "EXACT, with no noise. An exact result can show whether a person is in your table, and someone who compares two "
    "can work out rows. Agree only if you trust {user} with that."
)
_PRIVATE = (
    "private, with {guarantee}. Noise makes every result about as likely with any one {unit} of a table as without. "
    "What holds for many people can still be learned."
)


@dataclass(frozen=True)
class _OwnTable:
    """One of the owner's tables, and how the job reads it."""

    stored: StoredTable
    use: TableUse
    reading: ColumnsRead
    rows: str
    sought: dict[str, list[str]]
    """The categories that the job looks for among the rare ones of each column."""


@dataclass(frozen=True)
class JobRequest:
    """Another user's job that waits for this owner's consent.

    All of it is checked against signatures, so the coordinator cannot show one job and have another approved.
    """

    connection: Connection
    job: JobRecord
    job_digest: bytes
    submitter: Member
    description: Description
    tables: tuple[_OwnTable, ...]
    erased_elsewhere: dict[str, int]
    """For an exact job, how many columns of each other owner's table its rescaling erases."""
    links: tuple[Link, ...]

    @classmethod
    def read(cls, connection: Connection, entry: str) -> Self:
        """Fetch and verify the job behind an entry of the inbox, given the entry's whole id."""
        keyring = connection.keyring
        request = connection.ask(consent.ShowRequest(id=entry), consent.ConsentRequest)
        submitter = connection.trust(request.submitter)
        job = keyring.verify(JobRecord, request.job)
        job_digest = digest(request.job.content)
        own_uses = [use for use in job.inputs.tables if use.owner == keyring.name]
        stored = [StoredTable.at(connection, use.path or "") for use in own_uses]
        if not (
            job.submitter == request.job.signer == submitter.name
            and entry.endswith(request_suffix(job_digest, keyring.name))
            and all(each.table.owner == keyring.name for each in stored)
            and [(each.table.id, each.version) for each in stored] == [(use.table, use.version) for use in own_uses]
        ):
            raise BadMessageError(f"The coordinator answered with another job than that of request {entry}.")

        program = program_of(job.spec)
        program.joins.check(job, program.column_count, program.source_count)
        plan = shown_plan(job, keyring) if program.factor_count else None
        description, reads = described(program, job, plan) if plan else (program.describe(job), Reads())
        links = plan.variables.links if plan else ()
        tables = []
        for each, use in zip(stored, own_uses, strict=True):
            card = renamed_card(each.own_card(), links[use.side - 1]) if use.side else each.own_card()
            moves, factors = shown_rescaling(use, keyring, job)
            reading = read_columns(card, use, moves, *_own_part(program, description, use.side))
            rows = _rows_in_words(card, use, job)
            if plan:
                sources = verified_sources(job, use, factors, card, plan, reads)
                reading = reading._replace(inputs=list(dict.fromkeys([*reading.inputs, *sources])))
                rows += "" if use.side else f" (as site {plan.sites[each.path]!r})"
            tables.append(_OwnTable(each, use, reading, rows, sought_rare_categories(reads, card, use.side)))
        others = [] if job.release.is_private else [use for use in job.foreign_tables if use not in own_uses]
        erased = {use.path or "": constant_columns(shown_rescaling(use, keyring, job).moves) for use in others}
        return cls(connection, job, job_digest, submitter, description, tuple(tables), erased, links)

    @property
    def is_exact(self) -> bool:
        return not self.job.release.is_private

    @property
    def can_reveal_rows(self) -> bool:
        """Whether no limit keeps the result from showing the submitter this owner's rows."""
        return self.is_exact and joins_unchecked_table(self.job)

    def consents(self, exact: bool, reveal_rows: bool = False) -> tuple[Signed, ...]:
        """Sign consent to this job, for each of the owner's tables in it. See `Inbox.approve` for the options."""
        if self.can_reveal_rows and not reveal_rows:
            name = self.submitter.name
            raise NotPermittedError(
                f"Job {self.job.id} joins a table of {name}'s own. No limit can keep its exact result from showing "
                f"{name} your rows.",
                field="reveal_rows",
                remedy=phrase(
                    "Reject it, and ask for a private job. Only if {} may see those rows, approve it with {exact} and "
                    "{reveal_rows}.",
                    name,
                ),
            )
        if self.is_exact and not exact:
            raise InputError(
                f"Job {self.job.id} asks for an exact result, which no noise protects.",
                field="exact",
                remedy=phrase("To allow that, approve it with {exact}."),
            )
        consents = (new_consent(each.stored, self.submitter, self.job_digest, 1, CONSENT_DAYS) for each in self.tables)
        return tuple(self.connection.keyring.sign(each.replace(exact=self.is_exact)) for each in consents)

    def facts(self) -> dict[str, str]:
        """Return what the owner reads before deciding, under short headings."""
        user = self.submitter
        facts = {
            "from": f"{user.name} ({user.user_role}), key {fingerprint(user.signing_key)}",
            "purpose": repr(self.job.purpose) if self.job.purpose else "none was given",
            **self.description.facts,
            **{each.stored.path: _use_in_words(each) for each in self.tables},
            "pooled": self._pooling_in_words(),
            **joins_in_words(self.job, self.links, {each.use.table: each.stored.own_card() for each in self.tables}),
            "result": self._result_in_words(),
            "privacy": self._privacy_in_words(),
            "budget": self._cost_in_words(),
        }
        cautions = self._cautions()
        return facts | {f"caution {number}": text for number, text in enumerate(cautions, 1)}

    def _pooling_in_words(self) -> str:
        own = [each.use for each in self.tables]
        others = [table_in_words(self.job, use) for use in self.job.inputs.tables if use not in own and not use.side]
        return f"{self.job.rows:,} rows, with {', '.join(others) or 'no other table'}"

    def _result_in_words(self) -> str:
        result = f"{self.submitter.name} alone gets {self.description.result}"
        if self.links:
            result += ", and how many rows have a match"
        if self.job.release.keep_shared:
            result += f". The model ends after {CONSENT_DAYS} days, or when you unshare or delete your table"
        return result

    def _privacy_in_words(self) -> str:
        if self.is_exact:
            return _EXACT.format(user=self.submitter.name)
        unit = "person" if all(each.use.people for each in self.tables) else "row"
        return _PRIVATE.format(guarantee=Guarantee.of(self.job.release.rho), unit=unit)

    def _cost_in_words(self) -> str:
        if self.is_exact:
            return "it is not charged, because no budget can bound an exact result"
        costs = []
        for each in self.tables:
            budget = budget_of(self.connection, each.stored)
            after = budget.spent_rho + self.job.release.rho
            outcome = f"{epsilon_of(after):.2f} after it" if after <= budget.total_rho else "has no room for this job"
            costs.append(f"{each.stored.path} has spent ε = {budget.spent:.2f} of {budget.total:g}, and {outcome}")
        return "; ".join(costs)

    def _cautions(self) -> list[str]:
        """Return what is out of the ordinary. Under noise little is, because the guarantee holds whatever is asked."""
        cautions = [
            f"It changes {_listed(each.reading.unusual)} otherwise than pooling usually does."
            for each in self.tables
            if each.reading.unusual
        ]
        if not self.is_exact:
            return cautions
        name = self.submitter.name
        if self.description.departures:
            cautions.append(f"It departs from the defaults, with {'; '.join(self.description.departures)}.")
        cautions += self.description.cautions
        if len(self.job.foreign_tables) < len(self.job.inputs.tables):
            cautions.append(f"It includes rows of {name}'s own, which could be made up to single out one of yours.")
        cautions += cautions_on_joins(self.job, [each.use for each in self.tables])
        cautions += [
            f"It erases {count} of the columns of {path}, so the result rests the more on your rows."
            for path, count in self.erased_elsewhere.items()
            if count
        ]
        for each in self.tables:
            if each.stored.table.people:
                cautions.append(
                    f"The limits on exact results count rows, and in {each.stored.path} one person has several."
                )
            cautions += [
                f"It looks for {_listed(list(map(repr, levels)))} among the rare categories of {column}, which your "
                "card does not name. The result can show whether any row has them."
                for column, levels in each.sought.items()
            ]
            if each.reading.unchecked:
                cautions.append(f"It keeps {_listed(each.reading.unchecked)} from the check for rare categories.")
            if earlier := [charge for charge in jobs_on(self.connection, each.stored) if self._is_comparable(charge)]:
                day = datetime.fromtimestamp(earlier[-1].at, UTC).date()
                cautions.append(
                    f"Nearly the same rows of {each.stored.path} gave an exact result before: {len(earlier)} in all, "
                    f"the last to {earlier[-1].submitter} on {day}. The difference can show rows that have changed."
                )
        return cautions

    def _is_comparable(self, earlier: Charge) -> bool:
        return earlier.exact and earlier.submitter != self.connection.keyring.name


def _own_part(program: Program, description: Description, side: int) -> tuple[int, tuple[Span, ...] | None]:
    """Return how many targets one side's tables give, and the job's `levels` as places among their columns."""
    if not program.joins:
        return program.target_count, description.levels
    own = program.joins.columns.stored_at(side)
    targets = program.joins.columns.targets_at(side, program.target_count)
    if description.levels is None:
        return targets, None
    spans = ((bisect_left(own, start), bisect_left(own, end)) for start, end in description.levels)
    return targets, tuple((start, end) for start, end in spans if start < end)


def _rows_in_words(card: Card, use: TableUse, job: JobRecord) -> str:
    """Return which of a table's rows a job uses, or refuse one that leaves out others than the card lists."""
    if use.without is None:
        return f"all {use.rows:,} rows"
    for entry in card.columns:
        if any(stored and stored.gaps.sealed == use.without for stored in (entry.numbers, entry.categories)):
            return f"the {use.rows:,} rows that have a value for {entry.name!r}"
    raise BadMessageError(f"Job {job.id} hides which rows of {use.path} it uses.", remedy="Reject it.")


def _use_in_words(table: _OwnTable) -> str:
    inputs = _listed(table.reading.inputs)
    if table.reading.targets:
        return f"{table.rows}, to predict {_listed(table.reading.targets)} from {inputs}"
    return f"{table.rows}, from {inputs}"


def _listed(names: Sequence[str]) -> str:
    """Return every name, since an owner must be able to see each column that leaves their table."""
    return ", ".join(names) or "no column"
