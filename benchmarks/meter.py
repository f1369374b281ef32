"""Measures the time, CPU, traffic and memory of some work, from Linux's /proc.

It needs only the standard library, so that the other systems' parties can use it in their own environments.
"""

import json
import os
import re
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

Figures = dict[str, float]
"""Measurements by name. They pass between environments as JSON."""

# Places in what `_stat_fields` returns.
_USER_TICKS = 11
_SYSTEM_TICKS = 12

_ZOMBIE = "Z"
_RESET_PEAK = "5"
"""What to write to clear_refs, by proc(5)."""


def status_figure(pid: int, name: str) -> int:
    """Return a number from a process's status, such as "VmHWM", its peak memory in KiB."""
    (figure,) = re.findall(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(figure)


def members(group: int) -> list[int]:
    """Return the processes of a process group. A party leads one, and the coordinator's also holds its dealers."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _parent, its_group, *_ = _stat_fields(process)
            if int(its_group) == group and state != _ZOMBIE:
                found.append(int(process.name))
    return found


def peak_mebibytes(group: int) -> int:
    """Return the sum of the peaks of a process group's members."""
    return sum(status_figure(pid, "VmHWM") for pid in members(group)) // 1024


def _loopback_bytes() -> int:
    return int(re.findall(r"\blo:\s*(\d+)", Path("/proc/net/dev").read_text())[0])


def _stat_fields(process: Path) -> list[str]:
    """Return the fields of a process's stat from the third on. The name before them may hold spaces."""
    return (process / "stat").read_text().rpartition(")")[2].split()


def _cpu_seconds(process: Path) -> float:
    fields = _stat_fields(process)
    return (int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])) / os.sysconf("SC_CLK_TCK")


class Meter:
    """Watches every process of some process groups, from the moment when it is made."""

    def __init__(self, groups: Collection[int]) -> None:
        self._groups = [members(group) for group in groups]
        self._processes = [Path(f"/proc/{pid}") for group in self._groups for pid in group]
        for process in self._processes:
            (process / "clear_refs").write_text(_RESET_PEAK)
        self._start = self._counters()

    def read(self) -> Figures:
        """Return the "seconds", "cpu" seconds and "megabytes" on loopback so far, and the "peak" in MB.

        The peak is that of the largest group, with the peaks of its processes added up.
        """
        spent = {name: value - self._start[name] for name, value in self._counters().items()}
        peak_kibibytes = max(sum(status_figure(pid, "VmHWM") for pid in group) for group in self._groups)
        return spent | {"peak": peak_kibibytes * 1024 / 1e6}

    def _counters(self) -> Figures:
        cpu = sum(map(_cpu_seconds, self._processes))
        return {"seconds": time.perf_counter(), "cpu": cpu, "megabytes": _loopback_bytes() / 1e6}


def write_figures(folder: Path, rank: int, figures: Figures) -> None:
    """Hand in the figures of one party of another system."""
    (folder / f"result-{rank}.json").write_text(json.dumps(figures))


def read_figures(folder: Path, rank: int) -> Figures:
    return json.loads((folder / f"result-{rank}.json").read_text())
