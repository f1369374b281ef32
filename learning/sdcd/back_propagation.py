"""Back propagation under the papers' protocol: Table V of the HPSO paper.

Inputs and weights are in product shares, and targets in sum shares. Names are the paper's: w and v are the two layers'
weights, y the hidden units, h the outputs and e their errors.

The first input is the constant 1. This is gradient descent on the shares and not on the weights, so it takes another
path than the conventional method, and needs a lower rate.
"""

from typing import NamedTuple

import numpy as np

from ...sharing.ops import sigmoid
from .parties import Link, Reply, SdcdServer, SdcdWorker
from .shares import Shares, factors, in_product, in_sum


class _Forward(NamedTuple):
    """What Server 0 has after Step 7. wx and vy are the products of each weight and its input."""

    wx: np.ndarray
    y: np.ndarray
    vy: np.ndarray
    h: np.ndarray
    e: np.ndarray


class BackPropagationWorker(SdcdWorker):
    """A worker's column of Table V."""

    multiplied = ("w", "v")

    def step_initialise(self, w: Shares, v: Shares) -> None:
        self.parameters = {"w": w.copy(), "v": v.copy()}

    def step_3(self, first: int, end: int) -> Reply:
        self.rows = slice(first, end)
        return (self.parameters["w"][:, None] * self.x[:, self.rows, None],)

    def step_5(self, y: Shares) -> Reply:
        return (self.parameters["v"][:, None] * y[:, :, None],)

    def step_7(self, h: Shares) -> Reply:
        return (self.d[:, self.rows] - h,)

    def step_9(self, p1: np.ndarray, p2: np.ndarray) -> None:
        """Update the weights. The rate is already in p1 and p2."""
        self.parameters["w"] += p1 / self.parameters["w"]
        self.parameters["v"] += p2 / self.parameters["v"]


class BackPropagationServer(SdcdServer):
    """Server 0's column of Table V."""

    def __init__(
        self, link: Link, rows: int, data_sets: int, seed: int, shape: tuple[int, int, int], rate: float
    ) -> None:
        """`shape` has the numbers of inputs, hidden units and outputs."""
        super().__init__(link, rows, data_sets, seed)
        self._shape = shape
        self._rate = rate

    def start(self, particles: int) -> None:
        inputs, hidden, outputs = self._shape
        w = self._initial_weights(hidden, inputs + 1, particles)
        v = self._initial_weights(outputs, hidden + 1, particles)
        self.size = w[0].size + v[0].size
        self.link.tell("initialise", w, v)

    def _initial_weights(self, units: int, inputs: int, particles: int) -> Shares:
        shape = (self.link.count, units, inputs, particles, self.data_sets)
        return factors(shape, self.choices) if self.link.count > 1 else self.choices.uniform(-1, 1, shape)

    def _forward(self, first: int, end: int) -> _Forward:
        link = self.link
        wx = link.ask("3", first, end)[0].prod(0)
        # Step 4, Eq. 14
        y = np.ones((len(wx), wx.shape[1] + 1, *wx.shape[3:]))
        y[:, 1:] = sigmoid(wx.sum(2))
        vy = link.ask("5", in_product(y, link.count, self.noise))[0].prod(0)
        # Step 6, Eq. 15
        h = sigmoid(vy.sum(2))
        e = link.ask("7", in_sum(h, link.count, self.noise))[0].sum(0)
        return _Forward(wx, y[:, 1:], vy, h, e)

    def learn(self, record: int, progress: float, active: np.ndarray | float) -> None:
        wx, y, vy, h, e = self._forward(record, record + 1)
        # Step 8. As printed it lacks the factor h, and has a share of h in 1 - h.
        p2 = (self._rate * active * e * h * (1 - h))[:, :, None] * vy
        p1 = (p2[:, :, 1:].sum(1) * (1 - y))[:, :, None] * wx
        self.link.tell("9", p1, p2)

    def sums(self, first: int, end: int) -> dict[str, np.ndarray]:
        """Return the sums of Step 10 and Eq. 16."""
        *_, h, e = self._forward(first, end)
        error = np.square(e).sum((0, 1))
        return {"E": error / 2, "error": error, "correct": (h.argmax(1) == (h + e).argmax(1)).sum(0)}
