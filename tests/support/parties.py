"""Runs the dealer and Q workers as threads, with queues for links, to test arithmetic without any service."""

import os
import queue
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from warifu.sharing import ring
from warifu.sharing.runtime.dealer import DealerEngine
from warifu.sharing.runtime.worker import WorkerEngine

ZERO_TEST_ROUNDS = 3
"""What a release adds to the rounds of a calculation."""
_PATIENCE_SECONDS = 60


class Run:
    """What happened in one run. The lists have an entry for each worker."""

    def __init__(self, workers, common_seed):
        self.workers = workers
        self.sharing_stream = ring.Stream(common_seed)
        seeds = self.sharing_stream.words((workers + 2, ring.SEED_BYTES // 8))
        *self.seeds, self.workers_seed, self.public_seed = map(bytes, seeds)
        self.sent = [[] for _ in range(workers)]
        self.released = [[] for _ in range(workers)]
        self.saved = [[] for _ in range(workers)]
        self.dealt_bytes = 0
        self.dealt_checksum = 0

    @property
    def rounds(self):
        return len(self.sent[0])

    def opened(self, index=-1):
        """Add up the shares of one release."""
        shares = [releases[index] for releases in self.released]
        return {name: ring.decode(np.sum([share[name] for share in shares], axis=0)) for name in shares[0]}


class _Queues:
    def __init__(self, workers):
        self.between = {(sender, to): queue.SimpleQueue() for sender in range(workers) for to in range(workers)}
        self.corrections = [queue.SimpleQueue() for _ in range(workers)]
        self.to_dealer = queue.SimpleQueue()


class _DealerLink:
    def __init__(self, run, queues):
        self._run = run
        self._queues = queues

    def make_room(self):
        pass

    def send_corrections(self, worker, payload):
        self._run.dealt_bytes += len(payload)
        self._run.dealt_checksum = zlib.crc32(payload, self._run.dealt_checksum)
        self._queues.corrections[worker].put(bytes(payload))

    def decision(self):
        decision = self._queues.to_dealer.get(timeout=_PATIENCE_SECONDS)
        if isinstance(decision, Exception):
            raise decision
        return decision


class _WorkerLink:
    def __init__(self, run, queues, index):
        self._run = run
        self._queues = queues
        self._index = index
        self._peers = [peer for peer in range(run.workers) if peer != index]

    def open(self, total, add):
        payload = bytes(total)
        self._run.sent[self._index].append(payload)
        for peer in self._peers:
            self._queues.between[self._index, peer].put(payload)
        for peer in self._peers:
            add(self._queues.between[peer, self._index].get(timeout=_PATIENCE_SECONDS))

    def hand_over(self, turn, total, add):
        is_sender = self._index in turn.senders
        self._run.sent[self._index].append(bytes(total) if is_sender else b"")
        if is_sender:
            self._queues.between[self._index, turn.recipient].put(bytes(total))
        elif self._index == turn.recipient:
            for sender in turn.senders:
                add(self._queues.between[sender, self._index].get(timeout=_PATIENCE_SECONDS))

    def corrections(self):
        return self._queues.corrections[self._index].get(timeout=_PATIENCE_SECONDS)

    def used(self, size_bytes):
        pass

    def announce(self, bit):
        if self._index == 0:
            self._queues.to_dealer.put(bit)

    def save(self, progress):
        self._run.saved[self._index].append(progress)

    def commit(self):
        pass

    def release(self, step, shares, final):
        self._run.released[self._index].append(shares)


def _split(values, workers, stream):
    drawn = stream.words((workers - 1, *np.shape(values)))
    return [ring.encode(values) - drawn.sum(0), *drawn]


def run_parties(program, arrays, bounds, workers=3, common_seed=None, observers=None, starts=None):
    """Share `arrays`, call program(engine, *shared) at every party, and return the run.

    `common_seed` fixes the shares, and every seed that several parties know. `observers` has one for each worker,
    and `starts` a checkpoint to resume from.
    """
    run = Run(workers, common_seed or os.urandom(ring.SEED_BYTES))
    queues = _Queues(workers)
    shares = [_split(array, workers, run.sharing_stream) for array in arrays]

    def worker(index):
        link = _WorkerLink(run, queues, index)
        observer = observers and observers[index]
        seeds = (run.seeds[index], run.workers_seed, run.public_seed)
        engine = WorkerEngine(index, workers, *seeds, link, starts and starts[index], observer)
        words = [share[index] for share in shares]
        try:
            program(engine, *map(ring.Shared, words, bounds))
        except Exception as error:
            queues.to_dealer.put(error)  # it may be waiting for a decision
            raise

    def dealer():
        start = starts and replace(starts[0], results=None)
        engine = DealerEngine(run.seeds, run.public_seed, _DealerLink(run, queues), start)
        blanks = [ring.blank(np.shape(array)) for array in arrays]
        program(engine, *map(ring.Shared, blanks, bounds))

    with ThreadPoolExecutor(workers + 1) as pool:
        futures = [pool.submit(dealer), *(pool.submit(worker, index) for index in range(workers))]
        for future in futures:
            future.result()
    return run


def compute(function, *arrays, bound=2.0**27, workers=3, public=()):
    """Compute function(*arrays, *public) on shares, and return its opened value and the run."""

    def circuit(*values):
        return {"value": function(*values)}

    def program(engine, *shared):
        engine.release(0, engine.run(circuit, *shared, *public))

    run = run_parties(program, arrays, [bound] * len(arrays), workers)
    return run.opened()["value"], run
