"""Hybrid swarm search under the papers' protocol: Server 0's column of Tables VII and VIII of the HPSO paper.

On sum shares this is the conventional search. On product shares it is another one, since the midpoint of two sets of
shares does not stand for the midpoint of their values. The workers' column is in `parties.py`.
"""

from collections.abc import Callable

import numpy as np

from .parties import SdcdServer

ATTRACTION = 1.4


def search(
    server: SdcdServer,
    particles: int,
    iterations: int,
    samples: int,
    threshold: float = 0.0,
    on_iteration: Callable[[int, float], None] = lambda *_: None,
) -> None:
    """Search, and leave the workers with the best model. `samples` are those of one local search."""
    link = server.link

    def errors() -> list[np.ndarray]:
        """Return the particles' E, and that of their bests. A particle that has diverged never wins."""
        return np.split(np.nan_to_num(server.means()["E"], nan=np.inf), 2)

    server.start(particles)
    link.tell("swarm_1")
    server.size *= 2
    leader = errors()[1].argmin(0)  # Step 2
    active = np.ones(server.data_sets)
    for iteration in range(1, iterations + 1):
        pulls = ATTRACTION * server.choices.random((2, 1, server.data_sets))  # Step 3
        link.tell("swarm_4", leader[None].astype(float), *pulls)
        server.train(samples, active=active)  # Step 5
        here, bests = errors()  # Step 6
        link.tell("swarm_7", ((here < bests) * active)[None])
        bests = np.where(active, np.minimum(here, bests), bests)
        leader = bests.argmin(0)  # Step 8
        on_iteration(iteration, float(bests.min()))
        active = active * (bests.min(0) >= threshold)  # Step 9
        if not active.any():
            break
    link.tell("swarm_end", leader[None].astype(float))
