"""Times rounds of 1 kB through RabbitMQ, with no sealing and no arithmetic. No job's rounds can be quicker."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from threading import Barrier

from warifu.brokers.bus import ALL_WORKERS
from warifu.brokers.rabbit import RabbitBus
from warifu.local.serving import tune_process


def _take_part(url: str, name: str, others: list[str], rounds: int, ready: Barrier) -> float:
    tune_process()
    with closing(RabbitBus(url, "bare").line("rounds", name, others)) as line:
        ready.wait(60)
        started = time.perf_counter()
        for _ in range(rounds):
            line.send(ALL_WORKERS, bytes(1000))
            for _ in others:
                line.receive(10)
        return (time.perf_counter() - started) / rounds


def seconds_a_round(url: str, workers: int, rounds: int) -> float:
    names = [f"worker-{number}" for number in range(workers)]
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(workers) as pool:
        ready = manager.Barrier(workers)
        runs = [pool.submit(_take_part, url, me, [n for n in names if n != me], rounds, ready) for me in names]
        return max(run.result() for run in runs)
