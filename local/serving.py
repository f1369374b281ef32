"""Starts the server that a folder holds, and runs it as a process until it is told to stop."""

import logging
import os
import signal
import sqlite3
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..brokers.bus import Bus
from ..party.folders import HEARTBEAT, Folder, read_folder
from ..party.observing import Observe, unobserved
from ..party.service import Service
from ..schemas.cluster import PartySettings
from ..schemas.errors import InputError, UnreachableError
from ..schemas.wording import phrase
from .allocator import tune_allocator
from .monitoring import serve_metrics

if TYPE_CHECKING:
    from ..brokers.rabbit import RabbitBus

log = logging.getLogger(__name__)

DEALER_COMMAND = (sys.executable, "-P", "-m", f"{__package__}.dealer")
"""Starts a dealer's process. -P keeps the working directory off the module path."""

_HEARTBEAT_SECONDS = 1.0
_FIRST_RETRY_SECONDS = 1.0
_MAX_RETRY_SECONDS = 8.0


def open_rabbit_bus(settings: PartySettings, cluster: str) -> "RabbitBus":
    """Return the bus that some settings name, for the cluster with this id."""
    from ..brokers.rabbit import RabbitBus

    return RabbitBus(
        settings.broker,
        cluster,
        settings.deadline_seconds,
        settings.authority,
        settings.own_account,
        settings.certificate,
    )


def rabbit_bus(folder: Folder) -> Bus:
    """Return the bus that a folder's settings name."""
    return open_rabbit_bus(folder.settings, folder.keyring.cluster)


def start_service(
    folder: Folder, bus: Bus, observe: Observe = unobserved, dealer_command: Sequence[str] | None = None
) -> Service:
    """Start the server for a folder's role. Only that role's code is loaded."""
    match folder.role:
        case "coordinator":
            from ..coordinator.service import Coordinator

            service = Coordinator(folder, bus, observe, dealer_command)
        case "worker":
            from ..workers.service import Worker

            service = Worker(folder, bus, observe)
        case "gateway":
            from ..csp_gateway.service import Gateway

            service = Gateway(folder, bus)
        case "user":
            raise InputError(
                f"{folder.path} is a user's profile.",
                remedy=phrase("Use it with {profile}, and serve the other folders."),
            )
    try:
        service.start()
    except BaseException:
        service.close()
        raise
    return service


def stop_requests() -> threading.Event:
    """Return an event that SIGINT and SIGTERM set from now on."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Lock a folder against being served twice. SQLite's lock works on every system, and ends with the process."""
    with closing(sqlite3.connect(path / "lock", timeout=0, check_same_thread=False)) as lock:
        try:
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise InputError(f"{path} is being served already.", remedy="Stop that process first.") from None
        yield


def tune_process() -> None:
    """Set up the scheduler and the allocator for a server, where the system allows it."""
    if hasattr(os, "SCHED_BATCH"):
        # Parties that share cores finish sooner if a message's arrival does not push the sender off its core.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    tune_allocator()


def serve(path: Path) -> None:
    """Serve a folder on RabbitMQ until SIGINT or SIGTERM."""
    folder = read_folder(path)
    stop = stop_requests()
    tune_process()
    with exclusive(path):
        service = _start_when_broker_is_up(folder, stop)
        if service is None:
            return
        with closing(service), ExitStack() as stack:
            if folder.settings.metrics:
                metrics_server = serve_metrics(service, folder.settings.metrics)
                stack.callback(metrics_server.shutdown)
            log.info("%s is ready.", folder.settings.name)
            while not stop.wait(_HEARTBEAT_SECONDS):
                _update_heartbeat(path / HEARTBEAT, service.connected and not service.alarm)
            log.info("%s is stopping.", folder.settings.name)


def _start_when_broker_is_up(folder: Folder, stop: threading.Event) -> Service | None:
    """Return the started service, or None if a stop is requested first."""
    pause = _FIRST_RETRY_SECONDS
    while not stop.is_set():
        try:
            return start_service(folder, rabbit_bus(folder), dealer_command=DEALER_COMMAND)
        except UnreachableError as error:
            log.warning("%s", error)
            stop.wait(pause)
            pause = min(2 * pause, _MAX_RETRY_SECONDS)
    return None


def _update_heartbeat(file: Path, connected: bool) -> None:
    with suppress(OSError):
        if connected:
            file.touch()
        else:
            file.unlink()
