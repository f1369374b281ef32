"""Lets a test watch one party's engine without reaching inside it.

An engine tells its observer what it does, as events of plain data. They speak of the protocol (masks, rounds,
decisions, releases) and not of how this engine carries it out, so tests that rely on them hold for any engine.

Events arrive on the engine's own thread, before its next message leaves. They hold secrets, in copied arrays.
The services that users run have the base `Observer`, for which no event is even made.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..ring import Shape, Stream


@dataclass(frozen=True)
class OpenedArray:
    """One of the arrays that a round opens, and where its shares lie in the workers' messages."""

    shape: Shape
    dtype: np.dtype
    xor: bool
    """Whether its shares and its mask combine by XOR, and not by addition."""
    offset_bytes: int
    mask: int | None
    """The number of the circuit's mask that hides it, or None if it is opened bare."""


@dataclass(frozen=True)
class Outline:
    """What a circuit opens and returns. It follows from the job's public settings, and is the same at every party."""

    outputs: tuple[str, ...]
    rounds: tuple[tuple[OpenedArray, ...], ...]


@dataclass(frozen=True, repr=False)
class CircuitBegan:
    """The party has drawn its masks for a run of a circuit."""

    outline: Outline
    masks: tuple[np.ndarray, ...]
    """A worker's share of each mask, or at the dealer the whole."""


@dataclass(frozen=True, repr=False)
class RoundOpened:
    """A worker has finished a round."""

    sent: bytes
    """Its own shares."""
    opened: bytes
    """The sums of all workers' shares."""


@dataclass(frozen=True, repr=False)
class TurnTaken:
    """A worker has finished a round of a shuffle. Workers are counted from 0."""

    senders: tuple[int, ...]
    recipient: int
    held: np.ndarray
    """What it sent, or as the recipient what it had before it permuted the rows."""
    mask: np.ndarray | None
    """What it added, if it is a sender."""
    permutation: np.ndarray
    """Its own: the row that it puts in each place."""


@dataclass(frozen=True)
class Decided:
    """The party has learned a bit that steers the job."""

    bit: bool


@dataclass(frozen=True, repr=False)
class SharesReleased:
    """A worker has sent shares to the job's submitter."""

    step: int
    shares: Mapping[str, np.ndarray]
    final: bool


@dataclass(frozen=True, repr=False)
class CheckpointSaved:
    """A worker has stored a checkpoint."""

    circuits: int
    """How many circuits a job skips if it resumes here."""
    shares: Mapping[str, np.ndarray]


@dataclass(frozen=True, repr=False)
class ModelKept:
    """A worker has stored its share of a model."""

    share: np.ndarray


Event = CircuitBegan | RoundOpened | TurnTaken | Decided | SharesReleased | CheckpointSaved | ModelKept


class Observer:
    """Is told what an engine does. This one, which services use, ignores it all.

    A subclass overrides `see`. For a control or a fault, it can also change things about the engine: where its
    masks, shuffles and noise come from, and how often it saves a checkpoint. It must do so alike at every party.
    """

    rounds_between_checkpoints: int | None = None
    """None leaves the engine's own interval."""

    @property
    def is_watching(self) -> bool:
        return type(self).see is not Observer.see

    def see(self, event: Event) -> None:
        """Take note of an event."""

    def mask_stream(self, seed: bytes) -> Stream:
        """Return the source of one worker's shares of masks and dealt values."""
        return Stream(seed)

    def shuffle_stream(self, seed: bytes) -> Stream:
        """Return the source of one worker's permutation in a shuffle."""
        return Stream(seed)

    def noise_stream(self, seed: bytes) -> Stream:
        """Return the source of one worker's noise."""
        return Stream(seed)
