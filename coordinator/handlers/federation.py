"""Requests to prepare and submit a federated job, and to fetch the versions of its model."""

from typing import NamedTuple

from ...brokers.model_store import ModelStore
from ...learning.federated import planning
from ...learning.federated.arrays import layout_of
from ...learning.federated.suggestions import FIRST_WEIGHTS
from ...party.model_pieces import piece_of
from ...party.rpc_client import RpcClient
from ...schemas.cluster import ADMIN, EMBEDDED
from ...schemas.control import Ping
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.federation import (
    SUGGEST,
    DescribeTask,
    Federation,
    GetModel,
    ListVersions,
    ModelPiece,
    Offering,
    Offerings,
    SubmitFederation,
    VersionList,
)
from ..lifecycle.jobs import JobLifecycle
from ..orders.checking import checked_order
from ..orders.delivery import OrderDelivery
from ..rights import Right, require
from ..stores.jobs import JobStore
from .monitoring import PING_SECONDS
from .routing import UserRequest, recorded, repeatable


class _FetchedModel(NamedTuple):
    job: str
    version: int
    data: bytes | None


class FederationHandler:
    """Admits federated jobs, and hands their models to their submitters."""

    def __init__(
        self,
        rpc: RpcClient,
        jobs: JobStore,
        models: ModelStore,
        job_lifecycle: JobLifecycle,
        delivery: OrderDelivery,
        patience_seconds: float,
    ) -> None:
        self._rpc = rpc
        self._keyring = rpc.keyring
        self._jobs = jobs
        self._models = models
        self._job_lifecycle = job_lifecycle
        self._delivery = delivery
        self._patience_seconds = patience_seconds
        self._last_fetched: _FetchedModel | None = None
        """Kept because a large model is asked for in many pieces."""

    @repeatable("federate")
    def describe_task(self, request: UserRequest, message: DescribeTask) -> Offerings:
        """Ask every gateway what it offers the user under a task's name."""
        order = checked_order(self._keyring, message.order, request.user.name, "describe")
        request.log_as(order.subject)
        require(request.user, Right.ASK_TO_TRAIN)
        self._require_redis()
        gateways = self._keyring.membership.names("gateway")
        present = self._rpc.gather(dict.fromkeys(gateways, Ping()), PING_SECONDS)
        self._delivery.wait_for(present)  # they must know the user
        # A gateway may have to load its data first, so it gets longer than usual.
        replies = self._rpc.gather(dict.fromkeys(present, message), 3 * self._patience_seconds)
        offerings = {gateway: reply for gateway, reply in replies.items() if isinstance(reply, Offering)}
        silent = tuple(gateway for gateway in gateways if gateway not in offerings)
        return Offerings(offerings=offerings, silent=silent)

    @recorded("federate")
    def submit(self, request: UserRequest, message: SubmitFederation) -> None:
        """Check a federated job and queue it."""
        user = request.user.name
        job = self._keyring.verify(Federation, message.job)
        request.log_as(f"job {job.id} on {job.task}")
        require(request.user, Right.ASK_TO_TRAIN)
        if not job.submitter == message.job.signer == user:
            raise NotPermittedError("A job must be signed by the user who submits it.")
        if job.task == SUGGEST and (user != ADMIN or job.layout != layout_of({"weights": FIRST_WEIGHTS})):
            raise NotPermittedError(f"Only the admin can train {SUGGEST}.")
        if not set(job.plan.gateways) <= set(self._keyring.membership.names("gateway")):
            raise InputError("The job names a gateway that this cluster lacks.")
        self._require_redis()
        planning.check_plan(job.plan)
        planning.check_layout(job.layout)
        if not job.privacy:
            planning.check_disclosure(job.plan)
        self._job_lifecycle.submit_federated(job, message.job)

    def _require_redis(self) -> None:
        """Refuse unless there is a place for the models. Only the embedded default may keep them in memory."""
        settings = self._rpc.folder.settings
        if not settings.redis and settings.broker != EMBEDDED:
            raise InputError(
                "Federated jobs need Redis.",
                remedy="Put its address in the coordinator's settings.json, and restart it.",
            )

    @repeatable("list versions")
    def list_versions(self, request: UserRequest, message: ListVersions) -> VersionList:
        """Return the versions that are kept, how far each gateway lags behind, and the troubles that they reported."""
        self._require_submitter(request, message.job)
        versions = self._models.versions(message.job)
        bases = self._models.bases(message.job)
        ages = {}
        if versions:
            ages = {gateway: max(0, versions[-1].number - base) for gateway, base in sorted(bases.items())}
        return VersionList(versions=tuple(versions), ages=ages, troubles=self._jobs.troubles(message.job))

    @repeatable("fetch a model")
    def get_model(self, request: UserRequest, message: GetModel) -> ModelPiece:
        """Return one piece of one version of a job's model."""
        self._require_submitter(request, message.job)
        fetched = self._last_fetched
        if fetched is None or message.piece == 0 or (fetched.job, fetched.version) != (message.job, message.version):
            fetched = _FetchedModel(message.job, message.version, self._models.model(message.job, message.version))
            self._last_fetched = fetched
        return piece_of(fetched.data, message.piece)

    def _require_submitter(self, request: UserRequest, job_id: str) -> None:
        """Refuse unless the job is the user's own."""
        self._jobs.status(job_id, request.user.name)
