"""A real cluster in which any party, RabbitMQ or Redis can be killed, stopped, cut off or restored."""

import json
import os
import shutil
import signal
import time
from contextlib import ExitStack, closing
from functools import partial

from gateway_offers import offer_small_movers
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
)

from warifu.client import connect, join
from warifu.local.backups import back_up

_PARTIES = ["worker", "coordinator", "gateway"]
FAULTS = [
    *(f"{harm} {victim}" for harm in ("killed", "stopped") for victim in [*_PARTIES, "rabbitmq", "redis"]),
    *(f"{harm} {victim}" for harm in ("cut-off", "silenced") for victim in ("worker", "client")),
    *(f"restored {victim}" for victim in _PARTIES),
    "alarmed rabbitmq",
]
_DEADLINE_SECONDS = 6
_HEARTBEAT_SECONDS = 4
"""Shorter than the default, so that a silent connection does not take most of a run."""


class Chaos:
    """Two workers, three gateways and servers of their own, which run until `stack` closes.

    The admin's `client` submits all jobs, and `owner` is another user.
    """

    def __init__(self, folder, stack):
        self.folder = folder / "cluster"
        node = self._node = stack.enter_context(rabbit_node(folder / "rabbit"))
        url = f"{node.url}?heartbeat={_HEARTBEAT_SECONDS}"
        (redis_port,) = free_ports(1)
        init_cluster(self.folder, url, 2, 3, _DEADLINE_SECONDS, redis=f"redis://127.0.0.1:{redis_port}")
        offer_small_movers(self.folder)

        self._proxies = {}
        for victim, name in (("worker", "worker-2"), ("client", "admin")):
            proxy = self._proxies[victim] = stack.enter_context(closing(Proxy(("127.0.0.1", node.port))))
            edit_settings(self.folder / name, broker=url.replace(str(node.port), str(proxy.port)))

        self._starters = {"rabbitmq": node.run, "redis": partial(private_redis, folder, redis_port)}
        self._starters |= {party.name: partial(serving, party) for party in party_folders(self.folder)}
        self._lifetimes = {name: stack.enter_context(ExitStack()) for name in self._starters}
        self._processes = {}
        for name in self._starters:
            self._start(name)
        self.await_recovery()

        self.client = stack.enter_context(connect(self.folder / "admin"))
        join(self.folder / "ann", self.client.users.invite("ann", "owner"))
        self.owner = stack.enter_context(connect(self.folder / "ann"))

    def await_recovery(self):
        """Wait until every party answers."""
        wait_for_cluster(self.folder / "admin")

    def attempts(self):
        """Return the coordinator's log line for each attempt that it has begun, of any job."""
        lines = (self.folder / "coordinator.log").read_text().splitlines()
        return [entry for entry in map(json.loads, lines) if "keys" in entry]

    def strike(self, fault, chance):
        """Bring about one of the `FAULTS`, and end it again. What it leaves behind is for the cluster to mend."""
        harm, victim = fault.split()
        names = {"worker": f"worker-{chance.randint(1, 2)}", "gateway": self.client.connection.rpc.gateway}
        name = names.get(victim, victim)
        pause = chance.uniform(0, 2 * _DEADLINE_SECONDS)
        match harm:
            case "killed":
                self._kill(name)
                time.sleep(chance.uniform(0, 1))
                self._start(name)
            case "stopped":
                os.killpg(self._processes[name].pid, signal.SIGSTOP)
                time.sleep(pause)
                os.killpg(self._processes[name].pid, signal.SIGCONT)
            case "cut-off":
                self._proxies[victim].cut()
            case "silenced":
                self._proxies[victim].silence()
            case "restored":
                self._restore(name, age_seconds=pause / 3)
            case "alarmed":
                self._node.control("set_vm_memory_high_watermark", "0.00001")
                time.sleep(pause)
                self._node.control("set_vm_memory_high_watermark", "0.6")

    def _start(self, name):
        self._processes[name] = self._lifetimes[name].enter_context(self._starters[name]())

    def _kill(self, name):
        os.killpg(self._processes[name].pid, signal.SIGKILL)
        self._lifetimes[name].close()

    def _restore(self, name, age_seconds):
        """Back a party up, let it work on for a while, and then serve the backup in its place."""
        backup = self.folder.with_name("backup")
        back_up(self.folder / name, backup)
        time.sleep(age_seconds)
        self._kill(name)
        shutil.rmtree(self.folder / name)
        backup.rename(self.folder / name)
        self._start(name)
