"""One of SPU's three parties, run by `speed.py` in SPU's own environment.

ABY3 on 64 bits with the sigmoid written through tanh, which is the fastest accurate setting we know.
Only the call that trains is timed: not starting, compiling or sharing.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import spu
from meter import Meter, report
from spu import libspu
from spu.utils import frontend
from workloads import MOMENTUM, WORKLOADS, Workload, accuracy_of_centres, first_centres, nearest

PARTIES = 3
Problem = tuple[Callable[..., list[Any]], list[np.ndarray], Callable[[list[np.ndarray]], float]]
"""What to run, its inputs, and the accuracy of its outputs."""


def sigmoid(sums: Any) -> Any:
    return (jnp.tanh(sums * 0.5) + 1) * 0.5


def descent(workload: Workload, slopes: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def train(batches: Any, targets: Any, *start: Any) -> list[Any]:
        def descend(step: Any, state: tuple[list[Any], list[Any]]) -> tuple[list[Any], list[Any]]:
            weights, velocity = state
            gradient = slopes(weights, batches[step % len(batches)], targets[step % len(batches)])
            rate = workload.rate / workload.batch_size
            velocity = [MOMENTUM * old - rate * slope for old, slope in zip(velocity, gradient, strict=True)]
            return [weight + move for weight, move in zip(weights, velocity, strict=True)], velocity

        return jax.lax.fori_loop(0, workload.steps, descend, (list(start), [jnp.zeros_like(w) for w in start]))[0]

    return train


def batched(workload: Workload, rows: np.ndarray) -> np.ndarray:
    return rows[: len(rows) - len(rows) % workload.batch_size].reshape(-1, workload.batch_size, rows.shape[1])


def network(workload: Workload, data: dict[str, np.ndarray]) -> Problem:
    def forward(weights: list[Any], rows: Any) -> tuple[Any, Any]:
        hidden = sigmoid(rows @ weights[0] + weights[1])
        return hidden, sigmoid(hidden @ weights[2] + weights[3])

    def slopes(weights: list[Any], rows: Any, targets: Any) -> list[Any]:
        hidden, output = forward(weights, rows)
        error = output - targets
        back = (error @ weights[2].T) * (hidden * (1 - hidden))
        return [rows.T @ back, back.sum(0), hidden.T @ error, error.sum(0)]

    def accuracy(weights: list[np.ndarray]) -> float:
        return float((forward(weights, data["x_test"])[1].argmax(1) == data["y_test"]).mean())

    random, classes, start = np.random.RandomState(0), data["y"].max() + 1, []
    for shape in ((data["x"].shape[1], workload.hidden), (workload.hidden, classes)):
        start += [random.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape)), np.zeros(shape[1])]
    inputs = [batched(workload, data["x"]), batched(workload, np.eye(classes)[data["y"]]), *start]
    return descent(workload, slopes), inputs, accuracy


def logistic(workload: Workload, data: dict[str, np.ndarray]) -> Problem:
    def slopes(weights: list[Any], rows: Any, targets: Any) -> list[Any]:
        error = sigmoid(rows @ weights[0] + weights[1]) - targets
        return [rows.T @ error, error.sum(0)]

    def accuracy(weights: list[np.ndarray]) -> float:
        return float(((data["x_test"] @ weights[0] + weights[1] > 0)[:, 0] == data["y_test"]).mean())

    start = [np.zeros((data["x"].shape[1], 1)), np.zeros(1)]
    return (
        descent(workload, slopes),
        [batched(workload, data["x"]), batched(workload, data["y"][:, None]), *start],
        accuracy,
    )


def kmeans(workload: Workload, data: dict[str, np.ndarray]) -> Problem:
    def train(rows: Any, start: Any) -> list[Any]:
        def move(_: Any, centres: Any) -> Any:
            members = (nearest(rows, centres)[:, None] == jnp.arange(workload.clusters)).astype(jnp.int32)
            return (members.T @ rows) / members.sum(0)[:, None]

        return [jax.lax.fori_loop(0, workload.steps, move, start)]

    inputs = [data["x"], first_centres(data["x"], workload.clusters)]
    return train, inputs, lambda found: accuracy_of_centres(found[0], data)


def main(name: str, folder: Path, rank: int, ports: list[str]) -> None:
    workload = WORKLOADS[name]
    problem = kmeans if workload.clusters else network if workload.hidden else logistic
    function, inputs, accuracy = problem(workload, dict(np.load(folder / "data.npz")))
    inputs = [array.astype(np.float32) for array in inputs]
    logging = libspu.logging.LogOptions()
    logging.enable_console_logger, logging.system_log_path = False, str(folder / f"spu-{rank}.log")
    libspu.logging.setup_logging(logging)
    config = libspu.RuntimeConfig(protocol=libspu.ProtocolKind.ABY3, field=libspu.FieldType.FM64)
    config.max_concurrency = 1
    addresses = libspu.link.Desc()
    addresses.connect_retry_interval_ms, addresses.connect_retry_times = 100, 600
    for party, port in enumerate(ports):
        addresses.add_party(f"party-{party}", f"127.0.0.1:{port}")
    link = libspu.link.create_brpc(addresses, rank)
    runtime, sharing, secret = spu.Runtime(link, config), spu.Io(PARTIES, config), libspu.Visibility.VIS_SECRET
    names = [f"input-{index}" for index in range(len(inputs))]
    program, _ = frontend.compile(
        frontend.Kind.JAX, function, inputs, {}, names, [secret] * len(names),
        lambda outputs: [f"output-{index}" for index in range(len(outputs))],
    )  # fmt: skip

    def put(name: str, party: int, share: Any) -> None:
        for index, part in enumerate([share.meta, *share.share_chunks]):
            (folder / f"{name}.{party}.{index:04}").write_bytes(part)

    def get(name: str, party: int) -> Any:
        share = libspu.Share()
        share.meta, *share.share_chunks = [path.read_bytes() for path in sorted(folder.glob(f"{name}.{party}.*"))]
        return share

    for name, array in zip(names, inputs, strict=True) if rank == 0 else ():
        for party, share in enumerate(sharing.make_shares(array, secret)):
            put(name, party, share)
    link.barrier()
    for name in names:
        runtime.set_var(name, get(name, rank))
    link.barrier()
    meter = Meter([os.getpgrp()])
    runtime.run(program)
    figures = meter.read()
    for name in program.output_names:
        put(name, rank, runtime.get_var(name))
    link.barrier()
    outputs = [sharing.reconstruct([get(name, party) for party in range(PARTIES)]) for name in program.output_names]
    report(folder, rank, figures | {"accuracy": accuracy(outputs)})
    link.stop_link()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
