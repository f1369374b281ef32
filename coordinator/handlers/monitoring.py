"""Requests for the cluster's health and for the audit log."""

from ...brokers.model_store import ModelStore
from ...party.service import Service
from ...schemas.cluster import COORDINATOR
from ...schemas.control import ClusterStatus, GetStatus, PartyStatus, Ping
from ...schemas.log import LogPage, ReadLog
from ..stores.audit import AuditLog
from .routing import UserRequest, repeatable

PING_SECONDS = 2.0


class MonitoringHandler:
    """Tells users how the servers are, and what was done with their data."""

    def __init__(self, service: Service, models: ModelStore, audit: AuditLog) -> None:
        self._service = service
        self._keyring = service.keyring
        self._models = models
        self._audit = audit

    @repeatable("status")
    def status(self, request: UserRequest, message: GetStatus) -> ClusterStatus:
        """Return the health of the coordinator and the workers. A client asks the gateways itself."""
        pongs = self._service.gather(dict.fromkeys(self._keyring.workers, Ping()), PING_SECONDS)
        coordinator = PartyStatus.of(COORDINATOR, self._service.pong())
        workers = [PartyStatus.of(worker, pongs.get(worker)) for worker in self._keyring.workers]
        return ClusterStatus(parties=(coordinator, *workers), warnings=tuple(self._models.warnings()))

    @repeatable("read the log")
    def read_log(self, request: UserRequest, message: ReadLog) -> LogPage:
        """Return the next events that concern the user, with the coordinator's signature on their chain's end."""
        page = self._audit.page(request.user.name, message.after)
        return LogPage(link=page.link, events=page.events, head=self._keyring.sign(page.head))
