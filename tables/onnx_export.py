"""Writes a model as ONNX, with its scaling and its labels.

The learner's own `answer` is called on symbolic tensors, which record the graph through numpy's protocols.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ..learning.learners.registry import learner_for
from ..schemas.wire import software_version
from .columns import FARTHEST, Category, Constant, Number
from .model import Model

_OPSET, _IR_VERSION = 20, 9
_OPERATORS = {
    np.add: "Add", np.subtract: "Sub", np.multiply: "Mul", np.true_divide: "Div", np.negative: "Neg",
    np.matmul: "MatMul", np.exp: "Exp", np.tanh: "Tanh", np.maximum: "Max", np.minimum: "Min",
}  # fmt: skip


class _Tensor(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, nodes: list[Any], name: str) -> None:
        self.nodes, self.name = nodes, name

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> "_Tensor":
        def name_of(value: Any) -> str:
            if isinstance(value, _Tensor):
                return value.name
            array = value if isinstance(value, np.ndarray) else np.array(value, np.float64)
            return self.apply("Constant", value=numpy_helper.from_array(array)).name

        names = list(map(name_of, inputs))
        self.nodes.append(helper.make_node(operator, names, [name := f"t{len(self.nodes)}"], **attributes))
        return _Tensor(self.nodes, name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> "_Tensor":
        return self.apply(_OPERATORS[ufunc], *inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> "_Tensor":
        if function is not np.concatenate:
            return NotImplemented
        return self.apply("Concat", *arguments[0], axis=arguments[1])

    def sum(self, axis: int, keepdims: bool) -> "_Tensor":
        return self.apply("ReduceSum", self, np.array([axis]), keepdims=keepdims)

    def column(self, index: int) -> "_Tensor":
        return self.apply("Gather", self, np.array([index]), axis=1)

    def as_double(self) -> "_Tensor":
        return self.apply("Cast", self, to=TensorProto.DOUBLE)

    def times_power_of_two(self, exponent: int) -> Any:
        return self * math.ldexp(1, exponent // 2) * math.ldexp(1, exponent - exponent // 2)  # either half is finite


def _features(column: Number | Category | Constant, cells: _Tensor, reach: float) -> Sequence[_Tensor]:
    if isinstance(column, Category):
        return [cells.apply("Equal", cells, np.array([column.categories], object)).as_double()]
    if isinstance(column, Constant):
        return [cells.apply("Equal", cells, cells).as_double() * 0]
    missing, reach = cells.apply("IsNaN", cells), min(reach, FARTHEST) if column.spread else 0
    scaled = (cells.times_power_of_two(-column.exponent) - column.centre) / (column.spread or 1)
    value = cells.apply("Clip", cells.apply("Where", missing, 0, scaled), -reach, reach)
    return [value, missing.as_double()][: len(column.features)]


def to_onnx(model: Model) -> bytes:
    """Inputs are `numbers` and `categories`, each with its columns in the table's order, if there are any."""
    learner, target, nodes = learner_for(model.training), model.encoding.target, []
    names: dict[str, list[str]] = {"numbers": [], "categories": []}
    features: list[Any] = []
    for column in model.encoding.inputs:
        source = (
            "categories"
            if isinstance(column, Category) or (isinstance(column, Constant) and column.text)
            else "numbers"
        )
        features += _features(column, _Tensor(nodes, source).column(len(names[source])), learner.reach)
        names[source].append(column.name)
    scores = learner.answer(model.open_parameters(), np.concatenate(features, 1))
    if isinstance(target, Number):
        values = (scores.sum(1, keepdims=False) * target.spread + target.centre).times_power_of_two(target.exponent)
        prediction, kind = values, TensorProto.DOUBLE
    else:
        prediction, kind = scores.apply("ArgMax", scores, axis=1, keepdims=0), TensorProto.INT64
        if target:
            labels = target.labels()
            prediction = scores.apply("Gather", labels, prediction)
            kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
    outputs = {"prediction": (prediction, kind, ["rows"]), "scores": (scores, TensorProto.DOUBLE, ["rows", "outputs"])}
    nodes += [helper.make_node("Identity", [tensor.name], [name]) for name, (tensor, _, _) in outputs.items()]
    types = {"numbers": TensorProto.DOUBLE, "categories": TensorProto.STRING}
    graph = helper.make_graph(
        nodes,
        f"warifu {model.training.learner}",
        [helper.make_tensor_value_info(name, types[name], ["rows", len(own)]) for name, own in names.items() if own],
        [helper.make_tensor_value_info(name, kind, shape) for name, (_, kind, shape) in outputs.items()],
    )
    exported = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION, producer_name="warifu",
        producer_version=software_version(),
    )  # fmt: skip
    helper.set_model_props(exported, {name: json.dumps(own) for name, own in names.items()})
    return exported.SerializeToString()
