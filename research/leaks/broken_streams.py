"""Sources of masks that are broken on purpose. They are the controls, which show that the leak test can fail."""

import numpy as np

from ...sharing.ring import Stream


class RestartingStream(Stream):
    """Starts over at every draw, so each step gets the masks of the one before."""

    def __init__(self, seed: bytes) -> None:
        self._seed = seed

    def fill(self, buffer: np.ndarray) -> None:
        Stream(self._seed).fill(buffer)


class ZeroStream(Stream):
    """Gives only zeros, so values are opened as they are."""

    def fill(self, buffer: np.ndarray) -> None:
        buffer[...] = 0
