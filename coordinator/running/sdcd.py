"""The coordinator as the papers' Server 0, in a job under their own protocol (sdcd)."""

import time
from collections.abc import Sequence

import numpy as np

from ...learning.sdcd.parties import Part, Reply
from ...party.channel import Channel
from ...schemas.rounds import Released, SdcdReply, SdcdStep, Words
from .dealing import OnRelease


class SdcdLink:
    """Server 0's link to the workers, over an attempt's channel."""

    def __init__(self, channel: Channel, workers: Sequence[str], on_release: OnRelease) -> None:
        self._channel = channel
        self._workers = workers
        self._on_release = on_release
        self._began_at = time.monotonic()
        self.count = len(workers)

    def tell(self, step: str, *parts: Part) -> None:
        """Have every worker take a step that needs no reply."""
        self._send(SdcdStep(name=step), parts)

    def ask(self, step: str, *parts: Part) -> Reply:
        """Have every worker take a step, and return each of its results with one row for each worker."""
        self._send(SdcdStep(name=step), parts)
        replies = [SdcdReply.unpack(payload).parts for payload in self._channel.receive(self._workers, "step")]
        results = zip(*replies, strict=True)
        return tuple(np.concatenate([words.floats() for words in result]) for result in results)

    def _send(self, step: SdcdStep, parts: Sequence[Part]) -> None:
        for index, worker in enumerate(self._workers):
            own_parts = tuple(_part_for_worker(part, index) for part in parts)
            self._channel.send(worker, "step", step.replace(parts=own_parts).pack())

    def report(self, step: int, figures: dict[str, np.ndarray], final: bool) -> None:
        """Have the workers seal a release to the submitter, and pass it on."""
        packed_figures = {name: Words.of(figure) for name, figure in figures.items()}
        self._send(SdcdStep(name="finish" if final else "report", figures=packed_figures), [step])
        sealed_parts = self._channel.receive(self._workers, "step")
        seconds = time.monotonic() - self._began_at
        parts = {
            worker: Released(step=step, final=final, seconds=seconds, sealed=sealed)
            for worker, sealed in zip(self._workers, sealed_parts, strict=True)
        }
        self._on_release(parts)


def _part_for_worker(part: Part, index: int) -> int | Words:
    """Return one worker's row of an array. An integer, or an array of a single row, goes to every worker."""
    if isinstance(part, int):
        return part
    row = part[index % len(part)]
    return Words.of(row[None])
