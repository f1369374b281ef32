"""One of MPyC's three parties, run by `speed.py` in MPyC's own environment.

It runs only k-means, because MPyC has no sigmoid. Starting and sharing are not timed.
"""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
from meter import Meter, report
from workloads import WORKLOADS, accuracy_of_centres, first_centres


def main(name: str, folder: Path, rank: int, ports: list[str]) -> None:
    # MPyC reads its settings from the command line when it is imported.
    sys.argv[1:] = ["--no-log", "--index", str(rank), *(f"-P127.0.0.1:{port}" for port in ports)]
    from mpyc.runtime import mpc

    # It has no setting for where it listens, and would take every interface.
    mpc._loop.create_server = partial(mpc._loop.create_server, host="127.0.0.1")
    workload, data, fixed = WORKLOADS[name], dict(np.load(folder / "data.npz")), mpc.SecFxp(32)

    async def take_part() -> None:
        await mpc.start()
        rows, centres = (
            mpc.input(fixed.array(array, integral=False), senders=0)
            for array in (data["x"], first_centres(data["x"], workload.clusters))
        )
        await mpc.gather(rows, centres)
        meter = Meter([os.getpgrp()])
        for _ in range(workload.steps):
            members = mpc.np_argmin((centres * centres).sum(axis=1) - 2 * (rows @ centres.T), axis=1, arg_unary=True)
            centres = (members.T @ rows) / members.sum(axis=0).reshape(-1, 1)
            await mpc.barrier()
        await mpc.gather(centres)
        figures = meter.read()
        report(folder, rank, figures | {"accuracy": accuracy_of_centres(await mpc.output(centres), data)})
        await mpc.shutdown()

    mpc.run(take_part())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
