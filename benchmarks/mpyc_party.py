"""One of MPyC's three parties, run by `speed.py` in MPyC's own environment.

It runs only k-means, because MPyC has no sigmoid. Starting and sharing are not timed.
"""

import os
import sys
from functools import partial
from pathlib import Path

from meter import Meter, write_figures
from workloads import WORKLOADS, Data, accuracy_of_centres, first_centres


def main(name: str, folder: Path, rank: int, ports: list[str]) -> None:
    # MPyC reads its settings from the command line when it is imported.
    sys.argv[1:] = ["--no-log", "--index", str(rank), *(f"-P127.0.0.1:{port}" for port in ports)]
    from mpyc.runtime import mpc

    # It has no setting for where it listens, and would take every interface.
    mpc._loop.create_server = partial(mpc._loop.create_server, host="127.0.0.1")
    workload = WORKLOADS[name]
    data = Data.load(folder)
    fixed_point = mpc.SecFxp(32)

    async def take_part() -> None:
        await mpc.start()
        rows = mpc.input(fixed_point.array(data.x, integral=False), senders=0)
        centres = mpc.input(fixed_point.array(first_centres(data.x, workload.clusters), integral=False), senders=0)
        await mpc.gather(rows, centres)
        meter = Meter([os.getpgrp()])
        for _ in range(workload.steps):
            # A row's own length adds the same to its distance from every centre, so it is left out.
            distances = (centres * centres).sum(axis=1) - 2 * (rows @ centres.T)
            members = mpc.np_argmin(distances, axis=1, arg_unary=True)
            centres = (members.T @ rows) / members.sum(axis=0).reshape(-1, 1)
            await mpc.barrier()
        await mpc.gather(centres)
        figures = meter.read()
        figures["accuracy"] = accuracy_of_centres(await mpc.output(centres), data)
        write_figures(folder, rank, figures)
        await mpc.shutdown()

    mpc.run(take_part())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
