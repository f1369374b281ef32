"""The federated jobs that a gateway takes part in."""

import threading

from ..party import contexts
from ..party.order_following import OrderFollower
from ..schemas.errors import NotPermittedError
from ..schemas.federation import DescribeTask, EndFederation, Enlist, Federation, GetModel, ModelPiece, Offering
from ..schemas.people import Order
from ..schemas.wire import Message, Signed
from .offers import Offers, trouble_of
from .participant import Participant


class Federations:
    def __init__(self, gateway: OrderFollower, offers: Offers) -> None:
        self._gateway, self._offers, self._lock = gateway, offers, threading.Lock()
        self._participants: dict[str, Participant] = {}

    def close(self) -> None:
        for participant in self._participants.values():
            participant.end()

    def handle(self, message: DescribeTask | Enlist | GetModel | EndFederation) -> Message | None:
        if isinstance(message, DescribeTask):
            return self._offering(message.order)
        with self._lock:
            if isinstance(message, EndFederation) and message.job in self._participants:
                self._participants[message.job].end()
            self._participants = {job: each for job, each in self._participants.items() if not each.ended}
            if (
                isinstance(message, Enlist)
                and (job := Federation.unpack(message.job.content).id) not in self._participants
            ):
                self._participants[job] = Participant(self._gateway, self._offers, message.job)
            if isinstance(message, GetModel):
                participant = self._participants.get(message.job)
                return participant.first_model(message.piece) if participant else ModelPiece(data=None)

    def _offering(self, signed: Signed) -> Offering:
        """To a user who is offered nothing, it looks as if nobody were."""
        keyring = self._gateway.keyring
        try:
            order = keyring.verify(Order, signed)
            self._gateway.roster.check(keyring.member(signed.signer))
            if order.action != "describe":
                return Offering()
            card = self._offers.card(order.subject, self._offers.find(order.subject, signed.signer))
        except NotPermittedError:
            return Offering()
        except Exception as error:
            return Offering(trouble=trouble_of(error))
        return Offering(sealed=keyring.seal(signed.signer, contexts.offering(signed.content), card.pack()))
