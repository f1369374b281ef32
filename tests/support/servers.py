"""Real RabbitMQ and Redis servers, and real clusters of processes, for the tests and the benchmarks.

The upgrade tests also import this file under an earlier release, so it uses only warifu's released names.
"""

import json
import math
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from warifu.client import WarifuError, connect

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
WARIFU = [sys.executable, "-P", "-m", "warifu.cli"]
START_SECONDS = 120
"""How long a server or a cluster may take to start on a busy machine."""

_STOP_SECONDS = 20
_MAX_MESSAGE_BYTES = 16 << 20
"""The limit of RabbitMQ 4, so that an older server holds us to it too."""
_DURABLE_REDIS = ("--appendonly", "yes", "--appendfsync", "always")
_READ_BYTES = 1 << 18
_TURN_BYTES = 1 << 15
"""How much one connection may put on a limited wire before another has its turn."""
_BACKLOG_SECONDS = 0.005
"""How far ahead a connection may book a wire. Without any lead, the wire would idle whenever a thread woke late."""


class NoServersError(Exception):
    """This machine has neither Docker nor the servers' programs."""


@dataclass(frozen=True)
class Servers:
    """The addresses of a running RabbitMQ and a running Redis."""

    rabbit_url: str
    redis_url: str


def free_ports(count):
    """Return different loopback ports on which nothing listens."""
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def wait_until(ready, seconds=30, what="the condition"):
    """Call `ready` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := ready()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
    return result


def listens(port):
    """Return whether a loopback port accepts connections."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextmanager
def process(command, log, **options):
    """Run a command in a process group of its own, with its output in `log`, and end that group afterwards."""
    with log.open("ab") as output:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        if CORES:  # a test's own process may be held to one core, which the child would inherit
            os.sched_setaffinity(child.pid, CORES)
        yield child
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_STOP_SECONDS)
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _rabbit_script():
    """Return the path of rabbitmq-server, or None."""
    if named := os.environ.get("RABBITMQ_SERVER"):
        return named
    # Debian's wrapper on the PATH insists on running as the rabbitmq user.
    debian = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
    return str(debian) if debian.exists() else shutil.which("rabbitmq-server")


class RabbitNode:
    """A private RabbitMQ on loopback, which keeps its data in a folder between runs."""

    def __init__(self, folder, configuration, beside=None):
        """A node `beside` another has its port mapper and its secret, and so can join it."""
        self.port, distribution_port, self.epmd_port = free_ports(3)
        self.epmd_port = beside.epmd_port if beside else self.epmd_port
        self.name = f"warifu{self.port}@localhost"
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/%2F"
        self._folder = folder
        self._script = Path(_rabbit_script())
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "plugins").write_text("[].\n")
        (folder / "env.conf").touch()
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\nmax_message_size = {_MAX_MESSAGE_BYTES}\n{configuration}"
        )
        self.environment = os.environ | {
            "PATH": f"{self._script.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": beside.environment["HOME"] if beside else str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self.epmd_port),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(distribution_port),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "env.conf"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "logs"),
        }

    @contextmanager
    def run(self):
        """Run the server, and yield its process once it listens."""
        with process([self._script], self._folder / "server.log", env=self.environment, cwd=self._folder) as server:
            wait_until(lambda: listens(self.port), START_SECONDS, f"RabbitMQ; see {self._folder}")
            yield server

    def control(self, *arguments):
        """Run rabbitmqctl on this node, and return what it printed."""
        command = [self._script.with_name("rabbitmqctl"), *arguments]
        done = subprocess.run(
            command, check=True, capture_output=True, text=True, env=self.environment, cwd=self._folder
        )
        return done.stdout


@contextmanager
def rabbit_node(folder, configuration=""):
    """Yield a `RabbitNode` that is ready to run, with a private Erlang port mapper."""
    node = RabbitNode(folder, configuration)
    with process(["epmd", "-port", str(node.epmd_port)], folder / "epmd.log", env=node.environment, cwd=folder):
        wait_until(lambda: listens(node.epmd_port), what="epmd")
        yield node


@contextmanager
def private_rabbit(folder):
    """Run a RabbitMQ, and yield its address."""
    with rabbit_node(folder) as node, node.run():
        yield node.url


@contextmanager
def private_redis(folder, port, *options):
    """Run a Redis, and yield its process. Without options it writes every change to disk at once."""
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--save", ""]
    command += options or _DURABLE_REDIS
    with process(command, folder / "redis.log") as server:
        wait_until(lambda: listens(port), what="Redis")
        yield server


class Wire:
    """One direction of a link with a limited rate. Connections that use it take turns."""

    def __init__(self, megabits_a_second):
        self._seconds_a_byte = 8 / (megabits_a_second * 1e6)
        self._lock = threading.Lock()
        self._free_at = 0.0

    def book(self, size, now):
        """Queue some bytes behind all that were booked before, and return when the last of them has left."""
        with self._lock:
            self._free_at = max(now, self._free_at) + size * self._seconds_a_byte
            return self._free_at


class Proxy:
    """A TCP relay on loopback, whose connections can be slow, be cut or go silent.

    The delay and the rate hold each way. All connections share the rate, as those of one site do.
    """

    def __init__(self, address, delay_seconds=0, megabits_a_second=math.inf):
        self._address = address
        self._delay_seconds = delay_seconds
        self._requests, self._replies = Wire(megabits_a_second), Wire(megabits_a_second)
        self._read_bytes = _READ_BYTES if megabits_a_second == math.inf else _TURN_BYTES
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open_sockets = set()
        self._silent_sockets = set()
        self.port = self._listener.getsockname()[1]
        self.drops_replies = False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Break every open connection. New ones are still accepted."""
        for open_socket in list(self._open_sockets):
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def silence(self):
        """Drop all that the open connections carry, their closing too, as a lost link does. New ones work."""
        self._silent_sockets |= self._open_sockets

    def close(self):
        self._silent_sockets = set()
        self._listener.close()
        self.cut()

    def _connect(self):
        return socket.create_connection(self._address)

    def _accept(self):
        while self._listener.fileno() >= 0:
            with suppress(OSError), ExitStack() as stack:
                client = stack.enter_context(self._listener.accept()[0])
                server = self._connect()
                stack.pop_all()
                for source, target in ((client, server), (server, client)):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=(source, target, source is server), daemon=True).start()

    def _relay(self, source, target, carries_replies):
        """Read one direction of a connection. Another thread delivers, so that delays do not add up."""
        self._open_sockets.add(source)
        under_way = queue.SimpleQueue()
        threading.Thread(target=self._deliver, args=(under_way, target), daemon=True).start()
        wire = self._replies if carries_replies else self._requests
        with suppress(OSError):
            while data := source.recv(self._read_bytes):
                if carries_replies and self.drops_replies:
                    break
                if source in self._silent_sockets:
                    continue
                now = time.monotonic()
                left_at = wire.book(len(data), now)
                under_way.put((left_at + self._delay_seconds, data))
                if left_at - now > _BACKLOG_SECONDS:
                    time.sleep(left_at - now - _BACKLOG_SECONDS)
        under_way.put(None)
        self._open_sockets.discard(source)
        source.close()

    def _deliver(self, under_way, target):
        with suppress(OSError):
            for due, data in iter(under_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)
        if target not in self._silent_sockets:
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)


class Balancer(Proxy):
    """A relay that hands each connection to the next of some ports that takes it."""

    def __init__(self, ports):
        self._ports = deque(ports)
        super().__init__(None)

    def _connect(self):
        for _ in range(len(self._ports)):
            self._ports.rotate()
            with suppress(OSError):
                return socket.create_connection(("127.0.0.1", self._ports[0]))
        raise ConnectionRefusedError


def has_own_servers():
    """Return whether rabbitmq-server and redis-server are installed."""
    return bool(_rabbit_script() and shutil.which("redis-server"))


@contextmanager
def _private_servers(folder):
    (port,) = free_ports(1)
    with private_rabbit(folder / "rabbit") as rabbit_url, private_redis(folder, port):
        yield Servers(rabbit_url, f"redis://127.0.0.1:{port}")


@contextmanager
def _containers():
    from testcontainers.community.rabbitmq import RabbitMqContainer
    from testcontainers.community.redis import RedisContainer

    with RabbitMqContainer("rabbitmq:4") as rabbit, RedisContainer("redis:7") as redis:
        yield Servers(
            f"amqp://guest:guest@{rabbit.get_container_host_ip()}:{rabbit.get_exposed_port(5672)}/%2F",
            f"redis://{redis.get_container_host_ip()}:{redis.get_exposed_port(6379)}",
        )


def _docker_answers():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except docker.errors.DockerException:
        return False


def real_servers(folder):
    """Return a context that runs RabbitMQ and Redis: in containers if Docker answers, and else as processes."""
    if _docker_answers():
        return _containers()
    if has_own_servers():
        return _private_servers(folder)
    raise NoServersError("Start Docker, or install the servers: apt-get install rabbitmq-server redis-server")


def edit_settings(folder, **changes):
    """Change the settings.json of a party or a profile."""
    path = folder / "settings.json"
    settings = json.loads(path.read_text())
    path.write_text(json.dumps(settings | changes))


def party_folders(cluster):
    """Return the folders of a cluster's coordinator, gateways and workers."""
    paths = [*cluster.glob("coordinator"), *cluster.glob("gateway-*"), *cluster.glob("worker-*")]
    return sorted(path for path in paths if path.is_dir())


def all_answer(profile):
    """Return whether every party of a profile's cluster answers."""
    with suppress(WarifuError), connect(profile) as client:
        return all(party.answers for party in client.status())
    return False


def wait_for_cluster(profile):
    """Wait until every party of a profile's cluster answers."""
    wait_until(lambda: all_answer(profile), START_SECONDS, f"the cluster; see the logs in {profile.parent}")


def init_cluster(folder, broker, workers=3, gateways=3, deadline_seconds=None, redis=None):
    """Write a cluster with `warifu init`. A deadline is set for the parties, but not for the admin."""
    command = [*WARIFU, "init", folder, "--broker", broker, "--workers", str(workers), "--gateways", str(gateways)]
    if redis:
        command += ["--redis", redis]
    subprocess.run(command, check=True, capture_output=True)
    if deadline_seconds:
        for party in party_folders(folder):
            edit_settings(party, deadline_seconds=deadline_seconds)


@contextmanager
def running_cluster(folder, broker, workers=3, **options):
    """Write a cluster, run it with `warifu up`, and yield the admin's profile."""
    init_cluster(folder, broker, workers, **options)
    log = folder / "up.log"
    with process([*WARIFU, "up", folder], log) as up:
        wait_until(
            lambda: up.poll() is not None or all_answer(folder / "admin"), START_SECONDS, f"the cluster; see {log}"
        )
        assert up.poll() is None, log.read_text()
        yield folder / "admin"


def serving(folder):
    """Return a context that serves one party, with its log beside its folder."""
    return process([*WARIFU, "serve", folder], folder.with_suffix(".log"))


@contextmanager
def serving_all(folder):
    """Serve every party of a cluster, and yield their processes by name."""
    with ExitStack() as stack:
        running = {party.name: stack.enter_context(serving(party)) for party in party_folders(folder)}
        wait_for_cluster(folder / "admin")
        yield running
        for party in running.values():  # so that they stop side by side
            party.terminate()
