"""The coordinator as the papers' Server 0, in a job under their own protocol."""

import time
from collections.abc import Sequence

import numpy as np

from ...learning.sdcd.jobs import serve
from ...learning.sdcd.parties import Part, Reply
from ...party.channel import Channel
from ...schemas.jobs import JobRecord
from ...schemas.rounds import Released, SdcdReply, SdcdStep, Words
from .dealing import OnRelease


class Dividing:
    def __init__(self, channel: Channel, workers: Sequence[str], on_release: OnRelease) -> None:
        self._channel, self._workers, self._on_release, self.count = channel, workers, on_release, len(workers)
        self._began_at = time.monotonic()

    def run(self, job: JobRecord) -> None:
        serve(job.training, self, self._report)

    def _send(self, step: SdcdStep, parts: Sequence[Part]) -> None:
        for place, worker in enumerate(self._workers):
            own = tuple(each if isinstance(each, int) else Words.of(each[place % len(each)][None]) for each in parts)
            self._channel.send(worker, "step", step.replace(parts=own).pack())

    def tell(self, step: str, *parts: Part) -> None:
        self._send(SdcdStep(name=step), parts)

    def ask(self, step: str, *parts: Part) -> Reply:
        self._send(SdcdStep(name=step), parts)
        replies = [SdcdReply.unpack(payload).parts for payload in self._channel.receive(self._workers, "step")]
        return tuple(np.concatenate([each.floats() for each in answers]) for answers in zip(*replies, strict=True))

    def _report(self, step: int, figures: dict[str, np.ndarray], final: bool) -> None:
        named = {name: Words.of(figure) for name, figure in figures.items()}
        self._send(SdcdStep(name="finish" if final else "report", figures=named), [step])
        sealed, seconds = self._channel.receive(self._workers, "step"), time.monotonic() - self._began_at
        parts = [Released(step=step, final=final, seconds=seconds, sealed=each) for each in sealed]
        self._on_release(dict(zip(self._workers, parts, strict=True)))
