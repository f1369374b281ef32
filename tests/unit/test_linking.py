"""Keys' hashes, and the protocol that copies values between rows with one key, against pandas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from parties import run_parties

from warifu.schemas.errors import InputError, RangeError
from warifu.sharing.engine import PlainEngine
from warifu.sharing.linking import KEY_BOUND, Runs
from warifu.tables.linking.keys import read_keys
from warifu.tables.reading.options import Reading
from warifu.tables.road import read_table

LAST = 2.0**-16
# Neighbours differ in one last place of either number, and the ends lie at the bounds.
KEYS = np.array(
    [[first, second] for first in (-KEY_BOUND, 0, LAST, KEY_BOUND - LAST) for second in (-KEY_BOUND, -LAST, 0, 7.5)]
)
numbers = st.integers(0, len(KEYS) - 1)


def linking(engine, right, left, values, weights):
    runs = Runs(engine, [right, left])
    giver = runs.giver(0, 1)
    found = {"given": giver.give(values, 4096), "matched": giver.matched}
    engine.release(0, found | {"repeats": runs.repeats(1), "totals": runs.totals(weights, 1)})


def in_floats(*arrays):
    released = {}
    linking(PlainEngine(lambda _, values, final: released.update(values)), *arrays)
    return released


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.lists(numbers, min_size=1, max_size=12, unique=True), st.lists(numbers, min_size=1, max_size=20))
@example([0, 1, 2], [3, 4, 4, 15])
@example([5, 6, 15], [15, 6, 5])
@example([7], [7, 7, 7])
def test_every_row_gets_what_pandas_merges(right, left):
    random = np.random.default_rng(len(left))
    values = random.integers(-(2**28), 2**28, (len(right), 3)) * LAST
    weights = random.integers(0, 5, (len(left), 1)) / 4
    rows = pd.DataFrame({"key": left, "weight": weights[:, 0]})
    merged = rows.merge(pd.DataFrame(values).assign(key=right), "left", "key", indicator=True)
    arrays = [KEYS[right], KEYS[left], values, weights]
    for found in (in_floats(*arrays), run_parties(linking, arrays, [KEY_BOUND, KEY_BOUND, 4096, 1]).opened()):
        assert np.array_equal(found["given"], merged[[0, 1, 2]].fillna(0))
        assert np.array_equal(found["matched"][:, 0], merged["_merge"] == "both")
        assert np.array_equal(found["repeats"][:, 0], rows.key.duplicated())
        assert np.array_equal(found["totals"][:, 0], rows.groupby("key").weight.transform("sum"))


def test_key_beyond_its_bound_fails_before_anything_is_compared():
    arrays = [KEYS[:2] * 64, KEYS[:3], np.zeros((2, 1)), np.zeros((3, 1))]
    with pytest.raises(RangeError):
        run_parties(linking, arrays, [1, 1, 1, 1])


def keys_of(table, *names, tmp_path=None):
    if isinstance(table, str):
        (tmp_path / "t.csv").write_text(table)
        table = tmp_path / "t.csv"
    return read_keys(read_table(table, Reading(), names), names)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([7, 1000, -3, 0], ["007", " 1,000", "-3.0", "-0.00"]),
        ([7.0, 1e3, 2.5, 123456789012.0], ["+7", "1E3", "2,50", "123456789012"]),
        (["ab-12", "Straße", "x y", "é"], [" AB-12 ", "STRASSE", "X\u00a0 Y", "e\u0301"]),
        ([12, 9007199254740993], ["\uff11\uff12", "9007199254740993"]),
        ([4857773456, 1000], ["485 777 3456", "1'000"]),
        (["2020-01-31", "1999-12-01"], ["31/01/2020", "1/12/1999"]),
        (pd.to_datetime(["2020-01-31", "1999-12-01"]), ["2020-01-31", "1999-12-01"]),
    ],
)
def test_spellings_of_one_key_have_one_hash(one, other):
    hashes = [keys_of(pd.DataFrame({"id": cells, "x": 1}), "id").hashes for cells in (one, other)]
    assert np.array_equal(*hashes)
    assert len(np.unique(hashes[0], axis=0)) == len(one)


def test_dates_may_be_a_spreadsheets_numbers_if_the_name_says_so():
    iso, serial = (keys_of(pd.DataFrame({"born": cells}), "born") for cells in (["2020-01-31"], [43861]))
    assert np.array_equal(iso.hashes, serial.hashes)


def test_columns_of_a_key_may_be_named_in_any_order_and_do_not_run_together():
    table = pd.DataFrame({"b": ["x", "yx"], "a": ["zy", "z"]})
    assert np.array_equal(keys_of(table, "a", "b").hashes, keys_of(table, "B", "a").hashes)
    assert keys_of(table, "a", "b").repeat is None


def test_empty_keys_are_all_different_and_a_repeat_is_located(tmp_path):
    keys = keys_of("id,x\n,1\nNA,2\na,3\nb,4\n A,5\n", "id", tmp_path=tmp_path)
    assert (keys.empty_rows, keys.repeat) == (2, (4, 6))
    assert len(np.unique(keys.hashes, axis=0)) == 4


def test_long_numbers_in_a_file_keep_every_digit(tmp_path):
    ids = ["12345678901234567890123", "12345678901234567890124"]
    from_file = keys_of("id,x\n" + "".join(f"{each},1\n" for each in ids), "id", tmp_path=tmp_path)
    assert np.array_equal(from_file.hashes, keys_of(pd.DataFrame({"id": ids}), "id").hashes)
    assert from_file.repeat is None


def test_codes_that_look_like_numbers_stay_apart_or_are_refused():
    assert keys_of(pd.DataFrame({"id": ["12e3", "12000", "0e12", "0", "1f3a"]}), "id").repeat is None
    with pytest.raises(InputError, match="a code whose last 0 counts"):
        keys_of(pd.DataFrame({"id": ["1.1", "1.2", "1.10"]}), "id")


PADDED = pd.DataFrame({"id": (np.arange(10) + 123_456_789_012_345) * 1000})


@pytest.mark.parametrize("table", ["id,x\n1.23457E+12,1\n17,2\n", pd.DataFrame({"id": [2.0**60, 1.0]}), PADDED])
def test_numbers_that_have_lost_digits_are_refused(table, tmp_path):
    with pytest.raises(InputError, match="lost its last digits"):
        keys_of(table, "id", tmp_path=tmp_path)
