"""Made-up patients, and a community in which a researcher may ask for them."""

import numpy as np
import pandas as pd

from warifu.client.jobs.releases import open_release
from warifu.party.keys import digest
from warifu.schemas import control

MEASURES = [f"m{number}" for number in range(8)]


def patients(rows=60, seed=0):
    """Return patients with eight measures, of which the first two make illness likelier."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, len(MEASURES))), columns=MEASURES)
    return table.assign(ill=np.where(table.m0 + table.m1 + random.logistic(size=rows) > 0, "yes", "no"))


def final_values(user, job):
    """Return all that a finished job released at its end, whatever the client would make of it."""
    asked = control.ShowJob(job=job.id, with_job=True, releases_after=0)
    while not (report := user.connection.ask(asked, control.JobReport)).status.state.ended:
        pass
    assert report.status.state == "done", report.status.note
    return open_release(user.connection.keyring, digest(report.job.content), report.releases[-1]).values
