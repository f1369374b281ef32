"""Three hospitals let a researcher train on all their patients, and nobody sees anybody else's rows.

    WARIFU_PROFILE=cluster/admin python examples/three_hospitals.py

Each person would run their part on their own machine. Here one script plays them all, with a profile for each.
The rows are the Wisconsin diagnostic breast cancer data (Wolberg, Street and Mangasarian), as scikit-learn ships it.
"""

import csv
import os
import secrets
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer

from warifu.client import Client, connect, join

data, suffix = load_breast_cancer(), secrets.token_hex(3)  # a name is never used twice
order = np.random.default_rng(0).permutation(len(data.data))
held_out, patients = order[:200], order[200:]
patients = patients[data.data[patients, 0].argsort()]  # so that the hospitals see tumours of different sizes

with ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    admin = stack.enter_context(connect(os.environ["WARIFU_PROFILE"]))

    def enrol(name: str, role: str) -> Client:
        join(folder / name, admin.users.invite(name, role))
        stack.callback(admin.users.remove, name, purge=True)
        return stack.enter_context(connect(folder / name))

    def export(name: str, rows: np.ndarray) -> Path:
        with (folder / f"{name}.csv").open("w", newline="") as file:
            table = ([*data.data[row], data.target_names[data.target[row]]] for row in rows)
            csv.writer(file).writerows([[*data.feature_names, "diagnosis"], *table])
        return folder / f"{name}.csv"

    researcher = enrol(f"researcher-{suffix}", "researcher")
    hospitals = {name: enrol(name, "owner") for name in (f"{town}-{suffix}" for town in ("north", "east", "south"))}
    for (name, hospital), rows in zip(hospitals.items(), np.array_split(patients, 3), strict=True):
        hospital.data.add(export(name, rows), f"{name}/patients", secret=True)
        hospital.data.share(f"{name}/patients", f"researcher-{suffix}")

    test = export("held-out", held_out)
    job = researcher.train([f"warifu://{name}/patients" for name in hospitals], target="diagnosis", test=test)
    for name, hospital in hospitals.items():
        (entry,) = (entry for entry in hospital.inbox.list() if entry.kind == "consent")
        print(f"{name} reads: {entry.text}\n  {hospital.inbox.approve(entry.id)}")

    concatenated = researcher.train(export("all", patients), target="diagnosis", test=test, protocol="plain")
    print(f"Pooled in shares: {job.result().metrics['test_accuracy']:.1%}")
    print(f"Concatenated in the clear: {concatenated.result().metrics['test_accuracy']:.1%}")
