"""A gateway signs users in, and passes sealed envelopes between them and the coordinator.

It turns strangers away itself. It can neither read nor forge what it relays.
"""

import time
from contextlib import suppress

from ..brokers.bus import Bus
from ..party.folders import Folder
from ..party.keys import Keyring
from ..party.order_following import OrderFollower
from ..party.relaying import Relayer
from ..party.service import Request
from ..schemas.cluster import COORDINATOR, Member
from ..schemas.control import Relay, Relays
from ..schemas.errors import BadMessageError, NotPermittedError, UnreachableError
from ..schemas.federation import DescribeTask, EndFederation, Enlist, GetModel, Used
from ..schemas.letters import Envelope
from ..schemas.people import Credential, Enrol, ListOrders, Order, SignIn, SignOut, TakeOrders
from ..schemas.refusals import Refusal
from ..schemas.wire import Message, Signed
from .accesses import Accesses
from .federations import Federations
from .offers import Offers
from .sessions import Sessions

_MAX_CREDENTIAL_BYTES = 1024


class Gateway(OrderFollower):
    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self._sessions, self._courier = Sessions(self.keyring), Relayer(self, COORDINATOR)
        self._accesses = Accesses(folder.path)
        self._federation = Federations(
            self, Offers(folder, self._accesses.trainer if folder.settings.learns_from_use else None)
        )

    def close(self) -> None:
        self._federation.close()
        super().close()
        self._accesses.close()

    def figures(self) -> dict[str, float]:
        return super().figures() | {"sessions": len(self._sessions)}

    def obey(self, order: Order, signer: str) -> None:
        super().obey(order, signer)
        if order.action in ("remove", "purge"):
            self._accesses.forget(order.subject)

    def keyring_for(self, envelope: Envelope) -> Keyring:
        if envelope.session:
            return self._sessions.keyring(envelope.session, envelope.sender)
        if len(envelope.credential) > _MAX_CREDENTIAL_BYTES:
            raise BadMessageError("A credential is too long.")
        if envelope.credential:
            return self.keyring.meeting(self.keyring.holder(Signed.unpack(envelope.credential)))
        return self.keyring

    def handle(self, request: Request) -> Message | None:
        sender, session = request.sender, request.envelope.session
        if request.envelope.credential and (error := self._spent_or_expired(sender, request.envelope.credential)):
            self.turn_away(sender.name, error)
            return Refusal.of(error)
        match sender.role, request.letter.message:
            case "coordinator", TakeOrders() | ListOrders() as orders:
                return self.take_orders(orders)
            case "coordinator", Relays(relays=relays):
                for relay in relays:
                    with suppress(UnreachableError):
                        self.post(relay.to, relay.envelope, confirm=False)
            case "coordinator", DescribeTask() | Enlist() | GetModel() | EndFederation() as message:
                return self._federation.handle(message)
            case "user", Used(item_tag=tag) if session:
                if self.folder.settings.learns_from_use:
                    self._accesses.add(sender.name, tag)
            case "user", Enrol() as enrol:
                return self._enrol(sender, enrol)
            case "user", SignIn() as sign_in:
                self.roster.check(sender)
                if sender.user_role not in self.folder.settings.serves:
                    return Refusal.of(UnreachableError(f"{self.keyring.name} serves no {sender.user_role}."))
                news = self.keyring.membership.serial > sign_in.membership_serial
                return self._sessions.begin(sender, sign_in).replace(membership=self.membership if news else None)
            case "user", Relay() as relay if session and Envelope.unpack(relay.envelope).sender == sender.name:
                self._sessions.note_use(session)
                self._courier.carry(relay)
            case "user", SignOut() if session:
                self._sessions.end(session)
            case _:
                raise self.not_served(request)

    def _spent_or_expired(self, user: Member, credential: bytes) -> NotPermittedError | None:
        """Whoever holds an old token can still make a credential of it."""
        if self.roster.knows(user.name):
            fault = self.keyring.member(user.name) != user and "has been used"
        else:
            invitation = self.keyring.invitation(Credential.unpack(Signed.unpack(credential).content).invitation)
            fault = time.time() > invitation.expires_at and "has expired"
        return (
            NotPermittedError(f"The invitation for {user.name} {fault}. Ask the admin for another.") if fault else None
        )

    def _enrol(self, user: Member, enrol: Enrol) -> Message:
        self.roster.check(user)
        if self.keyring.holder(enrol.credential) != user:
            raise NotPermittedError("A newcomer must present their own credential.")
        patience = self.folder.settings.deadline_seconds / 2
        if not (reply := self.gather({COORDINATOR: enrol}, patience).get(COORDINATOR)):
            raise UnreachableError("The coordinator does not answer. Run the same command again later.")
        return reply
