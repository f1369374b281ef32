"""Cancelling, fairness, full disks, backups, and what a cluster keeps."""

import shutil
from contextlib import closing

import pytest
from community import Community
from samples import dataset
from servers import edit_settings, wait_until

from warifu.client import InputError, NotPermittedError, WarifuError
from warifu.coordinator.stores import jobs
from warifu.party.folders import read_folder

IRIS = dataset("iris")
QUICK, ENDLESS = {"steps": 3, "hidden": 2}, {"steps": 10**6, "hidden": 2}


@pytest.mark.parametrize("worker_away", [False, True])
def test_cancelling_frees_the_workers_and_their_queues(community, worker_away):
    job = community.admin.train(IRIS, "target", **ENDLESS)
    wait_until(lambda: job.status().step)
    if worker_away:
        community.stop("worker-2")
    job.cancel()
    # The deadline is a minute, so this is not the workers giving up by themselves.
    wait_until(lambda: not community.bus.lines and not community.services["coordinator"]._runner._running, 20)


def test_users_take_turns_and_a_failing_job_harms_no_other(community):
    ann, bob = community.user(), community.user()
    hogs = [ann.train(IRIS, "target", **ENDLESS) for _ in range(4)]
    failing, short = bob.train(IRIS, "target", steps=30, learning_rate=5000), bob.train(IRIS, "target", **QUICK)
    hogs[0].cancel()
    with pytest.raises(WarifuError, match="left its range"):
        failing.result(60)
    assert short.result(60).report.steps == 3
    assert (hogs[1].status().state, hogs[3].status().state) == ("running", "queued")


@pytest.mark.parametrize("party", ["worker-2", "coordinator"])
def test_full_disk_gives_an_error_and_corrupts_nothing(community, party):
    ann = community.user(name="ann")
    table, large = community.table(ann, IRIS), IRIS.sample(5000, replace=True, random_state=0)
    database = community.office.database if party == "coordinator" else community.services[party]._store._database
    # SQLite reports this limit as it does a full disk.
    database.query(f"PRAGMA max_page_count = {database.column('PRAGMA page_count')[0]}")
    with pytest.raises(WarifuError, match=f"disk of {party} is full"):
        [community.table(ann, large) for _ in range(50)]
    database.query("PRAGMA max_page_count = 100000000")
    assert database.column("PRAGMA integrity_check") == ["ok"]
    for item in ann.data.list():
        assert len(community.read(ann, item.path)) == item.size
    assert ann.train(table, "target", **QUICK).result().report.rows == 150


def test_backup_restored_into_a_fresh_cluster_trains_on_the_same_table(community, tmp_path):
    ann = community.user(name="ann")
    table = community.table(ann, IRIS)
    ann.data.add(community.file(b"notes"), "ann/notes")
    before = ann.train(table, "target", steps=20).result()
    with closing(Community(tmp_path / "fresh")) as fresh:
        for name in fresh.servers:
            fresh.stop(name)
            shutil.rmtree(fresh.directory / name)
        for name in [*reversed(fresh.servers), "ann"]:
            community.back_up(name)
            (community.directory / f"{name}.backup").rename(fresh.directory / name)
            name == "ann" or fresh.start(name)
        again = fresh.connect("ann")
        assert again.train(table, "target", steps=20).result().parameters == pytest.approx(before.parameters, abs=0.01)
        assert fresh.read(again, "ann/notes") == b"notes"


@pytest.mark.parametrize("party", ["worker-1", "coordinator", "gateway-1"])
def test_party_restored_from_an_old_backup_revives_nothing(community, party):
    ann, rex, gone = community.user(name="ann"), community.user("researcher", "rex"), community.user(name="gone")
    kept, deleted = community.table(ann, IRIS), community.table(ann, IRIS)
    revoked, _ = ann.grants.add(kept, "rex"), ann.grants.add(kept, "rex", learners=["linear"], jobs=1)
    community.office.journal.require_workers(20)
    community.back_up(party)
    ann.grants.revoke(revoked.id)
    rex.train(kept, "target", learner="linear", steps=2).result()
    ann.data.delete(deleted)
    community.admin.users.remove("gone")
    newcomer = community.user(name="new")
    if party == "coordinator":  # the gateway, which has only some of the orders, answers first
        community.stop("worker-1"), community.stop("worker-2")
        community.restore(party)
        wait_until(lambda: community.office.catalogue.users("new"))
        community.start("worker-1"), community.start("worker-2")
    else:
        community.restore(party)
    assert ann.train(kept, "target", **QUICK).result(60)
    wait_until(lambda: "new" in [user.name for user in community.admin.users.list()])
    assert [f"warifu://{item.path}" for item in ann.data.list()] == [kept]
    assert community.services["worker-1"]._store._database.column("SELECT count(DISTINCT table_id) FROM chunks") == [1]
    assert rex.train(kept, "target", **QUICK).status().state == "awaiting-consent"
    spent = rex.train(kept, "target", learner="linear", steps=2)
    if spent.status().state != "awaiting-consent":  # a restored coordinator has lost count, but the workers have not
        with pytest.raises(NotPermittedError, match="no valid consent"):
            spent.result(60)
    assert newcomer.data.list() == ()
    with pytest.raises(NotPermittedError, match="was removed"):
        gone.data.list()


def test_newer_formats_are_explained(community):
    folder = community.directory / "worker-1"
    community.services["worker-1"]._store._database.query("PRAGMA user_version = 99")
    community.stop("worker-1")
    with pytest.raises(WarifuError, match=r"shares.sqlite has format 99.*Upgrade"):
        community.start("worker-1")
    edit_settings(folder, format_version=2)
    with pytest.raises(InputError, match=r"has format 2.*Upgrade"):
        read_folder(folder)


def test_old_jobs_lapse(community, monkeypatch):
    community.admin.train(IRIS, "target", **QUICK).result()
    waiting = community.admin.train(IRIS, "target", **ENDLESS)
    monkeypatch.setattr(jobs, "KEPT_DAYS", 0)
    community.services["coordinator"].sweep()
    assert [job.id for job in community.admin.jobs()] == [waiting.id]
    assert set(community.office.database.column("SELECT job FROM releases")) <= {waiting.id}
