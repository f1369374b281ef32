"""Trace a function of secret arrays, and schedule it so that independent openings share a round."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ...schemas.errors import InputError
from ..ring import PRECISION, Masked, Shape, Shared, blank
from .forms import Form
from .graph import Kind, Node, Side, masked_input, public_input, shared_input
from .range_checks import SLACK, RangeChecks
from .routines import BufferLayout, Routine, ancestors
from .secret import Public, Secret

STORED_LIMIT = 2.0**27
"""Whatever one circuit hands to the next is guarded to this, so that the next may rely on it."""
STORED_BOUND = STORED_LIMIT * SLACK

MAX_DEALT_BYTES = 240 << 20


class Circuit:
    """What each party computes, draws and sends to get from `inputs` to `outputs`."""

    def __init__(self, inputs: list[Node], outputs: dict[str, Node]) -> None:
        self.inputs, self.outputs = inputs, outputs
        live = ancestors(list(outputs.values()), lambda _: True)
        self.masks = BufferLayout(node for node in live if node.kind is Kind.MASK)
        self.dealt = BufferLayout(node for node in live if node.kind is Kind.DEALT_SHARE)
        if self.dealt.size > MAX_DEALT_BYTES:
            raise InputError(
                f"One step would need {self.dealt.size >> 20} MB from the coordinator, and the limit is "
                f"{MAX_DEALT_BYTES >> 20} MB. Use a smaller batch, a smaller model or fewer folds."
            )
        self.mask_shares = {node: node.parents[0] for node in live if node.kind is Kind.MASK_SHARE}
        openings = [node for node in live if node.kind is Kind.OPENED]
        last_round = max((node.round for node in openings), default=0)
        self.rounds = [BufferLayout(n for n in openings if n.round == each + 1) for each in range(last_round)]
        self._routines: dict[tuple[Side, bool], Routine] = {}

    def routine(self, side: Side, first_worker: bool = False) -> Routine:
        if (side, first_worker) not in self._routines:
            layouts = [self.dealt] if side is Side.DEALER else self.rounds
            stages = [[node.parents[0] for node in layout.places] for layout in layouts]
            if side is Side.WORKERS:
                stages.append(list(self.outputs.values()))
            self._routines[side, first_worker] = Routine(stages, first_worker)
        return self._routines[side, first_worker]


FAULTS = "faults"
"""The name of the output that carries the fault word on. That word is also the first input."""


@dataclass(frozen=True)
class _Slot:
    """All that a circuit may assume about one argument."""

    shape: Shape
    bound: float
    public_type: np.dtype | None = None
    masked: bool = False


def circuit_for(
    function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Circuit, list[np.ndarray], list[Shared]]:
    """The circuit of a call, the arrays for its inputs after the fault word, and the secrets among them.

    An argument is a `Shared`, a `Masked`, a public number or array, or a dict of those.
    """
    arrays: list[np.ndarray] = []
    secrets: list[Shared] = []
    signature = tuple(_describe(value, arrays, secrets) for value in arguments)
    # A bound method compares its object by identity, and a job should find an equal learner's circuits.
    owner = (function.__self__,) if hasattr(function, "__self__") else ()  # pyright: ignore[reportFunctionMemberAccess]
    return _trace(getattr(function, "__func__", function), owner, signature), arrays, secrets


def _describe(value: Any, arrays: list[np.ndarray], secrets: list[Shared]) -> Hashable:
    """As a closure it would be a reference cycle, and keep each step's arrays alive and in the checkpoints."""
    if isinstance(value, dict):
        return tuple((name, _describe(value[name], arrays, secrets)) for name in sorted(value))
    if isinstance(value, Shared):
        arrays.append(value.words)
        secrets.append(value)
        return _Slot(value.shape, value.bound)
    if isinstance(value, Masked):
        # A party's routine has an input for the mask or for a share of it, never for both.
        arrays.extend([blank(value.shape) if value.public is None else value.public, value.mask, value.mask])
        return _Slot(value.shape, value.bound, masked=True)
    array = np.asarray(value)
    arrays.append(array.astype(np.float64 if array.dtype.kind == "f" else np.int64))
    # A coarse bound lets a falling learning rate keep one circuit.
    bound = max(0.25, 2.0 ** math.ceil(math.log2(np.abs(arrays[-1]).max(initial=0) or 0.25)))
    return _Slot(array.shape, bound, arrays[-1].dtype)


@lru_cache(maxsize=32)
def _trace(function: Callable[..., Any], owner: tuple[Hashable, ...], signature: tuple[Any, ...]) -> Circuit:
    inputs = [shared_input((1,))]
    faults = RangeChecks(inputs[0])

    def stand_in(slot: _Slot | tuple[Any, ...]) -> Any:
        if isinstance(slot, tuple):
            return {name: stand_in(each) for name, each in slot}
        if slot.masked:
            public, mask = masked_input(slot.shape)
            inputs.extend([public, mask.value, mask.share])
            return Secret(faults, Form(public, mask), PRECISION, slot.bound)
        if slot.public_type is None:
            inputs.append(shared_input(slot.shape))
            return Secret(faults, inputs[-1], PRECISION, slot.bound)
        inputs.append(public_input(slot.shape, slot.public_type))
        return Public(inputs[-1], slot.bound)

    outputs = {}
    with np.errstate(over="ignore"):
        for name, secret in function(*owner, *map(stand_in, signature)).items():
            secret.check_range(STORED_LIMIT)
            outputs[name] = secret.stored().share
    return Circuit(inputs, outputs | {FAULTS: faults.word})
