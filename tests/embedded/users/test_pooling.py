"""Training on several tables, and the disclosure limits on exact results."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from community import Community, train_exactly
from samples import dataset

from warifu.client import InputError
from warifu.client.jobs.releases import open_release
from warifu.party.keys import digest
from warifu.schemas import control
from warifu.tables.reading.options import Reading


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A community with three owners, and the researcher rex."""
    with closing(Community(tmp_path_factory.mktemp("pooling"))) as community:
        community.owners = [community.user() for _ in range(3)]
        community.rex = community.user("researcher")
        yield community


def stored(world, frames):
    """Have one owner store each frame and share it with rex. Return the tables' addresses."""
    return [world.table(owner, frame, world.rex) for owner, frame in zip(world.owners, frames, strict=False)]


def train(world, *arguments, **options):
    """Return rex's job for an exact result, which the owners have approved."""
    return train_exactly(world.rex, world.owners, *arguments, **options)


def thirds(table, by):
    """Split a table so that its parts differ in scaling, in classes and in the order of their columns."""
    table = table.sort_values(by)
    parts = np.array_split(np.arange(len(table)), 3)
    return [table.iloc[rows, np.roll(range(table.shape[1]), turn)] for turn, rows in enumerate(parts)]


@pytest.mark.parametrize(
    ("name", "settings", "metric", "tolerance"),
    [
        ("wine", {"steps": 100}, "test_accuracy", 0.01),
        ("breast_cancer", {"learner": "linear", "steps": 100}, "test_accuracy", 0.01),
        ("diabetes", {"learner": "linear", "steps": 60}, "test_r2", 0.001),
        ("wine", {"learner": "fuzzy", "rules": 8, "steps": 60}, "test_accuracy", 0.02),
        ("iris", {"learner": "fuzzy", "rules": 16, "steps": 60}, "test_accuracy", 0.02),
        ("iris", {"search": "hpso", "iterations": 2, "particles": 3, "steps": 60, "folds": 2}, "test_accuracy", 0.03),
    ],
)
@pytest.mark.slow
def test_every_learner_does_as_well_as_on_the_concatenated_table(world, plain, name, settings, metric, tolerance):
    table = dataset(name)
    pooled = train(world, stored(world, thirds(table, "target")), "target", test=table, **settings).result()
    whole = plain(table, "target", test=table, **settings)
    assert pooled.metrics[metric] == pytest.approx(whole.metrics[metric], abs=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"learner": "kmeans"}, {"learner": "neural-gas", "steps": 30, "folds": 2}])
def test_clusters_are_as_tight_as_on_the_concatenated_table(world, plain, settings):
    table = dataset("wine")
    pooled = train(world, stored(world, thirds(table, "target")), "target", clusters=3, **settings).result()
    whole = plain(table, "target", clusters=3, **settings)
    # Each model states its loss in its own scaling, so both are measured again in one.
    rows = table.drop(columns="target")

    def loss(model):
        centres = pd.DataFrame(model.explain().facts["centres"])[rows.columns]
        offsets = (rows.to_numpy()[:, None] - centres.to_numpy()) / rows.to_numpy().std(0)
        return np.square(offsets).sum(-1).min(1).mean()

    assert loss(pooled) == pytest.approx(loss(whole), abs=0.3)


def clinic(rows, seed, wards):
    """Return patients whose stay is exactly linear in dose and ward. The seed also shifts the doses."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"dose": random.normal(100 * seed, 5 + seed, rows).round(2), "ward": random.choice(wards, rows)}
    )
    effects = {"east": 0, "west": 10, "north": -20}
    return table.assign(stay=0.5 * table.dose + table.ward.str.lower().map(effects))


def test_columns_categories_and_scales_are_united_exactly(world):
    first = clinic(60, 1, ["east", "west"])
    second = clinic(80, 2, ["West", "north"])
    third = clinic(70, 3, ["east"])
    second.loc[[3, 50], "stay"] = None
    tables = stored(world, [first, second.rename(columns={"dose": "Dose"})])
    job = train(world, [*tables, third[["stay", "ward", "dose"]]], "stay", learner="linear")
    assert (job.summary.rows, job.summary.rows_without_target) == (208, 2)
    model = job.result()
    everything = pd.concat([first, second.dropna(), third])
    assert model.encoding.features == ["dose", "ward is east", "ward is north", "ward is west"]
    assert model.predict(everything) == pytest.approx(everything.stay, abs=0.05)


def test_several_files_train_as_their_concatenation(both, plain):
    table = dataset("wine").sort_values("target", kind="stable")
    table.iloc[::9, 2] = None
    whole = plain(table, "target", steps=30, activation="sigmoid")
    for model in both([table[:50], table[50:].iloc[:, ::-1]], "target", steps=30, activation="sigmoid"):
        assert model.predict_proba(table) == pytest.approx(whole.predict_proba(table), abs=0.01)
        assert list(model.classes) == [0, 1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="dose"), r"owner1/t\d+ has no column 'dose'.*`ignore`"),
        (lambda table: table.assign(extra=table.dose), r"owner0/t\d+ has no column 'extra'"),
        (
            lambda table: table.assign(dose=["low", "high"] * 30),
            r"owner0/t\d+, column 'dose' holds numbers, but in owner1/",
        ),
        (lambda table: table.assign(ward=[0, 1] * 30), r"owner1/t\d+, column 'ward' holds numbers, but in owner0/"),
        (lambda table: table.assign(stay=None), r"owner1/t\d+, column 'stay' is empty"),
    ],
)
def test_mismatch_is_refused_before_training_by_table_and_column(world, change, message):
    table = clinic(60, 1, ["east", "west"])
    jobs_before = len(world.rex.jobs())
    with pytest.raises(InputError, match=message):
        train(world, stored(world, [table, change(table)]), "stay")
    assert len(world.rex.jobs()) == jobs_before


def test_table_cannot_be_named_twice(world):
    with pytest.raises(InputError, match="twice"):
        train(world, stored(world, [dataset("iris")]) * 2, "target")


def test_rare_categories_identifiers_extremes_and_losses_are_not_released(world, tmp_path):
    table = clinic(100, 1, ["east", "west"]).assign(
        name=[f"Person {n}" for n in range(100)],
        nhs_number=np.arange(100) * 7919 + 4_000_000,
        mrn=[f"A{n % 12}" for n in range(100)],
        visitId=[None, *(np.arange(99) // 3 * 13)],
        implant=[0.0] * 99 + [73.25],
    )
    table["outcome"] = np.where(table.ward == "east", "well", "ill")
    table.loc[:3, "ward"] = "Zanzibar"
    table["note"] = ["kuru"] * 2 + ["none", "some"] * 49
    table.loc[5, "dose"] = 181.37
    (address,) = stored(world, [table])
    card = world.rex.data.card(address)
    job = train(world, address, "outcome", ignore=["stay"], steps=30)
    job.result().save(tmp_path / "model")
    assert (job.summary.rows, list(job.result().classes)) == (100, ["ill", "well"])
    assert job.result().encoding.features == [
        "dose",
        "ward is east",
        "ward is west",
        "implant",
        "note is none",
        "note is some",
    ]
    without_sealed_bytes = {"columns": {"__all__": {"numbers": {"gaps"}, "categories": {"gaps"}}}}
    seen = card.model_dump_json(exclude=without_sealed_bytes).encode() + (tmp_path / "model").read_bytes()
    for word in (b"Zanzibar", b"kuru", b"Person"):
        assert word not in seen
    numbers = {column.name: column.numbers for column in card.columns if column.numbers}
    assert list(numbers) == ["dose", "stay", "implant"]
    assert (numbers["implant"].scaling.origin, numbers["implant"].typical) == (0, 0)
    low, high = numbers["dose"].scaling.decode(np.array([numbers["dose"].low, numbers["dose"].high]))
    assert low < np.sort(table.dose)[4] < np.sort(table.dose)[-5] < high < 140
    assert numbers["dose"].scaling.origin != pytest.approx(table.dose.mean(), abs=1e-4)
    report = world.rex.connection.ask(control.ShowJob(job=job.id, with_job=True, releases_after=0), control.JobReport)
    *on_the_way, _ = (
        open_release(world.rex.connection.keyring, digest(report.job.content), each) for each in report.releases
    )
    assert on_the_way
    assert not any(release.values for release in on_the_way)


@pytest.mark.parametrize(
    "settings",
    [
        {"learner": "kmeans", "clusters": 3},
        {"learner": "neural-gas", "clusters": 3, "steps": 20},
        {"learner": "kmeans", "clusters": 3, "steps": 20, "learning_rate": 1e-4},
    ],
)
def test_no_centre_is_released_for_a_small_cluster_or_lies_on_a_row(world, settings):
    random = np.random.default_rng(0)
    rows = np.concatenate(
        [random.normal(size=(50, 6)), random.normal(size=(46, 6)) + 9, random.normal(size=(4, 6)) - 30]
    )
    model = train(world, stored(world, [pd.DataFrame(rows).add_prefix("x")]), **settings).result()
    scaled_columns = zip(model.encoding.inputs, model.arrays["centres"].T, strict=True)
    centres = np.column_stack([column.decode(scaled) for column, scaled in scaled_columns])
    large_cluster_means = np.array([rows[:50].mean(0), rows[50:96].mean(0)])
    assert model.metrics["clusters_withheld"] == 1
    assert centres[centres[:, 0].argsort()] == pytest.approx(large_cluster_means, abs=0.02)
    assert sum(model.report.shares) == pytest.approx(1)


def test_fuzzy_rules_do_not_start_on_single_rows(world):
    table = dataset("wine")
    model = train(world, stored(world, [table]), "target", learner="fuzzy", steps=20, learning_rate=0.002).result()
    centres = (model.arrays["v"] / model.arrays["u"]).T
    rows = model.features(table, Reading())
    assert np.linalg.norm(centres[:, None] - rows, axis=-1).min() > 0.5


def test_rare_outcomes_are_not_dropped_where_that_would_bias_the_model(world):
    common, rare = (clinic(100, 1, ["east"]).assign(outcome=["died"] * n + ["lived"] * (100 - n)) for n in (6, 4))
    tables = stored(world, [common, rare])
    with pytest.raises(InputError, match=r"owner1/t\d+, column 'outcome' withholds rare values.*`allow_rare`"):
        train(world, tables, "outcome")
    world.owners[1].data.add(
        world.file(rare), tables[1], secret=True, replace=True, allow_rare=["outcome"], new_card=True
    )
    assert train(world, tables, "outcome", steps=20).result().metrics["train_largest_class"] == pytest.approx(0.95)


def test_missing_cell_trains_as_it_predicts_and_an_outlier_fails_no_fuzzy_job(world):
    tables = [clinic(100, seed, ["east"]).drop(columns="ward") for seed in (1, 3)]
    for table in tables:
        table.loc[:9, ["dose", "stay"]] = None, 7.0
    model = train(world, stored(world, tables), "stay", learner="linear").result()
    rows = pd.concat(tables)
    assert model.predict(rows) == pytest.approx(rows.stay, abs=0.05)
    outlying = tables[0].dropna()
    outlying.loc[50, "dose"] = 1e5
    assert train(world, stored(world, [outlying]), "stay", learner="fuzzy", steps=30).result().report.steps == 30
