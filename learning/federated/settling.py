"""Makes a job's last version the mean of the merges that led to it (Polyak and Ruppert's averaging).

Each merge jumps about the best model, with the gateways' last batches and with who took part, and the mean cancels
that. It uses only versions that everyone has seen, so it reveals nothing more.
"""

import numpy as np

from ...schemas.federation import FederatedPlan
from .arrays import Arrays

_MERGES_PER_AVERAGED = 5


def averaged_versions(plan: FederatedPlan) -> range:
    """Return the versions whose mean is the result: the last fifth, unless that is one at most."""
    count = plan.merges // _MERGES_PER_AVERAGED
    if plan.ending != "settled" or count < 2:
        return range(0)
    return range(plan.merges - count + 1, plan.merges + 1)


class Settling:
    """Adds up a job's last versions as they are made."""

    def __init__(self, plan: FederatedPlan) -> None:
        self.versions = averaged_versions(plan)
        self._totals: Arrays = {}
        self._count = 0

    def add(self, version: int, model: Arrays) -> None:
        """Count a version towards the mean, if it is among the last. Counters and flags have no mean."""
        if version not in self.versions:
            return
        self._count += 1
        for name, array in model.items():
            if array.dtype.kind == "f":
                self._totals.setdefault(name, np.zeros(array.shape))
                self._totals[name] += array

    def settled(self, version: int, model: Arrays) -> Arrays:
        """Take in what a merge gave, and return the version to keep: the same, or in the end the mean."""
        self.add(version, model)
        if version not in self.versions[-1:]:
            return model
        means = {name: np.asarray(total / self._count, model[name].dtype) for name, total in self._totals.items()}
        return model | means
