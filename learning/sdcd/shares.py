"""Real numbers in sum shares and in product shares (HPSO paper, section II-B). The first axis is the servers'."""

import numpy as np

Shares = np.ndarray


def factors(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """Draw numbers of either sign, from a half to one in size. Updates divide by shares, so none may be near zero."""
    offsets = random.random(shape) - 0.5
    return offsets + np.copysign(0.5, offsets)


def in_sum(values: np.ndarray, count: int, random: np.random.Generator) -> Shares:
    """Split values into `count` shares that add up to them."""
    if count == 1:
        return values[None]
    shares = random.uniform(-1, 1, (count, *values.shape))
    shares[-1] = values - shares[:-1].sum(0)
    return shares


def in_product(values: np.ndarray, count: int, random: np.random.Generator) -> Shares:
    """Split values into `count` shares whose product they are. A zero cannot be hidden: the last share is zero."""
    if count == 1:
        return values[None]
    shares = factors((count, *values.shape), random)
    shares[-1] = values / shares[:-1].prod(0)
    return shares


def add(one: Shares, other: Shares) -> np.ndarray:
    """Return the sum of two values in sum shares. Each server adds its own two, and Server 0 the results."""
    return (one + other).sum(0)


def subtract(one: Shares, other: Shares) -> np.ndarray:
    """Return the difference of two values in sum shares."""
    return (one - other).sum(0)


def multiply(one: Shares, other: Shares) -> np.ndarray:
    """Return the product of two values in product shares."""
    return (one * other).prod(0)


def divide(one: Shares, other: Shares) -> np.ndarray:
    """Return the quotient of two values in product shares."""
    return (one / other).prod(0)
