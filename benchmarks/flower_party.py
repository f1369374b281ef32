"""Flower's side of `federated_round.py`. It runs in an environment that has flwr, and trains nothing.

As a script it is a party of Flower's fastest runtime, or aggregates a file of updates. As a module it is a Flower app.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import flwr
import numpy as np
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.server.strategy.aggregate import aggregate
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp

SETTINGS = json.loads(os.environ.get("FLOWER_BENCHMARK", "{}"))
"""The numbers of "parameters", "rounds" and "clients", and the file for the "times" of the rounds."""


class Idle(flwr.client.NumPyClient):
    """A client that returns the model as it came."""

    def fit(self, parameters: list[np.ndarray], config: dict[str, Any]) -> tuple[list[np.ndarray], int, dict[str, Any]]:
        return parameters, 100, {}


def note_round(*_: object) -> None:
    """Note the time. Flower calls this to evaluate the first model, and after every round."""
    with Path(SETTINGS["times"]).open("a") as file:
        print(time.time(), file=file)


def strategy() -> flwr.server.strategy.FedAvg:
    """Return FedAvg over all clients in every round."""
    weights = np.random.default_rng(0).uniform(-1, 1, SETTINGS["parameters"]).astype(np.float32)
    return flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        initial_parameters=flwr.common.ndarrays_to_parameters([weights]),
        evaluate_fn=note_round,
        min_fit_clients=SETTINGS["clients"],
        min_available_clients=SETTINGS["clients"],
    )


def aggregate_file(file: str) -> None:
    """Write Flower's weighted mean of the models in a file, beside that file."""
    saved = np.load(file)
    results = [([model], int(rows)) for model, rows in zip(saved["models"], saved["rows"], strict=True)]
    (mean,) = aggregate(results)
    np.save(f"{file}.npy", mean)


def idle_client(context: Any) -> Any:
    return Idle().to_client()


client_app = ClientApp(client_fn=idle_client, mods=[secaggplus_mod])
server_app = ServerApp()


@server_app.main()
def secure_rounds(grid: Any, context: Any) -> None:
    """Run the rounds under SecAgg+."""
    legacy = flwr.server.LegacyContext(context, flwr.server.ServerConfig(SETTINGS["rounds"]), strategy())
    DefaultWorkflow(SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2))(grid, legacy)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["server", address]:
            config = flwr.server.ServerConfig(SETTINGS["rounds"])
            flwr.server.start_server(server_address=address, strategy=strategy(), config=config)
        case ["client", address]:
            flwr.client.start_client(server_address=address, client=Idle().to_client(), insecure=True)
        case ["aggregate", file]:
            aggregate_file(file)
