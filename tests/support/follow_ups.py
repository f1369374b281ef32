"""Real and made-up tables of survival, and a way to analyse them as three sites' tables."""

import numpy as np
import pandas as pd
from community import approve_all
from regressions import real_table

SITES = 3


def survival_table(name):
    """Return a table of R's package `survival`, with "time" and a 0/1 "event"."""
    stored_as = "cancer" if name == "lung" else name
    table = real_table("survival", stored_as).drop(columns=["id", "pid"], errors="ignore")
    match name:
        case "flchain":
            return table.rename(columns={"futime": "time", "death": "event"}).drop(columns="chapter")
        case "rotterdam":
            return table.rename(columns={"dtime": "time", "death": "event"})
        case "colon":
            table = table[table.etype == 2].drop(columns=["etype", "study"]).reset_index(drop=True)
    return table.assign(event=(table.status == table.status.max()).astype(int)).drop(columns="status")


def made_up(rows, step=None, effects=(0.5, -0.3), seed=0):
    """Return times that follow a Cox model of normal columns x0, x1, ... and of an arm, rounded up to any step."""
    random = np.random.default_rng(seed)
    columns = random.normal(size=(rows, len(effects))).round(3)
    arm = random.choice(["a", "b", "c"], rows, p=[0.6, 0.3, 0.1])
    until_event = random.exponential(20 / np.exp(columns @ effects + 0.02 * (arm == "b")))
    until_censoring = random.uniform(0, 60, rows)
    time = np.minimum(until_event, until_censoring)
    table = pd.DataFrame(columns).add_prefix("x").assign(arm=arm, event=(until_event < until_censoring).astype(int))
    return table.assign(time=np.ceil(time / step) * step if step else time.round(4))


class Sites:
    """Owners who each store a part of a table, and a researcher whom they let analyse it."""

    def __init__(self, community):
        self._community = community
        self._owners = [community.user() for _ in range(SITES)]
        self.researcher = community.user("researcher")

    def store(self, table):
        """Give the sites unequal parts, so that each scales the columns in its own way. Return their addresses."""
        ends = [0, len(table) // 2, len(table) * 3 // 4, len(table)]
        parts = zip(self._owners, ends, ends[1:], strict=False)
        return [self._community.table(owner, table[start:end], self.researcher) for owner, start, end in parts]

    def analyse(self, command, addresses, **options):
        """Submit an exact analysis, have each owner approve it, and return its result."""
        job = self.researcher.submit(command, addresses, exact=True, **options)
        approve_all(*self._owners, exact=True)
        return job.result(600)
