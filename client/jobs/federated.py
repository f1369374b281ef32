"""A federated job that has been submitted: following its scores, and fetching a version of its model."""

import json
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safetensors.numpy import save

from ...learning.federated import arrays
from ...learning.federated.arrays import Arrays
from ...learning.federated.private import score_noise
from ...learning.federated.trainers import SCORES
from ...learning.learners.registry import read_learner
from ...learning.privacy.accounting import Guarantee
from ...learning.privacy.mechanisms.scores import MAX_NOISE
from ...learning.programs.private_train import NOT_FOR_INFERENCE
from ...party import contexts
from ...party.model_pieces import fetch_model
from ...schemas import federation
from ...schemas.errors import InputError, UnreachableError, WarifuError
from ...schemas.federation import Federation, ModelPiece, VersionList
from ...schemas.jobs import JobState, JobStatus
from ...schemas.wire import Signed
from ...schemas.wording import action, phrase
from ...tables.columns import Number
from ...tables.encoding import Encoding
from ...tables.files import write_whole
from ...tables.model import Model, Report
from ..connection import Connection
from .handles import JobHandle, OnProgress, Progress
from .releases import Follower, Opened

ARRAYS_FORMAT_VERSION = "1"


@dataclass(frozen=True, eq=False)
class ArrayModel:
    """The model of an operator's own class: named arrays, which warifu cannot predict with."""

    arrays: Arrays
    report: Report

    @property
    def metrics(self) -> dict[str, float]:
        return self.report.metrics

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the arrays as plain safetensors, which PyTorch can load as a state dict."""
        metadata = {
            "warifu_format_version": ARRAYS_FORMAT_VERSION,
            "warifu_report": json.dumps(self.report.model_dump()),
        }
        write_whole(Path(path), save(self.arrays, metadata))


class FederatedJob(JobHandle):
    """A job that trains at the gateways. Each merge of their updates makes a new version of the model."""

    def __init__(self, connection: Connection, signed: Signed) -> None:
        self._job = Federation.unpack(signed.content)
        super().__init__(connection, self._job.id)
        self.plan = self._job.plan
        self.privacy = Guarantee.of(self._job.privacy.rho if self._job.privacy else 0)
        self.history: dict[int, dict[str, float]] = {}
        """Each version's scores, as far as they have been followed."""
        # A linear fit holds no rows out.
        self._scored_on = "train" if self.plan.ending == "converged" else "held_out"
        self._follower = Follower(connection, self.id, signed)
        self._encoding = None
        keyring = connection.keyring
        if sealed := self._job.encodings.get(keyring.name):
            self._encoding = Encoding.unpack(keyring.unseal(keyring.name, contexts.encoding(self.id), sealed))

    def versions(self) -> VersionList:
        """Return the versions that are kept, how far each gateway lags, and the gateways' troubles."""
        return self._connection.ask(federation.ListVersions(job=self.id), VersionList)

    def result(self, timeout: float | None = None, on_progress: OnProgress | None = None) -> Model | ArrayModel:
        """Wait for the last version. After a `TimeoutError` the job goes on, and this can be called again."""
        on_status = partial(self._tell_progress, on_progress or (lambda _: None), set())
        try:
            for opened in self._follower.releases(timeout, on_status):
                self.history[opened.step] = self._scores(opened)
        except UnreachableError:
            raise
        except WarifuError as error:
            last_version = self.status().step
            if not last_version or self.plan.ending == "converged":  # a search's trials are no models
                raise
            fetch = action("job fetch", f"{self.id} --out MODEL")
            remedy = phrase("{} gets version {}, the last good one.", fetch, last_version)
            raise type(error)(error.message, field=error.field, remedy=remedy) from None
        return self.fetch(self.status().step if self.plan.ending == "converged" else self.plan.merges)

    def _tell_progress(self, on_progress: OnProgress, troubled: set[str], status: JobStatus) -> None:
        """Tell the user the latest scores, and the trouble of each gateway that is not yet among `troubled`."""
        if status.troubles > len(troubled):
            troubles = self.versions().troubles
            for gateway in sorted(set(troubles) - troubled):
                on_progress(Progress(status.step, status.steps, None, f"{gateway}: {troubles[gateway]}"))
                troubled.add(gateway)
        latest = self.history[max(self.history)] if self.history else {}
        note = "" if status.state.ended else status.note
        loss = latest.get(f"{self._scored_on}_loss")
        accuracy = latest.get(f"{self._scored_on}_accuracy")
        on_progress(Progress(status.step, status.steps, loss, note, accuracy))

    def _scores(self, opened: Opened) -> dict[str, float]:
        """Return a version's mean scores, from the sums that the workers released."""
        sums = dict(zip(SCORES, opened.values["scores"].tolist(), strict=False))
        scores = {name: total / rows for name, (rows, total) in sums.items() if rows}
        if not scores:
            return {}
        if self._job.privacy and self._encoding:
            ((name, value),) = scores.items()
            rows_behind = max(rows for rows, _ in sums.values())
            error = score_noise(self._encoding.task, self._job.privacy.rho, len(self.plan.gateways)) / rows_behind
            if error > MAX_NOISE:
                return {}
            scores = {name: max(0.0, min(value, 1.0) if name == "accuracy" else value), f"{name}_error": error}
        if self._encoding and isinstance(self._encoding.target, Number):
            scores["rmse"] = max(0.0, scores["loss"]) ** 0.5 * self._encoding.target.unit
        scores["rows"] = round(max(rows for rows, _ in sums.values()))
        return {f"{self._scored_on}_{name}": value for name, value in scores.items()}

    def fetch(self, version: int | None = None) -> Model | ArrayModel:
        """Return one of the versions that are kept, by default the latest."""
        job = self._job
        if version is None and self.plan.ending == "converged" and self.status().state is not JobState.DONE:
            raise InputError(
                f"The linear fit of job {job.id} has not converged, so its coefficients would be wrong.",
                field="version",
                remedy=phrase("To see a trial all the same, name it with {version}."),
            )
        layout = job.layout
        kept = [each.number for each in self.versions().versions]
        if version is None:
            version = max(kept, default=0)
        data = None
        if version in kept:
            ask = partial(self._connection.ask, expect=ModelPiece)
            data = fetch_model(ask, job.id, version, arrays.byte_size(layout))
        if not data:
            there = f"Versions {kept[0]} to {kept[-1]} are." if kept else "It has none yet, or they have expired."
            raise InputError(f"Version {version} of job {job.id} is not kept. {there}", field="version")
        named = arrays.copied(arrays.from_bytes(layout, data))
        report = self._report_of(version)
        if not (job.training and self._encoding):
            return ArrayModel(named, report)
        learner = read_learner(job.training)
        return Model(learner, self._encoding, report, learner.pack_arrays(named))

    def _report_of(self, version: int) -> Report:
        loss = f"{self._scored_on}_loss"
        losses = [
            (number, scores[loss])
            for number, scores in sorted(self.history.items())
            if number <= version and loss in scores
        ]
        metrics = self.history.get(version, {})
        return Report(
            job=self.id,
            protocol=self.plan.strategy,
            rows=round(metrics.get("train_rows", self._job.rows)),
            steps=version,
            rounds=version,
            train_seconds=self.status().train_seconds,
            metrics=metrics,
            losses=tuple(losses),
            privacy=self.privacy,
            warnings=(NOT_FOR_INFERENCE,) if self.privacy and (self._job.training or {})["learner"] == "linear" else (),
        )
