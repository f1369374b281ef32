"""Drives an installation of warifu from outside, so that this one and a release can be timed in turn."""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from servers import START_SECONDS, party_folders, process, wait_until

OURS = "this"
THEIRS = "other"
_API_CALL = Path(__file__).resolve().with_name("api_call.py")


def output_of(command: list[str | Path]) -> str:
    """Run a command, and return what it printed. A failure ends the benchmark."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{shlex.join(map(str, command))} failed.\n{done.stderr[-2000:]}")
    return done.stdout


@dataclass(frozen=True)
class Installation:
    """An environment with some version of warifu."""

    name: str
    python: str

    def command(self, *arguments: str | Path) -> list[str | Path]:
        """Return the command line of `warifu` with these arguments."""
        return [self.python, "-P", "-m", "warifu.cli", *arguments]

    def api_call(self, action: str, **settings: object) -> list[str | Path]:
        """Return the command line that does something through the Python API."""
        return [self.python, "-P", _API_CALL, action, json.dumps(settings, default=str)]

    def predictions(self, model: Path, rows: Path, profile: Path | None = None) -> np.ndarray:
        """Return what a model's file predicts for a table."""
        out = model.with_suffix(".npy")
        output_of(self.api_call("predict", profile=profile, model=model, data=rows, out=out))
        return np.load(out).astype(float)

    def init(self, cluster: Path, broker_url: str) -> None:
        """Write a cluster's folder."""
        output_of(self.command("init", cluster, "--broker", broker_url))

    @contextmanager
    def serving(self, cluster: Path) -> Iterator[list[int]]:
        """Serve a cluster's folder, and yield its parties' process groups once they all answer."""
        status = self.command("--profile", cluster / "admin", "status")

        def all_answer() -> bool:
            return subprocess.run(status, capture_output=True).returncode == 0

        with ExitStack() as stack:
            parties = [
                stack.enter_context(process(self.command("serve", folder), folder.with_suffix(".log")))
                for folder in party_folders(cluster)
            ]
            wait_until(all_answer, START_SECONDS, f"the cluster; see the logs in {cluster}")
            yield [party.pid for party in parties]
            for party in parties:  # so that they stop side by side
                party.terminate()


def add_against(parser: argparse.ArgumentParser) -> None:
    """Add the option that names a second installation."""
    parser.add_argument("--against", metavar="PYTHON", type=Path, help="of another installation, such as a release")


def installations(against: Path | None) -> list[Installation]:
    """Return this installation, and the other one if there is one."""
    ours = Installation(OURS, sys.executable)
    return [ours, Installation(THEIRS, str(against.absolute()))] if against else [ours]
