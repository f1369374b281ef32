"""Runs the dealer and Q workers as threads, with queues for links."""

import os
import queue
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from warifu.sharing import ring
from warifu.sharing.runtime.engines import DealerEngine, WorkerEngine


@dataclass
class Run:
    """What happened in one run."""

    workers: int
    seeds: list
    sent: list = field(default_factory=list)
    released: list = field(default_factory=list)
    dealt_bytes: int = 0

    @property
    def rounds(self):
        return len(self.sent[0])

    def opened(self, index=-1):
        shares = [each[index] for each in self.released]
        return {name: ring.decode(np.sum([share[name] for share in shares], axis=0)) for name in shares[0]}


class _Links:
    def __init__(self, run):
        self.run = run
        self.pairs = {(a, b): queue.SimpleQueue() for a in range(run.workers) for b in range(run.workers)}
        self.to_last, self.to_dealer = queue.SimpleQueue(), queue.SimpleQueue()

    def send_corrections(self, payload):
        self.run.dealt_bytes += len(payload)
        self.to_last.put(bytes(payload))

    def decision(self):
        decision = self.to_dealer.get(timeout=60)
        if isinstance(decision, Exception):
            raise decision
        return decision


class _WorkerLink:
    def __init__(self, links, index):
        self.links, self.index = links, index
        self.peers = [peer for peer in range(links.run.workers) if peer != index]

    def open(self, total, add):
        self.links.run.sent[self.index].append(payload := bytes(total))
        for peer in self.peers:
            self.links.pairs[self.index, peer].put(payload)
        for peer in self.peers:
            add(self.links.pairs[peer, self.index].get(timeout=60))

    def corrections(self):
        return self.links.to_last.get(timeout=60)

    def announce(self, bit):
        if self.index == 0:
            self.links.to_dealer.put(bit)

    def release(self, step, shares, final):
        self.links.run.released[self.index].append(shares)


def run_parties(program, arrays, bounds, workers=3):
    """Share `arrays`, and call program(engine, *shared) at every party."""
    run = Run(workers, [os.urandom(32) for _ in range(workers)])
    run.sent, run.released = [[] for _ in range(workers)], [[] for _ in range(workers)]
    links, workers_seed = _Links(run), os.urandom(32)
    shares = [ring.split(np.asarray(array, float), workers) for array in arrays]

    def worker(index):
        engine = WorkerEngine(index, workers, run.seeds[index], workers_seed, _WorkerLink(links, index))
        words = [ring.expand(share[index], np.shape(array)) for share, array in zip(shares, arrays, strict=True)]
        try:
            program(engine, *map(ring.Shared, words, bounds))
        except Exception as error:
            links.to_dealer.put(error)
            raise

    def dealer():
        blanks = [ring.blank(np.shape(array)) for array in arrays]
        program(DealerEngine(run.seeds, links), *map(ring.Shared, blanks, bounds))

    with ThreadPoolExecutor(workers + 1) as pool:
        for future in [pool.submit(dealer), *(pool.submit(worker, index) for index in range(workers))]:
            future.result()
    return run


ZERO_TEST_ROUNDS = 3


def compute(function, *arrays, bound=2.0**27, workers=3, public=()):
    """function(*arrays, *public) on shares. Returns its opened value and the run."""

    def circuit(*values):
        return {"value": function(*values)}

    def program(engine, *shared):
        engine.release(0, engine.run(circuit, *shared, *public))

    run = run_parties(program, arrays, [bound] * len(arrays), workers)
    return run.opened()["value"], run
