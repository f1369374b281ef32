"""The console against a real cluster, and with a broker that goes away."""

from contextlib import closing
from urllib.parse import urlsplit

import pytest
from browsing import Visitor, console_process
from playwright.sync_api import expect
from servers import Proxy, edit_settings

from warifu.client import connect, join
from warifu.console.practice import made_up_patients
from warifu.party.folders import read_folder
from warifu.party.keys import new_id

pytestmark = pytest.mark.slow


class Link(Proxy):
    """A relay to the broker that can be down."""

    is_down = False

    def _connect(self):
        if self.is_down:
            raise ConnectionRefusedError
        return super()._connect()


def invited(profile):
    name = f"site-{new_id()[:8]}"
    with connect(profile) as admin:
        return name, admin.users.invite(name, "owner")


def test_newcomer_joins_stores_a_table_and_approves_a_job(browser, profile, tmp_path):
    name, token = invited(profile)
    rows = made_up_patients(0, 500).to_pandas()
    rows.to_excel(tmp_path / "patients.xlsx", index=False)
    with console_process(tmp_path / "me") as address, closing(Visitor(browser, address)) as visitor:
        visitor.enter()
        visitor.send("join", token=token)
        visitor.sees(f"You are {name}")
        visitor.follow("Add a table")
        visitor.send("review", file=tmp_path / "patients.xlsx", path=f"{name}/patients")
        visitor.send("add")
        visitor.send("share", user="admin")
        with connect(profile) as admin:
            job = admin.describe(f"warifu://{name}/patients", columns=["age"], exact=True)
            visitor.open(name, "inbox")
            visitor.follow("admin asks")
            visitor.send("approve-exact", exact=True)
            assert job.result(120).records()[0]["mean"] == pytest.approx(rows.age.mean(), abs=1e-3)
    with connect(tmp_path / "me") as me:
        me.data.get(f"{name}/patients", tmp_path / "again.xlsx")
    assert (tmp_path / "again.xlsx").read_bytes() == (tmp_path / "patients.xlsx").read_bytes()


def test_broker_that_is_away_loses_nothing_and_doubles_nothing(browser, profile, tmp_path):
    name, token = invited(profile)
    join(tmp_path / "me", token)
    with connect(tmp_path / "me") as me:
        me.data.add(made_up_patients(0, 200), f"{name}/patients", secret=True)
    url = read_folder(tmp_path / "me").settings.broker
    broker = urlsplit(url)
    with closing(Link((broker.hostname, broker.port))) as link:
        edit_settings(tmp_path / "me", broker=url.replace(f"{broker.hostname}:{broker.port}", f"127.0.0.1:{link.port}"))
        link.is_down = True
        with console_process(tmp_path / "me") as address, closing(Visitor(browser, address)) as visitor:
            visitor.enter()
            visitor.sees("The cluster is away", "RabbitMQ at")
            visitor.inspect("away")
            link.is_down = False
            visitor.follow("Try again")
            visitor.open(name, "new/describe")
            visitor.fill("describe", tables=[f"warifu://{name}/patients"], by="sex")
            visitor.sees("creatinine")

            link.is_down = True
            link.cut()
            visitor.form("describe").get_by_role("button", name="Submit").click()
            visitor.sees("Working on it", "The connection to RabbitMQ is lost", "goes on by itself")
            visitor.inspect("working")
            visitor.page.reload()
            link.is_down = False
            visitor.sees("This result is exact")
            visitor.open(name, "jobs")
            expect(visitor.main.locator("tbody tr")).to_have_count(1)
