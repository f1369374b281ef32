"""Stand-ins for the classes that gateways' operators offer, as in `warifu offer --client trainers:NAME`.

The factories are `small1` to `small10`, `large1` to `large10`, `slow`, `unscored`, and one for each key of `SPOILS`.
"""

import time
from functools import partial

import numpy as np

SIZE = 600_000
"""The weights of a large model, which travels in more than one piece."""


class Mover:
    """A trainer that moves the model by amounts that depend only on its number, so a test can work out every merge.

    It has ten times its number of rows, and its model has arrays of many shapes and types.
    """

    averaged = ("variance",)

    def __init__(self, number, size=8, spoil=None, pause=0.0):
        """`spoil` is one of `SPOILS`, and `pause` the seconds that a batch takes."""
        self.number = number
        self.rows = 10 * number
        self.size = size
        self.spoil = spoil
        self.pause = pause

    def parameters(self):
        return {
            "weights": np.zeros((2, self.size // 2)),
            "half": np.ones(3, np.float16),
            "single": np.zeros((), np.float32),
            "count": np.array(2**60),
            "flags": np.array([True, False]),
            "variance": np.ones(2, np.float32),
            "nothing": np.zeros((0, 3), np.int8),
        }

    def move(self):
        """Return what each local job adds to the weights."""
        return np.random.default_rng(self.number).normal(size=(2, self.size // 2))

    def fit(self, arrays, lesson):
        if self.pause:
            for _ in lesson.batches():
                time.sleep(self.pause)
        arrays["weights"] += self.move()
        arrays["single"] += 0.25
        arrays |= {"count": arrays["count"] + 1000, "variance": np.float32([0, 500])}
        if self.spoil and lesson.version > 0:
            return self.spoil(self, arrays)
        return arrays

    def evaluate(self, arrays):
        return {"rows": self.number, "accuracy": 1 / self.number}


def _without_rows(trainer, arrays):
    trainer.rows = 0
    return arrays


def _crashing(trainer, arrays):
    # The number is computed, so that it can reach a log only with the error's text and not with this line.
    raise ValueError(f"patient {4700 + 11}")


SPOILS = {
    "nan": lambda _, arrays: arrays | {"weights": arrays["weights"] * np.nan},
    "infinity": lambda _, arrays: arrays | {"single": np.float32(np.inf)},
    "shape": lambda _, arrays: arrays | {"weights": arrays["weights"].T},
    "dtype": lambda _, arrays: arrays | {"count": np.array(1.0)},
    "missing": lambda _, arrays: {"weights": arrays["weights"]},
    "nothing": lambda *_: None,
    "far": lambda _, arrays: arrays | {"weights": arrays["weights"] + 200},
    "rows": _without_rows,
    "crash": _crashing,
}
"""Ways to spoil an update. Each takes the trainer and its trained arrays, and returns what `fit` then returns."""

globals().update({name: partial(Mover, 3, spoil=spoil) for name, spoil in SPOILS.items()})
for _number in range(1, 11):
    globals()[f"small{_number}"] = partial(Mover, _number)
    globals()[f"large{_number}"] = partial(Mover, _number, SIZE)
slow = partial(Mover, 100, pause=0.05)


def unscored():
    """Return a trainer that has no rows to score a model on."""
    trainer = Mover(3)
    trainer.evaluate = lambda _: {"rows": 0, "accuracy": 0.0}
    return trainer
