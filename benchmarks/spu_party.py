"""One of SPU's three parties, run by `speed.py` in SPU's own environment.

ABY3 on 64 bits with the sigmoid written through tanh, which is the fastest accurate setting we know.
Only the call that trains is timed: not starting, compiling or sharing.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import spu
from meter import Figures, Meter, write_figures
from spu import libspu
from spu.utils import frontend
from workloads import MOMENTUM, WORKLOADS, Data, Workload, accuracy_of_centres, first_centres, nearest

PARTIES = 3


class Problem(NamedTuple):
    """A workload as a JAX function of secret inputs."""

    train: Callable[..., list[jax.Array]]
    inputs: list[np.ndarray]
    accuracy: Callable[[list[np.ndarray]], float]
    """Scores the opened outputs on the test rows."""


def sigmoid(sums: jax.Array) -> jax.Array:
    return (jnp.tanh(sums * 0.5) + 1) * 0.5


def descent(workload: Workload, slopes: Callable[..., list[jax.Array]]) -> Callable[..., list[jax.Array]]:
    """Return a function that descends with momentum. `slopes` gives the gradient, summed over a batch."""

    def train(batches: jax.Array, targets: jax.Array, *start: jax.Array) -> list[jax.Array]:
        def descend(
            step: jax.Array, state: tuple[list[jax.Array], list[jax.Array]]
        ) -> tuple[list[jax.Array], list[jax.Array]]:
            weights, velocity = state
            gradient = slopes(weights, batches[step % len(batches)], targets[step % len(batches)])
            rate = workload.rate / workload.batch_size
            velocity = [MOMENTUM * old - rate * slope for old, slope in zip(velocity, gradient, strict=True)]
            return [weight + move for weight, move in zip(weights, velocity, strict=True)], velocity

        at_rest = [jnp.zeros_like(weight) for weight in start]
        trained, _ = jax.lax.fori_loop(0, workload.steps, descend, (list(start), at_rest))
        return trained

    return train


def batched(workload: Workload, rows: np.ndarray) -> np.ndarray:
    """Return the rows as [batches, rows, columns], without those that fill no batch."""
    used = len(rows) - len(rows) % workload.batch_size
    return rows[:used].reshape(-1, workload.batch_size, rows.shape[1])


def network(workload: Workload, data: Data) -> Problem:
    def forward(weights: list[jax.Array], rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        hidden = sigmoid(rows @ weights[0] + weights[1])
        return hidden, sigmoid(hidden @ weights[2] + weights[3])

    def slopes(weights: list[jax.Array], rows: jax.Array, targets: jax.Array) -> list[jax.Array]:
        hidden, output = forward(weights, rows)
        error = output - targets
        back = (error @ weights[2].T) * (hidden * (1 - hidden))
        return [rows.T @ back, back.sum(0), hidden.T @ error, error.sum(0)]

    def accuracy(weights: list[np.ndarray]) -> float:
        return float((forward(weights, data.x_test)[1].argmax(1) == data.y_test).mean())

    random = np.random.RandomState(0)
    classes = data.y.max() + 1
    start = []
    for shape in ((data.x.shape[1], workload.hidden), (workload.hidden, classes)):
        start += [random.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape)), np.zeros(shape[1])]
    inputs = [batched(workload, data.x), batched(workload, np.eye(classes)[data.y]), *start]
    return Problem(descent(workload, slopes), inputs, accuracy)


def logistic(workload: Workload, data: Data) -> Problem:
    def slopes(weights: list[jax.Array], rows: jax.Array, targets: jax.Array) -> list[jax.Array]:
        error = sigmoid(rows @ weights[0] + weights[1]) - targets
        return [rows.T @ error, error.sum(0)]

    def accuracy(weights: list[np.ndarray]) -> float:
        return float(((data.x_test @ weights[0] + weights[1] > 0)[:, 0] == data.y_test).mean())

    start = [np.zeros((data.x.shape[1], 1)), np.zeros(1)]
    inputs = [batched(workload, data.x), batched(workload, data.y[:, None]), *start]
    return Problem(descent(workload, slopes), inputs, accuracy)


def kmeans(workload: Workload, data: Data) -> Problem:
    def train(rows: jax.Array, start: jax.Array) -> list[jax.Array]:
        def move(_: jax.Array, centres: jax.Array) -> jax.Array:
            members = (nearest(rows, centres)[:, None] == jnp.arange(workload.clusters)).astype(jnp.int32)
            return (members.T @ rows) / members.sum(0)[:, None]

        return [jax.lax.fori_loop(0, workload.steps, move, start)]

    inputs = [data.x, first_centres(data.x, workload.clusters)]
    return Problem(train, inputs, lambda outputs: accuracy_of_centres(outputs[0], data))


def problem_for(workload: Workload, data: Data) -> Problem:
    if workload.clusters:
        return kmeans(workload, data)
    if workload.hidden:
        return network(workload, data)
    return logistic(workload, data)


def log_to_file(path: Path) -> None:
    options = libspu.logging.LogOptions()
    options.enable_console_logger = False
    options.system_log_path = str(path)
    libspu.logging.setup_logging(options)


def connect(rank: int, ports: list[str]) -> "libspu.link.Context":
    """Return this party's link to the others, once they are all there."""
    addresses = libspu.link.Desc()
    addresses.connect_retry_interval_ms = 100
    addresses.connect_retry_times = 600
    for party, port in enumerate(ports):
        addresses.add_party(f"party-{party}", f"127.0.0.1:{port}")
    return libspu.link.create_brpc(addresses, rank)


def write_share(folder: Path, name: str, party: int, share: libspu.Share) -> None:
    """Save a party's share of a value. Inputs and outputs pass between the parties as files."""
    for index, part in enumerate([share.meta, *share.share_chunks]):
        (folder / f"{name}.{party}.{index:04}").write_bytes(part)


def read_share(folder: Path, name: str, party: int) -> libspu.Share:
    share = libspu.Share()
    share.meta, *share.share_chunks = [path.read_bytes() for path in sorted(folder.glob(f"{name}.{party}.*"))]
    return share


def run_on_shares(
    function: Callable[..., list[jax.Array]], arrays: list[np.ndarray], folder: Path, rank: int, ports: list[str]
) -> tuple[list[np.ndarray], Figures]:
    """Share some arrays, and call a function on them. Return its opened outputs, and what the call cost."""
    inputs = [array if array.dtype == np.int32 else array.astype(np.float32) for array in arrays]
    input_names = [f"input-{index}" for index in range(len(inputs))]
    secret = libspu.Visibility.VIS_SECRET

    log_to_file(folder / f"spu-{rank}.log")
    config = libspu.RuntimeConfig(protocol=libspu.ProtocolKind.ABY3, field=libspu.FieldType.FM64)
    config.max_concurrency = 1
    link = connect(rank, ports)
    runtime = spu.Runtime(link, config)
    sharing = spu.Io(PARTIES, config)
    program, _ = frontend.compile(
        frontend.Kind.JAX,
        function,
        inputs,
        {},
        input_names,
        [secret] * len(inputs),
        lambda outputs: [f"output-{index}" for index in range(len(outputs))],
    )

    if rank == 0:
        for name, array in zip(input_names, inputs, strict=True):
            for party, share in enumerate(sharing.make_shares(array, secret)):
                write_share(folder, name, party, share)
    link.barrier()
    for name in input_names:
        runtime.set_var(name, read_share(folder, name, rank))
    link.barrier()

    meter = Meter([os.getpgrp()])
    runtime.run(program)
    figures = meter.read()

    for name in program.output_names:
        write_share(folder, name, rank, runtime.get_var(name))
    link.barrier()
    outputs = [
        sharing.reconstruct([read_share(folder, name, party) for party in range(PARTIES)])
        for name in program.output_names
    ]
    link.stop_link()
    return outputs, figures


def main(workload_name: str, folder: Path, rank: int, ports: list[str]) -> None:
    problem = problem_for(WORKLOADS[workload_name], Data.load(folder))
    outputs, figures = run_on_shares(problem.train, problem.inputs, folder, rank, ports)
    write_figures(folder, rank, figures | {"accuracy": problem.accuracy(outputs)})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
