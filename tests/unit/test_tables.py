"""Reading and typing tables as people really have them: every format, odd numbers, and broken files."""

import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warifu.schemas.errors import InputError
from warifu.schemas.wording import for_command_line, worded
from warifu.tables.encoding import encode_table
from warifu.tables.reading import delimited, sheet, sources
from warifu.tables.reading.options import Reading

CLEAN = "dose,ward,outcome\n1.5,east,ill\n2.25,west,well\n,east,well\n-1200.5,west,ill\n"


@pytest.fixture(autouse=True)
def _no_category_is_rare(monkeypatch):
    """These tables have only a few rows."""
    monkeypatch.setattr("warifu.tables.encoding.MIN_GROUP_ROWS", 1)


@pytest.fixture
def read(tmp_path):
    """Write a file, and encode it."""

    def read(content, name="table.csv", target="outcome", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return encode_table(tmp_path / name, target, **options)

    return read


def column_of(cells, delimiter=";"):
    """Return a CSV text with these cells in the column x, beside two alternating classes."""
    return f"x{delimiter}outcome\n" + "".join(f"{cell}{delimiter}{'ab'[i % 2]}\n" for i, cell in enumerate(cells))


def values_of(table):
    """Return the first column in the user's units."""
    return table.encoding.inputs[0].decode(table.matrix[:, 0]).tolist()


def test_clean_table(read):
    table = read(CLEAN)
    assert table.encoding.features == ["dose", "dose is missing", "ward is east", "ward is west"]
    assert values_of(table) == pytest.approx([1.5, 2.25, (1.5 + 2.25 - 1200.5) / 3, -1200.5])
    assert table.matrix[:, 1:].tolist() == [[0, 1, 0, 1, 0], [0, 0, 1, 0, 1], [1, 1, 0, 0, 1], [0, 0, 1, 1, 0]]
    assert table.summary.columns["dose"] == "number, 1 missing"


VARIANTS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("-1200.5", '"-1,200.5"'),
    "thousands with points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "spaced thousands and a real minus": CLEAN.replace("-1200", "\u22121\u202f200"),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Trial 7; interim, 2026\n\n" + CLEAN,
    "padded title": "Trial 7,,\nExported,today,\n" + CLEAN,
    "excel's hint": "sep=,\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "NA": CLEAN.replace("\n,east", "\nNA,east"),
    "question mark": CLEAN.replace("\n,east", "\n?,east"),
    "rows without a target": CLEAN + "99,north,\n7,south,NA\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_reads_like_the_clean_file(read, variant):
    table = read(VARIANTS[variant])
    clean = read(CLEAN)
    assert table.encoding.columns == clean.encoding.columns
    assert np.array_equal(table.matrix, clean.matrix)
    assert table.summary.rows_without_target == (2 if variant == "rows without a target" else 0)


def test_every_format_reads_alike(read, tmp_path):
    clean = read(CLEAN)
    frame = pd.read_csv(tmp_path / "table.csv")
    frame.set_axis([7, 3, 9, 1]).to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    files = [tmp_path / "t.parquet", tmp_path / "t.xlsx"]
    in_memory = [frame, frame.astype({"ward": "category"}), frame.to_dict("list"), frame.astype(object)]
    for source in files + in_memory:
        table = encode_table(source, "outcome")
        assert table.encoding.columns == clean.encoding.columns
        assert np.array_equal(table.matrix, clean.matrix)


def test_workbook_with_two_fitting_sheets_needs_a_choice(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the trial"])
    for year in (2025, 2026):
        worksheet = book.create_sheet(str(year))
        for row in (["x", "outcome"], [year, "a"], [0, "b"]):
            worksheet.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"'2025', '2026'.*`sheet`"):
        encode_table(tmp_path / "t.xlsx", "outcome")
    assert values_of(encode_table(tmp_path / "t.xlsx", "outcome", reading=Reading(sheet="2026"))) == [2026, 0]


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1,234", "2,5"], None, [1.234, 2.5]),
        (["1.234", "2,5"], None, [1234, 2.5]),
        (["1,234", "2.5"], None, [1234, 2.5]),
        (["1,234", "2,500"], ",", [1.234, 2.5]),
        (["1,234", "2,500"], ".", [1234, 2500]),
        (["12%", "7,5 %"], None, [0.12, 0.075]),
        (["$5", "($1,000.50)"], None, [5, -1000.5]),
        (["1e3", "+.5"], None, [1000, 0.5]),
    ],
)
def test_numbers_as_people_write_them(read, cells, decimal, expected):
    assert values_of(read(column_of(cells), reading=Reading(decimal=decimal))) == pytest.approx(expected)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=20, unique=True))
def test_numbers_of_any_finite_size_are_standardised(numbers):
    if len(numbers) % 2:  # about half of the cases also get the largest floats
        numbers += [1.7e308, -1.7e308]
    scaled = encode_table({"x": numbers, "y": ["ab"[i % 2] for i in range(len(numbers))]}, "y").matrix[:, 0]
    assert np.square(scaled).mean() == pytest.approx(1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (column_of(["1", "2", "three", "4"]), r"row 4, column 'x': 'three' is not a number"),
        ("Title\n\n" + column_of(["1", "<0.5", "3"]), r"row 5, column 'x': '<0.5'"),
        (column_of(["1,234", "2,500"]), r"row 2, column 'x'.*`decimal=','`"),
        (column_of(["1.234", "2.500"]), r"row 2, column 'x'.*`decimal=','`"),
        (column_of(["12%", "12"]), r"row 3, column 'x'.*another unit"),
        (column_of([f"{n} kg" for n in range(30)]), r"row 2, column 'x'.*with a unit"),
        (column_of(["1", "1e999"]), r"row 3, column 'x'.*not finite"),
        (column_of(["Male", "female", "male"]), r"row 4, column 'x'.*another spelling of 'Male'"),
        (CLEAN + "1,5,east,ill\n", r"row 6: it has 4 cells and the header has 3"),
        (CLEAN + "1,east\n", r"row 6: it has 2 cells"),
        (CLEAN + '1,"east,ill\n2,west,well\n', r"row 6.*quotes"),
        (CLEAN.replace("ward", "dose"), r"2 columns named 'dose'"),
        (CLEAN.replace("outcome", "outcomes"), r"Did you mean 'outcomes'"),
        ("1,2,3\n4,5,6\n", r"Add a header row.*`no_header`"),
        (CLEAN.replace("well", "ill"), r"only one value"),
        (column_of(["1", "1"]), r"no column to learn from"),
        (CLEAN.replace("east", "öst").encode("cp1252"), r"not UTF-8"),
        ("", r"is empty"),
        ("x,outcome\n", r"no rows"),
    ],
)
def test_ambiguous_or_broken_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_refusal_names_the_option_that_settles_it(read):
    with pytest.raises(InputError) as caught:
        read(column_of(["1,234", "2,500"]))
    assert caught.value.field == "decimal"
    remedy = worded(caught.value.remedy, for_command_line)
    assert remedy == "Say which mark decimals have, with --decimal . or --decimal ,"


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls"])
def test_file_of_another_kind_is_refused(read, name):
    with pytest.raises(InputError, match=name):
        read(CLEAN, name)


def test_kinds_of_column():
    rows = range(60)
    table = {
        "patient_id": list(rows),
        "name": [f"person {row}" for row in rows],
        "stage": [["1", "2a", "2b"][row % 3] for row in rows],
        "site": [row % 2 for row in rows],
        "country": ["JP"] * 60,
        "notes": [None] * 60,
        "fluid": [row * 37 % 101 for row in rows],
        "secret": list(rows),
        "grade": [row % 4 for row in rows],
    }
    notes = encode_table(table, "grade", ignore=["secret"], categorical=["site"]).summary.columns
    kinds = {name: re.split(r" \(|:|,", note)[0] for name, note in notes.items()}
    assert kinds == {
        "patient_id": "left out",
        "name": "left out",
        "stage": "3 categories",
        "site": "2 categories",
        "country": "constant",
        "notes": "empty",
        "fluid": "number",
        "secret": "left out",
        "grade": "target",
    }
    assert encode_table(table, "grade").encoding.task == "classification"
    assert encode_table(table, "grade", "regression").encoding.task == "regression"
    assert encode_table(table, "fluid").encoding.task == "regression"
    assert encode_table(table, "stage").encoding.task == "classification"


def test_limits_are_refused(read, monkeypatch):
    with pytest.raises(InputError, match="25,000 columns"):
        read(",".join(f"c{n}" for n in range(25_000)) + ",outcome\n" + "1," * 25_000 + "a\n")
    monkeypatch.setattr(sheet, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="more than 3 rows"):
        read(CLEAN)
    monkeypatch.setattr(sources, "MAX_TABLE_FILE_BYTES", 10)
    with pytest.raises(InputError, match="larger than"):
        read(CLEAN)


def test_long_file_keeps_its_order_across_blocks(read, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 32)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES_PER_COLUMN", 1)
    numbers = np.arange(100) / 4
    table = read(column_of(numbers, ","))
    assert table.encoding.inputs[0].decode(table.matrix[:, 0]) == pytest.approx(numbers)
