"""A worker in a job under the papers' own protocol: it takes the steps that Server 0 names."""

from collections.abc import Callable

import numpy as np

from ..learning.sdcd.parties import SdcdWorker
from ..party.channel import Channel
from ..schemas.cluster import COORDINATOR
from ..schemas.rounds import ReleasedShare, SdcdReply, SdcdStep, Words


def follow_server_0(channel: Channel, worker: SdcdWorker, seal: Callable[[bytes], bytes]) -> None:
    """Take steps until Server 0 says to finish. `seal` closes a release so that only the submitter can open it."""
    rounds = 0
    while True:
        (payload,) = channel.receive([COORDINATOR], "step")
        step = SdcdStep.unpack(payload)
        parts = tuple(each if isinstance(each, int) else each.floats() for each in step.parts)
        if step.name not in ("report", "finish"):
            with np.errstate(all="ignore"):  # Server 0 notices what is not finite
                reply = worker.take(step.name, parts)
            if reply:
                rounds += 1
                channel.send(COORDINATOR, "step", SdcdReply(parts=tuple(map(Words.of, reply))).pack())
            continue

        is_final = step.name == "finish"
        parameters = worker.parameters if is_final else {}
        share = ReleasedShare(
            transcript=channel.keys.transcript,
            position=rounds,
            step=int(parts[0]),
            final=is_final,
            rounds=rounds,
            arrays={name: Words.of(each) for name, each in parameters.items()},
            figures=step.figures,
        )
        channel.send(COORDINATOR, "step", seal(share.pack()))
        if is_final:
            return
