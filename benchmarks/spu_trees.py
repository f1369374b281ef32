"""One of SPU's three parties, run by `trees.py` in SPU's own environment. Only the call that boosts is timed.

It grows the same symmetric trees: a level's histograms are one matrix product, siblings give half of them, and a thin
leaf gains nothing. It is spared the binning, since it gets the finished table of bits, and it scores no model.

The variant "direct" multiplies matrices whole. "tuned" does so in strips, which is the fastest way that we have found.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from meter import write_figures
from spu_party import run_on_shares, sigmoid
from spu_regression import in_strips

RATE = 0.4
PENALTY = 2.875
THIN = 1.125


def over_curvature(numerators: jax.Array, curvatures: jax.Array) -> jax.Array:
    return numerators * (curvatures >= THIN) / (curvatures + PENALTY)


def boost(is_tuned: bool, trees: int, depth: int, below: jax.Array, events: jax.Array) -> list[jax.Array]:
    """Return the rows' log-odds. `below` is [rows, candidates]."""
    matmul = in_strips if is_tuned else jnp.matmul

    def grow(_: jax.Array, scores: jax.Array) -> jax.Array:
        chances = sigmoid(scores)
        errors = events - chances
        values = jnp.stack([errors, chances * (1 - chances) + errors * errors / 16])[None]
        members = jnp.ones((1, len(events)), jnp.int32)
        sums = matmul(values[0], below)[None]
        for level in range(depth):
            sides = jnp.concatenate([values.sum(-1, keepdims=True) - sums, sums])
            gains = over_curvature(sides[:, 0] * sides[:, 0], sides[:, 1]).sum(0)
            choice = (jnp.arange(len(gains)) == jnp.argmax(gains)).astype(jnp.int32)
            bits = (below @ choice).astype(jnp.int32)
            members = jnp.concatenate([members - members * bits, members * bits])
            if level < depth - 1:
                part = values * bits
                of_part = matmul(part.reshape(-1, len(events)), below).reshape(sums.shape)
                values = jnp.concatenate([values - part, part])
                sums = jnp.concatenate([sums - of_part, of_part])
        chosen = sides @ choice
        return scores + RATE * over_curvature(chosen[:, 0], chosen[:, 1]) @ members

    share = events.mean()
    return [jax.lax.fori_loop(0, trees, grow, jnp.zeros_like(events) + jnp.log(share / (1 - share)))]


def main(variant: str, folder: Path, rank: int, ports: list[str]) -> None:
    data = np.load(folder / "trees.npz")
    trees = int(data["trees"])

    def chosen_boost(below: jax.Array, events: jax.Array) -> list[jax.Array]:
        return boost(variant == "tuned", trees, int(data["depth"]), below, events)

    (scores,), figures = run_on_shares(chosen_boost, [data["below"], data["events"]], folder, rank, ports)
    figures["accuracy"] = float(np.mean((scores > 0) == data["events"]))
    write_figures(folder, rank, figures)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
