"""What a stretch of work costs, read from Linux's /proc. It needs only the standard library, so peers use it too."""

import json
import os
import re
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

Figures = dict[str, float]


def _loopback_bytes() -> int:
    return int(re.findall(r"\blo:\s*(\d+)", Path("/proc/net/dev").read_text())[0])


def _stat(process: Path) -> list[str]:
    """From the third field of proc(5) on. The name before it may hold spaces."""
    return (process / "stat").read_text().rpartition(")")[2].split()


class Meter:
    """Starts when it is made, and watches every process of some process groups."""

    def __init__(self, groups: Collection[int]) -> None:
        self._processes = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if int(_stat(process)[2]) in groups:
                    (process / "clear_refs").write_text("5")  # resets the peak
                    self._processes.append(process)
        self._start = self._counters()

    def _counters(self) -> Figures:
        ticks = sum(int(field) for process in self._processes for field in _stat(process)[11:13])
        cpu = ticks / os.sysconf("SC_CLK_TCK")
        return {"seconds": time.perf_counter(), "cpu": cpu, "megabytes": _loopback_bytes() / 1e6}

    def read(self) -> Figures:
        spent = {name: value - self._start[name] for name, value in self._counters().items()}
        statuses = "".join((process / "status").read_text() for process in self._processes)
        return spent | {"peak": max(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) * 1024 / 1e6}


def report(folder: Path, rank: int, figures: Figures) -> None:
    """How a peer's party hands in its figures."""
    (folder / f"result-{rank}.json").write_text(json.dumps(figures))
