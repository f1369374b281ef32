"""Table II of the fuzzy paper. The widths b are in product shares, and all else in sum shares."""

import itertools

import numpy as np

from .parties import Link, Reply, SdcdServer, SdcdWorker
from .shares import Shares, in_product, in_sum

SETS = 3
"""For each input."""
_ANTECEDENT_PACE = 0.1  # Table III's Ka and Kb over its Kc


class FuzzyWorker(SdcdWorker):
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
        """The rates are already in all three."""
        self.parameters["a"] += alpha
        self.parameters["b"] += beta / self.parameters["b"]
        self.parameters["c"] += gamma


def grid(domains: np.ndarray) -> np.ndarray:
    """[rules, inputs, data sets] from `domains`, which is [2, inputs, data sets]."""
    places = np.array(list(itertools.product(np.linspace(0, 1, SETS), repeat=domains.shape[1])))
    return domains[0] + places[..., None] * (domains[1] - domains[0])


class Fuzzy(SdcdServer):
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
        self._domains, self._rate, self._pace, self._spread = domains, rate, pace, spread

    def start(self, particles: int) -> None:
        """Table III"""
        count, a = self.link.count, grid(self._domains)[:, :, None].repeat(particles, 2)
        b = np.broadcast_to(np.ptp(self._domains, axis=0)[:, None] / (2 * (SETS - 1)), a.shape)
        c = self._spread * self.choices.random(a[:, 0].shape)
        # A width's step depends on the sizes of its shares, so they start nearly equal.
        unevenness = self.choices.uniform(0.9, 1.1, (count, *b.shape))
        b_shares = unevenness * (b / unevenness.prod(0)) ** (1 / count)
        self.size = a.size
        self.link.tell("initialise", in_sum(a, count, self.noise), b_shares, in_sum(c, count, self.noise))

    def _forward(self, first: int, end: int) -> tuple[np.ndarray, ...]:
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
        return squares, q, mu / total, s, delta

    def learn(self, record: int, progress: float, active: np.ndarray | float) -> None:
        squares, q, strengths, s, delta = self._forward(record, record + 1)
        # Step 9. As printed every worker adds all of alpha and gamma, which makes those steps Q times too long.
        gamma = self._rate * active * delta * strengths
        pull = (self._pace * gamma * s)[:, :, None]
        self.link.tell("10", pull / self.link.count * q, pull * squares, gamma / self.link.count)

    def sums(self, first: int, end: int) -> dict[str, np.ndarray]:
        _, _, strengths, _, delta = self._forward(first, end)
        error = np.square(delta).sum((0, 1))
        return {"E": error, "error": error, "shares": strengths.sum(0)}
