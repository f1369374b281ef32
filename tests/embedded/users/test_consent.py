"""No job runs on another's table without their consent, and the workers see to that themselves."""

import hashlib
import logging
import struct
from functools import partial

import pytest
from community import approve_all, deliver_orders, entries, logged_refusal
from plans import planned, with_settings
from samples import dataset
from servers import wait_until

from warifu.client import NotPermittedError, WarifuError
from warifu.client.stored import StoredTable
from warifu.party import contexts
from warifu.party.keys import digest, new_id
from warifu.research.leaks.tapping import readable_messages
from warifu.schemas import control
from warifu.schemas.consent import Consent, Revoke
from warifu.schemas.errors import BadMessageError
from warifu.schemas.jobs import JobRecord, ReleasePolicy
from warifu.schemas.people import Order

IRIS = dataset("iris").rename(columns={"target": "diagnosis_column"})
QUICK = {"target": "diagnosis_column", "steps": 30, "hidden": 4}


@pytest.fixture
def table(community, ann, rex):
    return community.table(ann, IRIS, rex)


def ask_worker(community, message, expect):
    """Send worker-1 a request in the coordinator's name, and return its reply."""
    return community.coordinator.request("worker-1", message, expect, 20)


def prepare(community, job, *consents):
    """Ask a worker to accept a job, as a coordinator would that checks nothing."""
    request = control.PrepareAttempt(job=job, attempt=new_id(), consents=consents)
    ask_worker(community, request, control.AttemptPrepared)
    ask_worker(community, control.AbandonAttempt(attempt=request.attempt), control.Done)


def signed_by(user, record):
    return user.connection.keyring.sign(record)


def test_job_waits_for_every_owner_and_one_can_decline(community, ann, rex, table):
    bob = community.user(name="bob")
    tables = [table, community.table(bob, IRIS, rex)]
    declined, approved = (rex.train(tables, **QUICK) for _ in range(2))
    approve_all(ann)
    assert approved.status().state == "awaiting-consent"
    assert approved.status().note == "Waiting for the consent of bob."
    first, second = entries(bob, "consent")
    facts = bob.inbox.request(first.id).facts()
    bobs_path = tables[1].removeprefix("warifu://")
    assert facts[bobs_path].startswith("all 150 rows, to predict diagnosis_column from sepal length")
    assert facts["pooled"] == f"300 rows, with {table.removeprefix('warifu://')} of ann (150 rows)"
    bob.inbox.reject(first.id[:6], reason="No ethics vote.")
    bob.inbox.approve(second.id)
    with pytest.raises(NotPermittedError, match=r"bob declined: 'No ethics vote\.'"):
        declined.result()
    assert approved.result().report.rows == 300
    assert {"submit", "approve consent", "job done", "job failed"} <= {event.action for event in ann.log()}
    with pytest.raises(WarifuError, match="has no job"):
        ann.job(approved.id)


def test_worker_refuses_a_job_without_consent_or_changed_after_it(community, ann, rex, table):
    signed = rex.train(table, **QUICK).signed()
    job = JobRecord.unpack(signed.content)
    other_job = signed_by(rex, with_settings(job, steps=1))
    mole = community.user("researcher", "mole")
    (entry,) = entries(ann, "consent")
    (consent,) = ann.inbox.request(entry.id).consents(exact=False)
    terms = Consent.unpack(consent.content)
    deliver_orders(community.coordinator)

    def assert_refused(signed_job, *consents):
        with pytest.raises(NotPermittedError, match="no valid consent of ann"):
            prepare(community, signed_job, *consents)

    assert_refused(signed)
    assert_refused(other_job, consent)
    assert_refused(signed_by(mole, job.replace(submitter="mole")), consent)
    assert_refused(signed, signed_by(rex, terms))
    assert_refused(signed, community.coordinator.keyring.sign(terms))
    for change in ({"expires_at": 0.0}, {"version": b"older"}, {"user_key": bytes(32)}, {"table": new_id()}):
        assert_refused(signed, signed_by(ann, terms.replace(**change)))
    altered_consent = consent.replace(content=terms.replace(scope=digest(other_job.content)).pack())
    with pytest.raises(NotPermittedError, match="signature"):
        prepare(community, other_job, altered_consent)
    assert logged_refusal(ann, "no valid consent").witness == "worker-1"
    prepare(community, signed, consent)


def test_owner_is_not_shown_one_job_and_made_to_sign_another(community, ann, rex, table):
    shown, other = (rex.train(table, **QUICK) for _ in range(2))
    entry = entries(ann, "consent")[0]
    community.database.query("UPDATE inbox SET about = ? WHERE about = ?", other.id, shown.id)
    with pytest.raises(BadMessageError, match="another job"):
        ann.inbox.approve(entry.id)


def without_limits(job):
    return job.replace(release=ReleasePolicy(limited=False))


def as_learner(job, **options):
    """Return a job with the learner that the submitter's own tables would get."""
    task = "clustering" if "clusters" in options else "classification"
    outputs = 0 if "clusters" in options else 3
    columns = len(job.inputs.tables[0].columns)
    return job.replace(spec=planned(task, job.rows, columns - outputs, outputs, **options).spec())


@pytest.mark.parametrize(
    ("alter", "rule"),
    [
        (without_limits, "must keep to the disclosure limits"),
        (partial(with_settings, batch_size=9), "`batch_size` must be at least 10"),
        (partial(with_settings, steps=19), "`steps` must be at least 20"),
        (partial(with_settings, folds=16), "Each of the `folds`"),
        (partial(as_learner, learner="kmeans", clusters=31), "5 rows for each of the `clusters`"),
        (partial(as_learner, learner="fuzzy", rules=5), "must not start on single rows"),
    ],
)
def test_worker_enforces_the_disclosure_limits_even_with_consent(community, ann, rex, table, alter, rule):
    job = signed_by(rex, alter(JobRecord.unpack(rex.train(table, **QUICK, exact=True).signed().content)))
    consent = ann.grants.add(table, "rex").replace(scope=digest(job.content), exact=True)
    with pytest.raises(NotPermittedError, match=f"{rule}.*other people's rows"):
        prepare(community, job, signed_by(ann, consent))


def test_small_tables_and_batches_are_refused_before_anyone_is_asked(community, ann, rex, table):
    small_table = community.table(ann, IRIS[:19], rex)
    with pytest.raises(NotPermittedError, match="20 rows"):
        rex.train([table, small_table], **QUICK)
    with pytest.raises(NotPermittedError, match=r"batch.size"):
        rex.train(table, **QUICK, batch_size=1, exact=True)
    assert not entries(ann, "consent")
    assert ann.train(table, **QUICK, batch_size=1).result().report.losses


def test_grant_is_limited_by_user_settings_number_and_time(community, ann, rex, table):
    def runs(user=rex, **options):
        job = user.train(table, **QUICK | options)
        if job.status().state == "awaiting-consent":
            return False
        assert job.result()
        return True

    other = community.user("researcher")
    ann.data.share(table, other.name)
    ann.grants.add(table, "rex", days=1e-12)
    ann.grants.add(table, "rex", jobs=2, learners=["mlp"], most_steps=30, least_batch_size=50)
    ann.grants.add(table, "rex", least_batch_size=151)
    assert not any([runs(other), runs(steps=31), runs(exact=True), runs(learner="linear", hidden=None)])
    assert [runs(), runs(), runs()] == [True, True, False]
    assert [grant.jobs_used for grant in rex.grants.list()] == [0, 2, 0]
    waiting = rex.jobs()[0]
    spent = signed_by(ann, ann.grants.list()[1].consent)
    with pytest.raises(NotPermittedError, match="no valid consent"):
        prepare(community, rex.handle(waiting.id).signed(), spent)
    ann.grants.add(table, "rex", only_kept=True)
    assert not runs()
    assert runs(keep_shared=True)


@pytest.mark.parametrize("how", ["revoke", "unshare"])
def test_ending_a_grant_stops_its_job_at_the_workers(community, ann, rex, table, how):
    grant = ann.grants.add(table, "rex")
    job = rex.train(table, **QUICK | {"steps": 1000, "hidden": 64})
    wait_until(lambda: job.status().step)
    signed = job.signed()
    if how == "revoke":
        ann.grants.revoke(grant.id)
    else:
        ann.data.unshare(table, "rex")
    with pytest.raises(NotPermittedError, match="ann"):
        job.result()
    with pytest.raises(NotPermittedError, match="no valid consent"):
        prepare(community, signed, signed_by(ann, grant))
    assert not rex.grants.list()


def test_consent_is_for_one_version_of_a_table(community, ann, rex, table):
    ann.grants.add(table, "rex")
    ann.data.add(community.file(IRIS[::2]), table, secret=True, replace=True, new_card=True)
    job = rex.train(table, **QUICK)
    assert job.status().state == "awaiting-consent"
    assert job.status().rows == 75


def test_published_table_needs_its_owner_to_unseal_the_columns(community, ann, rex):
    table = community.table(ann, IRIS)
    ann.data.publish(table)
    for _ in range(2):
        with pytest.raises(NotPermittedError, match="has now been asked"):
            rex.train(table, **QUICK)
    assert len(entries(ann, "columns")) == 1
    approve_all(ann, kind="columns")
    assert rex.train(table, **QUICK).status().state == "awaiting-consent"


def test_nobody_but_the_owner_gets_shares_or_has_a_table_deleted(community, ann, rex, table):
    coordinator = community.coordinator
    stored = StoredTable.at(rex.connection, table).table.id
    own = ann.connection.order("hand back", stored)
    forged = coordinator.keyring.sign(Order(action="hand back", subject=stored))
    for order in (
        forged,
        forged.replace(signer="ann"),
        rex.connection.order("hand back", stored),
        ann.connection.order("keep", stored),
    ):
        with pytest.raises(NotPermittedError):
            ask_worker(community, control.GetChunk(table=stored, index=0, order=order), control.Chunk)
    assert logged_refusal(ann, "Only ann can get the shares").actor == "coordinator"
    with pytest.raises(NotPermittedError):
        rex.connection.ask(control.GetChunk(table=stored, index=0, order=own), control.Chunk)
    # With an order that it has relayed, the coordinator gets a share that it cannot open.
    sealed = ask_worker(community, control.GetChunk(table=stored, index=0, order=own), control.Chunk)
    context = contexts.handed_back(StoredTable.at(ann.connection, table).version, 0)
    assert ann.connection.keyring.unseal("worker-1", context, sealed.shares["worker-1"])
    with pytest.raises(BadMessageError):
        coordinator.keyring.unseal("worker-1", context, sealed.shares["worker-1"])
    with pytest.raises(NotPermittedError):
        ask_worker(community, control.DeleteTable(table=stored), control.Done)
    deliver_orders(coordinator, rex.connection.order("erase", stored))
    assert community.read(ann, table) == IRIS.to_csv(index=False).encode()


def test_no_name_label_figure_or_row_of_a_pooled_job_reaches_a_server(community, ann, rex, table, caplog):
    caplog.set_level(logging.DEBUG, "warifu")
    bob = community.user(name="bob")
    tables = [table, community.table(bob, IRIS, rex)]
    job = rex.train(tables, **QUICK)
    approve_all(ann, bob)
    model = job.result()
    content = community.read(ann, table)
    with pytest.raises(NotPermittedError):
        community.read(rex, table)
    scalings = [*model.encoding.inputs, *(each.numbers.scaling for each in rex.data.card(table).columns[:4])]
    telltales = [
        *(word.encode() for word in [*IRIS.columns, *IRIS.diagnosis_column.unique()]),
        *(struct.pack(">d", column.centre) for column in scalings),
        *content.splitlines(),
        hashlib.sha256(content).digest(),
    ]
    assert "is done" in caplog.text
    for name, service in community.services.items():
        opened = readable_messages(service.keyring_for, community.bus)
        assert opened
        view = b"".join([*(message.pack() for message in opened), community.disk(name), caplog.text.encode()])
        assert not [telltale for telltale in telltales if telltale in view]
    own_view = b"".join(message.pack() for message in readable_messages(rex.connection.rpc.keyring_for, community.bus))
    assert not [line for line in content.splitlines() if line in own_view]


def test_unsharing_revokes_every_consent_even_while_a_worker_is_away(community, ann, rex, table):
    job = rex.train(table, **QUICK)
    approve_all(ann)
    job.result()
    for _ in range(2):
        ann.grants.add(table, "rex")
    ann.data.publish(table)
    community.stop("worker-2")
    community.shorten_patience(1)
    with pytest.raises(WarifuError, match="worker-2"):
        ann.data.unshare(table, "rex")
    community.start("worker-2")
    community.shorten_patience(20)
    assert ann.data.unshare(table, "rex")
    given = community.database.column("SELECT id FROM consents")
    assert [community.services["worker-2"].roster.is_revoked(each, "ann") for each in given] == [True] * 3


def test_padded_order_is_refused(community, ann):
    padded = Order(action="revoke", subject="x", credential=ann.connection.order("keep", "x" * 1000))
    with pytest.raises(WarifuError, match="longer than"):
        ann.connection.ask(Revoke(order=signed_by(ann, padded)), control.Done)
