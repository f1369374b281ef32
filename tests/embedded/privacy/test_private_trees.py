"""Trees on other people's rows: private by default, and within the disclosure limits when exact."""

import numpy as np
import pytest
from cohorts import people, without_others
from community import entries, train_exactly
from forests import rows_behind_leaves
from real_tables import FOR_PRIVATE_TREES, logistic_regression, score, splits
from sklearn.metrics import r2_score, roc_auc_score

from warifu.client import NotPermittedError
from warifu.sharing.engine import PlainEngine
from warifu.tables.explaining import forest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def three_sources(monkeypatch):
    """Have floats get the noise of three workers."""
    add_one = PlainEngine.add_noise

    def add_noise(engine, values, deviation):
        for _ in range(3):
            values = add_one(engine, values, deviation)
        return values

    monkeypatch.setattr(PlainEngine, "add_noise", add_noise)
    monkeypatch.setattr(PlainEngine, "noise_sources", 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", FOR_PRIVATE_TREES)
def test_private_trees_are_near_an_exact_logistic_regression(plain, three_sources, name):
    gaps = []
    for training, test in splits(name, 6):
        ours = score(plain(training, "target", learner="trees", epsilon=3), test)
        gaps.append(ours - score(logistic_regression(training), test))
    assert np.mean(gaps) > (0 if name == "mlc_churn" else -0.03)


def test_private_probabilities_of_a_rare_outcome_add_up_to_its_count(plain):
    table = people(20_000).assign(ill=lambda each: each.value > 10).drop(columns=without_others("ill"))
    model = plain(table, "ill", learner="trees", epsilon=3, trees=50)
    assert model.predict_proba(table)[:, 1].mean() == pytest.approx(table.ill.mean(), rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ill", "grade", "value"])
def test_trees_are_private_under_a_grant_and_their_metrics_are_the_models(community, ann, rex, target):
    table = people(6000).drop(columns=without_others(target))
    path = community.table(ann, table, rex)
    ann.grants.add(path, rex.name)
    model = rex.train(path, target, learner="trees", trees=30).result()
    assert model.privacy.epsilon == pytest.approx(3)
    assert ann.data.budget(path).spent == pytest.approx(3)
    name, figure, lowest = {
        "ill": lambda: ("auc", roc_auc_score(table.ill, model.predict_proba(table)[:, 1]), 0.68),
        "grade": lambda: ("accuracy", (model.predict(table) == table.grade).mean(), 0.47),
        "value": lambda: ("r2", r2_score(table.value, model.predict(table)), 0.4),
    }[target]()
    assert figure > lowest
    assert model.metrics[f"train_{name}"] == pytest.approx(figure, abs=0.03 + 5 * model.metrics[f"train_{name}_error"])


@pytest.mark.slow
def test_private_trees_learn_of_the_cohort_alone(community, ann, rex):
    table = people(8000)[["age", "a"]].assign(y=lambda each: np.where(each.age >= 60, each.a, -each.a) + 0.5)
    path = community.table(ann, table, rex)
    job = rex.train(path, "y", learner="trees", trees=30, where="age >= 60", ignore=["age"])
    ann.inbox.approve(entries(ann, "consent")[0].id)
    cohort = table.query("age >= 60")
    assert r2_score(cohort.y, job.result().predict(cohort)) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("where", ["", "b > -1"])
def test_own_rows_fill_no_leaf_and_shield_no_threshold(community, ann, rex, where):
    theirs, own = people(150), people(600, seed=1).assign(a=lambda each: 3 * each.a)
    options = {"ignore": without_others("value"), "where": where, "sites_differ": ["a"], "trees": 12, "depth": 4}
    job = train_exactly(rex, [ann], [community.table(ann, theirs, rex), own], "value", learner="trees", **options)
    model, counted = job.result(), theirs.query(where or "age > 0")
    assert rows_behind_leaves(model, counted).min() == 5
    for column, thresholds in forest(model).thresholds().items():
        below = (counted[column].to_numpy()[:, None] <= np.array(thresholds)).sum(0)
        assert ((below >= 5) & (below <= len(counted) - 5)).all()
        values = np.sort(counted[column].to_numpy())
        assert np.array(thresholds) == pytest.approx((values[below - 1] + values[below]) / 2, abs=0.01)
    assert model.metrics["train_r2"] > 0.3


def test_owner_reads_the_trees_size_and_what_has_no_private_form_is_refused(community, ann, rex):
    path = community.table(ann, people(200), rex)
    rex.train(path, "ill", learner="trees", trees=7, depth=3, exact=True)
    assert ann.inbox.request(entries(ann, "consent")[0].id).facts()["model"] == "trees, 7 of depth 3"
    for options in ({"folds": 3}, {"patience": 3}, {"class_weight": "balanced"}):
        with pytest.raises((NotPermittedError, ValueError), match="exact"):
            rex.train(path, "ill", learner="trees", **options)
