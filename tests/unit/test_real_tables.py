"""Tables as they come from real exports: what each column is, missing cells, layouts, typed sources and new rows."""

import gzip
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from warifu.schemas.errors import InputError
from warifu.tables.columns import Category, Number
from warifu.tables.encoding import encode, encode_table
from warifu.tables.pooling.carding import Choices, card_table
from warifu.tables.pooling.offered import LocalTable
from warifu.tables.reading import delimited
from warifu.tables.reading.options import Reading
from warifu.tables.reading.sources import read_sheet

ROWS = 60
RANDOM = np.random.default_rng(0)
BASE = pd.DataFrame(
    {
        "age": RANDOM.integers(20, 90, ROWS),
        "crp": RANDOM.integers(10, 200, ROWS) / 10,
        "sex": RANDOM.choice(["female", "male"], ROWS),
        "outcome": ["ill", "well"] * (ROWS // 2),
    }
)
CSV = BASE.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)
DATES = pd.Series(pd.date_range("2023-01-05", periods=15, freq="23D")).repeat(4).reset_index(drop=True)


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def read(source, target="outcome", ignore=(), **reading):
    return encode_table(source, target, ignore=ignore, reading=Reading.checked(**reading))


def values_of(table, name):
    column = next(column for column in table.encoding.inputs if column.name == name)
    return column.decode(table.matrix[:, table.encoding.features.index(name)])


def assert_is_base(table):
    assert table.encoding.features == ["age", "crp", "sex is female", "sex is male"]
    numbers = BASE[["age", "crp"]]
    expected = np.column_stack(
        [(numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(BASE[["sex", "outcome"]])]
    )
    assert table.matrix == pytest.approx(expected)


# What a column is.

LEFT_OUT = {
    "counter": ("visit", np.arange(1, ROWS + 1)),
    "counter from a thousand": ("lfd", np.arange(ROWS) + 1001),
    "shuffled counter": ("obs", RANDOM.permutation(ROWS)),
    "counter with gaps, in two runs": ("V1", np.roll(np.delete(np.arange(4, 79), np.s_[::5]), 20)),
    "row names of a subset": ("X", np.cumsum(RANDOM.integers(1, 9, ROWS))),
    "person on several rows": ("who", np.arange(ROWS) // 2 + 1),
    "named id": ("patientID", RANDOM.integers(10**6, 10**7, ROWS)),
    "id like a unit": ("customer", [f"{1000 + 7 * n}-{chr(65 + n % 26)}{chr(65 + n // 26)}" for n in range(ROWS)]),
    "ticket": ("ticket", [f"{'' if n % 3 else 'AB '}{5000 + 37 * n}" for n in range(ROWS)]),
    **{
        f"date as {form}": ("seen", DATES.dt.strftime(form))
        for form in ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d%b%Y", "%B %d, %Y", "%Y%m%d", "%Y-%m-%dT%H:%M:%SZ")
    },
    "serial date": ("visit_date", (DATES - pd.Timestamp("1899-12-30")).dt.days),
}


@pytest.mark.parametrize("case", LEFT_OUT)
def test_identifier_or_date_is_left_out_of_training_and_of_a_card(save, case):
    name, cells = LEFT_OUT[case]
    path = save(BASE.assign(**{name: cells}))
    assert_is_base(read(path))
    card = card_table(path, Choices(), lambda _: {}, discreet=True).card
    assert [column.name for column in card.columns if column.left_out] == [name]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("apnea index", RANDOM.integers(0, 100, ROWS)),
        ("number", RANDOM.integers(0, 60, ROWS)),
        ("period", np.arange(1950, 1950 + ROWS)),
        ("age at entry", np.arange(18, 18 + ROWS)),
        ("income", np.sort(RANDOM.integers(10**4, 10**5, ROWS))),
        ("days", [*RANDOM.integers(0, 900, ROWS - 1), 999]),
    ],
)
def test_measure_is_kept_whatever_its_name(save, name, cells):
    path = save(BASE.assign(**{name: cells}))
    assert values_of(read(path), name) == pytest.approx(cells)


def test_card_keeps_a_measure_that_is_named_like_a_serial_number():
    frame = BASE.assign(**{name: RANDOM.integers(15, 60, ROWS) for name in ("body mass index", "cell number")})
    card = card_table(frame, Choices(), lambda _: {}, discreet=True).card
    assert not any(column.left_out for column in card.columns)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d"])
def test_named_date_is_a_number_of_days_in_training_and_after(save, form):
    path = save(BASE.assign(seen=DATES.dt.strftime(form), n=range(ROWS)))
    table = read(path, columns="seen,n")
    assert table.encoding.features == ["seen", "n"]
    assert values_of(table, "seen") == pytest.approx((DATES - pd.Timestamp("1970-01-01")).dt.days.to_numpy())
    sheet, numbers = table.encoding.read(path, Reading())
    assert encode(table.encoding.columns, sheet, numbers, print) == pytest.approx(table.matrix)


def test_named_date_is_not_guessed(save):
    with pytest.raises(InputError, match=r"row 2, column 'seen'.*day or the month"):
        read(save(BASE.assign(seen=["01/02/2024", "03/04/2024"] * 30)), columns="seen")


def test_codes_with_leading_zeros_are_categories(save):
    table = read(save(BASE.assign(icd=["042", "0420", "420"] * 20)))
    assert set(table.encoding.inputs[-1].categories) == {"042", "0420", "420"}


def test_column_that_is_filled_only_without_a_target_says_so(save):
    frame = BASE.assign(outcome=[None, "ill", "well"] * 20, age=[50, None, None, 60, None, None] * 10)
    assert read(save(frame)).summary.columns["age"].startswith("empty wherever there is a target")


# Missing cells.


@pytest.mark.parametrize("mark", [".", "\\N", "#DIV/0!", "#NULL!", "<NA>"])
def test_usual_marks_are_missing(save, mark):
    table = read(save(CSV + f"{mark},1.5,male,ill\n50,1.5,male,{mark}\n"))
    assert table.summary.columns["age"] == "number, 1 missing"
    assert table.summary.rows_without_target == 1


@pytest.mark.parametrize(("cell", "mark"), [("-999", -999), ("-99.0", "-99"), ("9999", "9999"), ("UNK", "unk")])
def test_other_marks_stop_until_they_are_named_and_are_then_remembered(save, cell, mark):
    path = save(CSV + f"{cell},1.5,male,ill\n")
    for source in (path, pd.read_csv(path)):
        with pytest.raises(InputError, match=r"row 6[12], column 'age'.*`missing"):
            read(source)
        table = read(source, missing=mark)
        assert values_of(table, "age") == pytest.approx([*BASE.age, BASE.age.mean()])
        sheet, numbers = table.encoding.read(source, Reading())
        assert encode(table.encoding.columns, sheet, numbers, print) == pytest.approx(table.matrix)


def test_mark_that_a_model_knows_as_a_category_stays_one(save):
    encoding = read(BASE).encoding.replace(inputs=(Category(name="sex", categories=(".", "male")),))
    sheet, numbers = encoding.read(save("sex\n.\nmale\n"), Reading())
    assert encode(encoding.inputs, sheet, numbers, print).tolist() == [[1, 0], [0, 1]]


# Layouts.

TOTALS = f"{BASE.age.sum()},{BASE.crp.sum():.1f}"
LAYOUTS = {
    "R's write.table": BASE.to_csv(sep="\t", index_label=False),
    "spaces": CSV.replace(",", " "),
    "aligned": BASE.to_string(index=False),
    "footer": CSV + "\nExported by the ward system\n(60 rows)\n",
    "padded footer": CSV + ",,,\nSource: the ward system,,,\n",
    "totals": CSV + f"{TOTALS},Total,\n",
    "totals without a label": CSV + f"\n{TOTALS},,\n",
    "means": CSV + f"{BASE.age.mean():.1f},{BASE.crp.mean():.2f},Mean,\n",
    "units": f"{HEADER}\nyears,mg/L,,\n{BODY}",
    "Qualtrics": f"{HEADER}\nAge?,CRP?,Sex?,Well?\n" + ",".join(['"{""ImportId"":""Q""}"'] * 4) + f"\n{BODY}",
    "quotes after spaces": BASE.to_csv(index=False, quoting=2).replace(",", ", "),
    "some rows with a last separator": CSV.replace("ill\n", "ill,\n"),
    "long cell": BASE.assign(note=["x" * 200_000, *map("note {}".format, range(ROWS - 1))]).to_csv(index=False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_reads_like_the_clean_file(save, layout):
    assert_is_base(read(save(LAYOUTS[layout])))


def test_row_that_is_left_out_is_named(save):
    assert read(save(LAYOUTS["totals"])).summary.notes == ("Row 62 is left out: it sums up the rows above it.",)


def test_long_file_reads_as_a_short_one_does(save, monkeypatch):
    rows = 3000
    measures = {name: RANDOM.normal(size=rows).round(4).astype(object) for name in ("plain", "gaps", "late")}
    measures["gaps"][::7] = "NA"
    measures["late"][-5] = "UNK"
    path = save(pd.DataFrame(measures | {"grouped": ["1,234", "2,500"] * (rows // 2), "outcome": np.arange(rows) % 2}))
    short = read(path, missing="UNK")
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 2000)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES_PER_COLUMN", 1)
    assert [str(cells.type) for cells in read_sheet(path).columns.values()][:3] == ["double", "double", "string"]
    assert np.array_equal(read(path, missing="UNK").matrix, short.matrix)
    with pytest.raises(InputError, match="row 2997, column 'late'"):
        read(path)


def test_compressed_file(save):
    assert_is_base(read(save(gzip.compress(CSV.encode()), "table.csv.gz")))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encoding_stops_until_it_is_named(save, encoding):
    path = save(CSV.replace("ill", "üll").encode(encoding))
    with pytest.raises(InputError, match=r"row \d.*`encoding="):
        read(path)
    assert read(path, encoding=encoding).encoding.outputs == ["well", "üll"]


@pytest.mark.parametrize("columns", [["age", "crp"], ["age", "sex", "outcome"], ["sex", "outcome"]])
def test_missing_header_stops_until_it_is_declared(save, columns):
    path = save(BASE[columns].to_csv(index=False, header=False))
    with pytest.raises(InputError, match=r"row 1.*`no_header`"):
        read(path, None)
    table = read(path, None, no_header=True)
    assert (table.summary.rows, next(iter(table.summary.columns))) == (ROWS, "column1")


@pytest.mark.parametrize("names", [[0, 1, 2], [2019, 2020, 2022]])
def test_header_of_numbers_is_a_header(save, names):
    assert read(save(pd.DataFrame(RANDOM.normal(size=(30, 3)), columns=names)), None).summary.rows == 30


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("".join(f'"{line}"\n' for line in CSV.splitlines()), "each whole row is in quotes"),
        (CSV.replace("well", '"well', 1), r"row 3.*quote"),
        (CSV + '1,2,"a\nb",ill\n3,x,male,ill\n', r"row 64, column 'crp'"),
        (CSV * 5 + "1,2\n" + BODY, "row 306: it has 2 cells"),
        (HEADER + "\n" + BODY.replace(".", ","), "row 2: it has 5 cells"),
        ("1," * (3 << 20), "row 1 is longer than 4 MB"),
    ],
    ids=["quoted rows", "open quote", "after a line break", "short row", "decimal commas", "one line"],
)
def test_refusal_names_the_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content))


def test_unused_column_is_never_looked_at(save):
    repeated = save(BASE.assign(a="x", b="y").to_csv(index=False).replace("a,b", "done,done"))
    for source in (repeated, BASE.assign(done=[[1, 2]] * ROWS)):
        with pytest.raises(InputError, match="`ignore='done'`"):
            read(source)
        assert_is_base(read(source, ignore=["done"]))
        assert_is_base(read(source, columns="age,crp,sex"))


# Cells with types of their own.


def workbook(rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


def test_numeric_cell_has_no_locale(save):
    path = save(workbook([["x", "outcome"], [3.125, "a"], ["1.250", "b"], [2.5, "a"], ["#DIV/0!", "b"]]), "t.xlsx")
    assert values_of(read(path, decimal=","), "x")[:3] == pytest.approx([3.125, 1250, 2.5])


def test_formula_without_a_result_is_named(save):
    path = save(workbook([["x", "twice", "outcome"], [1, "=2*A2", "a"], [2, "=2*A3", "b"]]), "t.xlsx")
    with pytest.raises(InputError, match="row 2, column 'twice' has a formula"):
        read(path)
    assert read(path, ignore=["twice"]).encoding.features == ["x"]


def test_workbook_with_a_far_cell_is_refused_before_it_is_filled(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="limit"):
        read(tmp_path / "t.xlsx")


def test_pandas_types():
    frame = BASE.assign(
        band=pd.cut(BASE.age, [5, 40, 100, 200]),
        site=pd.Categorical([7, 3] * 30),
        gaps=pd.Series([1, pd.NA, 2.5] * 20, dtype=object),
        huge=[2**70, 2**71, 5] * 20,
        seen=DATES,
        month=DATES.dt.to_period("M"),
    )
    band, site, gaps, huge = read(frame).encoding.inputs[3:]
    assert (band.categories, site.categories) == (("(5, 40]", "(40, 100]"), ("3", "7"))
    assert (gaps.origin, gaps.flags_missing, huge.origin) == (1.75, True, pytest.approx(2.0**70))


def test_polars_types():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(BASE.to_dict("list"))
    assert_is_base(read(frame.cast({"sex": polars.Categorical, "outcome": polars.Enum(["ill", "well", "other"])})))


def test_spss_brings_its_labels_and_missing_codes(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    frame = pd.DataFrame({"pain": [1, 5, 10, 99] * 5, "outcome": [1, 2] * 10})
    labels = {"pain": {1: "none", 10: "worst"}, "outcome": {1: "well", 2: "ill"}}
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=labels, missing_ranges={"pain": [99]})
    table = read(tmp_path / "t.sav")
    assert (table.summary.columns["pain"], table.encoding.outputs) == ("number, 5 missing", ["well", "ill"])


def test_codebook_declares_what_typing_would_guess(save):
    fields = [
        {"name": "day", "type": "integer", "unit": "d"},
        {"name": "sex", "type": "string", "categories": ["male", "other", "female"]},
    ]
    codebook = save(json.dumps({"fields": fields, "fieldsMatch": "partial"}), "book.json")
    path = save(BASE.assign(day=range(ROWS)))
    *_, sex, day = read(path, codebook=codebook).encoding.inputs
    assert (sex.categories, day.unit_name) == (("male", "other", "female"), "d")
    card = card_table(path, Choices(reading=Reading.checked(codebook=codebook)), lambda _: {}, discreet=False).card
    assert card.columns[2].categories.declared == sex.categories
    assert card.columns[-1].numbers.scaling.unit_name == "d"


# New rows.


def test_every_row_up_to_the_last_filled_one_is_kept_with_its_text(save):
    encoding = read(BASE, columns="age").encoding
    sheet, _ = encoding.read(save("id,age\n007,10\n,\n\n  \nNA,50\n,\n\n"), Reading(), keep=["id"])
    assert sheet.row_numbers.tolist() == [2, 3, 4, 5, 6]
    assert sheet.original_text("id") == ["007", "", "", "", "NA"]


def test_decimal_mark_is_remembered(save):
    table = read(save("income\toutcome\n6.434\ta\n5.497\tb\n"), decimal=",")
    _, numbers = table.encoding.read(save("income\n8.500\n"), Reading())
    assert numbers.read("income").tolist() == [8500]


def test_percent_sign_is_remembered(save):
    with_sign = read(save(BASE.assign(age=BASE.age.map("{}%".format))), columns="age").encoding
    without_sign = read(BASE, columns="age").encoding
    for encoding, cell in ((with_sign, "25"), (without_sign, "25%")):
        with pytest.raises(InputError, match=r"row 2, column 'age'.*percent sign"):
            encoding.read(save(f"age\n{cell}\n"), Reading())
    assert with_sign.read({"age": [0.25]}, Reading())[1].read("age").tolist() == [0.25]


def test_offer_gives_a_job_its_numbers_whole_and_no_category_that_its_card_withholds(save):
    frame = BASE.assign(sex=["unique", *BASE.sex[1:]], implant=[7.5] + [0] * (ROWS - 1))
    offered = LocalTable(save(frame), Choices("outcome"))
    guesses = (
        Category(name="sex", categories=("unique",)),
        Category(name="crp", categories=(str(BASE.crp[0]),)),
        Number.fit("implant", np.array([-1.0, 1.0])),
    )
    encoding = read(BASE).encoding.replace(inputs=guesses, missing=("ill",))
    matrix, _ = offered.encoded(encoding, offered.carded(None).card)
    assert len(matrix) == ROWS
    assert not matrix[:, :2].any()
    assert matrix[:, 2].tolist() == frame.implant.tolist()


def test_job_cannot_blank_the_columns_that_prove_an_offers_decimal_mark(save):
    rows = [f"1,{number}34;{number},5;{'ab'[number % 2]}" for number in range(10)] * 3
    offered = LocalTable(save("\n".join(["unclear;proof;outcome", *rows])), Choices("outcome"))
    inputs = (Number.fit("unclear", np.array([-1.0, 1.0])), Category(name="proof", categories=("x",)))
    encoding = read(BASE).encoding.replace(inputs=inputs, target=Category(name="outcome", categories=("a", "b")))
    card = offered.carded(None).card
    assert offered.encoded(encoding, card)[0][:2, 0] == pytest.approx([1.034, 1.134])
