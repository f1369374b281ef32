"""The fuzzy inference system and its rules."""

import json
import runpy

import numpy as np
import pytest
from samples import dataset, folds
from scipy.optimize import approx_fprime

from warifu.learning.learners.fuzzy import DEFAULT_RULE_STRENGTH
from warifu.research.papers.functions import FUZZY, PAPERS_ERRORS, sample
from warifu.tables.explaining import rules


def test_gradient_is_the_numerical_one(plain):
    random = np.random.default_rng(0)
    model = plain(
        dataset("iris")[["sepal width (cm)", "petal width (cm)", "target"]], "target", learner="fuzzy", rules=4
    )
    learner = model.learner
    x = random.uniform(-1, 1, (7, 2))
    y = random.normal(size=(7, 3))
    parameters = random.normal(size=learner.size)
    numerical = approx_fprime(parameters, lambda p: np.square(learner.predict(p, x) - y).sum() / 2)
    gradient, _ = learner.batch_gradient(parameters, np.hstack([x, y]), {})
    # The last three are the default answer, which is not trained.
    assert gradient.values[:-3] == pytest.approx(numerical[:-3], abs=1e-5)


@pytest.mark.parametrize("equation", FUZZY)
def test_error_is_below_the_papers(plain, equation):
    train, test = sample(equation, 0)
    model = plain(train, "y", test=test, learner="fuzzy")
    assert model.learner.rules == (81,)
    assert model.metrics["test_rmse"] ** 2 * 1e4 < PAPERS_ERRORS[equation]


@pytest.mark.slow
def test_secure_grid_matches_plain(both):
    train, test = sample(19, 0)
    secure, plain = both(train, "y", test=test, learner="fuzzy")
    assert secure.metrics["test_rmse"] == pytest.approx(plain.metrics["test_rmse"], rel=0.03)
    assert np.abs(secure.predict(test) - plain.predict(test)).max() < 2e-3


@pytest.mark.slow
def test_many_inputs_get_scattered_rules(both):
    train, test = next(folds("wine"))
    secure, plain = both(train, "target", test=test, learner="fuzzy", steps=60)
    assert (secure.learner.grid, secure.learner.rules) == (False, (24,))
    assert secure.metrics["test_accuracy"] == plain.metrics["test_accuracy"] > 0.9
    assert np.abs(secure.parameters - plain.parameters).max() < 2e-3


@pytest.mark.slow
def test_grid_grows_until_the_threshold_is_reached(both, plain):
    train, _ = sample(25, 0)
    secure, same = both(train, "y", learner="fuzzy", stop_at=1e-3, steps=60)
    assert secure.learner.rules == same.learner.rules
    assert secure.learner.rules[0] in (9, 16, 25, 36)
    assert secure.report.steps == same.report.steps < 6 * 60
    assert secure.metrics["train_rmse"] ** 2 < 1e-3
    assert plain(train, "y", learner="fuzzy", stop_at=0.5).learner.rules == (4,)
    assert plain(train, "y", learner="fuzzy", stop_at=1e-12, patience=1, steps=30).learner.rules == (49,)


def test_row_far_from_every_rule_gets_the_mean(client, plain):
    train, _ = sample(24, 0)
    far = {"x1": [50, -1e300], "x2": [1e6, 40]}
    assert plain(train, "y", learner="fuzzy").predict(far, extrapolate=True) == pytest.approx(
        train["y"].mean(), abs=1e-4
    )
    shared = client.train(train, "y", learner="fuzzy", steps=20, keep_shared=True).result()
    assert shared.predict(far, extrapolate=True) == pytest.approx(train["y"].mean(), abs=5e-3)


def test_rules_in_the_users_units_give_the_models_answers(plain):
    train, test = ({"dose": 200 + 50 * t["x1"], "age": 90 * t["x2"], "y": 7 + 3 * t["y"]} for t in sample(24, 0))
    model = plain(train, "y", learner="fuzzy", rules=9)
    *found, default = rules(model)
    strengths = np.array(
        [
            np.prod([np.exp(-(((test[c.feature] - c.centre) / c.width) ** 2) / 2) for c in r.conditions], 0)
            for r in found
        ]
    )
    answers = (np.array([r.consequent["y"] for r in found]) @ strengths + DEFAULT_RULE_STRENGTH * default.answer) / (
        strengths.sum(0) + DEFAULT_RULE_STRENGTH
    )
    assert answers == pytest.approx(model.predict(test))
    centres = {name: [r.conditions[at].centre for r in found] for at, name in enumerate(["dose", "age"])}
    assert [r.answer for r in found] == pytest.approx(model.predict(centres))
    assert sum(rule.share for rule in (*found, default)) == pytest.approx(1)


def test_rules_plot_prints_no_escape_from_a_columns_name(warifu, tmp_path):
    dataset("iris").rename(columns={"petal length (cm)": "petal\x1b[2J"}).to_csv(tmp_path / "odd.csv", index=False)
    warifu("train", "odd.csv", "--target", "target", "--learner", "fuzzy", "--protocol", "plain", "--out", "model")
    done = warifu("rules", "model", "--plot", "sets.png")
    assert "petal\\x1b[2J" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_rules_command(warifu, iris_csv, tmp_path):
    warifu("train", iris_csv, "--target", "target", "--learner", "fuzzy", "--protocol", "plain", "--out", "model")
    words = warifu("rules", "model", "--plot", "sets.png").stdout
    assert "petal length (cm) is low (" in words
    assert "then target is setosa." in words
    assert (tmp_path / "sets.png").read_bytes().startswith(b"\x89PNG")
    assert len(json.loads(warifu("rules", "model", "--json").stdout)) == 82
    done = warifu("train", iris_csv, "--target", "target", "--protocol", "plain", "--out", "network", "--stop-at", 1e-9)
    assert "without reaching --stop-at" in done.stderr
    assert "--learner fuzzy" in warifu("rules", "network", status=2).stderr


@pytest.mark.slow
def test_obstacle_avoidance_example(repository, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["example", "--plot", str(tmp_path / "paths.png")])
    runpy.run_path(repository / "examples" / "obstacle_avoidance.py", run_name="__main__")
    output = capsys.readouterr().out
    assert (output.count(": success"), output.count("If obstacle distance is")) == (3, 8)
    assert (tmp_path / "paths.png").exists()
