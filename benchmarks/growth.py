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
from meter import Figures, Meter
from workloads import made_up_table

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from servers import WARIFU, init_cluster, process, rabbit_node, serving_all

SIZES = (100_000, 1_000_000)
STORED_COLUMNS = 32
"""Thirty numbers, and two for the label."""
TRAINING = ["--target", "y", "--learner", "linear", "--epochs", "4", "--batch-size", "4096"]
COMMANDS = {
    "train on the file": ["train", "table.csv", *TRAINING],
    "add it as a secret table": ["data", "add", "table.csv", "--as", "admin/table", "--secret"],
    "train on that table": ["train", "warifu://admin/table", *TRAINING],
}


def write_table(file: Path, rows: int) -> None:
    """Write a table with all 17 digits, which is the most text that a number can take."""
    x, y = made_up_table(rows)
    columns = {f"x{number}": cells for number, cells in enumerate(x.T)}
    pyarrow.csv.write_csv(pa.table(columns | {"y": y}), file)


def allowed_megabytes(rows: int) -> float:
    """Return the memory that a process should keep within: a fixed part, and three times a worker's share."""
    return 300 + 3 * rows * STORED_COLUMNS * 8 / 1e6


def peak_until_it_ends(client: subprocess.Popen[bytes]) -> float:
    """Watch a process's memory. The kernel's own figure for a child that has ended would count this process's too."""
    meter = Meter([client.pid])
    peak = 0.0
    while client.poll() is None:
        with suppress(OSError, ValueError):
            peak = meter.read()["peak"]
        time.sleep(0.05)
    return peak


def run_command(scratch: Path, arguments: list[str]) -> float:
    """Run a command as the admin, and return its peak memory."""
    log = scratch / "log"
    with process([*WARIFU, "--profile", "cluster/admin", *arguments], log, cwd=scratch) as client:
        peak = peak_until_it_ends(client)
    if client.returncode != 0:
        sys.exit(log.read_text()[-2000:])
    return peak


def measure(scratch: Path, rows: int) -> Figures:
    """Run the commands on a new cluster, print what each cost, and return their seconds."""
    write_table(scratch / "table.csv", rows)
    seconds = {}
    with rabbit_node(scratch / "rabbit") as node, node.run() as broker:
        init_cluster(scratch / "cluster", node.url)
        with serving_all(scratch / "cluster") as parties:
            servers = parties | {"RabbitMQ": broker}
            for name, arguments in COMMANDS.items():
                meters = {server: Meter([running.pid]) for server, running in servers.items()}
                started = time.perf_counter()
                peaks = {"client": run_command(scratch, arguments)}
                seconds[name] = time.perf_counter() - started
                peaks |= {server: meter.read()["peak"] for server, meter in meters.items()}
                shown = ", ".join(f"{who} {peak:.0f}" for who, peak in peaks.items())
                allowed = allowed_megabytes(rows)
                print(f"{rows:,} rows, {name}: {seconds[name]:.1f} s. Peak MB, of {allowed:.0f} allowed: {shown}")
    return seconds


def parse_arguments() -> argparse.Namespace:
    return argparse.ArgumentParser(description=__doc__).parse_args()


def main() -> None:
    parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    seconds = []
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            seconds.append(measure(Path(scratch), rows))
    small, large = seconds
    for name in COMMANDS:
        print(f"{name}: {large[name] / small[name]:.1f} times as long for ten times the rows")


if __name__ == "__main__":
    main()
