"""Table V of the HPSO paper. Inputs and weights are in product shares, and targets in sum shares.

The first input is the constant 1. This is gradient descent on the shares and not on the weights, so it takes another
path than the conventional method, and needs a lower rate.
"""

import numpy as np

from ...sharing.ops import sigmoid
from .parties import Link, Reply, SdcdServer, SdcdWorker
from .shares import Shares, factors, in_product, in_sum


class BackPropagationWorker(SdcdWorker):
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
        """The rate is already in both."""
        self.parameters["w"] += p1 / self.parameters["w"]
        self.parameters["v"] += p2 / self.parameters["v"]


class BackPropagation(SdcdServer):
    def __init__(
        self, link: Link, rows: int, data_sets: int, seed: int, shape: tuple[int, int, int], rate: float
    ) -> None:
        """`shape` has the numbers of inputs, hidden units and outputs."""
        super().__init__(link, rows, data_sets, seed)
        self._shape, self._rate = shape, rate

    def start(self, particles: int) -> None:
        (inputs, hidden, outputs), count = self._shape, self.link.count
        shapes = [(count, *layer, particles, self.data_sets) for layer in ((hidden, inputs + 1), (outputs, hidden + 1))]
        w, v = (factors(shape, self.choices) if count > 1 else self.choices.uniform(-1, 1, shape) for shape in shapes)
        self.size = w[0].size + v[0].size
        self.link.tell("initialise", w, v)

    def _forward(self, first: int, end: int) -> tuple[np.ndarray, ...]:
        link = self.link
        wx = link.ask("3", first, end)[0].prod(0)
        # Step 4, Eq. 14
        y = np.ones((len(wx), wx.shape[1] + 1, *wx.shape[3:]))
        y[:, 1:] = sigmoid(wx.sum(2))
        vy = link.ask("5", in_product(y, link.count, self.noise))[0].prod(0)
        # Step 6, Eq. 15
        h = sigmoid(vy.sum(2))
        e = link.ask("7", in_sum(h, link.count, self.noise))[0].sum(0)
        return wx, y[:, 1:], vy, h, e

    def learn(self, record: int, progress: float, active: np.ndarray | float) -> None:
        wx, y, vy, h, e = self._forward(record, record + 1)
        # Step 8. As printed it lacks the factor h, and has a share of h in 1 - h.
        p2 = (self._rate * active * e * h * (1 - h))[:, :, None] * vy
        p1 = (p2[:, :, 1:].sum(1) * (1 - y))[:, :, None] * wx
        self.link.tell("9", p1, p2)

    def sums(self, first: int, end: int) -> dict[str, np.ndarray]:
        """Step 10, Eq. 16."""
        *_, h, e = self._forward(first, end)
        error = np.square(e).sum((0, 1))
        return {"E": error / 2, "error": error, "correct": (h.argmax(1) == (h + e).argmax(1)).sum(0)}
