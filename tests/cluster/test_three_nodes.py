"""A RabbitMQ of three nodes behind one address, of which each is killed in turn."""

import os
import signal
from contextlib import ExitStack, closing

import numpy as np
import pandas as pd
import pytest
from servers import Balancer, RabbitNode, init_cluster, rabbit_node, serving_all, wait_for_cluster, wait_until

from warifu.client import connect

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


class Nodes:
    """The three nodes, which run until `stack` closes."""

    def __init__(self, folder, stack):
        first = stack.enter_context(rabbit_node(folder / "0"))
        self.nodes = [first]
        self._lifetimes = [stack.enter_context(ExitStack()) for _ in range(3)]
        self._processes = {}
        self.start(0)
        discovery = "cluster_formation.peer_discovery_backend = classic_config\n"
        discovery += f"cluster_formation.classic_config.nodes.1 = {first.name}\n"
        for number in (1, 2):
            self.nodes.append(RabbitNode(folder / str(number), discovery, beside=first))
            self.start(number)
        assert all(node.name in first.control("cluster_status") for node in self.nodes)

    def start(self, number):
        self._processes[number] = self._lifetimes[number].enter_context(self.nodes[number].run())

    def kill(self, number):
        os.killpg(self._processes[number].pid, signal.SIGKILL)
        self._lifetimes[number].close()


@pytest.fixture(scope="module")
def cluster(own_servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    with ExitStack() as stack:
        nodes = Nodes(folder, stack)
        balancer = stack.enter_context(closing(Balancer([node.port for node in nodes.nodes])))
        init_cluster(folder / "cluster", f"amqp://guest:guest@127.0.0.1:{balancer.port}/%2F", 2, 2, deadline_seconds=6)
        stack.enter_context(serving_all(folder / "cluster"))
        yield nodes, folder / "cluster" / "admin"


@pytest.mark.parametrize("victim", [0, 1, 2])
def test_upload_private_job_and_study_outlast_a_node(cluster, victim):
    nodes, profile = cluster
    random = np.random.default_rng(victim)
    large = pd.DataFrame(random.normal(size=(30_000, 30))).add_prefix("x")
    table = large.iloc[:4000, :3].assign(y=lambda each: (each.x0 + random.logistic(size=4000) > 0).astype(int))
    plan = {"tables": [table], "analysis": [{"kind": "glm", "formula": "y ~ x0 + x1"}] * 30}
    with connect(profile) as client:
        jobs = []

        def strike(done, _total):
            if done == 1:
                jobs.extend([client.train(table, "y", epsilon=3, steps=200, hidden=4), client.study(plan)])
                wait_until(lambda: all(job.status().step for job in jobs), 120)
                assert [job.status().state for job in jobs] == ["running"] * 2
                nodes.kill(victim)

        try:
            added = client.data.add(large, f"admin/t{victim}", secret=True, on_transfer=strike)
            model, report = (job.result(240) for job in jobs)
            means = client.describe(f"warifu://{added.path}", columns=["x29"]).result(120).records()
        finally:
            nodes.start(victim)
    assert means[0]["mean"] == pytest.approx(large.x29.mean(), abs=1e-4)
    assert (model.predict(table) == table.y).mean() > 0.6
    assert [result.records()[1]["estimate"] for _, result in report.results] == pytest.approx([1] * 30, abs=0.2)
    wait_for_cluster(profile)
