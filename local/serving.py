"""Runs the party that a folder holds."""

import ctypes
import logging
import os
import platform
import signal
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ..brokers.bus import Bus
from ..party.folders import HEARTBEAT, Folder, read_folder
from ..party.observing import Observe, unobserved
from ..party.service import Service
from ..schemas.errors import InputError, UnreachableError
from .monitoring import serve_metrics

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 1.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # of glibc's malloc.h


def rabbit_bus(folder: Folder) -> Bus:
    from ..brokers.rabbit import RabbitBus

    settings = folder.settings
    return RabbitBus(
        settings.broker, folder.keyring.cluster, settings.deadline_seconds, settings.authority, settings.own_account
    )


def start_service(folder: Folder, bus: Bus, observe: Observe = unobserved) -> Service:
    match folder.role:
        case "coordinator":
            from ..coordinator.service import Coordinator

            service = Coordinator(folder, bus, observe)
        case "worker":
            from ..workers.service import Worker

            service = Worker(folder, bus, observe)
        case "gateway":
            from ..csp_gateway.service import Gateway

            service = Gateway(folder, bus)
        case "user":
            raise InputError(f"{folder.path} is a user's profile. Use it with --profile, and serve the other folders.")
    try:
        service.start()
    except BaseException:
        service.close()
        raise
    return service


def stop_requests() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """SQLite's lock works on every system, and ends with the process."""
    with closing(sqlite3.connect(path / "lock", timeout=0, check_same_thread=False)) as lock:
        try:
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise InputError(f"{path} is being served already. Stop that process first.") from None
        yield


def tune_process() -> None:
    if hasattr(os, "SCHED_BATCH"):
        # Parties that share cores finish sooner if a message's arrival does not push the sender off its core.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each large message gets fresh pages from the kernel, in an arena for each of many threads.
        for option, value in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 64 << 20), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def serve(path: Path) -> None:
    """Until SIGINT or SIGTERM. A broker that is not up yet is waited for."""
    folder, stop = read_folder(path), stop_requests()
    tune_process()
    with exclusive(path):
        pause = 0.5
        while not stop.is_set():
            try:
                service = start_service(folder, rabbit_bus(folder))
            except UnreachableError as error:
                log.warning("%s", error)
                stop.wait(pause := min(2 * pause, 8))
                continue
            with closing(service), ExitStack() as stack:
                if folder.settings.metrics:
                    stack.callback(serve_metrics(service, folder.settings.metrics).shutdown)
                log.info("%s is ready.", folder.settings.name)
                while not stop.wait(_HEARTBEAT_SECONDS):
                    with suppress(OSError):
                        (path / HEARTBEAT).touch() if service.connected else (path / HEARTBEAT).unlink()
                log.info("%s is stopping.", folder.settings.name)
