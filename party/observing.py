"""How a test or the leak test attaches an observer to the engines of services that run in its process."""

from collections.abc import Callable

from ..sharing.runtime.observer import Observer
from .handshake import AttemptKeys

Observe = Callable[[AttemptKeys], Observer]
"""Called with a party's keys as each attempt begins. It returns the observer for that party's engine."""


def unobserved(keys: AttemptKeys) -> Observer:
    """Return an observer that ignores everything."""
    return Observer()
