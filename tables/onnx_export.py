"""Writes a model as ONNX, with its scaling and its labels.

The learner's own `predict` is called on symbolic tensors, which record the graph through numpy's protocols.
"""

import json
import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Self

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..schemas.wire import software_version
from .columns import FARTHEST, Category, Constant, Number
from .model import Model

_OPSET = 20
_IR_VERSION = 9
_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.true_divide: "Div",
    np.negative: "Neg",
    np.matmul: "MatMul",
    np.exp: "Exp",
    np.tanh: "Tanh",
    np.maximum: "Max",
    np.minimum: "Min",
    np.absolute: "Abs",
    np.log: "Log",
    np.less: "Less",
}
_INPUT_TYPES = {"numbers": TensorProto.DOUBLE, "categories": TensorProto.STRING}


class _Tensor(np.lib.mixins.NDArrayOperatorsMixin):
    """A named value in the graph. Arithmetic on it appends to `nodes`."""

    def __init__(self, nodes: list[NodeProto], name: str) -> None:
        self.nodes = nodes
        self.name = name

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> Self:
        """Add a node to this tensor's graph, and return its output."""
        input_names = [self._name_of(value) for value in inputs]
        output_name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return type(self)(self.nodes, output_name)

    def _name_of(self, value: Any) -> str:
        if isinstance(value, _Tensor):
            return value.name
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float64)
        return self.apply("Constant", value=numpy_helper.from_array(array)).name

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> Self:
        if ufunc is np.logaddexp:  # ONNX's Softplus is not offered for float64
            one, other = inputs
            return np.maximum(one, other) + np.log(1 + np.exp(-abs(one - other)))
        return self.apply(_OPERATORS[ufunc], *inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Self:
        if function is np.concatenate:
            parts, axis = arguments
            return self.apply("Concat", *parts, axis=axis)
        if function is np.take_along_axis:  # of matrices, of which the one that is no tensor has a single row
            values, places, _ = arguments
            if isinstance(values, _Tensor):
                return self.apply("Gather", values, places[0], axis=1)
            return self.apply("Gather", values[0], self.apply("Cast", places, to=TensorProto.INT64))
        return NotImplemented

    def __getitem__(self, index: tuple[EllipsisType, slice]) -> Self:
        """Return the first few columns."""
        return self.apply("Gather", self, np.arange(index[1].stop), axis=-1)

    def reshape(self, *shape: int) -> Self:
        return self.apply("Reshape", self, np.array(shape))

    def sum(self, axis: int, keepdims: bool) -> Self:
        return self.apply("ReduceSum", self, np.array([axis]), keepdims=keepdims)

    def max(self, axis: int, keepdims: bool) -> Self:
        return self.apply("ReduceMax", self, np.array([axis]), keepdims=keepdims)

    def column(self, index: int) -> Self:
        return self.apply("Gather", self, np.array([index]), axis=1)

    def as_double(self) -> Self:
        return self.apply("Cast", self, to=TensorProto.DOUBLE)

    def astype(self, _: type) -> Self:
        """Return bits as numbers. All of the graph's arithmetic is on doubles, whatever type is asked for."""
        return self.as_double()

    def times_power_of_two(self, exponent: int) -> Any:
        return self * math.ldexp(1, exponent // 2) * math.ldexp(1, exponent - exponent // 2)  # either half is finite


def _input_of(column: Number | Category | Constant) -> str:
    """Return the name of the graph's input that holds a column."""
    is_text = isinstance(column, Category) or (isinstance(column, Constant) and column.text)
    return "categories" if is_text else "numbers"


def _features(column: Number | Category | Constant, cells: _Tensor, input_limit: float) -> Sequence[_Tensor]:
    """Encode a column's cells as training did."""
    if isinstance(column, Category):
        return [cells.apply("Equal", cells, np.array([column.categories], object)).as_double()]
    if isinstance(column, Constant):
        return [cells.apply("Equal", cells, cells).as_double() * 0]
    missing = cells.apply("IsNaN", cells)
    limit = min(input_limit, FARTHEST) if column.spread else 0
    scaled = (cells.times_power_of_two(-column.exponent) - column.centre) / (column.spread or 1)
    value = cells.apply("Clip", cells.apply("Where", missing, 0, scaled), -limit, limit)
    return [value, missing.as_double()] if column.flags_missing else [value]


def _prediction(scores: _Tensor, target: Number | Category | None) -> tuple[_Tensor, int]:
    """Return each row's value, label or cluster's number, and its ONNX type."""
    if isinstance(target, Number):
        unscaled = scores.sum(1, keepdims=False) * target.spread + target.centre
        return unscaled.times_power_of_two(target.exponent), TensorProto.DOUBLE
    winner = scores.apply("ArgMax", scores, axis=1, keepdims=0)
    if target is None:
        return winner, TensorProto.INT64
    labels = target.labels()
    return scores.apply("Gather", labels, winner), helper.np_dtype_to_tensor_dtype(labels.dtype)


def to_onnx(model: Model) -> bytes:
    """Return a model's ONNX file. Its inputs are `numbers` and `categories`, each with its columns in order."""
    nodes: list[NodeProto] = []
    columns_by_input: dict[str, list[str]] = {name: [] for name in _INPUT_TYPES}
    features: list[Any] = []
    for column in model.encoding.inputs:
        source = _input_of(column)
        cells = _Tensor(nodes, source).column(len(columns_by_input[source]))
        features += _features(column, cells, model.learner.input_limit)
        columns_by_input[source].append(column.name)

    scores: Any = model.learner.predict(model.open_parameters(), np.concatenate(features, 1))
    prediction, prediction_type = _prediction(scores, model.encoding.target)
    nodes.append(helper.make_node("Identity", [prediction.name], ["prediction"]))
    nodes.append(helper.make_node("Identity", [scores.name], ["scores"]))

    inputs = [
        helper.make_tensor_value_info(name, _INPUT_TYPES[name], ["rows", len(columns)])
        for name, columns in columns_by_input.items()
        if columns
    ]
    outputs = [
        helper.make_tensor_value_info("prediction", prediction_type, ["rows"]),
        helper.make_tensor_value_info("scores", TensorProto.DOUBLE, ["rows", "outputs"]),
    ]
    if isinstance(model.encoding.target, Category):
        probabilities: Any = model.learner.probabilities(scores)
        nodes.append(helper.make_node("Identity", [probabilities.name], ["probabilities"]))
        outputs.append(helper.make_tensor_value_info("probabilities", TensorProto.DOUBLE, ["rows", "outputs"]))
    exported = helper.make_model(
        helper.make_graph(nodes, f"warifu {model.learner.name}", inputs, outputs),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="warifu",
        producer_version=software_version(),
    )
    helper.set_model_props(exported, {name: json.dumps(columns) for name, columns in columns_by_input.items()})
    return exported.SerializeToString()
