"""Loads three gateways over real RabbitMQ: with many users while one gateway is killed, or with one large file.

python benchmarks/gateways.py users [--users 100] [--seconds 30]
python benchmarks/gateways.py file [--megabytes 1000]
"""

import argparse
import filecmp
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from meter import peak_mebibytes

from warifu.client import Client, connect, join

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from servers import WARIFU, init_cluster, real_servers, serving_all

Parties = dict[str, subprocess.Popen[bytes]]


class Requests(NamedTuple):
    """What one user's requests took and made."""

    latencies: list[float]
    created_spaces: list[str]


def send_requests(client: Client, name: str, until: float) -> Requests:
    """Send one request after another. Every fourth creates a space, which would be refused if it were done twice."""
    reads = (client.data.list, client.inbox.list, client.jobs)
    sent = Requests([], [])
    while time.monotonic() <= until:
        started = time.monotonic()
        turn = len(sent.latencies)
        if turn % 4 == 0:
            client.spaces.create(f"{name}-{turn}")
            sent.created_spaces.append(f"{name}-{turn}")
        else:
            reads[turn % 4 - 1]()
        sent.latencies.append(time.monotonic() - started)
    return sent


def many_users(folder: Path, parties: Parties, users: int, seconds: float) -> bool:
    """Print the throughput and the latencies, and return whether every change took effect just once."""
    with ExitStack() as stack, ThreadPoolExecutor(users) as pool:
        admin = stack.enter_context(connect(folder / "admin"))
        clients = {}
        for number in range(users):
            name = f"person{number}"
            join(folder / name, admin.users.invite(name, "researcher"))
            clients[name] = stack.enter_context(connect(folder / name))
            clients[name].inbox.list()  # signs in
        users_by_gateway = Counter(client.connection.rpc.gateway for client in clients.values())

        started = time.monotonic()
        running = [pool.submit(send_requests, client, name, started + seconds) for name, client in clients.items()]
        time.sleep(seconds / 3)
        parties["gateway-1"].kill()
        sent = [future.result() for future in running]
        elapsed = time.monotonic() - started

        logged = Counter(event.subject for event in admin.log() if event.action == "create a space")
        stored = {space.name for client in clients.values() for space in client.spaces.list() if space.kind == "shared"}

    latencies = [latency for requests in sent for latency in requests.latencies]
    created = [space for requests in sent for space in requests.created_spaces]
    lost = sum(space not in stored or space not in logged for space in created)
    doubled = sum(count > 1 for count in logged.values())
    median, p99, longest = np.quantile(latencies, [0.5, 0.99, 1])
    spread = dict(sorted(users_by_gateway.items()))
    print(f"{users} users, at first {spread}. gateway-1 was killed after {seconds / 3:.0f} s.")
    print(f"{len(latencies):,} requests in {elapsed:.1f} s: {len(latencies) / elapsed:.0f} a second.")
    print(f"Latency: median {median:.2f} s, p99 {p99:.2f} s, longest {longest:.2f} s.")
    print(f"Of {len(created):,} changes, {lost} were lost and {doubled} doubled.")
    return lost == 0 and doubled == 0


def time_data_command(folder: Path, action: str, *arguments: str | Path) -> None:
    """Run `warifu data` as the admin, and print what it cost."""
    command = [*WARIFU, "--profile", folder / "admin", "data", action, *arguments]
    started = time.monotonic()
    client = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(client.pid, 0)
    print(f"{action}: exit {status}, {time.monotonic() - started:.1f} s, client's peak {usage.ru_maxrss // 1024} MB")


def large_file(folder: Path, parties: Parties, megabytes: int) -> bool:
    """Print what it costs to send a file up and down, and return whether it came back the same."""
    sent = folder / "up"
    received = folder / "down"
    with sent.open("wb") as file:
        file.writelines(os.urandom(1_000_000) for _ in range(megabytes))
    time_data_command(folder, "add", sent, "--as", "admin/large")
    time_data_command(folder, "get", "admin/large", "--out", received)
    for name, party in parties.items():
        print(f"{name}'s peak {peak_mebibytes(party.pid)} MB")
    same = filecmp.cmp(sent, received, shallow=False)
    print("Identical." if same else "DIFFERENT.")
    return same


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["users", "file"])
    parser.add_argument("--users", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--megabytes", type=int, default=1000)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = stack.enter_context(real_servers(scratch))
        folder = scratch / "cluster"
        init_cluster(folder, servers.rabbit_url)
        parties = stack.enter_context(serving_all(folder))
        if arguments.what == "users":
            passed = many_users(folder, parties, arguments.users, arguments.seconds)
        else:
            passed = large_file(folder, parties, arguments.megabytes)
    if not passed:
        sys.exit(1)


if __name__ == "__main__":
    main()
