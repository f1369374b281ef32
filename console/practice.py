"""A consortium to practise on. Its servers run in this process, and its hospitals and patients are made up."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..client import Client, join
from ..client.connection import Connection
from ..csp_gateway.offers import Offer, Offers
from ..local.embedded import EmbeddedCluster
from ..local.setup import init_cluster
from ..party.folders import read_folder
from ..schemas.catalogue import SCHEME
from ..schemas.cluster import ADMIN, EMBEDDED

RESEARCHER = "researcher"
HOSPITALS = ("north", "south")
TASK = "risk"
_REGISTRY = "registry"
_GATEWAYS = 3
_ROWS = 3000


def made_up_patients(site: int, rows: int = _ROWS) -> pa.Table:
    """Return patients who die sooner with age, smoking and creatinine, and later with the new treatment."""
    random = np.random.default_rng(site)
    age = random.normal(63 + site, 11, rows).round()
    smokes = random.random(rows) < 0.3
    is_treated = random.random(rows) < 0.5
    creatinine = random.lognormal(0, 0.3, rows).round(2)
    hazard = np.exp(0.05 * (age - 65) + 0.6 * smokes - 0.5 * is_treated) * creatinine**2 / 2500
    lifetime = random.exponential(1 / hazard)
    followed = random.uniform(300, 1800, rows)
    columns = {
        "patient_id": [f"P{site}{number:05}" for number in range(rows)],
        "age": age,
        "sex": random.choice(["F", "M"], rows),
        "smoker": np.where(smokes, "yes", "no"),
        "creatinine": creatinine,
        "treatment": np.where(is_treated, "new", "standard"),
        "days": np.ceil(np.minimum(lifetime, followed)),
        "died": (lifetime < followed).astype(int),
    }
    return pa.table(columns)


def _made_up_registry(hospitals: list[pa.Table]) -> pa.Table:
    """Return the patients who have had dialysis, which is likelier with more creatinine."""
    patients = pa.concat_tables(hospitals)
    random = np.random.default_rng(len(hospitals))
    listed = patients.filter(random.random(len(patients)) < 0.2 * patients["creatinine"].to_numpy() ** 2)
    return listed.select(["patient_id"]).append_column("sessions", [random.poisson(40, len(listed))])


class Practice:
    """The servers, the users and their tables, with two requests that wait for the hospitals."""

    users = (RESEARCHER, *HOSPITALS, _REGISTRY, ADMIN)

    def __init__(self) -> None:
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warifu-")))
            init_cluster(self._folder, workers=3, gateways=_GATEWAYS, broker=EMBEDDED)
            self._offer_task()
            self._bus = stack.enter_context(closing(EmbeddedCluster(self._folder))).bus
            self._invite_users()
            self._store_tables()
            self._ask_for_consent()
            self._stack = stack.pop_all()

    def profile(self, name: str) -> Path:
        return self._folder / name

    def connect(self, name: str) -> Connection:
        return Connection(read_folder(self.profile(name)), self._bus)

    def enrol(self, name: str, token: str) -> None:
        join(self.profile(name), token, self._bus)

    def close(self) -> None:
        self._stack.close()

    def _offer_task(self) -> None:
        for number in range(1, _GATEWAYS + 1):
            file = self._folder / f"site-{number}.csv"
            pyarrow.csv.write_csv(made_up_patients(len(HOSPITALS) + number), file)
            offer = Offer(users=(ADMIN, RESEARCHER), data=str(file), target="died", ignore=("patient_id", "days"))
            Offers(read_folder(self._folder / f"gateway-{number}")).put(TASK, offer)

    def _invite_users(self) -> None:
        with Client.over(self.connect(ADMIN)) as admin:
            for name in (RESEARCHER, *HOSPITALS, _REGISTRY):
                self.enrol(name, admin.users.invite(name, "researcher" if name == RESEARCHER else "owner"))

    def _store_tables(self) -> None:
        tables = {f"{name}/patients": made_up_patients(site) for site, name in enumerate(HOSPITALS)}
        tables[f"{_REGISTRY}/dialysis"] = _made_up_registry(list(tables.values()))
        for path, table in tables.items():
            with Client.over(self.connect(path.partition("/")[0])) as owner:
                owner.data.add(table, path, secret=True, key="patient_id")
                owner.data.share(path, RESEARCHER)

    def _ask_for_consent(self) -> None:
        tables = [f"{SCHEME}{name}/patients" for name in HOSPITALS]
        terms = "treatment + age + smoker + log2(creatinine)"
        plan = {
            "title": "Survival under the new treatment",
            "purpose": "A paper on whether patients live longer with the new treatment",
            "tables": tables,
            "analysis": [
                {"kind": "describe", "by": "treatment", "columns": ["age", "sex", "smoker", "creatinine"]},
                {"kind": "survival", "time": "days", "event": "died", "by": "treatment"},
                {"kind": "cox", "time": "days", "event": "died", "formula": terms},
            ],
        }
        with Client.over(self.connect(RESEARCHER)) as researcher:
            researcher.train(tables, "died", learner="trees", ignore="days", purpose="A risk score for the wards")
            researcher.study(plan, exact=True)
