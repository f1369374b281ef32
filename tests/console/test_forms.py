"""What forms do with wrong input, reloads, second clicks, the keyboard, markup and long lists."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from browsing import Visitor
from playwright.sync_api import expect

from warifu.console import uploads
from warifu.console.practice import made_up_patients

pytestmark = pytest.mark.slow

NORTH = ["warifu://north/patients"]
MARKUP = "<img src=x onerror=alert(1)><i>{{7*7}}"


def job_count(visitor, user):
    visitor.open(user, "jobs")
    return visitor.main.locator("tbody tr").count()


@pytest.mark.parametrize(
    ("wrong", "remedy"),
    [
        ({"target": "dead"}, "died"),
        ({"epsilon": "1,5"}, "with a point"),
        ({"epsilon": "1000"}, "less than"),
        ({"where": "age >"}, "age >"),
        ({"ignore": "days\nweight"}, "weight"),
        ({"hidden": "many"}, "64,32"),
    ],
)
def test_wrong_input_is_marked_and_the_rest_is_kept(visitor, wrong, remedy):
    typed = {"target": "died", "purpose": "A test", "seed": "4"} | wrong
    visitor.open("researcher", "new/train")
    visitor.send("train", tables=NORTH, **typed)
    assert remedy in visitor.fault_at("train", *wrong)
    visitor.page.reload()
    assert {name: visitor.value("train", name) for name in typed} == typed
    expect(visitor.form("train").locator("[name=tables]:checked")).to_have_value(NORTH[0])


def test_reload_keeps_what_was_typed_and_a_second_sending_starts_no_second_job(visitor):
    before = job_count(visitor, "researcher")
    visitor.open("researcher", "new/describe")
    visitor.fill("describe", tables=NORTH, by="sex", ignore="days")
    visitor.page.reload()
    visitor.sees("describe warifu://north/patients --by sex --ignore days", "creatinine")
    send_twice = "form => Promise.all([1, 2].map(() => fetch(form.action, {method: 'POST', body: new FormData(form)})))"
    visitor.form("describe").evaluate(send_twice)
    visitor.form("describe").get_by_role("button", name="Submit").dblclick()
    visitor.sees("Submitted", "How its tables were read")
    visitor.page.reload()
    assert job_count(visitor, "researcher") == before + 1


def test_request_is_refused_by_the_keyboard_alone(visitor):
    keyboard = visitor.page.keyboard

    def tab_to(target):
        for _ in range(40):
            keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError(f"{target} cannot be reached")

    visitor.open("south", "inbox")
    keyboard.press("Tab")
    expect(visitor.page.get_by_role("link", name="Skip to the content")).to_be_focused()
    keyboard.press("Enter")
    tab_to(visitor.main.get_by_role("link", name="train a model"))
    keyboard.press("Enter")
    tab_to(visitor.main.get_by_label("Reason"))
    keyboard.type("Not this year")
    keyboard.press("Enter")
    expect(visitor.page.locator("h1")).to_have_text("Inbox")
    visitor.open("researcher", "jobs")
    visitor.sees("Not this year")


def test_markup_in_names_labels_and_purposes_stays_text(visitor, tmp_path):
    rows = made_up_patients(6, 400).to_pandas().rename(columns={"age": f"age{MARKUP}"})
    rows["sex"] = rows.sex.map({"F": MARKUP, "M": "=1+1"})
    file = tmp_path / "<b onclick=alert(1)>.csv"
    rows.to_csv(file, index=False)

    def sees_only_text():
        visitor.sees(MARKUP)
        expect(visitor.page.locator("main i, main b, main img:not(.chart)")).to_have_count(0)

    visitor.open("registry", "add")
    visitor.send("review", file=file, path="registry/<b>odd #?%41")
    sees_only_text()
    visitor.send("add")
    visitor.sees("registry/<b>odd #?%41 is stored", "of 8 is spent")
    visitor.send("share", user="researcher")
    sees_only_text()
    visitor.open("researcher", "new/describe")
    visitor.fill("describe", tables=["warifu://registry/<b>odd #?%41"], purpose=MARKUP, exact=True)
    expect(visitor.page.locator("[data-columns]")).to_contain_text(MARKUP)
    sees_only_text()
    visitor.send("describe")
    job = visitor.page.url.partition("?")[0]
    visitor.open("registry", "inbox")
    visitor.follow("<b>odd")
    sees_only_text()
    visitor.send("approve-exact", exact=True)
    visitor.page.goto(job)
    sees_only_text()
    cells = pd.read_csv(visitor.download("CSV"), dtype=str).stack().dropna().tolist()
    assert "'=1+1" in cells
    assert "=1+1" not in cells
    visitor.open("registry", "tables")
    visitor.follow("<b>odd")
    expect(visitor.page.locator("#uses")).to_contain_text(MARKUP)
    sees_only_text()


def test_table_of_500_columns_is_reviewed_paged_and_searched(visitor, tmp_path):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 500)).round(3)).add_prefix("gene_")
    wide.to_csv(tmp_path / "genes.csv", index=False)
    visitor.open("north", "add")
    visitor.send("review", file=tmp_path / "genes.csv", path="north/genes")
    visitor.send("review", ignore=["gene_499"])
    visitor.inspect("add-500")
    visitor.send("add")
    visitor.sees("499 in all", "Page 1 of 34")
    visitor.inspect("table-500")
    visitor.follow("Next")
    visitor.sees("Page 2 of 34", "gene_15")
    visitor.main.get_by_role("searchbox").fill("GENE_49")
    visitor.page.keyboard.press("Enter")
    visitor.sees("10 of 499 in all")
    visitor.open("north", "new/glm?table=north/genes")
    visitor.sees("gene_498")
    visitor.inspect("build-500")


def test_file_that_is_too_large_is_refused_before_it_is_sent(visitor, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(uploads.MAX_UPLOAD_BYTES + 1)
    visitor.open("north", "add")
    visitor.fill("review", file=tmp_path / "huge.csv", path="north/huge")
    visitor.form("review").get_by_role("button", name="Read the table").click()
    assert "Use the command" in visitor.form("review").locator("[name=file]").evaluate(
        "input => input.validationMessage"
    )
    assert visitor.page.url.endswith("/add")


def test_table_is_stored_only_as_it_was_last_read_and_for_the_readers_who_were_named(visitor, browser, tmp_path):
    made_up_patients(7, 200).to_pandas().to_csv(tmp_path / "rows.csv", index=False)
    visitor.open("north", "add")
    visitor.send("review", file=tmp_path / "rows.csv")
    assert "SPACE/NAME" in visitor.fault_at("review", "path")
    visitor.send("review", path="south/rows")
    assert "south" in visitor.fault_at("review", "path")
    visitor.send("review", path="north/rows")
    visitor.send("review", ignore=["creatinine"])
    visitor.page.go_back()
    expect(visitor.form("review").get_by_label("Leave out: creatinine")).to_be_checked()
    expect(visitor.form("add").get_by_role("button")).to_be_disabled()
    visitor.send("review")
    visitor.send("add")

    visitor.open("north", "add")
    visitor.send("review", file=tmp_path / "rows.csv", path="north/rows", replace=True, new_card=True)
    visitor.sees("Nobody sees it until you share")
    with closing(Visitor(browser, visitor.address)) as other:
        other.open("north", "tables/north/rows")
        other.send("share", user="researcher")
    visitor.send("add")
    visitor.sees("researcher got access")
    visitor.send("review")
    visitor.sees("researcher will see it at once")
    visitor.send("add")
    visitor.sees("north/rows is stored")


def test_kept_file_stays_in_a_job_beside_a_new_one_and_back_keeps_the_form(visitor, tmp_path):
    for name, rows in (("a", 400), ("b", 300)):
        made_up_patients(8, rows).to_pandas().to_csv(tmp_path / f"{name}.csv", index=False)
    visitor.open("south", "new/describe")
    visitor.send("describe", files=tmp_path / "a.csv", by="sx")
    visitor.page.go_back()
    expect(visitor.form("describe").locator("[name=by]")).to_have_value("sx")
    visitor.page.go_forward()
    visitor.send("describe", files=tmp_path / "b.csv", by="sex")
    visitor.sees("This result is exact", "700 rows", "How its tables were read")
