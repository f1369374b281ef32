"""A real cluster in which any party, RabbitMQ or Redis can be killed in the middle of an upload or a job."""

import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from samples import dataset
from servers import (
    Proxy,
    all_answer,
    edit_settings,
    free_ports,
    init_cluster,
    private_redis,
    rabbit_node,
    serving,
    wait_until,
)
from trainers import Mover

from warifu.client import connect
from warifu.csp_gateway.offers import Offer, Offers
from warifu.party.folders import read_folder

VICTIMS = ["worker", "coordinator", "gateway", "rabbitmq", "redis", "connection"]
ACTIVITIES = ["upload", "secure job", "federated job"]
IRIS, SETTINGS, MERGES = dataset("iris"), {"steps": 300, "hidden": 4}, 30
_CHECKPOINTED_BY = 210


class Chaos:
    def __init__(self, folder, stack):
        self.folder, self._stack, self._running = folder / "cluster", stack, {}
        node, (redis_port,) = stack.enter_context(rabbit_node(folder / "rabbit")), free_ports(1)
        self._proxy = stack.enter_context(closing(Proxy(("127.0.0.1", node.port))))
        init_cluster(self.folder, node.url, 2, 3, deadline_seconds=6, redis=f"redis://127.0.0.1:{redis_port}")
        edit_settings(self.folder / "worker-2", broker=node.url.replace(str(node.port), str(self._proxy.port)))
        for number in (1, 2, 3):
            offer = Offer(client=f"trainers:small{number}", directory=str(Path(__file__).parent))
            Offers(read_folder(self.folder / f"gateway-{number}")).put("task", offer)
        self._starters = {"rabbitmq": node.run, "redis": partial(private_redis, folder, redis_port)}
        self._starters |= {path.name: partial(serving, path) for path in self.folder.iterdir() if path.name != "admin"}
        stack.callback(lambda: [each.close() for each, _ in reversed(self._running.values())])
        for name in self._starters:
            self._start(name)
        wait_until(lambda: all_answer(self.folder / "admin"), 90)
        self.client, self._pool = (
            stack.enter_context(connect(self.folder / "admin")),
            stack.enter_context(ThreadPoolExecutor(1)),
        )
        self._unbroken = self.client.train(IRIS, "target", protocol="plain", **SETTINGS).result()

    def _start(self, name):
        stack = ExitStack()
        self._running[name] = stack, stack.enter_context(self._starters[name]())

    def _strike(self, victim, chance):
        if victim == "connection":
            return self._proxy.cut()
        name = {"worker": f"worker-{chance.randint(1, 2)}", "gateway": self.client.connection.rpc.gateway}.get(
            victim, victim
        )
        stack, server = self._running[name]
        os.killpg(server.pid, signal.SIGKILL)
        stack.close()
        time.sleep(chance.uniform(0, 1))
        self._start(name)

    def survive(self, victim, activity, seed):
        """Fails an assertion unless the work ends as it would have unbroken."""
        chance = random.Random(seed)
        getattr(self, "_" + activity.replace(" ", "_"))(partial(self._strike, victim, chance), chance, victim)
        wait_until(lambda: all_answer(self.folder / "admin"), 90)

    def _upload(self, strike, chance, victim):
        # Only a secret table involves the workers.
        secret, file, strikes = victim in ("worker", "connection") or chance.random() < 0.5, self.folder / "up.csv", []
        rows = IRIS.sample(6000, replace=True, random_state=chance.randrange(1000))
        rows.assign(note=[chance.randbytes(1300).hex() for _ in range(len(rows))]).to_csv(file, index=False)
        at, path = chance.randint(1, 2), f"admin/{os.urandom(8).hex()}"

        def on_transfer(done, _):
            if done == at:
                strikes.append(self._pool.submit(strike))

        self.client.data.add(file, path, secret=secret, on_transfer=on_transfer)
        strikes[0].result()
        self.client.data.get(path, out := self.folder / "down.csv")
        assert out.read_bytes() == file.read_bytes()
        assert [event.action for event in self.client.log(50) if event.subject == path] == ["add", "get"]
        self.client.data.delete(path)

    def _secure_job(self, strike, chance, victim):
        job, at = self.client.train(IRIS, "target", **SETTINGS), chance.choice([0, 60, _CHECKPOINTED_BY])
        wait_until(lambda: job.status().step >= at, 90)
        strike()
        model = job.result(180)
        assert abs(model.metrics["train_accuracy"] - self._unbroken.metrics["train_accuracy"]) <= 0.01
        assert np.abs(model.parameters - self._unbroken.parameters).max() < 0.05
        # Every mask comes from the keys of its attempt.
        lines = [json.loads(line) for line in (self.folder / "coordinator.log").read_text().splitlines()]
        keys = [line["keys"] for line in lines if "keys" in line]
        assert len(set(keys)) == len(keys)
        self.resumed = any(line.get("resumed_at") for line in lines if line.get("job") == job.id)

    def _federated_job(self, strike, chance, victim):
        job, at = self.client.federate("task", merges=MERGES), chance.randint(0, MERGES // 2)
        seen = wait_until(lambda: (step := job.status().step) >= at and [step], 90)[0]
        strike()
        assert job.status().step >= seen
        arrays = job.result(180).arrays
        assert arrays["count"] == 2**60 + 1000 * MERGES
        mean = np.average([Mover(number).move() for number in (1, 2, 3)], axis=0, weights=(1, 2, 3))
        assert np.abs(arrays["weights"] - MERGES * mean).max() < 1e-4


@contextmanager
def chaos(folder):
    with ExitStack() as stack:
        yield Chaos(folder, stack)
