"""Tells a column in two units from one in which sites really differ, by each table's mean and spread alone.

Another unit multiplies the mean and the spread by one factor. Older or sicker patients move the mean, but seldom the
spread in step with it, and they differ in other columns too. The smaller the factor, the more evidence is asked for.
`docs/pooling.md` has the measured rates of false alarms and misses.
"""

import math
import re
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

from ..reading.sheet import quoted
from .profiles import Profile

_MIN_ROWS = 5
_STANDARD_ERRORS = 2.5
"""A ratio of means counts at this many standard errors below its estimate."""
_AGE = re.compile(r"\b[aâ]ge|\b[fmp]age\b|alter\b|\b(edad|et[aà]|leeftijd|idade|years?|yrs?)\b")
"""Sites differ much in age, and no two units of age are close."""
_MAX_YEARS = 110


class _Evidence(NamedTuple):
    """What it takes to call a ratio of means a change of unit."""

    min_ratio: float
    max_variation_ratio: float
    min_distance: float = 0.0
    """Between the tables, in standard deviations of the logarithm."""


_HUGE = _Evidence(min_ratio=25, max_variation_ratio=6)
_LARGE = _Evidence(min_ratio=6, max_variation_ratio=2.5)
_SMALL = _Evidence(min_ratio=1.45, max_variation_ratio=1.4, min_distance=2.5)
"""This counts only between tables that are alike in their other columns."""
_MONTHS = _Evidence(min_ratio=9, max_variation_ratio=1.4)
"""This is for ages that could both be in years."""
_FAMILIAR = _Evidence(min_ratio=1.5, max_variation_ratio=2, min_distance=1.8)
"""This counts for the ratio of two units that a column's name brings to mind."""

_FAMILIAR_UNITS = (
    (re.compile(r"weight|wg?t\b|gewicht|poids|peso"), 2.205, 45),
    (re.compile(r"height|\bht\b|\bhgt\b|stature|waist|gr(ö|oe)sse|taille|talla|altura"), 2.54, 25),
)
"""A name, the ratio of its two units, and the least mean of adults in the larger unit. Children are really smaller."""
_FAMILIAR_SLACK = 1.3


class UnitClash(NamedTuple):
    """Two tables whose numbers seem to be in different units."""

    small: Profile
    large: Profile
    problem: str


def find_unit_clash(name: str, profiles: Iterable[Profile], are_alike: Callable[[str, str], bool]) -> UnitClash | None:
    """Return two tables that seem to hold a column in different units, if there are any.

    `are_alike` says whether two tables have rows of one kind, going by their other columns.
    """
    numeric = [profile for profile in profiles if profile.mean is not None]
    by_unit = {"".join(profile.unit.casefold().split()): profile for profile in numeric if profile.unit}
    if len(by_unit) > 1:
        one, other, *_ = by_unit.values()
        problem = f"is in {quoted(one.unit)} in {one.table}, and in {quoted(other.unit)} in {other.table}"
        return UnitClash(one, other, problem)

    words = _words(name)
    varying = [profile for profile in numeric if profile.spread and profile.rows >= _MIN_ROWS]
    # Only neighbours are compared. Where other tables fill the gap between two, it is a real gradient.
    for small, large in pairwise(sorted(varying, key=lambda profile: math.hypot(profile.size, profile.spread))):
        if _share_codes(small, large):
            continue
        if _are_celsius_and_fahrenheit(small, large):
            return UnitClash(small, large, f"{_figures(small, large)}, as if in °C and °F")
        if _is_scaled(words, small, large, are_alike):
            ratio = math.hypot(large.size, large.spread) / math.hypot(small.size, small.spread)
            times = float(f"{ratio:.2g}")
            return UnitClash(
                small, large, f"{_figures(small, large)}: about {times:,g} times that, as if in another unit"
            )
    return None


def _is_scaled(words: str, small: Profile, large: Profile, are_alike: Callable[[str, str], bool]) -> bool:
    """Return whether one table's numbers look like the other's times a factor."""
    if small.straddles_zero and large.straddles_zero and min(small.variation, large.variation) > 1:
        return large.spread > _HUGE.min_ratio * small.spread  # the mean of changes or the like says nothing
    if _meets(_HUGE, small, large):
        return True
    if _AGE.search(words) and large.size < _MAX_YEARS:
        return _meets(_MONTHS, small, large)
    if _meets(_LARGE, small, large) or _has_familiar_units(words, small, large):
        return True
    return _meets(_SMALL, small, large) and are_alike(small.table, large.table)


def really_differ(name: str, one: Profile, other: Profile) -> bool:
    """Return whether two tables are far apart in a column, in a way that neither age nor a unit would explain."""
    if one.mean is None or other.mean is None or not (one.spread and other.spread) or _AGE.search(_words(name)):
        return False
    small, large = sorted((one, other), key=lambda profile: profile.size)
    if any(_meets(evidence, small, large) for evidence in (_HUGE, _LARGE, _SMALL)):
        return False
    return abs(one.mean - other.mean) > math.hypot(one.spread, other.spread) / math.sqrt(2)


def _meets(evidence: _Evidence, small: Profile, large: Profile) -> bool:
    if (small.mean or 0) * (large.mean or 0) <= 0:
        return False
    log_ratio = math.log(large.size) - math.log(small.size)
    error = math.hypot(small.variation / math.sqrt(small.rows), large.variation / math.sqrt(large.rows))
    steadier, wilder = sorted((small.variation, large.variation))
    # The spread of the logarithm, if the values are log-normal.
    log_spread = math.sqrt((math.log1p(steadier * steadier) + math.log1p(wilder * wilder)) / 2)
    return (
        log_ratio - _STANDARD_ERRORS * error >= math.log(evidence.min_ratio)
        and wilder <= evidence.max_variation_ratio * steadier
        and log_ratio >= evidence.min_distance * log_spread
    )


def _has_familiar_units(words: str, small: Profile, large: Profile) -> bool:
    return _meets(_FAMILIAR, small, large) and any(
        pattern.search(words)
        and small.size >= least_mean
        and factor / _FAMILIAR_SLACK < large.size / small.size < factor * _FAMILIAR_SLACK
        for pattern, factor, least_mean in _FAMILIAR_UNITS
    )


def _are_celsius_and_fahrenheit(small: Profile, large: Profile) -> bool:
    """Return whether both look like body temperatures. Those units differ by more than a factor."""
    return 35 < small.size < 40 and 95 < large.size < 104 and small.spread < 2 and large.spread < 3.6


def _share_codes(one: Profile, other: Profile) -> bool:
    """Return whether both hold codes or small counts, and have one in common that a factor would have changed."""
    return any(code != "0" for code in one.counts.keys() & other.counts.keys())


def _figures(small: Profile, large: Profile) -> str:
    means = [f"{profile.mean:.3g} (SD {profile.spread:.2g}) in {profile.table}" for profile in (small, large)]
    return f"has a mean of {means[0]}, and of {means[1]}"


def _words(name: str) -> str:
    """Return a name such as "bodyWeight_1" as "body weight "."""
    return re.sub(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])", " ", name).casefold()
