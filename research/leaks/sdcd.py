"""Rebuilds the rows from the messages of the papers' protocol. Each party uses its own view and the public settings.

Steps are named by their numbers in the papers' tables. Server 0 is the coordinator.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from ...learning.learners.base import Learner
from ...learning.learners.kmeans import KMeans
from ...learning.learners.mlp import Network
from ...learning.programs.sdcd import Sdcd
from ...learning.sdcd import fuzzy
from ...learning.sdcd.neural_gas import NeuralGasServer
from ...learning.sdcd.parties import Link
from ...schemas.cluster import COORDINATOR
from ...schemas.rounds import SdcdReply, SdcdStep
from .recording import Recording
from .tapping import FrameKey, Frames

_ANSWERED_STEPS = {"mlp": ("3", "5", "7"), "fuzzy": ("2", "4", "6", "8"), "kmeans": ("2",), "neural-gas": ("2",)}
_ACKNOWLEDGED_STEPS = ("report", "finish")


@dataclass(frozen=True)
class _Exchange:
    """One step, as a party sees it."""

    step: str
    sent: list[np.ndarray]
    """To one worker. Each array has lost its axis of servers, and those of particles and data sets."""
    answers: list[np.ndarray]
    """From all workers, if the party sees them."""
    first_row: int
    """Of the rows that the latest question was about."""


@dataclass(frozen=True)
class _View:
    """All that one party has to work with."""

    exchanges: list[_Exchange]
    learner: Learner
    workers: int
    is_server_0: bool

    def at_step(self, step: str) -> list[_Exchange]:
        return [exchange for exchange in self.exchanges if exchange.step == step]

    def unknown_rows(self) -> np.ndarray:
        return np.full((self.learner.rows, self.learner.features), np.nan)


def rebuilt(recording: Recording, party: str) -> np.ndarray:
    """Return the rows, up to a factor and a shift for each column. A row that never came up is NaN."""
    learner = recording.model.learner
    view = _View(_exchanges(recording, party), learner, len(recording.workers), party == COORDINATOR)
    with np.errstate(all="ignore"):
        if learner.name == "mlp":
            return _network_at_server_0(view) if view.is_server_0 else _network_at_a_worker(view)
        if learner.name == "fuzzy":
            return _fuzzy(view)
        return _clusters(view)


def _exchanges(recording: Recording, party: str) -> list[_Exchange]:
    frames = recording.frames(party)
    answered_steps = _ANSWERED_STEPS[recording.model.learner.name]
    workers = recording.workers if party == COORDINATOR else (party,)
    questions = sorted(key for key in frames if key[:3] == (COORDINATOR, workers[0], "step"))
    exchanges = []
    replies = 0
    first_row = 0
    for key in questions:
        step = SdcdStep.unpack(frames[key])
        answers = _answers(frames, workers, replies) if step.name in answered_steps else []
        if answers or step.name in _ACKNOWLEDGED_STEPS:
            replies += 1
        if answers and isinstance(step.parts[0], int):
            first_row = step.parts[0]
        sent = [part.floats()[0, ..., 0, 0] for part in step.parts if not isinstance(part, int)]
        exchanges.append(_Exchange(step.name, sent, answers, first_row))
    return exchanges


def _answers(frames: Frames, workers: tuple[str, ...], position: int) -> list[np.ndarray]:
    """Return each part of the workers' replies, with the workers along the first axis."""
    replies = [SdcdReply.unpack(frames[FrameKey(worker, COORDINATOR, "step", position)]).parts for worker in workers]
    return [np.concatenate([each.floats() for each in part])[..., 0, 0] for part in zip(*replies, strict=True)]


def _network_at_server_0(view: _View) -> np.ndarray:
    """Use that the weights stand still while E is computed, so each product is a column times a constant."""
    rows = view.unknown_rows()
    for exchange in view.at_step("3"):
        factors = exchange.answers[0]
        count = factors.shape[1]
        if count > 1:
            rows[exchange.first_row : exchange.first_row + count] = factors.prod(0)[:, 0, 1:]
    return rows


def _network_at_a_worker(view: _View) -> np.ndarray:
    """Use that p1 is a common factor times weight times input, and the first input is 1. The weights drift slowly."""
    learner = cast(Network, view.learner)
    ratios = np.full((learner.rows, learner.hidden[0], learner.features), np.nan)
    for exchange in view.at_step("9"):
        p1 = exchange.sent[0]
        ratios[exchange.first_row] = p1[:, 1:] / p1[:, :1]
    visited = ~np.isnan(ratios).all((1, 2))
    rows = view.unknown_rows()
    rows[visited] = np.nanmedian(ratios[visited] / np.nanmedian(ratios, axis=0), axis=1)
    return rows


def _fuzzy(view: _View) -> np.ndarray:
    """Use that the centres are the public grid plus the updates. Server 0 gets x - a, and a worker beta / alpha."""
    rows = view.unknown_rows()
    ranges = np.array([-1.0, 1.0])[:, None, None].repeat(view.learner.features, 1)
    centres = fuzzy.grid(ranges)[..., 0]
    for exchange in view.exchanges:
        if exchange.step == "2" and view.is_server_0:
            differences = exchange.answers[0].sum(0)[:, 0]
            rows[exchange.first_row : exchange.first_row + len(differences)] = differences + centres[0]
        elif exchange.step == "10":
            alpha = view.workers * exchange.sent[0]
            beta = exchange.sent[1]
            if not view.is_server_0:
                rows[exchange.first_row] = np.nanmedian(beta / alpha + centres, axis=0)
            centres = centres + alpha
    return rows


class _Gap(NamedTuple):
    """The known difference between a row and the row at which a reference vector started."""

    row: int
    start_row: int
    difference: np.ndarray


def _clusters(view: _View) -> np.ndarray:
    """Use that each message gives a row less a reference vector, and each vector started at a row."""
    gaps = _gaps(view)
    own_rows = np.array([gap.row for gap in gaps])
    start_rows = np.array([gap.start_row for gap in gaps])
    identity = np.eye(view.learner.rows)
    solution = np.linalg.lstsq(identity[own_rows] - identity[start_rows], np.array([gap.difference for gap in gaps]))[0]
    rows = view.unknown_rows()
    rows[own_rows] = solution[own_rows]
    return rows


def _gaps(view: _View) -> list[_Gap]:
    """Follow the reference vectors' movements, and take them off each difference that a message shows."""
    learner = cast(KMeans, view.learner)
    # Only its public rates and pulls are used, so it needs no link.
    server = cast(NeuralGasServer, Sdcd(learner=learner).server(cast(Link, None)))
    start_rows = view.exchanges[0].sent[0].astype(int)
    moved = np.zeros((learner.clusters, learner.features))
    steps_done = 0
    gaps = []
    for exchange in view.exchanges:
        differences = {}
        if exchange.step == "2" and view.is_server_0 and exchange.answers[0].shape[1] == 1:
            differences = dict(enumerate(exchange.answers[0].sum(0)[0] + moved))
        elif exchange.step == "4":
            change = view.workers * exchange.sent[0]
            if not view.is_server_0:
                pulls = server.rate(steps_done / learner.steps) * server.pulls
                for rank, vector in enumerate(_most_changed(change, pulls)):
                    differences[vector] = change[vector] / pulls[rank] + moved[vector]
            moved = moved + change
            steps_done += 1
        gaps += [_Gap(exchange.first_row, start_rows[vector], each) for vector, each in differences.items()]
    return gaps


def _most_changed(change: np.ndarray, pulls: np.ndarray) -> list[int]:
    """Return the nearest vector, and the second if that is pulled too. If one of them stood still, return none."""
    count = np.count_nonzero(pulls[:2])
    by_rank = np.argsort(-np.abs(change).sum(1))[:count]
    return by_rank.tolist() if change[by_rank].any(1).all() else []
