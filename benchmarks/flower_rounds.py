"""Starts Flower's parties, from `flower_party.py`, and times their rounds for `federated_round.py`."""

import json
import os
import shutil
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from servers import free_ports, listens, process, wait_until

PARTY_SCRIPT = Path(__file__).resolve().with_name("flower_party.py")

_APP_PROJECT = """[project]
name = "rounds"
version = "1.0.0"
[tool.flwr.app]
publisher = "warifu"
components = { serverapp = "flower_party:server_app", clientapp = "flower_party:client_app" }
"""
_LISTEN_ON_PORT = ["--insecure", "--host", "127.0.0.1", "--port"]


def flower_round(python: Path, clients: int, parameters: int, rounds: int, *, secure: bool) -> float:
    """Return the seconds of Flower's median round, with SecAgg+ or with updates in the clear."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        times = folder / "times"
        times.touch()
        settings = {"times": str(times), "parameters": parameters, "rounds": rounds + 1, "clients": clients}
        flower = _Flower(python, folder, settings, stack)
        if secure:
            flower.start_secure(clients)
        else:
            flower.start_unprotected(clients)
        try:
            wait_until(lambda: len(times.read_text().split()) > rounds + 1, 300, "Flower's rounds")
        except TimeoutError:
            sys.exit((folder / "log").read_text()[-3000:])
        return statistics.median(np.diff(np.loadtxt(times)[1:]))


class _Flower:
    """Starts Flower's processes in a folder. They run until `stack` closes."""

    def __init__(self, python: Path, folder: Path, settings: dict[str, object], stack: ExitStack) -> None:
        self._python = python
        self._folder = folder
        self._stack = stack
        (self._port,) = free_ports(1)
        self._address = f"127.0.0.1:{self._port}"
        self._environment = os.environ | {
            "FLOWER_BENCHMARK": json.dumps(settings),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
            "no_proxy": "127.0.0.1",
        }

    def start_unprotected(self, clients: int) -> None:
        """Start the parties of Flower's fastest runtime."""
        self._start_server(self._python, PARTY_SCRIPT, "server", self._address)
        for _ in range(clients):
            self._start(self._python, PARTY_SCRIPT, "client", self._address)

    def start_secure(self, clients: int) -> None:
        """Start a SuperLink and its SuperNodes, and run the app with SecAgg+ on them."""
        self._start_server("flower-superlink", *_LISTEN_ON_PORT, self._port)
        for port in free_ports(clients):
            home = self._folder / str(port)
            self._start("flower-supernode", "--superlink", self._address, *_LISTEN_ON_PORT, port, home=home)
        app = self._folder / "app"
        app.mkdir()
        shutil.copy(PARTY_SCRIPT, app)
        (app / "pyproject.toml").write_text(_APP_PROJECT)
        (self._folder / "config.toml").write_text(f'[superlink.here]\naddress = "{self._address}"\ninsecure = true\n')
        self._start("flwr", "run", app, "here")

    def _start_server(self, *command: object) -> None:
        self._start(*command)
        wait_until(lambda: listens(self._port), 120, "Flower's server")

    def _start(self, *command: object, home: Path | None = None) -> None:
        environment = self._environment | {"FLWR_HOME": str(home or self._folder)}
        words = [str(word) for word in command]
        self._stack.enter_context(process(words, self._folder / "log", env=environment, cwd=self._folder))
