"""Three sites that export one study in three ways, pooled and federated through codebooks."""

import json
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from community import Community, train_exactly
from sklearn.linear_model import LogisticRegression

from warifu.client import InputError, Model, connect
from warifu.tables.reading.options import Reading

ROWS = 200
AGREED = {
    "age": {"type": "number", "unit": "years", "constraints": {"minimum": 18, "maximum": 110}},
    "glucose": {"type": "number", "unit": "mmol/L", "constraints": {"minimum": 1, "maximum": 40}},
    "sex": {"type": "string", "categories": ["female", "male"]},
    "died": {"type": "string", "categories": ["no", "yes"]},
}
MAPPINGS = [
    {},
    {
        "age": {"names": ["AGE_DAYS"], "factor": 1 / 365.25},
        "glucose": {"names": ["GLU"], "factor": 1 / 18},
        "sex": {"replace": {"1": "male", "2": "female"}},
        "died": {"names": ["status"], "replace": {"1": "no", "2": "yes"}},
    },
    {
        "age": {"names": ["Alter"]},
        "glucose": {"names": ["Glukose"], "replace": {"<4": 3.5}},
        "sex": {"names": ["Geschlecht"], "replace": {"W": "female", "M": "male"}},
        "died": {"names": ["verstorben"], "replace": {"N": "no", "J": "yes"}},
    },
]


def patients(seed):
    """Return one site's patients in the agreed form. They are older with each seed."""
    random = np.random.default_rng(seed)
    age = random.normal(50 + 10 * seed, 8, ROWS).round()
    glucose = random.lognormal(1.8, 0.3, ROWS).round(1)
    glucose[glucose < 4] = 3.5
    is_male = random.random(ROWS) < 0.5
    died = random.logistic(size=ROWS) < 0.05 * (age - 65) + 0.4 * (glucose - 6) + 0.6 * is_male
    sex = np.where(is_male, "male", "female")
    return pd.DataFrame({"age": age, "glucose": glucose, "sex": sex, "died": np.where(died, "yes", "no")})


def write_codebook(path, fields, mapping=None):
    fields = [{"name": name, "site": (mapping or {}).get(name, {})} | field for name, field in fields.items()]
    path.write_text(json.dumps({"fieldsMatch": "subset", "fields": fields}))
    return path


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The three exports, their codebooks, the one clean table, and scikit-learn's risks for its rows."""
    folder = tmp_path_factory.mktemp("sites")
    north, east, south = map(patients, range(3))
    clean = pd.concat([north, east, south])
    files = [folder / name for name in ("north.csv", "east.tsv", "south.csv")]
    north.to_csv(files[0], index=False)
    exported = {
        "status": east.died.map({"no": 1, "yes": 2}),
        "GLU": (east.glucose * 18).round(1),
        "SEX": east.sex.map({"male": 1, "female": 2}),
        "AGE_DAYS": east.age * 365.25,
        "ward": "B",
    }
    pd.DataFrame(exported).to_csv(files[1], sep="\t", index=False)
    exported = {
        "Alter": south.age,
        "Glukose": south.glucose.map(lambda value: "<4" if value < 4 else str(value).replace(".", ",")),
        "Geschlecht": south.sex.map({"female": "W", "male": "M"}),
        "verstorben": south.died.map({"no": "N", "yes": "J"}),
    }
    pd.DataFrame(exported).to_csv(files[2], sep=";", decimal=",", index=False)
    books = [
        write_codebook(file.with_suffix(".json"), AGREED, each) for file, each in zip(files, MAPPINGS, strict=True)
    ]
    features = np.column_stack([clean.age, clean.glucose, clean.sex == "male"])
    risks = LogisticRegression(C=1e9, solver="newton-cholesky").fit(features, clean.died).predict_proba(features)[:, 1]
    return SimpleNamespace(files=files, books=books, clean=clean, risks=risks)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with closing(Community(tmp_path_factory.mktemp("world"), gateways=3)) as community:
        yield community


def check_fit(study, summary, model):
    assert summary.columns == {
        "age": "number in years",
        "glucose": "number in mmol/L",
        "sex": "2 categories ('female', 'male')",
        "ward": f"left out: in {summary.columns['ward'].split()[3]} it is not in the codebook",
        "died": "target (classification): 2 categories ('no', 'yes')",
    }
    risks = model.predict_proba(study.clean)[:, 1]
    assert risks == pytest.approx(study.risks, abs=0.005)  # scikit-learn's fit has no penalty
    # The penalty falls on the scaled columns, and cards give the scaling only coarsely.
    scaled = model.features(study.clean, Reading())
    penalised = LogisticRegression(tol=1e-10).fit(scaled, study.clean.died)
    assert risks == pytest.approx(penalised.predict_proba(scaled)[:, 1], abs=2e-4)


def test_files_pool_through_their_codebooks_and_match_the_clean_fit(study, client):
    job = client.train(study.files, "died", learner="linear", codebook=study.books)
    check_fit(study, job.summary, job.result())


@pytest.mark.slow
def test_secret_tables_pool_through_their_codebooks_and_match_the_clean_fit(study, world):
    researcher = world.user("researcher")
    tables, owners = [], []
    for file, book in zip(study.files, study.books, strict=True):
        owner = world.user()
        tables.append(f"warifu://{owner.data.add(file, f'{owner.name}/study', secret=True, codebook=book).path}")
        owner.data.share(tables[-1], researcher.name)
        owners.append(owner)
    job = train_exactly(researcher, owners, tables, "died", learner="linear")
    check_fit(study, job.summary, job.result())
    with pytest.raises(InputError, match="was read when it was added"):
        researcher.train(tables, "died", codebook=study.books[0])


def test_offers_federate_through_their_codebooks_and_match_the_clean_fit(study, world):
    for number, (file, book) in enumerate(zip(study.files, study.books, strict=True), 1):
        world.offer(number, "study", data=str(file), target="died", codebook=(str(book),), allow_exact=True)
    job = world.admin.federate("study", learner="linear", exact=True)
    check_fit(study, job.summary, job.result())


def test_federating_stops_on_a_clash_and_prints_what_was_agreed(world, warifu, monkeypatch):
    for number, factor in enumerate([1, 18, 1], 1):
        table = patients(number).assign(name=[f"Person {row}" for row in range(ROWS)])
        table["body mass index"] = np.arange(ROWS) * 7 % 25 + 18
        table.glucose *= factor
        world.offer(number, "raw", data=str(world.file(table)), target="died")
    monkeypatch.setattr("warifu.cli.commands.federated.cluster_client", lambda _: world.connect("admin"))
    message = warifu("federate", "raw", status=2).stderr
    assert "'glucose'" in message
    assert "in gateway-2" in message
    assert not [job for job in world.admin.jobs() if not job.state.ended]
    said = warifu("federate", "raw", "--sites-differ", "glucose", "--merges", 1).stderr
    lines = [" ".join(line.split()) for line in said.splitlines()]
    assert "body mass index number" in lines
    assert "died target (classification): 2 categories ('no', 'yes')" in lines
    assert any(line.startswith("name left out: ") for line in lines)


def test_test_rows_and_new_rows_take_their_own_codebook(study, warifu, tmp_path):
    books = [part for book in study.books for part in ("--codebook", book)]
    train = ["train", *study.files[:2], "--target", "died", "--learner", "linear", "--protocol", "plain"]
    train += ["--test", study.files[2], "--json", "--out", "model"]
    assert "the last for --test" in warifu(*train, *books[:4], status=2).stderr
    accuracy = json.loads(warifu(*train, *books).stdout)["metrics"]["test_accuracy"]
    south = study.clean[-ROWS:]
    expected = Model.load(tmp_path / "model").predict(south)
    assert accuracy == pytest.approx((expected == south.died).mean())
    pd.read_csv(study.files[2], sep=";").drop(columns="verstorben").to_csv(tmp_path / "new.csv", sep=";", index=False)
    lines = warifu("predict", "model", "new.csv", *books[4:]).stdout.splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == list(expected)


def test_declared_units_must_agree_and_do_not_excuse_a_forgotten_factor(tmp_path):
    def book(name, unit):
        return write_codebook(tmp_path / name, AGREED | {"glucose": {"type": "number", "unit": unit}})

    tables = [patients(0), patients(1)]
    with pytest.raises(InputError, match="'mmol/L' in Table 1, and in 'mg/dL' in Table 2"):
        connect().train(tables, "died", protocol="plain", codebook=[book("a", "mmol/L"), book("b", "mg/dL")])
    tables[1].glucose *= 18
    with pytest.raises(InputError, match="another unit"):
        connect().train(tables, "died", protocol="plain", codebook=book("a", "mmol/L"))


def test_codebook_says_that_sites_hold_different_classes(tmp_path, plain):
    tables = [patients(site)[["glucose"]].assign(digit=[2 * site, 2 * site + 1] * (ROWS // 2)) for site in range(3)]
    with pytest.raises(InputError, match="none in common"):
        plain(tables, "digit")
    connect().codebook(tables, sites_differ="digit").save(tmp_path / "digits.json")
    assert list(plain(tables, "digit", steps=1, codebook=tmp_path / "digits.json").classes) == list(range(6))


def test_draft_maps_spellings_and_blesses_no_other_clash(warifu, tmp_path):
    second = patients(1).replace({"female": "F", "male": "M", "yes": "Y", "no": "N"})
    second.loc[:2, "died"] = None
    patients(0).to_csv(tmp_path / "a.csv", index=False)
    second.to_csv(tmp_path / "b.csv", index=False)
    second.assign(glucose=second.glucose * 18).to_csv(tmp_path / "c.csv", index=False)
    train = ["--target", "died", "--protocol", "plain", "--steps", 1, "--codebook", "draft.json", "--json"]
    notes = warifu("codebook", "a.csv", "b.csv", "c.csv", "--out", "draft.json").stderr
    assert "'F' is 'female'" in notes
    assert "in c.csv" in notes
    report = json.loads(warifu("train", "a.csv", "b.csv", *train).stdout)
    assert report["columns"]["sex"] == "2 categories ('female', 'male')"
    assert (report["rows"], report["rows_without_target"]) == (2 * ROWS - 3, 3)
    assert "c.csv, row 2, column 'glucose'" in warifu("train", "a.csv", "c.csv", *train, status=2).stderr
    assert "would be lost" in warifu("codebook", "a.csv", "--out", "a.csv", status=2).stderr


def test_one_flag_says_that_sites_differ(warifu, tmp_path):
    for site in range(2):
        patients(site).assign(died=[site, site + 1] * (ROWS // 2)).to_csv(tmp_path / f"{site}.csv", index=False)
    train = ["train", "0.csv", "1.csv", "--target", "died", "--protocol", "plain", "--steps", 1]
    assert "--sites-differ died" in warifu(*train, status=2).stderr
    assert "3 categories" in warifu(*train, "--sites-differ", "died").stderr


@pytest.mark.slow
def test_corrected_codebook_takes_effect_at_a_running_gateway(world, warifu, tmp_path):
    fields = AGREED | {"glucose": {"type": "number"}}
    for number, factor in enumerate([1, 1, 18], 1):
        table = patients(number)
        table.glucose *= factor
        book = write_codebook(tmp_path / f"{number}.json", fields)
        file = world.file(table)
        world.offer(number, "corrected", data=str(file), target="died", codebook=(str(book),))
    with pytest.raises(InputError, match="another unit"):
        world.admin.federate("corrected")
    write_codebook(tmp_path / "3.json", fields, {"glucose": {"factor": 1 / 18}})
    # The card would change, which is for the operator to allow.
    left_out = []
    with pytest.raises(InputError, match="at least 3"):
        world.admin.federate("corrected", warn=left_out.append)
    assert "gateway-3 is left out" in left_out[0]
    again = ["--data", file, "--target", "died", "--codebook", book]
    assert "--new-card" in warifu("offer", world.directory / "gateway-3", "corrected", *again, status=2).stderr
    warifu("offer", world.directory / "gateway-3", "corrected", *again, "--new-card")
    world.admin.federate("corrected", merges=1).result()
