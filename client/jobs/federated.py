"""Federated jobs: agreeing with the gateways, following the versions, and fetching one."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from ...learning.federated import arrays, planning
from ...learning.federated.arrays import Arrays
from ...learning.federated.options import FederatedOptions
from ...learning.federated.trainers import SCORES
from ...learning.learners.mlp import Network
from ...party import contexts
from ...party.model_pieces import fetch_model
from ...schemas import federation
from ...schemas.control import Done
from ...schemas.errors import InputError, NotPermittedError, UnreachableError, WarifuError
from ...schemas.federation import Federation, ModelPiece, Offerings, VersionList
from ...schemas.jobs import JobStatus
from ...schemas.wire import Signed, check_name
from ...tables.columns import Number, Warn
from ...tables.encoding import Encoding
from ...tables.files import write_whole
from ...tables.model import Model, Report
from ...tables.pooling.offered import OfferCard, agree
from ..connection import Connection, new_job_id
from .following import JobHandle, OnProgress, Progress
from .releases import Follower, Opened

ARRAYS_FORMAT_VERSION = "1"


@dataclass(frozen=True, eq=False)
class ArrayModel:
    """The model of an operator's own class."""

    arrays: Arrays
    report: Report

    @property
    def metrics(self) -> dict[str, float]:
        return self.report.metrics

    def save(self, path: str | os.PathLike[str]) -> None:
        """As plain safetensors, which PyTorch can load as a state dict."""
        metadata = {
            "warifu_format_version": ARRAYS_FORMAT_VERSION,
            "warifu_report": json.dumps(self.report.model_dump()),
        }
        write_whole(Path(path), save(self.arrays, metadata))


def _offers(connection: Connection, task: str, plain: bool, warn: Warn) -> dict[str, OfferCard]:
    order, keyring = connection.order("describe", check_name(task)), connection.keyring
    connection.rpc.refresh()
    found, offers = connection.ask(federation.DescribeTask(order=order), Offerings), {}
    for name, offering in found.offerings.items():
        if offering.sealed:
            offers[name] = OfferCard.unpack(keyring.unseal(name, contexts.offering(order.content), offering.sealed))
        elif offering.trouble:
            warn(f"{name} is left out. {offering.trouble}")
    if found.silent and not offers:
        raise UnreachableError(f"No answer from {', '.join(found.silent)}, and no other gateway offers {task}.")
    if found.silent:
        warn(f"No answer from {', '.join(found.silent)}, so the job does without.")
    if not offers:
        raise InputError(f"No gateway offers {task} to {keyring.name}. An operator does that with `warifu offer`.")
    if plain and (guarded := [name for name, offer in offers.items() if not offer.plain_updates]):
        reason = (
            f"CO-OP shows each update to the coordinator, and {', '.join(guarded)} did not pass --allow-plain-updates."
        )
        if len(offers) - len(guarded) < 2:
            raise NotPermittedError(f"{reason} Use another --strategy.")
        warn(f"{reason} They are left out.")
    return {name: offer for name, offer in offers.items() if offer.plain_updates or not plain}


def submit(connection: Connection, task: str, options: FederatedOptions, ignore: Sequence[str], warn: Warn) -> Signed:
    keyring, job_id = connection.keyring, new_job_id()
    offers = _offers(connection, task, options.strategy == "co-op", warn)
    rows, (first, layout) = (
        {name: offer.rows for name, offer in offers.items()},
        next((n, o.layout) for n, o in offers.items()),
    )
    for name, offer in offers.items():
        if bool(offer.layout) != bool(layout):
            raise InputError(f"One of {first} and {name} offers a table as {task}, and the other a class.")
        if layout and offer.layout and offer.layout != layout:
            problem = arrays.difference(layout, offer.layout) or "other arrays are averaged"
            raise InputError(f"{name} has another model than {first}: {problem}.")
    training, encodings = None, {}
    if not layout:
        encoding = agree(offers, ignore).encoding
        training = planning.network(
            options, encoding.task, sum(rows.values()), len(encoding.features), len(encoding.outputs)
        )
        layout = arrays.layout_of({name: np.empty(shape) for name, shape in Network(training).layout.items()})
        encodings = {
            name: keyring.seal(name, contexts.encoding(job_id), encoding.pack()) for name in (*offers, keyring.name)
        }
    elif options.learner or options.hidden or ignore:
        raise InputError(f"The gateways bring their own model for {task}. Leave out --learner, --hidden and --ignore.")
    plan = planning.plan(options, rows, training.learning_rate) if training else planning.plan(options, rows)
    if large := [name for name, count in rows.items() if count > plan.most_rows]:
        warn(f"{', '.join(large)} will count as {plan.most_rows:,} rows, so that smaller gateways can hide the update.")
    job = Federation(
        id=job_id, submitter=keyring.name, task=task, plan=plan, layout=layout, rows=sum(rows.values()),
        training=training, encodings=encodings,
    )  # fmt: skip
    connection.ask(federation.SubmitFederation(job=(signed := keyring.sign(job))), Done)
    return signed


class FederatedJob(JobHandle):
    def __init__(self, connection: Connection, signed: Signed) -> None:
        keyring, self._job = connection.keyring, Federation.unpack(signed.content)
        super().__init__(connection, self._job.id)
        self.plan, self._follower = self._job.plan, Follower(connection, self._job.id, signed)
        sealed = self._job.encodings.get(keyring.name)
        self._encoding = (
            Encoding.unpack(keyring.unseal(keyring.name, contexts.encoding(self.id), sealed)) if sealed else None
        )
        self.history: dict[int, dict[str, float]] = {}
        """Each version's scores on the rows that the gateways hold out, as far as they have been followed."""

    def versions(self) -> VersionList:
        return self._connection.ask(federation.ListVersions(job=self.id), VersionList)

    def result(self, timeout: float | None = None, on_progress: OnProgress | None = None) -> Model | ArrayModel:
        """Wait for the last version. After a `TimeoutError` the job goes on, and this can be called again."""
        report, told = on_progress or (lambda _: None), set()

        def on_status(status: JobStatus) -> None:
            troubles = self.versions().troubles if status.troubles > len(told) else {}
            for name in sorted(set(troubles) - told):
                report(Progress(status.step, status.steps, None, f"{name}: {troubles[name]}"))
                told.add(name)
            latest = self.history[max(self.history)] if self.history else {}
            report(
                Progress(
                    status.step,
                    status.steps,
                    latest.get("held_out_loss"),
                    "" if status.state.ended else status.note,
                    latest.get("held_out_accuracy"),
                )
            )

        try:
            for opened in self._follower.releases(timeout, on_status):
                self.history[opened.step] = self._scores(opened)
        except UnreachableError:
            raise
        except WarifuError as error:
            if step := self.status().step:
                raise type(error)(
                    f"{error} `warifu job fetch {self.id} --out MODEL` gets version {step}, the last good one."
                ) from None
            raise
        return self.fetch(self.plan.merges)

    def _scores(self, opened: Opened) -> dict[str, float]:
        sums = dict(zip(SCORES, opened.values["scores"].tolist(), strict=True))
        scores = {name: total / rows for name, (rows, total) in sums.items() if rows}
        if self._encoding and isinstance(self._encoding.target, Number) and scores:
            scores["rmse"] = max(0.0, scores["loss"]) ** 0.5 * self._encoding.target.unit
        if scores:
            scores["rows"] = round(max(rows for rows, _ in sums.values()))
        return {f"held_out_{name}": value for name, value in scores.items()}

    def fetch(self, version: int | None = None) -> Model | ArrayModel:
        """One of the versions that are kept. Default: the latest."""
        job, kept = self._job, [each.number for each in self.versions().versions]
        version, ask = (
            max(kept, default=0) if version is None else version,
            partial(self._connection.ask, expect=ModelPiece),
        )
        if version not in kept or not (data := fetch_model(ask, job.id, version, arrays.byte_size(job.layout))):
            there = f"Versions {kept[0]} to {kept[-1]} are." if kept else "It has none yet, or they have expired."
            raise InputError(f"Version {version} of job {job.id} is not kept. {there}")
        named = arrays.copied(arrays.from_bytes(job.layout, data))
        losses = [(at, scores.get("held_out_loss")) for at, scores in sorted(self.history.items())]
        report = Report(
            job=job.id, protocol=job.plan.strategy, rows=job.rows, steps=version, rounds=version,
            train_seconds=self.status().train_seconds, metrics=self.history.get(version, {}),
            losses=tuple((at, loss) for at, loss in losses if at <= version and loss is not None),
        )  # fmt: skip
        if job.training and self._encoding:
            return Model(job.training, self._encoding, report, Network(job.training).pack(named))
        return ArrayModel(named, report)
