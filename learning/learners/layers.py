"""Back propagation through layers of sigmoid units, which the network and the linear models share.

Classes get sigmoid outputs and cross-entropy, and a number gets a linear output and squared error.
Either way the output's delta is its error. The loss that is reported is the squared error.
"""

import itertools
from typing import Generic

from ...sharing import ops
from ...sharing.ops import Array, squared_length
from ...sharing.ring import Shape
from .base import OptionsT, RowScores
from .descent import Descent, DescentStateT, Gradient


class Layers(Descent[OptionsT, DescentStateT], Generic[OptionsT, DescentStateT]):
    """Fully connected layers from the features to the outputs."""

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        return ()

    @property
    def layers(self) -> list[tuple[int, int]]:
        """Each layer's numbers of inputs and of units."""
        return list(itertools.pairwise([self.features, *self.hidden_sizes, self.outputs]))

    @property
    def layout(self) -> dict[str, Shape]:
        layout: dict[str, Shape] = {}
        for layer, (inputs, units) in enumerate(self.layers):
            layout[f"weights_{layer}"] = (inputs, units)
            layout[f"bias_{layer}"] = (1, units)
        return layout

    @property
    def work_per_row(self) -> int:
        return sum(self.hidden_sizes) + self.outputs + self.features // 16

    def _forward(self, arrays: dict[str, Array], x: Array) -> tuple[list[Array], Array]:
        """Return each layer's input, and the last layer's weighted sums."""
        inputs = [x]
        sums = x @ arrays["weights_0"] + arrays["bias_0"]
        for layer in range(1, len(self.layers)):
            inputs.append(ops.sigmoid(sums))
            sums = inputs[-1] @ arrays[f"weights_{layer}"] + arrays[f"bias_{layer}"]
        return inputs, sums

    def _errors(self, sums: Array, y: Array) -> Array:
        outputs = ops.sigmoid(sums) if self.task == "classification" else sums
        return outputs - y

    def gradient(self, parameters: Array, x: Array, y: Array) -> Gradient:
        """Return the gradient on some rows."""
        return self.back_propagate(parameters, x, y)

    def back_propagate(self, parameters: Array, x: Array, y: Array, row_weights: Array | None = None) -> Gradient:
        """Return the gradient on some rows, which may be weighted. The loss that is reported never is."""
        arrays = self.unpack_arrays(parameters)
        inputs, sums = self._forward(arrays, x)
        errors = self._errors(sums, y)
        delta = errors if row_weights is None else errors * row_weights
        gradients = {}
        for layer in reversed(range(len(self.layers))):
            gradients[f"weights_{layer}"] = inputs[layer].mT @ delta
            gradients[f"bias_{layer}"] = delta.sum(-2, keepdims=True)
            if layer:
                delta = (delta @ arrays[f"weights_{layer}"].mT) * (inputs[layer] * (1 - inputs[layer]))
        return Gradient(self.pack_arrays(gradients), squared_length(errors).sum((-2, -1)))

    def batch_gradient(self, parameters: Array, rows: Array, state: DescentStateT) -> tuple[Gradient, DescentStateT]:
        return self.gradient(parameters, *self.split_columns(rows)), state

    def predict(self, parameters: Array, x: Array) -> Array:
        _, sums = self._forward(self.unpack_arrays(parameters), x)
        return sums

    def score_rows(self, parameters: Array, x: Array, y: Array) -> RowScores:
        sums = self.predict(parameters, x)
        return self.score_against_targets(sums, self._errors(sums, y), y)
