"""One of SPU's three parties, run by `sorting.py` in SPU's own environment. Only the call that sorts is timed."""

import os
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import spu
from meter import Meter, write_figures
from spu import libspu
from spu.utils import frontend
from spu_party import PARTIES, connect, log_to_file, read_share, write_share


def main(method: str, folder: Path, rank: int, ports: list[str]) -> None:
    keys = np.load(folder / "keys.npy").astype(np.float32)
    secret = libspu.Visibility.VIS_SECRET
    log_to_file(folder / f"spu-{rank}.log")
    config = libspu.RuntimeConfig(protocol=libspu.ProtocolKind.ABY3, field=libspu.FieldType.FM64)
    config.max_concurrency = 1
    config.sort_method = getattr(libspu.RuntimeConfig.SortMethod, f"SORT_{method.upper()}")
    link = connect(rank, ports)
    runtime = spu.Runtime(link, config)
    sharing = spu.Io(PARTIES, config)

    def sort(keys: jnp.ndarray) -> jnp.ndarray:
        return jnp.sort(keys, stable=method != "quick")  # its quicksort is not stable

    program, _ = frontend.compile(frontend.Kind.JAX, sort, [keys], {}, ["keys"], [secret], lambda _: ["sorted"])
    if rank == 0:
        for party, share in enumerate(sharing.make_shares(keys, secret)):
            write_share(folder, "keys", party, share)
    link.barrier()
    runtime.set_var("keys", read_share(folder, "keys", rank))
    link.barrier()

    meter = Meter([os.getpgrp()])
    runtime.run(program)
    figures = meter.read()

    write_share(folder, "sorted", rank, runtime.get_var("sorted"))
    link.barrier()
    in_order = sharing.reconstruct([read_share(folder, "sorted", party) for party in range(PARTIES)])
    write_figures(folder, rank, figures | {"accuracy": float(np.isclose(in_order, np.sort(keys), atol=1e-4).mean())})
    link.stop_link()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
