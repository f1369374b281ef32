"""Signs a user in at one gateway, relays their requests through it, and moves to another when that one fails."""

import json
import math
import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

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
"""How many gateways are asked at once."""
_SIGN_IN_SECONDS = 4.0
_GRACE_SECONDS = 0.05
"""How long the other candidates get, once one has answered."""
_IDLE_MARGIN = 0.9
"""A session is renewed after this fraction of the idle time that its gateway allows."""
_FAILURE_HALF_LIFE_SECONDS = 600.0
_SESSIONS_PER_FAILURE = 1000
"""A gateway that has just failed counts as this much busier."""
_FAILURES_FILE = "gateway-failures.json"


@dataclass
class _Session:
    gateway: str
    id: str
    keyring: Keyring
    """Holds the key that was agreed for this session."""
    idle_seconds: float
    began_at: float
    used_at: float

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.used_at < _IDLE_MARGIN * self.idle_seconds


class _RecentFailures:
    """When each gateway last failed this user. The profile keeps it, so that the next command avoids them too."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._failed_at: dict[str, float] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):  # the file is only a hint
            stored = json.loads(file.read_text())
            self._failed_at = {gateway: float(at) for gateway, at in stored.items()}

    def weight(self, gateway: str) -> float:
        """Return 1 for a gateway that has just failed, fading towards 0."""
        age_seconds = max(0.0, time.time() - self._failed_at.get(gateway, 0.0))
        return 0.5 ** (age_seconds / _FAILURE_HALF_LIFE_SECONDS)

    def note(self, gateways: list[str]) -> None:
        """Record that these gateways have failed just now."""
        if not gateways:
            return
        self._failed_at |= dict.fromkeys(gateways, time.time())
        with suppress(InputError):  # a profile may be read-only
            write_whole(self._file, json.dumps(self._failed_at).encode())


class UserRpcClient(RpcClient):
    """An RPC client that reaches the coordinator through a session at a gateway, and signs in when it must."""

    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self._credential = folder.credential.pack() if folder.credential else b""
        self._session: _Session | None = None
        self._signing_in = threading.Lock()
        self._untried: list[str] = []
        self._failures = _RecentFailures(folder.path / _FAILURES_FILE)

    @property
    def gateway(self) -> str | None:
        """The gateway at which the user is signed in."""
        return self._session.gateway if self._session else None

    def close(self) -> None:
        self.tell_gateway(SignOut())
        super().close()

    def send_copy(self, call: Call) -> None:
        if call.to != COORDINATOR:
            self.post(call.to, self.next_copy(call, seal_letter(self.keyring, call.to, call.letter, self._credential)))
            return
        # No reply to the last copy may mean that the gateway is gone, or has restarted without the session's key.
        session = self._signed_in(newer_than=call.sent_at if call.copies else 0.0)
        try:
            self._relay(session, call)
        except UnreachableError:  # the broker knows at once when a gateway's connection has ended
            self._relay(self._signed_in(newer_than=call.sent_at), call)

    def refresh(self) -> None:
        """Have the next request sign in anew, which brings the latest membership."""
        if self._session:
            self._session.used_at = -math.inf

    def tell_gateway(self, message: Message) -> None:
        """Send a message to the present gateway, if there is one, and wait for no reply."""
        if self._session:
            with suppress(UnreachableError):
                self._in_session(self._session, message)

    # Within a session.

    def _relay(self, session: _Session, call: Call) -> None:
        session.used_at = call.sent_at = time.monotonic()
        # On its way there, the gateway's keys cover it. The reply travels on its own, and so is sealed to a fresh key.
        envelope = seal_letter(self.keyring, COORDINATOR, call.letter, sender_key=self.fresh_keys.own())
        self._in_session(session, Relay(envelope=self.next_copy(call, envelope), to=COORDINATOR))

    def _in_session(self, session: _Session, message: Message) -> None:
        """Send a message to a session's gateway, under the session's key."""
        envelope = seal_letter(session.keyring, session.gateway, Letter(message), session=session.id)
        self.post(session.gateway, envelope.pack())

    def _sign_out(self, session: _Session) -> None:
        with suppress(UnreachableError, NotPermittedError):  # its gateway may have been removed
            self._in_session(session, SignOut())

    # Signing in.

    def _signed_in(self, newer_than: float) -> _Session:
        """Return a fresh session that began after `newer_than`. Sign in if the present one will not do."""
        with self._signing_in:
            old = self._session
            if old and old.began_at > newer_than and old.is_fresh:
                return old
            new = self._sign_in()
            self._session = new
            if old:
                self._sign_out(old)
            return new

    def _sign_in(self) -> _Session:
        """Sign in at a few gateways at once, and keep the session at the least busy."""
        private_key = X25519PrivateKey.generate()
        candidates = self._next_candidates()
        request = SignIn(exchange_key=public_bytes(private_key), membership_serial=self.keyring.membership.serial)
        replies = self.gather(dict.fromkeys(candidates, request), _SIGN_IN_SECONDS, grace_seconds=_GRACE_SECONDS)
        offers = {gateway: reply for gateway, reply in replies.items() if isinstance(reply, SignedIn)}

        adopted = [self.adopt(offer.membership) for offer in offers.values() if offer.membership]
        if any(adopted):  # the gateways have changed, so the choice starts again
            self._untried = []
            self._session = None
            return self._sign_in()

        silent = [gateway for gateway in candidates if gateway not in replies]
        if not offers:
            self._failures.note(silent)
            self._raise_why_not(replies)
        # The others had only a moment's grace, so their silence says little.
        self._failures.note([gateway for gateway in silent if gateway == self.gateway])

        self._untried = []
        sessions = {gateway: self._open_session(gateway, private_key, offer) for gateway, offer in offers.items()}
        best = sessions.pop(self._least_busy(offers))
        for session in sessions.values():
            self._sign_out(session)
        return best

    def _next_candidates(self) -> list[str]:
        """Return the next few gateways to ask, by their record and then by chance. The one in use is always asked."""
        gateways = self.keyring.membership.names("gateway")
        if not self._untried:
            self._untried = sorted(gateways, key=lambda name: (round(self._failures.weight(name), 2), random.random()))
        candidates = set(self._untried[:_CANDIDATES])
        del self._untried[:_CANDIDATES]
        if self.gateway:
            candidates.add(self.gateway)
        return list(candidates.intersection(gateways))

    def _least_busy(self, offers: dict[str, SignedIn]) -> str:
        def busyness(gateway: str) -> float:
            tie_break = random.random()
            return offers[gateway].load + _SESSIONS_PER_FAILURE * self._failures.weight(gateway) + tie_break

        return min(offers, key=busyness)

    def _open_session(self, gateway: str, private_key: X25519PrivateKey, offer: SignedIn) -> _Session:
        """Derive the key of the session that a gateway has offered."""
        context = contexts.session(offer.session, public_bytes(private_key), offer.exchange_key)
        session_key = derive(agree(private_key, offer.exchange_key), context)
        keyring = self.keyring.for_peer(self.keyring.member(gateway), session_key)
        now = time.monotonic()
        return _Session(gateway, offer.session, keyring, offer.idle_seconds, began_at=now, used_at=now)

    def _raise_why_not(self, replies: dict[str, Message]) -> NoReturn:
        """Raise the error that best explains why no gateway offered a session."""
        refusals = [reply for reply in replies.values() if isinstance(reply, Refusal)]
        for refusal in refusals:
            # A gateway that does not serve the user's role calls itself unreachable, so that others are tried.
            if refusal.category != "unreachable":
                raise refusal.error()
        if len(refusals) == len(replies) == len(self.keyring.membership.names("gateway")):
            role = self.keyring.member(self.keyring.name).user_role
            raise NotPermittedError(f"No gateway serves the role {role}.", remedy="Ask their operators.")
        pauses = [reply.seconds for reply in replies.values() if isinstance(reply, Later)]
        if pauses:
            self.closing.wait(min(pauses))
        raise UnreachableError("No gateway answers.")
