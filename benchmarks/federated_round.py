"""Times a secure federated round with four gateways over real RabbitMQ and Redis, beside Flower's rounds.

Nobody trains, so a round is all overhead. Each figure is the median round of a run, without its first.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from flower_rounds import PARTY_SCRIPT, flower_round
from meter import peak_mebibytes

from warifu.client import Client, connect
from warifu.learning.federated.trainers import Lesson

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from gateway_offers import offer
from servers import init_cluster, real_servers, serving_all

HERE = Path(__file__).resolve().parent
GATEWAYS = 4


class Shifter:
    """A trainer that only adds a fixed random vector of its own to the model."""

    def __init__(self, number: int) -> None:
        self.rows = 100 * number
        size = int(os.environ["BENCHMARK_PARAMETERS"])
        self.shift = np.random.default_rng(number).random(size, np.float32) - 0.5

    def parameters(self) -> dict[str, np.ndarray]:
        return {"weights": np.zeros_like(self.shift)}

    def fit(self, arrays: dict[str, np.ndarray], lesson: Lesson) -> dict[str, np.ndarray]:
        arrays["weights"] += self.shift
        return arrays


# The factories that the gateways import.
shifter_1, shifter_2, shifter_3, shifter_4 = (partial(Shifter, number) for number in range(1, GATEWAYS + 1))


def our_round(client: Client, rounds: int) -> float:
    """Return the seconds of warifu's median round."""
    job = client.federate("shift", strategy="fedavg", fraction=1, exact=True, merges=rounds + 1)
    job.result()
    merged_at = [version.at for version in job.versions().versions if version.number > 0]
    return statistics.median(np.diff(merged_at))


def check_mean(client: Client, folder: Path, flower: Path | None) -> None:
    """Print how far one secure merge is from the plain weighted mean, and from Flower's."""
    ours = client.federate("shift", strategy="fedavg", fraction=1, exact=True, merges=1).result().arrays["weights"]
    trainers = [Shifter(number) for number in range(1, GATEWAYS + 1)]
    models = [trainer.shift for trainer in trainers]
    rows = [trainer.rows for trainer in trainers]
    print(f"Largest difference from the plain weighted mean: {np.abs(ours - np.average(models, 0, rows)).max():.1e}")
    if flower:
        updates = folder / "updates.npz"
        np.savez(updates, models=models, rows=rows)
        subprocess.run([flower, PARTY_SCRIPT, "aggregate", updates], check=True)
        print(f"Largest difference from Flower's aggregation: {np.abs(ours - np.load(f'{updates}.npy')).max():.1e}")


def show(seconds_by_system: dict[str, list[float]]) -> None:
    ours = statistics.median(seconds_by_system["warifu"])
    for system, runs in seconds_by_system.items():
        median = statistics.median(runs)
        print(f"{system}: {median:.3f} s a round, {median / ours:.2f} times ours. Runs: {np.round(runs, 3)}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flower-python", type=Path, help="of an environment with flwr 1.42")
    parser.add_argument("--parameters", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--secagg-rounds", type=int, default=1)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    os.environ |= {"BENCHMARK_PARAMETERS": str(arguments.parameters), "OPENBLAS_NUM_THREADS": "1"}
    flower = arguments.flower_python.absolute() if arguments.flower_python else None  # it runs in another folder
    time_flower = partial(flower_round, flower, GATEWAYS, arguments.parameters)
    seconds = defaultdict(list)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = stack.enter_context(real_servers(scratch))
        folder = scratch / "cluster"
        init_cluster(folder, servers.rabbit_url, 3, GATEWAYS, redis=servers.redis_url)
        for number in range(1, GATEWAYS + 1):
            factory = f"federated_round:shifter_{number}"
            offer(folder / f"gateway-{number}", "shift", client=factory, directory=str(HERE), allow_exact=True)
        parties = stack.enter_context(serving_all(folder))
        client = stack.enter_context(connect(folder / "admin"))

        check_mean(client, scratch, flower)
        for _ in range(arguments.runs):
            seconds["warifu"].append(our_round(client, arguments.rounds))
            if flower:
                seconds["Flower, unprotected"].append(time_flower(arguments.rounds, secure=False))
        peaks = {name: peak_mebibytes(party.pid) for name, party in parties.items()}
    if flower and arguments.secagg_rounds:
        seconds["Flower, SecAgg+"].append(time_flower(arguments.secagg_rounds, secure=True))
    show(seconds)
    print("Peak MB:", peaks)


if __name__ == "__main__":
    main()
