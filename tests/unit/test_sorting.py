"""Sorting on shares: that it is right, what it opens, and that a resumed job skips it."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from parties import ZERO_TEST_ROUNDS, run_parties
from scipy.special import logsumexp
from scipy.stats import chisquare

from warifu.schemas.errors import RangeError, WarifuError
from warifu.sharing import blocks
from warifu.sharing.engine import PlainEngine
from warifu.sharing.protocols import sample_sort
from warifu.sharing.ring import SEED_BYTES
from warifu.sharing.runtime import shuffling, sorters
from warifu.sharing.runtime.observer import CircuitBegan, Observer, RoundOpened
from warifu.sharing.sorting import arrange, partition_order, restore, sort_order, sort_rows
from warifu.sharing.tracing.circuits import STORED_BOUND

LAST_PLACE = 2.0**-16
SEED = bytes(SEED_BYTES)


def on_shares(function, *arrays, workers=3, **options):
    """Return what function(engine, *arrays) gives on shares, and the run."""

    def program(engine, *shared):
        engine.release(0, function(engine, *shared))

    run = run_parties(program, arrays, [STORED_BOUND] * len(arrays), workers, **options)
    return run.opened(), run


def both_ways(function, *arrays, **options):
    return function(PlainEngine(), *arrays), on_shares(function, *arrays, **options)[0]


def places_of(keys):
    return keys.argsort(kind="stable").argsort()


def awkward_keys(shape, bound):
    """Return keys over the whole range, of which many are tied, one last place apart, or at either end."""
    random = np.random.default_rng(0)
    spread = np.round(random.uniform(-bound, bound, shape) / LAST_PLACE) * LAST_PLACE
    special = random.choice([-bound, -LAST_PLACE, 0, LAST_PLACE, bound - LAST_PLACE, bound], shape)
    return np.where(random.random(shape) < 0.5, spread, special)


@pytest.mark.parametrize(
    ("shape", "bound", "workers"),
    [((1,), 1, 2), ((2,), 1, 3), ((900,), 2**27, 2), ((3, 300), 2**25, 3), ((40,), 4, 10)],
)
def test_a_sort_is_exact_and_stable_and_can_be_undone(shape, bound, workers):
    keys = awkward_keys(shape, bound)
    table = np.random.default_rng(1).integers(-99, 99, (*shape, 3)).astype(float)

    def sort(engine, keys, table):
        order = sort_order(engine, keys, bound)
        arranged = arrange(engine, order, table)
        return {"places": order.places, "arranged": arranged, "restored": restore(engine, order, arranged)}

    for result in both_ways(sort, keys, table, workers=workers):
        assert (result["places"] == places_of(keys)).all()
        assert (result["arranged"] == np.take_along_axis(table, keys.argsort(kind="stable")[..., None], -2)).all()
        assert (result["restored"] == table).all()


def test_blocks_change_no_result(monkeypatch):
    monkeypatch.setattr(sorters, "BLOCK_COMPARISONS", 700)
    monkeypatch.setattr(shuffling, "BLOCK_WORDS", 200)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 8000)
    keys = awkward_keys(101, 8)
    table = np.arange(404.0).reshape(101, 4)
    result, _ = on_shares(lambda engine, *both: {"rows": sort_rows(engine, *both, bound=8)}, keys, table)
    assert (result["rows"] == table[keys.argsort(kind="stable")]).all()


def test_a_tolerance_costs_less_and_keeps_its_multiples_in_order():
    keys = np.random.default_rng(2).uniform(-8, 8, (2, 200))
    keys[0] = np.round(keys[0] * 4) / 4

    def sort(tolerance):
        return on_shares(lambda engine, keys: {"places": sort_order(engine, keys, 8, tolerance).places}, keys)

    result, run = sort(0.25)
    assert (result["places"][0] == places_of(keys[0])).all()
    in_order = keys[1, result["places"][1].argsort()]
    assert (np.maximum.accumulate(in_order) - in_order).max() < 0.5
    assert run.dealt_bytes < 0.75 * sort(LAST_PLACE)[1].dealt_bytes


def test_rows_go_by_group_first():
    keys = awkward_keys(300, 2**27)
    groups = np.random.default_rng(3).integers(0, 5, 300).astype(float)

    def sort(engine, keys, groups):
        return {"places": sort_order(engine, keys, 2**27, groups=groups, group_count=5).places}

    for result in both_ways(sort, keys, groups):
        assert (result["places"] == np.lexsort([keys, groups]).argsort()).all()


def test_a_partition_is_stable_and_cheap():
    bits = np.random.default_rng(4).random((3, 500)) < [[0], [0.3], [1]]

    def partition(engine, bits):
        return {"places": partition_order(engine, bits).places}

    result, run = on_shares(partition, bits.astype(float))
    assert (result["places"] == places_of(bits)).all()
    assert (partition(PlainEngine(), bits.astype(float))["places"] == places_of(bits)).all()
    assert run.rounds - ZERO_TEST_ROUNDS <= 7
    assert run.dealt_bytes < 100 * bits.size


def test_a_partition_of_what_are_no_bits_is_still_a_permutation():
    values = np.random.default_rng(5).uniform(-1, 1, 200)
    result, _ = on_shares(lambda engine, bits: {"places": partition_order(engine, bits).places}, values)
    assert sorted(result["places"]) == list(range(200))


def test_a_table_that_is_opened_for_reuse_can_be_arranged():
    keys = awkward_keys(30, 4)

    def sort(engine, keys, table):
        return {"rows": sort_rows(engine, keys, engine.for_reuse(table), bound=4)}

    assert (on_shares(sort, keys, keys[:, None])[0]["rows"][:, 0] == np.sort(keys)).all()


class BareOpenings(Observer):
    """Keeps the arrays that a worker sees without a mask."""

    def __init__(self):
        self.arrays = []
        self._rounds = iter(())

    def see(self, event):
        if isinstance(event, CircuitBegan):
            self._rounds = iter(event.outline.rounds)
        elif isinstance(event, RoundOpened):
            bare = [each for each in next(self._rounds) if each.mask is None]
            self.arrays += [
                np.frombuffer(event.opened, each.dtype, math.prod(each.shape), each.offset_bytes) for each in bare
            ]


def test_a_key_beyond_its_bound_fails_before_any_comparison_is_opened():
    watchers = [BareOpenings() for _ in range(3)]

    def sort(engine, keys):
        return {"places": sort_order(engine, keys, 4).places}

    with pytest.raises(RangeError):
        on_shares(sort, np.array([1.0, 2, 100]), observers=watchers)
    assert [array.size for array in watchers[0].arrays] == [1]


@pytest.mark.parametrize("keys", [[5, 5, 5, 5], [1, 2, 3, 4], [7, 0, 7, 0]])
def test_whatever_the_ties_the_workers_see_every_order_equally_often(keys):
    lists = 2400
    watchers = [BareOpenings() for _ in range(3)]

    def sort(engine, keys):
        return {"keys": sort_rows(engine, keys, keys, bound=8)}

    on_shares(sort, np.tile(np.array(keys, float), (lists, 1)), observers=watchers, common_seed=SEED)
    _no_fault, verdicts, places = watchers[0].arrays
    for opened in (verdicts, places):
        seen = Counter(map(bytes, opened.reshape(lists, -1)))
        assert len(seen) == math.factorial(4)
        assert chisquare(list(seen.values())).pvalue > 1e-3


def test_the_dealer_deals_the_same_whatever_the_keys_and_a_workers_messages_follow_from_its_seeds():
    def run(keys):
        return on_shares(lambda engine, keys: {"keys": sort_rows(engine, keys, keys, 8)}, keys, common_seed=SEED)[1]

    tied, again, other = run(np.zeros(700)), run(np.zeros(700)), run(awkward_keys(700, 8))
    assert tied.sent == again.sent
    assert tied.dealt_checksum == other.dealt_checksum
    assert [*map(len, tied.sent[0])] == [*map(len, other.sent[0])]


def test_a_resumed_job_skips_its_sort_and_can_still_apply_the_order(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20_000)
    keys = awkward_keys(300, 8)

    class SavingAlways(Observer):
        rounds_between_checkpoints = 1

    def job(engine, keys):
        engine.begin_checkpoints()
        order = sort_order(engine, keys, 8)
        arranged = arrange(engine, order, keys)
        places = partition_order(engine, engine.constant(np.arange(300) % 2)).places
        engine.release(0, {})
        return {"places": places, "arranged": arranged, "restored": restore(engine, order, arranged)}

    _, first = on_shares(job, keys, observers=[SavingAlways() for _ in range(3)])
    result, resumed = on_shares(job, keys, starts=[saved[0] for saved in first.saved])
    assert (result["arranged"] == np.sort(keys)).all()
    assert (result["restored"] == keys).all()
    assert (result["places"] == places_of(np.arange(300) % 2)).all()
    assert resumed.rounds == ZERO_TEST_ROUNDS + 2 * 3 + 1


def log_chance_of_overflow(stage):
    """Return Chernoff's bound on a stage having more pairs than its budget.

    The sizes of the buckets are negatively associated, so the bound for independent ones holds.
    """
    rows, buckets = stage.new_rows, stage.buckets
    sizes = np.arange(min(rows, 5000) + 1)
    # The chance that one bucket has at least each size. Every way of dividing the rows is equally likely.
    stops = (buckets - 1) / (rows - sizes + buckets - 1)
    at_least = np.r_[0, np.log1p(-stops[:-1]).cumsum()]
    exactly = at_least + np.log(stops)
    all_buckets = stage.lists * buckets
    too_large = at_least + math.log(all_buckets) < -41 * math.log(2)
    pairs = (sizes * (sizes - 1) / 2)[~too_large]
    rates = np.geomspace(1e-7, 3, 150)
    bounds = all_buckets * logsumexp(exactly[~too_large] + rates[:, None] * pairs, axis=1) - rates * stage.pair_budget
    assert too_large.any() or rows == sizes[-1]
    return np.logaddexp(bounds.min(), -41 * math.log(2))


def test_no_stage_exceeds_its_budget_with_a_chance_above_one_in_a_trillion():
    sizes = np.unique(np.geomspace(2, 2e7, 60).astype(int)).tolist()
    plans = [sample_sort.plan(lists, rows) for lists, rows in itertools.product([1, 7, 300], sizes)]
    for stage in {stage for plan in plans for stage in plan}:
        if stage.pair_budget < stage.lists * math.comb(stage.new_rows, 2):
            assert log_chance_of_overflow(stage) < -40 * math.log(2), stage


def test_an_order_that_exceeds_the_budget_is_an_error():
    with pytest.raises(WarifuError, match="Submit the job again"):
        sample_sort.sorted_rows(1, 5000, np.less)


@pytest.mark.parametrize("rows", [100_000, 1_000_000])
def test_a_large_sort_takes_few_more_comparisons_than_any_sort_must(rows):
    comparisons = sum(sum(stage.batches) for stage in sample_sort.plan(1, rows))
    assert comparisons < 1.1 * rows * math.log2(rows)
