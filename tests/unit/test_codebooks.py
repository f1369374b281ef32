"""Reading a table through a codebook, and drafting one."""

import json

import pandas as pd
import pytest

from warifu.client import InputError, connect
from warifu.tables.codebooks import schema
from warifu.tables.encoding import encode_table
from warifu.tables.reading.options import Reading
from warifu.tables.road import read_table


@pytest.fixture
def book(tmp_path):
    """A function that writes a codebook with these fields, and returns its path."""

    def write(*fields, **properties):
        path = tmp_path / "book.json"
        path.write_text(json.dumps({"fields": fields, **properties}))
        return path

    return write


@pytest.fixture
def read(tmp_path, book):
    """A function that reads a file's column x through one field, and returns its cells."""

    def read(cells, field, **properties):
        path = tmp_path / "table.tsv"
        path.write_text("x\tother\n" + "".join(f"{cell}\ta\n" for cell in cells))
        reading = Reading(codebook=book({"name": "x"} | field, **properties))
        return read_table(path, reading, ["x"]).cells("x").to_pylist()

    return read


NUMBER = {"type": "number"}
SEXES = {"type": "string", "categories": ["female", "male"]}


@pytest.mark.parametrize(
    ("cells", "field", "expected"),
    [
        (
            ["90", "<5", "-9", "-9.0"],
            NUMBER | {"site": {"factor": 0.5, "replace": {"<5": 2.5, "-9": None}}},
            [45, 1.25, None, None],
        ),
        (
            ["212", "32"],
            NUMBER | {"site": {"factor": 5 / 9, "offset": -160 / 9}, "constraints": {"maximum": 100}},
            [100, 0],
        ),
        (["1,5", "<5"], NUMBER | {"site": {"replace": {"<5": 2.125}}}, [1.5, 2.125]),
        (["1.234", "2"], NUMBER | {"decimalChar": ","}, [1234, 2]),
        (["1,234", "2"], {"type": "integer", "groupChar": ","}, [1234, 2]),
        (["EUR 95", "-3.5 kg", "25%"], NUMBER | {"bareNumber": False}, [95, -3.5, 25]),
        (["70 kg", "81"], NUMBER | {"unit": "kg"}, [70, 81]),
        (["unk", "3"], NUMBER | {"missingValues": [{"value": "unk", "label": "not asked"}]}, [None, 3]),
        (
            ["F", "MALE", "9"],
            SEXES | {"site": {"replace": {"F": "female"}, "missingValues": ["9"]}},
            ["female", "male", None],
        ),
        (["1", "2.0"], {"type": "integer", "categories": [0, 1], "site": {"replace": {"1": 0, "2": 1}}}, [0, 1]),
        (
            ["01", "no"],
            {"type": "integer", "categories": [{"value": 1, "label": "yes"}, {"value": 2, "label": "no"}]},
            ["yes", "no"],
        ),
        (["J", "N"], {"type": "boolean", "trueValues": ["J"], "falseValues": ["N"]}, [True, False]),
        (["01/02/2024"], {"type": "date", "format": "%d/%m/%Y"}, ["2024-02-01"]),
    ],
)
def test_export_is_brought_into_the_agreed_form(read, cells, field, expected):
    assert read(cells, field) == pytest.approx(expected, abs=1e-12)


def test_fields_missing_codes_take_the_place_of_the_codebooks(read):
    assert read(["99", "7"], NUMBER, missingValues=["99"]) == [None, 7]
    assert read(["99", "7"], NUMBER | {"missingValues": ["7"]}, missingValues=["99"]) == [99, None]


@pytest.mark.parametrize(
    ("cells", "field", "problem"),
    [
        (["5", "108"], NUMBER | {"unit": "mmol/L", "constraints": {"maximum": 60}}, "above the maximum of 60 mmol/L"),
        (["90", "5"], NUMBER | {"site": {"factor": 0.0555}, "constraints": {"minimum": "1"}}, "once converted, below"),
        (["5", "0"], NUMBER | {"constraints": {"exclusiveMinimum": 0}}, "not above"),
        (["5", "<5"], NUMBER | {"bareNumber": False}, "not a number"),
        (["5", "5.5"], {"type": "integer"}, "not a whole number"),
        (["male", "W"], SEXES, "none of the categories .* 'female', 'male'"),
        (["a", "c"], {"type": "string", "constraints": {"enum": ["a", "b"]}}, "none of the categories"),
        (["5", ""], NUMBER | {"constraints": {"required": True}}, "no value"),
        (["5", "5"], NUMBER | {"constraints": {"unique": True}}, "earlier row"),
        (["A1", "A1x"], {"type": "string", "constraints": {"pattern": r"[A-Z]\d"}}, "pattern"),
        (["01/02/2024", "2024"], {"type": "date", "format": "%d/%m/%Y"}, "format"),
    ],
)
def test_value_that_breaks_the_codebook_stops_with_its_row(read, cells, field, problem):
    with pytest.raises(InputError, match=rf"table.tsv, row 3, column 'x'.*{problem}"):
        read(cells, field)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"fields": [', "not JSON, at line 1"),
        ("[]", "must be a JSON object"),
        ("{}", "'fields': a Table Schema must have this"),
        ("[" * 100_000, "nested too deeply"),
        ('{"fields": [{"name": "x", "name": "y"}]}', "'name' occurs 2 times"),
        ('{"fields": [{"type": "number"}]}', "field 1, property 'name'"),
        ('{"fields": [{"name": "x", "type": "float"}]}', "field 'x', property 'type'"),
        ('{"fields": [{"name": "x", "missingvalues": []}]}', "spelled 'missingValues'"),
        ('{"fields": [{"name": "x", "factor": 18}]}', "'factor' belongs inside 'site'"),
        ('{"fields": [{"name": "x", "site": {"times": 18}}]}', "'site.times': warifu does not know"),
        ('{"fields": [{"name": "x", "site": {"factor": 18}}]}', "needs the type 'number'"),
        ('{"fields": [{"name": "x", "type": "number", "site": {"factor": NaN}}]}', "site.factor"),
        ('{"fields": [{"name": "x", "categories": ["a"], "site": {"replace": {"A": "b"}}}]}', "none of the categ"),
    ],
    ids=range(13),
)
def test_bad_codebook_is_refused_with_the_place(tmp_path, content, message):
    (tmp_path / "book.json").write_text(content)
    with pytest.raises(InputError, match=message):
        schema.read_codebook(tmp_path / "book.json")


def test_huge_codebook_is_refused_and_other_tools_properties_are_not(book, monkeypatch):
    field = {"name": "x", "title": "X", "description": "", "rdfType": "", "example": 1, "categoriesOrdered": True}
    path = book(field, name="study", title="", foreignKeys=[], uniqueKeys=[["x"]], **{"$schema": ""})
    assert schema.read_codebook(path).fields[0].name == "x"
    monkeypatch.setattr(schema, "MAX_CODEBOOK_BYTES", 50)
    with pytest.raises(InputError, match="limit"):
        schema.read_codebook(path)


def test_columns_are_renamed_left_out_or_missed(book):
    table = pd.DataFrame({"ID": [7, 3, 9], "GLU": [5.0, 6.5, 8.0], "ward": list("aab"), "y": [1.5, 2.5, 4.0]})
    fields = [{"name": "id"}, {"name": "glucose", "site": {"names": ["glu"]}} | NUMBER, {"name": "y"}]

    def notes(*more, ignore=(), **properties):
        reading = Reading(codebook=book(*fields, *more, primaryKey="id", **properties))
        return encode_table(table, "y", ignore=ignore, reading=reading, allow_rare=["ward"]).summary.columns

    assert notes()["ward"].startswith("2 categories")
    assert notes()["glucose"] == "number"
    assert notes()["id"].startswith("left out")
    assert notes(fieldsMatch="subset")["ward"] == "left out: it is not in the codebook"
    with pytest.raises(InputError, match=r"'ward', which .* does not list"):
        notes(fieldsMatch="equal")
    with pytest.raises(InputError, match="no column 'crp'"):
        notes({"name": "crp"})
    assert "crp" not in notes({"name": "crp"}, fieldsMatch="partial")
    assert notes({"name": "ward"} | SEXES, ignore=["ward"])["ward"] == "left out: ignored"


def test_draft_settles_what_training_stops_at_and_shows_no_extreme(tmp_path):
    table = pd.DataFrame(
        {
            "patient": [f"P{number}" for number in range(40)],
            "crp (mg/L)": ["<5", "unk", *(f"{6 + number * 7 % 31}.25" for number in range(38))],
            "dose": [-999, -999, *(10 + number * 5 % 23 for number in range(38))],
            "weight": [f"{50 + number * 11 % 40} kg" for number in range(40)],
            "sex": ["male", "Male", "female", "male"] * 10,
            "y": [0, 1] * 20,
        }
    )
    draft = connect().codebook(table)
    draft.save(tmp_path / "draft.json")
    fields = {field["name"]: field for field in draft.descriptor["fields"]}
    assert list(fields) == list(table)[1:]
    assert fields["crp (mg/L)"]["site"] == {"missingValues": ["unk"], "replace": {"<5": 2.5}}
    assert fields["crp (mg/L)"]["constraints"] == {"minimum": 0, "maximum": 100}
    assert len(draft.notes) == 4
    assert encode_table(table, "y", reading=Reading(codebook=tmp_path / "draft.json")).summary.columns == {
        "patient": "left out: it is not in the codebook",
        "crp (mg/L)": "number in mg/L, 1 missing",
        "dose": "number, 2 missing",
        "weight": "number in kg",
        "sex": "2 categories ('female', 'male')",
        "y": "target (classification): 2 categories ('0', '1')",
    }
