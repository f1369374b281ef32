"""The default learner, a neural network: its options, and its form with sigmoid units. `relu/` has the usual form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, Self

import numpy as np
from pydantic import Field, model_validator

from ...schemas.errors import InputError
from ...schemas.jobs import Hidden, ReleasePolicy, Task
from ...schemas.options import Help, LayerSizes
from ...schemas.wording import option, phrase
from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ..columns import TableShape
from ..training.class_weights import class_weights
from ..training.folds import Folds
from ..training.resolution import FINEST_GAP
from .base import Learner
from .descent import DescentState, Gradient
from .layers import Layers
from .options import MODEL, ClassWeightOptions, DecayOptions, Search, SearchOptions


class NetworkOptions(DecayOptions, ClassWeightOptions, SearchOptions):
    hidden: Annotated[LayerSizes | None, Help(MODEL, "N[,N...]", "The network's hidden layers. Default: 32 or 64.")] = (
        None
    )
    activation: Annotated[
        Literal["relu", "sigmoid"] | None,
        Help(MODEL, "NAME", "relu (default), or sigmoid, which swarms, private jobs and others' rows get."),
    ] = None

    @model_validator(mode="after")
    def _check_activation(self) -> Self:
        if self.search and self.activation == "relu":
            cause = phrase("{search} trains only {}.", option("activation", "sigmoid"))
            raise InputError(cause, field="activation", remedy="Leave it out.")
        return self


class NetworkState(DescentState):
    class_weights: NotRequired[Array]


@dataclass(frozen=True)
class _Damper:
    """Scales all class weights down until no row outweighs a small part of a batch, which would make steps diverge."""

    rows: int
    batch_size: int

    def damp(self, weights: Array) -> dict[str, Array]:
        heaviest_allowed = max(1.0, self.batch_size / 8)
        # The sum stands in for the largest weight, and needs no comparison.
        excess = 1 + weights.sum(-2, keepdims=True) / heaviest_allowed
        return {"weights": weights * ops.reciprocal(excess, 1, 2 + self.rows / heaviest_allowed)}


def _usual_decay(rows: int, task: Task, search: Search | None) -> float:
    return (0.5 if search and task == "classification" else 0.1) / rows


class Network(Layers[NetworkOptions, NetworkState]):
    """A multi-layer perceptron of sigmoid units, with a sigmoid output for each class."""

    name = "mlp"
    options = NetworkOptions
    trains_folds_alongside = True

    hidden: Hidden = ()
    activation: Literal["sigmoid"] = "sigmoid"
    """What version 0.1 stored lacks it."""
    from_sdcd: bool = Field(default=False, validation_alias="divided", serialization_alias="divided")
    """Whether it is the papers' network, which has a sigmoid output for a number too."""

    @classmethod
    def for_settings(cls, settings: Mapping[str, Any]) -> type[Learner]:
        from .relu import ReluNetwork  # it imports this module

        return ReluNetwork if settings.get("activation") == "relu" else Network

    @classmethod
    def own_settings(cls, options: NetworkOptions, shape: TableShape, policy: ReleasePolicy) -> dict[str, Any]:
        from .relu import ReluNetwork  # it imports this module

        activation = options.activation or ("sigmoid" if options.search or policy.rho or policy.limited else "relu")
        if activation == "relu":
            return ReluNetwork.settings_for(options, shape)
        return {
            "hidden": options.hidden or (10 if options.search else 32,),
            "momentum": options.momentum,
            "decay": _usual_decay(shape.rows, shape.task, options.search) if options.decay is None else options.decay,
        }

    def default_decay(self, rows: int) -> float:
        return _usual_decay(rows, self.task, self.search)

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

    @property
    def finest_gap(self) -> float:
        return FINEST_GAP

    def describe(self) -> str:
        return f"hidden layers {list(self.hidden)} of {self.activation} units"

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        return self.hidden

    def initial_parameters(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        last = len(self.layers) - 1
        arrays = {}
        for layer, (inputs, units) in enumerate(self.layers):
            # A sigmoid's slope is at most a quarter, so without this gain a deep stack passes nothing on.
            gain = 4 if 0 < layer < last else 1
            weights = data.normal(random, gain / math.sqrt(inputs), (copies, inputs, units))
            # Sigmoid inputs average a half, and the bias takes that out.
            bias = -weights.sum(-2, keepdims=True) * (0.5 if layer else 0.0)
            if self.search and not layer:
                bias = data.normal(random, 1 / math.sqrt(inputs), bias.shape[1:])  # sets the particles further apart
            arrays[f"weights_{layer}"] = weights
            arrays[f"bias_{layer}"] = bias
        if self.task == "classification":
            arrays[f"bias_{last}"] -= math.log(self.outputs - 1)  # each class starts equally likely
        return data.engine.constant(self.pack_arrays(arrays))

    def initial_state(self, data: Folds, parameters: Stored) -> Values:
        state = super().initial_state(data, parameters)
        if self.balanced:
            damper = _Damper(self.rows, self.batch_size)
            state["class_weights"] = data.engine.run(damper.damp, class_weights(data, self.outputs))["weights"]
        return state

    def batch_gradient(self, parameters: Array, rows: Array, state: NetworkState) -> tuple[Gradient, NetworkState]:
        x, y = self.split_columns(rows)
        if "class_weights" not in state:
            return self.gradient(parameters, x, y), state
        return self.back_propagate(parameters, x, y, self._row_weights(y, state["class_weights"])), state

    def _row_weights(self, y: Array, class_weights: Array) -> Array:
        heaviest = 2 ** math.ceil(math.log2(self.batch_size))
        return ops.within(y @ class_weights, heaviest)

    def predict(self, parameters: Array, x: Array) -> Array:
        sums = super().predict(parameters, x)
        return ops.sigmoid(sums) if self.from_sdcd and self.task == "regression" else sums
