"""Times a sort over a real RabbitMQ beside SPU's, on the same keys, in alternating runs.

Half of the keys are tied. Our time is the whole job's, from the end of the upload until the result is read. SPU's is
that of its one call. SPU needs an environment of its own; see docs/performance.md.
"""

import argparse
import os
import runpy
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from meter import Figures, Meter
from speed import COSTS, HERE, medians, run_script, start_cluster

from warifu.client import connect

JOB_FOLDER = HERE / "sort_job"
SPU_METHODS = ("radix", "quick")


def made_up_keys(rows: int) -> np.ndarray:
    random = np.random.default_rng(0)
    keys = random.normal(size=rows)
    return np.where(random.random(rows) < 0.5, keys.round(1), keys)


def run_warifu(profile: Path, process_groups: list[int], keys: np.ndarray) -> Figures:
    """Sort once, and measure the broker and the parties."""
    with connect(profile) as client:
        job = client.submit("sort-keys", {"key": keys})
        meter = Meter(process_groups)
        samples = job.result().columns["key"]
        figures = meter.read()
    expected = np.sort(keys)[:: len(keys) // len(samples)]
    return figures | {"accuracy": float(np.isclose(samples, expected, atol=1e-4).mean())}


def save_keys(keys: np.ndarray, folder: Path) -> None:
    np.save(folder / "keys.npy", keys)


def show(rows: int, runs_by_system: dict[str, list[Figures]]) -> None:
    """Print a line for each system."""
    ours = medians(runs_by_system["warifu"])
    for system, runs in runs_by_system.items():
        figures = medians(runs)
        each = ", ".join(f"{run['seconds']:.2f}" for run in runs)
        ratio = figures["seconds"] / ours["seconds"]
        costs = ", ".join(pattern.format(figures[name]) for name, pattern in COSTS.items())
        print(
            f"{rows:,} keys, {system}: {figures['seconds']:.2f} s ({each}), {ratio:.1f} times ours, {costs}", flush=True
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000], help="each a multiple of 1,000")
    parser.add_argument("--spu", metavar="PYTHON", help="the Python of its environment")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--delay-ms", type=float, default=0, help="each way, on every TCP connection of the sort")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    delay_seconds = arguments.delay_ms / 1000
    runpy.run_path(str(JOB_FOLDER / "sitecustomize.py"))
    with ExitStack() as stack:
        os.environ |= {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(JOB_FOLDER)}
        profile, _, process_groups = start_cluster(stack, arguments.workers, delay_seconds)
        del os.environ["PYTHONPATH"]  # SPU's environment has no warifu
        for rows in arguments.rows:
            keys = made_up_keys(rows)
            runs = defaultdict(list)
            for _ in range(arguments.runs):
                runs["warifu"].append(run_warifu(profile, process_groups, keys))
                for method in SPU_METHODS if arguments.spu else ():
                    script = (arguments.spu, HERE / "spu_sorting.py", method)
                    runs[f"SPU {method}"].append(run_script(*script, partial(save_keys, keys), delay_seconds))
            show(rows, runs)


if __name__ == "__main__":
    main()
