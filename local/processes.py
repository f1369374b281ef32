"""Runs every party of a cluster's folder as a process of its own."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from ..party.folders import SETTINGS, read_folder
from ..schemas.errors import InputError, WarifuError
from ..schemas.wording import action, phrase
from .serving import stop_requests

_POLL_SECONDS = 0.2
_STOP_SECONDS = 15

_Processes = dict[str, subprocess.Popen[bytes]]


def run_all(directory: Path, command: list[str]) -> None:
    """Run the servers until SIGINT or SIGTERM, or until one exits. `command` serves the folder appended to it."""
    folders = [read_folder(settings.parent) for settings in sorted(directory.glob(f"*/{SETTINGS}"))]
    servers = [folder for folder in folders if folder.role != "user"]
    if not servers:
        raise InputError(
            f"{directory} holds no parties.", remedy=phrase("Write them with {}.", action("init", str(directory)))
        )
    stop = stop_requests()
    # Integer arithmetic never uses BLAS, whose idle threads would only take turns from the other parties.
    environment = {"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ)
    processes: _Processes = {}
    try:
        for server in servers:
            processes[server.settings.name] = subprocess.Popen(
                [*command, str(server.path)], stdin=subprocess.DEVNULL, stdout=sys.stderr, env=environment
            )
        _watch(processes, stop)
    finally:
        _stop_all(processes)


def _watch(processes: _Processes, stop: threading.Event) -> None:
    """Return when a stop is requested, or raise an error when a process exits by itself."""
    while not stop.wait(_POLL_SECONDS):
        for name, process in processes.items():
            # Ctrl-C reaches the children too, and one may exit before this process has seen the signal.
            if process.poll() is not None and not stop.wait(_POLL_SECONDS):
                raise WarifuError(f"{name} exited with status {process.returncode}, so the others were stopped.")


def _stop_all(processes: _Processes) -> None:
    for process in processes.values():
        process.terminate()
    for process in processes.values():
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
