"""Real RabbitMQ and Redis servers, and real clusters of processes, for the tests and the benchmarks."""

import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from warifu.client import WarifuError, connect

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
WARIFU = [sys.executable, "-P", "-m", "warifu.cli"]


class NoServersError(Exception):
    pass


@dataclass(frozen=True)
class Servers:
    rabbit_url: str
    redis_url: str


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def wait_until(ready, seconds=30, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := ready()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
    return result


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextmanager
def process(command, log, **options):
    with log.open("ab") as output:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        if CORES:  # a test's own process may be held to one
            os.sched_setaffinity(child.pid, CORES)
        yield child
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                child.wait(20)
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _rabbit_script():
    # Debian's wrapper on the PATH insists on running as the rabbitmq user.
    debian = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
    return os.environ.get("RABBITMQ_SERVER") or (str(debian) if debian.exists() else shutil.which("rabbitmq-server"))


@contextmanager
def rabbit_node(folder, configuration=""):
    """Yields its port, and a function that gives the context of one run. It keeps its data between runs."""
    folder.mkdir(parents=True, exist_ok=True)
    amqp, distribution, epmd = free_ports(3)
    (folder / "plugins").write_text("[].\n")
    (folder / "env.conf").touch()
    # The limit is that of RabbitMQ 4, so that an older server holds us to it too.
    (folder / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = 127.0.0.1:{amqp}\nmax_message_size = {16 << 20}\n{configuration}"
    )
    script = _rabbit_script()
    environment = os.environ | {
        "PATH": f"{Path(script).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(epmd),
        "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_NODENAME": f"warifu{amqp}@localhost",
        "RABBITMQ_DIST_PORT": str(distribution),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "env.conf"),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "logs"),
    }
    options = {"env": environment, "cwd": folder}

    @contextmanager
    def run():
        with process([script], folder / "server.log", **options) as server:
            wait_until(lambda: listens(amqp), 90, f"RabbitMQ; see {folder}")
            yield server

    def control(*arguments):
        command = [Path(script).with_name("rabbitmqctl"), *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout

    with process(["epmd", "-port", str(epmd)], folder / "epmd.log", **options):
        wait_until(lambda: listens(epmd), what="epmd")
        yield SimpleNamespace(port=amqp, url=f"amqp://guest:guest@127.0.0.1:{amqp}/%2F", run=run, control=control)


@contextmanager
def private_rabbit(folder):
    with rabbit_node(folder) as node, node.run():
        yield node.url


class Proxy:
    """A TCP relay on loopback, whose connections can be slow or be cut."""

    def __init__(self, address, delay_seconds=0):
        self._delay_seconds = delay_seconds
        self._listener, self._address, self._open = socket.create_server(("127.0.0.1", 0)), address, set()
        self.port, self.drops_replies = self._listener.getsockname()[1], False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while self._listener.fileno() >= 0:
            with suppress(OSError), ExitStack() as stack:
                near = stack.enter_context(self._listener.accept()[0])
                far = socket.create_connection(self._address)
                stack.pop_all()
                for source, target in ((near, far), (far, near)):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pipe, args=(source, target, source is far), daemon=True).start()

    def _pipe(self, source, target, replies):
        self._open.add(source)
        under_way = queue.SimpleQueue()
        threading.Thread(target=self._deliver, args=(under_way, target), daemon=True).start()
        with suppress(OSError):
            while (data := source.recv(1 << 18)) and not (replies and self.drops_replies):
                under_way.put((time.monotonic() + self._delay_seconds, data))
        under_way.put(None)
        self._open.discard(source)
        source.close()

    def _deliver(self, under_way, target):
        with suppress(OSError):
            for due, data in iter(under_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def cut(self):
        for each in list(self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.close()
        self.cut()


def edit_settings(folder, **changes):
    path = folder / "settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def has_own_servers():
    return bool(_rabbit_script() and shutil.which("redis-server"))


@contextmanager
def private_redis(folder, port, *options):
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--save", ""]
    with process(
        [*command, *(options or ("--appendonly", "yes", "--appendfsync", "always"))], folder / "redis.log"
    ) as server:
        wait_until(lambda: listens(port), what="Redis")
        yield server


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
    if _docker_answers():
        return _containers()
    if has_own_servers():
        return _private_servers(folder)
    raise NoServersError("Start Docker, or install the servers: apt-get install rabbitmq-server redis-server")


def all_answer(profile):
    with suppress(WarifuError), connect(profile) as client:
        return all(party.answers for party in client.status())
    return False


def init_cluster(folder, broker, workers=3, gateways=3, deadline_seconds=None, redis=None):
    sizes = ["--workers", str(workers), "--gateways", str(gateways), *(["--redis", redis] if redis else [])]
    subprocess.run([*WARIFU, "init", folder, "--broker", broker, *sizes], check=True, capture_output=True)
    for party in folder.iterdir() if deadline_seconds else ():
        if party.is_dir() and party.name != "admin":
            edit_settings(party, deadline_seconds=deadline_seconds)


@contextmanager
def running_cluster(folder, broker, workers=3, **options):
    """`init` and `up`. Yields the admin's profile."""
    init_cluster(folder, broker, workers, **options)
    with process([*WARIFU, "up", folder], folder / "up.log"):
        wait_until(lambda: all_answer(folder / "admin"), 90, f"the cluster; see {folder / 'up.log'}")
        yield folder / "admin"


def serving(folder):
    return process([*WARIFU, "serve", folder], folder.with_suffix(".log"))


@contextmanager
def serving_all(folder):
    """Yields each party's process."""
    with ExitStack() as stack:
        parties = [path for path in sorted(folder.iterdir()) if path.is_dir() and path.name != "admin"]
        running = {path.name: stack.enter_context(serving(path)) for path in parties}
        wait_until(lambda: all_answer(folder / "admin"), 90, f"the cluster; see {folder}")
        yield running
