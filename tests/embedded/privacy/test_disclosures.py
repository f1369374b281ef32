"""Ways in which a result or a restore gives rows away. Each works only with its protection off."""

import numpy as np
import pandas as pd
import pytest
from community import approve_all, entries, train_exactly
from patients import MEASURES, final_values, patients

from warifu.client import InputError, NotPermittedError, WarifuError, connect
from warifu.client.jobs import federating
from warifu.coordinator.lifecycle.withdrawals import Withdrawals
from warifu.learning.federated import planning
from warifu.learning.federated.trainers import split_held_out
from warifu.learning.learners.base import Learner
from warifu.learning.privacy.thin_terms import TermCheck
from warifu.learning.programs import inputs
from warifu.research.leaks.tapping import readable_messages
from warifu.tables.pooling.coarse import Figures
from warifu.tables.reading.options import Reading
from warifu.workers.kept_models import KeptModels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def distance_to_nearest(guess, rows):
    return np.linalg.norm(np.asarray(rows) - guess, axis=1).min()


def centres_of(model):
    return pd.DataFrame(model.explain().facts["centres"]).to_numpy()


@pytest.mark.slow
def test_1_update_of_one_row(sites, monkeypatch):
    tables = [patients(40, seed) for seed in range(3)]
    for number, table in enumerate(tables, 1):
        sites.offer(number, "task", data=str(sites.file(table)), target="ill", allow_exact=True)

    def rows_found(**options):
        """A sum of three rows' gradients has rank three, and spans those rows."""
        job = sites.admin.federate("task", batch_size=1, deadline=1e-6, merges=1, **options)
        after, before = job.result(60), job.fetch(0)
        change = np.vstack([after.arrays[name] - before.arrays[name] for name in ("weights_0", "bias_0")])
        span = np.linalg.svd(change)[0][:, :3]
        rows = np.c_[after.features(pd.concat(tables), Reading()), np.ones(120)]
        return (np.linalg.norm(rows - rows @ span @ span.T, axis=1) < 0.05).sum()

    assert rows_found() == 0
    with pytest.raises(NotPermittedError, match="at least 10"):
        rows_found(exact=True)
    monkeypatch.setattr(planning, "check_disclosure", lambda plan: None)
    monkeypatch.setattr("warifu.csp_gateway.participant.MIN_TABLE_ROWS", 0)
    assert rows_found(exact=True) == 3


@pytest.mark.slow
def test_2_two_batches_that_differ_by_a_row(community, ann, rex, monkeypatch):
    table = patients()
    path = community.table(ann, table)
    ann.grants.add(path, "rex")
    one_step = {"steps": 1, "hidden": 1, "decay": 0, "activation": "sigmoid"}

    def row_from(submit):
        """The difference of two summed gradients is one row's, whose weights over its bias are the row."""
        start, ten, eleven = (
            final_values(rex, submit(size, rate))["parameters"] for size, rate in [(10, 1e-9), (10, 8), (11, 8)]
        )
        gradient = 11 * (eleven - start) - 10 * (ten - start)
        return gradient[:8] / gradient[8]

    scalings = [column.numbers.scaling for column in ann.data.card(path).columns[:8]]
    rows = (table[MEASURES] - [each.origin for each in scalings]) / [each.unit for each in scalings]
    with pytest.raises(InputError, match="needs `exact`"):
        rex.train(path, "ill", batch_size=10, **one_step)
    assert (
        distance_to_nearest(row_from(lambda _, rate: rex.train(path, "ill", learning_rate=rate, **one_step)), rows)
        > 0.2
    )

    def exactly(size, rate):
        return train_exactly(rex, [ann], path, "ill", batch_size=size, learning_rate=rate, **one_step)

    with pytest.raises(NotPermittedError, match="`steps` must be at least 20"):
        exactly(10, 8)
    monkeypatch.setattr(Learner, "check_disclosure", lambda learner: None)
    assert distance_to_nearest(row_from(exactly), rows) < 0.05


@pytest.mark.slow
def test_3_made_up_rows_beside_an_outlier(community, ann, rex, monkeypatch):
    table = patients()[MEASURES]
    table.iloc[0] = outlier = 9 + np.arange(8) / 4
    made_up = pd.DataFrame(np.full((5, 8), 10.0), columns=MEASURES)
    path = community.table(ann, table)
    ann.grants.add(path, "rex")
    options = {"learner": "kmeans", "clusters": 2, "sites_differ": MEASURES}

    def error_of(job):
        return distance_to_nearest(outlier, 6 * centres_of(job.result()) - 5 * 10.0)

    assert error_of(rex.train([path, made_up], **options)) > 1
    job = rex.train([path, made_up], exact=True, **options)
    assert "rows of rex's own" in str(ann.inbox.request(entries(ann, "consent")[0].id).facts())
    approve_all(ann, exact=True)
    assert error_of(job) > 1
    stack = inputs.InputTable
    monkeypatch.setattr(inputs, "InputTable", lambda **fields: stack(**fields | {"is_foreign": True}))
    assert error_of(train_exactly(rex, [ann], [path, made_up], **options)) < 0.02


@pytest.mark.parametrize("ward", [None, "isolation"])
def test_4_category_that_one_row_has(community, ann, rex, monkeypatch, ward):
    table = patients(200)[["m0", "m1"]].assign(ward=["east", "west"] * 100)
    table.loc[0, ["ward", "m1"]] = ward, 3.217
    path = community.table(ann, table)
    ann.grants.add(path, "rex")

    def error_of(job):
        return abs(job.result().predict(table[:1])[0] - 3.217)

    assert error_of(rex.train(path, "m1", learner="linear")) > 0.5
    with pytest.raises(NotPermittedError, match="without a category beside 'ward is east'"):
        error_of(train_exactly(rex, [ann], path, "m1", learner="linear"))
    monkeypatch.setattr(TermCheck, "thin", lambda check, data: None)
    assert error_of(train_exactly(rex, [ann], path, "m1", learner="linear")) < 0.01


def test_5_same_job_before_and_after_a_patient_is_added(community, ann, rex):
    table = patients(101)[MEASURES]
    path = community.table(ann, table[:100], rex)
    options = {"learner": "kmeans", "clusters": 1}

    def centres():
        ann.grants.add(path, "rex")
        private = rex.train(path, **options).result()
        exact = rex.train(path, exact=True, **options)
        assert exact.status().state == "awaiting-consent"
        facts = ann.inbox.request(entries(ann, "consent")[0].id).facts()
        approve_all(ann, exact=True)
        return centres_of(private), centres_of(exact.result()), str(facts)

    before = centres()
    ann.data.add(community.file(table), path, secret=True, replace=True)
    after = centres()
    private, exact = (distance_to_nearest(101 * after[kind] - 100 * before[kind], table[100:]) for kind in (0, 1))
    assert exact < 0.02
    assert private > 5
    assert ["gave an exact result before" in facts for *_, facts in (before, after)] == [False, True]


@pytest.mark.slow
def test_6_two_federated_jobs_that_differ_by_a_gateway(sites, monkeypatch):
    """A sum cannot hide a site. But what comes out of it must not hold the site's rows exactly."""
    tables = [patients(50, seed) for seed in range(4)]
    for number, table in enumerate(tables, 1):
        sites.offer(number, "task", data=str(sites.file(table)), target="ill", allow_exact=True)
    fetch_offers, agree = federating._fetch_offers, federating.agree
    offers = fetch_offers(sites.admin.connection, "task", print)
    monkeypatch.setattr(federating, "agree", lambda _, ignore, private: agree(offers, ignore, private))

    def summed_update(gateways, **options):
        monkeypatch.setattr(federating, "_fetch_offers", lambda *_: dict(sorted(offers.items())[:gateways]))
        job = sites.admin.federate("task", merges=1, hidden=2, learning_rate=1, warn=print, **options)
        after = job.result(60)
        return 40 * gateways * (job.fetch(0).parameters - after.parameters), job.fetch(0)

    def fourth_sites_gradient(**options):
        (of_four, start), (of_three, _) = (summed_update(gateways, **options) for gateways in (4, 3))
        return of_four - of_three, start

    found, start = fourth_sites_gradient(exact=True, strategy="fedavg", fraction=1, epochs=1, batch_size=40)
    rows = tables[3].iloc[split_held_out(50)[0]]
    targets = pd.get_dummies(rows.ill).to_numpy(float)
    gradient, _ = start.learner.gradient(start.parameters, start.features(rows, Reading()), targets)
    assert found == pytest.approx(gradient, abs=1e-3)

    # With noise, the same pair of jobs gives another answer each time, by far more than any patient adds.
    (first, _), (second, _) = fourth_sites_gradient(), fourth_sites_gradient()
    assert np.linalg.norm(first - second) > 4


def test_7_card_with_an_extreme_value(community, ann, rex, monkeypatch):
    def numbers_with(top_income):
        table = pd.DataFrame({"income": np.r_[top_income, np.linspace(20_000, 40_000, 99)]})
        return rex.data.card(community.table(ann, table, rex)).columns[0].numbers

    assert numbers_with(2_100_000) == numbers_with(3_900_000)
    monkeypatch.setattr(Figures, "coarse", lambda name, values, *_: Figures.exact(name, values))
    scaling = numbers_with(2_100_000).scaling
    assert scaling.origin + scaling.unit * 99**0.5 == pytest.approx(2_100_000, rel=0.001)


def test_7_cards_before_and_after_a_replacement(community, ann, rex, monkeypatch):
    table = patients(101).assign(common_flag=[0, 0, 0, 1] * 25 + [1], rare_flag=[0] * 100 + [1])

    def cards():
        path = community.table(ann, table[:100], rex)
        before = rex.data.card(path)
        ann.data.add(community.file(table), path, secret=True, replace=True, new_card=True)
        return before, rex.data.card(path)

    before, after = cards()
    assert after.columns == before.columns
    monkeypatch.setattr(Figures, "coarse", lambda name, values, *_: Figures.exact(name, values))
    monkeypatch.setattr(Figures, "can_stay", lambda *_: False)
    before, after = (card.columns[-1].numbers.scaling.origin for card in cards())
    assert 101 * after - 100 * before == pytest.approx(1)


@pytest.mark.parametrize(
    "ending",
    [
        pytest.param("unshare", marks=pytest.mark.slow),
        "delete",
        pytest.param("replace", marks=pytest.mark.slow),
        "revoke",
        "expire",
        pytest.param("remove", marks=pytest.mark.slow),
    ],
)
def test_8_kept_model_outlives_its_table(community, ann, rex, monkeypatch, ending):
    table = patients()

    def model_after_the_end(owner):
        path = community.table(owner, table)
        grant = owner.grants.add(path, "rex", days=1)
        model = rex.train(path, "m0", learner="linear", steps=2, keep_shared=True).result()
        {
            "unshare": lambda: owner.data.unshare(path, "rex"),
            "delete": lambda: owner.data.delete(path),
            "replace": lambda: owner.data.add(community.file(table), path, secret=True, replace=True),
            "revoke": lambda: owner.grants.revoke(grant.id),
            "expire": lambda: monkeypatch.setattr("warifu.workers.kept_models.time", Clock(grant.expires_at)),
            "remove": lambda: community.admin.users.remove(owner.name),
        }[ending]()
        return model

    with pytest.raises(WarifuError, match="ended with a table or a consent"):
        model_after_the_end(ann).predict(table)
    monkeypatch.setattr(KeptModels, "_end", lambda *_: None)
    assert len(set(model_after_the_end(community.user()).predict(table))) > 10


class Clock:
    def __init__(self, now):
        self.time = lambda: now


@pytest.mark.parametrize(
    ("column", "spelling"),
    [("patient_name", "n{}x"), ("who", "Jane Doe{}"), ("contact", "p{}@example.org"), ("ref", "P-{:05}")],
)
def test_9_identifiers_and_rare_categories_in_a_model_file(tmp_path, column, spelling):
    people = [spelling.format(number) for number in range(60)]
    table = patients(360).assign(**{column: people * 6}, diagnosis=["kuru"] * 4 + ["flu", "cold"] * 178)

    def named_in_the_file(**options):
        connect().train(table, "ill", protocol="plain", steps=20, **options).result().save(tmp_path / "model")
        return sum(word.encode() in (tmp_path / "model").read_bytes() for word in [*people, "kuru"])

    assert named_in_the_file() == 0
    assert named_in_the_file(categorical=[column], allow_rare=["diagnosis"]) == 61


@pytest.mark.parametrize("name", ["patients.csv", "patients.txt", "patients"])
def test_10_table_that_is_added_as_a_file(community, ann, tmp_path, name):
    patients().to_csv(tmp_path / name, index=False, sep=";")
    first_row = (tmp_path / name).read_bytes().splitlines()[1]

    def coordinator_saw_it():
        messages = readable_messages(community.coordinator.keyring_for, community.bus)
        return any(first_row in message.pack() for message in messages)

    with pytest.raises(InputError, match="Nothing was sent"):
        ann.data.add(tmp_path / name, "ann/patients")
    assert not coordinator_saw_it()
    ann.data.add(tmp_path / name, "ann/patients", readable=True)
    assert coordinator_saw_it()


@pytest.mark.parametrize("protected", [True, False])
def test_11_restored_coordinator(community, ann, rex, monkeypatch, protected):
    if not protected:
        monkeypatch.setattr(Withdrawals, "record", lambda *_: None)
    ann.spaces.create("lab", "project", ["rex"])
    ann.spaces.create("open", "project")
    paths = ["ann/deleted", "ann/published", "ann/replaced", "ann/shared", "lab/own", "open/confirmed"]
    for path in [*paths, "ann/stays"]:
        ann.data.add(community.file(path.encode()), path)
    for name in ("deleted", "replaced", "shared", "stays"):
        ann.data.share(f"ann/{name}", "rex")
    ann.data.publish("ann/published")
    ann.data.confirm("open/confirmed")
    community.back_up("coordinator")

    ann.data.delete("ann/deleted", copies=False)
    ann.data.publish("ann/published", on=False)
    ann.data.add(community.file(b"corrected"), "ann/replaced", replace=True, copies=False)
    ann.data.unshare("ann/shared", "rex")
    ann.spaces.remove("lab", "rex")
    ann.data.confirm("open/confirmed", on=False)
    community.restore("coordinator")

    visible = [item.path for item in rex.data.list()]
    assert visible == (["ann/stays"] if protected else sorted([*paths, "ann/stays"]))
    assert all(community.read(rex, path) == path.encode() for path in visible)


@pytest.mark.parametrize("spelling", [(0, 1), ("no", "yes"), ("lived", "died")])
def test_site_with_four_events_gives_the_plain_odds_ratio_or_a_refusal(community, ann, rex, spelling):
    def site(name, rows, events):
        return pd.DataFrame({"site": name, "event": [spelling[1]] * events + [spelling[0]] * (rows - events)})

    frames = [site("large", 1500, 61), site("small", 164, 4)]
    paths = [community.table(ann, frame, rex) for frame in frames]
    options = {"learner": "linear", "decay": 1e-6, "sites_differ": "site"}
    if spelling[1] == "died":
        with pytest.raises(InputError, match=f"{paths[1].removeprefix('warifu://')}, column 'event' withholds"):
            rex.train(paths, "event", exact=True, **options)
        return
    model = train_exactly(rex, [ann], paths, "event", **options).result()
    large, small = model.predict_proba({"site": ["large", "small"]})[:, 1]
    assert small / (1 - small) / (large / (1 - large)) == pytest.approx(4 / 160 / (61 / 1439), rel=0.005)


@pytest.mark.slow
def test_relu_unit_that_fits_one_unusual_row(community, ann, rex, monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 30))
    y = x[:, 0] + 0.3 * random.normal(size=200)
    y[0] += 10
    path = community.table(ann, pd.DataFrame(x).add_prefix("x").assign(y=y))
    ann.data.share(path, "rex")

    def likeness(**options):
        """Return the largest cosine between a hidden unit's weights and the unusual row."""
        weights = train_exactly(rex, [ann], path, "y", **options).result().arrays["weights_0"]
        return np.abs(x[0] @ weights / np.linalg.norm(x[0]) / (np.linalg.norm(weights, axis=0) + 1e-9)).max()

    assert likeness() < 0.8
    with pytest.raises(NotPermittedError, match="must be sigmoid"):
        likeness(activation="relu")
    monkeypatch.setattr("warifu.learning.learners.relu.ReluNetwork.check_disclosure", lambda _: None)
    assert likeness(activation="relu") > 0.88
