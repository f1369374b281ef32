"""Times a secure federated round with four gateways over real RabbitMQ and Redis, beside Flower's rounds.

Nobody trains, so a round is all overhead. Each figure is the median round of a run, without its first.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests" / "support"))
from servers import free_ports, init_cluster, listens, process, real_servers, serving_all, wait_until  # noqa: E402

from warifu.client import Client, connect  # noqa: E402
from warifu.csp_gateway.offers import Offer, Offers  # noqa: E402
from warifu.learning.federated.trainers import Lesson  # noqa: E402
from warifu.party.folders import read_folder  # noqa: E402

GATEWAYS = 4
FLOWER_APP = """[project]
name = "rounds"
version = "1.0.0"
[tool.flwr.app]
publisher = "warifu"
components = { serverapp = "flower_party:server_app", clientapp = "flower_party:client_app" }
"""


class Shifter:
    """Adds a fixed random vector of its own."""

    def __init__(self, number: int) -> None:
        self.rows, size = 100 * number, int(os.environ["BENCHMARK_PARAMETERS"])
        self.shift = np.random.default_rng(number).random(size, np.float32) - 0.5

    def parameters(self) -> dict[str, np.ndarray]:
        return {"weights": np.zeros_like(self.shift)}

    def fit(self, arrays: dict[str, np.ndarray], lesson: Lesson) -> dict[str, np.ndarray]:
        arrays["weights"] += self.shift
        return arrays


shifter_1, shifter_2, shifter_3, shifter_4 = (partial(Shifter, number) for number in range(1, GATEWAYS + 1))


def our_round(client: Client, rounds: int) -> float:
    job = client.federate("shift", strategy="fedavg", fraction=1, merges=rounds + 1)
    job.result()
    return statistics.median(np.diff([version.at for version in job.versions().versions if version.number]))


def flower_round(python: Path, secure: bool, parameters: int, rounds: int) -> float:
    with ExitStack() as stack:
        folder, (port, *others) = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_ports(1 + GATEWAYS)
        (times := folder / "times").touch()
        settings = {"times": str(times), "parameters": parameters, "rounds": rounds + 1, "clients": GATEWAYS}
        environment = os.environ | {
            "FLOWER_BENCHMARK": json.dumps(settings), "FLWR_HOME": str(folder), "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1", "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "127.0.0.1",
        }  # fmt: skip

        def start(*command: object, home: Path = folder) -> None:
            env = environment | {"FLWR_HOME": str(home)}
            stack.enter_context(process(list(map(str, command)), folder / "log", env=env, cwd=folder))

        address, local = f"127.0.0.1:{port}", ["--insecure", "--host", "127.0.0.1", "--port"]
        start("flower-superlink", *local, port) if secure else start(
            python, HERE / "flower_party.py", "server", address
        )
        wait_until(lambda: listens(port), 120, "Flower's server")
        for own in others:
            if secure:
                start("flower-supernode", "--superlink", address, *local, own, home=folder / str(own))
            else:
                start(python, HERE / "flower_party.py", "client", address)
        if secure:
            (app := folder / "app").mkdir()
            shutil.copy(HERE / "flower_party.py", app)
            (app / "pyproject.toml").write_text(FLOWER_APP)
            (folder / "config.toml").write_text(f'[superlink.here]\naddress = "{address}"\ninsecure = true\n')
            start("flwr", "run", app, "here")
        try:
            wait_until(lambda: len(times.read_text().split()) > rounds + 1, 300, "Flower's rounds")
        except TimeoutError:
            sys.exit((folder / "log").read_text()[-3000:])
        return statistics.median(np.diff(np.loadtxt(times)[1:]))


def check_mean(client: Client, folder: Path, flower: Path | None) -> None:
    ours = client.federate("shift", strategy="fedavg", fraction=1, merges=1).result().arrays["weights"]
    trainers = [Shifter(number) for number in range(1, GATEWAYS + 1)]
    models, rows = [trainer.shift for trainer in trainers], [trainer.rows for trainer in trainers]
    print(f"Largest difference from the plain weighted mean: {np.abs(ours - np.average(models, 0, rows)).max():.1e}")
    if flower:
        np.savez(file := folder / "updates.npz", models=models, rows=rows)
        subprocess.run([flower, HERE / "flower_party.py", "aggregate", file], check=True)
        print(f"Largest difference from Flower's aggregation: {np.abs(ours - np.load(f'{file}.npy')).max():.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flower-python", type=Path, help="of an environment with flwr 1.42")
    for option, default in (("--parameters", 1_000_000), ("--rounds", 10), ("--runs", 3), ("--secagg-rounds", 1)):
        parser.add_argument(option, type=int, default=default)
    arguments = parser.parse_args()
    os.environ |= {"BENCHMARK_PARAMETERS": str(arguments.parameters), "OPENBLAS_NUM_THREADS": "1"}
    flower = arguments.flower_python and arguments.flower_python.absolute()  # Flower runs in another folder
    times = {"warifu": [], "Flower, unprotected": []}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers, folder = stack.enter_context(real_servers(scratch)), scratch / "cluster"
        init_cluster(folder, servers.rabbit_url, 3, GATEWAYS, redis=servers.redis_url)
        for number in range(1, GATEWAYS + 1):
            offer = Offer(client=f"federated_round:shifter_{number}", directory=str(HERE))
            Offers(read_folder(folder / f"gateway-{number}")).put("shift", offer)
        running = stack.enter_context(serving_all(folder))
        client = stack.enter_context(connect(folder / "admin"))
        check_mean(client, scratch, flower)
        for _ in range(arguments.runs):
            times["warifu"].append(our_round(client, arguments.rounds))
            if flower:
                times["Flower, unprotected"].append(flower_round(flower, False, arguments.parameters, arguments.rounds))
        peaks = {
            name: re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{each.pid}/status").read_text())
            for name, each in running.items()
        }
    if flower and arguments.secagg_rounds:
        times["Flower, SecAgg+"] = [flower_round(flower, True, arguments.parameters, arguments.secagg_rounds)]
    for name, runs in times.items():
        if runs:
            ratio = statistics.median(runs) / statistics.median(times["warifu"])
            print(f"{name}: {statistics.median(runs):.3f} s a round, {ratio:.2f} times ours. Runs: {np.round(runs, 3)}")
    print("Peak MB:", {name: int(peak) >> 10 for name, (peak,) in peaks.items()})


if __name__ == "__main__":
    main()
