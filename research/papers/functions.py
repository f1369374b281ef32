"""The functions that the papers approximate, by equation number, and tables sampled from them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, pi, sin

Columns = dict[str, np.ndarray]


class Function(NamedTuple):
    """A function whose inputs each range from `lowest_input` to 1."""

    lowest_input: float
    formula: Callable[..., np.ndarray]


class Sample(NamedTuple):
    """Two tables of a function, each with the inputs x1, x2, ... and the value y."""

    learn: Columns
    test: Columns


def _bowl(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (2 * a + 4 * b**2 + 0.1) ** 2


def _waves(c: np.ndarray, d: np.ndarray) -> np.ndarray:
    return 4 * sin(pi * c) + 2 * cos(pi * d) + 6


def _ridge(c: np.ndarray, d: np.ndarray) -> np.ndarray:
    return (3 * exp(3 * c) + 2 * exp(-4 * d)) ** -0.5


FUZZY = {
    19: Function(0, lambda a, b, c, d: _bowl(a, b) / 37.21 * _waves(c, d) / 12),
    20: Function(0, lambda a, b, c, d: (sin(2 * pi * a) * cos(b) * sin(pi * c) * d + 1) / 2),
    21: Function(-1, lambda a, b, c, d: _bowl(a, b) / 74.42 + _waves(c, d) / 446.52),
    22: Function(-1, lambda a, b, c, d: _bowl(a, b) / 74.42 + (_ridge(c, d) - 0.077) / 4.68),
}
"""The fuzzy paper's functions, of four inputs."""

HPSO = {
    24: Function(0, lambda a, b: sin(pi * a**3) * b),
    25: Function(0, lambda a, b: (sin(2 * pi * a**3) * cos(pi * b) + 1) / 2),
    # As printed, Eq. 26 closes its bracket early and leaves the range that the paper states.
    26: Function(0, lambda a, b: 1.9 * (1.35 + exp(a) * sin(13 * (a - 0.6) ** 2) * exp(-b) * sin(7 * b)) / 7),
    27: Function(0, lambda a, b: (sin(10 * (a - 0.5) ** 2 + 10 * (b - 0.5) ** 2) + 1) / 2),
}
"""The HPSO paper's functions, of two inputs."""

PAPERS_ERRORS = {19: 3.74, 20: 3.64, 21: 3.68, 22: 4.39, 24: 6.57, 25: 11.32, 26: 12.79, 27: 75.96}
"""Test errors times 1e4: Table IV's row for three servers, and Table IX's proposed method."""

HPSO_SETTINGS = {"particles": 5, "steps": 600, "batch_size": 50, "learning_rate": 0.15, "momentum": 0.97, "decay": 3e-5}
"""The options of warifu's own swarm for Eqs. 24 to 27, chosen on seeds 100 to 139."""


def sample(equation: int, seed: int) -> Sample:
    """Draw as many training rows as the paper has, and test rows, uniformly from the function's domain."""
    function = (FUZZY | HPSO)[equation]
    random = np.random.RandomState([equation, seed])

    def draw(inputs: int, rows: int) -> Columns:
        x = random.uniform(function.lowest_input, 1, (inputs, rows))
        return {f"x{number}": column for number, column in enumerate(x, 1)} | {"y": function.formula(*x)}

    if equation in FUZZY:
        return Sample(learn=draw(4, rows=512), test=draw(4, rows=6400))
    return Sample(learn=draw(2, rows=100), test=draw(2, rows=2000))
