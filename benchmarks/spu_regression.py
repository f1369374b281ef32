"""One of SPU's three parties, run by `studies.py` in SPU's own environment. Only the call that fits is timed.

It fits a logistic regression by Newton's method from the intercept, and gives the standard errors and the deviance.
It is spared what warifu's job also does: it gets a finished design matrix, is told how many steps to take, and checks
neither convergence, nor separation, nor any disclosure limit.

The variant "direct" is the textbook's method. "tuned" is the fastest that we have found for this one table.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from meter import write_figures
from spu_party import run_on_shares, sigmoid

STEPS = 4
"""The fewest that bring the benchmark's standard errors within 1%."""
ITERATIONS = 9
STRIP = 4


def eliminated(matrix: jax.Array) -> jax.Array:
    """Invert a positive definite matrix by Gauss and Jordan's elimination."""
    size = len(matrix)
    both = jnp.concatenate([matrix, jnp.eye(size)], axis=1)
    for pivot in range(size):
        row = both[pivot] * (1 / both[pivot, pivot])
        rest = both - jnp.outer(both[:, pivot], row)
        both = jnp.concatenate([rest[:pivot], row[None], rest[pivot + 1 :]])
    return both[:, size:]


def iterated(matrix: jax.Array) -> jax.Array:
    """Invert a well-conditioned matrix by Newton and Schulz's iteration, which needs only one division."""
    inverse = jnp.eye(len(matrix)) * (1 / (matrix * np.eye(len(matrix), dtype=np.int32)).sum())
    for _ in range(ITERATIONS):
        inverse = 2 * inverse - inverse @ (matrix @ inverse)
    return inverse


def in_strips(left: jax.Array, right: jax.Array) -> jax.Array:
    """Multiply matrices a few rows at a time, which SPU does many times faster if the inner axis is long."""
    return jnp.concatenate([left[start : start + STRIP] @ right for start in range(0, len(left), STRIP)])


def fit(is_tuned: bool, columns: jax.Array, events: jax.Array) -> list[jax.Array]:
    inverse, matmul = (iterated, in_strips) if is_tuned else (eliminated, jnp.matmul)
    rows, terms = columns.shape
    means = columns.sum(0) / rows
    centred = columns - means
    scales = jax.lax.rsqrt((centred * centred).sum(0) / rows)
    design = jnp.concatenate([jnp.ones((rows, 1)), centred * scales], axis=1)

    def step(_: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        log_odds = design @ state[0]
        chances = sigmoid(log_odds)
        weighted = design * (chances * (1 - chances))[:, None]
        covariance = inverse(matmul(design.T, weighted) / rows)
        return state[0] + covariance @ (design.T @ (events - chances)) / rows, covariance, chances

    share = events.sum() / rows
    start = jnp.concatenate([jnp.log(share / (1 - share))[None], jnp.zeros(terms)])
    coefficients, covariance, chances = jax.lax.fori_loop(0, STEPS, step, (start, jnp.eye(terms + 1), events))
    to_intercept = jnp.concatenate([jnp.ones(1), -means * scales])
    back = jnp.concatenate([to_intercept[None], scales[:, None] * np.eye(terms + 1, dtype=np.int32)[1:]])
    errors = jnp.sqrt(((back @ covariance) * back).sum(1)) / np.sqrt(rows)
    deviance = -2 * jnp.log(1 - events + (2 * events - 1) * chances).sum()
    return [back @ coefficients, errors, deviance]


def main(variant: str, folder: Path, rank: int, ports: list[str]) -> None:
    data = np.load(folder / "regression.npz")

    def chosen_fit(columns: jax.Array, events: jax.Array) -> list[jax.Array]:
        return fit(variant == "tuned", columns, events)

    (estimates, errors, _), figures = run_on_shares(chosen_fit, [data["columns"], data["events"]], folder, rank, ports)
    figures["estimates"] = float(np.abs((estimates - data["estimates"]) / data["errors"]).max())
    figures["errors"] = float(np.abs(errors / data["errors"] - 1).max())
    write_figures(folder, rank, figures)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
