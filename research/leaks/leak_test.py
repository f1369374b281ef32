"""The leak test: trains on iris, and measures how much of it each party can rebuild from what it saw."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...client.jobs.preparing import prepare
from ...client.jobs.sdcd import prepare_sdcd
from ...learning.learners.registry import learner_named
from ...learning.privacy.accounting import DEFAULT_EPSILON
from ...learning.privacy.options import Privacy
from ...learning.programs.train import Train
from ...schemas.cluster import COORDINATOR
from ...schemas.errors import InputError
from ...schemas.wording import phrase
from ...sharing.ring import Stream
from ...tables.plots import plot_beside
from ...tables.pooling.carding import Choices
from . import joins, regression, sdcd, secure, sorting, submitter, trees
from .broken_streams import RestartingStream, ZeroStream
from .recording import GATEWAY, record_job

CHANCE = 0.3
"""Over 150 rows, a correlation of unrelated columns has a standard deviation of 0.08."""

FAULTS = {"reused-mask": RestartingStream, "zero-masks": ZeroStream, "collusion": Stream, "no-shuffle": Stream}
"""The source of masks for each control. Under collusion it is sound, and the coordinator joins a worker.

With no shuffle it is sound too, but each worker leaves the rows of a sort in their order.
"""

_MIN_P_VALUE = 1e-6
_TARGET = "species"
_ROWS = 150
_FEATURES = 4
_PLOTTED_FEATURES = [0, 2]  # sepal length and petal length


@dataclass(frozen=True)
class Finding:
    """The best that a party or a group could do."""

    party: str
    method: str
    guess: np.ndarray
    truth: np.ndarray
    uniformity_p: float | None = None
    """The p-value for its masked words being uniform. The papers' protocol and a submitter have none."""

    @property
    def known(self) -> np.ndarray:
        """Which rows it has a guess for."""
        return np.asarray(np.isfinite(self.guess).all(1))

    @property
    def feature_correlation(self) -> float:
        """The size of the correlation between guess and truth, as a mean over the features."""
        columns = zip(self.guess[self.known].T, self.truth[self.known].T, strict=True)
        sizes = [abs(np.corrcoef(guess, truth)[0, 1]) if np.ptp(guess) else 0.0 for guess, truth in columns]
        return float(np.mean(sizes))

    @property
    def leaks(self) -> bool:
        not_uniform = self.uniformity_p is not None and self.uniformity_p < _MIN_P_VALUE
        return not_uniform or self.feature_correlation > CHANCE


def leak_test(protocol: str, learner: str, fault: str | None) -> list[Finding]:
    """Record a job, and return a finding for each party or group. `fault` names a control, which should leak."""
    if protocol == "sdcd" and fault is None:
        return _sdcd_findings(learner)
    if protocol == "secure" and (fault is None or fault in FAULTS):
        return _trees_findings(fault) if learner == "trees" else _secure_findings(learner, fault)
    raise InputError(
        phrase("{protocol} must be secure or sdcd."),
        field="break" if protocol in ("secure", "sdcd") else "protocol",
        remedy=phrase("With secure, {break} may be {}.", ", ".join(FAULTS)),
    )


def _iris() -> dict[str, np.ndarray]:
    from sklearn.datasets import load_iris

    iris: Any = load_iris()
    return dict(zip(iris.feature_names, iris.data.T, strict=True)) | {_TARGET: iris.target}


def _sdcd_findings(learner: str) -> list[Finding]:
    settings: dict[str, Any] = {"learner": learner} | ({} if learner == "trees" else {"epochs": 10})
    if not learner_named(learner).needs_target:
        settings |= {"clusters": 3}
    elif learner == "fuzzy":
        settings |= {"epochs": 4, "task": "regression"}
    table = _iris()
    options = Train.parse_options(settings | {"target": _TARGET})
    prepared = prepare_sdcd(options, table, Choices(None))
    truth = np.asarray(prepared.matrix)[:, :_FEATURES]
    recording = record_job(table, _TARGET, protocol="sdcd", warn=lambda _: None, **settings)
    parties = (COORDINATOR, *recording.workers)
    return [Finding(party, "the messages", sdcd.rebuilt(recording, party), truth) for party in parties]


def _secure_findings(learner: str, fault: str | None) -> list[Finding]:
    settings: dict[str, Any] = {"learner": learner, "steps": 12, "batch_size": _ROWS}
    if not learner_named(learner).needs_target:
        settings |= {"clusters": 3, "restarts": 2}
    elif learner == "fuzzy":
        settings |= {"rules": 8}
    table = _iris()
    options = Train.parse_options(settings | {"target": _TARGET})
    prepared = prepare(Train, options, [table], Choices(None), NotImplemented)
    matrix = np.asarray(prepared.matrix)
    recording = record_job(table, _TARGET, stream=FAULTS[fault] if fault else Stream, **settings)

    findings = []
    for group in [(COORDINATOR, GATEWAY), *_groups_with_workers(recording.workers, fault)]:
        view = secure.view_of(recording, group)
        uniformity_p = _uniformity(view.masked)
        tried = [
            Finding(" + ".join(group), method, guess.rows, guess.truth, uniformity_p)
            for method, guess in secure.guesses(recording, group, view, matrix).items()
        ]
        findings.append(max(tried, key=lambda finding: finding.feature_correlation))
    return findings


def _trees_findings(fault: str | None) -> list[Finding]:
    """Trees take no batches, so the table has each of the rows several times."""
    rows = np.random.default_rng(0).permutation(trees.ROWS) % _ROWS
    table = {name: column[rows] for name, column in _iris().items()}
    truth = np.stack(list(table.values())[:_FEATURES], axis=1)
    recording = record_job(table, _TARGET, stream=FAULTS[fault] if fault else Stream, **trees.SETTINGS)
    findings = []
    for group in [(COORDINATOR, GATEWAY), *_groups_with_workers(recording.workers, fault)]:
        view = trees.view_of(recording, group)
        guess = secure.best_guess(view.columns, truth[None])
        findings.append(Finding(" + ".join(group), "opened values", guess.rows, guess.truth, _uniformity(view.masked)))
    return findings


def _groups_with_workers(workers: Sequence[str], fault: str | None) -> list[tuple[str, ...]]:
    groups = [*itertools.combinations(workers, 1), *itertools.combinations(workers, 2)]
    return [*groups, (COORDINATOR, workers[0])] if fault == "collusion" else [*groups]


def sorting_findings(fault: str | None) -> list[Finding]:
    """Record a job that sorts, and return a finding for each group that sees what is opened bare."""
    times = sorting.made_up_times()
    recording = sorting.record_sort(
        times, FAULTS[fault] if fault else Stream, ZeroStream if fault == "no-shuffle" else Stream
    )
    findings = []
    for group in _groups_with_workers(recording.workers, fault):
        view = sorting.view_of(recording, group)
        party = f"{' + '.join(group)}, in a sort"
        uniformity_p = _uniformity(view.masked)
        tried = [
            Finding(party, method, guess[:, None], times[:, None], uniformity_p)
            for method, guess in view.guesses.items()
        ]
        findings.append(max(tried, key=lambda finding: finding.feature_correlation))
    return findings


def regression_findings(fault: str | None) -> list[Finding]:
    """Record a logistic and a Poisson regression, and return a finding for each group."""
    columns = regression.made_up_columns()
    masks = FAULTS[fault] if fault else Stream
    recordings = [regression.record_regression(columns, family, masks) for family in ("binomial", "poisson")]
    findings = []
    for group in [(COORDINATOR, GATEWAY), *_groups_with_workers(recordings[0].workers, fault)]:
        party = f"{' + '.join(group)}, in a regression"
        views = [regression.view_of(recording, group) for recording in recordings]
        uniformity_p = min(_uniformity(view.masked) for view in views)
        guess = secure.best_guess(np.concatenate([view.columns for view in views], axis=-1), columns[None])
        findings.append(Finding(party, "opened values", guess.rows, guess.truth, uniformity_p))
    return findings


def join_findings(fault: str | None) -> list[Finding]:
    """Record a join, and return a finding for each group, with the owner of one table, on who is in the other."""
    keys = joins.members()
    shuffles = ZeroStream if fault == "no-shuffle" else Stream
    recording = joins.record_join(keys, FAULTS[fault] if fault else Stream, shuffles)
    findings = []
    for group in [(COORDINATOR, GATEWAY), *_groups_with_workers(recording.workers, fault)]:
        view = joins.view_of(recording, group, keys)
        party = f"{' + '.join(group)} + an owner, in a join"
        uniformity_p = _uniformity(view.masked)
        tried = [Finding(party, method, *guess, uniformity_p) for method, guess in view.guesses.items()]
        findings.append(max(tried, key=lambda finding: finding.feature_correlation))
    return findings


def submitters_findings() -> list[Finding]:
    """Return what a submitter can rebuild from private results, and from exact ones."""
    measures = {name: column for name, column in _iris().items() if name != _TARGET}
    kinds = {"private": Privacy(epsilon=DEFAULT_EPSILON), "exact": Privacy()}
    return [
        Finding(f"submitter, {kind} results", "two jobs that differ by a row", *submitter.rebuilt(measures, privacy))
        for kind, privacy in kinds.items()
    ]


def _uniformity(data: bytes) -> float:
    """Return the p-value of a chi-squared test of the bytes, or 0 if a word repeats."""
    from scipy.stats import chisquare

    words = np.frombuffer(data, np.uint64)
    if len(np.unique(words)) < len(words):
        return 0.0
    return float(chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue)


def plot(findings: Sequence[Finding], path: Path) -> None:
    """Draw each finding's guess beside the truth, as petal length against sepal length."""
    panels = {}
    for finding in findings:
        if finding.truth.shape[1] != _FEATURES:  # the others are not about iris
            continue
        guess = finding.guess[finding.known][-_ROWS:, _PLOTTED_FEATURES]
        truth = finding.truth[finding.known][-_ROWS:, _PLOTTED_FEATURES]
        # A guess may have the opposite sign, so it is turned to the truth's direction.
        signs = np.sign(((guess - guess.mean(0)) * (truth - truth.mean(0))).sum(0))
        panels[f"{finding.party}: {finding.feature_correlation:.2f}"] = (truth, guess * signs)
    plot_beside(panels, path)
