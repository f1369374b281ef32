"""Which differences between tables stop a pool, and which are real."""

import numpy as np
import pandas as pd
import pytest

from warifu.client import InputError
from warifu.tables.pooling.carding import card_table
from warifu.tables.pooling.pool import Pool, Wishes
from warifu.tables.road import Choices

ROWS = 120


def pooled(name, columns, target="y", sites_differ=()):
    """Pool one table for each version of a column, from the rounded cards that other users see."""
    random = np.random.default_rng(1)
    cards = {}
    for site, values in zip("abcdefghij", columns, strict=False):
        table = pd.DataFrame({"noise": random.normal(5, 1, ROWS), "y": random.normal(5, 1, ROWS)})
        table[name] = np.resize(values, ROWS)
        cards[site] = card_table(table, Choices(), lambda _: {}, discreet=True).card
    pool = Pool(cards, Wishes(target))
    pool.check_agreement(sites_differ)
    return pool


def measured(mean, sd, seed):
    """Return log-normal values with about this mean and standard deviation."""
    sigma = np.sqrt(np.log1p((sd / mean) ** 2))
    return np.random.default_rng(seed).lognormal(np.log(mean) - sigma**2 / 2, sigma, ROWS)


@pytest.mark.parametrize(
    ("name", "mean", "sd", "factor"),
    [
        ("glucose", 6, 2, 18),
        ("creatinine", 1.1, 0.6, 88.4),
        ("cholesterol", 5.2, 1.1, 38.67),
        ("crp", 1.5, 2, 10),
        ("haemoglobin", 8.5, 0.8, 1.611),
        ("weight", 78, 18, 2.205),
        ("x7", 78, 14, 2.205),
        ("height", 1.7, 0.1, 100),
        ("height", 67, 4, 2.54),
        ("age", 60, 12, 365.25),
        ("age", 60, 12, 12),
        ("age", 4, 2, 12),
        ("percentage", 0.55, 0.1, 100),
    ],
)
def test_another_unit_stops_also_where_the_patients_differ_a_little(name, mean, sd, factor):
    columns = [measured(mean, sd, 2), measured(1.03 * mean, 1.1 * sd, 3) * factor, measured(mean, sd, 4)]
    with pytest.raises(InputError, match=rf"'{name}' has a mean of .* in [ac], and of .* in b.*factor.*sites_differ"):
        pooled(name, columns)
    pooled(name, columns, sites_differ=[name.upper()])


def test_fahrenheit_and_the_unit_of_a_change_or_a_target_are_found():
    with pytest.raises(InputError, match="°F"):
        pooled("t", [measured(37, 0.6, 2), measured(37, 0.6, 3) * 1.8 + 32])
    changes = np.random.default_rng(2).normal(size=(2, ROWS))
    with pytest.raises(InputError, match="another unit"):
        pooled("change", [changes[0], changes[1] * 88.4])
    with pytest.raises(InputError, match="another unit"):
        pooled("y", [measured(6, 2, 2), measured(108, 36, 3)])


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("age", [(30, 6), (68, 13)]),
        ("age", [(3, 2.5), (60, 15)]),
        ("weight", [(62, 11), (88, 20)]),
        ("crp", [(8, 12), (35, 50)]),
        ("dose", [(100, 6), (300, 8)]),
        ("income", [(10, 2), (14, 3), (20, 4), (27, 5), (37, 7), (50, 10), (68, 14)]),
        ("y", [(60, 12), (130, 26)]),
    ],
)
def test_sites_that_really_differ_pool(name, figures):
    pooled(name, [measured(mean, sd, seed) for seed, (mean, sd) in enumerate(figures, 2)])


def test_one_outlier_or_a_rarer_condition_is_no_unit():
    pooled("hours", [measured(3, 5, 2), [*measured(3, 5, 3)[1:], 30_000]])
    pooled("diabetic", [[1] * 5 + [0] * 115, [1, 1, 1, 0]])


@pytest.mark.parametrize("target", ["x", "y"])
@pytest.mark.parametrize(
    "columns",
    [
        [["F", "M"], ["Female", "Male"]],
        [["F"], ["Female", "Male"]],
        [["F", "M"], ["W", "M"]],
        [["yes", "no"], [True, False]],
        [["never", "non-smoker", "current"], ["never", "nonsmoker", "current"]],
        [["haemorrhage", "infarct"], ["hemorrhage", "infarct"]],
        [["pos", "neg", "unclear"], ["positive", "negative", "unclear"]],
        [["krank", "gesund"], ["ill", "well"]],
        [[0, 1], [1, 2]],
        [[0] * 19 + [1], [1] * 19 + [2]],
        [[0, 1], [-1, 1]],
        [[0, 1, 2, 3, 4], [1, 2, 3, 4, 5]],
    ],
)
def test_other_codes_or_spellings_stop(columns, target):
    with pytest.raises(InputError, match=r"'x' has .* in a, but .* in b.*replace.*sites_differ"):
        pooled("x", columns, target)


@pytest.mark.parametrize("target", ["x", "y"])
@pytest.mark.parametrize(
    "columns",
    [
        [["F"], ["F", "M"]],
        [["female"], ["male"]],
        [["east", "west"], ["West", "north"]],
        [["A", "B", "O"], ["AB", "B", "O"]],
        [["I", "II"], ["II", "III"]],
        [["A+", "O+"], ["A-", "O+"]],
        [[0, 1], [0, 1, 2]],
        [[1, 2], [2, 3]],
        [[0, 1], [1, 2], [0, 1, 2]],
    ],
)
def test_site_that_merely_lacks_a_category_pools(columns, target):
    pooled("x", columns, target)


def test_other_years_or_bands_pool_and_other_classes_need_a_word():
    pooled("x", [[2010, 2011], [2012, 2013]])
    pooled("x", [["21-34", "35-49"], ["50-64", "65+"]])
    digits = [[digit, digit + 1] for digit in range(0, 10, 2)]
    with pytest.raises(InputError, match="none in common"):
        pooled("x", digits, "x")
    assert pooled("x", digits, "x", sites_differ=["x"]).encoding.outputs == list("0123456789")
    with pytest.raises(InputError, match="no column 'z'"):
        pooled("x", digits, "x", sites_differ=["z"])
