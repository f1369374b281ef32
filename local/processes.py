"""Runs every party of a cluster's folder as a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

from ..party.folders import SETTINGS, read_folder
from ..schemas.errors import InputError, WarifuError
from .serving import stop_requests

_STOP_SECONDS = 15


def run_all(directory: Path, command: list[str]) -> None:
    """Until SIGINT or SIGTERM, or until a party exits. `command` serves the folder that is appended to it."""
    folders = [read_folder(settings.parent) for settings in sorted(directory.glob(f"*/{SETTINGS}"))]
    parties = [folder for folder in folders if folder.role != "user"]
    if not parties:
        raise InputError(f"{directory} holds no parties. Write them with `warifu init {directory}`.")
    stop = stop_requests()
    # Integer arithmetic never uses BLAS, whose idle threads would only take turns from the other parties.
    environment = {"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ)
    processes: dict[str, subprocess.Popen[bytes]] = {}
    try:
        for party in parties:
            processes[party.settings.name] = subprocess.Popen(
                [*command, str(party.path)], stdin=subprocess.DEVNULL, stdout=sys.stderr, env=environment
            )
        while not stop.wait(0.2):
            for name, process in processes.items():
                if process.poll() is not None and not stop.wait(0.2):
                    raise WarifuError(f"{name} exited with status {process.returncode}, so the others were stopped.")
    finally:
        for process in processes.values():
            process.terminate()
        for process in processes.values():
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
