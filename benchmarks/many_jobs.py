"""Looks for leaks: runs 200 small jobs on real servers, and shows what the servers hold after 50 and after 200."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import redis
from meter import members, status_figure

from warifu.client import connect

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from gateway_offers import offer_small_movers
from samples import dataset
from servers import RabbitNode, free_ports, init_cluster, private_redis, rabbit_node, serving_all

JOBS = 200
REPORT_AFTER = (50, JOBS)
FEDERATED_EVERY = 5
SETTLING_SECONDS = 3


def held_by(group: int) -> str:
    """Describe the processes, memory, open files and threads of a party."""
    pids = members(group)
    megabytes = sum(status_figure(pid, "VmRSS") for pid in pids) // 1024
    files = sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids)
    threads = sum(status_figure(pid, "Threads") for pid in pids)
    return f"{len(pids)} processes, {megabytes} MB, {files} files, {threads} threads"


def held_by_broker(node: RabbitNode) -> str:
    depths = [int(depth) for depth in node.control("list_queues", "--silent", "messages").split()]
    return f"{len(depths)} queues with {sum(depths)} messages"


def held_by_redis(store: redis.Redis) -> str:
    lasting = sum(store.ttl(key) < 0 for key in store.scan_iter())
    return f"{store.dbsize()} keys, of which {lasting} do not expire"


def parse_arguments() -> argparse.Namespace:
    return argparse.ArgumentParser(description=__doc__).parse_args()


def main() -> None:
    parse_arguments()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        node = stack.enter_context(rabbit_node(scratch / "rabbit"))
        stack.enter_context(node.run())
        (redis_port,) = free_ports(1)
        stack.enter_context(private_redis(scratch, redis_port))
        store = stack.enter_context(redis.Redis("127.0.0.1", redis_port))

        cluster = scratch / "cluster"
        init_cluster(cluster, node.url, redis=f"redis://127.0.0.1:{redis_port}")
        offer_small_movers(cluster)
        parties = stack.enter_context(serving_all(cluster))
        client = stack.enter_context(connect(cluster / "admin"))
        for number in range(1, JOBS + 1):
            if number % FEDERATED_EVERY == 0:
                client.federate("task", merges=2, exact=True).result()
            else:
                client.train(dataset("iris"), "target", steps=5, hidden=2 + number % 3).result()
            if number in REPORT_AFTER:
                time.sleep(SETTLING_SECONDS)
                print(f"After {number} jobs: {held_by_broker(node)}.")
                print(f"  Redis: {held_by_redis(store)}")
                for name, party in parties.items():
                    print(f"  {name}: {held_by(party.pid)}")


if __name__ == "__main__":
    main()
