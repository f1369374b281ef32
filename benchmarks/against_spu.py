"""Times warifu over a real RabbitMQ and SPU on the same workloads, in alternating runs.

python -m venv /tmp/spu && /tmp/spu/bin/pip install spu==0.9.5
python benchmarks/against_spu.py --spu-python /tmp/spu/bin/python
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from workloads import RATE, WORKLOADS, Workload, cluster_accuracy

from warifu.client import connect

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))
from servers import free_ports, private_rabbit, running_cluster  # noqa: E402

Run = dict[str, float]


def run_warifu(profile: Path, workload: Workload) -> Run:
    x, x_test, y, y_test = workload.split()
    train, test = ({f"x{i}": cells for i, cells in enumerate(rows.T)} for rows in (x, x_test))
    settings = {"steps": workload.steps, "batch_size": workload.batch_size}
    with connect(profile) as client:
        if workload.clusters:
            model = client.train(train, learner="kmeans", clusters=workload.clusters, restarts=1, **settings).result()
            accuracy = cluster_accuracy(model.predict(train), y, model.predict(test), y_test)
        else:
            model = client.train(train | {"y": y}, "y", hidden=workload.hidden, learning_rate=RATE, **settings).result()
            accuracy = (model.predict(test) == y_test).mean()
    return {"seconds": model.report.train_seconds, "accuracy": accuracy, "rounds": model.report.rounds}


def run_spu(python: str, workload: Workload) -> Run:
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(Path(scratch) / "data.npz", **dict(zip(("x", "x_test", "y", "y_test"), workload.split(), strict=True)))
        ports, command = list(map(str, free_ports(3))), [python, HERE / "spu_party.py", workload.name, scratch]
        parties = [subprocess.Popen([*command, str(rank), *ports], env=environment) for rank in range(3)]
        try:
            if any(party.wait(600) for party in parties):
                sys.exit("SPU failed.")
        finally:
            for party in parties:
                party.kill()
        return json.loads((Path(scratch) / "result.json").read_text())


def summary(runs: list[Run]) -> str:
    seconds = [run["seconds"] for run in runs]
    accuracy = statistics.mean(run["accuracy"] for run in runs)
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), accuracy {accuracy:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--spu-python", help="a Python that has spu; without it only warifu is timed")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=3)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        private_rabbit(Path(scratch) / "rabbit") as broker,
        running_cluster(Path(scratch) / "cluster", broker, options.workers) as profile,
    ):
        for workload in map(WORKLOADS.__getitem__, options.workloads):
            ours, theirs = [], []
            for _ in range(options.runs):
                ours.append(run_warifu(profile, workload))
                if options.spu_python:
                    theirs.append(run_spu(options.spu_python, workload))
            print(f"{workload.name}: warifu {summary(ours)}, {ours[0]['rounds'] / workload.steps:.2f} rounds a step")
            if theirs:
                medians = [statistics.median(run["seconds"] for run in runs) for runs in (theirs, ours)]
                print(
                    f"{workload.name}: SPU {summary(theirs)}, {medians[0] / medians[1]:.1f} times as long", flush=True
                )


if __name__ == "__main__":
    main()
