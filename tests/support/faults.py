"""Uploads and every kind of job, each struck by a fault on its way and checked against what it must give."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pandas as pd
from chaos import Chaos
from community import approve_all
from gateway_offers import offer
from samples import dataset
from servers import wait_until
from trainers import Mover

from warifu.client import NotPermittedError, WarifuError
from warifu.learning.privacy.accounting import Guarantee
from warifu.party.ledger import Account, Ledger

ACTIVITIES = [
    "upload",
    "secure_job",
    "private_job",
    "private_trees",
    "private_join",
    "study",
    "evaluation",
    "prediction",
    "sdcd_job",
    "federated_job",
    "private_federated_job",
]

IRIS = dataset("iris")
SETTINGS = {"steps": 400, "hidden": 4, "activation": "sigmoid"}
MERGES = 30
CHECKPOINTED_BY = 210
"""A step of the secure job by which every worker has saved a checkpoint."""
_JOB_SECONDS = 240


def patients(rows=3000):
    """Return a table in which y follows x0, with a slope of 2."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 3))).add_prefix("x")
    return table.assign(y=(2 * table.x0 + random.logistic(size=rows) > 0).astype(int))


def _new_name():
    return f"t{os.urandom(8).hex()}"


class Activities:
    """Each method does one thing on a `Chaos` while a fault strikes, and asserts that it ends as it would unbroken."""

    def __init__(self, chaos, stack):
        self._chaos = chaos
        self._client = chaos.client
        self._background = stack.enter_context(ThreadPoolExecutor(1))
        self._unbroken_model = self._client.train(IRIS, "target", protocol="plain", **SETTINGS).result()
        self._kept_model = self._client.train(IRIS, "target", steps=100, keep_shared=True).result()

    def survive(self, fault, activity, seed):
        """Run an activity under a fault. Return whether a restore took back work, which then had to be refused."""
        was_refused = getattr(self, activity)(fault, random.Random(seed)) == "refused"
        self._chaos.await_recovery()
        return was_refused

    @contextmanager
    def _striking(self, fault, chance, within_seconds):
        """Strike at a random moment while a block runs, and end the block only when the fault has."""

        def strike():
            time.sleep(chance.uniform(0, within_seconds))
            self._chaos.strike(fault, chance)

        struck = self._background.submit(strike)
        try:
            yield
        finally:
            struck.result()

    def upload(self, fault, chance):
        """A file or a secret table arrives whole, and once."""
        # Only a secret table involves the workers.
        secret = "worker" in fault or chance.random() < 0.5
        sent = self._chaos.folder / "up.csv"
        rows = IRIS.sample(6000, replace=True, random_state=chance.randrange(1000))
        rows.assign(note=[chance.randbytes(1300).hex() for _ in range(len(rows))]).to_csv(sent, index=False)
        strike_at_piece = chance.randint(1, 2)
        path = f"admin/{_new_name()}"
        strikes = []
        outcome = None

        def on_transfer(done, _total):
            if done == strike_at_piece:
                strikes.append(self._background.submit(self._chaos.strike, fault, chance))
                if "restored" in fault:  # a backup has no item that was added after it
                    strikes[0].result()

        try:
            self._client.data.add(sent, path, secret=secret, readable=not secret, on_transfer=on_transfer)
        except WarifuError as error:
            if "restored" not in fault or "again" not in str(error):
                raise
            self._client.data.add(sent, path, secret=secret, readable=not secret)
            outcome = "refused"
        finally:
            strikes[0].result()
        received = self._chaos.folder / "down.csv"
        self._client.data.get(path, received)
        assert received.read_bytes() == sent.read_bytes()
        events = [event for event in self._client.log(50) if event.subject == path and not event.refusal]
        assert [event.action for event in events] == ["add", "get"]
        self._client.data.delete(path)
        return outcome

    def secure_job(self, fault, chance, step=None):
        """A job gives the unbroken model, with fresh masks and from its checkpoint. Return if it was interrupted."""
        if step is None:
            step = chance.choice([0, 60, CHECKPOINTED_BY])
        job = self._client.train(IRIS, "target", **SETTINGS)
        wait_until(lambda: job.status().step >= step, 90)
        attempts_before = len(self._chaos.attempts())
        self._chaos.strike(fault, chance)

        model = job.result(_JOB_SECONDS)
        assert abs(model.metrics["train_accuracy"] - self._unbroken_model.metrics["train_accuracy"]) <= 0.01
        assert np.abs(model.parameters - self._unbroken_model.parameters).max() < 0.05

        # Every mask comes from the keys of its attempt.
        attempts = self._chaos.attempts()
        assert len({attempt["keys"] for attempt in attempts}) == len(attempts)
        later_attempts = attempts[attempts_before:]
        if step >= CHECKPOINTED_BY and "restored" not in fault:
            assert all(attempt.get("resumed_at") for attempt in later_attempts), "the job started again from zero"
        self._chaos.await_recovery()
        return bool(later_attempts)

    # Private jobs on another user's tables.

    def private_job(self, fault, chance):
        table = self._shared(patients())
        job = self._client.train(table, "y", hidden=4, steps=60)
        return self._check_private(job, [table], fault, chance, lambda model: model.parameters.tolist())

    def private_trees(self, fault, chance):
        table = self._shared(patients())
        job = self._client.train(table, "y", learner="trees", trees=30)
        return self._check_private(job, [table], fault, chance, lambda model: model.parameters.tolist())

    def private_join(self, fault, chance):
        table = patients().rename_axis("patient_id").reset_index()
        sides = [self._shared(table[["patient_id", *names]], key="patient_id") for names in (["x0", "x1"], ["y"])]
        job = self._client.describe(sides[0], by="y", columns=["x0"], join=sides[1])
        return self._check_private(job, sides, fault, chance, lambda result: result.records())

    def _shared(self, frame, **options):
        path = self._chaos.owner.data.add(frame, f"ann/{_new_name()}", secret=True, **options).path
        self._chaos.owner.data.share(path, "admin")
        return f"warifu://{path}"

    def _check_private(self, job, tables, fault, chance, noisy_part):
        """Assert that a job gives one answer however often it is fetched, and that each table pays for it once."""
        approve_all(self._chaos.owner)
        answers = []

        def fetch():
            try:
                answers.append(noisy_part(self._client.job(job.id, warn=len).result(_JOB_SECONDS)))
            except NotPermittedError as error:
                if "restored" not in fault or "computes no second answer" not in str(error):
                    raise

        with self._striking(fault, chance, within_seconds=2):
            fetch()
        self._chaos.await_recovery()
        fetch()
        assert all(answer == answers[0] for answer in answers), "two noisy answers were released"
        for table in tables:
            assert self._chaos.owner.data.budget(table).spent_rho == job.policy.rho
            assert [charge.job for charge in self._chaos.owner.data.history(table)] == [job.id]
        return None if len(answers) == 2 else "refused"

    # Other jobs on shares.

    def study(self, fault, chance):
        plan = {"tables": [patients()], "analysis": [{"kind": "glm", "formula": "y ~ x0 + x1"}] * 4}
        expected = self._client.glm(patients(), "y ~ x0 + x1", protocol="plain").result().records()[1]["estimate"]
        job = self._client.study(plan)
        with self._striking(fault, chance, within_seconds=3):
            report = job.result(_JOB_SECONDS)
        estimates = [result.records()[1]["estimate"] for _, result in report.results]
        assert np.allclose(estimates, [expected] * 4, atol=1e-3)

    def evaluation(self, fault, chance):
        rows = pd.concat([IRIS] * 20)
        job = self._client.evaluate(self._unbroken_model, rows)
        with self._striking(fault, chance, within_seconds=0.5):
            result = job.result(_JOB_SECONDS)
        assert abs(result.metrics["accuracy"] - self._unbroken_model.metrics["train_accuracy"]) < 0.01

    def prediction(self, fault, chance):
        rows = pd.concat([IRIS] * 200)
        expected = np.tile(self._kept_model.predict(IRIS), 200)
        # A backup is to hold the job, or the restore would rightly lose it.
        jobs_before = len(self._client.jobs())
        with ThreadPoolExecutor(1) as other:
            predicted = other.submit(self._kept_model.predict, rows)
            wait_until(lambda: len(self._client.jobs()) > jobs_before)
            self._chaos.strike(fault, chance)
            assert np.mean(predicted.result(_JOB_SECONDS) == expected) > 0.99

    def sdcd_job(self, fault, chance):
        job = self._client.train(IRIS, "target", protocol="sdcd", hidden=4, steps=300)
        with self._striking(fault, chance, within_seconds=1):
            model = job.result(_JOB_SECONDS)
        assert model.report.steps == 300
        assert abs(np.mean(model.predict(IRIS) == IRIS.target) - model.metrics["train_accuracy"]) < 0.01

    # Federated jobs.

    def federated_job(self, fault, chance):
        """A job never goes back, and merges each version once."""
        job = self._client.federate("task", merges=MERGES, exact=True)
        strike_at_version = chance.randint(0, MERGES // 2)
        wait_until(lambda: job.status().step >= strike_at_version, 90)
        version_seen = job.status().step
        self._chaos.strike(fault, chance)
        assert job.status().step >= version_seen

        arrays = job.result(_JOB_SECONDS).arrays
        assert arrays["count"] == 2**60 + 1000 * MERGES
        mean_move = np.average([Mover(number).move() for number in (1, 2, 3)], axis=0, weights=(1, 2, 3))
        averaged_versions = np.arange(MERGES - MERGES // 5, MERGES) + 1
        assert np.abs(arrays["weights"] - averaged_versions.mean() * mean_move).max() < 1e-4

    def private_federated_job(self, fault, chance):
        """Each gateway pays once, and draws no more noise than it has paid for."""
        task = _new_name()
        gateways = [f"gateway-{number}" for number in (1, 2, 3)]
        for number, gateway in enumerate(gateways):
            file = self._chaos.folder / f"{gateway}.csv"
            patients()[number::3].to_csv(file, index=False)
            offer(self._chaos.folder / gateway, task, data=str(file), target="y")
        job = self._client.federate(task, learner="linear", merges=MERGES)
        wait_until(lambda: job.status().step, 90)
        with self._striking(fault, chance, within_seconds=1):
            model = job.result(_JOB_SECONDS)
        assert np.mean(model.predict(patients()) == patients().y) > 0.7
        for gateway in gateways:
            charges = [self._charges(party, Account(gateway, task)) for party in (gateway, "worker-1", "worker-2")]
            assert {len(each) for each in charges} <= {0, 1}
            assert sum(map(len, charges)) >= 2 + ("restored" not in fault)
            for (charge,) in filter(None, charges):
                assert (charge.job, Guarantee.of(charge.rho)) == (job.id, job.privacy)
                assert charge.draws <= MERGES + 1

    def _charges(self, party, account):
        with closing(Ledger(self._chaos.folder / party)) as ledger:
            return ledger.charges(account, 0)


@contextmanager
def activities(folder):
    """Run a `Chaos` in a folder, and yield its `Activities`."""
    with ExitStack() as stack:
        yield Activities(Chaos(folder, stack), stack)
