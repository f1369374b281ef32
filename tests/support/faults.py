"""A real cluster in which any party, RabbitMQ or Redis can be killed in the middle of an upload or a job."""

import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import numpy as np
from gateway_offers import offer_small_movers
from samples import dataset
from servers import (
    Proxy,
    edit_settings,
    free_ports,
    init_cluster,
    party_folders,
    private_redis,
    rabbit_node,
    serving,
    wait_for_cluster,
    wait_until,
)
from trainers import Mover

from warifu.client import connect

VICTIMS = ["worker", "coordinator", "gateway", "rabbitmq", "redis", "connection"]
ACTIVITIES = ["upload", "secure job", "federated job"]

IRIS = dataset("iris")
SETTINGS = {"steps": 400, "hidden": 4, "activation": "sigmoid"}
MERGES = 30
CHECKPOINTED_BY = 210
"""A step of the secure job by which every worker has saved a checkpoint."""


class Chaos:
    """Two workers, three gateways and servers of their own, which run until `stack` closes."""

    def __init__(self, folder, stack):
        self.folder = folder / "cluster"
        node = stack.enter_context(rabbit_node(folder / "rabbit"))
        (redis_port,) = free_ports(1)
        init_cluster(self.folder, node.url, 2, 3, deadline_seconds=6, redis=f"redis://127.0.0.1:{redis_port}")
        offer_small_movers(self.folder)

        # Worker 2 reaches the broker through a proxy, so that its connections can be cut.
        self._proxy = stack.enter_context(closing(Proxy(("127.0.0.1", node.port))))
        edit_settings(self.folder / "worker-2", broker=node.url.replace(str(node.port), str(self._proxy.port)))

        self._starters = {"rabbitmq": node.run, "redis": partial(private_redis, folder, redis_port)}
        self._starters |= {party.name: partial(serving, party) for party in party_folders(self.folder)}
        self._lifetimes = {name: stack.enter_context(ExitStack()) for name in self._starters}
        self._processes = {}
        for name in self._starters:
            self._start(name)
        wait_for_cluster(self.folder / "admin")

        self.client = stack.enter_context(connect(self.folder / "admin"))
        self._background = stack.enter_context(ThreadPoolExecutor(1))
        self._unbroken_model = self.client.train(IRIS, "target", protocol="plain", **SETTINGS).result()

    def survive(self, victim, activity, seed):
        """Strike a victim at a random moment of an activity, and assert that the work ends as it would unbroken."""
        activities = {"upload": self.upload, "secure job": self.secure_job, "federated job": self.federated_job}
        activities[activity](victim, random.Random(seed))

    def upload(self, victim, chance):
        """Assert that a file or a secret table arrives whole, and once, although a victim is struck on the way."""
        # Only a secret table involves the workers.
        secret = victim in ("worker", "connection") or chance.random() < 0.5
        sent = self.folder / "up.csv"
        rows = IRIS.sample(6000, replace=True, random_state=chance.randrange(1000))
        rows.assign(note=[chance.randbytes(1300).hex() for _ in range(len(rows))]).to_csv(sent, index=False)
        strike_at_piece = chance.randint(1, 2)
        path = f"admin/{os.urandom(8).hex()}"
        strikes = []

        def on_transfer(done, _total):
            if done == strike_at_piece:
                strikes.append(self._background.submit(self._strike, victim, chance))

        self.client.data.add(sent, path, secret=secret, readable=not secret, on_transfer=on_transfer)
        strikes[0].result()
        received = self.folder / "down.csv"
        self.client.data.get(path, received)
        assert received.read_bytes() == sent.read_bytes()
        assert [event.action for event in self.client.log(50) if event.subject == path] == ["add", "get"]
        self.client.data.delete(path)
        wait_for_cluster(self.folder / "admin")

    def secure_job(self, victim, chance, step=None):
        """Assert that a job struck at a step gives the unbroken model, with fresh masks and from its checkpoint.

        Return whether the job was interrupted, which a lost gateway or Redis does not do.
        """
        if step is None:
            step = chance.choice([0, 60, CHECKPOINTED_BY])
        job = self.client.train(IRIS, "target", **SETTINGS)
        wait_until(lambda: job.status().step >= step, 90)
        attempts_before = len(self._attempts())
        self._strike(victim, chance)

        model = job.result(180)
        assert abs(model.metrics["train_accuracy"] - self._unbroken_model.metrics["train_accuracy"]) <= 0.01
        assert np.abs(model.parameters - self._unbroken_model.parameters).max() < 0.05

        # Every mask comes from the keys of its attempt.
        attempts = self._attempts()
        assert len({attempt["keys"] for attempt in attempts}) == len(attempts)
        later_attempts = attempts[attempts_before:]
        if step >= CHECKPOINTED_BY:
            assert all(attempt.get("resumed_at") for attempt in later_attempts), "the job started again from zero"
        wait_for_cluster(self.folder / "admin")
        return bool(later_attempts)

    def federated_job(self, victim, chance):
        """Assert that a federated job never goes back, and merges each version once, although a victim is struck."""
        job = self.client.federate("task", merges=MERGES, exact=True)
        strike_at_version = chance.randint(0, MERGES // 2)
        wait_until(lambda: job.status().step >= strike_at_version, 90)
        version_seen = job.status().step
        self._strike(victim, chance)
        assert job.status().step >= version_seen

        arrays = job.result(180).arrays
        assert arrays["count"] == 2**60 + 1000 * MERGES
        mean_move = np.average([Mover(number).move() for number in (1, 2, 3)], axis=0, weights=(1, 2, 3))
        averaged_versions = np.arange(MERGES - MERGES // 5, MERGES) + 1
        assert np.abs(arrays["weights"] - averaged_versions.mean() * mean_move).max() < 1e-4
        wait_for_cluster(self.folder / "admin")

    def _start(self, name):
        self._processes[name] = self._lifetimes[name].enter_context(self._starters[name]())

    def _strike(self, victim, chance):
        """Cut worker 2's connections, or kill a process and start it again within a second."""
        if victim == "connection":
            self._proxy.cut()
            return
        name = victim
        if victim == "worker":
            name = f"worker-{chance.randint(1, 2)}"
        elif victim == "gateway":
            name = self.client.connection.rpc.gateway
        os.killpg(self._processes[name].pid, signal.SIGKILL)
        self._lifetimes[name].close()
        time.sleep(chance.uniform(0, 1))
        self._start(name)

    def _attempts(self):
        """Return the coordinator's log line for each attempt that it has begun, of any job."""
        lines = (self.folder / "coordinator.log").read_text().splitlines()
        return [entry for entry in map(json.loads, lines) if "keys" in entry]


@contextmanager
def chaos(folder):
    """Run a `Chaos` in a folder."""
    with ExitStack() as stack:
        yield Chaos(folder, stack)
