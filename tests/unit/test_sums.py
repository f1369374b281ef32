"""Secure aggregation: what the workers release, and what they refuse."""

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
from warifu.sharing.ring import split_words
from warifu.workers.sums import Sums

SIZE = 20_000
TERMS = SumTerms(job=new_id(), job_digest=b"", submitter="admin", fewest=3, most_age=4, corrects_steps=True, size=SIZE)


@pytest.fixture(params=[2, 3, 10])
def workers(request, tmp_path):
    names = init_cluster(tmp_path, request.param, 1, "embedded")
    return [Sums(read_folder(tmp_path / name).keyring) for name in names if name.startswith("worker")]


def share(workers, gateway, values=None, terms=TERMS, **facts):
    facts = {"version": 0, "rows": 100, "steps": 5, "full_steps": 5} | facts
    update, words = (
        Update(id=new_id(), gateway=gateway, **facts),
        update_words(np.zeros(SIZE) if values is None else values),
    )
    messages = [PutShare(terms=terms, update=update, piece=0, share=each) for each in split_words(words, len(workers))]
    assert sorted(len(message.share) for message in messages)[-2] == 33
    for worker, message in zip(workers, messages, strict=True):
        worker.put(gateway, message)
    return update, messages[0]


def parts(workers, shared, version=0):
    request = SumUpdates(job=TERMS.job, version=version, updates={u.gateway: u.id for u, _ in shared}, piece=0)
    return [worker.sum_updates(request) for worker in workers]


@pytest.mark.parametrize(("spread", "tolerance"), [(0.1, 4e-7), (128, 1e-5)])
def test_sum_is_the_weighted_mean_without_bias(workers, spread, tolerance):
    values, rows = np.random.default_rng(0).uniform(-spread, spread, (4, SIZE)), [10, 250, 37, 400]
    values[:, :2] = -spread, spread
    shared = [share(workers, f"g{n}", values[n], rows=rows[n]) for n in range(4)]
    errors = open_sum(parts(workers, shared)) - np.average(values, axis=0, weights=rows)
    assert np.abs(errors).max() < tolerance
    assert spread > 1 or abs(errors.mean()) < 3e-9


def test_modular_recovery_works_on_the_exact_sum_and_fails_on_the_released_one(workers):
    values = np.random.default_rng(0).normal(0, 0.01, (3, SIZE))
    shared = [share(workers, f"g{n}", values[n], version=int(n > 0)) for n in range(3)]
    stale, fresh, _ = weights = rules.whole_weights([update for update, _ in shared], 1, True)
    words = update_words(values).view(np.int64)

    def recovered(total):
        """With equal rows the sum is fresh * (the others) + stale * (the first)."""
        common = np.gcd(stale, fresh)
        modulus = int(fresh // common)
        residues = total // common % modulus * pow(int(stale // common), -1, modulus) % modulus
        return np.mean((residues + modulus // 2) % modulus - modulus // 2 == words[0])

    assert recovered(weights @ words) > 0.85
    assert recovered(np.rint(open_sum(parts(workers, shared, 1)) * 2.0**48).astype(np.int64)) < 0.001


def test_parts_are_uniform_and_add_up_only_for_the_very_same_sum(workers):
    shared = [share(workers, f"g{n}") for n in range(3)]
    *same, last = parts(workers[:-1], shared) + parts(workers[-1:], shared, version=1)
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
        workers[0].put("b", a[1])
    share(workers, "a")
    workers[0].put("a", a[1])  # a late copy of the request
    with pytest.raises(UnreachableError, match="lost"):
        parts(workers[:1], [a, d, e])
