"""Carries out the study under the release, and records what the release answered.

    RELEASE/bin/python record_release.py FOLDER BROKER_URL REDIS_URL

It leaves the stopped parties and the profiles in FOLDER/cluster, a backup of each in FOLDER/backup, the model files,
and the answers in FOLDER/recorded.json. The imports from warifu are those of the release, not of today's code.
"""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import trainers
from samples import dataset
from servers import init_cluster, party_folders, serving_all, wait_until
from study import CLASSIFY, FILE_QUESTIONS, KEPT_JOBS, OPEN_JOBS, PLAIN_JOBS, USERS, Terminal

from warifu.csp_gateway.accesses import Accesses

ENDLESS = "train all.csv --target diagnosis --hidden 2 --steps 1000000 --detach"
ON_SOUTHS_TABLE = "train warifu://south/patients --target diagnosis --steps 20 --detach"


def write_files(folder):
    """Write iris as patients' tables, with a category, missing cells and missing targets, and some other files."""
    table = dataset("iris").sample(frac=1, random_state=0, ignore_index=True)
    table.columns = ["height", "weight", "length", "width", "diagnosis"]
    table[["length", "width", "diagnosis"]].to_csv(folder / "numbers.csv", index=False)
    table.insert(0, "ward", np.resize(["A", "B"], len(table)))
    table[:30].to_csv(folder / "new.csv", index=False)
    table.loc[40::9, "weight"] = np.nan
    table.to_csv(folder / "all.csv", index=False)
    table.loc[[1, 4, 7], "diagnosis"] = None  # three of east's rows
    for place, hospital in enumerate(["north", "east", "south"]):
        table[place::3].to_csv(folder / f"{hospital}.csv", index=False)
    (folder / "protocol.pdf").write_bytes(os.urandom(5_000_000))  # several chunks
    for name in ("notes", "plan", "legacy", "proposal", "draft"):
        (folder / f"{name}.txt").write_text(f"The {name}.")


def prepare_gateways(terminal):
    """Give each gateway a table on offer, a class on offer, and enough access records to learn from."""
    shutil.copy(trainers.__file__, terminal.folder)
    for number, hospital in enumerate(["north", "east", "south"], 1):
        gateway = f"cluster/gateway-{number}"
        table = f"--data {hospital}.csv --target diagnosis --allow-plain-updates"
        terminal.run(None, f"offer {gateway} diagnosis {table} --to rita")
        terminal.run(None, f"offer {gateway} own-class --client trainers:small{number} --to rita")
        # A client picks its own gateway, so real use would not reach each of them for sure.
        with closing(Accesses(terminal.folder / gateway)) as accesses:
            for tag in "abc" * 15:
                accesses.add(hospital, tag)


def enrol_users(terminal):
    """Enrol everyone, and return the token of one more invitation."""
    for name, role in USERS.items():
        token = terminal.value("admin", f"user invite {name} --role {role}")["token"]
        terminal.run(None, f"join cluster/{name} --token {token}")
    return terminal.value("admin", "user invite late --role student")["token"]


def store_items(terminal):
    """Store files and secret tables, with every kind of access and of question in an inbox."""
    for user, line in [
        ("north", "data add protocol.pdf --as north/protocol.pdf"),
        ("north", "data share north/protocol.pdf --with rita"),
        ("north", "data add north.csv --as north/patients --secret"),
        ("east", "data add east.csv --as east/patients --secret"),
        ("south", "data add south.csv --as south/patients --secret"),
        ("south", "data share south/patients --with uma"),
        ("east", "data add east.csv --as east/published.csv"),
        ("east", "data publish east/published.csv"),
        # East accepts additions to the shared space in advance, and north has yet to answer.
        ("north", "space create lab --with east"),
        ("east", "always accept-additions --space lab"),
        ("north", "data add notes.txt --as lab/notes.txt"),
        ("east", "data add proposal.txt --as lab/proposal.txt"),
        ("north", "space create trial --kind project --with east"),
        ("north", "data add plan.txt --as trial/plan.txt"),
        ("north", "data confirm trial/plan.txt"),
        # Rita is offered a copy of a deleted file.
        ("north", "data add draft.txt --as north/draft.txt"),
        ("north", "data share north/draft.txt --with rita"),
        ("north", "data delete north/draft.txt --yes"),
        ("gone", "data add legacy.txt --as gone/legacy.txt"),
        ("gone", "data share gone/legacy.txt --with rita"),
        ("admin", "user remove gone"),
        ("north", "data publish north/patients"),
    ]:
        terminal.run(user, line)
    terminal.run("uma", "data columns north/patients", status=3)  # asks north for the card


def run_jobs(terminal):
    """Run Rita's jobs to their ends, and return their ids by name."""
    terminal.run("north", "grant add north/patients --to rita --jobs 3 --learner mlp")
    easts_grant = terminal.value("east", "grant add east/patients --to rita")["id"]
    lines = OPEN_JOBS | {name: f"{line} --keep-shared" for name, line in KEPT_JOBS.items()}
    lines["own-class"] = "federate own-class --merges 3"
    lines["unwanted"] = f"train {CLASSIFY} --hidden 4 --keep-shared"
    ids = {name: terminal.value("rita", f"{line} --out {name}.safetensors")["job"] for name, line in lines.items()}
    terminal.run("east", f"grant revoke {easts_grant}")

    ids["failed"] = terminal.value("rita", f"train {CLASSIFY} --learning-rate 1000 --detach")["job"]
    terminal.run("rita", f"job wait {ids['failed']}", status=1)
    ids["cancelled"] = terminal.value("rita", ENDLESS)["job"]
    terminal.run("rita", f"job cancel {ids['cancelled']}")
    for name in ("infemo", "own-class"):
        terminal.run("rita", f"job fetch {ids[name]} --version 1 --out {name}-version-1.safetensors")
    return ids


def has_checkpoint(worker):
    with closing(sqlite3.connect(worker / "shares.sqlite")) as database:
        return database.execute("SELECT 1 FROM checkpoints").fetchone()


def leave_jobs_unfinished(terminal):
    """Submit two jobs as Uma that will not have ended when the parties stop, and return their ids by state."""
    ids = {
        "awaiting-consent": terminal.value("uma", ON_SOUTHS_TABLE)["job"],
        "running": terminal.value("uma", ENDLESS)["job"],
    }
    wait_until(lambda: has_checkpoint(terminal.cluster / "worker-1"), 120, "a checkpoint")
    for state, job in ids.items():
        assert terminal.value("uma", f"job show {job}")["state"] == state
    return ids


def record_cluster(terminal):
    """Do all that needs the running cluster, and return what it answered."""
    recorded = {"token": enrol_users(terminal)}
    store_items(terminal)
    jobs = recorded["jobs"] = run_jobs(terminal)
    recorded["kept_answers"] = {
        name: terminal.value("rita", f"predict {name}.safetensors new.csv") for name in KEPT_JOBS
    }
    jobs["predict"] = terminal.value("rita", "job list")[0]["id"]
    recorded["access_records"] = terminal.value("admin", "federate suggest --merges 2")["rows"]
    recorded["cluster_answers"] = terminal.cluster_answers(jobs)
    recorded["logs"] = {user: terminal.value(user, "log") for user in ("admin", "north", "rita")}
    recorded["unfinished"] = leave_jobs_unfinished(terminal)

    (terminal.folder / "backup").mkdir()
    for name in [*(party.name for party in party_folders(terminal.cluster)), "admin", *USERS]:
        terminal.run(None, f"party backup cluster/{name} backup/{name}")
    return recorded


def train_without_a_cluster(terminal):
    """Write the models of plain jobs, and one that stays in shares in a folder beside its file."""
    for name, line in PLAIN_JOBS.items():
        terminal.run(None, f"{line} --protocol plain --out {name}.safetensors")
    terminal.run(None, f"train {CLASSIFY} --hidden 4 --keep-shared --out embedded.safetensors")


def record_files(terminal):
    """Return what the model files answer."""
    return {
        "embedded_answers": terminal.value(None, "predict embedded.safetensors new.csv"),
        "file_answers": {name: terminal.run(None, line).stdout for name, line in FILE_QUESTIONS.items()},
    }


def main(folder, broker, redis):
    terminal = Terminal(folder, folder / "cluster")
    write_files(folder)
    train_without_a_cluster(terminal)
    init_cluster(terminal.cluster, broker, workers=2, gateways=3, redis=redis)
    prepare_gateways(terminal)
    with serving_all(terminal.cluster):
        recorded = record_cluster(terminal)
    recorded |= record_files(terminal)
    (folder / "recorded.json").write_text(json.dumps(recorded, indent=2))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
