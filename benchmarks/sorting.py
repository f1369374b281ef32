"""Times a sort over a real RabbitMQ beside SPU's, on the same keys, in alternating runs.

Each number of rows must be a multiple of 1,000. Half of the keys are tied. Our time is the whole job's, from
the end of the upload until the result is read. SPU's is that of its one call. SPU needs an environment of its own;
see docs/performance.md.
"""

import os
import runpy
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from meter import Figures, Meter
from speed import HERE, beside_spu, run_script, show_runs, start_cluster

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


def main() -> None:
    arguments = beside_spu(__doc__, rows=100_000).parse_args()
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
            show_runs(f"{rows:,} keys", runs)


if __name__ == "__main__":
    main()
