"""Agrees on the keys of one attempt at a job.

Every participant signs a fresh X25519 key. All keys and seeds of the attempt come from those, and from a
digest of them all. Nothing is stored, so a crash, a retry or a restored backup cannot repeat one.
"""

from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from ..schemas.cluster import COORDINATOR
from ..schemas.errors import NotPermittedError, UnreachableError, WarifuError
from ..schemas.rounds import Checkpoint, Hello
from ..schemas.wire import Signed, pack, software_version
from .keys import Keyring, agree, derive, digest, public_bytes


class AttemptKeys:
    """One participant's secrets for an attempt: one with each peer, from which its keys and seeds derive."""

    def __init__(
        self, name: str, transcript: bytes, secrets: dict[str, bytes], checkpoint: Checkpoint | None = None
    ) -> None:
        self.name = name
        self.peers = list(secrets)
        self.transcript = transcript
        """The digest of all participants' hellos."""
        self.checkpoint = checkpoint
        """The latest checkpoint that every worker holds."""
        self.pair_secrets = secrets

    def link_key(self, sender: str, recipient: str) -> bytes:
        """Return the key for one direction between this participant and a peer."""
        peer = recipient if sender == self.name else sender
        return derive(self.pair_secrets[peer], ("link", self.transcript, sender, recipient))

    def dealer_seed(self, worker: str) -> bytes:
        """Return the seed of a worker's masks. It and the coordinator both derive it, so it is never sent."""
        peer = worker if self.name == COORDINATOR else COORDINATOR
        return derive(self.pair_secrets[peer], ("seed", self.transcript))


class Handshake:
    """One participant's side of the key agreement. It sends `hello`, and finishes once it has everyone's."""

    def __init__(self, keyring: Keyring, job: Signed, attempt: str, checkpoints: tuple[Checkpoint, ...] = ()) -> None:
        self._keyring = keyring
        self._private_key = X25519PrivateKey.generate()
        self._own = Hello(
            job_digest=digest(job.content),
            attempt=attempt,
            exchange_key=public_bytes(self._private_key),
            version=software_version(),
            checkpoints=checkpoints,
        )
        self.hello = keyring.sign(self._own)

    def finish(self, hellos: Sequence[Signed]) -> AttemptKeys:
        """Derive the attempt's keys from the coordinator's hello, followed by each worker's in order."""
        name = self._keyring.name
        if [signed.signer for signed in hellos] != [COORDINATOR, *self._keyring.workers]:
            raise NotPermittedError("The attempt does not have this cluster's participants.")
        if self.hello not in hellos:
            raise UnreachableError(f"{name} restarted as the job began.")
        verified = {signed.signer: self._verified(signed) for signed in hellos}
        secrets = {
            peer: agree(self._private_key, hello.exchange_key) for peer, hello in verified.items() if peer != name
        }
        transcript = digest(pack([signed.content for signed in hellos]))
        checkpoint = _latest_common([verified[worker].checkpoints for worker in self._keyring.workers])
        return AttemptKeys(name, transcript, secrets, checkpoint)

    def _verified(self, signed: Signed) -> Hello:
        """Return a participant's hello, or refuse one for another attempt or from another version of warifu."""
        hello = self._keyring.verify(Hello, signed)
        if hello.job_digest != self._own.job_digest or hello.attempt != self._own.attempt:
            raise NotPermittedError(f"{signed.signer} agreed to another job.")
        if hello.version != self._own.version:
            raise WarifuError(
                f"{signed.signer} runs warifu {hello.version} and {self._keyring.name} runs {self._own.version}.",
                remedy="Run the same version.",
            )
        return hello


def _latest_common(held_by_worker: Sequence[Sequence[Checkpoint]]) -> Checkpoint | None:
    first, *others = held_by_worker
    common = [checkpoint for checkpoint in first if all(checkpoint in held for held in others)]
    return max(common, key=lambda checkpoint: checkpoint.circuits, default=None)
