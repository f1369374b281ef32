"""A fuzzy system under the papers' protocol: Table II of the fuzzy paper.

Names are the paper's: a are the rules' centres, b their widths and c their consequents. The widths are in product
shares, and all else in sum shares.
"""

import itertools
from typing import NamedTuple

import numpy as np

from .parties import Link, Reply, SdcdServer, SdcdWorker
from .shares import Shares, in_product, in_sum

SETS = 3
"""The number of membership functions for each input."""
_ANTECEDENT_PACE = 0.1  # Table III's Ka and Kb over its Kc


class _Forward(NamedTuple):
    """What Server 0 has after Step 8."""

    squares: np.ndarray
    """((x - a) / b)^2"""
    q: np.ndarray
    """(x - a) / b^2"""
    strengths: np.ndarray
    """The rules' strengths, scaled to add up to one."""
    s: np.ndarray
    """Each consequent less the prediction."""
    delta: np.ndarray
    """The target less the prediction."""


class FuzzyWorker(SdcdWorker):
    """A worker's column of Table II."""

    multiplied = ("b",)

    def step_initialise(self, a: Shares, b: Shares, c: Shares) -> None:
        self.parameters = {"a": a.copy(), "b": b.copy(), "c": c.copy()}

    def step_2(self, first: int, end: int) -> Reply:
        self.rows = slice(first, end)
        return (self.x[:, self.rows, None] - self.parameters["a"][:, None],)

    def step_4(self, dist: Shares) -> Reply:
        p = dist / self.parameters["b"][:, None]
        return p, p / self.parameters["b"][:, None]

    def step_6(self, mu: np.ndarray) -> Reply:
        return ((mu * self.parameters["c"][:, None]).sum(2, keepdims=True),)

    def step_8(self, y: Shares) -> Reply:
        return self.parameters["c"][:, None] - y, self.d[:, self.rows] - y

    def step_10(self, alpha: np.ndarray, beta: np.ndarray, gamma: np.ndarray) -> None:
        """Update the rules. The rates are already in alpha, beta and gamma."""
        self.parameters["a"] += alpha
        self.parameters["b"] += beta / self.parameters["b"]
        self.parameters["c"] += gamma


def grid(domains: np.ndarray) -> np.ndarray:
    """Return centres as [rules, inputs, data sets], evenly spread over `domains`, which is [2, inputs, data sets]."""
    places = np.array(list(itertools.product(np.linspace(0, 1, SETS), repeat=domains.shape[1])))
    return domains[0] + places[..., None] * (domains[1] - domains[0])


class FuzzyServer(SdcdServer):
    """Server 0's column of Table II."""

    def __init__(
        self,
        link: Link,
        rows: int,
        seed: int,
        domains: np.ndarray,
        rate: float = 0.1,
        pace: float = _ANTECEDENT_PACE,
        spread: float = 1.0,
    ) -> None:
        """The consequents start at random, from 0 to `spread`."""
        super().__init__(link, rows, domains.shape[-1], seed)
        self._domains = domains
        self._rate = rate
        self._pace = pace
        self._spread = spread

    def start(self, particles: int) -> None:
        """Give the workers the first rules of Table III."""
        count = self.link.count
        a = grid(self._domains)[:, :, None].repeat(particles, 2)
        b = np.broadcast_to(np.ptp(self._domains, axis=0)[:, None] / (2 * (SETS - 1)), a.shape)
        c = self._spread * self.choices.random(a[:, 0].shape)
        # A width's step depends on the sizes of its shares, so they start nearly equal.
        unevenness = self.choices.uniform(0.9, 1.1, (count, *b.shape))
        b_shares = unevenness * (b / unevenness.prod(0)) ** (1 / count)
        self.size = a.size
        self.link.tell("initialise", in_sum(a, count, self.noise), b_shares, in_sum(c, count, self.noise))

    def _forward(self, first: int, end: int) -> _Forward:
        link = self.link
        dist = link.ask("2", first, end)[0].sum(0)
        # Step 3
        p, q = (each.prod(0) for each in link.ask("4", in_product(dist, link.count, self.noise)))
        # Step 5, with Eq. 3's half and its sum over the inputs, which the table lacks.
        squares = p * p
        mu = np.exp(-0.5 * squares.sum(2))
        total = mu.sum(1, keepdims=True)
        # Steps 6 and 7
        y = link.ask("6", mu[None])[0].sum(0) / total
        s, delta = (each.sum(0) for each in link.ask("8", in_sum(y, link.count, self.noise)))
        return _Forward(squares, q, mu / total, s, delta)

    def learn(self, record: int, progress: float, active: np.ndarray | float) -> None:
        squares, q, strengths, s, delta = self._forward(record, record + 1)
        # Step 9. As printed every worker adds all of alpha and gamma, which makes those steps Q times too long.
        gamma = self._rate * active * delta * strengths
        pull = (self._pace * gamma * s)[:, :, None]
        self.link.tell("10", pull / self.link.count * q, pull * squares, gamma / self.link.count)

    def sums(self, first: int, end: int) -> dict[str, np.ndarray]:
        forward = self._forward(first, end)
        error = np.square(forward.delta).sum((0, 1))
        return {"E": error, "error": error, "shares": forward.strengths.sum(0)}
