"""Times boosted trees over a real RabbitMQ beside SPU's, on the same table, in alternating runs.

Our time for a tree is that of a whole job, from the end of the upload until the model is read, divided by its trees.
So it includes a part of the binning and of the scoring. SPU's is that of its one call, divided likewise. SPU needs an
environment of its own; see docs/performance.md.
"""

import itertools
import os
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from meter import Figures, Meter
from speed import HERE, as_table, beside_spu, medians, run_script, show_runs, start_cluster

from warifu.client import connect

SPU_VARIANTS = ("direct", "tuned")
SPU_TREES = 3
BINS = 32


def made_up_rows(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Return columns of numbers, and events that depend on a product, a wave and a step."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns))
    log_odds = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + (x[:, 3] > 1) + x[:, 4:].mean(1)
    return x, (2 * log_odds + random.logistic(size=rows) > 0).astype(int)


def per_tree(figures: Figures, trees: int) -> Figures:
    return figures | {name: figures[name] / trees for name in {"seconds", "cpu", "megabytes", "rounds"} & set(figures)}


def run_warifu(profile: Path, groups: list[int], x: np.ndarray, y: np.ndarray, trees: int, depth: int) -> Figures:
    """Train once, and measure the broker and the parties."""
    with connect(profile) as client:
        job = client.train(as_table(x) | {"y": y}, "y", learner="trees", trees=trees, depth=depth)
        meter = Meter(groups)
        model = job.result()
        figures = meter.read()
    accuracy = float(np.mean(model.predict(as_table(x)) == y))
    return per_tree(figures | {"rounds": model.report.rounds, "accuracy": accuracy}, trees)


def save_for_spu(x: np.ndarray, y: np.ndarray, depth: int, folder: Path) -> None:
    edges = np.quantile(x, np.arange(1, BINS) / BINS, axis=0).T
    below = (x[..., None] < edges).reshape(len(x), -1).astype(np.int32)
    np.savez(folder / "trees.npz", below=below, events=y.astype(np.float32), trees=SPU_TREES, depth=depth)


def main() -> None:
    parser = beside_spu(__doc__, rows=10_000)
    parser.add_argument("--columns", type=int, default=10)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--depth", type=int, default=5)
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    delay_seconds = arguments.delay_ms / 1000
    seconds = {}
    with ExitStack() as stack:
        profile, _, groups = start_cluster(stack, arguments.workers, delay_seconds)
        for rows in arguments.rows:
            x, y = made_up_rows(rows, arguments.columns)
            runs = defaultdict(list)
            for _ in range(arguments.runs):
                runs["warifu"].append(run_warifu(profile, groups, x, y, arguments.trees, arguments.depth))
                for variant in SPU_VARIANTS if arguments.spu else ():
                    script = (arguments.spu, HERE / "spu_trees.py", variant)
                    figures = run_script(*script, partial(save_for_spu, x, y, arguments.depth), delay_seconds)
                    runs[f"SPU {variant}"].append(per_tree(figures, SPU_TREES))
            show_runs(f"a tree on {rows:,} rows", runs)
            seconds[rows] = medians(runs["warifu"])["seconds"]
    for smaller, larger in itertools.pairwise(arguments.rows):
        print(f"{larger / smaller:g} times the rows took {seconds[larger] / seconds[smaller]:.1f} times as long")


if __name__ == "__main__":
    main()
