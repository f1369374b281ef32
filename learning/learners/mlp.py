"""Back propagation through layers of sigmoid units.

Classes get sigmoid outputs and cross-entropy, and a number gets a linear output and squared error.
Either way the output's delta is its error. The loss that is reported is the squared error.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array
from ...sharing.ring import Shape
from ..training.folds import Folds
from .base import State, squared_length
from .descent import Descent


@dataclass(frozen=True)
class Network(Descent):
    @property
    def layers(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise([self.training.features, *self.training.hidden, self.training.outputs]))

    @property
    def layout(self) -> dict[str, Shape]:
        layout: dict[str, Shape] = {}
        for layer, (inputs, units) in enumerate(self.layers):
            layout |= {f"weights_{layer}": (inputs, units), f"bias_{layer}": (1, units)}
        return layout

    @property
    def work_a_row(self) -> int:
        return sum(self.training.hidden) + self.training.outputs + self.training.features // 16

    def start(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        models, last = (len(data.folds), copies), len(self.layers) - 1
        arrays = {}
        for layer, (inputs, units) in enumerate(self.layers):
            # A sigmoid's slope is at most a quarter, so without this gain a deep stack passes nothing on.
            gain = 4 if 0 < layer < last else 1
            weights = random.normal(0, gain / math.sqrt(inputs), (*models, inputs, units))
            # Sigmoid inputs average a half, and the bias takes that out.
            bias = -weights.sum(-2, keepdims=True) * (0.5 if layer else 0.0)
            if self.training.search and not layer:
                bias = random.normal(0, 1 / math.sqrt(inputs), bias.shape)  # sets the particles further apart
            arrays |= {f"weights_{layer}": weights, f"bias_{layer}": bias}
        if self.training.task == "classification":
            arrays[f"bias_{last}"] -= math.log(self.training.outputs - 1)
        return data.engine.constant(self.pack(arrays))

    def _forward(self, arrays: dict[str, Array], x: Array) -> tuple[list[Array], Array]:
        """Each layer's input, and the last layer's weighted sums."""
        inputs, sums = [x], x @ arrays["weights_0"] + arrays["bias_0"]
        for layer in range(1, len(self.layers)):
            inputs.append(ops.sigmoid(sums))
            sums = inputs[-1] @ arrays[f"weights_{layer}"] + arrays[f"bias_{layer}"]
        return inputs, sums

    def _errors(self, sums: Array, y: Array) -> Array:
        return (ops.sigmoid(sums) if self.training.task == "classification" else sums) - y

    def gradient(self, parameters: Array, x: Array, y: Array) -> tuple[Array, State]:
        arrays = self.unpack(parameters)
        inputs, sums = self._forward(arrays, x)
        delta = errors = self._errors(sums, y)
        gradients = {}
        for layer in reversed(range(len(self.layers))):
            gradients[f"weights_{layer}"] = inputs[layer].mT @ delta
            gradients[f"bias_{layer}"] = delta.sum(-2, keepdims=True)
            if layer:
                delta = (delta @ arrays[f"weights_{layer}"].mT) * (inputs[layer] * (1 - inputs[layer]))
        return self.pack(gradients), {"loss": squared_length(errors).sum((-2, -1))}

    def answer(self, parameters: Array, x: Array) -> Array:
        sums = self._forward(self.unpack(parameters), x)[1]
        # The papers' network has a sigmoid output for a number too.
        return ops.sigmoid(sums) if self.training.divided and self.training.task == "regression" else sums

    def judge(self, parameters: Array, x: Array, y: Array) -> State:
        sums = self.answer(parameters, x)
        return self.against_targets(sums, self._errors(sums, y), y)
