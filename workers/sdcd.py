"""A worker in a job under the papers' own protocol: it takes the steps that Server 0 names."""

import numpy as np

from ..learning.sdcd.jobs import worker_for
from ..party import contexts
from ..party.channel import Channel
from ..party.keys import Keyring
from ..schemas.cluster import COORDINATOR
from ..schemas.jobs import JobRecord
from ..schemas.rounds import ReleasedShare, SdcdReply, SdcdStep, Words


def follow_server_0(channel: Channel, keyring: Keyring, job: JobRecord, job_digest: bytes, words: np.ndarray) -> None:
    worker, rounds, step = worker_for(job.training, words.view("<f8")[None]), 0, SdcdStep(name="")
    while step.name != "finish":
        step = SdcdStep.unpack(*channel.receive([COORDINATOR], "step"))
        parts = tuple(each if isinstance(each, int) else each.floats() for each in step.parts)
        if step.name in ("report", "finish"):
            own = worker.parameters if step.name == "finish" else {}
            share = ReleasedShare(
                transcript=channel.keys.transcript, position=rounds, step=int(parts[0]), final=bool(own), rounds=rounds,
                arrays={name: Words.of(each) for name, each in own.items()}, figures=step.figures,
            )  # fmt: skip
            channel.send(COORDINATOR, "step", keyring.seal(job.submitter, contexts.release(job_digest), share.pack()))
            continue
        with np.errstate(all="ignore"):  # Server 0 notices what is not finite
            reply = worker.take(step.name, parts)
        if reply:
            rounds += 1
            channel.send(COORDINATOR, "step", SdcdReply(parts=tuple(map(Words.of, reply))).pack())
