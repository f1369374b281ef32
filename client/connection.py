"""A user's connection to a cluster: requests to the coordinator, and other users' keys."""

import copy
import os
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self

from ..brokers.bus import Bus
from ..local.serving import rabbit_bus
from ..party.folders import Folder, read_folder
from ..party.keys import new_id
from ..party.rpc_client import M, expected, no_answer
from ..schemas import control
from ..schemas.cluster import ADMIN, COORDINATOR, EMBEDDED, Member
from ..schemas.control import ClusterStatus, Done, Later, PartyStatus
from ..schemas.errors import BadMessageError, InputError, UnreachableError
from ..schemas.federation import Used
from ..schemas.jobs import JobRecord
from ..schemas.people import ListUsers, Order, Ordered, User, UserList
from ..schemas.refusals import Refusal
from ..schemas.wire import Message, Signed
from .sign_in import UserRpcClient

_PING_SECONDS = 2.0
_STATUS_SECONDS = 10.0
_RETRY_SECONDS = 1.0
_JOB_ID_DIGITS = 16
_ITEM_TAG_BYTES = 16


def new_job_id() -> str:
    """Return a random id that is short enough to type."""
    return new_id()[:_JOB_ID_DIGITS]


class Connection:
    """One user's open line to the coordinator, through whichever gateway answers."""

    def __init__(self, folder: Folder, bus: Bus, stack: ExitStack | None = None) -> None:
        """Connect as the user of a profile. `stack` holds whatever must close with the connection."""
        if folder.role != "user":
            raise InputError(
                f"{folder.path} belongs to a server.",
                field="profile",
                remedy="Use a user's profile, such as the folder admin.",
            )
        self.folder = folder
        self.keyring = folder.keyring
        self.deadline_seconds = folder.settings.deadline_seconds
        self._stack = stack or ExitStack()
        self.rpc = self._stack.enter_context(closing(UserRpcClient(folder, bus)))
        self.rpc.start()

    @classmethod
    def to_cluster(cls, profile: str | os.PathLike[str]) -> Self:
        """Connect to the cluster that a profile belongs to, and start it if it is an embedded one."""
        folder = read_folder(Path(profile))
        if folder.settings.broker == EMBEDDED:
            return cls.embedded(folder.path.resolve().parent)
        return cls(folder, rabbit_bus(folder))

    @classmethod
    def embedded(cls, workers_or_directory: int | Path) -> Self:
        """Start every party in this process, and connect as their admin. Jobs end with the process that ran them."""
        from ..local.embedded import EmbeddedCluster

        stack = ExitStack()
        cluster = stack.enter_context(closing(EmbeddedCluster(workers_or_directory)))
        connection = cls(cluster.admin, cluster.bus, stack)
        if isinstance(workers_or_directory, Path):
            for interrupted in connection.ask(control.ListJobs(everyone=True), control.JobList).jobs:
                connection.ask(control.CancelJob(job=interrupted.id), control.JobReport)
        return connection

    def with_deadline(self, seconds: float) -> Self:
        """Return the same connection for requests that are given another time. Closing one closes both."""
        other = copy.copy(self)
        other.deadline_seconds = seconds
        return other

    def close(self) -> None:
        """Sign out, and stop the parties if they are embedded."""
        self._stack.close()

    def ask(self, message: Message, expect: type[M], timeout_seconds: float | None = None) -> M:
        """Send a request to the coordinator, and return its reply or raise its refusal.

        However often it must be sent, the request takes effect once.
        """
        request_id = new_id()
        timeout_seconds = timeout_seconds or self.deadline_seconds
        deadline = time.monotonic() + timeout_seconds
        error = no_answer("coordinator through any gateway", timeout_seconds)
        while replies := self.rpc.gather({COORDINATOR: message}, deadline - time.monotonic(), request_id):
            reply = replies[COORDINATOR]
            if isinstance(reply, Later):
                pause = reply.seconds
                error = UnreachableError(
                    "The coordinator slows you down after many refusals.", remedy="Try again later."
                )
            elif isinstance(reply, Refusal) and reply.category == "unreachable":
                pause = _RETRY_SECONDS  # a worker or Redis may be back in time
                error = reply.error()
            else:
                return expected(expect, COORDINATOR, reply)
            if time.monotonic() + pause >= deadline:
                break
            time.sleep(pause)
        raise self.rpc.outage or error

    def order(self, action: str, subject: str) -> Signed:
        """Sign an order, which the servers can check without trusting the coordinator."""
        return self.keyring.sign(Order.model_validate({"action": action, "subject": subject}))

    def await_workers(self, message: Message, done: str) -> None:
        """Send an order, and fail unless every worker acknowledges it. `done` names it, as in "removed ann"."""
        waiting = self.ask(message, Ordered).waiting
        if waiting:
            raise UnreachableError(
                f"The coordinator has {done}, but no acknowledgement came from {' and '.join(waiting)}. "
                "No job runs without it.",
                remedy="Run this again to see whether it has come.",
            )

    def user(self, name: str) -> Member:
        """Look up a user, and return their verified keys."""
        (user,) = self.ask(ListUsers(name=name), UserList).users
        # The credential must be for the name that was asked for, whatever name the coordinator gave.
        return self.trust(user.replace(name=name))

    def trust(self, user: User) -> Member:
        """Take a user's keys from their credential, which leads back to the admin's signature."""
        if user.name != ADMIN:
            member = self.keyring.credential_holder(user.credential) if user.credential else None
            if not member or member.name != user.name:
                raise BadMessageError(f"The coordinator gave no valid credential for {user.name}.")
            self.keyring.admit(member)
        return self.keyring.member(user.name)

    def status(self) -> ClusterStatus:
        """Ask every party whether it is up.

        Workers are asked through the coordinator, so without it they count as not answering.
        """
        membership = self.keyring.membership
        gateways = membership.names("gateway")
        pongs = self.rpc.gather(dict.fromkeys(gateways, control.Ping()), _PING_SECONDS)
        if outage := self.rpc.outage:  # no party could answer, and none need be down
            raise outage
        silent = tuple(PartyStatus.of(name, None) for name in (COORDINATOR, *self.keyring.workers))
        status = ClusterStatus(parties=silent)
        if pongs:
            with suppress(UnreachableError):
                status = self.ask(control.GetStatus(), ClusterStatus, _STATUS_SECONDS)
        if self.keyring.membership.serial != membership.serial:  # signing in brought news of other gateways
            return self.status()
        gateway_statuses = tuple(PartyStatus.of(name, pongs.get(name)) for name in gateways)
        return status.replace(parties=status.parties + gateway_statuses)

    def note_use(self, path: str) -> None:
        """Tell the gateway that an item was used, under a tag that hides which item it is.

        The gateway learns from when its users return to an item, for the sake of suggestions.
        """
        tag = self.keyring.secret_with(self.keyring.name, ("item", path))[:_ITEM_TAG_BYTES]
        self.rpc.tell_gateway(Used(tag=tag.hex()))

    def submit(self, job: JobRecord) -> Signed:
        """Sign a job and hand it to the coordinator. Return it as it was signed."""
        signed = self.keyring.sign(job)
        self.ask(control.SubmitJob(job=signed), Done)
        return signed
