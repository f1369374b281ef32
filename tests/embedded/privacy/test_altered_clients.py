"""A submitter whose client is altered gets no less noise, no free job, no second answer and no unseen job."""

from dataclasses import replace

import numpy as np
import pytest
from community import approve_all, deliver_orders, entries
from patients import final_values, patients
from plans import planned, with_settings
from servers import wait_until

from warifu.client import InputError, NotPermittedError, WarifuError
from warifu.client.connection import Connection
from warifu.client.jobs import prepared
from warifu.client.jobs.releases import open_release
from warifu.coordinator.lifecycle.jobs import JobLifecycle
from warifu.learning.privacy.accounting import rho_of
from warifu.learning.programs.registry import program_of
from warifu.party.keys import digest, new_id
from warifu.schemas import control
from warifu.schemas.consent import Consent
from warifu.schemas.errors import BadMessageError, UnreachableError
from warifu.schemas.jobs import JobRecord
from warifu.tables.pooling.pool import Pool

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

QUICK = {"target": "ill", "steps": 20, "hidden": 2}


@pytest.fixture
def path(community, ann, rex):
    table = patients().assign(who=np.arange(60) // 2)
    table.loc[:9, "m7"] = None
    return community.table(ann, table, rex, person="who")


def with_program(job, **changes):
    return job.replace(spec=program_of(job.spec).replace(**changes).spec())


def with_use(job, **changes):
    return job.replace(inputs=job.inputs.replace(tables=(job.inputs.tables[0].replace(**changes),)))


def offer_to_a_worker(community, signed, *consents):
    """Ask a worker to accept a job, as a coordinator would that checks nothing."""
    deliver_orders(community.coordinator)
    request = control.PrepareAttempt(job=signed, attempt=new_id(), consents=consents)
    community.coordinator.request("worker-1", request, control.AttemptPrepared, 20)
    community.coordinator.request("worker-1", control.AbandonAttempt(attempt=request.attempt), control.Done, 20)


ALTERATIONS = {
    "the exact program at a private job's price": (
        lambda job: job.replace(spec=planned("classification", 60, 9, 2, hidden=2).spec()),
        "does not fit its privacy",
    ),
    "the private program for nothing": (
        lambda job: with_use(job.replace(release=job.release.replace(rho=0)), people=None),
        "does not fit its privacy",
    ),
    "less noise than is left": (lambda job: job.replace(release=job.release.replace(rho=rho_of(9))), "privacy budget"),
    "rows longer than the bounds allow": (
        lambda job: with_use(with_program(with_settings(job, features=99), input_scale=1.0), columns=(0,) * 101),
        "do not fit its learner",
    ),
    "a number with two outputs": (lambda job: with_settings(job, task="regression"), "do not fit its learner"),
    "folds": (lambda job: with_settings(job, folds=2), "no private form"),
    "a bit that stops training": (lambda job: with_settings(job, patience=1), "no private form"),
    "no weights for people": (lambda job: with_use(job, people=None), "not the one that the job describes"),
    "another table's budget": (lambda job: with_use(job, path="ann/other"), "not the one that the job describes"),
    "the table as one's own": (lambda job: with_use(job, owner=None), "another owner"),
    "another rescaling than is shown": (
        lambda job: with_use(job, rescaling_digests=dict.fromkeys(["worker-1", "worker-2"], bytes(32))),
        "otherwise than it shows",
    ),
}


def test_worker_refuses_what_would_lower_the_noise_or_dodge_the_charge(community, ann, rex, path):
    job = JobRecord.unpack(rex.train(path, **QUICK).signed().content)
    grant = ann.connection.keyring.sign(ann.grants.add(path, "rex").replace(id=new_id()))
    for alter, reason in ALTERATIONS.values():
        with pytest.raises(WarifuError, match=reason):
            offer_to_a_worker(community, rex.connection.keyring.sign(alter(job)), grant)
    assert {each.job_digest for each in ann.data.history(path)} <= {digest(job.pack())}


def test_noise_follows_from_the_charge_whatever_else_the_job_says(community, ann, rex, path, monkeypatch):
    ann.grants.add(path, "rex")
    usual = final_values(rex, rex.train(path, **QUICK))["hits_noise"]
    submit = Connection.submit
    monkeypatch.setattr(Connection, "submit", lambda self, job: submit(self, with_program(job, people=10**7, clip=0.1)))
    assert final_values(rex, rex.train(path, **QUICK))["hits_noise"] == usual


def test_exact_job_needs_an_approval_that_says_so(community, ann, rex, path):
    grant = ann.connection.keyring.sign(ann.grants.add(path, "rex").replace(exact=True))
    signed = rex.train(path, exact=True, **QUICK).signed()
    (entry,) = entries(ann, "consent")
    with pytest.raises(InputError, match="approve it with `exact`"):
        ann.inbox.approve(entry.id)
    (consent,) = ann.inbox.request(entry.id).consents(exact=True)
    plain_yes = ann.connection.keyring.sign(Consent.unpack(consent.content).replace(exact=False))
    with pytest.raises(NotPermittedError, match="no valid consent"):
        offer_to_a_worker(community, signed, grant, plain_yes)
    offer_to_a_worker(community, signed, consent)


@pytest.mark.parametrize("keep_shared", [False, True])
def test_retry_sends_the_same_answer_for_one_charge(community, ann, rex, path, monkeypatch, keep_shared):
    lost = []
    record = JobLifecycle.record_release

    def lose_two_results(lifecycle, job_id, parts):
        if parts["worker-1"].final and len(lost) < 2:
            lost.append(control.Release(serial=0, shares={worker: part.sealed for worker, part in parts.items()}))
            raise UnreachableError("The result is lost.")
        record(lifecycle, job_id, parts)

    monkeypatch.setattr(JobLifecycle, "record_release", lose_two_results)
    ann.grants.add(path, "rex")
    job = rex.train(path, keep_shared=keep_shared, **QUICK)
    final = final_values(rex, job)
    earlier = [open_release(rex.connection.keyring, digest(job.signed().content), release) for release in lost]
    assert len({each.transcript for each in earlier}) == 2
    for each in earlier:
        np.testing.assert_equal(each.values, final)
    assert ann.data.budget(path).spent == 3


@pytest.mark.parametrize("restored", [[], ["worker-2"]])
@pytest.mark.parametrize("exact", [False, True])
def test_finished_job_does_not_run_again(community, ann, rex, path, exact, restored):
    job = rex.train(path, exact=exact, **QUICK)
    for party in ("coordinator", *restored):
        community.back_up(party)
    approve_all(ann, exact=exact)
    job.result()
    checkpoints = community.services["worker-1"]._store.checkpoints
    wait_until(lambda: not checkpoints.held(digest(job.signed().content)))
    for party in ("coordinator", *restored):
        community.restore(party)
    approve_all(ann, exact=exact)
    with pytest.raises(NotPermittedError, match="computes no second answer"):
        rex.job(job.id).result(60)


def rescale(monkeypatch, change):
    """Have the client change each table's rescaling. `change` gets the table's path and its moves."""
    mapping = Pool.mapping

    def altered(pool, table, encoding):
        usual = mapping(pool, table, encoding)
        moves = usual.moves.copy()
        change(table, moves)
        return replace(usual, moves=moves)

    monkeypatch.setattr(Pool, "mapping", altered)


def facts_read_by(owner):
    (entry,) = entries(owner, "consent")
    return owner.inbox.request(entry.id).facts()


def test_owner_reads_who_asks_for_what_and_at_what_cost(community, ann, rex, path):
    other = community.table(community.user(name="bob"), patients(80, 1), rex)
    rex.train([path, other], "m7", ignore=["ill"], purpose="Dosing\nstudy")
    facts = facts_read_by(ann)
    name = path.removeprefix("warifu://")
    assert facts.pop("from").startswith("rex (researcher), key ")
    assert facts.pop("privacy").startswith("private, with ε = 3, δ = 1e-06. Noise makes every result about as likely")
    assert facts == {
        "purpose": "'Dosing\\nstudy'",
        "model": "mlp, hidden layers [16] of sigmoid units",
        "training": "40 noisy steps on all rows",
        name: "the 50 rows that have a value for 'm7', to predict m7 from m0, m1, m2, m3, m4, m5, m6",
        "pooled": f"130 rows, with {other.removeprefix('warifu://')} of bob (80 rows)",
        "result": "rex alone gets the model, and how well it fits",
        "budget": f"{name} has spent ε = 0.00 of 8, and 3.00 after it",
    }


def test_owner_is_told_of_a_rescaling_that_erases_the_other_table(community, ann, rex, path, monkeypatch):
    bob = community.user(name="bob")
    other = community.table(bob, patients(80, 1), rex)
    rescale(monkeypatch, lambda table, moves: moves.fill(0) if table.startswith("bob") else None)
    rex.train([path, other], exact=True, seed=5, **QUICK)
    cautions = " ".join(text for heading, text in facts_read_by(ann).items() if heading.startswith("caution"))
    assert f"It erases 11 of the columns of {other.removeprefix('warifu://')}" in cautions
    assert "departs from the defaults, with 20 steps, not 400; seed 5" in cautions
    assert "It changes ill otherwise than" in facts_read_by(bob)["caution 1"]


def test_owner_is_shown_a_column_that_is_read_through_its_neighbour(ann, rex, path, monkeypatch):
    def swap(_, moves):
        moves[:, :2] = [[0, 0], [0, 0], [1, 0]]

    rescale(monkeypatch, swap)
    rex.train(path, columns="m0,m1", **QUICK)
    facts = facts_read_by(ann)
    assert facts[path.removeprefix("warifu://")] == "all 60 rows, to predict ill from m1"
    assert "It changes m0 otherwise" in facts["caution 1"]


def test_owner_is_shown_a_last_column_that_is_read_as_its_own_neighbour(ann, rex, path, monkeypatch):
    def hide(_, moves):
        moves[:, -1] = 0, 0, 1

    rescale(monkeypatch, hide)
    rex.train(path, learner="kmeans", clusters=2, columns="m0,m1")
    assert facts_read_by(ann)[path.removeprefix("warifu://")].endswith("m0, m1")


def test_owner_cannot_approve_a_job_that_hides_its_rescaling(ann, rex, path, monkeypatch):
    attach = prepared.with_rescaling

    def showing_another(use, keyring, job_id, moves, owners):
        shown = attach(use, keyring, job_id, moves, owners).rescaling_shown
        return attach(use, keyring, job_id, moves * 0, owners).replace(rescaling_shown=shown)

    monkeypatch.setattr(prepared, "with_rescaling", showing_another)
    rex.train(path, **QUICK)
    with pytest.raises(BadMessageError, match="hides how it rescales"):
        approve_all(ann)


def test_grant_limits_columns_and_outcome(community, ann, rex, path, monkeypatch):
    ann.grants.add(path, "rex", columns="m0,m1", outcome="ill")
    assert rex.grants.terms(rex.grants.list()[0]) == {"columns": ["m0", "m1"], "outcome": ["ill"]}

    def is_covered(target, **options):
        return rex.train(path, target, steps=1, **options).status().state != "awaiting-consent"

    assert is_covered("ill", columns="m0,m1")
    assert not is_covered("ill", columns="m0,m2")
    assert not is_covered("m1", columns="m0")
    assert not is_covered(None, columns="m0,m1", learner="kmeans", clusters=2)
    # Nor may a job pick its rows by the gaps of another column.
    gaps = rex.data.card(path).columns[7].numbers.gaps
    monkeypatch.setattr(Pool, "gaps", lambda *_: gaps)
    assert not is_covered("ill", columns="m0,m1")
