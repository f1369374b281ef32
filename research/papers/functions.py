"""The functions that the papers approximate, by equation number, and tables sampled from them."""

import numpy as np
from numpy import cos, exp, pi, sin


def _bowl(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (2 * a + 4 * b**2 + 0.1) ** 2


def _waves(c: np.ndarray, d: np.ndarray) -> np.ndarray:
    return 4 * sin(pi * c) + 2 * cos(pi * d) + 6


FUZZY = {
    19: (0, lambda a, b, c, d: _bowl(a, b) / 37.21 * _waves(c, d) / 12),
    20: (0, lambda a, b, c, d: (sin(2 * pi * a) * cos(b) * sin(pi * c) * d + 1) / 2),
    21: (-1, lambda a, b, c, d: _bowl(a, b) / 74.42 + _waves(c, d) / 446.52),
    22: (-1, lambda a, b, c, d: _bowl(a, b) / 74.42 + ((3 * exp(3 * c) + 2 * exp(-4 * d)) ** -0.5 - 0.077) / 4.68),
}
"""With the lower end of each input's range. The upper is 1."""

HPSO = {
    24: (0, lambda a, b: sin(pi * a**3) * b),
    25: (0, lambda a, b: (sin(2 * pi * a**3) * cos(pi * b) + 1) / 2),
    # As printed, Eq. 26 closes its bracket early and leaves the range that the paper states.
    26: (0, lambda a, b: 1.9 * (1.35 + exp(a) * sin(13 * (a - 0.6) ** 2) * exp(-b) * sin(7 * b)) / 7),
    27: (0, lambda a, b: (sin(10 * (a - 0.5) ** 2 + 10 * (b - 0.5) ** 2) + 1) / 2),
}


def sample(equation: int, seed: int) -> list[dict[str, np.ndarray]]:
    """Training rows, as many as in the paper, and test rows."""
    low, function = (FUZZY | HPSO)[equation]
    inputs, sizes = (4, (512, 6400)) if equation in FUZZY else (2, (100, 2000))
    random = np.random.RandomState([equation, seed])
    tables = [random.uniform(low, 1, (inputs, rows)) for rows in sizes]
    return [{f"x{n + 1}": column for n, column in enumerate(x)} | {"y": function(*x)} for x in tables]


PAPERS_ERRORS = {19: 3.74, 20: 3.64, 21: 3.68, 22: 4.39, 24: 6.57, 25: 11.32, 26: 12.79, 27: 75.96}
"""Test errors times 1e4: Table IV's row for three servers, and Table IX's proposed method."""

HPSO_SETTINGS = {"particles": 5, "steps": 600, "batch_size": 50, "learning_rate": 0.15, "momentum": 0.97, "decay": 3e-5}
"""For Eqs. 24 to 27, chosen on seeds 100 to 139."""
