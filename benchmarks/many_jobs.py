"""Runs 200 small jobs over real RabbitMQ and Redis, and shows what the servers hold after 50 and after 200."""

import argparse
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import redis

TESTS = Path(__file__).resolve().parent.parent / "tests" / "support"
sys.path.insert(0, str(TESTS))
from samples import dataset  # noqa: E402
from servers import free_ports, init_cluster, private_redis, rabbit_node, serving_all  # noqa: E402

from warifu.client import connect  # noqa: E402
from warifu.csp_gateway.offers import Offer, Offers  # noqa: E402
from warifu.party.folders import read_folder  # noqa: E402

EVERY_FEDERATED = 5


def held_by(pid: int) -> str:
    status = Path(f"/proc/{pid}/status").read_text()
    memory, threads = (int(re.findall(rf"{name}:\s*(\d+)", status)[0]) for name in ("VmRSS", "Threads"))
    return f"{memory >> 10} MB, {len(list(Path(f'/proc/{pid}/fd').iterdir()))} files, {threads} threads"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with ExitStack() as stack:
        scratch, (port,) = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_ports(1)
        stack.enter_context((node := stack.enter_context(rabbit_node(scratch / "rabbit"))).run())
        stack.enter_context(private_redis(scratch, port))
        init_cluster(folder := scratch / "cluster", node.url, redis=f"redis://127.0.0.1:{port}")
        for number in (1, 2, 3):
            offer = Offer(client=f"trainers:small{number}", directory=str(TESTS))
            Offers(read_folder(folder / f"gateway-{number}")).put("task", offer)
        servers = stack.enter_context(serving_all(folder))
        client, store = (
            stack.enter_context(connect(folder / "admin")),
            stack.enter_context(redis.Redis("127.0.0.1", port)),
        )
        for number in range(1, 201):
            if number % EVERY_FEDERATED:
                client.train(dataset("iris"), "target", steps=5, hidden=2 + number % 3).result()
            else:
                client.federate("task", merges=2).result()
            if number in (50, 200):
                time.sleep(3)
                queues = node.control("list_queues", "--silent", "messages").split()
                lasting = sum(store.ttl(key) < 0 for key in store.scan_iter())
                print(f"After {number} jobs: {len(queues)} queues with {sum(map(int, queues))} messages.")
                print(f"  Redis: {store.dbsize()} keys, of which {lasting} do not expire")
                for name, server in servers.items():
                    print(f"  {name}: {held_by(server.pid)}")


if __name__ == "__main__":
    main()
