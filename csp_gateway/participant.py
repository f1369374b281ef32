"""A gateway's part in one federated job. One thread keeps in touch, one trains, and one scores each version."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Protocol, cast

import numpy as np

from ..learning.federated import arrays, planning, rules
from ..learning.federated.arrays import Arrays, BadUpdateError
from ..learning.federated.trainers import Lesson, Trainer, score_sums
from ..learning.privacy.disclosure import MIN_TABLE_ROWS
from ..party import contexts
from ..party.keys import digest, new_id
from ..party.ledger import Ledger
from ..party.model_pieces import each_piece, fetch_model, piece_of
from ..party.order_following import OrderFollower
from ..party.rpc_client import M
from ..schemas import federation
from ..schemas.cluster import COORDINATOR
from ..schemas.control import Done
from ..schemas.errors import InputError, NotPermittedError, UnreachableError, WarifuError
from ..schemas.federation import (
    MIN_SUM_MEMBERS,
    PIECE_BYTES,
    PIECE_WORDS,
    Bulletin,
    Federation,
    ModelPiece,
    SumTerms,
    Ticket,
    Update,
)
from ..schemas.wire import Message, Signed
from ..sharing.ring import split, split_words
from .offers import Offer, Offers, check_rows, layout_of, trouble_of
from .spending import Spending

log = logging.getLogger(__name__)

_VERSIONS_CACHED = 2


class _Scorer(Protocol):
    """A trainer that can also score a model on its held-out rows."""

    def evaluate(self, arrays: Arrays) -> object: ...


class Participant:
    """Takes part in a job from the moment that it is made, until `end` is called or the job is over."""

    def __init__(self, gateway: OrderFollower, offers: Offers, ledger: Ledger, signed: Signed) -> None:
        self._gateway = gateway
        self._offers = offers
        self._keyring = gateway.keyring
        self.job = self._verified(signed)
        self.ended = False
        self._terms = _sum_terms(self.job, digest(signed.content))
        self._spending = Spending(gateway, ledger, self.job, digest(signed.content))
        self._bulletin: Bulletin | None = None
        self._changed = threading.Condition()
        """Notified when a bulletin comes, and at the end."""
        self._fetching = threading.Lock()
        self._models: dict[int, Arrays | None] = {}
        """The versions that were fetched last."""
        self._first_model: bytes | None = None
        """This gateway's own starting point, until the job has a first version."""
        self._start_thread(self._take_part)

    def end(self) -> None:
        """Have all the threads stop."""
        with self._changed:
            self.ended = True
            self._changed.notify_all()

    def first_model(self, piece: int) -> ModelPiece:
        """Return a piece of the model that this gateway proposes as version 0."""
        return piece_of(self._first_model, piece)

    def _verified(self, signed: Signed) -> Federation:
        job = self._keyring.verify(Federation, signed)
        if job.submitter != signed.signer or self._keyring.name not in job.plan.gateways:
            raise NotPermittedError("The job is not signed by its submitter, or not meant for this gateway.")
        planning.check_plan(job.plan)
        planning.check_layout(job.layout)
        return job

    def _start_thread(self, work: Callable[[], None]) -> None:
        """Run one of the three loops. When any of them ends or fails, the gateway leaves the job."""

        def run() -> None:
            try:
                work()
            except Exception as error:
                if not self.ended:
                    self._give_up(None, error)
            self.end()

        threading.Thread(target=run, daemon=True).start()

    def _ask_all(self, messages: Mapping[str, Message], expect: type[M]) -> dict[str, M]:
        return self._gateway.request_all(messages, expect, self._gateway.folder.settings.deadline_seconds)

    def _ask(self, message: Message, expect: type[M]) -> M:
        return self._ask_all({COORDINATOR: message}, expect)[COORDINATOR]

    def _give_up(self, ticket: str | None, error: Exception | None) -> None:
        """Tell the coordinator that no update will come for a ticket, or without one, for the whole job."""
        trouble = None
        if error and not isinstance(error, UnreachableError):
            trouble = trouble_of(error)
            log.warning(
                "%s has trouble with job %s. %s", self._keyring.name, self.job.id, trouble, extra={"job": self.job.id}
            )
        with suppress(WarifuError):
            self._ask(federation.GaveUp(job=self.job.id, ticket=ticket, trouble=trouble), Done)

    def _check_offer(self) -> Offer:
        """Return the offer that covers this job. It may be withdrawn, or the submitter removed, at any time."""
        self._gateway.roster.check(self._keyring.member(self.job.submitter))
        offer = self._offers.find(self.job.task, self.job.submitter)
        if self.job.privacy and not offer.data:
            raise NotPermittedError("An operator's own class has no private form.")
        if not self.job.privacy and not offer.allow_exact:
            raise NotPermittedError("The job asks for an exact result, which its operator has not allowed.")
        if self.job.plan.strategy == "co-op" and not offer.plain_updates:
            raise NotPermittedError("CO-OP shows its updates to the coordinator, which its operator has not allowed.")
        return offer

    # Keeping in touch.

    def _take_part(self) -> None:
        """Load the data, start the other two threads, and check in until the job ends."""
        layout = self.job.layout
        if not self.job.privacy:
            planning.check_disclosure(self.job.plan)
        trainer, scorer = self._load(self._check_offer())
        if problem := arrays.difference(layout, layout_of(trainer)):
            raise BadUpdateError(f"{problem}.")
        self._spending.charge()
        job = self.job
        log.info("%s takes part in job %s of %s.", self._keyring.name, job.id, job.submitter, extra={"job": job.id})
        self._first_model = arrays.to_bytes(layout, arrays.validated(layout, trainer.parameters()))
        self._start_thread(partial(self._train, trainer))
        if scorer is not None:
            self._start_thread(partial(self._score, scorer))
        self._keep_checking_in(evaluates=scorer is not None)

    def _load(self, offer: Offer) -> tuple[Trainer, _Scorer | None]:
        """Return the object that trains, and the one that scores if the offer can."""
        job = self.job
        if offer.data:
            # A gateway that offers no table need not load the table readers.
            from ..tables.encoding import Encoding
            from .table_trainers import table_trainer

            encoding = self._keyring.unseal(job.submitter, contexts.encoding(job.id), job.encodings[self._keyring.name])
            offered = self._offers.card(job.task, offer)
            on_table = table_trainer(job, Encoding.unpack(encoding), offer.table(), offered, self._spending)
            return on_table, on_table
        make_trainer = self._offers.factory(job.task, offer)
        trainer = make_trainer()
        if not hasattr(trainer, "evaluate"):
            return trainer, None
        # Scoring has an object of its own, since it goes on during training.
        return trainer, cast(_Scorer, make_trainer())

    def _keep_checking_in(self, evaluates: bool) -> None:
        while not self.ended:
            check_in = federation.CheckIn(job=self.job.id, seen=self._bulletin, evaluates=evaluates)
            try:
                bulletin = self._ask(check_in, Bulletin)
            except (InputError, UnreachableError):  # the job has ended, or the coordinator will enlist it again
                return
            with self._changed:
                self._bulletin = bulletin
                if bulletin.news:
                    self._first_model = None
                self._changed.notify_all()

    def _next_ticket(self, last: Ticket | None) -> Ticket | None:
        """Wait for another ticket than the last, or return None at the end."""
        with self._changed:
            while not self.ended:
                ticket = self._bulletin.ticket if self._bulletin else None
                if ticket and ticket != last:
                    return ticket
                self._changed.wait()
        return None

    def _latest_version(self, after: int) -> int | None:
        """Wait until the job's version is past `after` and return it, or return None at the end."""
        with self._changed:
            while not self.ended:
                news = self._bulletin.news if self._bulletin else None
                if news and news.version > after:
                    return news.version
                self._changed.wait()
        return None

    def _model(self, version: int) -> Arrays | None:
        """Return a version of the global model, or None if the coordinator no longer keeps it."""
        layout = self.job.layout
        with self._fetching:
            if version not in self._models:
                ask = partial(self._ask, expect=ModelPiece)
                data = fetch_model(ask, self.job.id, version, arrays.byte_size(layout))
                if len(self._models) >= _VERSIONS_CACHED:
                    oldest = next(iter(self._models))
                    del self._models[oldest]
                self._models[version] = arrays.from_bytes(layout, data) if data else None
            return self._models[version]

    # Training.

    def _train(self, trainer: Trainer) -> None:
        """Deliver an update for each ticket, or give the ticket back."""
        ticket = None
        while ticket := self._next_ticket(ticket):
            self._check_offer()
            try:
                delivered = self._deliver_update(trainer, ticket)
                if not delivered:
                    self._give_up(ticket.id, None)
            except Exception as error:
                self._give_up(ticket.id, error)

    def _deliver_update(self, trainer: Trainer, ticket: Ticket) -> bool:
        """Train from the ticket's version and send the update. Return False if the ticket grows stale first."""
        plan = self.job.plan
        rows = check_rows(trainer.rows)
        base = self._model(ticket.version)
        if base is None:
            return False
        full_steps = rules.full_steps(plan, rows)
        started = time.monotonic()

        def verdict(steps: int) -> rules.Verdict:
            bulletin = self._bulletin
            if self.ended or bulletin is None or bulletin.news is None or bulletin.ticket != ticket:
                return "discard"
            found = rules.verdict(plan, ticket, bulletin.news, steps, full_steps, time.monotonic() - started)
            # However short the deadline, an update rests on no fewer rows than a table must have.
            is_thin = steps < full_steps and steps * plan.batch_size < 2 * MIN_TABLE_ROWS
            return "train" if found == "upload" and is_thin else found

        # The order of the rows is secret, so that nobody can have one update computed twice.
        lesson = Lesson(plan, ticket.version, rows, lambda steps: verdict(steps) == "train", np.random.default_rng())
        trained = trainer.fit(arrays.copied(base), lesson)
        seconds = time.monotonic() - started
        steps = lesson.steps or full_steps  # a trainer need not draw its batches from the lesson
        if verdict(steps) == "discard":
            return False
        update = Update(
            id=new_id(),
            gateway=self._keyring.name,
            version=ticket.version,
            rows=min(rows, plan.most_rows),
            steps=steps,
            full_steps=full_steps,
        )
        self._upload(update, base, trained)
        self._ask(federation.Uploaded(job=self.job.id, ticket=ticket.id, update=update, seconds=seconds), Done)
        return True

    def _upload(self, update: Update, base: Arrays, trained: Arrays) -> None:
        """Send an update as shares to the workers, or under CO-OP the trained model to the coordinator."""
        values = arrays.update_values(self.job.layout, base, trained)  # this also refuses a bad update
        if self.job.plan.strategy == "co-op":
            model = arrays.to_bytes(self.job.layout, trained)
            each_piece(partial(self._send_plain_piece, update, model), len(model), PIECE_BYTES)
        else:
            each_piece(partial(self._send_shares_of_piece, update, values), len(values), PIECE_WORDS)

    def _send_shares_of_piece(self, update: Update, values: np.ndarray, piece: int) -> None:
        workers = self._keyring.workers
        start = piece * PIECE_WORDS
        words = arrays.update_words(values[start : start + PIECE_WORDS])
        # One worker gets words and the others seeds. They take turns at it, by piece and by gateway.
        turn = piece + self.job.plan.gateways.index(update.gateway)
        messages = {
            worker: federation.PutShare(terms=self._terms, update=update, piece=piece, share=share)
            for worker, share in zip(workers, split_words(words, len(workers), turn), strict=True)
        }
        self._ask_all(messages, Done)

    def _send_plain_piece(self, update: Update, model: bytes, piece: int) -> None:
        data = model[piece * PIECE_BYTES : (piece + 1) * PIECE_BYTES]
        self._ask(federation.PlainPiece(job=self.job.id, update=update.id, piece=piece, data=data), Done)

    # Scoring.

    def _score(self, scorer: _Scorer) -> None:
        """Score each version in turn, starting with the one that the job has reached. A private job has one score."""
        version = self._latest_version(after=self.job.plan.merges - 1 if self.job.privacy else -1)
        while version is not None:
            latest = self._latest_version(after=version - 1)
            if latest is None:
                return
            following = version + 1
            with suppress(UnreachableError):
                model = self._model(version)
                if model:
                    self._send_scores(version, score_sums(scorer.evaluate(arrays.copied(model))))
                else:  # scoring has fallen behind the versions that are kept
                    following = max(following, latest)
            version = following

    def _send_scores(self, version: int, sums: np.ndarray) -> None:
        """Send the workers shares of each score's rows and sum, and then tell the coordinator."""
        workers = self._keyring.workers
        score_id = new_id()
        terms = self._terms.replace(fewest=MIN_SUM_MEMBERS)
        has_rows = tuple((sums[:, 0] >= 1).tolist())
        messages = {
            worker: federation.PutScore(terms=terms, id=score_id, version=version, has=has_rows, share=share)
            for worker, share in zip(workers, split(sums, len(workers)), strict=True)
        }
        self._ask_all(messages, Done)
        self._ask(federation.Evaluated(job=self.job.id, version=version, score=score_id), Done)


def _sum_terms(job: Federation, job_digest: bytes) -> SumTerms:
    """Return the rules under which the workers may sum this job's updates."""
    return SumTerms(
        job=job.id,
        job_digest=job_digest,
        submitter=job.submitter,
        fewest=max(MIN_SUM_MEMBERS, job.plan.per_merge),
        most_age=job.plan.most_age,
        corrects_steps=job.plan.strategy == "infemo",
        size=sum(slot.size for slot in job.layout),
    )
