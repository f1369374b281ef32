"""`warifu leak-test`: trains on iris, and measures how much of it each party can rebuild."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...client.jobs.preparing import prepare
from ...client.jobs.sdcd import prepare_divided
from ...learning.options import CLUSTERING, Options
from ...schemas.cluster import COORDINATOR
from ...schemas.errors import InputError
from ...sharing.ring import Stream
from ...tables.plots import plot_beside
from ...tables.pooling.carding import Choices
from . import sdcd, secure
from .recording import record_job

CHANCE = 0.3
"""Over 150 rows, a correlation of unrelated columns has a standard deviation of 0.08."""
FAULTS = {"reused-mask": secure.RestartingStream, "zero-masks": secure.ZeroStream, "collusion": Stream}
_LEAST_P_VALUE = 1e-6
_STEPS, _EPOCHS = 12, 10


@dataclass(frozen=True)
class Finding:
    party: str
    method: str
    guess: np.ndarray
    truth: np.ndarray
    uniformity_p: float | None = None

    @property
    def feature_correlation(self) -> float:
        """The mean over the features, of its size."""
        known = np.isfinite(self.guess).all(1)
        pairs = zip(self.guess[known].T, self.truth[known].T, strict=True)
        return float(np.mean([abs(np.corrcoef(a, b)[0, 1]) if np.ptp(a) else 0.0 for a, b in pairs]))

    @property
    def leaks(self) -> bool:
        return self.feature_correlation > CHANCE or (
            self.uniformity_p is not None and self.uniformity_p < _LEAST_P_VALUE
        )


def _uniformity(data: bytes) -> float:
    """The p-value of a chi-squared test of the bytes, or 0 if a word repeats."""
    from scipy.stats import chisquare

    words = np.frombuffer(data, np.uint64)
    return (
        float(chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue)
        if len(np.unique(words)) == len(words)
        else 0.0
    )


def leak_test(protocol: str, learner: str, fault: str | None) -> list[Finding]:
    from sklearn.datasets import load_iris

    if protocol not in ("secure", "sdcd") or fault not in (None, *FAULTS) or (fault and protocol == "sdcd"):
        raise InputError(f"--protocol must be secure or sdcd. With secure, --break may be {', '.join(FAULTS)}.")
    iris: Any = load_iris()
    table, choices = (
        dict(zip(iris.feature_names, iris.data.T, strict=True)) | {"species": iris.target},
        Choices("species"),
    )
    settings: dict[str, Any] = {"learner": learner} | ({"clusters": 3} if learner in CLUSTERING else {})
    if protocol == "sdcd":
        settings |= {"epochs": _EPOCHS if learner != "fuzzy" else 4} | (
            {"task": "regression"} if learner == "fuzzy" else {}
        )
        truth = np.asarray(prepare_divided(table, choices, Options.checked(**settings)).matrix)[:, :4]
        recording = record_job(table, "species", protocol="sdcd", warn=lambda _: None, **settings)
        return [
            Finding(party, "the messages", sdcd.rebuilt(recording, party), truth)
            for party in (COORDINATOR, *recording.workers)
        ]
    settings |= {"steps": _STEPS, "batch_size": 150} | (
        {"restarts": 2} if learner in CLUSTERING else {"rules": 8} if learner == "fuzzy" else {}
    )
    matrix = np.asarray(prepare([table], choices, Options.checked(**settings), NotImplemented).matrix)
    recording = record_job(table, "species", stream=FAULTS.get(fault or "", Stream), **settings)
    groups = [
        (COORDINATOR, "gateway-1"),
        *((worker,) for worker in recording.workers),
        *itertools.combinations(recording.workers, 2),
    ]
    findings = []
    for group in groups + [(COORDINATOR, recording.workers[0])] * (fault == "collusion"):
        guesses, masked = secure.guesses(recording, group, matrix)
        name, uniformity = " + ".join(group), _uniformity(masked)
        tried = [Finding(name, method, *pair, uniformity) for method, pair in guesses.items()]
        findings.append(max(tried, key=lambda finding: finding.feature_correlation))
    return findings


def plot(findings: Sequence[Finding], path: Path) -> None:
    """Petal length against sepal length. A guess is shown in the truth's direction, since its sign may differ."""
    panels = {}
    for finding in findings:
        known = np.isfinite(finding.guess).all(1)
        guess, truth = (each[known][-150:, [0, 2]] for each in (finding.guess, finding.truth))
        signs = np.sign(((guess - guess.mean(0)) * (truth - truth.mean(0))).sum(0))
        panels[f"{finding.party}: {finding.feature_correlation:.2f}"] = (truth, guess * signs)
    plot_beside(panels, path)
