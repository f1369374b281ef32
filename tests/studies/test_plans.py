"""A study from its plan to its report, at the command line and in Python."""

import base64
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from community import approve_all, entries
from test_language import SITES, TABLE

from warifu.schemas.errors import InputError, WarifuError

HOSTILE = "z</td><script>alert(1)</script>$x^2$ & \x1b[2J"
ROWS = TABLE.assign(ill=(TABLE["lambda"] + TABLE.age / 40 > 1.5).astype(int), old=(TABLE.age > 60).astype(int))
PLAN = """
title = "Smoking"
purpose = "A trial"
tables = ["patients.csv"]
where = "age >= 30"

[[analysis]]
kind = "describe"
by = "sex"
columns = ["age", "stage"]

[[analysis]]
kind = "glm"
title = "In women"
where = "sex == 'F'"
formula = "ill ~ age + smoker"
"""


@pytest.fixture
def plan(tmp_path):
    """A plan with its table, in another folder than the command runs in."""
    (tmp_path / "study").mkdir()
    ROWS.to_csv(tmp_path / "study" / "patients.csv", index=False)
    path = tmp_path / "study" / "plan.toml"
    path.write_text(PLAN)
    return path


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_command_writes_one_self_contained_report(warifu, plan, tmp_path):
    result = json.loads(warifu("study", plan, "--out", "report.html", "--json", "--where", "age < 90").stdout)
    in_cohort = ROWS.age.between(30, 89)
    assert [each["rows"] for each in result["analyses"]] == [in_cohort.sum(), (in_cohort & (ROWS.sex == "F")).sum()]
    page = Page((tmp_path / "report.html").read_text())
    assert {"table", "img"} <= page.tags
    assert all(address.startswith(("#", "data:image/svg+xml")) for address in page.addresses)
    assert all(words in page.text for words in ("Smoking", "A trial", "2. In women", "smoker[T.True]", "Methods"))
    assert "secure multi-party computation" in page.text


def test_analysis_without_a_result_does_not_stop_the_others(warifu, plan, tmp_path):
    plan.write_text(
        PLAN.replace("ill ~ age + smoker", "old ~ age") + '[[analysis]]\nkind = "glm"\nformula = "ill ~ sex"'
    )
    done = warifu("study", plan, "--out", "report.html", status=1)
    assert re.search("In women: .*separat", done.stderr)
    assert "1 of the 3 analyses gave no result" in done.stderr
    text = Page((tmp_path / "report.html").read_text()).text
    assert all(words in text for words in ("No result.", "Analysis 2 gave no result", "sex[T.M]"))


def test_users_text_stays_text_in_the_report(client):
    table = ROWS.assign(stage=ROWS.stage.replace("II", HOSTILE)).rename(columns={"year": "<b>year"})
    analyses = [
        {"kind": "describe", "columns": "stage,<b>year", "title": HOSTILE},
        {"kind": "glm", "formula": "ill ~ stage + `<b>year`"},
        {"kind": "survival", "time": "age", "event": "ill", "by": "stage"},
    ]
    plan = {"title": HOSTILE, "purpose": HOSTILE, "tables": [table], "analysis": analyses}
    report = client.study(plan, protocol="plain").result()
    for text in (report.to_html(), report._repr_html_(), report[0]._repr_html_()):
        assert Page(text).tags.isdisjoint({"script"})
        assert "<b>year" in Page(text).text
    page = Page(report.to_html())
    assert "in the clear" in page.text
    pictures = [base64.b64decode(each.partition(",")[2]) for each in page.addresses if each.startswith("data:")]
    assert len(pictures) == 2
    for picture in map(ElementTree.fromstring, pictures):
        assert "<script>alert(1)" in "".join(picture.itertext())


def test_results_in_python(client, plan):
    report = client.study(plan, protocol="plain").result()
    assert list(report[1].to_pandas().term) == ["Intercept", "age", "smoker[T.True]"]
    assert set(report.to_pandas().analysis) == {report[0].title, "In women"}
    assert not report.failures


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("formula =", "formular ="), "Analysis 2: A glm analysis has no setting 'formular'. Did you mean 'formula'"),
        (("purpose", "propose"), "A plan has no setting 'propose'. Did you mean 'purpose'"),
        (('kind = "glm"', 'kind = "anova"'), "Analysis 2: There is no analysis 'anova'"),
        (('kind = "glm"', ""), "Analysis 2 does not say what kind it is"),
        (('formula = "ill ~ age + smoker"', ""), "Analysis 2: `formula` is needed"),
        (("ill ~ age", "ill ~ agee"), "Analysis 2: In `formula`: .* has no column 'agee'"),
        (("sex == 'F'", "sex == 'F') or (age > 0"), "Analysis 2: In `where`: There should be an operator"),
        (('"Smoking"', "\u201cSmoking\u201d"), r"not valid TOML: .*line 2.* straight quotes"),
        (('tables = ["patients.csv"]', ""), "names no table"),
        (('"A trial"', "[" * 5000), "nested too deeply"),
    ],
)
def test_bad_plan_gets_a_message_that_names_the_cause(client, plan, change, cause):
    plan.write_text(PLAN.replace(*change))
    with pytest.raises(InputError, match=cause):
        client.study(plan)


def test_plan_as_windows_saves_it(client, plan):
    plan.write_bytes(PLAN.replace("\n", "\r\n").encode("utf-8-sig"))
    assert len(client.study(plan, protocol="plain").result()) == 2


def test_report_cannot_replace_an_input(warifu, plan):
    for path in (plan, plan.with_name("patients.csv")):
        assert "is also an input" in warifu("study", plan, "--out", path, status=2).stderr


@pytest.fixture
def stored(community, ann, rex):
    return [community.table(ann, ROWS.loc[site.index], rex) for site in SITES[:2]]


def test_owner_approves_the_whole_plan_once(community, ann, rex, stored, plan):
    with pytest.raises(InputError, match="A glm job has no private form"):
        rex.study(plan, stored)
    job = rex.study(plan, stored, exact=True, sites_differ="age")
    (entry,) = entries(ann, "consent")
    facts = ann.inbox.request(entry.id).facts()
    assert facts["purpose"] == "'A trial'"
    assert facts["analysis 2"].endswith("ill ~ age + smoker, in the rows where (age >= 30) and (sex == 'F')")
    assert "different cohorts" in facts["caution 1"]
    approve_all(ann, exact=True)
    report = community.connect("rex").job(job.id).result(timeout=60)
    assert len(report.results) == 2
    assert "approved the whole plan" in report.to_html()


def test_private_study_is_charged_once(ann, rex, stored):
    analyses = [{"kind": "describe", "columns": "age"}, {"kind": "describe", "columns": "sex", "where": "age > 999"}]
    job = rex.study({"tables": stored, "analysis": analyses}, sites_differ="age")
    approve_all(ann)
    report = job.result(timeout=60)
    assert report.privacy.epsilon == 3
    assert len(report.results) == 2  # an empty cohort must not show but through the noise
    assert ann.data.budget(stored[0]).spent == pytest.approx(3, abs=0.01)


def test_no_grant_covers_an_analysis(ann, rex, stored):
    ann.grants.add(stored[0], "rex")
    assert rex.describe(stored[0], columns="age").status().state == "awaiting-consent"


def test_rejected_study_gives_nothing(ann, rex, stored, plan):
    job = rex.study(plan, stored, exact=True, sites_differ="age")
    ann.inbox.reject(entries(ann, "consent")[0].id)
    with pytest.raises(WarifuError, match="ann"):
        job.result(timeout=60)
