"""Times warifu over a real RabbitMQ beside its peers, on the same data and steps, in alternating runs.

Each peer needs an environment of its own; see docs/performance.md. A peer without one is left out.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from bare_rounds import seconds_a_round
from meter import Figures, Meter, read_figures
from workloads import WORKLOADS, Data, Workload, cluster_accuracy

from warifu.client import connect

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from servers import Proxy, free_ports, init_cluster, process, rabbit_node, serving_all

HERE = Path(__file__).resolve().parent
PEER_PARTIES = 3
COSTS = {"cpu": "CPU {:.2f} s", "megabytes": "{:,.0f} MB sent", "peak": "peak {:,.0f} MB", "accuracy": "right {:.1%}"}
"""How each further figure is printed."""


def as_table(rows: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{number}": cells for number, cells in enumerate(rows.T)}


def run_warifu(profile: Path, process_groups: list[int], workload: Workload, data: Data) -> Figures:
    """Train once, and measure the broker and the parties from the end of the upload."""
    train = as_table(data.x)
    test = as_table(data.x_test)
    with connect(profile) as client:
        job = client.train(train | {"y": data.y}, "y", **workload.options)
        meter = Meter(process_groups)
        model = job.result()
        figures = meter.read()
    if workload.clusters:
        accuracy = cluster_accuracy(model.predict(train), model.predict(test), data)
    else:
        accuracy = (model.predict(test) == data.y_test).mean()
    return figures | {"seconds": model.report.train_seconds, "accuracy": accuracy, "rounds": model.report.rounds}


def run_peer(peer: str, python: str, workload: Workload, data: Data, delay_seconds: float) -> Figures:
    """Train once with a peer's three parties, which measure themselves."""
    return run_script(python, HERE / f"{peer.lower()}_party.py", workload.name, data.save, delay_seconds)


def run_script(python: str, script: Path, task: str, save: Callable[[Path], None], delay_seconds: float) -> Figures:
    """Run a script as three parties, in a folder into which `save` writes their data, and return their figures."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        save(folder)
        own_ports = free_ports(PEER_PARTIES)
        dialled_ports = [delayed_port(stack, port, delay_seconds) for port in own_ports]
        parties = []
        for rank in range(PEER_PARTIES):
            ports = [*dialled_ports[:rank], own_ports[rank], *dialled_ports[rank + 1 :]]
            command = [python, script, task, folder, str(rank), *map(str, ports)]
            parties.append(stack.enter_context(process(command, folder / "log", env=environment)))
        if any(party.wait(3600) != 0 for party in parties):
            sys.exit(f"{script.name} failed.\n{(folder / 'log').read_text()[-3000:]}")
        reports = [read_figures(folder, rank) for rank in range(PEER_PARTIES)]
    total_cpu = sum(report["cpu"] for report in reports)
    largest_peak = max(report["peak"] for report in reports)
    return reports[0] | {"cpu": total_cpu, "peak": largest_peak}


def delayed_port(stack: ExitStack, port: int, delay_seconds: float) -> int:
    """Return a port that leads to `port` with a delay each way, until `stack` closes."""
    if not delay_seconds:
        return port
    return stack.enter_context(closing(Proxy(("127.0.0.1", port), delay_seconds))).port


def medians(runs: list[Figures]) -> Figures:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def show(workload: Workload, runs_by_system: dict[str, list[Figures]]) -> None:
    """Print a line for each system."""
    ours = medians(runs_by_system["warifu"])
    for system, runs in runs_by_system.items():
        figures = medians(runs)
        if system == "warifu":
            ratio = f"{ours['rounds']:,.0f} rounds, {ours['seconds'] / ours['bare']:.1f} times their bare cost"
        else:
            ratio = f"{figures['seconds'] / ours['seconds']:.1f} times ours"
        seconds = [run["seconds"] for run in runs]
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        costs = ", ".join(pattern.format(figures[name]) for name, pattern in COSTS.items())
        print(f"{workload.name}, {system}: {figures['seconds']:.3f} s ({spread}), {ratio}, {costs}", flush=True)


def show_runs(title: str, runs_by_system: dict[str, list[Figures]], further: dict[str, str] | None = None) -> None:
    """Print a line for each system, with the time of each run. `further` is like `COSTS`."""
    ours = medians(runs_by_system["warifu"])
    patterns = {"rounds": "{:,.0f} rounds"} | COSTS | (further or {})
    for system, runs in runs_by_system.items():
        figures = medians(runs)
        each = ", ".join(f"{run['seconds']:.3g}" for run in runs)
        costs = [pattern.format(figures[name]) for name, pattern in patterns.items() if name in figures]
        if system != "warifu":
            costs.insert(0, f"{figures['seconds'] / ours['seconds']:.1f} times ours")
        print(f"{title}, {system}: {figures['seconds']:.3g} s ({each}), {', '.join(costs)}", flush=True)


def beside_spu(description: str | None, rows: int, runs: int = 3) -> argparse.ArgumentParser:
    """Return the parser of a benchmark that times tables of some sizes beside SPU."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", type=int, default=[rows])
    parser.add_argument("--spu", metavar="PYTHON", help="the Python of its environment")
    parser.add_argument("--runs", type=int, default=runs)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--delay-ms", type=float, default=0, help="each way, on every TCP connection of the job")
    return parser


def peers_for(workload: Workload, arguments: argparse.Namespace) -> dict[str, str]:
    """Return the Python of each peer that is installed and can run the workload."""
    peers = {}
    if arguments.spu:
        peers["SPU"] = arguments.spu
    if arguments.mpyc and workload.clusters:
        peers["MPyC"] = arguments.mpyc
    return peers


def start_cluster(stack: ExitStack, workers: int, delay_seconds: float) -> tuple[Path, str, list[int]]:
    """Serve a cluster until `stack` closes. Return its admin's profile, the broker's URL and all process groups."""
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    node = stack.enter_context(rabbit_node(scratch / "rabbit"))
    broker = stack.enter_context(node.run())
    url = node.url.replace(str(node.port), str(delayed_port(stack, node.port, delay_seconds)))
    init_cluster(scratch / "cluster", url, workers)
    parties = stack.enter_context(serving_all(scratch / "cluster"))
    return scratch / "cluster" / "admin", url, [broker.pid, *(party.pid for party in parties.values())]


def compare(workloads: list[Workload], arguments: argparse.Namespace) -> None:
    """Start a cluster, and time it and the peers on each workload."""
    delay_seconds = arguments.delay_ms / 1000
    bare_rounds = 50 if delay_seconds else 1000
    with ExitStack() as stack:
        profile, url, process_groups = start_cluster(stack, arguments.workers, delay_seconds)
        for workload in workloads:
            data = workload.data()
            runs = defaultdict(list)
            for _ in range(arguments.runs):
                ours = run_warifu(profile, process_groups, workload, data)
                ours["bare"] = ours["rounds"] * seconds_a_round(url, arguments.workers, bare_rounds)
                runs["warifu"].append(ours)
                for peer, python in peers_for(workload, arguments).items():
                    runs[peer].append(run_peer(peer, python, workload, data, delay_seconds))
            show(workload, runs)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names = [*WORKLOADS, "federated"]
    parser.add_argument("workloads", nargs="*", default=names, help=", ".join(names))
    for peer in ("spu", "mpyc", "flower"):
        parser.add_argument(f"--{peer}", metavar="PYTHON", help="the Python of its environment")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--delay-ms", type=float, default=0, help="each way, on every TCP connection of the training")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"there is no workload {unknown.pop()}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    on_shares = [WORKLOADS[name] for name in arguments.workloads if name in WORKLOADS]
    if on_shares:
        compare(on_shares, arguments)
    if "federated" in arguments.workloads:
        command = [sys.executable, HERE / "federated_round.py", "--runs", str(arguments.runs)]
        if arguments.flower:
            command += ["--flower-python", arguments.flower]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
