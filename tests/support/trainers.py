"""Operators' own classes, for `--client trainers:NAME`."""

import time
from functools import partial

import numpy as np

SIZE = 600_000  # more than one piece


class Mover:
    """Moves the model by amounts that depend only on its number, and has ten rows for each of that."""

    averaged = ("variance",)

    def __init__(self, number, size=8, spoil=None, pause=0.0):
        self.number, self.rows, self.size, self.spoil, self.pause = number, 10 * number, size, spoil, pause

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
        return np.random.default_rng(self.number).normal(size=(2, self.size // 2))

    def fit(self, arrays, lesson):
        for _ in lesson.batches() if self.pause else ():
            time.sleep(self.pause)
        arrays["weights"] += self.move()
        arrays["single"] += 0.25
        arrays |= {"count": arrays["count"] + 1000, "variance": np.float32([0, 500])}
        return self.spoil(self, arrays) if self.spoil and lesson.version else arrays

    def evaluate(self, arrays):
        return {"rows": self.number, "accuracy": 1 / self.number}


def _without_rows(trainer, arrays):
    trainer.rows = 0
    return arrays


def _crashing(trainer, arrays):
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
globals().update({name: partial(Mover, 3, spoil=spoil) for name, spoil in SPOILS.items()})
for _number in range(1, 11):
    globals()[f"small{_number}"] = partial(Mover, _number)
    globals()[f"large{_number}"] = partial(Mover, _number, SIZE)
slow = partial(Mover, 100, pause=0.05)


def unscored():
    trainer = Mover(3)
    trainer.evaluate = lambda _: {"rows": 0, "accuracy": 0.0}
    return trainer
