"""Filters and formulas give the rows and the columns that pandas and patsy give, and bad ones get a message."""

import numpy as np
import pandas as pd
import patsy
import pytest
import revealing

from warifu.schemas.errors import InputError

ROWS = 600


def made_up():
    random = np.random.default_rng(0)
    admitted = pd.Timestamp("2019-01-01") + pd.to_timedelta(random.integers(0, 2000, ROWS), "D")
    table = pd.DataFrame(
        {
            "age": random.integers(18, 95, ROWS),
            "sex": random.choice(["F", "M"], ROWS),
            "stage": random.choice(["I", "II", "III", "IV"], ROWS),
            "grade": random.integers(1, 5, ROWS),
            "crp": random.lognormal(1, 1.5, ROWS).round(1) + 0.1,
            "income": random.choice([49_999.99, 50_000, 50_000.01, 900_000, 1200], ROWS),
            "year": random.integers(1995, 2004, ROWS),
            "smoker": random.random(ROWS) < 0.3,
            "admitted": admitted,
            "discharged": admitted + pd.to_timedelta(random.integers(0, 15, ROWS), "D"),
            "blood pressure": random.normal(120, 15, ROWS).round(),
            "lambda": random.normal(size=ROWS).round(2),
        }
    )
    table["crp"] = table.crp.round(1).mask(random.random(ROWS) < 0.1)
    table["stage"] = table.stage.mask(random.random(ROWS) < 0.1)
    # Sites of different ages have different scalings.
    table["site"] = np.array(["Table 1", "Table 2", "Table 3"])[np.digitize(table.age + table["lambda"] * 9, [45, 65])]
    return table.sort_values("site", ignore_index=True)


TABLE = made_up()
SITES = [rows.drop(columns="site") for _, rows in TABLE.groupby("site")]
STAY = (TABLE.discharged - TABLE.admitted).dt.days
T = TABLE

FILTERS = {
    "age >= 50": T.age >= 50,
    "50 < age <= 70": (T.age > 50) & (T.age <= 70),
    "age >= 50 & sex == 'F'": (T.age >= 50) & (T.sex == "F"),
    "(sex = \u2018f\u2019 OR age \u2265 80) AND NOT smoker": ((T.sex == "F") | (T.age >= 80)) & ~T.smoker,
    "income == 50000": T.income == 50_000,
    "income > 50000": T.income > 50_000,
    "crp <= 2.3": T.crp <= 2.3,
    "not crp <= 2.3": T.crp > 2.3,
    "crp != 0.5 or age < 30": (T.crp.notna() & (T.crp != 0.5)) | (T.age < 30),
    "!(stage == 'I' && age > 40)": (T.stage.notna() & (T.stage != "I")) | (T.age <= 40),
    "stage %in% c('I', 'II')": T.stage.isin(["I", "II"]),
    "stage not in ['I']": T.stage.notna() & (T.stage != "I"),
    "grade in (1, 4)": T.grade.isin([1, 4]),
    "is_missing(crp) | is.na(stage)": T.crp.isna() | T.stage.isna(),
    "smoker == TRUE": T.smoker,
    "site != 'Table 2'": T.site != "Table 2",
    "admitted >= '2021-06-15'": T.admitted >= "2021-06-15",
    "discharged - admitted >= 7": STAY >= 7,
    "(discharged - admitted) / 7 < 1": STAY < 7,
    "`blood pressure` >= 1.5 * age + 30": T["blood pressure"] >= 1.5 * T.age + 30,
    "lambda >= -0.25": T["lambda"] >= -0.25,
    "age < 1e30": T.age > 0,
}


@pytest.fixture
def reveal(client, monkeypatch):
    revealing.register(monkeypatch)
    return lambda protocol="plain", **options: client.submit("reveal", SITES, protocol=protocol, **options).result()


@pytest.mark.parametrize("where", FILTERS)
def test_filter_selects_the_rows_that_pandas_does(reveal, where):
    result = reveal(where=where, key="age")
    assert (result.weights == FILTERS[where]).all()
    assert result.rows == FILTERS[where].sum()


@pytest.mark.parametrize("where", ["income == 50000", "not crp <= 2.3", "discharged - admitted >= 7"])
def test_boundaries_are_exact_on_shares(reveal, where):
    assert (reveal("secure", where=where).weights == FILTERS[where]).all()


def test_sort_keys_come_back_with_their_own_digits(reveal):
    assert reveal("secure", key="crp").keys == T.crp.dropna().tolist()


def patsy_matrix(formula, rows):
    names = {"log": np.log, "sqrt": np.sqrt, "log2": np.log2, "log1p": np.log1p}
    return patsy.dmatrix(formula, rows, return_type="dataframe", eval_env=patsy.EvalEnvironment([names]))


def as_the_user_means_it(result):
    """Return the model's matrix in the user's units."""
    design = result.design
    ones = np.ones((len(result.matrix), int(design.has_intercept)))
    names = ["Intercept"] * design.has_intercept + list(design.names)
    return pd.DataFrame(np.c_[ones, result.matrix] @ np.linalg.inv(design.to_terms), columns=names)


@pytest.mark.parametrize(
    ("formula", "protocol"),
    [
        ("age * sex + stage + log(crp)", "secure"),
        ("sqrt(crp) + log2(age) + log1p(income) + smoker", "secure"),
        ("year + I(year ** 2) + I(year ** 3)", "plain"),
        ("I(age ** 2) + age:sex", "plain"),
        ("C(stage, Treatment('III')) + C(grade) + site", "plain"),
        ("(age + sex + grade) ** 2 - age:grade", "plain"),
        ("0 + stage + sex", "plain"),
        ("I(age > 60) + I((age - 60) / 10) + I(age * grade)", "plain"),
        ("sex * stage * age", "plain"),
    ],
)
def test_formula_gives_the_columns_and_names_that_patsy_does(reveal, formula, protocol):
    result = reveal(protocol, formula=formula)
    expected = patsy_matrix(formula, TABLE)
    found = as_the_user_means_it(result)
    assert sorted(found) == sorted(expected)
    assert result.basis.incomplete == ROWS - len(expected)
    for name in expected:
        assert np.abs(found[name] - expected[name].to_numpy()).max() < 3e-4 * (expected[name].std() or 1), name


def test_powers_of_a_year_reach_the_workers_far_from_collinear(reveal):
    matrix = reveal(formula="year + I(year**2) + I(year**3)").matrix
    assert np.linalg.cond(np.corrcoef(matrix.T)) < 100


def test_cut_points_and_differences_of_dates(reveal):
    found = as_the_user_means_it(reveal("secure", formula="cut(age, [50, 70]) + I(discharged - admitted)"))
    assert (found["cut(age, [50, 70])[T.[50, 70)]"].round() == T.age.between(50, 69)).all()
    assert (found["cut(age, [50, 70])[T.>=70]"].round() == (T.age >= 70)).all()
    assert np.abs(found["I(discharged - admitted)"] - STAY).max() < 0.002


def test_levels_that_the_filter_rules_out_are_dropped(reveal):
    result = reveal(formula="stage + C(grade)", where="stage != 'I' and grade < 4")
    assert result.design.names == ("stage[T.III]", "stage[T.IV]", "C(grade)[T.2]", "C(grade)[T.3]")


def test_log_of_zero_outside_the_cohort_does_no_harm(reveal):
    result = reveal("secure", formula="log(discharged - admitted)", where="discharged > admitted")
    assert np.abs(as_the_user_means_it(result).iloc[:, 1] - np.log(STAY[STAY > 0].to_numpy())).max() < 2e-4


@pytest.mark.parametrize("protocol", ["plain", "secure"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": "age > 200"}, "The cohort is empty"),
        ({"formula": "log(discharged - admitted)"}, "log of zero or less"),
        ({"formula": "sqrt(lambda)"}, "root of a negative number"),
        ({"formula": "cut(age, [5, 50])"}, "No row of the cohort has '<5'"),
    ],
)
def test_cohort_that_allows_no_result_is_refused(reveal, protocol, options, cause):
    with pytest.raises(InputError, match=cause):
        reveal(protocol, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": "agee > 1"}, "no column 'agee'. Did you mean 'age'"),
        ({"where": "sex == 'W'"}, "no category 'W'. It has 'F', 'M'"),
        ({"where": "sex == F"}, "Put a category in quotes"),
        ({"where": "sex == 'F"}, "never closed"),
        ({"where": "age >"}, "ends where a column or a value should follow"),
        ({"where": "(age > 1"}, r"ends where '\)' should follow"),
        ({"where": "blood pressure > 1"}, "name that has spaces"),
        ({"where": "age"}, "is not a condition"),
        ({"where": "age > 50,5"}, "There should be an operator before ',5'"),
        ({"where": "stage > 'II'"}, "no known order"),
        ({"where": "admitted > 2020"}, "holds dates"),
        ({"where": "admitted > 2020-01-01"}, "holds dates"),
        ({"where": "admitted > '01/02/2020'"}, "a date like '2024-01-31'"),
        ({"where": "age > '2020-01-01'"}, "holds numbers, not dates"),
        ({"where": "age * grade > 1"}, "sum of multiples of columns"),
        ({"where": "age / 0 > 1"}, "divides by zero"),
        ({"where": "1 > 0"}, "does not depend on a column"),
        ({"where": "__import__('os').system('true')"}, "cannot be read"),
        ({"where": "(" * 500 + "age > 1" + ")" * 500}, "nested more than 30 deep"),
        ({"where": "not " * 500 + "smoker"}, "nested more than 30 deep"),
        ({"where": " or ".join(["age > 1"] * 2000)}, "may have 10,000 characters"),
        ({"formula": "age^2"}, r"write 'I\(age \*\* 2\)'"),
        ({"formula": "discharged - admitted"}, r"write I\(end - start\)"),
        ({"formula": "I(crp / age)"}, "cannot divide by 'age'"),
        ({"formula": "exp(age)"}, "not a number that warifu can compute"),
        ({"formula": "log(sex)"}, "holds categories"),
        ({"formula": "C(crp)"}, "cannot be used as categories"),
        ({"formula": "C(stage, ref='V')"}, "no category 'V'"),
        ({"formula": "cut(age, [70, 50])"}, "rising numbers"),
        ({"formula": "sex", "where": "sex == 'F'"}, "only the category 'F'"),
        ({"formula": "a ~ b ~ c"}, "more than one ~"),
        ({"formula": " * ".join(f"(age{n} + sex{n})" for n in range(40))}, "may have 200 terms"),
    ],
)
def test_bad_expression_gets_a_message_that_names_the_cause(reveal, options, cause):
    with pytest.raises(InputError, match=cause):
        reveal(**options)
