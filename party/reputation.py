"""Paces a caller who keeps being refused, or who asks too much at once. Nobody else waits for it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

FREE_REFUSALS = 10
"""How many recent refusals cost nothing. Each one beyond them doubles the pause between a caller's requests."""
HALF_LIFE_SECONDS = 60.0
FIRST_PAUSE_SECONDS = 0.25
MAX_PAUSE_SECONDS = 20.0
MAX_AT_ONCE = 24
_MAX_DOUBLINGS = 20
_NEGLIGIBLE_REFUSALS = 0.1


@dataclass
class _History:
    refusals: float = 0.0
    """The count as it stood at `refused_at`. It fades from then on."""
    refused_at: float = 0.0
    served_at: float = 0.0
    under_way: int = 0


class Reputation:
    """Counts each caller's recent refusals and requests under way."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._histories: dict[str, _History] = {}

    def enter(self, caller: str) -> float:
        """Return how many seconds the caller must still wait. Zero admits the request, and `leave` must follow."""
        with self._lock:
            history = self._histories.setdefault(caller, _History())
            pause = self._pause(history)
            remaining = history.served_at + pause - self._clock()
            if pause and remaining > 0:
                return remaining
            if history.under_way >= MAX_AT_ONCE:
                return FIRST_PAUSE_SECONDS
            history.served_at = self._clock()
            history.under_way += 1
            return 0.0

    def leave(self, caller: str, refused: bool) -> None:
        """Record how an admitted request ended."""
        with self._lock:
            history = self._histories[caller]
            history.under_way -= 1
            if refused:
                history.refusals = self._recent_refusals(history) + 1
                history.refused_at = self._clock()
            elif not history.under_way and self._recent_refusals(history) < _NEGLIGIBLE_REFUSALS:
                del self._histories[caller]

    def _recent_refusals(self, history: _History) -> float:
        half_lives = (self._clock() - history.refused_at) / HALF_LIFE_SECONDS
        return history.refusals * 0.5**half_lives

    def _pause(self, history: _History) -> float:
        excess = self._recent_refusals(history) - FREE_REFUSALS
        if excess <= 0:
            return 0.0
        return min(FIRST_PAUSE_SECONDS * 2 ** min(excess, _MAX_DOUBLINGS), MAX_PAUSE_SECONDS)
