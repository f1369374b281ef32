"""The papers' own protocol."""

import json

import numpy as np
import pytest
from community import logged_refusal
from samples import dataset
from scipy.special import expit

from warifu.client import InputError, Model, connect
from warifu.client.jobs.sdcd import prepare_sdcd
from warifu.learning.programs.sdcd import Sdcd
from warifu.learning.programs.train import Train
from warifu.learning.sdcd import shares
from warifu.learning.sdcd.neural_gas import NeuralGasServer, NeuralGasWorker
from warifu.learning.sdcd.parties import Together
from warifu.learning.sdcd.swarm import search
from warifu.schemas.jobs import JobRecord
from warifu.tables.pooling.carding import Choices

pytestmark = pytest.mark.slow

IRIS = dataset("iris")
WIDTH, NUMBERS = "petal width (cm)", IRIS.drop(columns="target")


def test_worked_example_of_tables_i_and_ii():
    a, b = np.array([4, -1, 3]), np.array([3, 2, 3])
    big_a, big_b = np.array([-1, 2, -3]), np.array([2, -4, -1])
    assert ((a + b).tolist(), shares.add(a, b), shares.subtract(a, b)) == ([7, 1, 6], 14, -2)
    assert ((big_a * big_b).tolist(), shares.multiply(big_a, big_b), shares.divide(big_a, big_b)) == (
        [-2, -8, 3],
        48,
        0.75,
    )


@pytest.mark.parametrize("count", [1, 2, 3, 10])
def test_four_operations_on_random_shares(count):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 100))
    sums, products = ([divide(each, count, random) for each in (a, b)] for divide in (shares.in_sum, shares.in_product))
    results = [shares.add(*sums), shares.subtract(*sums), shares.multiply(*products), shares.divide(*products)]
    assert np.allclose(results, [a + b, a - b, a * b, a / b], rtol=1e-9)


@pytest.fixture(scope="module")
def cluster(profile):
    with connect(profile) as client:
        yield client


def trained(client, table, target, **settings):
    return client.train(table, target, protocol="sdcd", warn=lambda _: None, **settings).result(120)


def without_a_bus(table, target, count=3, **settings):
    """Return the job's program and rows, and a link to its workers before the first step."""
    prepared = prepare_sdcd(Train.parse_options(settings | {"target": target}), table, Choices(None))
    worker = prepared.program.worker(prepared.program.divide(prepared.matrix, count))
    return prepared.program, prepared.matrix, Together(worker)


def start_and_first_record(table, target, count=3, **settings):
    program, matrix, link = without_a_bus(table, target, count, steps=1, **settings)
    server = program.server(link)
    server.start(1)
    row = matrix[server.choices.integers(len(matrix), size=1)[0]]
    start = {name: each[..., 0, 0].copy() for name, each in link.worker.parameters.items()}
    return start, *np.split(row, [program.learner.features])


def gradient(function, point):
    steps = np.eye(point.size).reshape(-1, *point.shape) * 1e-6
    return np.reshape([(function(point + step) - function(point - step)) / 2e-6 for step in steps], point.shape)


def test_step_of_table_v_is_gradient_descent_on_the_shares(cluster):
    start, x, d = start_and_first_record(IRIS, "target", hidden=4)

    def error(w, v):
        return np.square(d - expit(v.prod(0) @ np.r_[1, expit(w.prod(0) @ np.r_[1, x])])).sum() / 2

    w = start["w"] - 0.1 * gradient(lambda w: error(w, start["v"]), start["w"])
    v = start["v"] - 0.1 * gradient(lambda v: error(start["w"], v), start["v"])
    arrays = trained(cluster, IRIS, "target", hidden=4, steps=1).arrays
    assert not np.allclose(w, start["w"], atol=1e-5)
    assert pytest.approx(w.prod(0), abs=1e-9) == np.r_[arrays["bias_0"], arrays["weights_0"]].T
    assert pytest.approx(v.prod(0), abs=1e-9) == np.r_[arrays["bias_1"], arrays["weights_1"]].T


@pytest.mark.parametrize(("learner", "pulls"), [("kmeans", [1, 0, 0]), ("neural-gas", np.exp([0, -10, -20]))])
def test_step_of_table_vi_is_the_conventional_one(cluster, learner, pulls):
    start, x, _ = start_and_first_record(NUMBERS, None, learner=learner, clusters=3)
    expected = start["w"].sum(0)
    for pull, vector in zip(pulls, np.argsort(np.linalg.norm(x - expected, axis=1)), strict=True):
        expected[vector] += 0.1 * pull * (x - expected[vector])
    centres = trained(cluster, NUMBERS, None, learner=learner, clusters=3, steps=1).arrays["centres"]
    assert centres == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("count", [3, 10])
def test_step_of_the_fuzzy_papers_table_ii_is_gradient_descent(cluster, count):
    start, x, d = start_and_first_record(NUMBERS, WIDTH, count, learner="fuzzy")
    a, b, c = start["a"].sum(0), start["b"], start["c"].sum(0)

    def error(a, b, c):
        strengths = np.exp(-np.square((x - a) / b.prod(0)).sum(1) / 2)
        return (d[0] - strengths @ c / strengths.sum()) ** 2 / 2

    new_a, new_c = a - 0.01 * gradient(lambda a: error(a, b, c), a), c - 0.1 * gradient(lambda c: error(a, b, c), c)
    new_b = (b - 0.01 * gradient(lambda b: error(a, b, c), b)).prod(0)
    with connect(workers=10) as embedded:
        arrays = trained(cluster if count == 3 else embedded, NUMBERS, WIDTH, learner="fuzzy", steps=1).arrays
    assert pytest.approx(new_a, abs=1e-9) == (arrays["v"] / arrays["u"]).T
    assert 1 / (arrays["u"].T * np.sqrt(2)) == pytest.approx(new_b, abs=1e-9)
    assert (arrays["consequents"] + arrays["default"])[:, 0] == pytest.approx(new_c, abs=1e-9)


def test_table_viii_on_shares_is_hpso_as_written_out_here():
    x, random = NUMBERS.to_numpy() / 8, np.random.default_rng(5)

    def energy(w):
        return np.square(x[:, None] - w).sum(-1).min(1).mean()

    def locally(ws):
        for done, record in enumerate(random.integers(len(x), size=7)):
            for w in ws:
                nearest = np.square(x[record] - w).sum(1).argmin()
                w[nearest] += 0.1 * 0.8 ** (done / 7) * (x[record] - w[nearest])

    here = np.array([x[random.choice(len(x), 3, replace=False)] for _ in range(4)])
    bests, velocities = here.copy(), 0
    for _ in range(3):
        r1, r2 = random.random(2)
        velocities = 0.7 * velocities + 1.4 * r1 * (bests - here) + 1.4 * r2 * (min(bests, key=energy) - here)
        here += velocities
        locally([*here, *bests])
        bests = np.array([min(pair, key=energy) for pair in zip(bests, here, strict=True)])
    worker = NeuralGasWorker(table := shares.in_sum(x[..., None], 3, random), table[:, :, :0])
    search(NeuralGasServer(Together(worker), len(x), 1, 5, 3, gas=False), 4, 3, 7)
    assert worker.parameters["w"].sum(0)[..., 0, 0] == pytest.approx(min(bests, key=energy), abs=1e-12)


@pytest.mark.parametrize(
    ("table", "target", "settings"),
    [
        (IRIS, "target", {"steps": 160}),
        (IRIS, "target", {"search": "hpso", "particles": 3, "iterations": 2, "steps": 30}),
        (NUMBERS, WIDTH, {"steps": 100, "hidden": 3}),
        (NUMBERS, WIDTH, {"learner": "fuzzy", "steps": 600, "stop_at": 0.2}),
        (NUMBERS, None, {"learner": "neural-gas", "clusters": 3, "search": "hpso", "iterations": 2, "steps": 30}),
        (NUMBERS, None, {"learner": "kmeans", "clusters": 3, "steps": 200}),
    ],
)
def test_run_over_rabbitmq_equals_the_run_without_a_bus_and_its_model_predicts_alike(cluster, table, target, settings):
    program, _, link = without_a_bus(table, target, **settings)
    program.serve(link, lambda *_: None)
    model = trained(cluster, table, target, test=table, **settings)
    assert model.parameters == pytest.approx(program.parameters(link.worker.parameters), rel=1e-8, abs=1e-10)
    name = next(name for name in ("accuracy", "rmse", "loss") if f"test_{name}" in model.metrics)
    assert model.metrics[f"test_{name}"] == pytest.approx(model.metrics[f"train_{name}"])
    assert model.report.steps < program.max_steps or "stop_at" not in settings


def test_it_never_runs_on_a_stored_table(community):
    ann = community.user(name="ann")
    table = community.table(ann, IRIS)
    with pytest.raises(InputError, match="one file of your own"):
        ann.train(table, "target", protocol="sdcd")
    secure = ann.train(table, learner="kmeans", clusters=2, steps=1)
    job = JobRecord.unpack(secure.signed().content)
    ann.connection.submit(job.replace(id="1" * 16, spec=Sdcd(learner=secure.program.learner).spec()))
    assert logged_refusal(ann, "divided for it", "worker-1")


def test_command_says_what_the_servers_learn_and_refuses_what_the_papers_lack(warifu, iris_csv, tmp_path):
    train = ["train", iris_csv, "--target", "target", "--protocol", "sdcd"]
    done = warifu(*train, "--learner", "kmeans", "--clusters", 3, "--steps", 300, "--out", "model", "--json")
    assert "each worker by itself, can work out every row" in done.stderr
    assert json.loads(done.stdout)["protocol"] == Model.load(tmp_path / "model").report.protocol == "sdcd"
    assert "no --folds" in warifu(*train, "--folds", 3, status=2).stderr
