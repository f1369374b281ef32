"""A table's and an offer's privacy budget, and the people in them."""

import numpy as np
import pandas as pd
import pytest
from community import approve_all, entries
from patients import MEASURES, patients

from warifu.client import InputError, NotPermittedError, WarifuError, budgets
from warifu.client.jobs import federating
from warifu.learning.privacy.accounting import epsilon_of, rho_of
from warifu.party.ledger import Account
from warifu.tables.pooling.carding import Choices, card_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

QUICK = {"target": "ill", "learner": "linear", "steps": 2}


@pytest.fixture
def reckless(monkeypatch):
    """Make the client submit jobs without looking at any budget."""
    monkeypatch.setattr(budgets.Budget, "check_room", lambda *_: None)
    monkeypatch.setattr(federating, "_allowing_cost", lambda offers, *_: offers)


def test_table_has_room_for_five_default_jobs_until_its_owner_raises_that(community, ann, rex):
    path = community.table(ann, patients())
    ann.grants.add(path, "rex")
    for _ in range(5):
        rex.train(path, purpose="A thesis", **QUICK).result()
    ann.train(path, **QUICK, epsilon=3).result()
    budget = ann.data.budget(path)
    assert (budget.total, budget.spent) == (8, epsilon_of(5 * rho_of(3)))
    with pytest.raises(NotPermittedError, match=r"room for a job of ε = 2\.4\d, and this one has 3"):
        rex.train(path, **QUICK)
    with pytest.raises(NotPermittedError):
        rex.data.budget(path, total=100)
    with pytest.raises(NotPermittedError):
        rex.data.history(path)
    assert ann.data.budget(path, total=9).total == 9
    assert rex.train(path, **QUICK).result().privacy.epsilon == 3
    history = [(job.submitter, job.purpose, job.rho > 0) for job in ann.data.history(path)]
    assert history == [*[("rex", "A thesis", True)] * 5, ("ann", "", False), ("rex", "", True)]


@pytest.mark.usefixtures("reckless")
@pytest.mark.parametrize(
    "event",
    [
        "replace",
        pytest.param("delete", marks=pytest.mark.slow),
        "worker-1",
        pytest.param("worker-2", marks=pytest.mark.slow),
        "coordinator",
        pytest.param("gateway-1", marks=pytest.mark.slow),
    ],
)
def test_workers_enforce_a_budget_through_a_replacement_or_a_restore(community, ann, rex, event):
    path = community.table(ann, patients(), budget=4)
    ann.grants.add(path, "rex")
    if event in community.servers:
        community.back_up(event)
    rex.train(path, **QUICK).result()
    if event in community.servers:
        community.restore(event)
    else:
        if event == "delete":
            ann.data.delete(path)
        ann.data.add(community.file(patients(61)[:60]), path, secret=True, replace=True, new_card=True)
        ann.grants.add(path, "rex")
    assert (ann.data.budget(path).total, ann.data.budget(path).spent) == (4, 3)
    with pytest.raises(NotPermittedError, match="privacy budget"):
        rex.train(path, **QUICK).result(60)


@pytest.mark.usefixtures("reckless")
def test_job_that_one_table_cannot_afford_costs_the_other_nothing(community, ann, rex):
    paths = [community.table(ann, patients(seed=seed), rex, budget=budget) for seed, budget in enumerate([8, 1])]
    job = rex.train(paths, **QUICK)
    assert "has no room for this job" in ann.inbox.request(entries(ann, "consent")[0].id).facts()["budget"]
    approve_all(ann)
    with pytest.raises(NotPermittedError, match="privacy budget"):
        job.result()
    assert ann.data.budget(paths[0]).spent == 0


def offer_everywhere(sites, **fields):
    for number in (1, 2, 3):
        sites.offer(number, "task", data=str(sites.file(patients(seed=number))), target="ill", **fields)


@pytest.mark.slow
@pytest.mark.usefixtures("reckless")
def test_gateway_enforces_its_budget_through_its_own_restore(sites):
    offer_everywhere(sites)
    sites.back_up("gateway-1")
    assert sites.admin.federate("task", merges=2, epsilon=7).result(60).privacy.epsilon == 7
    sites.restore("gateway-1")
    for number in (2, 3):
        sites.services[f"gateway-{number}"]._federations._ledger.set_total(
            Account(f"gateway-{number}", "task"), 10**11, 0
        )
    with pytest.raises(WarifuError, match=r"gateway-1: The privacy budget of task"):
        sites.admin.federate("task", merges=2, epsilon=7).result(60)


@pytest.mark.slow
def test_gateway_draws_no_more_noise_than_a_job_paid_for_however_often_it_is_asked(sites):
    offer_everywhere(sites)
    sites.back_up("gateway-1")
    job = sites.admin.federate("task", merges=3)
    job.result(60)
    sites.restore("gateway-1")
    # A coordinator that was restored would have the gateways take part again.
    gateway = sites.services["gateway-1"]
    gateway._federations._enlist(job.signed())
    spending = gateway._federations._participants[job.id]._spending
    spending.charge()
    assert not spending.take_step()
    assert not spending.take_score()
    assert gateway._federations._ledger.statement(Account("gateway-1", "task")).spent == rho_of(3)


@pytest.mark.usefixtures("reckless")
def test_gateway_refuses_an_exact_job_unless_its_operator_allows_it(sites):
    offer_everywhere(sites)
    with pytest.raises(WarifuError, match="exact result, which its operator has not allowed"):
        sites.admin.federate("task", merges=1, exact=True).result(60)


def visits():
    """Return 40 people with one visit each, one with 3, and one with 50 whose income and diagnosis stand out."""
    table = patients(93).assign(who=[*range(40), 40, 40, 40, *[41] * 50], income=np.linspace(2e4, 4e4, 93), dx="flu")
    table.loc[table.who == 41, ["income", "dx"]] = 912_345, "kuru"
    return table


@pytest.mark.parametrize(("column", "named"), [("who", "who"), ("patient_id", None)])
def test_person_weighs_one_in_all_and_counts_once_on_the_card(column, named):
    table = visits().rename(columns={"who": column})
    carded = card_table(table, Choices(person=named), lambda _: {}, discreet=True)
    weights = pd.Series(carded.matrix[:, carded.people.weight_column]).round(3).value_counts().to_dict()
    assert (carded.people.count, weights) == (42, {1: 40, 0.333: 3, 0.031: 32, 0: 18})
    assert carded.matrix[:, carded.people.weight_column].sum() <= 42
    entries = {entry.name: entry for entry in carded.card.columns}
    income = entries["income"].numbers
    assert income.scaling.decode(income.high) < 40_000
    assert entries["dx"].categories.spellings == ("flu",)


def test_numbers_that_are_taken_for_people_are_not_stored():
    table = patients(90).assign(subj=np.random.default_rng(0).permutation(np.arange(90) // 3 * 7 + 101))
    carded = card_table(table, Choices(), lambda _: {}, discreet=True)
    assert carded.people.count == 30
    assert [entry.name for entry in carded.card.columns] == [*MEASURES, "ill"]


def test_person_with_many_rows_pulls_a_private_model_no_further_than_anyone(community, ann, rex):
    table = pd.concat(
        [patients(100)[MEASURES].assign(who=range(100)), pd.DataFrame(dict.fromkeys(MEASURES, [1.5] * 100))]
    )
    table = table.fillna({"who": 100})

    def centre(**options):
        path = community.table(ann, table, budget=100, **options)
        ann.grants.add(path, "rex")
        model = rex.train(path, learner="kmeans", clusters=1, epsilon=100, ignore=[] if options else ["who"]).result()
        return np.mean(list(model.explain().facts["centres"][0].values()))

    assert abs(centre(person="who")) < 0.2 < 0.6 < centre()


def test_own_file_with_several_rows_for_a_person_is_not_called_private(plain):
    with pytest.raises(InputError, match="several rows for each 'patient_id'"):
        plain(visits().rename(columns={"who": "patient_id"}), "ill", epsilon=3)
