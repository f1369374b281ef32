"""The limited link behind `benchmarks/links.py`."""

import pytest
from servers import Wire


def test_all_that_is_booked_shares_one_rate():
    wire = Wire(megabits_a_second=100)
    assert wire.book(1_250_000, now=10) == pytest.approx(10.1)
    assert wire.book(1_250_000, now=10.05) == pytest.approx(10.2)


def test_idle_time_is_not_saved_up():
    wire = Wire(megabits_a_second=100)
    wire.book(1, now=10)
    assert wire.book(1_250_000, now=20) == pytest.approx(20.1)
