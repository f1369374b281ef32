"""A user's connection to a cluster."""

import os
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from ..brokers.bus import Bus
from ..local.serving import rabbit_bus
from ..party.folders import Folder, read_folder
from ..party.keys import new_id
from ..party.rpc_client import M, expected, no_answer
from ..schemas import control
from ..schemas.cluster import ADMIN, COORDINATOR, EMBEDDED, Member
from ..schemas.control import Done, Later, PartyStatus
from ..schemas.errors import BadMessageError, InputError, UnreachableError
from ..schemas.federation import Used
from ..schemas.jobs import JobRecord
from ..schemas.people import ListUsers, Order, Ordered, User, UserList
from ..schemas.refusals import Refusal
from ..schemas.wire import Message, Signed
from .sign_in import UserRpcClient

_PING_SECONDS, _RETRY_SECONDS = 2.0, 1.0


def new_job_id() -> str:
    return new_id()[:16]


class Connection:
    def __init__(self, folder: Folder, bus: Bus, stack: ExitStack | None = None) -> None:
        """`stack` holds whatever must close with the connection."""
        if folder.role != "user":
            raise InputError(f"{folder.path} belongs to a server. Use a user's profile, such as the folder admin.")
        self.folder, self.keyring, self.deadline_seconds = folder, folder.keyring, folder.settings.deadline_seconds
        self._stack = stack or ExitStack()
        self.rpc = self._stack.enter_context(closing(UserRpcClient(folder, bus)))
        self.rpc.start()

    @classmethod
    def to_cluster(cls, profile: str | os.PathLike[str]) -> "Connection":
        folder = read_folder(Path(profile))
        if folder.settings.broker == EMBEDDED:
            return cls.embedded(folder.path.resolve().parent)
        return cls(folder, rabbit_bus(folder))

    @classmethod
    def embedded(cls, workers_or_directory: int | Path) -> "Connection":
        from ..local.embedded import EmbeddedCluster

        stack = ExitStack()
        cluster = stack.enter_context(closing(EmbeddedCluster(workers_or_directory)))
        return cls(cluster.admin, cluster.bus, stack)

    def close(self) -> None:
        self._stack.close()

    def ask(self, message: Message, expect: type[M], timeout_seconds: float | None = None) -> M:
        """However often it must be sent, the request takes effect once."""
        request, timeout_seconds = new_id(), timeout_seconds or self.deadline_seconds
        deadline, error = (
            time.monotonic() + timeout_seconds,
            no_answer("coordinator through any gateway", timeout_seconds),
        )
        while replies := self.rpc.gather({COORDINATOR: message}, deadline - time.monotonic(), request):
            if isinstance(reply := replies[COORDINATOR], Later):
                pause, error = (
                    reply.seconds,
                    UnreachableError("The coordinator slows you down after many refusals. Try again later."),
                )
            elif isinstance(reply, Refusal) and isinstance(reply.error(), UnreachableError):
                pause, error = _RETRY_SECONDS, reply.error()  # a worker or Redis may be back in time
            else:
                return expected(expect, COORDINATOR, reply)
            if time.monotonic() + pause >= deadline:
                break
            time.sleep(pause)
        raise error

    def order(self, action: str, subject: str) -> Signed:
        return self.keyring.sign(Order.model_validate({"action": action, "subject": subject}))

    def await_workers(self, message: Message, done: str) -> None:
        """For an order that counts as done only once every worker has acknowledged it."""
        if waiting := self.ask(message, Ordered).waiting:
            raise UnreachableError(
                f"The coordinator has {done}, but no acknowledgement came from {' and '.join(waiting)}. "
                "No job runs without it. Run this again to see whether it has come."
            )

    def user(self, name: str) -> Member:
        (user,) = self.ask(ListUsers(name=name), UserList).users
        return self.trust(user.replace(name=name))

    def trust(self, user: User) -> Member:
        """Take a user's keys from their credential, which leads back to the admin's signature."""
        if user.name != ADMIN:
            member = self.keyring.holder(user.credential) if user.credential else None
            if not member or member.name != user.name:
                raise BadMessageError(f"The coordinator gave no valid credential for {user.name}.")
            self.keyring.admit(member)
        return self.keyring.member(user.name)

    def status(self) -> control.ClusterStatus:
        """Workers are asked through the coordinator, so without it they count as not answering."""
        gateways, serial = self.keyring.membership.names("gateway"), self.keyring.membership.serial
        pongs = self.rpc.gather(dict.fromkeys(gateways, control.Ping()), _PING_SECONDS)
        status = control.ClusterStatus(
            parties=tuple(PartyStatus.of(name, None) for name in (COORDINATOR, *self.keyring.workers))
        )
        if pongs:
            with suppress(UnreachableError):
                status = self.ask(control.GetStatus(), control.ClusterStatus, 5 * _PING_SECONDS)
        if self.keyring.membership.serial != serial:
            return self.status()
        return status.replace(parties=(*status.parties, *(PartyStatus.of(name, pongs.get(name)) for name in gateways)))

    def note_use(self, path: str) -> None:
        """The gateway learns from when its users return to an item, but not which item that is."""
        self.rpc.tell_gateway(Used(tag=self.keyring.secret_with(self.keyring.name, ("item", path))[:16].hex()))

    def submit(self, job: JobRecord) -> Signed:
        signed = self.keyring.sign(job)
        self.ask(control.SubmitJob(job=signed), Done)
        return signed
