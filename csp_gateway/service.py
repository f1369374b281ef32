"""A gateway passes sealed envelopes between the cluster's users and the coordinator.

It turns strangers away, because their letters do not open. It can neither read nor forge what it relays.
"""

from contextlib import suppress

from ..brokers.service import Service
from ..schemas.cluster import COORDINATOR, Member
from ..schemas.control import Envelope, Message, Relay
from ..schemas.errors import UnreachableError


class Gateway(Service):
    def handle(self, sender: Member, message: Message) -> None:
        if not isinstance(message, Relay) or Envelope.unpack(message.envelope).sender != sender.name:
            raise self.not_served(sender, message)
        # If nobody is there, the user sends again or has left.
        with suppress(UnreachableError):
            if sender.role == "user":
                self.endpoint.tell(COORDINATOR, message)
            elif sender.role == "coordinator":
                self.endpoint.mailbox.send(message.to, message.envelope)
