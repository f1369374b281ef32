"""`leak-test` and `reproduce`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from warifu.client import InputError
from warifu.research.leaks.leak_test import leak_test
from warifu.research.papers import data_sets, experiments, figures
from warifu.research.papers.experiments import Budget


@pytest.mark.parametrize("learner", ["mlp", "fuzzy", "kmeans", "neural-gas"])
def test_server_0_and_each_worker_rebuild_the_rows_under_the_papers_protocol(learner):
    findings = leak_test("sdcd", learner, None)
    assert [finding.party for finding in findings] == ["coordinator", "worker-1", "worker-2", "worker-3"]
    assert min(finding.feature_correlation for finding in findings) >= 0.99


@pytest.mark.parametrize("learner", ["mlp", "linear", "fuzzy", "kmeans", "neural-gas"])
def test_every_party_is_at_chance_under_the_secure_protocol(learner):
    findings = leak_test("secure", learner, None)
    assert len(findings) == 7
    assert not [finding.party for finding in findings if finding.leaks]


@pytest.mark.parametrize("fault", ["reused-mask", "zero-masks", "collusion"])
def test_a_broken_engine_is_found_out(fault):
    found = {finding.party: finding for finding in leak_test("secure", "mlp", fault)}
    leaking = found["coordinator + worker-1" if fault == "collusion" else "worker-1"]
    assert (leaking.feature_correlation > 0.99, leaking.uniformity_p) == (True, 0)
    assert not found["coordinator + gateway-1"].leaks


@pytest.mark.slow
def test_leak_test_command(warifu, tmp_path):
    findings = json.loads(warifu("leak-test", "--json", "--plot", "rows.png").stdout)
    assert all(finding["party"] and finding["feature_correlation"] < 0.3 for finding in findings)
    assert (tmp_path / "rows.png").stat().st_size > 10_000


def test_reproduce_gives_every_cell_and_marks_those_out_of_reach(warifu):
    done = warifu("reproduce", "table-iv", "--effort", 0.02, "--trials", 2, "--json")
    cells = json.loads(done.stdout)
    assert "reduced budget" in done.stderr
    assert len({(cell["method"], cell["measure"], cell["column"]) for cell in cells}) == len(cells) == 4 * 2 * 4
    assert all(cell["mean"] > 0 < cell["standard_error"] for cell in cells)
    assert {cell["passes"] for cell in cells if cell["measure"] == "learn"} == {False, None}
    assert "experiments are" in warifu("reproduce", "X", status=2).stderr


@pytest.mark.parametrize(
    ("table", "method", "servers", "swarm"), [("XIII", "NG", 1, False), ("XIV", "HPSO, divided", 3, True)]
)
def test_clustering_tables_are_reproduced_on_iris(table, method, servers, swarm):
    for column, measure, values in experiments.clusters(
        data_sets.load("iris", None), table == "XIII", servers, swarm, Budget(4, 1)
    ):
        assert values.mean() <= figures.limit(table, measure, figures.printed(table, method, measure, column))


def test_table_xi_is_reproduced_on_iris():
    results = experiments.table_xi(data_sets.load("iris", None), 3, False, Budget(2, 0.5))
    assert all(
        values.mean() <= figures.printed("XI", "BP, divided", measure, "iris") + 3 for _, measure, values in results
    )


def test_data_from_openml_loses_its_incomplete_rows_or_says_what_to_do(monkeypatch):
    x = np.random.default_rng(0).uniform(1, 10, (699, 9))
    x[:16, 5] = np.nan
    answers = SimpleNamespace(rows=(x, np.array(["benign", "malignant"] * 350)[:699]))

    def fetch(**_):
        if not answers.rows:
            raise OSError
        return answers.rows

    monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch)
    assert (data_sets.load("bcw", None).x.max(0) == 1).all()
    answers.rows = None
    with pytest.raises(InputError, match="--data"):
        data_sets.load("bcw", None)
