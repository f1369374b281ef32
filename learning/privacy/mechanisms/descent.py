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
from .rows import LAST_PLACE, MAX_LENGTH, PrivateRows, RowLayout, Sums

BIAS_INPUT = 0.5
"""The constant input that a layer's bias is the weight of."""
MAX_ERROR = 4.0
"""A number's error is clipped here, in standard deviations."""
STEPS_PER_REPORT = 10

_FIRST_WEIGHTS = 1.0


class Pass(NamedTuple):
    """What the forward pass leaves for the backward one."""

    inputs: list[Array]
    squared_lengths: list[Array]
    sums: Array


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

    def forward(self, layers: list[Array], x: Array, length: Array) -> Pass:
        """Run the layers on scaled features, given their squared length."""
        inputs, lengths = [x], [length]
        sums = _weighted_sums(layers[0], x, MAX_LENGTH)
        for layer, scale in zip(layers[1:], self.scales[1:], strict=True):
            inputs.append(ops.rounded((2 * ops.sigmoid(2 * sums) - 1) * np.array(scale)))
            inputs[-1] = ops.known_within(inputs[-1], 1.01 * scale)
            lengths.append(squared_length(inputs[-1]))
            sums = _weighted_sums(layer, inputs[-1], 1.01)
        return Pass(inputs, lengths, sums)

    def errors(self, sums: Array, y: Array) -> Array:
        """Return the outputs' deltas."""
        if self.learner.task == "regression":
            return ops.known_within(ops.clip(sums - y, MAX_ERROR), 1.001 * MAX_ERROR)
        return ops.sigmoid(sums) - y[:, -self.outputs :]

    def clipped_gradient(self, rows: Array, parameters: Array) -> Array:
        """Return the sum of a block's gradients, each no longer than `clip` times the row's weight."""
        layers = self.checked_layers(parameters)
        row = self.layout.split(rows)
        inputs, lengths, sums = self.forward(layers, row.x, row.squared_length)
        deltas = [ops.rounded(self.errors(sums, row.y))]
        delta_lengths = [squared_length(deltas[0])]
        if len(layers) > 1:
            hidden_delta, hidden_length = self._hidden_delta(deltas[0], layers[1], inputs[1])
            deltas.insert(0, hidden_delta)
            delta_lengths.insert(0, hidden_length)
        # The last places make up for the rounding of the factors, so that no length is too small.
        first, *others = (
            (length + (BIAS_INPUT**2 + LAST_PLACE)) * (delta_length + LAST_PLACE)
            for length, delta_length in zip(lengths, delta_lengths, strict=True)
        )
        factors = lifted_factors(sum(others, first), self.clip, row)
        gradients = []
        for layer_input, delta in zip(inputs, deltas, strict=True):
            clipped = ops.known_within(delta * factors, 1.01 * LIFT * self.clip / BIAS_INPUT)
            bias = clipped.sum(0)[:, None] * BIAS_INPUT
            gradients.append(ops.concatenate([clipped.mT @ layer_input, bias]).reshape(-1))
        return ops.concatenate(gradients) * np.array(1 / LIFT)

    def _hidden_delta(self, errors: Array, layer: Array, hidden: Array) -> tuple[Array, Array]:
        """Return the hidden units' deltas, and their squared length unless that is beyond every edge."""
        scale = self.scales[1]
        slopes = ops.known_within(scale - hidden * hidden * np.array(1 / scale), 1.01 * scale)
        longest = 1.02 * scale * MAX_NORM * (MAX_ERROR if self.learner.task == "regression" else self.outputs)
        delta = ops.known_within(ops.rounded((errors @ layer[:, :-1]) * slopes), longest)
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

    def train(self, rows: PrivateRows, gate: Gate, people: int, part: Fraction) -> Stored:
        """Return the mean of the last quarter of the steps. They spend `part` of the job's rho."""
        engine = rows.engine
        steps = self.learner.steps
        first = engine.constant(self.first_parameters())
        state = {"parameters": first, "velocity": engine.constant(np.zeros(self.size)), "mean": first}
        for number in range(steps):
            noisy = gate.noisy(*self.gradient_sums(rows, state["parameters"]), part / steps)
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


def _weighted_sums(layer: Array, inputs: Array, max_length: float) -> Array:
    """Return each unit's weighted sum, which by Cauchy and Schwarz is at most the product of two lengths."""
    sums = inputs @ layer[:, :-1].mT + layer[:, -1] * BIAS_INPUT
    return ops.known_within(sums, (max_length + BIAS_INPUT) * MAX_NORM)
