"""Three hospitals let a researcher train on all their patients, and nobody sees anybody else's rows.

    WARIFU_PROFILE=cluster/admin python examples/three_hospitals.py

Each person would run their part on their own machine. Here one script plays them all, with a profile for each.
The rows are the Wisconsin diagnostic breast cancer data (Wolberg, Street and Mangasarian), as scikit-learn ships it.
"""

import csv
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer

from warifu.client import Client, connect, join

DATA = load_breast_cancer()
HELD_OUT_ROWS = 200


def write_table(path: Path, rows: np.ndarray) -> Path:
    """Write these rows of the data as a CSV file, as a hospital would export its patients."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*DATA.feature_names, "diagnosis"])
        for row in rows:
            writer.writerow([*DATA.data[row], DATA.target_names[DATA.target[row]]])
    return path


@contextmanager
def enrolled(admin: Client, profile: Path, role: str) -> Iterator[Client]:
    """Enrol a user who is named like the profile's folder. At the end they are removed, with their tables."""
    join(profile, admin.users.invite(profile.name, role))
    try:
        with connect(profile) as client:
            yield client
    finally:
        admin.users.remove(profile.name, purge=True)


def main() -> None:
    order = np.random.default_rng(0).permutation(len(DATA.data))
    held_out, patients = np.split(order, [HELD_OUT_ROWS])
    patients = patients[DATA.data[patients, 0].argsort()]  # so that the hospitals see tumours of different sizes

    suffix = secrets.token_hex(3)  # a cluster never gives out a name twice
    researcher_name = f"researcher-{suffix}"
    hospital_names = [f"{town}-{suffix}" for town in ("north", "east", "south")]

    with ExitStack() as stack:
        # The admin invites everyone.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        admin = stack.enter_context(connect(os.environ["WARIFU_PROFILE"]))
        researcher = stack.enter_context(enrolled(admin, folder / researcher_name, "researcher"))
        hospitals = {name: stack.enter_context(enrolled(admin, folder / name, "owner")) for name in hospital_names}

        # Each hospital stores its patients as secret shares, and lets the researcher ask to train on them.
        for (name, hospital), rows in zip(hospitals.items(), np.array_split(patients, 3), strict=True):
            hospital.data.add(write_table(folder / f"{name}.csv", rows), f"{name}/patients", secret=True)
            hospital.data.share(f"{name}/patients", researcher_name)

        # The researcher submits two jobs. The first is differentially private, as any is by default.
        test = write_table(folder / "held-out.csv", held_out)
        tables = [f"warifu://{name}/patients" for name in hospitals]
        private = researcher.train(tables, target="diagnosis", test=test, purpose="A screening model")
        pooled = researcher.train(tables, target="diagnosis", test=test, purpose="A check on it", exact=True)

        # Each runs once every hospital has read and approved it. An exact result needs a yes of its own.
        for name, hospital in hospitals.items():
            for entry in hospital.inbox.list():
                if entry.kind == "consent":
                    request = hospital.inbox.request(entry.id)
                    print(f"{name} reads: {entry.text} The result is {request.facts()['privacy']}")
                    print(f"  {hospital.inbox.approve(entry.id, exact=request.is_exact)}")

        # For comparison, the same training by someone who may see all the rows.
        all_rows = write_table(folder / "all.csv", patients)
        concatenated = researcher.train(all_rows, target="diagnosis", test=test, protocol="plain")
        print(f"Private, with {private.privacy}: {private.result().metrics['test_accuracy']:.1%}")
        print(f"Pooled in shares: {pooled.result().metrics['test_accuracy']:.1%}")
        print(f"Concatenated in the clear: {concatenated.result().metrics['test_accuracy']:.1%}")


if __name__ == "__main__":
    main()
