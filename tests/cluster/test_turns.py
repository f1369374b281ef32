"""Jobs take turns on a real cluster, with its default settings."""

import pytest
from samples import dataset
from servers import running_cluster, wait_until

from warifu.client import connect, join

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def test_short_job_ends_beside_two_other_users_endless_ones(servers, tmp_path):
    iris = dataset("iris")
    with running_cluster(tmp_path / "cluster", servers.rabbit_url) as profile, connect(profile) as admin:
        for name in ("ann", "rex"):
            join(tmp_path / name, admin.users.invite(name, "researcher"))
        with connect(tmp_path / "ann") as ann, connect(tmp_path / "rex") as rex:
            endless = [user.train(iris, "target", steps=10_000_000, hidden=2) for user in (ann, rex)]
            wait_until(lambda: all(job.status().step for job in endless), 120)
            model = admin.train(iris, "target", learner="linear").result(timeout=240)
            assert model.metrics["train_accuracy"] > 0.9
            wait_until(lambda: all(job.status().state == "running" for job in endless), 120)
