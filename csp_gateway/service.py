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
from ..schemas.people import Credential, Enrol, ListOrders, Order, SignedIn, SignIn, SignOut, TakeOrders
from ..schemas.refusals import Refusal
from ..schemas.wire import Message, Signed
from .accesses import Accesses
from .federations import Federations
from .offers import Offers
from .sessions import Sessions

_MAX_CREDENTIAL_BYTES = 1024


class Gateway(OrderFollower):
    """The server that users connect to. It also trains on its operator's data in federated jobs."""

    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self._sessions = Sessions(self.keyring)
        self._relayer = Relayer(self, COORDINATOR)
        self._accesses = Accesses(folder.path)
        habits = self._accesses.trainer if folder.settings.learns_from_use else None
        self._federations = Federations(self, Offers(folder, habits))

    def close(self) -> None:
        self._federations.close()
        super().close()
        self._accesses.close()

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"sessions": len(self._sessions)}

    def obey(self, order: Order, signer: str) -> None:
        super().obey(order, signer)
        if order.action in ("remove", "purge"):
            self._accesses.forget(order.subject)

    def keyring_for(self, envelope: Envelope) -> Keyring:
        """Return the keyring of the envelope's session or credential, or else that of any server."""
        if envelope.session:
            return self._sessions.keyring(envelope.session, envelope.sender)
        if len(envelope.credential) > _MAX_CREDENTIAL_BYTES:
            raise BadMessageError("A credential is too long.")
        if envelope.credential:
            user = self.keyring.credential_holder(Signed.unpack(envelope.credential))
            return self.keyring.for_peer(user)
        return super().keyring_for(envelope)

    def handle(self, request: Request) -> Message | None:
        if request.envelope.credential:
            error = self._invitation_error(request.sender, request.envelope.credential)
            if error:
                self.turn_away(request.sender.name, error)
                return Refusal.of(error)
        match request.sender.role:
            case "coordinator":
                return self._handle_coordinator(request)
            case "user":
                return self._handle_user(request)
            case _:
                raise self.not_served(request)

    def _handle_coordinator(self, request: Request) -> Message | None:
        message = request.letter.message
        match message:
            case TakeOrders() | ListOrders():
                return self.take_orders(message)
            case DescribeTask() | Enlist() | GetModel() | EndFederation():
                return self._federations.handle(message)
            case Relays():
                for relay in message.relays:
                    with suppress(UnreachableError):  # the user may have left
                        self.post(relay.to, relay.envelope, confirm=False)
                return None
            case _:
                raise self.not_served(request)

    def _handle_user(self, request: Request) -> Message | None:
        user = request.sender
        session = request.envelope.session
        message = request.letter.message
        match message:
            case Enrol():
                return self._enrol(user, message)
            case SignIn():
                return self._sign_in(user, message)
            case Relay() if session and Envelope.unpack(message.envelope).sender == user.name:
                self._sessions.note_use(session)
                self._relayer.send(message)
            case Used() if session:
                if self.folder.settings.learns_from_use:
                    self._accesses.add(user.name, message.item_tag)
            case SignOut() if session:
                self._sessions.end(session)
            case _:
                raise self.not_served(request)
        return None

    def _invitation_error(self, user: Member, packed_credential: bytes) -> NotPermittedError | None:
        """Return the error for a spent or expired invitation. Anyone with an old token can make a credential of it."""
        remedy = "Ask the admin for another."
        if self.roster.knows(user.name):
            if self.keyring.member(user.name) != user:
                return NotPermittedError(f"The invitation for {user.name} has been used.", remedy=remedy)
            return None
        credential = Credential.unpack(Signed.unpack(packed_credential).content)
        if time.time() > self.keyring.invitation(credential.invitation).expires_at:
            return NotPermittedError(f"The invitation for {user.name} has expired.", remedy=remedy)
        return None

    def _sign_in(self, user: Member, sign_in: SignIn) -> SignedIn | Refusal:
        self.roster.check(user)
        if user.user_role not in self.folder.settings.serves:
            # This is no fault of the user's, whose client tries another gateway.
            return Refusal.of(UnreachableError(f"{self.keyring.name} serves no {user.user_role}."))
        signed_in = self._sessions.begin(user, sign_in)
        if self.keyring.membership.serial > sign_in.membership_serial:
            return signed_in.replace(membership=self.membership)
        return signed_in

    def _enrol(self, user: Member, enrol: Enrol) -> Message:
        """Pass a newcomer's credential on, and return the coordinator's reply."""
        self.roster.check(user)
        if self.keyring.credential_holder(enrol.credential) != user:
            raise NotPermittedError("A newcomer must present their own credential.")
        replies = self.gather({COORDINATOR: enrol}, self.folder.settings.deadline_seconds / 2)
        if COORDINATOR not in replies:
            raise UnreachableError("The coordinator does not answer.", remedy="Run the same command again later.")
        return replies[COORDINATOR]
