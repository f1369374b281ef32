"""The keys of one attempt at a job.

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
    def __init__(
        self, name: str, transcript: bytes, secrets: dict[str, bytes], checkpoint: Checkpoint | None = None
    ) -> None:
        """`checkpoint` is the last that all workers hold."""
        self.checkpoint = checkpoint
        self.name, self.transcript, self._secrets = name, transcript, secrets
        self.peers = list(secrets)

    def link_key(self, sender: str, recipient: str) -> bytes:
        secret = self._secrets[recipient if sender == self.name else sender]
        return derive(secret, ("link", self.transcript, sender, recipient))

    def dealer_seed(self, worker: str) -> bytes:
        """Known to the coordinator and that worker, and never sent."""
        return derive(self._secrets[worker if self.name == COORDINATOR else COORDINATOR], ("seed", self.transcript))


class Handshake:
    def __init__(self, keyring: Keyring, job: Signed, attempt: str, checkpoints: tuple[Checkpoint, ...] = ()) -> None:
        self._keyring, self._private = keyring, X25519PrivateKey.generate()
        self._hello = Hello(
            job_digest=digest(job.content),
            attempt=attempt,
            exchange_key=public_bytes(self._private),
            version=software_version(),
            checkpoints=checkpoints,
        )
        self.hello = keyring.sign(self._hello)

    def finish(self, hellos: Sequence[Signed]) -> AttemptKeys:
        """`hellos` are the coordinator's, and then each worker's in order."""
        name, own = self._keyring.name, self._hello
        if [hello.signer for hello in hellos] != [COORDINATOR, *self._keyring.workers]:
            raise NotPermittedError("The attempt does not have this cluster's participants.")
        if self.hello not in hellos:
            raise UnreachableError(f"{name} restarted as the job began.")
        secrets, held = {}, []
        for signed in hellos:
            hello = self._keyring.verify(Hello, signed)
            if (hello.job_digest, hello.attempt) != (own.job_digest, own.attempt):
                raise NotPermittedError(f"{signed.signer} agreed to another job.")
            if hello.version != own.version:
                raise WarifuError(
                    f"{signed.signer} runs warifu {hello.version} and {name} runs {own.version}. Run the same version."
                )
            held += [hello.checkpoints] * (signed.signer != COORDINATOR)
            if signed.signer != name:
                secrets[signed.signer] = agree(self._private, hello.exchange_key)
        common = [each for each in held[0] if all(each in others for others in held)]
        last = max(common, key=lambda checkpoint: checkpoint.circuits, default=None)
        return AttemptKeys(name, digest(pack([hello.content for hello in hellos])), secrets, last)
