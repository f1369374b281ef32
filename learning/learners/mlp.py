"""The default learner: a neural network with hidden layers of sigmoid units."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ...schemas.jobs import Hidden, ReleasePolicy
from ...schemas.options import Help, LayerSizes
from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array
from ..columns import TableShape
from ..training.folds import Folds
from .descent import DescentState
from .layers import Layers
from .options import MODEL, DecayOptions, SearchOptions


class NetworkOptions(DecayOptions, SearchOptions):
    hidden: Annotated[LayerSizes | None, Help(MODEL, "N[,N...]", "The network's hidden layers. Default: 32.")] = None


class Network(Layers[NetworkOptions, DescentState]):
    """A multi-layer perceptron."""

    name = "mlp"
    options = NetworkOptions

    hidden: Hidden = ()
    from_sdcd: bool = Field(default=False, validation_alias="divided", serialization_alias="divided")
    """Whether it is the papers' network, which has a sigmoid output for a number too."""

    @classmethod
    def own_settings(cls, options: NetworkOptions, shape: TableShape, policy: ReleasePolicy) -> dict[str, Any]:
        penalty = 0.5 if options.search and shape.task == "classification" else 0.1
        return {
            "hidden": options.hidden or (10 if options.search else 32,),
            "momentum": options.momentum,
            "decay": penalty / shape.rows if options.decay is None else options.decay,
        }

    def default_batch_size(self) -> int:
        if self.search:
            return 32
        return 128 if self.rows <= 200_000 else 512

    def default_steps(self) -> int:
        if self.search:
            return 100 if self.task == "classification" else 300
        return max(400, super().default_steps())

    def default_learning_rate(self) -> float:
        rate = 0.5 if self.task == "classification" else 0.05
        # The loss curves more sharply the more units feed an output.
        return rate * self.small_batch_factor * min(1.0, 32 / max(self.hidden))

    @property
    def is_sdcd_variant(self) -> bool:
        return self.from_sdcd

    def describe(self) -> str:
        return f"hidden layers {list(self.hidden)}"

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        return self.hidden

    def initial_parameters(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        last = len(self.layers) - 1
        arrays = {}
        for layer, (inputs, units) in enumerate(self.layers):
            # A sigmoid's slope is at most a quarter, so without this gain a deep stack passes nothing on.
            gain = 4 if 0 < layer < last else 1
            weights = random.normal(0, gain / math.sqrt(inputs), (len(data), copies, inputs, units))
            # Sigmoid inputs average a half, and the bias takes that out.
            bias = -weights.sum(-2, keepdims=True) * (0.5 if layer else 0.0)
            if self.search and not layer:
                bias = random.normal(0, 1 / math.sqrt(inputs), bias.shape)  # sets the particles further apart
            arrays[f"weights_{layer}"] = weights
            arrays[f"bias_{layer}"] = bias
        if self.task == "classification":
            arrays[f"bias_{last}"] -= math.log(self.outputs - 1)  # each class starts equally likely
        return data.engine.constant(self.pack_arrays(arrays))

    def predict(self, parameters: Array, x: Array) -> Array:
        sums = super().predict(parameters, x)
        return ops.sigmoid(sums) if self.from_sdcd and self.task == "regression" else sums
