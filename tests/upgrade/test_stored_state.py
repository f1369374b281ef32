"""Today's code serves what a real installation of the release stored.

`study.py` says what is stored. Each test of the cluster runs twice: on the parties' own folders, and on the backups
that the release made of them. The tests use only the command and the documented Python names.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from installations import Installation
from safetensors.numpy import load_file
from servers import serving_all, wait_until
from study import CLUSTER_QUESTIONS, FILE_QUESTIONS, ITEMS, KEPT_JOBS, OPEN_JOBS, PLAIN_JOBS, Terminal

from warifu.client import Model

pytestmark = pytest.mark.slow

TINY_JOB = "--target diagnosis --steps 20 --hidden 4"


@pytest.fixture(scope="module")
def folder(release_source, servers, repository, tmp_path_factory):
    """The folder in which the release has carried out the study."""
    release = Installation(release_source, tmp_path_factory.mktemp("release-venv"))
    folder = tmp_path_factory.mktemp("study")
    script = Path(__file__).with_name("record_release.py")
    support = str(repository / "tests" / "support")
    release.run_python(script, folder, servers.rabbit_url, servers.redis_url, cwd=folder, PYTHONPATH=support)
    return folder


@pytest.fixture(scope="module")
def recorded(folder):
    """What the release answered."""
    return json.loads((folder / "recorded.json").read_text())


@pytest.fixture(scope="module", params=["cluster", "backup"])
def upgrade(request, folder, recorded):
    """Serve the release's folders with today's code, and ask the questions before any test changes the answers."""
    terminal = Terminal(folder, folder / request.param)
    with serving_all(terminal.cluster):
        yield terminal, terminal.cluster_answers(recorded["jobs"])


@pytest.fixture
def terminal(upgrade):
    return upgrade[0]


@pytest.fixture
def answers(upgrade):
    return upgrade[1]


def assert_same_arrays(path, released_path):
    np.testing.assert_equal(load_file(path), load_file(released_path))


def without_class_probabilities(predictions):
    """Return the JSON of `predict` without the columns that were added after the release."""
    rows = json.loads(predictions)
    as_released = [{name: row[name] for name in row if not name.startswith("probability_")} for row in rows]
    return json.dumps(as_released, indent=2) + "\n"


def without_added_keys(result):
    """Return the JSON of a job's result without the keys that were added after the release."""
    as_released = {
        key: value
        for key, value in json.loads(result).items()
        if key not in ("positive", "warnings", "notes", "privacy", "matches")
    }
    return json.dumps(as_released, indent=2) + "\n"


def without_added_fields(listing, user):
    """Return the JSON of a user's `job list` without the fields that were added after the release."""
    jobs = json.loads(listing)
    assert {(job.pop("submitter"), job.pop("seconds_left")) for job in jobs} == {(user, None)}
    return json.dumps(jobs, indent=2) + "\n"


def assert_same_answers(rows, released_rows):
    """Compare a kept model's answers. Shares round at random, so a row on a boundary may change sides."""
    found = [row["prediction"] for row in rows]
    expected = [row["prediction"] for row in released_rows]
    assert len(set(expected)) > 1, "a constant answer would prove nothing"
    if isinstance(expected[0], float):
        assert found == pytest.approx(expected, abs=0.01)
    else:
        assert sum(new != old for new, old in zip(found, expected, strict=True)) <= 1


def fetched(terminal, user, item, tmp_path):
    """Return the bytes of an item."""
    terminal.run(user, f"data get {item} --out {tmp_path / 'item'}")
    return (tmp_path / "item").read_bytes()


@pytest.mark.parametrize("question", CLUSTER_QUESTIONS)
def test_cluster_answers_byte_for_byte_as_the_release_did(answers, recorded, question):
    answer = answers[question]
    if question.startswith("result-of-") and answer["output"]:
        answer = answer | {"output": without_added_keys(answer["output"])}
    if question == "jobs":
        answer = answer | {"output": without_added_fields(answer["output"], "rita")}
    assert answer == recorded["cluster_answers"][question]


@pytest.mark.parametrize("user", ["admin", "north", "rita"])
def test_log_goes_on_from_the_head_in_the_profile(terminal, recorded, user):
    assert (terminal.cluster / user / "log-head").exists()
    earlier = recorded["logs"][user]
    assert terminal.value(user, "log")[: len(earlier)] == earlier


def test_unused_invitation_still_enrols(terminal, recorded):
    terminal.run(None, f"join {terminal.cluster / 'late'} --token {recorded['token']}")
    assert "east/published.csv" in [item["path"] for item in terminal.value("late", "data list")]


def test_removed_user_stays_out(terminal):
    terminal.run("gone", "data list", status=3)


@pytest.mark.parametrize("item", ITEMS)
def test_item_comes_back_byte_for_byte(terminal, tmp_path, item):
    user, original = ITEMS[item]
    assert fetched(terminal, user, item, tmp_path) == (terminal.folder / original).read_bytes()


def test_secret_table_stays_closed_to_its_reader(terminal):
    terminal.run("rita", "data get north/patients", status=3)


def test_standing_approval_still_accepts_an_addition(terminal):
    assert terminal.value("north", "data add new.csv --as lab/new.csv --readable")["waiting"] == []


def test_waiting_addition_can_be_approved(terminal, tmp_path):
    terminal.run("north", f"approve {terminal.entry('north', 'addition', 'lab/proposal.txt')}")
    assert fetched(terminal, "north", "lab/proposal.txt", tmp_path) == b"The proposal."


def test_offered_copy_of_a_deleted_file_can_be_kept(terminal, tmp_path):
    terminal.run("rita", f"approve {terminal.entry('rita', 'copy', 'north/draft.txt')}")
    (copy,) = [item["path"] for item in terminal.value("rita", "data list") if item["owner"] == "rita"]
    assert fetched(terminal, "rita", copy, tmp_path) == b"The draft."


def test_request_for_a_card_can_be_approved(terminal, recorded):
    terminal.run("north", f"approve {terminal.entry('north', 'columns', 'north/patients')}")
    card = terminal.run("uma", "data columns north/patients --json").stdout
    assert card == recorded["cluster_answers"]["owners-card"]["output"]


def test_partly_spent_grant_covers_just_the_job_that_is_left(terminal):
    train = f"train warifu://north/patients {TINY_JOB} --detach"

    def submit(line):
        job = terminal.value("rita", line)["job"]
        return job, terminal.value("rita", f"job show {job}")["state"]

    outside_the_terms, state = submit("train warifu://north/patients --target diagnosis --learner linear --detach")
    assert state == "awaiting-consent"
    last, state = submit(train)
    assert state != "awaiting-consent"
    assert terminal.value("rita", f"job wait {last}")["rows"] == 50
    one_too_many, state = submit(train)
    assert state == "awaiting-consent"
    for job in (outside_the_terms, one_too_many):
        terminal.run("rita", f"job cancel {job}")


def test_revoked_grant_covers_nothing_but_its_table_trains_with_consent(terminal):
    job = terminal.value("rita", f"train warifu://east/patients {TINY_JOB} --detach")["job"]
    assert terminal.value("rita", f"job show {job}")["state"] == "awaiting-consent"
    terminal.run("east", f"approve {terminal.entry('east', 'consent', 'east/patients')} --yes")
    result = terminal.value("rita", f"job wait {job}")
    assert result["rows"] == 47
    assert result["rows_without_target"] == 3
    assert terminal.value("east", "data budget east/patients") == {"total": 8, "spent": 3}


def test_secret_table_serves_in_a_study_as_its_file_does(terminal):
    options = '--formula "width ~ log(weight) + ward + height" --where "height >= 5.0"'
    job = terminal.value("rita", f"glm warifu://east/patients {options} --exact --detach")["job"]
    terminal.run("east", f"approve {terminal.entry('east', 'consent', 'east/patients')} --exact --yes")
    stored = terminal.value("rita", f"job wait {job}")
    plain = terminal.value(None, f"glm east.csv {options} --protocol plain")
    assert stored["rows"] == plain["rows"]
    for one, other in zip(stored["terms"], plain["terms"], strict=True):
        assert one["estimate"] == pytest.approx(other["estimate"], abs=0.01 * other["std_error"])


def test_secret_table_trains_as_its_file_does(terminal):
    options = "--target width --learner linear --steps 100"
    stored = terminal.value("south", f"train warifu://south/patients {options}")
    plain = terminal.value(None, f"train south.csv {options} --protocol plain")
    assert stored["metrics"]["train_rmse"] == pytest.approx(plain["metrics"]["train_rmse"], abs=0.01)


@pytest.mark.parametrize("name", [*OPEN_JOBS, "own-class"])
def test_finished_job_gives_the_same_model(terminal, recorded, tmp_path, name):
    model = tmp_path / "model"
    terminal.run("rita", f"job wait {recorded['jobs'][name]} --out {model}")
    assert_same_arrays(model, terminal.folder / f"{name}.safetensors")
    if name in OPEN_JOBS:
        predictions = terminal.run(None, f"predict {model} new.csv --json").stdout
        assert without_class_probabilities(predictions) == recorded["file_answers"][f"predict-{name}"]


@pytest.mark.parametrize("name", ["infemo", "own-class"])
def test_earlier_version_comes_from_redis(terminal, recorded, tmp_path, name):
    terminal.run("rita", f"job fetch {recorded['jobs'][name]} --version 1 --out {tmp_path / 'model'}")
    assert_same_arrays(tmp_path / "model", terminal.folder / f"{name}-version-1.safetensors")


@pytest.mark.parametrize("name", KEPT_JOBS)
def test_kept_model_answers_through_its_old_file_and_a_new_one(terminal, recorded, tmp_path, name):
    terminal.run("rita", f"job wait {recorded['jobs'][name]} --out {tmp_path / 'model'}")
    for model in (f"{name}.safetensors", tmp_path / "model"):
        assert_same_answers(terminal.value("rita", f"predict {model} new.csv"), recorded["kept_answers"][name])


def test_kept_model_can_be_forgotten(terminal, recorded):
    terminal.run("rita", "predict unwanted.safetensors new.csv")
    terminal.run("rita", f"job forget {recorded['jobs']['unwanted']}")
    assert "forgotten" in terminal.run("rita", "predict unwanted.safetensors new.csv", status=1).stderr


def test_offered_tables_still_train(terminal, recorded):
    released = json.loads(recorded["cluster_answers"]["result-of-co-op"]["output"])
    result = terminal.value("rita", "federate diagnosis --merges 3 --strategy co-op")
    assert (result["rows"], result["privacy"]["epsilon"]) == (released["rows"], 3)


def test_offered_classes_still_train_for_their_user_only(terminal, tmp_path):
    assert "--allow-exact" in terminal.run("rita", "federate own-class --exact", status=3).stderr
    for file in terminal.cluster.glob("gateway-*/offers/own-class.json"):  # as if its operator had offered it again
        file.write_text(json.dumps(json.loads(file.read_text()) | {"allow_exact": True}))
    terminal.run("rita", f"federate own-class --exact --merges 2 --out {tmp_path / 'model'}")
    assert load_file(tmp_path / "model")["count"] == 2**60 + 2000
    assert "No gateway offers" in terminal.run("uma", "federate own-class", status=2).stderr


def test_access_records_still_train_the_suggestions(terminal, recorded):
    assert terminal.value("admin", "federate suggest --merges 2")["rows"] >= recorded["access_records"]
    assert terminal.value("north", "data suggest")


@pytest.mark.parametrize("state", ["awaiting-consent", "running"])
def test_unfinished_job_fails_and_asks_to_be_submitted_again(terminal, recorded, state):
    job = recorded["unfinished"][state]
    wait_until(lambda: terminal.value("uma", f"job show {job}")["state"] == "failed", 10, "the job to fail")
    error = terminal.run("uma", f"job wait {job}", status=1).stderr.lower()
    assert "submit" in error
    assert "again" in error
    assert not [entry for entry in terminal.value("south", "inbox") if entry["kind"] == "consent"]


@pytest.mark.parametrize("question", FILE_QUESTIONS)
def test_model_file_answers_byte_for_byte_as_it_did(folder, recorded, question):
    answer = Terminal(folder).run(None, FILE_QUESTIONS[question]).stdout
    if question.startswith("predict"):
        answer = without_class_probabilities(answer)
    assert answer == recorded["file_answers"][question]


@pytest.mark.parametrize("name", [*OPEN_JOBS, *PLAIN_JOBS])
def test_model_file_can_be_loaded_and_saved_again(folder, tmp_path, name):
    released = folder / f"{name}.safetensors"
    Model.load(released).save(tmp_path / "model")
    assert_same_arrays(tmp_path / "model", released)
    assert Model.load(tmp_path / "model").report == Model.load(released).report


def test_model_kept_in_a_folder_beside_its_file_answers(folder, recorded):
    rows = Terminal(folder).value(None, "predict embedded.safetensors new.csv")
    assert_same_answers(rows, recorded["embedded_answers"])


def test_the_kept_fuzzy_model_had_grown(recorded):
    result = json.loads(recorded["cluster_answers"]["result-of-kept-grown-fuzzy"]["output"])
    assert result["rules"] > 2
