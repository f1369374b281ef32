"""How a cluster copes with cancelled and failing jobs, full disks, old backups, upgrades and age."""

import shutil
from contextlib import closing

import pytest
from community import Community, deliver_orders, entries
from gateway_offers import offer_small_movers
from samples import dataset
from servers import edit_settings, wait_until

from warifu.client import InputError, NotPermittedError, WarifuError, transfers
from warifu.coordinator.lifecycle.jobs import JobLifecycle
from warifu.coordinator.stores import retention
from warifu.coordinator.stores.schema import open_database
from warifu.party.folders import read_folder
from warifu.schemas.errors import UnreachableError
from warifu.schemas.wire import Signed
from warifu.schemas.wording import for_command_line, phrase, worded

IRIS = dataset("iris")
QUICK = {"steps": 3, "hidden": 2}
ENDLESS = {"steps": 10**6, "hidden": 2}


def count_held_tables(community, worker):
    return community.services[worker]._store._database.column("SELECT count(DISTINCT table_id) FROM chunks")[0]


@pytest.mark.parametrize("worker_away", [False, True])
def test_cancelling_frees_the_workers_and_their_queues(community, worker_away):
    job = community.admin.train(IRIS, "target", **ENDLESS)
    wait_until(lambda: job.status().step)
    if worker_away:
        community.stop("worker-2")
    job.cancel()
    # The deadline is a minute, so this is not the workers giving up by themselves.
    wait_until(lambda: not community.bus.lines and not community.coordinator._stop_signals.running_jobs(), 20)


def test_users_take_turns_and_a_failing_job_harms_no_other(community):
    ann = community.user()
    bob = community.user()
    hogs = [ann.train(IRIS, "target", **ENDLESS) for _ in range(4)]
    failing = bob.train(IRIS, "target", steps=30, learning_rate=5000)
    short = bob.train(IRIS, "target", **QUICK)
    hogs[0].cancel()
    with pytest.raises(WarifuError, match="left its range"):
        failing.result(60)
    assert short.result(60).report.steps == 3
    assert hogs[1].status().state == "running"
    assert hogs[3].status().state == "queued"


def test_failed_job_keeps_its_errors_field_and_remedy(community, monkeypatch):
    def fail(*_):
        raise InputError("It diverged.", field="learning_rate", remedy=phrase("Lower {learning_rate}."))

    monkeypatch.setattr(JobLifecycle, "record_release", fail)
    job = community.admin.train(IRIS, "target", **QUICK)
    wait_until(lambda: job.status().state.ended)
    status = job.status()
    error = status.refusal.error()
    assert type(error) is WarifuError
    assert error.field == "learning_rate"
    assert error.remedy == "Lower `learning_rate`."
    assert status.note == worded(error.message, for_command_line) == "It diverged. Lower --learning-rate."
    assert not status.refused


@pytest.mark.parametrize("party", ["worker-2", "coordinator"])
def test_full_disk_gives_an_error_and_corrupts_nothing(community, party):
    ann = community.user(name="ann")
    table = community.table(ann, IRIS)
    large = IRIS.sample(5000, replace=True, random_state=0)
    database = community.database if party == "coordinator" else community.services[party]._store._database
    # SQLite reports this limit as it does a full disk.
    database.query(f"PRAGMA max_page_count = {database.column('PRAGMA page_count')[0]}")

    def fill_the_disk():
        for _ in range(50):
            community.table(ann, large)

    with pytest.raises(WarifuError, match=f"disk of {party} is full"):
        fill_the_disk()
    database.query("PRAGMA max_page_count = 100000000")
    assert database.column("PRAGMA integrity_check") == ["ok"]
    for item in ann.data.list():
        assert len(community.read(ann, item.path)) == item.size
    assert ann.train(table, "target", **QUICK).result().report.rows == 150


def test_backup_restored_into_a_fresh_cluster_trains_on_the_same_table(community, tmp_path):
    ann = community.user(name="ann")
    table = community.table(ann, IRIS)
    ann.data.add(community.file(b"notes"), "ann/notes")
    before = ann.train(table, "target", steps=20, activation="sigmoid").result()
    with closing(Community(tmp_path / "fresh")) as fresh:
        for name in fresh.servers:
            fresh.stop(name)
            shutil.rmtree(fresh.directory / name)
        for name in [*reversed(fresh.servers), "ann"]:
            community.back_up(name)
            (community.directory / f"{name}.backup").rename(fresh.directory / name)
            if name != "ann":
                fresh.start(name)
        again = fresh.connect("ann")
        assert again.train(table, "target", steps=20, activation="sigmoid").result().parameters == pytest.approx(
            before.parameters, abs=0.01
        )
        assert fresh.read(again, "ann/notes") == b"notes"


@pytest.mark.parametrize("party", ["worker-1", "coordinator", pytest.param("gateway-1", marks=pytest.mark.slow)])
def test_party_restored_from_an_old_backup_revives_nothing(community, party):
    ann = community.user(name="ann")
    rex = community.user("researcher", "rex")
    gone = community.user(name="gone")
    kept = community.table(ann, IRIS)
    deleted = community.table(ann, IRIS)
    revoked = ann.grants.add(kept, "rex")
    ann.grants.add(kept, "rex", learners=["linear"], jobs=1)
    deliver_orders(community.coordinator)
    community.back_up(party)
    ann.grants.revoke(revoked.id)
    rex.train(kept, "target", learner="linear", steps=2).result()
    ann.data.delete(deleted)
    community.admin.users.remove("gone")
    newcomer = community.user(name="new")
    if party == "coordinator":  # the gateway, which has only some of the orders, answers first
        community.stop("worker-1")
        community.stop("worker-2")
        community.restore(party)
        wait_until(lambda: community.coordinator._users.get("new"))
        community.start("worker-1")
        community.start("worker-2")
    else:
        community.restore(party)
    assert ann.train(kept, "target", **QUICK).result(60)
    wait_until(lambda: "new" in [user.name for user in community.admin.users.list()])
    assert [f"warifu://{item.path}" for item in ann.data.list()] == [kept]
    assert count_held_tables(community, "worker-1") == 1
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


@pytest.fixture
def three_gateways(tmp_path):
    with closing(Community(tmp_path / "three", gateways=3)) as community:
        yield community


def downgrade_to_version_1(folder):
    """Give a stopped coordinator's database its first schema, and jobs that today's code cannot read."""
    unreadable_job = Signed(signer="rex", content=b"an older format", signature=b"").pack()
    with closing(open_database(folder)) as database:
        database.query("UPDATE jobs SET signed = ?", unreadable_job)
        database.query("ALTER TABLE jobs DROP COLUMN refusal")
        database.query("ALTER TABLE jobs DROP COLUMN outdated")
        database.query("ALTER TABLE jobs DROP COLUMN gives_way")
        database.query("PRAGMA user_version = 1")


@pytest.mark.parametrize("interrupted", [False, True])
def test_jobs_left_unfinished_by_an_older_version_fail_and_ask_to_be_submitted_again(three_gateways, interrupted):
    community = three_gateways
    ann = community.user(name="ann")
    rex = community.user("researcher", "rex")
    finished = rex.train(IRIS, "target", **QUICK)
    finished.result()
    for number in (1, 2, 3):
        community.offer(number, "task", client=f"trainers:small{number}", users=("rex",), allow_exact=True)
    unfinished = [
        rex.federate("task", merges=10**5, exact=True),
        rex.train(community.table(ann, IRIS, rex), "target", **QUICK),
        *(rex.train(IRIS, "target", **ENDLESS) for _ in range(3)),
    ]
    expected_states = ["running", "awaiting-consent", "running", "running", "queued"]
    wait_until(lambda: [job.status().state for job in unfinished] == expected_states)
    community.stop("coordinator")
    downgrade_to_version_1(community.directory / "coordinator")

    if interrupted:
        end = JobLifecycle._end

        def crash_at_the_second_job(lifecycle, job_id, *details):
            end(lifecycle, job_id, *details)
            if job_id == unfinished[1].id:
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(JobLifecycle, "_end", crash_at_the_second_job)
            with pytest.raises(KeyboardInterrupt):
                community.start("coordinator")
    community.start("coordinator")

    for job in unfinished:
        assert job.status().state == "failed"
        assert job.status().note == "warifu was upgraded before this job had finished. Submit the job again."
    assert finished.status().state == "done"
    assert finished.status().refusal is None
    assert entries(ann, "consent") == []
    logged = [event.subject for event in rex.log() if event.action == "job failed"]
    assert logged == [f"job {job.id}" for job in unfinished]
    wait_until(lambda: count_held_tables(community, "worker-1") == 1)  # only ann's lasting table is left

    # A job of this version is not taken for an old one at the next start.
    later = rex.train(IRIS, "target", **ENDLESS)
    community.stop("coordinator")
    community.start("coordinator")
    assert not later.status().state.ended


def test_old_jobs_lapse(community, monkeypatch):
    community.admin.train(IRIS, "target", **QUICK).result()
    waiting = community.admin.train(IRIS, "target", **ENDLESS)
    monkeypatch.setattr(retention, "JOB_DAYS", 0)
    community.sweep()
    assert [job.id for job in community.admin.jobs()] == [waiting.id]
    assert set(community.database.column("SELECT job FROM releases")) <= {waiting.id}


def test_replacement_is_refused_if_a_restored_worker_has_lost_part_of_it(community, monkeypatch):
    ann = community.user(name="ann")
    path = community.table(ann, IRIS).removeprefix("warifu://")
    before = community.read(ann, path)
    send_all = transfers._send_all

    def send_around_a_restore(*arguments):
        community.back_up("worker-2")
        send_all(*arguments)
        community.restore("worker-2")

    monkeypatch.setattr(transfers, "_send_all", send_around_a_restore)
    with pytest.raises(WarifuError, match=f"worker-2 lacks part of table {path}"):
        ann.data.add(community.file(IRIS[::-1]), path, secret=True, replace=True)
    assert community.read(ann, path) == before


def test_client_waits_for_its_job_through_an_outage_and_says_so(community):
    community.admin.connection.deadline_seconds = 1
    job = community.admin.train(IRIS, "target", steps=300, hidden=2)
    notes = []

    def on_progress(progress):
        if not notes:
            community.stop("coordinator")
        notes.append(progress.note)
        if "Still waiting" in progress.note and "coordinator" not in community.services:
            community.start("coordinator")

    assert job.result(on_progress=on_progress).report.steps == 300
    assert "No answer from coordinator through any gateway within 1 s. Still waiting." in notes


@pytest.fixture
def federation(tmp_path):
    with closing(Community(tmp_path, gateways=3)) as community:
        offer_small_movers(tmp_path)
        yield community


def test_models_of_a_job_that_ended_while_their_store_was_away_expire_later(federation, monkeypatch):
    ended = []

    def refuse(*_):
        raise UnreachableError("Redis cannot be used.")

    monkeypatch.setattr(federation.coordinator._models, "end", refuse)
    job = federation.admin.federate("task", merges=1000, exact=True)
    job.cancel()
    wait_until(lambda: not federation.coordinator._stop_signals.running_jobs())
    monkeypatch.setattr(federation.coordinator._models, "end", lambda job_id, _: ended.append(job_id))
    federation.sweep()
    federation.sweep()
    assert ended == [job.id]


def test_each_gateway_logs_that_it_takes_part(federation, caplog):
    caplog.set_level("INFO", "warifu")
    job = federation.admin.federate("task", merges=1, exact=True)
    job.result()
    assert {f"gateway-{number} takes part in job {job.id} of admin." for number in (1, 2, 3)} <= set(caplog.messages)


def test_client_gets_the_result_from_a_restored_coordinator_that_numbers_its_releases_anew(community):
    job = community.admin.train(IRIS, "target", steps=20, hidden=2)
    expected = community.admin.job(job.id).result().parameters
    job._follower._last_serial = 1000
    assert (job.result().parameters == expected).all()
