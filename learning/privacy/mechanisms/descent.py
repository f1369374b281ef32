"""Noisy gradient descent on all rows, for a network of one hidden layer or of none.

Each step sums the rows' clipped gradients, and adds noise. No row's gradient is ever formed: its squared length is the
sum over the layers of the input's squared length times the delta's, so scaling the deltas clips it.

Noise falls alike on every parameter, so the network is trained in a form where all matter about alike. Each layer's
input is centred and has a length of about 1, hidden units are tanh, and two classes share one output. `as_model` turns
that into the learner's own parameters, which predict the same.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....sharing import ops
from ....sharing.engine import Stored
from ....sharing.ops import Array, ArrayT, PublicArray, squared_length
from ...learners.layers import Layers
from ..gate import Gate
from .clipping import EDGES, LIFT, MAX_NORM, checked_vectors, lifted_factors
from .counting import NoisyCohort, as_of_all_rows
from .rows import LAST_PLACE, MAX_LENGTH, PrivateRows, Row, RowLayout, Sums

BIAS_INPUT = 0.5
"""The constant input that a layer's bias is the weight of."""
MAX_ERROR = 4.0
"""A number's error is clipped here, in standard deviations."""
STEPS_PER_REPORT = 10

_FIRST_WEIGHTS = 1.0


class Pass(NamedTuple):
    """What the forward pass leaves for the backward one."""

    hidden: Array | None
    """The hidden units' values, before their scaling."""
    sums: Array
    """The outputs' weighted sums."""


class _Part(NamedTuple):
    """One layer's part of the rows' gradients, which is its delta times its scaled inputs."""

    inputs: Array
    scale: float
    squared_input: Array
    """The squared length of the scaled inputs."""
    delta: Array
    squared_delta: Array

    def squared_gradient(self) -> Array:
        """Return each row's squared length. The last places make up for rounding, so that none is too small."""
        return (self.squared_input + (BIAS_INPUT**2 + LAST_PLACE)) * (self.squared_delta + LAST_PLACE)


@dataclass(frozen=True)
class NoisyDescent:
    """The training form of a learner, and its steps. A layer is [units, inputs + 1], with the bias last."""

    learner: Layers
    layout: RowLayout
    clip: float

    @cached_property
    def outputs(self) -> int:
        return 1 if self.learner.outputs == 2 else self.learner.outputs

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        sizes = [self.learner.features, *self.learner.hidden_sizes, self.outputs]
        return [(units, inputs + 1) for inputs, units in itertools.pairwise(sizes)]

    @cached_property
    def scales(self) -> list[float]:
        """What each layer's input is multiplied by."""
        return [self.layout.scale, *(1 / math.sqrt(units) for units in self.learner.hidden_sizes)]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def work_per_row(self) -> int:
        return self.learner.work_per_row + len(EDGES)

    def layers(self, parameters: ArrayT) -> list[ArrayT]:
        """Cut flat parameters into the layers."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        return [
            parameters[end - math.prod(shape) : end].reshape(*shape)
            for end, shape in zip(ends, self.shapes, strict=True)
        ]

    def first_parameters(self) -> np.ndarray:
        """Return the public starting point."""
        if not self.learner.hidden_sizes:
            return np.zeros(self.size)
        random = np.random.RandomState(self.learner.seed)
        # A vector of many inputs must start well inside its range.
        spreads = [_FIRST_WEIGHTS * min(1.0, 16 / math.sqrt(inputs)) for _, inputs in self.shapes]
        layers = [random.normal(0, spread, shape) for spread, shape in zip(spreads, self.shapes, strict=True)]
        return np.concatenate([layer.ravel() for layer in layers])

    # Sums over rows.

    def checked_layers(self, parameters: Array) -> list[Array]:
        return [checked_vectors(layer) for layer in self.layers(parameters)]

    def forward(self, layers: list[Array], x: Array) -> Pass:
        """Run the layers on scaled features."""
        sums = _weighted_sums(x, layers[0][:, :-1], layers[0][:, -1], MAX_LENGTH)
        if len(layers) == 1:
            return Pass(None, sums)
        hidden = ops.known_within(2 * ops.sigmoid(2 * sums) - 1, 1.01)
        return Pass(hidden, _weighted_sums(hidden, self._output_weights(layers[1]), layers[1][:, -1], 1.01))

    def row_outputs(self, rows: Array, parameters: Array) -> tuple[Row, Array]:
        """Return the parts of a block of prepared rows, and their outputs' weighted sums."""
        layers = self.checked_layers(parameters)
        row = self.layout.split(rows)
        return row, self.forward(layers, row.x).sums

    def _output_weights(self, layer: Array) -> Array:
        """Return the weights times the hidden units' scale, which costs less there than on every row."""
        return layer[:, :-1] * np.array(self.scales[1])

    def errors(self, sums: Array, y: Array) -> Array:
        """Return the outputs' deltas."""
        if self.learner.task == "regression":
            return ops.known_within(ops.clip(sums - y, MAX_ERROR), 1.001 * MAX_ERROR)
        return ops.sigmoid(sums) - y[:, -self.outputs :]

    def clipped_gradient(self, rows: Array, parameters: Array) -> Array:
        """Return the sum of a block's gradients, each no longer than `clip` times the row's weight."""
        layers = self.checked_layers(parameters)
        row = self.layout.split(rows)
        hidden, sums = self.forward(layers, row.x)
        errors = ops.rounded(self.errors(sums, row.y))
        if hidden is None:
            parts = [_Part(row.x, 1.0, row.squared_length, errors, squared_length(errors))]
        else:
            squares = hidden * hidden
            hidden_length = squares.sum(-1, keepdims=True) * np.array(self.scales[1] ** 2)
            parts = [
                _Part(row.x, 1.0, row.squared_length, *self._hidden_delta(errors, layers[1], 1 - squares)),
                _Part(hidden, self.scales[1], hidden_length, errors, squared_length(errors)),
            ]
        first, *others = (part.squared_gradient() for part in parts)
        factors = lifted_factors(sum(others, first), self.clip, row)
        gradients = []
        for part in parts:
            clipped = ops.known_within(part.delta * factors, 1.01 * LIFT * self.clip / BIAS_INPUT)
            weights = (clipped.mT @ part.inputs) * np.array(part.scale / LIFT)
            bias = clipped.sum(0)[:, None] * np.array(BIAS_INPUT / LIFT)
            gradients.append(ops.concatenate([weights, bias]).reshape(-1))
        return ops.concatenate(gradients)

    def _hidden_delta(self, errors: Array, layer: Array, slopes: Array) -> tuple[Array, Array]:
        """Return the hidden units' deltas, and their squared length unless that is beyond every edge."""
        longest = 1.02 * self.scales[1] * MAX_NORM * (MAX_ERROR if self.learner.task == "regression" else self.outputs)
        delta = (errors @ self._output_weights(layer)) * ops.known_within(slopes, 1.01)
        delta = ops.known_within(ops.rounded(delta), longest)
        length = ops.known_within(squared_length(delta), longest**2)
        beyond_edges = (1.01 * EDGES[-1] * self.clip / BIAS_INPUT) ** 2
        if longest**2 > beyond_edges:  # or its product with the input's length might not fit the ring
            length = ops.known_within(ops.minimum(length, length * 0 + beyond_edges), 1.01 * beyond_edges)
        return delta, length

    def gradient_sums(self, rows: PrivateRows, parameters: Stored) -> Sums:
        return rows.add_up(
            self.clipped_gradient, parameters, size=self.size, reach=self.clip, work_per_row=self.work_per_row
        )

    # What follows from the noisy sums.

    def step(self, state: dict[str, Array], noisy: Array, rate: PublicArray, weight: PublicArray) -> dict[str, Array]:
        """Return the next state. `rate` is that for each person, and `weight` this step's in the running mean."""
        learner = self.learner
        velocity = learner.momentum * state["velocity"] - noisy * rate
        if learner.decay:
            velocity = velocity - state["parameters"] * (self._decay_factors() * learner.learning_rate)
        parameters = state["parameters"] + velocity
        mean = state["mean"] + (parameters - state["mean"]) * weight
        return {"parameters": parameters, "velocity": velocity, "mean": mean}

    def _decay_factors(self) -> np.ndarray:
        """Return the penalty on each parameter, so that it falls on the learner's own weights."""
        factors = [
            np.tile(np.r_[np.full(inputs - 1, self.learner.decay * scale**2), 0], units)
            for (units, inputs), scale in zip(self.shapes, self.scales, strict=True)
        ]
        return np.concatenate(factors)

    def train(
        self, rows: PrivateRows, gate: Gate, people: int, part: Fraction, cohort: NoisyCohort | None = None
    ) -> Stored:
        """Return the mean of the last quarter of the steps. They spend `part` of the job's rho."""
        engine = rows.engine
        steps = self.learner.steps
        first = engine.constant(self.first_parameters())
        state = {"parameters": first, "velocity": engine.constant(np.zeros(self.size)), "mean": first}
        pace = cohort.size.settings(lambda count: {"pace": cohort.pace(count)}) if cohort else {}
        for number in range(steps):
            noisy = gate.noisy(*self.gradient_sums(rows, state["parameters"]), part / steps)
            if cohort:
                noisy = as_of_all_rows(noisy, cohort.size, pace["pace"])
            weight = 1 / (1 + max(0, number - 3 * steps // 4))
            state = engine.run(self.step, state, noisy, self.learner.learning_rate / people, weight)
            if (number + 1) % STEPS_PER_REPORT == 0:
                gate.progress(number + 1, {})
        return state["mean"]

    def as_model(self, parameters: Array) -> dict[str, Array]:
        """Return the learner's own flat "parameters"."""
        layers = self.layers(parameters)
        arrays = {}
        for number, (layer, scale) in enumerate(zip(layers, self.scales, strict=True)):
            weights = layer[:, :-1].mT * np.array(scale)
            bias = layer[:, -1:].mT * BIAS_INPUT
            if number:  # its input was 2 sigmoid - 1
                bias = bias - weights.sum(0, keepdims=True)
                weights = weights * 2
            if number < len(layers) - 1:  # tanh(z) is 2 sigmoid(2 z) - 1
                weights = weights * 2
                bias = bias * 2
            elif self.learner.outputs == 2:
                weights = ops.concatenate([-weights, weights])
                bias = ops.concatenate([-bias, bias])
            arrays |= {f"weights_{number}": weights, f"bias_{number}": bias}
        return {"parameters": self.learner.pack_arrays(arrays)}

    def from_model(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the parameters that `as_model` turns into these arrays."""
        layers = []
        for number, scale in enumerate(self.scales):
            weights = arrays[f"weights_{number}"]
            bias = arrays[f"bias_{number}"]
            if number < len(self.scales) - 1:
                weights = weights / 2
                bias = bias / 2
            else:
                weights = weights[:, -self.outputs :]
                bias = bias[:, -self.outputs :]
            if number:
                weights = weights / 2
                bias = bias + weights.sum(0, keepdims=True)
            layers.append(np.c_[weights.T / scale, bias.T / BIAS_INPUT].ravel())
        return np.concatenate(layers)


def _weighted_sums(inputs: Array, weights: Array, biases: Array, max_length: float) -> Array:
    """Return each unit's weighted sum, which by Cauchy and Schwarz is at most the product of two lengths."""
    sums = inputs @ weights.mT + biases * BIAS_INPUT
    return ops.known_within(sums, (max_length + BIAS_INPUT) * MAX_NORM)
