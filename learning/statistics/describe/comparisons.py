"""Compares the groups of a Table 1, from the figures that were released."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MIN_EXPECTED = 5


class Comparison(NamedTuple):
    """One column's test and standardised difference. What is withheld or undefined is None."""

    test: str | None = None
    statistic: float | None = None
    p_value: float | None = None
    smd: float | None = None
    is_rough: bool = False
    """Whether a chi-square test has too few expected rows in a cell."""


def _mean_over_pairs(differences: Sequence[float]) -> float | None:
    return float(np.mean(differences)) if differences and np.isfinite(differences).all() else None


def difference_of_means(means: np.ndarray, sds: np.ndarray) -> float | None:
    """Return the size of the standardised difference. For more than two groups it is the mean over all pairs."""
    pairs = [(means[a] - means[b], math.hypot(sds[a], sds[b])) for a, b in itertools.combinations(range(len(means)), 2)]
    return _mean_over_pairs([math.sqrt(2) * abs(gap) / spread if spread else math.nan for gap, spread in pairs])


def difference_of_shares(counts: np.ndarray) -> float | None:
    """Return the same for [levels, groups], as the Mahalanobis distance between the groups' proportions."""
    differences = []
    for one, other in itertools.combinations((counts / counts.sum(0)).T, 2):
        covariance = (np.diag(one + other) - np.outer(one, one) - np.outer(other, other)) / 2
        solved = np.linalg.pinv(covariance, 1e-12, hermitian=True) @ (one - other)
        is_finite = np.allclose(covariance @ solved, one - other)
        differences.append(math.sqrt(max(solved @ (one - other), 0)) if is_finite else math.nan)
    return _mean_over_pairs(differences)


def compare_means(counts: np.ndarray, means: np.ndarray, sds: np.ndarray) -> Comparison:
    """Return Welch's t test for two groups, and the analysis of variance for more."""
    from scipy import special

    smd = difference_of_means(means, sds)
    if len(counts) < 2 or counts.min() < 2 or not sds.any():
        return Comparison()
    if len(counts) == 2:
        errors = sds**2 / counts
        degrees = errors.sum() ** 2 / (errors**2 / (counts - 1)).sum()
        t = float((means[0] - means[1]) / math.sqrt(errors.sum()))
        return Comparison("Welch's t test", t, float(2 * special.stdtr(degrees, -abs(t))), smd)
    degrees = len(counts) - 1, counts.sum() - len(counts)
    between = counts @ (means - counts @ means / counts.sum()) ** 2
    ratio = float(between / degrees[0] / ((counts - 1) @ sds**2 / degrees[1]))
    return Comparison("ANOVA", ratio, float(special.fdtrc(*degrees, ratio)), smd)


def compare_shares(counts: np.ndarray) -> Comparison:
    """Return the chi-square test of [levels, groups], with Yates' correction for two by two, as R and scipy do."""
    from scipy import special

    counts = counts[counts.any(1)][:, counts.any(0)]
    if min(counts.shape) < 2:
        return Comparison()
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    gaps = (np.abs(counts - expected) - 0.5 * (counts.size == 4)).clip(0)
    statistic = float((gaps**2 / expected).sum())
    p_value = float(special.chdtrc((counts.shape[0] - 1) * (counts.shape[1] - 1), statistic))
    is_rough = bool(expected.min() < MIN_EXPECTED)
    return Comparison("chi-square test", statistic, p_value, difference_of_shares(counts), is_rough)
