"""Many users through three gateways over real RabbitMQ, while one gateway is killed; or one large file.

python benchmarks/gateways.py users [--users 100] [--seconds 30]
python benchmarks/gateways.py file [--megabytes 1000]
"""

import argparse
import filecmp
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
from servers import WARIFU, init_cluster, real_servers, serving_all

from warifu.client import Client, connect, join

Servers = dict[str, subprocess.Popen[bytes]]


def work(client: Client, name: str, until: float) -> tuple[list[float], list[str]]:
    """One request after another, of which every fourth changes something. Returns the latencies and the changes."""
    latencies, spaces = [], []
    for turn in itertools.count():
        if (started := time.monotonic()) > until:
            break
        if turn % 4:
            (client.data.list, client.inbox.list, client.jobs)[turn % 4 - 1]()
        else:
            client.spaces.create(f"{name}-{turn}")  # done twice, it would be refused
            spaces.append(f"{name}-{turn}")
        latencies.append(time.monotonic() - started)
    return latencies, spaces


def many_users(folder: Path, servers: Servers, users: int, seconds: float) -> None:
    with ExitStack() as stack, ThreadPoolExecutor(users) as pool:
        admin, clients = stack.enter_context(connect(folder / "admin")), {}
        for name in (f"person{number}" for number in range(users)):
            join(folder / name, admin.users.invite(name, "researcher"))
            clients[name] = stack.enter_context(connect(folder / name))
            clients[name].inbox.list()
        spread = Counter(client.connection.rpc.gateway for client in clients.values())
        started = time.monotonic()
        running = [pool.submit(work, client, name, started + seconds) for name, client in clients.items()]
        time.sleep(seconds / 3)
        servers["gateway-1"].kill()
        latencies, spaces = (
            list(itertools.chain(*each)) for each in zip(*(one.result() for one in running), strict=True)
        )
        elapsed = time.monotonic() - started
        logged = Counter(event.subject for event in admin.log() if event.action == "create a space")
        stored = {space.name for client in clients.values() for space in client.spaces.list() if space.kind == "shared"}
    lost, doubled = len(set(spaces) - (stored & set(logged))), sum(count > 1 for count in logged.values())
    print(f"{users} users, at first {dict(sorted(spread.items()))}. gateway-1 was killed after {seconds / 3:.0f} s.")
    print(f"{len(latencies):,} requests in {elapsed:.1f} s: {len(latencies) / elapsed:.0f} a second.")
    print("Latency: median {:.2f} s, p99 {:.2f} s, longest {:.2f} s.".format(*np.quantile(latencies, [0.5, 0.99, 1])))
    print(f"Of {len(spaces):,} changes, {lost} were lost and {doubled} doubled.")
    sys.exit(bool(lost or doubled))


def large_file(folder: Path, servers: Servers, megabytes: int) -> None:
    with (folder / "up").open("wb") as file:
        file.writelines(os.urandom(1_000_000) for _ in range(megabytes))
    for arguments in (["add", folder / "up", "--as", "admin/large"], ["get", "admin/large", "--out", folder / "down"]):
        started = time.monotonic()
        client = subprocess.Popen(
            [*WARIFU, "--profile", folder / "admin", "data", *arguments], stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(client.pid, 0)
        print(
            f"{arguments[0]}: exit {status}, {time.monotonic() - started:.1f} s, client's peak "
            f"{usage.ru_maxrss >> 10} MB"
        )
    for name, server in servers.items():
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
        print(f"{name}'s peak {int(peak) >> 10} MB")
    print("Identical." if (same := filecmp.cmp(folder / "up", folder / "down", shallow=False)) else "DIFFERENT.")
    sys.exit(not same)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["users", "file"])
    for option, default in (("--users", 100), ("--seconds", 30), ("--megabytes", 1000)):
        parser.add_argument(option, type=int, default=default)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        init_cluster(folder := scratch / "cluster", stack.enter_context(real_servers(scratch)).rabbit_url)
        servers = stack.enter_context(serving_all(folder))
        if arguments.what == "users":
            many_users(folder, servers, arguments.users, arguments.seconds)
        large_file(folder, servers, arguments.megabytes)


if __name__ == "__main__":
    main()
