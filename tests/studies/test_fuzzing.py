"""Whatever is typed as a filter, a formula or a plan, it is planned or it gets an `InputError`."""

from contextlib import suppress

import numpy as np
import pytest
import revealing
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from test_language import SITES, TABLE

from warifu.client.jobs.plans import asked_in
from warifu.learning.statistics.language.drafts import Reads
from warifu.learning.statistics.language.syntax import parse
from warifu.learning.statistics.plans import Question, work_out
from warifu.schemas.errors import InputError
from warifu.schemas.jobs import ReleasePolicy
from warifu.tables.pooling.carding import Choices, card_table
from warifu.tables.studies.plan_files import read_plan, written_plan
from warifu.tables.studies.sourcing import sourcing_of
from warifu.tables.studies.variables import CardVariables

CARDS = {
    f"site{number}/t": card_table(site, Choices(for_studies=True), lambda _: {}, discreet=True).card
    for number, site in enumerate(SITES)
}
COLUMNS = ["age", "sex", "stage", "grade", "crp", "site", "smoker", "admitted", "discharged", "lambda", "nothing"]
VALUES = ["0", "1", "2", "0.5", "50", "1e300", "1e-300", "'F'", "'II'", "'2021-02-03'", "''", "True", "Inf", "'nan'"]
OPERATORS = ["+", "-", "*", "/", ":", "**", "==", "!=", "<", ">=", " and ", " or ", " in ", " not in ", "~", ",", "="]
FUNCTIONS = ["log", "sqrt", "I", "C", "cut", "offset", "is_missing", "Treatment", "c", "Q", "", "not ", "-", "log1p"]

trees = st.recursive(
    st.sampled_from(COLUMNS) | st.sampled_from(VALUES),
    lambda inner: (
        st.builds("{}{}{}".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds("{}({})".format, st.sampled_from(FUNCTIONS), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(FUNCTIONS), inner, inner)
        | st.builds("[{}]".format, st.lists(inner, max_size=3).map(", ".join))
    ),
    max_leaves=6,
)
soup = st.lists(st.sampled_from([*COLUMNS, *VALUES, *OPERATORS, *FUNCTIONS, *"()[]`'\" "]), max_size=12).map("".join)
texts = trees | soup | st.text(max_size=20)
fuzzing = settings(max_examples=400, suppress_health_check=list(HealthCheck))


@pytest.fixture(autouse=True)
def reveal(monkeypatch):
    revealing.register(monkeypatch)


def plan(**options):
    """Plan an analysis down to each table's secret."""
    variables = CardVariables(CARDS, (), (), ())
    reads = Reads()
    question = Question.of("reveal", revealing.RevealOptions.checked(**options))
    analysis = work_out(question, variables, reads, len(TABLE), ReleasePolicy(limited=True))
    analysis.recipe.check(len(reads.sources))
    for name, card in CARDS.items():
        factors = sourcing_of(reads, card, name, variables.sites).factors
        assert len(factors) == analysis.recipe.factor_count
        assert np.isfinite(factors).all()


@fuzzing
@given(texts)
def test_filters(text):
    with suppress(InputError):
        plan(where=text)


@fuzzing
@given(texts)
def test_formulas(text):
    with suppress(InputError):
        plan(formula=text)


@fuzzing
@given(trees)
def test_a_tree_is_written_as_it_is_read(text):
    with suppress(InputError):
        tree = parse(text)
        assert parse(str(tree)) == tree


conditions = st.recursive(
    st.builds(
        "({} {} {})".format,
        st.sampled_from(["age", "grade", "age - 10 * grade"]),
        st.sampled_from(["<", "<=", "==", "!=", ">", ">="]),
        st.sampled_from([1, 3, 30, 50]),
    )
    | st.sampled_from(["(sex == 'F')", "(sex != 'F')", "(grade in [1, 2])", "(site == 'Table 1')"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner) | inner.map("(not {})".format)
    ),
    max_leaves=6,
)


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(conditions)
def test_random_filters_agree_with_pandas(client, where):
    expected = TABLE.eval(where, engine="python")
    job = client.submit("reveal", SITES, where=where, key="age", protocol="plain")
    if expected.any():
        assert (job.result().weights == expected).all()
    else:
        with pytest.raises(InputError, match="cohort is empty"):
            job.result()


KEYS = ["title", "tables", "analysis", "kind", "where", "formula", "exact", "epsilon", "codebook", "ignore", "model"]
values = st.recursive(
    st.sampled_from(["reveal", "glm", "describe", "evaluate", "survival", "a.csv", "age > 1", "", "\0", 0, 1.5, True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)
changes = st.dictionaries(st.sampled_from(KEYS), values, max_size=2)
PLAN = b'title = "T"\ntables = ["a.csv"]\nwhere = "age > 1"\n[[analysis]]\nkind = "reveal"\nformula = "age"\n'


@fuzzing
@given(changes, changes)
def test_plans_of_any_shape(of_plan, of_analysis):
    fields = {"tables": ["a.csv"], "analysis": [{"kind": "reveal"} | of_analysis]} | of_plan
    with suppress(InputError):
        assert asked_in(written_plan(fields), {})[0]


@fuzzing
@given(
    st.integers(0, len(PLAN)), st.integers(0, 5), st.binary(max_size=4) | st.sampled_from([b"[" * 5000, b"9" * 5000])
)
def test_damaged_plan_files(tmp_path, start, length, damage):
    path = tmp_path / "plan.toml"
    path.write_bytes(PLAN[:start] + damage + PLAN[start + length :])
    with suppress(InputError):
        assert asked_in(read_plan(path), {})[0]
