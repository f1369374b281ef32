"""A gateway signs users in, and passes sealed envelopes between them and the coordinator.

It turns strangers away itself. It can neither read nor forge what it relays.
"""

import time
from contextlib import suppress

from ..brokers.bus import Bus
from ..brokers.courier import Courier
from ..brokers.folders import Folder
from ..brokers.keys import Keyring
from ..brokers.outpost import Outpost
from ..brokers.service import Request
from ..schemas.cluster import COORDINATOR, Member
from ..schemas.control import Refusal, Relay, Relays
from ..schemas.errors import BadMessageError, NotPermittedError, UnreachableError
from ..schemas.letters import Envelope
from ..schemas.people import Credential, Enrol, SignIn, SignOut, TakeOrders
from ..schemas.wire import Message, Signed
from .sessions import Sessions

_MOST_CREDENTIAL_BYTES = 1024


class Gateway(Outpost):
    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self._sessions, self._courier = Sessions(self.keyring), Courier(self, COORDINATOR)

    def keyring_for(self, envelope: Envelope) -> Keyring:
        if envelope.session:
            return self._sessions.keyring(envelope.session, envelope.sender)
        if len(envelope.credential) > _MOST_CREDENTIAL_BYTES:
            raise BadMessageError("A credential is too long.")
        if envelope.credential:
            return self.keyring.meeting(self.keyring.holder(Signed.unpack(envelope.credential)))
        return self.keyring

    def handle(self, request: Request) -> Message | None:
        sender, session = request.sender, request.envelope.session
        match sender.role, request.letter.message:
            case "coordinator", TakeOrders() as orders:
                return self.take_orders(orders)
            case "coordinator", Relays(relays=relays):
                for relay in relays:
                    with suppress(UnreachableError):
                        self.post(relay.to, relay.envelope, confirm=False)
            case "user", Enrol() as enrol:
                return self._enrol(sender, enrol)
            case "user", SignIn() as sign_in:
                self.roster.check(sender)
                if sender.user_role not in self.folder.settings.serves:
                    return Refusal(cause="unreachable", text=f"{self.keyring.name} serves no {sender.user_role}.")
                return self._sessions.begin(sender, sign_in)
            case "user", Relay() as relay if session and Envelope.unpack(relay.envelope).sender == sender.name:
                self._sessions.note_use(session)
                self._courier.carry(relay)
            case "user", SignOut() if session:
                self._sessions.end(session)
            case _:
                raise self.not_served(request)

    def _enrol(self, user: Member, enrol: Enrol) -> Message:
        self.roster.check(user)
        if self.keyring.holder(enrol.credential) != user:
            raise NotPermittedError("A newcomer must present their own credential.")
        invitation = self.keyring.invitation(Credential.unpack(enrol.credential.content).invitation)
        if time.time() > invitation.expires_at and not self.roster.knows(user.name):
            raise NotPermittedError(f"The invitation for {user.name} has expired. Ask the admin for another.")
        patience = self.folder.settings.deadline_seconds / 2
        if not (reply := self.gather({COORDINATOR: enrol}, patience).get(COORDINATOR)):
            raise UnreachableError("The coordinator does not answer. Run the same command again later.")
        return reply
