"""What an operator meets over months: users who hog the cluster, long lists, and stores that are damaged."""

import json
import re
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from command_line import WARIFU
from samples import dataset
from servers import wait_until

from warifu.client import NotPermittedError, WarifuError
from warifu.coordinator.running import attempts
from warifu.coordinator.stores import inboxes, jobs
from warifu.party import database
from warifu.party.database import Database

IRIS = dataset("iris")
TARGET = IRIS.columns[-1]


def endless(user):
    return user.train(IRIS, TARGET, steps=10_000_000, hidden=2)


@pytest.mark.slow
def test_long_jobs_give_way_and_go_on_from_their_checkpoints(community, ann, rex, monkeypatch):
    monkeypatch.setattr(attempts, "MIN_TURN_SECONDS", 0)
    monkeypatch.setattr(attempts, "_STARTS_PER_TURN", 1)
    long_jobs = [endless(ann), endless(ann)]
    wait_until(lambda: all(job.status().seconds_left for job in long_jobs), 120)
    assert endless(ann).status().note == "Waits for a place: all 2 are taken, and the queue has 1."
    steps = [job.status().step for job in long_jobs]
    assert rex.train(IRIS, TARGET, learner="linear").result(timeout=180).metrics["train_accuracy"] > 0.9

    def have_gone_on():
        statuses = [job.status() for job in long_jobs]
        assert all(status.step >= step for status, step in zip(statuses, steps, strict=True))
        return all(status.seconds_left for status in statuses)

    wait_until(have_gone_on, 120)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_jobs_without_checkpoints_leave_a_place_to_others(ann, rex):
    first, second = (ann.train(IRIS, TARGET, protocol="sdcd", steps=10_000_000, hidden=2) for _ in range(2))
    wait_until(lambda: first.status().state == "running")
    assert "Only one runs at a time" in second.status().note
    assert rex.describe(IRIS).result(timeout=120).rows == len(IRIS)
    first.cancel()
    wait_until(lambda: second.status().state == "running")


def test_only_the_admin_lists_and_cancels_other_users_jobs(community, ann, rex):
    job = endless(ann)
    with pytest.raises(NotPermittedError):
        rex.jobs(everyone=True)
    with pytest.raises(WarifuError, match="rex has no job"):
        rex.handle(job.id).cancel()
    assert [(each.id, each.submitter) for each in community.admin.jobs(everyone=True)] == [(job.id, "ann")]
    with pytest.raises(WarifuError, match="admin has no job"):
        community.admin.job(job.id)
    community.admin.handle(job.id[:8]).cancel()
    with pytest.raises(WarifuError, match="The admin has cancelled it"):
        job.result()


def test_long_lists_come_whole(community, ann, rex, monkeypatch):
    monkeypatch.setattr(jobs, "_MAX_LISTED", 2)
    monkeypatch.setattr(inboxes, "_MAX_LISTED", 2)
    table = community.table(ann, IRIS, rex)
    submitted = [rex.train(table, TARGET, learner="linear").id for _ in range(5)]
    assert [job.id for job in rex.jobs()] == submitted[::-1]
    assert [entry.kind for entry in ann.inbox.list()] == ["consent"] * 5


@pytest.mark.parametrize("harm", ["emptied", "deleted", "truncated", "overwritten"])
def test_damaged_store_stops_its_party_and_the_doctor_says_so(community, ann, warifu, harm):
    community.table(ann, IRIS)
    community.stop("worker-1")
    folder = community.directory / "worker-1"
    assert all(each["passed"] for each in json.loads(warifu("doctor", folder, "--json").stdout))
    store = folder / "shares.sqlite"
    content = store.read_bytes()
    store.unlink()
    middle = len(content) // 8192 * 4096
    damaged = {
        "emptied": b"",
        "truncated": content[:middle],
        "overwritten": content[:8192] + bytes(len(content) - 8192),
    }
    if harm in damaged:
        store.write_bytes(damaged[harm])
    with pytest.raises(WarifuError, match=r"shares.sqlite is (damaged|empty or missing)\. Stop this party.*backup"):
        community.start("worker-1")
    assert "These checks failed: stores." in warifu("doctor", folder, status=1).stderr


def test_altered_share_names_its_worker(community, ann):
    table = community.table(ann, IRIS)
    with closing(sqlite3.connect(community.directory / "worker-2" / "shares.sqlite")) as store, store:
        (sealed,) = store.execute("SELECT sealed FROM chunks WHERE position = 0").fetchone()
        store.execute("UPDATE chunks SET sealed = ? WHERE position = 0", [sealed[:-1] + bytes([sealed[-1] ^ 1])])
    with pytest.raises(WarifuError, match=r"worker-2's share of table ann/t\d+ is damaged"):
        ann.train(table, TARGET, learner="linear").result()


@pytest.mark.slow
def test_deleted_bytes_leave_the_log_once_a_backup_has_read_it(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_LOG_RETRY_SECONDS", 0.1)
    secret = b"a share that is deleted"
    with closing(Database(tmp_path / "s.sqlite", ["CREATE TABLE t (x)"])) as store:
        store.insert("t", x=secret)
        with closing(sqlite3.connect(tmp_path / "s.sqlite")) as backup:
            backup.execute("BEGIN")
            backup.execute("SELECT * FROM t").fetchall()
            store.query("DELETE FROM t")
            store.empty_log()
            assert secret in (tmp_path / "s.sqlite-wal").read_bytes()
        wait_until(lambda: not any(secret in file.read_bytes() for file in tmp_path.iterdir()))


def test_no_statement_needs_more_than_sqlite_3_34(repository):
    folders = ("party", "workers", "coordinator", "csp_gateway", "local")
    sources = [file for folder in folders for file in (repository / folder).rglob("*.py")]
    later = re.compile(r"\bRETURNING\b|ON CONFLICT DO UPDATE|DROP COLUMN|\) STRICT")
    assert len(sources) > 50
    assert [file.name for file in sources if later.search(file.read_text())] == []


@pytest.mark.slow
def test_terminated_command_leaves_no_keys_or_shares(iris_csv, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([*WARIFU, "train", iris_csv, "--target", TARGET, "--steps", "10000000"]) as command:
        try:
            wait_until(lambda: list(tmp_path.glob("warifu-*/coordinator/ledger.sqlite")), 60)
            time.sleep(1)
        finally:
            command.terminate()
    assert command.returncode == 128 + signal.SIGTERM
    assert list(tmp_path.glob("warifu-*")) == []
