"""The quick writers of predictions give exactly the text of Python's own."""

import csv
import io
import json

import numpy as np
import pytest

from warifu.cli import long_tables
from warifu.cli.long_tables import csv_blocks, json_blocks
from warifu.client import Figures
from warifu.schemas.showing import spreadsheet_text

EDGES = [
    0.0,
    -0.0,
    1.0,
    -3.0,
    1e-4,
    9.9e-5,
    1e-10,
    0.1 + 0.2,
    1e9 - 0.5,
    1e9 + 0.5,
    1e16,
    1e22,
    np.nan,
    np.inf,
    -np.inf,
]
TEXTS = ["yes", "", "a,b", 'say "no"', "two\nlines", "=1+1", "-5", "割符", " padded ", "\x1b[2J"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(long_tables, "_BLOCK_ROWS", 700)


def table(texts):
    random = np.random.default_rng(0)
    numbers = np.concatenate([EDGES, random.normal(size=2000) * 10.0 ** random.integers(-8, 18, 2000)])
    return {
        "=label, here": [texts[row % len(texts)] for row in range(len(numbers))],
        "number": numbers,
        "rounded": random.random(len(numbers)).round(4),
        "single": random.random(len(numbers), np.float32),
        "cluster": random.integers(0, 12, len(numbers)),
    }


@pytest.mark.parametrize(("texts", "quoting"), [(TEXTS, csv.QUOTE_MINIMAL), ([*TEXTS, "a\rb"], csv.QUOTE_NONNUMERIC)])
def test_csv_is_that_of_the_csv_module(texts, quoting):
    columns = table(texts)
    rows = [list(columns), *(record.values() for record in Figures(columns).records())]
    expected = io.StringIO()
    csv.writer(expected, lineterminator="\n", quoting=quoting).writerows(
        [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    assert "".join(csv_blocks(columns, on_terminal=False)) == expected.getvalue()


def test_csv_for_a_terminal_has_no_control_characters():
    printed = "".join(csv_blocks({"label": ["\x1b[2J", "a\rb"], "n": np.arange(2)}, on_terminal=True))
    assert printed == "label,n\n\\x1b[2J,0\na\\rb,1\n"


@pytest.mark.parametrize("columns", [table(TEXTS), {"prediction": np.empty(0)}], ids=["full", "empty"])
def test_json_is_that_of_the_json_module(columns):
    assert "".join(json_blocks(columns)) == json.dumps(Figures(columns).records(), indent=2) + "\n"
