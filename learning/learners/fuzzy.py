"""A fuzzy inference system with Gaussian rules (Miyajima and others, Eqs. 1 to 9).

Rule r fires with strength exp(-sum over inputs of (u x - v)^2), so its centre is v / u and its width is
1 / (u sqrt 2). In that form nothing is divided by a width, and the exponent is linear in x^2, x and 1.
The answer is the mean of the rules' consequents, weighted by strength. One more rule always fires faintly
and answers with the targets' mean, which gives a row far from every other rule a defined answer.
"""

import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ...sharing.ring import Shape
from ..privacy.disclosure import means_of_clusters
from ..training.folds import Folds
from .base import State, squared_length
from .descent import Descent
from .seeding import spread_out_rows

FAINTEST = 2.0**-8
"""The strength of the rule that always fires."""
GRID_REACH, SCATTER_REACH = 1.0, 8.0
"""Training rows are scaled to lie within this."""

_ANTECEDENT_PACE = 0.1
_IDLE_SHARE = 0.25


@dataclass(frozen=True)
class _Inference:
    powers: Array
    shares: Array
    """Each rule's part in the answer."""
    offsets: Array
    """The answers less the default one."""


@dataclass(frozen=True)
class Fuzzy(Descent):
    remedy: ClassVar[str] = "Lower --learning-rate, or use fewer --rules."

    @property
    def rules(self) -> int:
        return self.training.rules[0]

    @property
    def layout(self) -> dict[str, Shape]:
        inputs, outputs = (self.training.features, self.rules), self.training.outputs
        return {"u": inputs, "v": inputs, "consequents": (self.rules, outputs), "default": (1, outputs)}

    @property
    def work_a_row(self) -> int:
        return 3 * self.rules // 2 + 12 + self.training.features // 4

    @property
    def reach(self) -> float:
        return 4 * GRID_REACH if self.training.grid else 2 * SCATTER_REACH

    def start(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        """Rules lie on a grid. Where that would explode, they lie on rows that are far apart."""
        features, models = self.training.features, (len(data.folds), copies)
        if self.training.grid:
            sets = round(self.rules ** (1 / features))
            spacing = 2 / (sets - 1 / 3)
            points = (np.arange(sets) - (sets - 1) / 2) * spacing
            grid = np.array(list(itertools.product(points, repeat=features)))
            centres, u = data.engine.constant(np.tile(grid, (*models, 1, 1))), 1 / (0.73 * spacing * math.sqrt(2))
        else:
            centres, u = spread_out_rows(data, features, self.rules, copies, random), 1.25 / math.sqrt(features)
            if self.training.guarded:  # rules move little, and would give away the rows that they started on
                centres = means_of_clusters(data, centres, random)["centres"]
        rows = next(data.batches(min(data.fewest_rows, 4096), random))
        return data.engine.run(self._first_parameters, centres, self.columns(rows)[1], u)["parameters"]

    def _first_parameters(self, centres: Array, y: Array, u: Array) -> State:
        zeros = centres[..., :1] * 0
        arrays = {
            "u": centres.mT * 0 + u,
            "v": centres.mT * u,
            "consequents": zeros + np.zeros(self.training.outputs),
            "default": zeros[..., :1, :] + y.sum(-2, keepdims=True) / y.shape[-2],
        }
        return {"parameters": self.pack(arrays)}

    def _infer(self, arrays: State, x: Array) -> _Inference:
        u, v = arrays["u"], arrays["v"]
        powers = ops.concatenate([x * x, x])
        strengths = ops.exp(powers @ ops.concatenate([-(u * u), 2 * (u * v)], -2) - (v * v).sum(-2, keepdims=True))
        faintest = 1e-30 if self.training.divided else FAINTEST  # the paper's system has no such rule
        one_over_total = ops.reciprocal(strengths.sum(-1, keepdims=True) + faintest, faintest / 2, self.rules + 1)
        shares = ops.within(strengths * one_over_total, 2)
        return _Inference(powers, shares, shares @ arrays["consequents"])

    def answer(self, parameters: Array, x: Array) -> Array:
        arrays = self.unpack(parameters)
        return self._infer(arrays, x).offsets + arrays["default"]

    def judge(self, parameters: Array, x: Array, y: Array) -> State:
        arrays = self.unpack(parameters)
        inference = self._infer(arrays, x)
        answers = inference.offsets + arrays["default"]
        return self.against_targets(answers, answers - y, y) | {"shares": inference.shares}

    def gradient(self, parameters: Array, x: Array, y: Array) -> tuple[Array, State]:
        arrays = self.unpack(parameters)
        u, v, inference = arrays["u"], arrays["v"], self._infer(arrays, x)
        shares, errors = inference.shares, inference.offsets + arrays["default"] - y
        pull = errors @ arrays["consequents"].mT - (errors * inference.offsets).sum(-1, keepdims=True)
        by_exponent = shares * pull
        by_power, by_one = inference.powers.mT @ by_exponent, by_exponent.sum(-2, keepdims=True)
        by_square, by_x = by_power[..., : self.training.features, :], by_power[..., self.training.features :, :]
        gradients = {
            "u": 2 * (v * by_x - u * by_square),
            "v": 2 * (u * by_x - v * by_one),
            "consequents": shares.mT @ errors,
            "default": arrays["default"] * 0,
        }
        return self.pack(gradients), {
            "loss": squared_length(errors).sum((-2, -1)),
            "load": shares.sum(-2) / x.shape[-2],
        }

    def fresh_state(self, data: Folds, parameters: Stored) -> Values:
        load = data.engine.constant(np.ones((*parameters.shape[:2], self.rules)))
        return super().fresh_state(data, parameters) | {"load": load}

    def preconditioned(self, gradient: Array, state: State) -> Array:
        """Each rule moves by its mean error, over the share of the last batch that it answered for.

        One rate then suits both rows that spread over all rules and rows that crowd under a few.
        """
        idle = _IDLE_SHARE / self.rules + 1 / self.training.batch_size
        pace, arrays = ops.reciprocal(state["load"] + idle, idle / 2, 2 + idle), self.unpack(gradient)
        for name in ("u", "v"):
            arrays[name] = arrays[name] * pace[..., None, :] * _ANTECEDENT_PACE
        return self.pack(arrays | {"consequents": arrays["consequents"] * pace[..., None]})

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """The scores estimate probabilities already, but can stray outside 0 to 1."""
        clipped = np.maximum(scores, 1e-6)
        return clipped / clipped.sum(-1, keepdims=True)
