"""Traces a function of secret arrays into a circuit, in which independent openings share a round.

The function is called once, on stand-ins that have the shapes and bounds of its arguments but no values. Of the graph
that this leaves, a circuit keeps what the outputs depend on. It puts each opening in the earliest round possible, and
splits the rest into the dealer's routine and the workers'. Later calls with the same shapes and bounds reuse it.

So a traced function must not branch on a value, and numbers that change between calls must come in as arguments.
"""

import gc
import itertools
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from types import MethodType
from typing import NamedTuple

import numpy as np

from ...schemas.errors import InputError
from ..ring import PRECISION, Masked, Shape, Shared, blank
from .bit_tables import BitTable, TracedBits
from .forms import Form
from .graph import Kind, Node, Side, call, public_input, shared_input
from .layouts import BufferLayout
from .public import Public, as_numbers
from .range_checks import SLACK, RangeChecks
from .routines import Routine, ancestors
from .secret import Secret
from .shares import Sharing, masked_input

STORED_LIMIT = 2.0**27
"""Whatever one circuit hands to the next gets a range check with this limit, so that the next may rely on it."""
STORED_BOUND = STORED_LIMIT * SLACK

MAX_DEALT_BYTES = 240 << 20

FAULT_WORD = "faults"
"""The name of the output that carries the fault word on. That word is also the first input."""

_MIN_PUBLIC_BOUND = 0.25

_tracing = threading.Lock()  # parties that share a process reach a new circuit together, and need to trace it only once

Argument = Shared | Masked | BitTable | np.ndarray | float | dict[str, "Argument"]
"""What an engine may pass to a traced function. The function gets a `Secret`, `TracedBits` or a `Public` for each."""

Traceable = Callable[..., Mapping[str, Secret]]


class Circuit:
    """What each party computes, draws and sends to get from `inputs` to `outputs`."""

    def __init__(self, inputs: list[Node], outputs: dict[str, Node], weights: Sequence[Node] = ()) -> None:
        """`weights` are the further inputs of its range checks."""
        self.inputs = [*inputs, *weights]
        self.weight_ends = list(itertools.accumulate(node.shape[0] for node in weights))
        # Each output gets a node of its own, since two may be the same value, and one may be an input.
        self.outputs = {name: call(np.asarray, node.shape, node.dtype, node) for name, node in outputs.items()}
        self.results = BufferLayout(self.outputs.values())
        self.bounds: dict[str, float] = dict.fromkeys(outputs, STORED_BOUND)
        """What the next circuit may assume of each output."""
        live = ancestors(list(outputs.values()), lambda _: True)
        self.masks = BufferLayout(node for node in live if node.kind is Kind.MASK)
        self.mask_shares = {node: node.parents[0] for node in live if node.kind is Kind.MASK_SHARE}
        """For each share of a mask, that mask. A worker keeps its share where the dealer keeps the whole."""
        self.dealt = BufferLayout(node for node in live if node.kind is Kind.DEALT_SHARE)
        if self.dealt.size > MAX_DEALT_BYTES:
            raise InputError(
                f"One step would need {self.dealt.size >> 20} MB from the coordinator, and the limit is "
                f"{MAX_DEALT_BYTES >> 20} MB.",
                remedy="Use a smaller batch, a smaller model or fewer folds.",
            )
        openings = [node for node in live if node.kind is Kind.OPENED]
        last_round = max((node.round for node in openings), default=0)
        self.rounds = [
            BufferLayout(node for node in openings if node.round == number) for number in range(1, last_round + 1)
        ]
        self.runs_ahead = 0
        """The most runs that a job has announced."""
        self._routines: dict[tuple[Side, bool], Routine] = {}

    def routine(self, side: Side, first_worker: bool = False) -> Routine:
        """Return one party's code. The dealer's has one stage, and a worker's one for each round and a last one."""
        if (side, first_worker) not in self._routines:
            layouts = [self.dealt] if side is Side.DEALER else [*self.rounds, self.results]
            self._routines[side, first_worker] = Routine([*map(_sources, layouts)], first_worker)
        return self._routines[side, first_worker]


def _sources(layout: BufferLayout) -> dict[Node, Node]:
    """Return what must be computed to fill each place of a buffer: a value to deal, a share to open, or an output."""
    return {node: node.parents[0] for node in layout.places}


class Call(NamedTuple):
    """A circuit, and what to run it on."""

    circuit: Circuit
    inputs: list[np.ndarray]
    """The arrays for its inputs between the fault word and the weights."""
    secrets: list[Shared]
    """The arguments that were shared, for a resumed job to check that it has them."""


@dataclass(frozen=True)
class _Parameter:
    """All that a circuit may assume about one argument."""

    shape: Shape
    bound: float
    public_type: np.dtype | None = None
    masked: bool = False
    is_bit_table: bool = False


_Description = _Parameter | tuple[tuple[str, "_Description"], ...]


def circuit_for(function: Traceable, arguments: tuple[Argument, ...]) -> Call:
    """Return the circuit of a call, which is traced unless an earlier call had the same shapes and bounds."""
    inputs: list[np.ndarray] = []
    secrets: list[Shared] = []
    signature = tuple(_describe(value, inputs, secrets) for value in arguments)
    bound_to = ()
    if isinstance(function, MethodType):
        # A bound method compares its object by identity, and a job should find an equal learner's circuits.
        function, bound_to = function.__func__, (function.__self__,)
    with _tracing:
        return Call(_trace(function, bound_to, signature), inputs, secrets)


def _describe(value: Argument, inputs: list[np.ndarray], secrets: list[Shared]) -> _Description:
    """Return what is public about an argument, and append its arrays to the two lists.

    As a closure this would be a reference cycle, and keep each step's arrays alive and in the checkpoints.
    """
    if isinstance(value, dict):
        return tuple((name, _describe(value[name], inputs, secrets)) for name in sorted(value))
    if isinstance(value, Shared):
        inputs.append(value.words)
        secrets.append(value)
        return _Parameter(value.shape, value.bound)
    if isinstance(value, Masked):
        public = blank(value.shape) if value.public is None else value.public
        # A party's routine has an input for the mask or for a share of it, never for both.
        inputs.extend([public, value.mask, value.mask])
        return _Parameter(value.shape, value.bound, masked=True)
    if isinstance(value, BitTable):
        inputs.extend([value.as_input()] * 2)
        return _Parameter(value.shape, 1, is_bit_table=True)
    array = as_numbers(value)
    inputs.append(array)
    # A coarse bound lets a falling learning rate keep one circuit.
    largest = max(np.abs(array).max(initial=0), _MIN_PUBLIC_BOUND)
    return _Parameter(array.shape, 2.0 ** math.ceil(math.log2(largest)), array.dtype)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pause the garbage collector. It would go through the growing graph again and again, for a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@lru_cache(maxsize=64)
@_without_collecting()
def _trace(function: Traceable, bound_to: tuple[Hashable, ...], signature: tuple[_Description, ...]) -> Circuit:
    inputs = [shared_input((1,))]
    checks = RangeChecks(inputs[0])
    stand_ins = [_stand_in(description, inputs, checks) for description in signature]
    outputs = {}
    bounds = {}
    with np.errstate(over="ignore"):
        for name, secret in function(*bound_to, *stand_ins).items():
            secret.check_range(STORED_LIMIT)
            outputs[name] = secret.stored().sharing.share
            # A worked-out bound would grow from step to step, and each step would need a circuit of its own.
            bounds[name] = min(secret.stated_bound, STORED_BOUND)
    circuit = Circuit(inputs, outputs | {FAULT_WORD: checks.fault_word.share}, checks.weights)
    circuit.bounds |= bounds
    return circuit


def _stand_in(description: _Description, inputs: list[Node], checks: RangeChecks) -> object:
    """Return what a traced function gets for an argument, and append its nodes in the order of `_describe`."""
    if isinstance(description, tuple):
        return {name: _stand_in(each, inputs, checks) for name, each in description}
    if description.is_bit_table:
        table = TracedBits.of_shape(*description.shape)
        inputs.extend([table.at_workers, table.at_dealer])
        return table
    if description.masked:
        public, mask = masked_input(description.shape)
        inputs.extend([public, mask.value, mask.share])
        return Secret(checks, Form(public, mask), PRECISION, description.bound)
    if description.public_type is None:
        inputs.append(shared_input(description.shape))
        return Secret(checks, Sharing(inputs[-1]), PRECISION, description.bound)
    inputs.append(public_input(description.shape, description.public_type))
    return Public(inputs[-1], description.bound)
