"""Rebuilds the rows from the messages of the papers' protocol. Each party uses its own view and the public settings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...learning.sdcd import fuzzy
from ...learning.sdcd.jobs import server_for
from ...learning.sdcd.neural_gas import NeuralGas
from ...schemas.cluster import COORDINATOR
from ...schemas.jobs import Training
from ...schemas.rounds import SdcdReply, SdcdStep
from .recording import Recording

_ANSWERED = {"mlp": "357", "fuzzy": "2468", "kmeans": "2", "neural-gas": "2"}


@dataclass(frozen=True)
class Exchange:
    step: str
    sent: list[np.ndarray]
    """To one worker. Each array has lost its axis of servers, and those of particles and data sets."""
    answers: list[np.ndarray]
    """From all workers, if the party sees them."""
    first_row: int


def exchanges(recording: Recording, party: str) -> Iterator[Exchange]:
    frames, training, row = recording.frames(party), recording.model.training, 0
    workers, answered = recording.workers if party == COORDINATOR else (party,), 0
    for position in range(sum(key[:3] == (COORDINATOR, workers[0], "step") for key in frames)):
        step, answers = SdcdStep.unpack(frames[COORDINATOR, workers[0], "step", position]), []
        if step.name in list(_ANSWERED[training.learner]):
            replies = [SdcdReply.unpack(frames[worker, COORDINATOR, "step", answered]).parts for worker in workers]
            answers = [
                np.concatenate([each.floats() for each in part])[..., 0, 0] for part in zip(*replies, strict=True)
            ]
        answered += bool(answers) or step.name in ("report", "finish")
        row = step.parts[0] if answers and isinstance(step.parts[0], int) else row
        yield Exchange(
            step.name, [each.floats()[0, ..., 0, 0] for each in step.parts if not isinstance(each, int)], answers, row
        )


def rebuilt(recording: Recording, party: str) -> np.ndarray:
    """Up to a factor and a shift for each column. A row that never came up is NaN."""
    training = recording.model.training
    rebuild = {"mlp": _network, "fuzzy": _fuzzy}.get(training.learner, _clusters)
    rows = np.full((training.rows, training.features), np.nan)
    with np.errstate(all="ignore"):
        rebuild(list(exchanges(recording, party)), rows, training, len(recording.workers), party == COORDINATOR)
    return rows


def _network(seen: list[Exchange], rows: np.ndarray, training: Training, count: int, is_server_0: bool) -> None:
    if is_server_0:
        # The weights stand still while E is computed, so each product is a column times a constant.
        for each in [each for each in seen if each.step == "3" and each.answers[0].shape[1] > 1]:
            products = each.answers[0].prod(0)[:, 0, 1:]
            rows[each.first_row :][: len(products)] = products
        return
    # p1 is a common factor times weight times input, and the first input is 1. The weights drift only slowly.
    ratios = np.full((len(rows), training.hidden[0], training.features), np.nan)
    for each in [each for each in seen if each.step == "9"]:
        ratios[each.first_row] = each.sent[0][:, 1:] / each.sent[0][:, :1]
    visited = ~np.isnan(ratios).all((1, 2))
    rows[visited] = np.nanmedian(ratios[visited] / np.nanmedian(ratios, axis=0), axis=1)


def _fuzzy(seen: list[Exchange], rows: np.ndarray, training: Training, count: int, is_server_0: bool) -> None:
    """The centres are the public grid plus the updates so far. Server 0 gets x - a, and a worker beta / alpha."""
    centres = fuzzy.grid(np.array([-1.0, 1.0])[:, None, None].repeat(training.features, 1))[..., 0]
    for each in seen:
        if each.step == "2" and is_server_0:
            differences = each.answers[0].sum(0)[:, 0]
            rows[each.first_row :][: len(differences)] = differences + centres[0]
        elif each.step == "10":
            alpha, beta = count * each.sent[0], each.sent[1]
            if not is_server_0:
                rows[each.first_row] = np.nanmedian(beta / alpha + centres, axis=0)
            centres = centres + alpha


def _clusters(seen: list[Exchange], rows: np.ndarray, training: Training, count: int, is_server_0: bool) -> None:
    """Each message gives a row less a reference vector, and each vector started at a row."""
    server: NeuralGas = server_for(training, None)  # pyright: ignore[reportAssignmentType, reportArgumentType]
    moved, links, done = np.zeros((training.clusters, training.features)), [], 0
    starts = seen[0].sent[0].astype(int)
    for each in seen:
        if each.step == "2" and is_server_0 and each.answers[0].shape[1] == 1:
            links += [
                (each.first_row, start, gap)
                for start, gap in zip(starts, each.answers[0].sum(0)[0] + moved, strict=True)
            ]
        elif each.step == "4":
            change = count * each.sent[0]
            by_rank = np.argsort(-np.abs(change).sum(1))[: 1 + (server.pulls[1:2].sum() > 0)]
            for rank, vector in enumerate(by_rank.tolist() if change[by_rank].any(1).all() and not is_server_0 else []):
                gap = change[vector] / (server.rate(done / training.steps) * server.pulls[rank]) + moved[vector]
                links.append((each.first_row, starts[vector], gap))
            moved, done = moved + change, done + 1
    own, start, gaps = (np.array(each) for each in zip(*links, strict=True))
    identity = np.eye(len(rows))
    rows[np.unique(own)] = np.linalg.lstsq(identity[own] - identity[start], gaps)[0][np.unique(own)]
