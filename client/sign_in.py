"""A user's way to the coordinator: signed in at one gateway, and on to another when that one fails."""

import json
import math
import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from ..brokers.bus import Bus
from ..party import contexts
from ..party.folders import Folder
from ..party.keys import Keyring, agree, derive, public_bytes
from ..party.letters import seal_letter
from ..party.rpc_client import Call, RpcClient
from ..schemas.cluster import COORDINATOR
from ..schemas.control import Later, Relay
from ..schemas.errors import InputError, NotPermittedError, UnreachableError
from ..schemas.letters import Letter
from ..schemas.people import SignedIn, SignIn, SignOut
from ..schemas.refusals import Refusal
from ..schemas.wire import Message
from ..tables.files import write_whole

_CANDIDATES = 3
_SIGN_IN_SECONDS, _GRACE_SECONDS = 4.0, 0.05
_FAILURE_HALF_LIFE_SECONDS = 600.0
_SESSIONS_A_FAILURE = 1000
"""A gateway that has just failed counts as this much busier."""
_FAILURES = "gateway-failures.json"


@dataclass
class _Session:
    gateway: str
    id: str
    keyring: Keyring
    idle_seconds: float
    began_at: float
    used_at: float


class UserRpcClient(RpcClient):
    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self._credential = folder.credential.pack() if folder.credential else b""
        self._session: _Session | None = None
        self._signing_in = threading.Lock()
        self._untried: list[str] = []
        self._failed_at: dict[str, float] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):  # the record is only a hint
            self._failed_at = {
                name: float(at) for name, at in json.loads((folder.path / _FAILURES).read_text()).items()
            }

    @property
    def gateway(self) -> str | None:
        return self._session and self._session.gateway

    def close(self) -> None:
        self.tell_gateway(SignOut())
        super().close()

    def send_copy(self, call: Call) -> None:
        if call.to != COORDINATOR:
            self.post(call.to, self.next_copy(call, self._credential))
            return
        # No reply to the last copy may mean that the gateway is gone, or has restarted without the session's key.
        session = self._signed_in(call.sent_at if call.copies else 0.0)
        try:
            self._relay(session, call)
        except UnreachableError:  # the broker knows at once when a gateway's connection has ended
            self._relay(self._signed_in(call.sent_at), call)

    def _relay(self, session: _Session, call: Call) -> None:
        session.used_at = call.sent_at = time.monotonic()
        self._in_session(session, Relay(envelope=self.next_copy(call), to=COORDINATOR))

    def _in_session(self, session: _Session, message: Message) -> None:
        self.post(
            session.gateway, seal_letter(session.keyring, session.gateway, Letter(message), session=session.id).pack()
        )

    def refresh(self) -> None:
        """Have the next request sign in anew, which brings the latest membership."""
        if self._session:
            self._session.used_at = -math.inf

    def tell_gateway(self, message: Message) -> None:
        if self._session:
            with suppress(UnreachableError):
                self._in_session(self._session, message)

    def _sign_out(self, session: _Session) -> None:
        with suppress(UnreachableError, NotPermittedError):  # its gateway may have been removed
            self._in_session(session, SignOut())

    def _signed_in(self, newer_than: float) -> _Session:
        with self._signing_in:
            old = self._session
            if old and old.began_at > newer_than and time.monotonic() - old.used_at < 0.9 * old.idle_seconds:
                return old
            self._session = session = self._sign_in()
            if old:
                self._sign_out(old)
            return session

    def _failures(self, gateway: str) -> float:
        return 0.5 ** (max(0.0, time.time() - self._failed_at.get(gateway, 0.0)) / _FAILURE_HALF_LIFE_SECONDS)

    def _candidates(self) -> list[str]:
        """A few at a time, by their record and then by chance. The one in use is always asked."""
        if not self._untried:
            gateways = self.keyring.membership.names("gateway")
            self._untried = sorted(gateways, key=lambda name: (round(self._failures(name), 2), random.random()))
        few, self._untried = self._untried[:_CANDIDATES], self._untried[_CANDIDATES:]
        return list({*few, self.gateway or ""} & set(self.keyring.membership.names("gateway")))

    def _sign_in(self) -> _Session:
        private, candidates = X25519PrivateKey.generate(), self._candidates()
        request = SignIn(exchange_key=public_bytes(private), membership_serial=self.keyring.membership.serial)
        replies = self.gather(dict.fromkeys(candidates, request), _SIGN_IN_SECONDS, grace_seconds=_GRACE_SECONDS)
        offers = {name: reply for name, reply in replies.items() if isinstance(reply, SignedIn)}
        if sum(self.adopt(offer.membership) for offer in offers.values() if offer.membership):
            self._untried, self._session = [], None
            return self._sign_in()
        self._note_failures(
            [name for name in candidates if name not in replies and (name == self.gateway or not offers)]
        )
        if not offers:
            self._explain(replies, len(replies) == len(self.keyring.membership.names("gateway")))
        self._untried, sessions = [], {name: self._opened(name, private, offer) for name, offer in offers.items()}
        best = min(
            offers, key=lambda name: offers[name].load + _SESSIONS_A_FAILURE * self._failures(name) + random.random()
        )
        for name in set(offers) - {best}:
            self._sign_out(sessions[name])
        return sessions[best]

    def _explain(self, replies: dict[str, Message], all_answered: bool) -> None:
        refusals = [reply for reply in replies.values() if isinstance(reply, Refusal)]
        for refusal in refusals:
            if refusal.cause != "unreachable":
                raise refusal.error()
        if all_answered and len(refusals) == len(replies):
            role = self.keyring.member(self.keyring.name).user_role
            raise NotPermittedError(f"No gateway serves the role {role}. Ask their operators.")
        if pauses := [reply.seconds for reply in replies.values() if isinstance(reply, Later)]:
            self.closing.wait(min(pauses))
        raise UnreachableError("No gateway answers.")

    def _opened(self, gateway: str, private: X25519PrivateKey, offer: SignedIn) -> _Session:
        context = contexts.session(offer.session, public_bytes(private), offer.exchange_key)
        keyring = self.keyring.meeting(
            self.keyring.member(gateway), derive(agree(private, offer.exchange_key), context)
        )
        return _Session(gateway, offer.session, keyring, offer.idle_seconds, time.monotonic(), time.monotonic())

    def _note_failures(self, gateways: list[str]) -> None:
        if gateways:
            self._failed_at |= dict.fromkeys(gateways, time.time())
            with suppress(InputError):  # a profile may be read-only
                write_whole(self.folder.path / _FAILURES, json.dumps(self._failed_at).encode())
