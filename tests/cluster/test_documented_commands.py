"""Runs the `warifu` commands of today's README and docs as they are written, on a real cluster with made-up tables."""

import re
import shlex
import shutil
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_command
from community import approve_all, entries
from gateway_offers import offer
from samples import dataset
from servers import running_cluster

from warifu.client import InputError, connect, join

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

ROOT = Path(__file__).parent.parent.parent
OWNERS = ("north", "east", "south", "registry")
WITH_OWN_TESTS = ("tutorial.md", "deployment.md")
NOT_HERE = re.compile(r"warifu (--profile \S+ )?(init|up|serve|console|reproduce|party backup)\b")
"""These run until they are stopped, set a cluster up, or take many minutes. Other tests run them."""


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("warifu ") and not NOT_HERE.match(line)]


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if page.name not in WITH_OWN_TESTS and commands_in(page)
]


def patients(site, rows=400):
    random = np.random.default_rng(site)
    age = random.normal(62, 10, rows).round()
    died = (random.logistic(size=rows) < (age - 62) / 5).astype(int)
    days = random.integers(30, 900, rows)
    start = random.uniform(0, 9, rows).round(1)
    choices = {"sex": "FM", "stage": ["I", "II", "III"], "ward": "ABC", "treatment": "ab", "smoker": ["no", "yes"]}
    return pd.DataFrame(
        {
            "patient_id": [f"P{site}-{number}" for number in range(rows)],
            "age": age,
            **{name: random.choice(list(values), rows) for name, values in choices.items()},
            **{name: random.lognormal(0, 0.3, rows).round(2) for name in ("creatinine", "crp")},
            "diagnosis": np.where(random.logistic(size=rows) < (age - 62) / 4, "ill", "well"),
            "death": died,
            "died": (random.logistic(size=rows) < (age - 62) / 5).astype(int),
            "days": days,
            "futime": random.integers(30, 900, rows),
            "infections": random.poisson(days / 300),
            "start": start,
            "end": (start + random.uniform(1, 9, rows)).round(1),
        }
    )


@pytest.fixture(scope="module")
def world(servers, tmp_path_factory):
    """A folder with the files, profiles and offers that the pages name, and a client for each user."""
    folder = tmp_path_factory.mktemp("documented")
    for site, name in enumerate(["north", "east", "south", "patients", "new-patients", "held-out", "mine"]):
        patients(site).to_csv(folder / f"{name}.csv", index=False)
    dataset("iris").rename(columns={"target": "species"}).to_csv(folder / "iris.csv", index=False)
    dataset("digits").rename(columns={"target": "digit"}).to_csv(folder / "digits.csv", index=False)
    listed = pd.concat([patients(3), patients(1)])[["patient_id", "died", "days"]]
    listed.to_csv(folder / "deaths.csv", index=False)
    (folder / "protocol.pdf").write_bytes(b"%PDF-1.7\n\0")
    (plan,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "studies.md").read_text(), re.DOTALL)
    (folder / "plan.toml").write_text(plan)
    with ExitStack() as stack:
        profile = stack.enter_context(running_cluster(folder / "cluster", servers.rabbit_url, redis=servers.redis_url))
        admin = stack.enter_context(connect(profile))
        users = {}
        for name in (*OWNERS, "rita"):
            join(folder / name, admin.users.invite(name, "owner" if name in OWNERS else "researcher"))
            users[name] = stack.enter_context(connect(folder / name))
        for number, name in enumerate(OWNERS[:3], 1):
            table = {"data": str(folder / f"{name}.csv"), "target": "diagnosis"}
            offer(folder / "cluster" / f"gateway-{number}", "diagnosis", users=("rita",), **table)
        admin.codebook(folder / "east.csv").save(folder / "east.json")
        admin.train(folder / "patients.csv", "diagnosis", protocol="plain").result().save(folder / "first.safetensors")
        yield folder, users


def store_tables(folder, users):
    """Bring the hospitals' tables back to how they were, whatever an earlier page has done."""
    for name in OWNERS[:3]:
        options = {"secret": True, "key": "patient_id", "budget": 100, "replace": True, "new_card": True}
        users[name].data.add(folder / f"{name}.csv", f"{name}/patients", **options)
    shutil.copy(folder / "first.safetensors", folder / "model.safetensors")


def share_all(users):
    for name in OWNERS:
        for item in users[name].data.list():
            if item.owner == name and "rita" not in item.shared_with:
                users[name].data.share(item.path, "rita")


@contextmanager
def approving(users):
    """Have the owners approve whatever they are asked."""
    ended = threading.Event()

    def approve():
        while not ended.wait(0.5):
            with suppress(InputError):
                approve_all(*(users[name] for name in OWNERS), exact=True)

    thread = threading.Thread(target=approve)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def usual_profile(line):
    """Return whom a page takes its reader to be, where a line does not say."""
    if "warifu://" in line:
        return "rita"
    return "north" if re.match(r"warifu (data|grant|job) ", line) or "--detach" in line else ""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_run_as_written(world, page, monkeypatch):
    folder, users = world
    store_tables(folder, users)
    printed = {}
    for line in commands_in(page):
        if re.search(r"(invite|join|remove) north", line):  # north is there already, and is still needed
            line = line.replace("north", "west")
        if "--as north/patients" in line:
            users["north"].data.delete("north/patients")
        share_all(users)
        monkeypatch.setenv("WARIFU_PROFILE", usual_profile(line))
        with ExitStack() as stack:
            if "approve ID" in line:
                users["rita"].describe("warifu://north/patients", columns=["age"])
                printed["ID"] = entries(users["north"], "consent")[0].id
            else:
                stack.enter_context(approving(users))
            done = run_command([printed.get(word, word) for word in shlex.split(line, comments=True)[1:]], folder)
        # `leak-test` exits 1 when it finds the leak that the page describes, and the job has ended before `cancel`.
        is_meant_to_fail = "leak-test" in line or "job cancel" in line
        assert done.returncode in ((0, 1) if is_meant_to_fail else (0,)), f"{line}\n{done.stderr}"
        if re.fullmatch(r"[0-9a-f]{16}\n|warifu1\.\S+\n", done.stdout):
            printed["TOKEN" if "invite" in line else "ID"] = done.stdout.strip()
