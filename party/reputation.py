"""Paces a caller who keeps being refused, or who asks too much at once. Nobody else waits for it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

FREE_REFUSALS = 10
HALF_LIFE_SECONDS = 60.0
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 20.0
MAX_AT_ONCE = 24


@dataclass
class _Record:
    refusals: float = 0.0
    refused_at: float = 0.0
    served_at: float = 0.0
    at_once: int = 0


class Reputation:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._records: dict[str, _Record] = {}

    def _refusals(self, record: _Record) -> float:
        return record.refusals * 0.5 ** ((self._clock() - record.refused_at) / HALF_LIFE_SECONDS)

    def enter(self, caller: str) -> float:
        """How long the caller must still wait. After a zero, call `leave`."""
        with self._lock:
            record = self._records.setdefault(caller, _Record())
            excess = min(self._refusals(record) - FREE_REFUSALS, 20)
            pause = min(FIRST_PAUSE_SECONDS * 2**excess, LONGEST_PAUSE_SECONDS) if excess > 0 else 0.0
            if pause and (left := record.served_at + pause - self._clock()) > 0:
                return left
            if record.at_once >= MAX_AT_ONCE:
                return FIRST_PAUSE_SECONDS
            record.served_at, record.at_once = self._clock(), record.at_once + 1
            return 0.0

    def leave(self, caller: str, refused: bool) -> None:
        with self._lock:
            record = self._records[caller]
            record.at_once -= 1
            if refused:
                record.refusals, record.refused_at = self._refusals(record) + 1, self._clock()
            elif not record.at_once and self._refusals(record) < 0.1:
                del self._records[caller]
