"""A gateway's part in one federated job. One thread keeps in touch, one trains, and one scores each version."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..learning.federated import arrays, planning, rules
from ..learning.federated.arrays import Arrays, BadUpdateError
from ..learning.federated.trainers import Lesson, Trainer, score_sums
from ..learning.limits import check_size
from ..party import contexts
from ..party.keys import digest, new_id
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
from .offers import Offer, Offers, check_rows, layout_of, table_trainer, trouble_of

log = logging.getLogger(__name__)

_VERSIONS_CACHED = 2


class Participant:
    def __init__(self, gateway: OrderFollower, offers: Offers, signed: Signed) -> None:
        self._gateway, self._offers, self._keyring = gateway, offers, gateway.keyring
        self.job = job = self._keyring.verify(Federation, signed)
        if job.submitter != signed.signer or self._keyring.name not in job.plan.gateways:
            raise NotPermittedError("The job is not signed by its submitter, or not meant for this gateway.")
        planning.check_plan(job.plan)
        planning.check_layout(job.layout)
        self._terms = SumTerms(
            job=job.id, job_digest=digest(signed.content), submitter=job.submitter, most_age=job.plan.most_age,
            fewest=max(MIN_SUM_MEMBERS, job.plan.per_merge), corrects_steps=job.plan.strategy == "infemo",
            size=sum(slot.size for slot in job.layout),
        )  # fmt: skip
        self._changed, self._fetching = threading.Condition(), threading.Lock()
        self._bulletin: Bulletin | None = None
        self._models: dict[int, Arrays | None] = {}
        self._first_model: bytes | None = None
        self.ended = False
        threading.Thread(target=self._guarded, args=(self._take_part,), daemon=True).start()

    def end(self) -> None:
        with self._changed:
            self.ended = True
            self._changed.notify_all()

    def first_model(self, piece: int) -> ModelPiece:
        return piece_of(self._first_model, piece)

    def _ask_all(self, messages: Mapping[str, Message], expect: type[M]) -> dict[str, M]:
        return self._gateway.request_all(messages, expect, self._gateway.folder.settings.deadline_seconds)

    def _ask(self, message: Message, expect: type[M]) -> M:
        return self._ask_all({COORDINATOR: message}, expect)[COORDINATOR]

    def _give_up(self, ticket: str | None, error: Exception | None) -> None:
        if trouble := trouble_of(error) if error and not isinstance(error, UnreachableError) else None:
            log.warning(
                "%s has trouble with job %s. %s", self._keyring.name, self.job.id, trouble, extra={"job": self.job.id}
            )
        with suppress(WarifuError):
            self._ask(federation.GaveUp(job=self.job.id, ticket=ticket, trouble=trouble), Done)

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            if not self.ended:
                self._give_up(None, error)
        self.end()

    def _check_offer(self) -> Offer:
        self._gateway.roster.check(self._keyring.member(self.job.submitter))
        offer = self._offers.find(self.job.task, self.job.submitter)
        if self.job.plan.strategy == "co-op" and not offer.plain_updates:
            raise NotPermittedError("CO-OP shows its updates to the coordinator, which its operator has not allowed.")
        return offer

    def _take_part(self) -> None:
        job, offer = self.job, self._check_offer()
        if offer.data and job.training:
            check_size(job.training)
            encoding = self._keyring.unseal(job.submitter, contexts.encoding(job.id), job.encodings[self._keyring.name])
            trainer = scorer = table_trainer(offer, job.training, encoding)
        else:
            # Scoring has an object of its own, since it goes on during training.
            trainer = (factory := self._offers.factory(job.task, offer))()
            scorer = factory() if hasattr(trainer, "evaluate") else None
        if problem := arrays.difference(job.layout, layout_of(trainer)):
            raise BadUpdateError(f"{problem}.")
        self._first_model = arrays.to_bytes(job.layout, arrays.checked(job.layout, trainer.parameters()))
        for work in [partial(self._train, trainer), *[partial(self._score, scorer)] * bool(scorer)]:
            threading.Thread(target=self._guarded, args=(work,), daemon=True).start()
        while not self.ended:
            try:
                bulletin = self._ask(
                    federation.CheckIn(job=job.id, seen=self._bulletin, evaluates=bool(scorer)), Bulletin
                )
            except (InputError, UnreachableError):  # the job has ended, or the coordinator will enlist it again
                return
            with self._changed:
                self._bulletin, self._first_model = bulletin, None if bulletin.news else self._first_model
                self._changed.notify_all()

    def _wait_for(self, ready: Callable[[Bulletin], object]) -> Bulletin | None:
        with self._changed:
            self._changed.wait_for(lambda: self.ended or (self._bulletin and ready(self._bulletin)))
            return None if self.ended else self._bulletin

    def _model(self, version: int) -> Arrays | None:
        with self._fetching:
            if version not in self._models:
                layout = self.job.layout
                data = fetch_model(
                    partial(self._ask, expect=ModelPiece), self.job.id, version, arrays.byte_size(layout)
                )
                self._models = dict(list(self._models.items())[1 - _VERSIONS_CACHED :])
                self._models[version] = arrays.from_bytes(layout, data) if data else None
            return self._models[version]

    # Training.

    def _train(self, trainer: Trainer) -> None:
        done: Ticket | None = None
        while (bulletin := self._wait_for(lambda each: each.ticket not in (None, done))) and (done := bulletin.ticket):
            self._check_offer()
            try:
                if not self._work(trainer, done):
                    self._give_up(done.id, None)
            except Exception as error:
                self._give_up(done.id, error)

    def _work(self, trainer: Trainer, ticket: Ticket) -> bool:
        """False if the ticket has grown stale."""
        plan, rows, base = self.job.plan, check_rows(trainer.rows), self._model(ticket.version)
        if base is None:
            return False
        full, started = rules.full_steps(plan, rows), time.monotonic()

        def verdict(steps: int) -> rules.Verdict:
            bulletin = self._bulletin
            if self.ended or not (bulletin and bulletin.news) or bulletin.ticket != ticket:
                return "discard"
            return rules.verdict(plan, ticket, bulletin.news, steps, full, time.monotonic() - started)

        # The order of the rows is secret, so that nobody can have one update computed twice.
        lesson = Lesson(plan, ticket.version, rows, lambda steps: verdict(steps) == "train", np.random.default_rng())
        trained = trainer.fit(arrays.copied(base), lesson)
        steps, seconds = lesson.steps or full, time.monotonic() - started
        if verdict(steps) == "discard":
            return False
        update = Update(
            id=new_id(),
            gateway=self._keyring.name,
            version=ticket.version,
            rows=min(rows, plan.most_rows),
            steps=steps,
            full_steps=full,
        )
        values = arrays.update_values(self.job.layout, base, trained)
        if plan.strategy == "co-op":
            self._send_plainly(update, arrays.to_bytes(self.job.layout, trained))
        else:
            each_piece(partial(self._share, update, values), len(values), PIECE_WORDS)
        self._ask(federation.Uploaded(job=self.job.id, ticket=ticket.id, update=update, seconds=seconds), Done)
        return True

    def _share(self, update: Update, values: np.ndarray, piece: int) -> None:
        workers, words = self._keyring.workers, arrays.update_words(values[piece * PIECE_WORDS :][:PIECE_WORDS])
        shares = split_words(words, len(workers), piece + self.job.plan.gateways.index(update.gateway))
        put = partial(federation.PutShare, terms=self._terms, update=update, piece=piece)
        self._ask_all({worker: put(share=share) for worker, share in zip(workers, shares, strict=True)}, Done)

    def _send_plainly(self, update: Update, model: bytes) -> None:
        put = partial(federation.PlainPiece, job=self.job.id, update=update.id)
        each_piece(
            lambda at: self._ask(put(piece=at, data=piece_of(model, at).data or b""), Done), len(model), PIECE_BYTES
        )

    # Scoring.

    def _score(self, scorer: Any) -> None:
        workers, version = self._keyring.workers, -1
        terms = self._terms.replace(fewest=MIN_SUM_MEMBERS)
        while (bulletin := self._wait_for(lambda each: each.news and each.news.version > version)) and bulletin.news:  # noqa: B023
            version, score = version + 1 if version >= 0 else bulletin.news.version, new_id()
            with suppress(UnreachableError):
                if not (model := self._model(version)):  # it has fallen behind the versions that are kept
                    version = max(version, bulletin.news.version - 1)
                    continue
                shares = split(sums := score_sums(scorer.evaluate(arrays.copied(model))), len(workers))
                put = partial(
                    federation.PutScore, terms=terms, id=score, version=version, has=tuple((sums[:, 0] >= 1).tolist())
                )
                self._ask_all({worker: put(share=share) for worker, share in zip(workers, shares, strict=True)}, Done)
                self._ask(federation.Evaluated(job=self.job.id, version=version, score=score), Done)
