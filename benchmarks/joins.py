"""Times a join over a real RabbitMQ beside SPU's sort of as many keys, in alternating runs.

Both tables have the given number of rows, and half of each match. Our time is that of a whole job on stored tables,
from planning it until its result is read: it joins, filters on a joined number, and counts a joined category by group.
SPU's is that of one call that only sorts. SPU needs an environment of its own; see docs/performance.md.
"""

import os
import resource
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial

import numpy as np
import pandas as pd
from meter import Figures, Meter
from sorting import SPU_METHODS, save_keys
from speed import HERE, beside_spu, run_script, show_runs, start_cluster

from warifu.client import Client, connect


def made_up_tables(rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    random = np.random.default_rng(0)

    def keys(first: int) -> list[str]:
        return [f"P{number:09}" for number in first + random.permutation(rows)]

    hospital = pd.DataFrame(
        {"key": keys(0), "age": random.normal(60, 10, rows), "arm": random.choice(["a", "b"], rows)}
    )
    registry = pd.DataFrame({"key": keys(rows // 2), "marker": random.normal(size=rows)})
    return hospital, registry.assign(stage=random.choice(["I", "II", "III"], rows))


def store(client: Client, table: pd.DataFrame, name: str) -> str:
    started = time.perf_counter()
    added = client.data.add(table, f"admin/{name}{len(table)}", secret=True, key="key")
    print(f"Adding {added.path} took {time.perf_counter() - started:.3g} s.", flush=True)
    return f"warifu://{added.path}"


def run_warifu(client: Client, groups: list[int], paths: list[str], merged: pd.DataFrame) -> Figures:
    """Join once, and measure the broker and the parties."""
    meter = Meter(groups)
    result = client.describe(paths[0], "arm", join=paths[1], where="marker > 0", columns=["stage"]).result()
    figures = meter.read()
    counts = merged.query("marker > 0").groupby(["arm", "stage"]).size()
    cells = [each for each in result.records() if each["group"] and each["level"]]
    accuracy = float(np.mean([each["count"] == counts[each["group"], each["level"]] for each in cells]))
    return figures | {"rounds": result.basis.rounds, "accuracy": accuracy}


def main() -> None:
    arguments = beside_spu(__doc__, rows=100_000).parse_args()
    delay_seconds = arguments.delay_ms / 1000
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ExitStack() as stack:
        profile, _, groups = start_cluster(stack, arguments.workers, delay_seconds)
        client = stack.enter_context(connect(profile))
        for rows in arguments.rows:
            hospital, registry = made_up_tables(rows)
            paths = [store(client, hospital, "hospital"), store(client, registry, "registry")]
            keys = np.random.default_rng(0).normal(size=2 * rows)
            runs = defaultdict(list)
            for _ in range(arguments.runs):
                runs["warifu"].append(run_warifu(client, groups, paths, hospital.merge(registry)))
                for method in SPU_METHODS if arguments.spu else ():
                    script = (arguments.spu, HERE / "spu_sorting.py", method)
                    runs[f"SPU {method}"].append(run_script(*script, partial(save_keys, keys), delay_seconds))
            show_runs(f"{rows:,} rows to {rows:,}", runs)
    print(f"The client's process had up to {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10:,} MB.")


if __name__ == "__main__":
    main()
