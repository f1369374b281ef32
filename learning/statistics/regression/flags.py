"""Secret bits that say why a fit has failed, and the zeroing of whatever they forbid."""

import numpy as np

from ....sharing import ops, precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ....sharing.tracing.circuits import STORED_LIMIT


def is_any(*bits: Array) -> Array:
    """Return [1]: whether any bit of some flat arrays is set. They have no fractional bits. It takes one round."""
    flat = ops.concatenate(bits)
    count = flat.sum(0, keepdims=True)
    if isinstance(count, np.ndarray):
        return (count > 0).astype(np.int64)
    return ops.lookup((np.arange(flat.shape[0] + 1) > 0).astype(np.int64), count)


def is_beyond(values: Array, limit: Array | float, tolerance: float) -> Array:
    """Return a flat array with a bit set for each value beyond ±limit."""
    return ops.concatenate([ops.negative(limit - values, tolerance), ops.negative(values + limit, tolerance)])


def absolute(values: Array, tolerance: float) -> Array:
    """Return the values without their signs, and with all their fractional bits."""
    return precise.product(values, 1 - 2 * ops.negative(values, tolerance), precise.bound_of(values))


def _any_of(flags: dict[str, Array]) -> dict[str, Array]:
    bits = ops.concatenate([precise.fine(flag, 0, 1) for flag in flags.values()])
    return {"any": is_any(precise.whole(bits, 1))}


def any_of(engine: Engine, flags: Values) -> Stored:
    """Return [1]: whether any of some stored flags is set."""
    return engine.run(_any_of, flags)["any"]


def _zeroed(values: dict[str, Array], failed: Array) -> dict[str, Array]:
    is_kept = 1 - precise.whole(failed, 1)
    return {name: precise.product(value, is_kept, STORED_LIMIT) for name, value in values.items()}


def zeroed(engine: Engine, values: Values, failed: Stored) -> Values:
    """Return the values, or zeros if the bit `failed` is set."""
    return engine.run(_zeroed, values, failed)
