"""The default network: a linear model, plus hidden layers of ReLU units for whatever a line cannot fit.

The inputs reach the outputs both directly and through the hidden layers. Rounds are the cost on shares, so it takes
few, large steps. `normalised.py` has the optimiser, and `shrinkage.py` the penalty that keeps it from fitting noise.
"""

import math
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import numpy as np
from pydantic import Field

from ....schemas.errors import InputError
from ....schemas.wording import phrase
from ....sharing import logistic, ops
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array, squared_length
from ....sharing.ring import Shape
from ...columns import TableShape
from ...privacy.disclosure import disclosure_error
from ...training.cohorts.size import Settings
from ...training.folds import Folds
from ..base import Schedule
from ..descent import Gradient
from ..linear.algebra import power_of_two_above
from ..mlp import Network, NetworkOptions, NetworkState
from .normalised import NormalisedMomentum
from .outliers import far_row_weights, tempered, with_reach, within_reach
from .rough_softmax import softmax_errors
from .shrinkage import BIAS_PART, shrinkage_for

_USUAL_STEPS = 128
_NARROW_UNITS = 32
_QUIET_BATCH_ROWS = 256
_NARROW_FEATURES = 64

_OUTPUT_GAIN = 0.7
_BIAS_DEVIATION = 0.15

_USUAL_SUM_LIMIT = 4096.0
_SUM_RESOLUTION = 2.0**21
"""The limit on a unit's sum, over how far from its kink it may be misjudged. A comparison's cost grows with this."""
_MAX_UNIT_LENGTH = 12  # of a unit's weights along a far row, where training leaves up to about 5
_MAX_LAYER_SUM = 2.0**18
"""The limit on a unit's sum times a layer's units, up to which their products with any weights fit the ring."""

_MAX_ERROR = 16.0
"""A number's error counts as at most this many standard deviations, which keeps an outlier's gradient in range."""

_MAX_LOG_ODDS = 1024.0
"""In the metrics, log-odds count as at most this, which keeps a far row's in the range of the sigmoid."""

_VARIANCE_MEMORY = 0.5
"""What is left of the recent mean squared error after a step."""


class ReluState(NetworkState):
    squares: Array
    variance: Array
    """The recent mean squared error of an output."""
    penalties: NotRequired[Array]
    """Under a filter, each array's decay for errors of size 1, times the batch size."""


class _Forward(NamedTuple):
    """What a forward pass leaves for the backward one."""

    inputs: list[Array]
    """Each layer's input. Those of hidden units are coarse."""
    slopes: list[Array]
    """For each hidden layer, 1 where a unit is active and 0 elsewhere."""
    sums: Array


class _Usual(NamedTuple):
    """The defaults that depend on the kind of target."""

    units: int
    rate: float
    momentum: float


def _usual_for(outputs: int) -> _Usual:
    if outputs > 2:  # the units have several boundaries to find, and need bolder steps for that
        return _Usual(units=64, rate=2.4, momentum=0.8)
    return _Usual(units=32, rate=1.4, momentum=0.9)


class ReluNetwork(Network):
    """A network of ReLU units beside a linear model. Two classes have one sigmoid output, and more a softmax."""

    activation: Literal["relu"] = "relu"  # pyright: ignore[reportIncompatibleVariableOverride]
    shrinkage: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Times the root mean square of the errors, the penalty on the hidden units."""

    # Planning.

    @classmethod
    def settings_for(cls, options: NetworkOptions, shape: TableShape) -> dict[str, Any]:
        """Return the values of its own fields. A user's decay replaces the penalty that follows the errors."""
        usual = _usual_for(shape.outputs)
        hidden = options.hidden or (usual.units,)
        columns = shape.columns or shape.features
        shrinkage = shrinkage_for(shape.outputs).of_hidden_units(shape.rows, columns, len(hidden))
        return {
            "activation": "relu",
            "hidden": hidden,
            "momentum": options.momentum if "momentum" in options.model_fields_set else usual.momentum,
            "decay": options.decay or 0.0,
            "shrinkage": shrinkage if options.decay is None else 0.0,
        }

    def default_batch_size(self) -> int:
        if self.rows > 50_000:
            return 1024 if self.rows <= 200_000 else 2048
        return 512 if sum(self.hidden) <= _NARROW_UNITS else 256

    def default_steps(self) -> int:
        return max(_USUAL_STEPS, self.steps_per_epoch, min(6 * self.steps_per_epoch, 400))

    def default_learning_rate(self) -> float:
        # Small batches are noisy. Many columns that agree, and each further layer, magnify what a step does.
        quietness = min(1.0, self.batch_size / min(self.rows, _QUIET_BATCH_ROWS))
        narrowness = min(1.0, _NARROW_FEATURES / self.features)
        depth = len(self.hidden)
        return _usual_for(self.outputs).rate * math.sqrt(quietness * narrowness / depth) / depth

    # Sizes and limits.

    @property
    def _output_units(self) -> int:
        return 1 if self.outputs == 2 else self.outputs

    @property
    def layers(self) -> list[tuple[int, int]]:
        *hidden_layers, (inputs, _) = super().layers
        return [*hidden_layers, (inputs, self._output_units)]

    @property
    def layout(self) -> dict[str, Shape]:
        layout = super().layout | {"weights_direct": (self.features, self._output_units)}
        return layout | {"reach": (1, 1)} if self.task == "regression" else layout

    def check(self) -> None:
        super().check()
        fits_task = self.outputs == 1 if self.task == "regression" else self.outputs >= 2
        if self.from_sdcd or self.search or not self.hidden or not fits_task:
            raise InputError("The job's settings do not fit its learner.")

    def check_disclosure(self) -> None:
        # A unit that fits one unusual row ends with that row's features as its weights.
        raise disclosure_error(phrase("{activation} must be sigmoid"), "activation")

    # The model.

    @property
    def _sum_limit(self) -> float:
        """The limit on a hidden unit's sum. One row may hold the variance of every column."""
        longest_row = math.sqrt(self.rows * self.features)
        return max(_USUAL_SUM_LIMIT, power_of_two_above(_MAX_UNIT_LENGTH * longest_row))

    @property
    def _coarseness(self) -> int:
        """What the units' values are divided by, so that the next layer's sums fit the ring."""
        return max(1, int(power_of_two_above(self._sum_limit * max(self.hidden) / _MAX_LAYER_SUM)))

    def _coarse(self, values: Array) -> Array:
        return values if self._coarseness == 1 else values * np.array(1 / self._coarseness)

    def _restored(self, coarse: Array) -> Array:
        return coarse if self._coarseness == 1 else coarse * self._coarseness

    def _pass_forward(self, arrays: dict[str, Array], x: Array, is_training: bool) -> _Forward:
        inputs = [x]
        slopes = []
        sums = x @ arrays["weights_0"] + arrays["bias_0"]
        for layer in range(1, len(self.layers)):
            # Training can afford a rough comparison, and a prediction must not fail on a far row.
            if is_training:
                tolerance = self._sum_limit / _SUM_RESOLUTION
                is_off = ops.negative(ops.within(sums, self._sum_limit), tolerance)
            else:
                is_off = ops.negative(sums)
            slopes.append(1 - is_off)
            inputs.append(slopes[-1] * self._coarse(sums))
            rest = arrays[f"bias_{layer}"]
            if layer == len(self.hidden):
                rest = rest + x @ arrays["weights_direct"]
            sums = self._restored(inputs[-1] @ arrays[f"weights_{layer}"] + self._coarse(rest))
        return _Forward(inputs, slopes, sums)

    def _pass_backward(self, arrays: dict[str, Array], forward: _Forward, delta: Array) -> Array:
        gradients = {"weights_direct": forward.inputs[0].mT @ delta}
        for layer in reversed(range(len(self.layers))):
            of_weights = forward.inputs[layer].mT @ delta
            gradients[f"weights_{layer}"] = self._restored(of_weights) if layer else of_weights
            gradients[f"bias_{layer}"] = ops.rounded(delta).sum(-2, keepdims=True)
            if layer:
                delta = (delta @ arrays[f"weights_{layer}"].mT) * forward.slopes[layer - 1]
        if "reach" in arrays:  # it is measured, and not trained
            gradients["reach"] = 0 * gradients[f"bias_{len(self.hidden)}"]
        return self.pack_arrays(gradients)

    def _training_errors(self, sums: Array, x: Array, y: Array) -> Array:
        """Return the loss's slope in each output unit's sum."""
        if self.task == "regression":
            return ops.known_within(ops.clip(sums - y, _MAX_ERROR), _MAX_ERROR + 1)
        sums = tempered(sums, x)
        if self.outputs == 2:
            return ops.within(ops.sigmoid(sums) - y[..., 1:], 2)
        return ops.within(softmax_errors(sums, y), 2)

    def _summed_loss(self, errors: Array) -> Array:
        """Return a batch's squared errors. Those of two classes count for both."""
        return squared_length(errors).sum((-2, -1)) * (self.outputs // self._output_units)

    def _differentiate(self, parameters: Array, x: Array, y: Array, weights: Array | None) -> tuple[Gradient, Array]:
        """Return the gradient on some rows, and the sum of their weighted errors' squares."""
        arrays = self.unpack_arrays(parameters)
        forward = self._pass_forward(arrays, x, is_training=True)
        errors = self._training_errors(forward.sums, x, y)
        delta = errors if weights is None else errors * weights
        loss = self._summed_loss(errors)
        weighted_loss = loss if weights is None else self._summed_loss(delta)
        return Gradient(self._pass_backward(arrays, forward, delta), loss), weighted_loss

    def back_propagate(self, parameters: Array, x: Array, y: Array, row_weights: Array | None = None) -> Gradient:
        gradient, _ = self._differentiate(parameters, x, y, row_weights)
        return gradient

    def predict(self, parameters: Array, x: Array) -> Array:
        arrays = self.unpack_arrays(parameters)
        sums = self._pass_forward(arrays, x, is_training=False).sums
        if "reach" in arrays:
            return within_reach(sums, arrays["reach"])
        return ops.concatenate([-sums, sums]) if self.outputs == 2 else sums

    def _errors(self, sums: Array, y: Array) -> Array:
        if self.outputs == 2:
            errors = ops.sigmoid(self.log_odds(sums)) - y[..., 1:]
            return ops.concatenate([-errors, errors])
        return logistic.softmax(sums) - y if self.outputs > 2 else sums - y

    def log_odds(self, scores: Array) -> Array:
        return ops.known_within(ops.clip(scores[..., 1:], _MAX_LOG_ODDS), _MAX_LOG_ODDS + 1)

    def log_weights(self, scores: Array) -> Array:
        return scores if self.outputs > 2 else super().log_weights(scores)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return logistic.softmax(scores) if self.outputs > 2 else super().probabilities(scores)

    # Training.

    @property
    def _optimiser(self) -> NormalisedMomentum:
        """Its groups are each hidden layer, the weights out of the last one, and the linear model."""
        *hidden_layers, (last_width, units) = self.layers
        sizes = [(inputs + 1) * width for inputs, width in hidden_layers]
        sizes.append(last_width * units)
        return NormalisedMomentum((*sizes, self.size - sum(sizes)), self.momentum)

    @property
    def _gradient_gain(self) -> float:
        """What the mean gradient is multiplied by, so that its squared length fits a stored number."""
        return 16 * math.sqrt(min(1.0, _NARROW_FEATURES / self.features))

    def initial_parameters(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        arrays = {name: np.zeros((len(data), copies, *shape)) for name, shape in self.layout.items()}
        last = len(self.layers) - 1
        for layer, (inputs, units) in enumerate(self.layers):
            gain = {0: 1.0, last: _OUTPUT_GAIN}.get(layer, math.sqrt(2))  # ReLU units pass on half the variance
            arrays[f"weights_{layer}"] = data.normal(random, gain / math.sqrt(inputs), (copies, inputs, units))
        arrays["bias_0"] = data.normal(random, _BIAS_DEVIATION, (copies, *self.layout["bias_0"]))
        parameters = data.engine.constant(self.pack_arrays(arrays))
        return with_reach(data, parameters[..., :-1]) if "reach" in arrays else parameters

    def initial_state(self, data: Folds, parameters: Stored) -> Values:
        models = parameters.shape[:-1]
        variance_of_guessing = 1.0 if self.task == "regression" else 1 / (2 * self.outputs)
        return super().initial_state(data, parameters) | {
            "squares": data.engine.constant(np.zeros((*models, len(self._optimiser.group_sizes)))),
            "variance": data.engine.constant(np.full((*models, 1), variance_of_guessing)),
        }

    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        return {"rate": self._optimiser.rate(self.learning_rate, step, steps)}

    def step(self, state: ReluState, rows: Array, schedule: Schedule) -> tuple[ReluState, Array]:  # pyright: ignore[reportIncompatibleMethodOverride]
        x, y = self.split_columns(rows)
        batch_rows = rows.shape[-2]
        parameters = ops.within(state["parameters"], self.parameter_limit)
        (summed, loss), weighted_loss = self._differentiate(parameters, x, y, self._weights_of(x, y, state))
        summed = summed + parameters * self._penalties(state, batch_rows)
        gradient = summed * np.array(self._gradient_gain / batch_rows)
        move = self._optimiser.move(gradient, state["velocity"], state["squares"], schedule["rate"])

        recent = weighted_loss[..., None] * np.array((1 - _VARIANCE_MEMORY) / (batch_rows * self.outputs))
        next_state = state.copy()
        next_state["parameters"] = parameters + self.paced(move.change, state)
        next_state["velocity"] = move.velocity
        next_state["squares"] = move.squares
        next_state["variance"] = _VARIANCE_MEMORY * state["variance"] + recent
        return next_state, loss

    def _weights_of(self, x: Array, y: Array, state: ReluState) -> Array | None:
        """Return each row's weight in training, or None if all count alike."""
        if "class_weights" in state:
            return self._row_weights(y, state["class_weights"])
        return far_row_weights(x) if self.task == "regression" else None

    def default_decay(self, rows: int) -> float:
        return 0.0

    def _noise_penalties(self, rows: int) -> np.ndarray:
        """Return each array's weight decay for errors of size 1, where this many rows are trained on."""
        constants = shrinkage_for(self.outputs)
        shrinkage = constants.for_fewer_rows(self.shrinkage, self.rows / rows, len(self.hidden))
        by_noise = dict.fromkeys(self.layout, 0.0)
        by_noise |= {f"weights_{layer}": shrinkage for layer in range(len(self.layers))}
        by_noise |= {f"bias_{layer}": BIAS_PART * shrinkage for layer in range(len(self.hidden))}
        by_noise["weights_direct"] = constants.ridge / rows if shrinkage else 0.0
        return np.array(list(by_noise.values()))

    def cohort_settings(self, rows: int) -> Settings:
        return {**super().cohort_settings(rows), "penalties": self._noise_penalties(rows) * self.batch_size}

    def _penalties(self, state: ReluState, batch_rows: int) -> Array:
        """Return each parameter's weight decay, summed over a batch."""
        constants = shrinkage_for(self.outputs)
        if "penalties" in state:
            by_noise = (
                constants.scaled(np.array([batch_rows / self.batch_size]), state["variance"]) * state["penalties"]
            )
        else:
            by_noise = constants.scaled(self._noise_penalties(self.rows) * batch_rows, state["variance"])
        fixed = np.array([self.decay * ("weights" in name) for name in self.layout])
        sizes = [math.prod(shape) for shape in self.layout.values()]
        return (by_noise + fixed * batch_rows)[..., np.repeat(np.arange(len(sizes)), sizes)]
