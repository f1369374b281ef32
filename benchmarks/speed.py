"""Times warifu over a real RabbitMQ beside its peers, on the same data and steps, in alternating runs.

Each peer needs an environment of its own; see docs/performance.md. A peer without one is left out.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from bare_rounds import seconds_a_round
from meter import Figures, Meter
from workloads import WORKLOADS, Workload, cluster_accuracy

from warifu.client import connect

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests" / "support"))
from servers import Proxy, free_ports, init_cluster, process, rabbit_node, serving_all  # noqa: E402

PEER_PARTIES = 3
COLUMNS = {"cpu": "CPU {:.2f} s", "megabytes": "{:,.0f} MB sent", "peak": "peak {:,.0f} MB", "accuracy": "right {:.1%}"}
Data = dict[str, np.ndarray]


def run_warifu(profile: Path, groups: list[int], workload: Workload, data: Data) -> Figures:
    train, test = ({f"x{i}": cells for i, cells in enumerate(data[name].T)} for name in ("x", "x_test"))
    with connect(profile) as client:
        job = client.train(train | {"y": data["y"]}, "y", **workload.settings)
        meter = Meter(groups)
        model = job.result()
        figures = meter.read()
    if workload.clusters:
        accuracy = cluster_accuracy(model.predict(train), data["y"], model.predict(test), data["y_test"])
    else:
        accuracy = (model.predict(test) == data["y_test"]).mean()
    return figures | {"seconds": model.report.train_seconds, "accuracy": accuracy, "rounds": model.report.rounds}


def run_peer(peer: str, python: str, workload: Workload, data: Data, delay_seconds: float) -> Figures:
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.savez(folder / "data.npz", **data)
        own = free_ports(PEER_PARTIES)
        dialled = [delayed(stack, port, delay_seconds) for port in own]
        parties = []
        for rank in range(PEER_PARTIES):
            ports = [*dialled[:rank], own[rank], *dialled[rank + 1 :]]
            command = [python, HERE / f"{peer.lower()}_party.py", workload.name, folder, *map(str, [rank, *ports])]
            parties.append(stack.enter_context(process(command, folder / "log", env=environment)))
        if any(party.wait(3600) for party in parties):
            sys.exit(f"{peer} failed.\n{(folder / 'log').read_text()[-3000:]}")
        each = [json.loads((folder / f"result-{rank}.json").read_text()) for rank in range(PEER_PARTIES)]
    return each[0] | {"cpu": sum(one["cpu"] for one in each), "peak": max(one["peak"] for one in each)}


def delayed(stack: ExitStack, port: int, delay_seconds: float) -> int:
    return stack.enter_context(closing(Proxy(("127.0.0.1", port), delay_seconds))).port if delay_seconds else port


def show(workload: Workload, runs: dict[str, list[Figures]]) -> None:
    medians = {who: {key: statistics.median(run[key] for run in each) for key in each[0]} for who, each in runs.items()}
    ours = medians["warifu"]
    for who, figures in medians.items():
        seconds = [run["seconds"] for run in runs[who]]
        ratio = (
            f"{ours['rounds']:,.0f} rounds, {ours['seconds'] / ours['bare']:.1f} times their bare cost"
            if figures is ours
            else f"{figures['seconds'] / ours['seconds']:.1f} times ours"
        )
        costs = ", ".join(pattern.format(figures[key]) for key, pattern in COLUMNS.items())
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{workload.name}, {who}: {figures['seconds']:.3f} s ({spread}), {ratio}, {costs}", flush=True)


def compare(options: argparse.Namespace, workloads: list[Workload]) -> None:
    delay_seconds = options.delay_ms / 1000
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        node = stack.enter_context(rabbit_node(scratch / "rabbit"))
        broker = stack.enter_context(node.run())
        url = node.url.replace(str(node.port), str(delayed(stack, node.port, delay_seconds)))
        init_cluster(scratch / "cluster", url, options.workers)
        servers = stack.enter_context(serving_all(scratch / "cluster"))
        groups = [broker.pid, *(server.pid for server in servers.values())]
        for workload in workloads:
            data, runs = dict(zip(("x", "x_test", "y", "y_test"), workload.split(), strict=True)), defaultdict(list)
            peers = {"SPU": options.spu, "MPyC": workload.clusters and options.mpyc}
            for _ in range(options.runs):
                ours = run_warifu(scratch / "cluster" / "admin", groups, workload, data)
                bare = ours["rounds"] * seconds_a_round(url, options.workers, 50 if delay_seconds else 1000)
                runs["warifu"].append(ours | {"bare": bare})
                for peer, python in peers.items():
                    if python:
                        runs[peer].append(run_peer(peer, python, workload, data, delay_seconds))
            show(workload, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names = [*WORKLOADS, "federated"]
    parser.add_argument("workloads", nargs="*", default=names, help=", ".join(names))
    for peer in ("spu", "mpyc", "flower"):
        parser.add_argument(f"--{peer}", metavar="PYTHON", help="the Python of its environment")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--delay-ms", type=float, default=0, help="each way, on every TCP connection of the training")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(names):
        parser.error(f"there is no workload {unknown.pop()}")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if on_shares := [WORKLOADS[name] for name in options.workloads if name in WORKLOADS]:
        compare(options, on_shares)
    if "federated" in options.workloads:
        flower = ["--flower-python", options.flower] if options.flower else []
        subprocess.run([sys.executable, HERE / "federated_round.py", "--runs", str(options.runs), *flower], check=True)


if __name__ == "__main__":
    main()
