"""Times rounds of 1 kB through RabbitMQ, with no sealing and no arithmetic. No job's rounds can be quicker."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from threading import Barrier

from warifu.brokers.bus import ALL_WORKERS
from warifu.brokers.rabbit import RabbitBus
from warifu.local.serving import tune_process

_MESSAGE_BYTES = 1000


def seconds_a_round(url: str, workers: int, rounds: int) -> float:
    """Return the mean time of a round in which each of several processes sends a message to all the others."""
    names = [f"worker-{number}" for number in range(workers)]
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(workers) as pool:
        all_connected = manager.Barrier(workers)
        runs = [pool.submit(_take_part, url, name, names, rounds, all_connected) for name in names]
        return max(run.result() for run in runs)


def _take_part(url: str, name: str, names: list[str], rounds: int, all_connected: Barrier) -> float:
    tune_process()
    others = [other for other in names if other != name]
    with closing(RabbitBus(url, "bare").line("rounds", name, others)) as line:
        all_connected.wait(60)
        started = time.perf_counter()
        for _ in range(rounds):
            line.send(ALL_WORKERS, bytes(_MESSAGE_BYTES))
            for _ in others:
                line.receive(10)
        return (time.perf_counter() - started) / rounds
