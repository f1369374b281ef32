"""Joins of other people's tables: consent, budgets, the limits on exact results, and submitters who cheat."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from community import approve_all, entries
from parties import run_parties

from warifu.client import InputError, NotPermittedError
from warifu.client.jobs import prepared
from warifu.client.jobs.studies import asked, prepare_study
from warifu.learning.privacy.gate import Gate
from warifu.learning.privacy.options import Privacy
from warifu.learning.programs.inputs import PlainInputs
from warifu.schemas.errors import BadMessageError
from warifu.schemas.jobs import key_places
from warifu.sharing.engine import PlainEngine
from warifu.tables.linking.options import Joining
from warifu.tables.pooling.carding import Choices

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def patients(first=0, rows=200):
    random = np.random.default_rng(first)
    ids = [f"P{number}" for number in range(first, first + rows)]
    return pd.DataFrame({"patient_id": ids, "age": random.normal(60, 10, rows), "arm": random.choice(["a", "b"], rows)})


def deaths(first=100, rows=300):
    table = patients(first, rows)[["patient_id"]]
    return table.assign(marker=np.random.default_rng(1).normal(200, 30, rows), died=np.arange(rows) % 2)


@pytest.fixture
def reg(community):
    return community.user(name="reg")


@pytest.fixture
def hospital(community, ann, rex):
    return community.table(ann, patients(), rex, key="patient_id")


@pytest.fixture
def registry(community, reg, rex):
    return community.table(reg, deaths(), rex, key="patient_id")


def exactly(job, *owners):
    approve_all(*owners, exact=True, reveal_rows=True)
    return job.result()


def facts_for(owner):
    return owner.inbox.request(entries(owner, "consent")[-1].id).facts()


def test_each_owner_reads_what_is_linked_and_must_agree(ann, reg, rex, hospital, registry):
    job = rex.glm(hospital, "died ~ age", join=registry, exact=True)
    left, right = (path.removeprefix("warifu://") for path in (hospital, registry))
    link = f"each row of {left} of ann (200 rows) is linked to its match in {right} of reg (300 rows), by patient_id"
    for owner, path, words in (
        (ann, left, "all 200 rows (as site 'ann'), from age"),
        (reg, right, "all 300 rows, from died"),
    ):
        facts = facts_for(owner)
        assert (facts["join"], facts[path]) == (f"{link}. Rows without one are left out", words)
    approve_all(ann, exact=True)
    assert job.status().state == "awaiting-consent"
    result = exactly(job, reg)
    assert result.rows == result.basis.matches[0].rows == 100


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["join", "left_join"])
def test_private_join_charges_every_table_and_counts_with_noise(community, ann, reg, rex, kind):
    table = patients(rows=3000)
    hospital = community.table(ann, pd.concat([table, table[:600]]), rex, key="patient_id")
    registry = community.table(reg, deaths(1000, 3000), rex, key="patient_id")
    job = rex.describe(hospital, by="arm", columns=["age", "marker"], **{kind: registry})
    approve_all(ann, reg)
    result = job.result()
    (match,) = result.basis.matches
    assert match.rows == pytest.approx(2000, abs=6 * match.noise)
    assert result.rows == pytest.approx(2000 if kind == "join" else 3000, abs=200)
    means = {each["column"]: each["mean"] for each in result.records() if each["group"] is None}
    assert means == pytest.approx({"age": 60, "marker": 200}, rel=0.05)
    assert ann.data.budget(hospital).spent == reg.data.budget(registry).spent == pytest.approx(3, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["linear", "trees"])
def test_private_model_learns_from_both_sides_beside_an_own_file(community, ann, reg, rex, learner):
    people = patients(rows=4000).assign(marker=np.random.default_rng(2).normal(size=4000))
    people["died"] = (people.age / 10 - 6 + people.marker > 0).astype(int)
    hospital = community.table(ann, people[["patient_id", "age"]][:2000], rex, key="patient_id")
    registry = community.table(reg, people[["patient_id", "marker", "died"]][500:], rex, key="patient_id")
    options = {"trees": 40} if learner == "trees" else {}
    job = rex.train([hospital, people[["patient_id", "age"]][2000:]], "died", join=registry, learner=learner, **options)
    approve_all(ann, reg)
    model = job.result()
    assert (model.predict(people) == people.died).mean() > 0.85
    assert model.report.matches[0].rows == pytest.approx(3500, abs=150)


def test_no_grant_covers_a_join(reg, rex, registry):
    reg.grants.add(registry, "rex")
    job = rex.train(patients(), "died", join=registry, learner="linear")
    assert job.status().state == "awaiting-consent"
    assert reg.data.budget(registry).spent == 0


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("is_joined", [False, True])
def test_exact_join_to_an_own_table_is_not_approved_as_other_exact_jobs_are(
    community, reg, registry, is_stored, is_joined
):
    mallory = community.user()
    reg.data.share(registry, mallory.name)
    # With enough true matches beside it, this column's mean would say whether the first person is in the registry.
    own = patients(100, 60).assign(mark=np.r_[1000.5, np.linspace(0, 1, 59)])
    own = community.table(mallory, own, key="patient_id") if is_stored else own
    first, second = (registry, own) if is_joined else (own, registry)
    job = mallory.describe(first, columns=["mark"], join=second, exact=True)
    with pytest.raises(NotPermittedError, match="ask for a private job"):
        approve_all(reg, exact=True)
    assert job.status().state == "awaiting-consent"
    job.cancel()


def test_exact_join_names_the_other_owner_whom_it_takes_trust_in(reg, rex, hospital, registry):
    job = rex.describe(hospital, columns=["age"], join=registry, exact=True)
    assert "Nobody can check the tables of ann." in str(facts_for(reg))
    job.cancel()


def probes():
    """Return tables of the submitter's that aim at P150, with the refusal that each meets."""
    made_up = patients(1000, 40)
    return [
        (made_up, "Under 20 different keys"),
        (pd.concat([made_up, patients(150, 1)]), "Under 20 different keys"),
        (pd.concat([made_up, patients(140, 19)]), "Under 20 different keys"),
    ]


@pytest.mark.parametrize("kind", ["join", "left_join"])
@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.slow
def test_own_table_cannot_single_anybody_out(reg, rex, registry, kind, is_joined):
    for own, message in probes():
        first, second = (registry, own) if is_joined else (own, registry)
        job = rex.describe(first, columns=["marker"], exact=True, **{kind: second})
        assert "whose keys and values nobody can check" in str(facts_for(reg))
        with pytest.raises(NotPermittedError, match=message):
            exactly(job, reg)


def test_own_rows_cannot_repeat_a_person_to_fill_a_group(reg, rex, registry):
    own = pd.concat([patients(100, 40).assign(arm="a"), *[patients(150, 1).assign(arm="b")] * 10])
    with pytest.raises(NotPermittedError, match="repeat a key"):
        exactly(rex.describe(own, by="arm", columns=["marker"], join=registry, exact=True), reg)


@pytest.mark.slow
def test_own_column_cannot_pick_one_joined_row_beside_another_hospitals(ann, reg, rex, hospital, registry):
    own = patients(200, 60).assign(arm=["aim"] + ["a"] * 59)
    options = {"join": registry, "exact": True, "sites_differ": ["arm"]}
    with pytest.raises(NotPermittedError):
        exactly(rex.glm([hospital, own], "marker ~ arm", **options), ann, reg)
    result = exactly(rex.describe([hospital, own], by="arm", columns=["marker"], **options), ann, reg)
    assert [each["mean"] for each in result.records() if each["group"] == "aim"] == [None]


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [0, 1000])
def test_made_up_rows_cannot_fill_a_cohort_around_one_person(reg, rex, registry, threshold):
    own = pd.concat(
        [patients(100, 25).assign(arm="a"), pd.concat([patients(150, 1), patients(1000, 30)]).assign(arm="b")]
    )
    options = {
        "left_join": registry,
        "exact": True,
        "where": f"arm == 'b' and (is_missing(marker) or marker > {threshold})",
    }
    for job in (rex.describe(own, columns=["age"], **options), rex.train(own, "age", learner="linear", **options)):
        with pytest.raises(NotPermittedError, match="Under 5 of the cohort's rows have a match"):
            exactly(job, reg)


def test_people_are_told_apart_as_their_keys_are(community, ann):
    table = pd.concat([patients(), patients(0, 1).assign(patient_id="P0."), patients(1, 1).assign(patient_id=" p1")])
    assert (
        "201 people"
        in ann.data.add(table, "ann/t", secret=True, key="patient_id", person="patient_id").summary.columns[
            "patient_id"
        ]
    )


def test_count_is_withheld_where_few_rows_lack_a_match(reg, rex, registry):
    job = rex.describe(patients(97, 100), columns=["age"], left_join=registry, exact=True)
    assert exactly(job, reg).basis.matches[0].rows is None


def test_key_is_no_column_and_a_table_needs_one_that_fits(community, ann, rex, hospital, registry):
    assert [column.name for column in rex.data.card(hospital).columns] == ["age", "arm"]
    repeated = community.table(ann, pd.concat([deaths()] * 2), rex, key="patient_id")
    for joined, options, message in [
        (community.table(ann, deaths(), rex), {}, "has no key"),
        (repeated, {}, "repeats its key"),
        (registry, {"on": "age"}, "The key of .* is 'patient_id'"),
        (registry, {"columns": ["patient_id"]}, "no column 'patient_id'"),
    ]:
        with pytest.raises(InputError, match=message):
            rex.describe(hospital, join=joined, **options)


def test_replacement_keeps_the_key(community, ann, hospital):
    ann.data.add(community.file(patients()[:-1]), hospital, secret=True, replace=True)
    assert ann.data.card(hospital).key.columns == ("patient_id",)


def test_workers_refuse_to_read_a_key_as_a_column(ann, hospital, monkeypatch):
    attach = prepared.with_rescaling
    place = key_places(ann.data.card(hospital).key.place)[-1]
    monkeypatch.setattr(
        prepared, "with_rescaling", lambda use, *rest: attach(use.replace(sources=(place, *use.sources[1:])), *rest)
    )
    with pytest.raises(NotPermittedError, match="Only a join may read the key"):
        ann.describe(hospital, columns=["age"]).result()


@pytest.mark.parametrize("change", [{"is_left": False}, {"needs_matches": False}, {"renamed": {"died": "height"}}])
def test_owner_refuses_a_plan_that_misstates_a_join(reg, rex, registry, monkeypatch, change):
    attach = prepared.with_plan

    def altered(inputs, keyring, job_id, plan, owners):
        links = tuple(link.replace(**change) for link in plan.variables.links)
        return attach(inputs, keyring, job_id, plan.replace(variables=plan.variables.replace(links=links)), owners)

    monkeypatch.setattr(prepared, "with_plan", altered)
    rex.describe(patients(), columns=["age"], left_join=registry, exact=True)
    with pytest.raises(BadMessageError, match="cannot be verified"):
        facts_for(reg)


# The noise must cover a joined row, whatever the submitter's own table holds.


def private_job(own, registry, kind):
    question = asked("describe", {"by": "arm", "columns": ["marker"]})
    joining = Joining(on="patient_id", **{kind: registry})
    job = prepare_study([question], [own], Choices(), None, joining, Privacy(epsilon=3), None)
    return replace(job, policy=job.policy.replace(limited=True))


def sums_and_noise(job, left, right):
    """Return the exact sums on shares that a job would add noise to, each with the length that the noise covers."""
    found = []
    arrays = [np.asarray(each) for table in (left, right) for each in (table.sources, table.factors, table.keys)]

    def program(engine, *shared):
        tables = [
            table._replace(rows=sources[:, :0], sources=sources, factors=factors, keys=keys, bound=4096)
            for table, (sources, factors, keys) in zip((left, right), (shared[:3], shared[3:]), strict=True)
        ]
        gate, sums = Gate(engine, job.policy), {}

        def noisy(values, sensitivity, part):
            sums[str(len(sums))] = values
            found.append(sensitivity * gate._reach)
            return values

        gate.noisy, gate.result = noisy, lambda *_: engine.release(0, sums)
        job.program.run(engine, PlainInputs(tables, {}), gate)

    opened = run_parties(program, arrays, [4096, 2.0**28, 2.0**26] * 2, workers=2).opened()
    return opened, max(found)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["join", "left_join"])
@pytest.mark.parametrize("cheat", ["repeats", "many repeats", "all groups", "huge cells", "huge factors"])
def test_one_joined_row_moves_no_sum_further_than_the_noise_covers(kind, cheat):
    job = private_job(patients(100, 60), deaths(100, 60), kind)
    left, right = job.plain_tables()
    right = right._replace(is_foreign=True)
    aimed_at = left.keys[0].copy()
    if "repeats" in cheat:
        left.keys[: 20 if cheat == "repeats" else 50] = aimed_at
    elif cheat == "huge factors":
        left = left._replace(factors=left.factors * 2.0**30 + 5)
    else:
        left.sources[:] = 1 if cheat == "all groups" else 2.0**40
    with_row, covered = sums_and_noise(job, left, right)
    right.keys[(right.keys == aimed_at).all(1)] = 0
    without_row, _ = sums_and_noise(job, left, right)
    if cheat.startswith("huge"):  # rounding then makes other rows' values up, so only their number bounds them
        assert all(np.abs(each).max() <= 60 * covered for each in with_row.values())
        return
    moves = [np.linalg.norm(with_row[name] - without_row[name]) for name in with_row]
    assert max(moves) <= covered
    assert (max(moves) > 0.2) == (cheat == "repeats")


def test_left_join_doubles_the_noise_and_the_count_takes_its_part():
    def noise(kind):
        job = private_job(patients(100, 60), deaths(100, 60), kind)
        left, right = job.plain_tables()
        released = {}
        engine = PlainEngine(lambda _, values, final: released.update(values))
        job.program.run(engine, PlainInputs([left, right._replace(is_foreign=True)], {}), Gate(engine, job.policy))
        return released["0_result_cells_noise"].item(), released["matches_noise"].item()

    inner, left = noise("join"), noise("left_join")
    assert left == pytest.approx((2 * inner[0], inner[1]), rel=1e-3)
