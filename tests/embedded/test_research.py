"""The leak test finds leaks just where there are some, and the papers' experiments come near their figures."""

import json
from unittest.mock import Mock

import numpy as np
import pytest

from warifu.client import InputError
from warifu.research.leaks import joins
from warifu.research.leaks.leak_test import join_findings, leak_test, regression_findings, sorting_findings
from warifu.research.papers import data_sets, figures, hpso_paper
from warifu.research.papers.experiments import Budget
from warifu.research.papers.hpso_paper import Method


@pytest.mark.parametrize("learner", ["mlp", "fuzzy", "kmeans", "neural-gas"])
@pytest.mark.slow
def test_server_0_and_each_worker_rebuild_the_rows_under_the_papers_protocol(learner):
    findings = leak_test("sdcd", learner, None)
    assert [finding.party for finding in findings] == ["coordinator", "worker-1", "worker-2", "worker-3"]
    assert min(finding.feature_correlation for finding in findings) >= 0.99


@pytest.mark.parametrize(
    "learner",
    [
        pytest.param("mlp", marks=pytest.mark.slow),
        "linear",
        pytest.param("fuzzy", marks=pytest.mark.slow),
        "kmeans",
        pytest.param("neural-gas", marks=pytest.mark.slow),
        pytest.param("trees", marks=pytest.mark.slow),
    ],
)
def test_every_party_is_at_chance_under_the_secure_protocol(learner):
    findings = leak_test("secure", learner, None)
    assert len(findings) == 7
    assert not [finding.party for finding in findings if finding.leaks]


@pytest.mark.parametrize("fault", ["reused-mask", "zero-masks", "collusion"])
@pytest.mark.parametrize("learner", ["mlp", "trees"])
@pytest.mark.slow
def test_a_broken_engine_is_found_out(learner, fault):
    found = {finding.party: finding for finding in leak_test("secure", learner, fault)}
    leaking = found["coordinator + worker-1" if fault == "collusion" else "worker-1"]
    # Trees take no steps whose openings could be subtracted, so there a reused mask shows only by its repeats.
    assert leaking.feature_correlation > 0.99 or (learner, fault) == ("trees", "reused-mask")
    assert leaking.uniformity_p == 0
    assert not found["coordinator + gateway-1"].leaks


def test_no_group_of_workers_learns_the_order_of_what_it_sorts():
    findings = sorting_findings(None)
    assert len(findings) == 6
    assert not [finding.party for finding in findings if finding.leaks]


@pytest.mark.parametrize("fault", ["no-shuffle", "reused-mask", "zero-masks", "collusion"])
@pytest.mark.slow
def test_a_broken_sort_is_found_out(fault):
    findings = sorting_findings(fault)
    if fault == "collusion":
        assert [finding.leaks for finding in findings] == [False] * 6 + [True]
    else:
        assert all(finding.leaks for finding in findings)
    if fault != "reused-mask":
        assert max(finding.feature_correlation for finding in findings) > 0.99


@pytest.mark.parametrize("fault", [None, "reused-mask", "zero-masks", "collusion"])
@pytest.mark.slow
def test_a_regression_leaks_only_if_the_engine_is_broken(fault):
    findings = regression_findings(fault)
    expected = {None: [False] * 7, "collusion": [False] * 7 + [True]}.get(fault, [False] + [True] * 6)
    assert [finding.leaks for finding in findings] == expected
    if fault in ("zero-masks", "collusion"):
        assert findings[-1].feature_correlation > 0.99


@pytest.mark.parametrize("fault", [None, "reused-mask", "zero-masks", "collusion", "no-shuffle"])
@pytest.mark.slow
def test_a_join_shows_who_matched_only_if_the_engine_is_broken(fault):
    findings = join_findings(fault)
    expected = {None: [False] * 7, "collusion": [False] * 7 + [True]}.get(fault, [False] + [True] * 6)
    assert [finding.leaks for finding in findings] == expected
    if fault not in (None, "reused-mask"):
        assert findings[-1].feature_correlation > 0.99


@pytest.mark.slow
def test_messages_of_a_join_have_the_same_sizes_whatever_the_overlap():
    def sizes(overlap):
        keys = joins.members()
        keys[overlap:] += joins.ROWS
        return {key: len(frame) for key, frame in joins.record_join(keys).sealed_frames().items()}

    few, many = sizes(10), sizes(200)
    assert len(few) > 100
    assert few == many


@pytest.mark.slow
def test_leak_test_command(warifu, tmp_path):
    findings = json.loads(warifu("leak-test", "--json", "--plot", "rows.png").stdout)
    *others, exact = findings
    assert others[-1]["party"] == "submitter, private results"
    assert all(finding["party"] and finding["feature_correlation"] < 0.3 for finding in others)
    assert (exact["party"], exact["leaks"]) == ("submitter, exact results", True)
    assert exact["feature_correlation"] > 0.99
    assert (tmp_path / "rows.png").stat().st_size > 10_000


@pytest.mark.slow
def test_reproduce_gives_every_cell_and_marks_those_out_of_reach(warifu):
    done = warifu("reproduce", "table-iv", "--effort", 0.02, "--trials", 2, "--json")
    cells = json.loads(done.stdout)
    assert "reduced budget" in done.stderr
    assert len({(cell["method"], cell["measure"], cell["column"]) for cell in cells}) == len(cells) == 4 * 2 * 4
    assert all(cell["mean"] > 0 < cell["standard_error"] for cell in cells)
    assert {cell["passes"] for cell in cells if cell["measure"] == "learn"} == {False, None}


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["X"], "The experiments are IX, XI,"),
        (["IX", "--trials", 1], "--trials must be from 2 to 100, and --effort above 0 and at most 10,000."),
        (["IX", "--method", "NG"], "There is no --method 'NG'. They are: BP; BP, divided;"),
    ],
)
def test_reproduce_refuses_what_it_cannot_run(warifu, arguments, error):
    assert error in warifu("reproduce", *arguments, status=2).stderr


def assert_reproduced(table, row, results):
    """Assert that both measures of a table's row come near enough to the printed ones."""
    results = list(results)
    assert len(results) == 2
    for column, measure, values in results:
        assert values.mean() <= figures.limit(table, measure, figures.printed(table, row, measure, column))


@pytest.mark.parametrize(
    ("table", "row", "method"),
    [("XIII", "NG", Method(servers=1, swarm=False)), ("XIV", "HPSO, divided", Method(servers=3, swarm=True))],
)
def test_clustering_tables_are_reproduced_on_iris(table, row, method):
    iris = data_sets.load("iris", None)
    gas = table == "XIII"
    assert_reproduced(table, row, hpso_paper.clusters(iris, gas, method, Budget(trials=4, effort=1)))


@pytest.mark.slow
def test_table_xi_is_reproduced_on_iris():
    iris = data_sets.load("iris", None)
    results = hpso_paper.table_xi(iris, Method(servers=3, swarm=False), Budget(trials=2, effort=0.5))
    assert_reproduced("XI", "BP, divided", results)


def test_data_from_openml_loses_its_incomplete_rows(monkeypatch):
    x = np.random.default_rng(0).uniform(1, 10, (699, 9))
    x[:16, 5] = np.nan
    labels = np.resize(["benign", "malignant"], 699)
    monkeypatch.setattr("sklearn.datasets.fetch_openml", Mock(return_value=(x, labels)))
    data = data_sets.load("bcw", None)
    assert len(data.x) == 683
    assert (data.x.max(0) == 1).all()


def test_without_openml_the_error_says_what_to_do(monkeypatch):
    monkeypatch.setattr("sklearn.datasets.fetch_openml", Mock(side_effect=OSError))
    with pytest.raises(InputError, match=r"Pass `data` with a folder that has bcw\.csv"):
        data_sets.load("bcw", None)
