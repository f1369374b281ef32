"""The like reconstructions for the secure protocol, from every value that is opened in a step."""

import itertools
from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np

from ...learning.training.loop import train
from ...learning.training.stepping import _Step
from ...schemas.cluster import COORDINATOR
from ...schemas.jobs import Training
from ...sharing.engine import PlainEngine
from ...sharing.ring import WORD, Stream, decode
from ...sharing.tracing.graph import Kind
from .recording import Recording


class RestartingStream(Stream):
    """Broken on purpose: every step gets the masks of the one before."""

    def __init__(self, seed: bytes) -> None:
        self._seed = seed

    def fill(self, buffer: np.ndarray) -> None:
        Stream(self._seed).fill(buffer)


class ZeroStream(Stream):
    """Broken on purpose."""

    def fill(self, buffer: np.ndarray) -> None:
        buffer[...] = 0


def true_batches(training: Training, matrix: np.ndarray) -> np.ndarray:
    """[steps, rows, features]. Which rows a step takes is public."""
    batches, take = [], _Step.take

    def noted(step: Any, state: Any, rows: np.ndarray, schedule: Any) -> Any:
        batches.append(rows[0, 0, :, : training.features])
        return take(step, state, rows, schedule)

    with mock.patch.object(_Step, "take", noted):
        train(PlainEngine(), training, [(matrix, None)])
    return np.array(batches)


def view(recording: Recording, group: Sequence[str]) -> tuple[np.ndarray, bytes]:
    """Each step's opened columns, less the masks that the group knows, and all masked bytes that it has.

    A group without the workers' key has only the sealed rounds to work with.
    """
    frames = recording.sealed_frames()
    for party in group:
        frames |= recording.frames(party)
    seeds = [
        seed
        for worker, seed in zip(recording.workers, recording.seeds(), strict=True)
        if {worker, COORDINATOR} & set(group)
    ]
    training, positions, steps, masked = recording.model.training, itertools.count(), [], []
    for circuit, masks in zip(recording.circuits, recording.masks(seeds), strict=True):
        columns, known = [], circuit.masks.views(masks)
        for layout in circuit.rounds:
            total, position = np.zeros(layout.size, np.uint8), next(positions)
            for worker in recording.workers:
                layout.combine(
                    total,
                    np.frombuffer(frames[worker, "workers", "opening", position][: layout.size], np.uint8),
                    np.add,
                )
            for node, opened in layout.views(total).items():
                shares = [each for each in node.parents[0].parents if each.kind is Kind.MASK_SHARE]
                if shares and opened.dtype == WORD:
                    masked.append(rest := opened - known[shares[0].parents[0]])
                    if training.batch_size in rest.shape:
                        columns.append(
                            np.moveaxis(rest, rest.shape.index(training.batch_size), 0).reshape(training.batch_size, -1)
                        )
        if {"loss", "parameters"} <= set(circuit.outputs):  # as of a step, and of nothing else
            steps.append(np.concatenate(columns, 1))
    return np.array(steps), b"".join(each.tobytes() for each in masked)


def best_guess(words: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each feature the column that fits it best on the first steps, and the truth, both on the later steps."""
    # Differences within a step take off any public offset.
    values, truth = (each - each.mean(1, keepdims=True) for each in (decode(words - words[:, :1]), truth))
    (chosen_on, tested_on), (known, hidden) = (
        np.array_split(each.reshape(-1, each.shape[-1]), 2) for each in (values, truth)
    )
    spreads = chosen_on.std(0)
    fits = (known - known.mean(0)).T @ ((chosen_on - chosen_on.mean(0)) / np.where(spreads, spreads, np.inf))
    return tested_on[:, np.abs(fits).argmax(1)], hidden


def guesses(
    recording: Recording, group: Sequence[str], matrix: np.ndarray
) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], bytes]:
    """By method, a guess and the truth."""
    (words, masked), truth = view(recording, group), true_batches(recording.model.training, matrix)
    found = {
        "opened values": best_guess(words, truth),
        "differences between steps": best_guess(words[1:] - words[:-1], truth[1:] - truth[:-1]),
    }
    if shares := [share for party in group for share in recording.chunks(party)]:
        features = recording.model.training.features
        found["stored shares"] = decode(np.sum(shares, axis=0))[:, :features], matrix[:, :features]
    return found, masked
