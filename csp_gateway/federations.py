"""Serves the coordinator's messages about federated jobs: describing a task, and joining or leaving a job."""

import threading

from ..party import contexts
from ..party.ledger import Account, Ledger
from ..party.order_following import OrderFollower
from ..schemas.errors import NotPermittedError
from ..schemas.federation import DescribeTask, EndFederation, Enlist, Federation, GetModel, ModelPiece, Offering
from ..schemas.people import Order
from ..schemas.wire import Message, Signed
from .offers import Offers, trouble_of
from .participant import Participant


class Federations:
    """Holds a gateway's `Participant` in each running job."""

    def __init__(self, gateway: OrderFollower, offers: Offers) -> None:
        self._gateway = gateway
        self._offers = offers
        self._ledger = Ledger(gateway.folder.path)
        self._lock = threading.Lock()
        self._participants: dict[str, Participant] = {}

    def close(self) -> None:
        """Leave every job."""
        for participant in self._participants.values():
            participant.end()
        self._ledger.close()

    def handle(self, message: DescribeTask | Enlist | GetModel | EndFederation) -> Message | None:
        """Serve one of the coordinator's messages."""
        if isinstance(message, DescribeTask):
            return self._offering(message.order)
        with self._lock:
            match message:
                case Enlist():
                    self._enlist(message.job)
                case EndFederation():
                    if participant := self._participants.get(message.job):
                        participant.end()
                    self._forget_ended()
                case GetModel():
                    self._forget_ended()
                    participant = self._participants.get(message.job)
                    return participant.first_model(message.piece) if participant else ModelPiece(data=None)
        return None

    def _enlist(self, signed: Signed) -> None:
        """Take part in a job, unless this gateway does so already."""
        self._forget_ended()
        job_id = Federation.unpack(signed.content).id
        if job_id not in self._participants:
            self._participants[job_id] = Participant(self._gateway, self._offers, self._ledger, signed)

    def _forget_ended(self) -> None:
        self._participants = {job: each for job, each in self._participants.items() if not each.ended}

    def _offering(self, signed: Signed) -> Offering:
        """Describe a task to the user who signed the order. To one who is offered nothing, it seems not to exist."""
        keyring = self._gateway.keyring
        try:
            order = keyring.verify(Order, signed)
            self._gateway.roster.check(keyring.member(signed.signer))
            if order.action != "describe":
                return Offering()
            offer = self._offers.find(order.subject, signed.signer)
            card = self._offers.card(order.subject, offer)
            card = card.replace(budget=self._ledger.statement(Account(keyring.name, order.subject)))
        except NotPermittedError:
            return Offering()
        except Exception as error:
            return Offering(trouble=trouble_of(error))
        return Offering(sealed=keyring.seal(signed.signer, contexts.offering(signed.content), card.pack()))
