"""Cohorts on other people's stored tables: what comes out, what owners read, and what an altered client can do."""

from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import revealing
from community import Community, approve_all, entries
from test_language import SITES, STAY, TABLE, as_the_user_means_it

from warifu.client.jobs import studies
from warifu.learning.programs.study import Study
from warifu.learning.statistics.language.variables import Variable
from warifu.schemas.errors import BadMessageError, InputError, NotPermittedError
from warifu.tables.pooling import carding
from warifu.tables.studies.variables import CardVariables

WARD = np.where(np.arange(len(TABLE)) % 2, "east wing", "west wing").astype(object)
WARD[[0, 1, 2, *range(300, 320)]] = "intensive care"  # rare at the first site only
WARD[[5, 590]] = "hospice"  # rare everywhere
WEIGHT = pd.Series(np.random.default_rng(1).normal(80, 9, len(TABLE)).round(1)).mask(TABLE.index.isin([7, 8]))


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    with closing(Community(tmp_path_factory.mktemp("consortium") / "parties", workers=3)) as community:
        rex = community.user("researcher", "rex")
        owners = [community.user(name=name) for name in ("north", "east", "south")]
        frames = [site.assign(ward=WARD[site.index], weight=WEIGHT[site.index]) for site in SITES]
        tables = [community.table(owner, frame, rex) for owner, frame in zip(owners, frames, strict=True)]
        yield SimpleNamespace(community=community, rex=rex, owners=owners, tables=tables)


@pytest.fixture
def submit(consortium, monkeypatch):
    revealing.register(monkeypatch)
    yield lambda **options: consortium.rex.submit(
        "reveal", consortium.tables, **{"exact": True, "sites_differ": "age"} | options
    )
    for owner in consortium.owners:
        for entry in entries(owner, "consent"):
            owner.inbox.reject(entry.id)


@pytest.fixture
def reveal(consortium, submit):
    def run(**options):
        job = submit(**options)
        approve_all(*consortium.owners, exact=True)
        return job.result(timeout=60)

    return run


def facts_read_by(owner):
    return owner.inbox.request(entries(owner, "consent")[0].id).facts()


def test_boundaries_and_ties_hold_in_every_table_s_scaling(reveal):
    result = reveal(where="income >= 50000 and age >= 50 and crp != 0.5", key="crp")
    expected = TABLE[(TABLE.income >= 50_000) & (TABLE.age >= 50) & TABLE.crp.notna() & (TABLE.crp != 0.5)]
    assert sorted(result.keys) == sorted(expected.crp)


def test_dates_and_the_site_need_no_new_upload(reveal):
    found = as_the_user_means_it(reveal(formula="I(discharged - admitted) + site", where="admitted >= '2020-01-01'"))
    is_chosen = TABLE.admitted >= "2020-01-01"
    assert sorted(found["I(discharged - admitted)"].round(1)) == sorted(STAY[is_chosen])
    assert round(found["site[T.north]"].sum()) == (is_chosen & (TABLE.site == "Table 1")).sum()


def test_category_that_is_rare_at_one_site_keeps_its_rows(reveal):
    assert reveal(where="ward == 'intensive care'", key="age").rows == 23
    assert reveal(where="ward != 'intensive care'", key="age").rows == len(TABLE) - 23
    result = reveal(formula="ward")
    assert result.matrix.sum(0).round().tolist() == [23, (WARD == "west wing").sum()]
    assert result.rows == len(TABLE) - 2
    assert "rare in every table" in " ".join(result.remarks())


def test_a_few_missing_cells_are_left_out_and_their_count_is_withheld(reveal):
    assert reveal(formula="weight").basis.incomplete == 2  # the cards say so too
    result = reveal(formula="weight", where="age > 0")
    assert (result.rows, result.basis.incomplete) == (len(TABLE) - 2, None)
    assert "Under 5 more lack a value" in result.basis.in_words()
    assert reveal(formula="crp").basis.incomplete == TABLE.crp.isna().sum()


@pytest.mark.parametrize("where", ["age > 200", "age == 50", "age == 50 and discharged == admitted"])
def test_tiny_cohort_gets_one_answer_whatever_its_rows(reveal, where):
    with pytest.raises(NotPermittedError, match="is empty, or has under 20 of other people's rows"):
        reveal(where=where, formula="log(discharged - admitted)")


def test_submitter_s_own_rows_do_not_count_towards_the_limits(consortium, submit):
    job = consortium.rex.submit(
        "reveal", [consortium.tables[0], SITES[2]], where="age > 70", key="age", exact=True, sites_differ="age"
    )
    approve_all(consortium.owners[0], exact=True)
    with pytest.raises(NotPermittedError, match="under 20"):
        job.result(timeout=60)


def test_term_that_rests_on_a_few_rows_is_refused(reveal):
    with pytest.raises(NotPermittedError, match="Under 5 of other people's rows have 'intensive care' as 'ward'"):
        reveal(formula="ward", where="site != 'east' and ward in ['east wing', 'intensive care']")


def test_servers_see_the_same_job_whatever_the_constants(submit):
    jobs = [submit(where=where, key="age") for where in ("age >= 50 and sex == 'F'", "age < 31.5 and sex == 'M'")]
    assert jobs[0].program.pack() == jobs[1].program.pack()
    signed = jobs[0].signed().content
    assert not [word for word in (b"age", b"sex") if word in jobs[0].program.pack()]
    assert b"age >= 50" not in signed


def test_owner_reads_the_filter_the_formula_and_the_columns(consortium, submit):
    submit(where="age >= 50 and sex == 'F'", formula="log(crp)")
    facts = facts_read_by(consortium.owners[0])
    assert facts["analysis"] == "all values of log(crp), in the rows where age >= 50 and sex == 'F'"
    assert facts[consortium.tables[0].removeprefix("warifu://")].endswith("(as site 'north'), from age, sex, crp")


def test_owner_is_told_which_of_their_rare_categories_are_sought(consortium, submit):
    submit(formula="ward")
    north, east, _ = (" ".join(facts_read_by(owner).values()) for owner in consortium.owners)
    assert "It looks for 'intensive care' among the rare categories of ward" in north
    assert "It looks for" not in east


def test_owner_refuses_constants_that_the_plan_does_not_give(consortium, submit, monkeypatch):
    honest = studies.sourcing_of

    def shifted(*arguments):
        sourcing = honest(*arguments)
        return sourcing._replace(factors=sourcing.factors + np.eye(len(sourcing.factors))[2] * 2.0**-16)

    monkeypatch.setattr(studies, "sourcing_of", shifted)
    submit(where="age >= 50", key="age")
    with pytest.raises(BadMessageError, match="otherwise than its plan says"):
        approve_all(consortium.owners[0], exact=True)


def test_owner_refuses_a_recipe_without_the_plan_s_checks(consortium, submit, monkeypatch):
    honest = Study.of

    def unchecked(analyses, reads, links):
        monkeypatch.setattr(Study, "of", honest)
        (part,) = honest(analyses, reads, links).parts
        return Study(parts=(part.replace(recipe=part.recipe.replace(levels=())),), sources=len(reads.sources))

    monkeypatch.setattr(Study, "of", unchecked)
    submit(formula="ward")
    with pytest.raises(BadMessageError, match="not those that its plan describes"):
        approve_all(consortium.owners[0], exact=True)


def with_quantity(variable, **changes):
    return variable.replace(quantity=variable.quantity.replace(**changes))


FORGERIES = {
    "another column": ("age", lambda variable, find: find("year")),
    "a coarse scaling": (
        "age",
        lambda each, _: with_quantity(each, unit=2.0**20, typical=2.0**20, has_remainders=False),
    ),
    "no gaps": ("crp", lambda variable, _: variable.replace(has_gaps=False)),
    "no rare rows": ("ward", lambda variable, _: variable.replace(has_rare=False, rare_levels=(), rare_codes=())),
    "no search for a rare level": ("ward", lambda variable, _: variable.replace(rare_levels=(), rare_codes=())),
    "a level twice": ("sex", lambda variable, _: variable.replace(levels=("F", "f", "M"))),
    "a level less": ("sex", lambda variable, _: variable.replace(levels=("F",))),
    "the site": ("sex", lambda variable, _: variable.replace(is_site=True)),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_owner_refuses_a_plan_that_misdescribes_their_columns(consortium, submit, monkeypatch, forgery):
    column, forge = FORGERIES[forgery]
    honest = CardVariables.find

    def find(variables, name):
        if name == column and name not in variables._found:
            variables._found[name] = forge(honest(variables, name), partial(honest, variables))
        return honest(variables, name)

    monkeypatch.setattr(CardVariables, "find", find)
    submit(where="age >= 50 and crp > 0 and sex == 'F' and ward != 'east wing'", sites_differ=["age", "year"])
    with pytest.raises(BadMessageError, match=f"describes '{column}' otherwise than your card"):
        approve_all(consortium.owners[0], exact=True)


def test_terms_that_differ_in_a_few_rows_are_refused(reveal):
    age = TABLE.age.value_counts().idxmin()
    assert (TABLE.age == age).sum() < 5
    with pytest.raises(NotPermittedError, match=f"'True' as 'age >= {age}' and 'False' as 'age > {age}'"):
        reveal(formula=f"I(age >= {age}) + I(age > {age})")


def test_crude_odds_ratio_does_not_give_a_small_cell_back(consortium, submit):
    event = "(age > 93 and grade == 1 or sex == 'M' and age > 70)"
    assert 1 <= ((TABLE.age > 93) & (TABLE.grade == 1) & (TABLE.sex == "F")).sum() <= 4
    job = consortium.rex.glm(consortium.tables, f"{event} ~ sex", exact=True, sites_differ="age")
    approve_all(*consortium.owners, exact=True)
    with pytest.raises(NotPermittedError, match="have 'F' as 'sex' and one of the two outcomes"):
        job.result(timeout=60)


def test_no_row_and_a_few_rows_get_the_same_answer(reveal):
    for age in (50, 500):
        with pytest.raises(NotPermittedError, match="Under 5 of other people's rows have 'True'"):
            reveal(formula=f"I(age == {age} and sex == 'F' and grade == 1)")


def test_logarithms_of_one_column_do_not_say_where_its_minimum_is(reveal):
    with pytest.raises(InputError, match=r"'log\(age - 5\)' is the log of zero.* Or: 'log\(age - 25\)'"):
        reveal(formula="log(age - 5) + log(age - 25)")


def test_own_incomplete_rows_do_not_unlock_a_withheld_count(consortium, submit):
    own = SITES[0].assign(weight=WEIGHT[SITES[0].index].mask(SITES[0].index < 30))
    job = consortium.rex.submit("reveal", [consortium.tables[0], own], formula="weight", where="age > 0", exact=True)
    approve_all(consortium.owners[0], exact=True)
    assert job.result(timeout=60).basis.incomplete is None


def test_servers_cannot_tell_a_rare_category_in_a_filter_from_a_common_one(submit):
    assert len({submit(where=f"ward == '{ward}'").program.pack() for ward in ("intensive care", "east wing")}) == 1


def test_owner_refuses_a_job_without_its_plan(consortium, submit, monkeypatch):
    monkeypatch.setattr("warifu.client.jobs.prepared.with_plan", lambda inputs, *_: inputs)
    submit(key="age")
    with pytest.raises(BadMessageError, match="hides its filters and formulas"):
        approve_all(consortium.owners[0], exact=True)


@pytest.mark.parametrize(
    "fields",
    [
        {"levels": ("a", "a")},
        {"levels": ("a", "b"), "rare_levels": (0, 1), "rare_codes": (0.5, 0.5)},
        {"levels": ("a", "b"), "rare_levels": (0,), "rare_codes": (0.0,)},
        {"levels": ("a", "b"), "rare_levels": (0,), "rare_codes": (0.5,), "has_rare": False},
    ],
)
def test_plan_cannot_give_one_row_two_levels(fields):
    with pytest.raises(ValueError, match="cannot be told apart"):
        Variable(**{"name": "ward", "has_rare": True} | fields)


def test_table_with_16_bits_serves_and_says_so(consortium, submit, monkeypatch):
    """That is how version 0.1.0 stored tables, and how a very wide one is stored."""
    monkeypatch.setattr(carding, "_MAX_STUDY_COLUMNS", 0)
    north, rex = consortium.owners[0], consortium.rex
    job = rex.submit("reveal", consortium.community.table(north, TABLE, rex), where="age >= 50", key="age", exact=True)
    approve_all(north, exact=True)
    result = job.result(timeout=60)
    assert sorted(result.keys) == sorted(TABLE.age[TABLE.age >= 50])
    assert "only about five digits of 'age'" in " ".join(result.remarks())
