"""Trains from CSV files of 100 thousand and 1 million rows over RabbitMQ, and shows how time and memory grow.

Times are those of whole commands, so they include reading and uploading. Each size gets a new cluster.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from meter import Meter
from workloads import made_up_table

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from servers import WARIFU, init_cluster, process, rabbit_node, serving_all

STORED_COLUMNS = 32  # the label takes two
TRAINING = ["--target", "y", "--learner", "linear", "--epochs", "4"]


def commands(file: Path) -> dict[str, list[object]]:
    return {
        "train on the file": ["train", file, *TRAINING],
        "add it as a secret table": ["data", "add", file, "--as", "admin/table", "--secret"],
        "train on that table": ["train", "warifu://admin/table", *TRAINING],
    }


def write_table(file: Path, rows: int) -> None:
    """With all 17 digits, which is the most text that a number can take."""
    x, y = made_up_table(rows)
    pyarrow.csv.write_csv(pa.table({f"x{index}": cells for index, cells in enumerate(x.T)} | {"y": y}), file)


def measure(scratch: Path, rows: int) -> dict[str, float]:
    write_table(file := scratch / "table.csv", rows)
    allowed, seconds, log = 300 + 3 * rows * STORED_COLUMNS * 8 / 1e6, {}, scratch / "log"
    with rabbit_node(scratch / "rabbit") as node, node.run() as broker:
        init_cluster(scratch / "cluster", node.url)
        with serving_all(scratch / "cluster") as servers:
            for name, arguments in commands(file).items():
                meters = {party: Meter([each.pid]) for party, each in (servers | {"RabbitMQ": broker}).items()}
                started, command = time.perf_counter(), [*WARIFU, "--profile", scratch / "cluster/admin", *arguments]
                with process(command, log, cwd=scratch) as client:
                    peaks = {"client": peak_until_it_ends(client)}
                seconds[name] = time.perf_counter() - started
                if client.returncode:
                    sys.exit(log.read_text()[-2000:])
                peaks |= {party: meter.read()["peak"] for party, meter in meters.items()}
                shown = ", ".join(f"{party} {peak:.0f}" for party, peak in peaks.items())
                print(f"{rows:,} rows, {name}: {seconds[name]:.1f} s. Peak MB, of {allowed:.0f} allowed: {shown}")
    return seconds


def peak_until_it_ends(client: subprocess.Popen[bytes]) -> float:
    """The kernel's own figure for a child that has ended would count this process's memory too."""
    meter, peak = Meter([client.pid]), 0.0
    while client.poll() is None:
        with suppress(OSError, ValueError):
            peak = meter.read()["peak"]
        time.sleep(0.05)
    return peak


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    times = []
    for rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            times.append(measure(Path(scratch), rows))
    for name, seconds in times[0].items():
        print(f"{name}: {times[1][name] / seconds:.1f} times as long for ten times the rows")


if __name__ == "__main__":
    main()
