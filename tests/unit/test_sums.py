"""Secure aggregation: what the workers release, and what they refuse."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.stats import chisquare

from warifu.learning.federated import rules
from warifu.learning.federated.arrays import update_words
from warifu.local.setup import init_cluster
from warifu.party.folders import read_folder
from warifu.party.keys import new_id
from warifu.schemas.errors import NotPermittedError, UnreachableError
from warifu.schemas.federation import PutShare, SumTerms, SumUpdates, Update
from warifu.sharing.protocols.sums import open_sum
from warifu.sharing.ring import SEED_BYTES, split_words
from warifu.workers.sums import Sums

SIZE = 20_000
TERMS = SumTerms(job=new_id(), job_digest=b"", submitter="admin", fewest=3, most_age=4, corrects_steps=True, size=SIZE)


class SharedUpdate(NamedTuple):
    update: Update
    to_first_worker: PutShare


@pytest.fixture(params=[2, 3, 10])
def workers(request, tmp_path):
    names = init_cluster(tmp_path, request.param, 1, "embedded")
    return [Sums(read_folder(tmp_path / name).keyring) for name in names if name.startswith("worker")]


def share(workers, gateway, values=None, terms=TERMS, **facts):
    """Give each worker its share of a gateway's update."""
    facts = {"version": 0, "rows": 100, "steps": 5, "full_steps": 5} | facts
    update = Update(id=new_id(), gateway=gateway, **facts)
    words = update_words(np.zeros(SIZE) if values is None else values)
    messages = [PutShare(terms=terms, update=update, piece=0, share=each) for each in split_words(words, len(workers))]
    assert sorted(len(message.share) for message in messages)[-2] == 1 + SEED_BYTES  # all but one are seeds
    for worker, message in zip(workers, messages, strict=True):
        worker.put(gateway, message)
    return SharedUpdate(update, messages[0])


def parts(workers, shared, version=0):
    """Ask each worker for its part of the sum of these updates."""
    updates = {update.gateway: update.id for update, _ in shared}
    request = SumUpdates(job=TERMS.job, version=version, updates=updates, piece=0)
    return [worker.sum_updates(request) for worker in workers]


@pytest.mark.parametrize(("spread", "tolerance"), [(0.1, 4e-7), (128, 1e-5)])
def test_sum_is_the_weighted_mean_without_bias(workers, spread, tolerance):
    rows = [10, 250, 37, 400]
    values = np.random.default_rng(0).uniform(-spread, spread, (4, SIZE))
    values[:, :2] = -spread, spread
    shared = [share(workers, f"g{n}", values[n], rows=rows[n]) for n in range(4)]
    errors = open_sum(parts(workers, shared)) - np.average(values, axis=0, weights=rows)
    assert np.abs(errors).max() < tolerance
    if spread <= 1:  # with larger values, the rounding of the weights outweighs any bias
        assert abs(errors.mean()) < 3e-9


def test_modular_recovery_works_on_the_exact_sum_and_fails_on_the_released_one(workers):
    values = np.random.default_rng(0).normal(0, 0.01, (3, SIZE))
    shared = [share(workers, f"g{n}", values[n], version=int(n > 0)) for n in range(3)]
    weights = rules.whole_weights([update for update, _ in shared], 1, True)
    stale, fresh, _ = weights
    words = update_words(values).view(np.int64)

    def recovered(total):
        """Return how much of the first update comes out of fresh * (the others) + stale * (the first)."""
        common = np.gcd(stale, fresh)
        modulus = int(fresh // common)
        residues = total // common % modulus * pow(int(stale // common), -1, modulus) % modulus
        signed = (residues + modulus // 2) % modulus - modulus // 2
        return np.mean(signed == words[0])

    assert recovered(weights @ words) > 0.85
    released = open_sum(parts(workers, shared, 1))
    assert recovered(np.rint(released * 2.0**48).astype(np.int64)) < 0.001


def test_parts_are_uniform_and_add_up_only_for_the_very_same_sum(workers):
    shared = [share(workers, f"g{n}") for n in range(3)]
    same = parts(workers[:-1], shared)
    (last,) = parts(workers[-1:], shared, version=1)
    for data in (*same, last):
        assert chisquare(np.bincount(np.frombuffer(data, np.uint8))).pvalue > 1e-7
    assert np.median(np.abs(open_sum([*same, last]))) > 1000
    assert parts(workers[:-1], shared) == same


def test_worker_refuses_a_sum_that_could_show_one_update(workers):
    a, b, c, d, e = (share(workers, name) for name in "abcde")
    strict = [share(workers, name, terms=TERMS.replace(fewest=4)) for name in "fgh"]
    for members, version, reason in [
        ([a], 0, "distinct"),
        ([a, b, b], 0, "distinct"),
        (strict, 0, "distinct"),
        ([a, b, strict[0]], 0, "distinct"),
        ([a, b, c], 5, "older"),
    ]:
        with pytest.raises(NotPermittedError, match=reason):
            parts(workers, members, version)
    parts(workers, [a, b, c])
    for members, version in [([a, b, c, d], 0), ([a, d, e], 0), ([a, b, c], 1)]:
        with pytest.raises(NotPermittedError, match="one sum only"):
            parts(workers, members, version)
    with pytest.raises(NotPermittedError, match="its own"):
        workers[0].put("b", a.to_first_worker)
    share(workers, "a")
    workers[0].put("a", a.to_first_worker)  # a late copy of the request
    with pytest.raises(UnreachableError, match="lost"):
        parts(workers[:1], [a, d, e])
