"""Each role's work on the practice consortium, in Chromium."""

import csv
import shlex
import tomllib

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

from warifu.client import Model
from warifu.console.practice import made_up_patients

pytestmark = pytest.mark.slow

BOTH = ["warifu://north/patients", "warifu://south/patients"]


def approve(visitor, owner, request, form="approve", **values):
    visitor.open(owner, "inbox")
    visitor.follow(request)
    visitor.send(form, **values)
    expect(visitor.main.get_by_role("status")).to_be_visible()


def test_officers_read_and_approve_a_study_and_the_researcher_gets_its_report(visitor, browser):
    visitor.inspect("overview")
    visitor.open("researcher", "jobs")
    visitor.inspect("jobs")
    visitor.follow("Study")
    visitor.sees("Waiting for the consent of north, south.")
    visitor.inspect("job-waiting")
    following = browser.new_page()
    following.goto(visitor.page.url)

    visitor.open("north", "inbox")
    visitor.sees("Exact: no noise", "Private")
    visitor.inspect("inbox")
    visitor.follow("study")
    visitor.sees("no noise protects the people", "whether patients live longer", "a Cox regression", "all 3,000 rows")
    visitor.inspect("request-exact")
    visitor.send("approve-exact")
    assert "Tick it" in visitor.fault_at("approve-exact", "exact")
    visitor.send("approve-exact", exact=True)
    expect(following.locator("main")).to_contain_text("Waiting for the consent of south.")
    approve(visitor, "south", "study", "approve-exact", exact=True)
    expect(following.locator("h1")).to_have_text("Survival under the new treatment")

    visitor.page.goto(following.url)
    following.close()
    assert visitor.page.locator("img.chart").evaluate_all("all => all.map(each => each.naturalWidth > 0)") == [True] * 2
    visitor.inspect("result-study")
    assert "<h1>Survival under the new treatment</h1>" in visitor.download("Report").read_text()
    figures = pd.read_csv(visitor.download("CSV")).dropna(subset="term").set_index("term")
    rows = pd.concat([made_up_patients(site).to_pandas() for site in (0, 1)])
    fitted = CoxPHFitter().fit(rows, "days", "died", formula="treatment + age + smoker + np.log2(creatinine)")
    assert figures.estimate["age"] == pytest.approx(fitted.params_["age"], abs=1e-4)


def test_private_model_is_approved_downloaded_validated_and_charged(visitor):
    visitor.open("north", "inbox")
    visitor.follow("train a model")
    visitor.sees("noise hides what any one row adds", "has spent ε = 0.00 of 8")
    visitor.inspect("request-private")
    for owner in ("north", "south"):
        approve(visitor, owner, "train a model")
    visitor.open("researcher", "jobs")
    visitor.follow("Boosted trees")
    visitor.sees("Differentially private", "What it has learned")
    visitor.inspect("result-model")
    patients = made_up_patients(2).to_pandas()
    assert roc_auc_score(patients.died, Model.load(visitor.download("Model")).predict_proba(patients)[:, 1]) > 0.65

    visitor.open("north", "tables/north/patients")
    visitor.sees("ε = 3 of 8 is spent", "room for 4 more jobs", "A risk score for the wards")
    visitor.inspect("table")

    visitor.open("researcher", "new/evaluate")
    trained = visitor.form("evaluate").locator("option", has_text="Boosted trees").get_attribute("value")
    visitor.fill("evaluate", tables=BOTH[:1], trained=trained)
    visitor.sees(f"evaluate {trained}.safetensors warifu://north/patients")
    visitor.inspect("build-evaluate")
    visitor.send("evaluate")
    job = visitor.page.url
    approve(visitor, "north", "researcher asks")
    visitor.page.goto(job)
    visitor.sees("AUC")


def test_officer_refuses_with_a_reason_that_the_researcher_reads(visitor, tmp_path):
    made_up_patients(0).to_pandas()[["patient_id", "age"]].to_csv(tmp_path / "mine.csv", index=False)
    visitor.open("researcher", "new/describe")
    join = {"join": ["warifu://registry/dialysis"], "on": "patient_id"}
    visitor.send("describe", files=tmp_path / "mine.csv", exact=True, **join)
    job = visitor.page.url
    visitor.open("registry", "inbox")
    visitor.follow("researcher asks")
    visitor.sees("Weigh this before you answer", "The submitter may see these rows")
    visitor.inspect("request-revealing")
    visitor.send("reject", reason="Ask for a private result.")
    visitor.sees("Your inbox is empty")
    visitor.inspect("inbox-empty")
    visitor.page.goto(job)
    visitor.sees("The job has failed", "Ask for a private result.")
    visitor.inspect("job-failed")


def test_owner_adds_corrects_shares_grants_and_deletes_a_table(visitor, tmp_path, scratch):
    rows = made_up_patients(5, 300).to_pandas().assign(ward=np.arange(300) % 4 + 100, note="marker-of-a-row")
    rows.loc[:9, "creatinine"] = -999
    rows.to_csv(tmp_path / "export.csv", index=False, sep=";")
    visitor.open("south", "add")
    visitor.inspect("add")
    visitor.send("review", file=tmp_path / "export.csv", path="south/ward")
    fault = visitor.fault_at("review", "missing")
    assert "export.csv" in fault
    assert str(scratch) not in fault
    visitor.inspect("add-wrong")
    visitor.send("review", missing="-999")
    visitor.sees("The card that others will see", "10 missing")
    visitor.fill("review", categorical=["ward"], ignore=["note", "days"], key=["patient_id"], budget="5")
    expect(visitor.form("add").get_by_role("button")).to_be_disabled()
    visitor.send("review")
    visitor.sees("100, 101, 102, 103", "Its key is patient_id")
    visitor.inspect("add-review")
    command = shlex.split(visitor.form("review").locator("code").text_content())
    assert command[:9] == [
        "warifu",
        "--profile",
        "south",
        "data",
        "add",
        "--secret",
        "export.csv",
        "--as",
        "south/ward",
    ]
    visitor.send("add")
    visitor.sees("south/ward is stored as shares", "ε = 0 of 5 is spent")
    assert "days" not in visitor.page.locator("#columns").inner_text()
    assert not [
        file for file in scratch.rglob("*") if file.is_file() and b"marker-of-a-row" in file.read_bytes()[:9999]
    ]

    visitor.send("budget", budget="12")
    visitor.sees("ε = 0 of 12 is spent")
    visitor.send("share", user="north")
    visitor.send("grant", user="researcher", jobs="2", outcome="died", learners=["linear"])
    visitor.sees("researcher has used 0 of 2 jobs", "Outcome: died")
    visitor.open("researcher", "tables/south/ward")
    visitor.inspect("table-of-another")
    visitor.follow("Use it in a job")
    visitor.inspect("choose")
    visitor.follow("Train boosted trees")
    visitor.send("train", target="died", learner="linear")
    visitor.sees("How well it fits")

    visitor.open("south", "tables/south/ward")
    visitor.sees("researcher has used 1 of 2 jobs", "Linear model")
    visitor.send("revoke")
    visitor.sees("The grant is revoked")
    visitor.send("unshare")
    visitor.sees("It is no longer shared with north")
    visitor.send("delete")
    visitor.send("delete", sure=True)
    visitor.sees("Deleted south/ward")
    visitor.inspect("tables")
    visitor.open("south", "log")
    visitor.sees("south/ward")
    visitor.inspect("log")


def test_researcher_builds_a_study_whose_command_does_the_same(visitor, tmp_path, warifu):
    made_up_patients(3, 400).to_pandas().to_csv(tmp_path / "own rows.csv", index=False)
    visitor.open("researcher", "new/study")
    visitor.send(
        "study", "Survival curves", title='The "older" ones', where="age > 50", files=tmp_path / "own rows.csv"
    )
    visitor.send("study", "Table 1")
    visitor.send("study", "Regression", **{"a2-by": "sex", "a2-columns": "age,smoker"})
    visitor.page.get_by_role("button", name="Remove analysis 1").click()
    expect(visitor.main).not_to_contain_text("1. Survival curves")
    visitor.send("study", **{"a3-formula": "died ~ agee"}, epsilon="")
    assert "Did you mean 'age'" in visitor.fault_at("study", "a3-formula")
    assert (visitor.value("study", "where"), visitor.value("study", "a2-by")) == ("age > 50", "sex")
    visitor.inspect("build-study-wrong")
    visitor.fill("study", **{"a3-formula": "died ~ age + smoker"})
    visitor.sees('formula = "died ~ age + smoker"')
    _, *plan, _, command = visitor.page.locator("[data-command-text]").text_content().splitlines()
    visitor.send("study")
    visitor.sees("Methods")

    (tmp_path / "plan.toml").write_text("\n".join(plan))
    assert tomllib.loads("\n".join(plan))["title"] == 'The "older" ones'
    printed = warifu(*shlex.split(command)[3:], "--protocol", "plain").stdout
    with visitor.download("CSV").open(encoding="utf-8-sig") as file:
        (age,) = (row for row in csv.DictReader(file) if row["term"] == "age")
    assert f"{np.exp(float(age['estimate'])):.2f}" in printed


@pytest.mark.parametrize(
    ("kind", "values", "shown"),
    [
        ("describe", {"by": "sex"}, "creatinine"),
        ("glm", {"formula": "died ~ age", "family": "binomial"}, "Logistic regression"),
        ("survival", {"time": "days", "event": "died"}, "Kaplan-Meier"),
        ("cox", {"time": "days", "event": "died", "formula": "age"}, "Cox"),
        ("train", {"target": "died", "steps": "20", "hidden": "4,3"}, "How well it fits"),
        ("train", {"learner": "kmeans", "clusters": "2", "columns": "age,creatinine"}, "What it has learned"),
    ],
)
def test_each_kind_of_job_runs_and_its_command_is_valid(visitor, warifu, tmp_path, kind, values, shown):
    made_up_patients(4, 200).to_pandas().to_csv(tmp_path / "rows.csv", index=False)
    visitor.open("registry", f"new/{kind}")
    visitor.fill(kind, files=tmp_path / "rows.csv", **values, purpose="A trial")
    visitor.sees("--purpose 'A trial'")
    command = visitor.page.locator("[data-command-text]").text_content()
    visitor.inspect(f"build-{kind}")
    visitor.send(kind)
    visitor.sees(shown, "This result is exact")
    visitor.inspect(f"result-{kind}")
    assert warifu(*shlex.split(command)[3:], "--protocol", "plain").stdout


def test_federated_model_is_trained(visitor):
    visitor.open("researcher", "new/federate")
    visitor.inspect("build-federate")
    visitor.send("federate", learner="linear", merges="10")
    visitor.sees("Differentially private")
    assert Model.load(visitor.download("Model")).report.steps == 10


def test_admin_invites_watches_cancels_and_removes(visitor):
    visitor.open("admin", "users")
    visitor.send("invite", name="East Hospital", role="owner")
    assert "small letters" in visitor.fault_at("invite", "name")
    visitor.send("invite", name="east")
    token = visitor.page.locator("[data-token]").inner_text()
    visitor.inspect("users")
    visitor.page.get_by_role("link", name="Join with a token").click()
    visitor.inspect("join")
    visitor.send("join", token=token[:-9])
    assert "not a whole token" in visitor.fault_at("join", "token")
    visitor.send("join", token=token)
    visitor.sees("You are east, with the role owner")
    visitor.inspect("overview-empty")
    for path in ("tables", "jobs"):
        visitor.open("east", path)
        visitor.sees(f"No {path} yet")
        visitor.inspect(f"{path}-empty")

    visitor.open("north", "new/train")
    visitor.send("train", tables=BOTH[:1], target="died", steps="1000000", hidden="2")
    job = visitor.page.url
    visitor.sees("of at most 1,000,000")
    visitor.inspect("job-running")
    visitor.open("admin", "health")
    visitor.sees("Every party answers", "worker-3")
    visitor.inspect("health")
    visitor.open("admin", "queue")
    visitor.inspect("queue")
    visitor.send("cancel")
    visitor.page.goto(job)
    visitor.sees("The job was cancelled")

    visitor.open("admin", "users")
    visitor.send("remove", name="east", sure=True)
    visitor.sees("east is removed")
    assert visitor.open("north", "queue").status == 403
    visitor.inspect("not-permitted")
