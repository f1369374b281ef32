"""Random array code on shares against floats, with a worst-case error carried beside each value.

Each seed also checks that no public bound is too low, and some that compiled code sends the very bytes that numpy does.
"""

import numpy as np
import pytest
from parties import run_parties

from warifu.sharing import ops
from warifu.sharing.protocols import comparison, curves, ordering
from warifu.sharing.runtime import buffers

ULP = 2.0**-16
LARGEST = 500
SHAPES = [(3, 5), (3, 5), (5,), (3, 1), (5, 3), (1, 5), (2, 3, 5), (1,), (5, 5)]


class Program:
    """Steps that each add a value to a pool. `errors` has how far shares may be from `values`."""

    def __init__(self, seed, length=18):
        self.random = random = np.random.default_rng(seed)
        shapes = [self.pick(SHAPES) for _ in range(3)]
        self.inputs = [np.round(random.uniform(-4, 4, shape) / ULP) * ULP for shape in shapes]
        self.values = list(self.inputs)
        self.errors = [np.zeros(shape) for shape in shapes]
        self.steps = []
        while len(self.steps) < length:
            self._try_step()
        self.outputs = {len(self.values) - 1, *random.integers(3, len(self.values), 5).tolist()}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def _try_step(self):
        count = len(self.values)
        i, j = (max(0, count - int(self.random.geometric(0.3))) for _ in range(2))
        x, y, ex, ey = self.values[i], self.values[j], self.errors[i] + ULP, self.errors[j] + ULP
        try:
            name, function, error = self._operation(x, y, ex, ey)
            value = np.asarray(function(x, y), float)
            error = np.broadcast_to(error(), value.shape)
        except (ValueError, IndexError, ops.RangeError):
            return
        if value.ndim and 0 < value.size < 400 and np.abs(value).max() < LARGEST and error.max() < 0.02:
            self.steps.append((f"{name}({i}, {j}) {value.shape}", function, i, j))
            self.values.append(value)
            self.errors.append(error)

    def _operation(self, x, y, ex, ey):
        random, pick = self.random, self.pick
        shape = pick([(), (), x.shape[-1:], (2, *[1] * x.ndim), x.shape])
        whole = random.integers(-4, 5, shape) if shape else pick([-3, -1, 0, 1, 2, 16])
        real = random.uniform(-2, 2, shape) if shape else pick([0.5, 1.0, -0.3, 0.01, -(2.0**-6), 7.25])
        axis = int(random.integers(-x.ndim, 0))
        index = pick([np.s_[::-1], np.s_[..., 1:], np.s_[..., ::2], np.s_[..., None], np.s_[0], np.s_[..., [0, 0, -1]]])
        limit = 2.0 ** np.ceil(np.log2(np.abs(x).max() + 1))
        tolerance = pick([ULP, ULP, 2.0**-8])
        gaps = np.abs(x[..., None] - x[..., None, :]) + 9 * np.eye(x.shape[-1])
        unsure_order = float(gaps.min() <= 2 * ex.max() + 4 * tolerance)
        table = random.uniform(-2, 2, x.shape[-1])
        matrix = random.integers(-2, 3, (x.shape[-1], 2))
        product = "product", lambda a, b: a * b, lambda: abs(x) * ey + abs(y) * ex + ex * ey

        def matmul_error(a, b, ea, eb):
            return abs(a) @ eb + ea @ abs(b) + ea @ eb

        def flat(a):
            if a.ndim < 2:
                raise ValueError
            return a

        return pick([
            ("add", lambda a, b: a + b, lambda: ex + ey),
            ("subtract", lambda a, b: a - b, lambda: ex + ey),
            product,
            product,
            ("square", lambda a, b: a * a, lambda: 2 * abs(x) * ex + ex * ex),
            ("negate", lambda a, b: -a, lambda: ex),
            ("plus whole", lambda a, b: a + whole, lambda: ex),
            ("real minus", lambda a, b: real - a, lambda: ex + ULP),
            ("times whole", lambda a, b: a * whole, lambda: ex * np.abs(whole)),
            ("times real", lambda a, b: a * real, lambda: ex * np.abs(real) + (abs(x) + 1) * ULP),
            ("rounded", lambda a, b: ops.rounded(a), lambda: ex),
            ("matmul", lambda a, b: a @ b, lambda: matmul_error(flat(x), flat(y), ex, ey)),
            ("matmul mT", lambda a, b: a @ b.mT, lambda: matmul_error(flat(x), y.mT, ex, ey.mT)),
            ("matmul public", lambda a, b: a @ matrix, lambda: flat(ex) @ abs(matrix)),
            ("gram", lambda a, b: ops.gram(a), lambda: matmul_error(x.mT, x, ex.mT, ex)),
            ("sum", lambda a, b: a.sum(axis, keepdims=True), lambda: ex.sum(axis, keepdims=True)),
            ("cumsum", lambda a, b: a.cumsum(axis), lambda: ex.cumsum(axis)),
            ("index", lambda a, b: a[index], lambda: ex[index]),
            ("mT", lambda a, b: a.mT, lambda: ex.mT),
            ("reshape", lambda a, b: a.reshape(-1, x.shape[0]), lambda: ex.reshape(-1, x.shape[0])),
            ("join", lambda a, b: ops.concatenate([a, b], axis), lambda: np.concatenate([ex, ey], axis)),
            ("within", lambda a, b: ops.within(a, limit), lambda: ex),
            ("clip", lambda a, b: ops.clip(a, 1.5), lambda: 3 * ex + 4 * ULP),
            ("minimum", ops.minimum, lambda: 3 * (ex + ey)),
            ("negative", lambda a, b: ops.negative(a, tolerance), lambda: 1.0 * (abs(x) <= ex + tolerance)),
            ("sigmoid", lambda a, b: ops.sigmoid(a), lambda: ex / 4 + 4e-4),
            ("exp", lambda a, b: ops.exp(a - int(limit)), lambda: ex + 4e-5),
            ("reciprocal", lambda a, b: ops.reciprocal(a + (limit + 0.5), 0.5, 2 * limit + 1), lambda: 5 * ex + 1e-4),
            ("ranks", lambda a, b: ops.ranks(a, tolerance), lambda: unsure_order + (x.shape[-1] < 2)),
            ("smallest", lambda a, b: ops.smallest(a, tolerance), lambda: unsure_order + (x.shape[-1] < 2)),
            ("lookup", lambda a, b: ops.lookup(table, ops.ranks(a)), lambda: unsure_order + ULP + (x.shape[-1] < 2)),
        ])  # fmt: skip

    def run(self, bound, workers, masked):
        def circuit(*inputs):
            pool = list(inputs)
            for _, function, i, j in self.steps:
                pool.append(function(pool[i], pool[j]))
            for number, secret in enumerate(pool):
                assert (np.abs(self.values[number]) - self.errors[number]).max() <= secret.bound, number
            return {str(number): pool[number] for number in sorted(self.outputs)}

        def program(engine, first, *others):
            if masked and len(first.shape) == 2:
                first = engine.for_reuse(first)
            engine.release(0, engine.run(circuit, first, *others))

        return run_parties(program, self.inputs, [bound] * 3, workers, common_seed=bytes(range(32)))


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 60))])
def test_random_programs_agree_with_floats(seed, monkeypatch):
    program = Program(seed)
    if seed % 2:  # take the protocols for large arrays
        for module in (comparison, curves, ordering):
            monkeypatch.setattr(module, "ROUND_BYTES", 0)
    settings = program.pick([4.0, 4.0, 600.0, 2.0**27]), program.pick([2, 3]), program.pick([False, True])
    monkeypatch.setattr(buffers, "RUNS_WORTH_COMPILING", np.inf)
    run = program.run(*settings)
    for name, value in run.opened().items():
        expected, error = program.values[int(name)], program.errors[int(name)]
        assert value.shape == expected.shape
        assert (np.abs(value - expected) <= error + ULP).all(), (name, [step[0] for step in program.steps])
    if seed % 5 == 0:
        monkeypatch.setattr(buffers, "RUNS_WORTH_COMPILING", 0)
        again = program.run(*settings)
        assert again.sent == run.sent
        assert all((again.opened()[name] == value).all() for name, value in run.opened().items())
