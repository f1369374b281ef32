"""Compiled code gives the bits that numpy gives, and numpy takes over where nothing can be compiled."""

import ctypes
import operator
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parties import run_parties

from warifu.sharing import logistic, ops, ring
from warifu.sharing.compiling.binding import CompiledRoutine
from warifu.sharing.compiling.memory import Allocator, Memory
from warifu.sharing.runtime import buffers
from warifu.sharing.runtime.interpreter import Interpreter
from warifu.sharing.tracing.graph import apply, public_input, take
from warifu.sharing.tracing.routines import Routine

TYPES = [np.uint8, np.uint16, np.uint32, np.uint64, np.int16, np.int32, np.int64]
OPERATORS = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
SHIFTS = [operator.lshift, operator.rshift]


def random_graph(random, side):
    """Return the inputs and all nodes of a graph. Every shape broadcasts to a square."""
    shapes = [(side, side), (side, side), (1, side), (side, 1), (1, 1)]
    inputs = [public_input(shape, np.dtype(random.choice(TYPES))) for shape in shapes]
    nodes = list(inputs)
    table = random.integers(-(2**15), 2**15, 64).astype(random.choice(TYPES))
    makers = [
        *[lambda one, other: random.choice(OPERATORS)(one, other.astype(one.dtype))] * 4,
        lambda one, other: random.choice(SHIFTS)(one, other.astype(one.dtype) & 127),
        lambda one, _: random.choice(OPERATORS + SHIFTS)(one, int(random.integers(70))),
        lambda one, _: -one.astype(random.choice(TYPES)),
        lambda one, _: take(table, one),
        lambda one, _: one.astype(np.uint32).count_bits(),
        lambda one, _: one.astype(np.uint64).total().reshape((1, 1)),
        lambda one, _: (one.astype(np.int32).astype(np.float64) * 0.37 + 0.5).astype(np.int64),
        lambda one, _: one.mT,
        lambda one, _: one[::-1],
        lambda one, _: one[:, random.permutation(one.shape[1])],
        lambda one, _: one.mT.reshape(one.shape),
        lambda one, _: apply(np.sort, one),
    ]
    for _ in range(40):
        one, other = (nodes[-1 - min(random.geometric(0.2), len(nodes) - 1)] for _ in range(2))
        nodes.append(random.choice(makers)(one, other))
    return inputs, nodes


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), side=st.sampled_from([1, 2, 3, 5, 8]))
def test_any_graph_compiles_to_numpys_bits(seed, side):
    random = np.random.default_rng(seed)
    inputs, nodes = random_graph(random, side)
    stages = [{node: node for node in part} for part in (nodes[10:25:4], nodes[25::3])]
    stages[1] = {node: node for node in stages[1] if node not in stages[0]}
    routine = Routine(stages, first_worker=True)
    wanted, found = ({node: np.zeros(node.shape, node.dtype) for each in stages for node in each} for _ in range(2))
    runners = [Interpreter(routine, {}, wanted), CompiledRoutine(routine, {}, found, Allocator(Memory()))]
    for _ in range(2):
        values = {node: random.integers(2**64, size=node.shape, dtype=np.uint64).astype(node.dtype) for node in inputs}
        for runner in runners:
            runner.begin(values)
            runner.run(0)
            runner.run(1)
        assert all(np.array_equal(found[node], wanted[node]) for node in wanted)


def every_protocol(x, weights, rate):
    scores = x @ weights
    nearest = ops.smallest(scores)
    return {
        "curves": ops.sigmoid(scores) * ops.exp(-x * x).sum(-1, keepdims=True) * rate,
        "probabilities": logistic.softmax(scores[:50]),
        "counts": nearest.mT @ ops.clip(x, 1) + ops.gram(x)[:1],
        "ranks": ops.lookup(np.arange(7.0), ops.ranks(scores[:50])),
    }


def messages_and_results(rows):
    def program(engine, x, weights):
        for rate in (0.3, 0.4):
            engine.release(0, engine.run(every_protocol, x, weights, rate))

    random = np.random.default_rng(0)
    arrays = [random.normal(size=(rows, 5)), random.normal(size=(5, 7))]
    run = run_parties(program, arrays, [8, 8], common_seed=bytes(32))
    return run.sent, {name: value.tolist() for name, value in run.opened().items()}


@pytest.mark.parametrize("rows", [53, pytest.param(5001, marks=pytest.mark.slow)])
def test_workers_send_the_same_bytes_with_and_without_compiling(rows, monkeypatch):
    monkeypatch.setattr(buffers, "RUNS_WORTH_COMPILING", 0)
    compiled = messages_and_results(rows)
    monkeypatch.setattr(buffers, "can_compile", lambda: False)
    monkeypatch.setattr("warifu.sharing.compiling.products.can_compile", lambda: False)
    assert messages_and_results(rows) == compiled


def test_circuit_that_runs_often_is_compiled_and_one_that_runs_once_is_not(monkeypatch):
    bound = []
    original = CompiledRoutine.__init__
    monkeypatch.setattr(CompiledRoutine, "__init__", lambda *arguments: bound.append(original(*arguments)))

    def square(x):
        return {"square": x * x}

    run_parties(lambda engine, x: engine.run(square, x), [np.ones(9)], [1])
    assert not bound
    run_parties(lambda engine, x: [engine.run(square, x) for _ in range(200)], [np.ones(9)], [1])
    assert len(bound) == 4


def deny_executable_memory():
    """Do to this process what systemd's MemoryDenyWriteExecute does. Return False if the kernel is too old for it."""
    set_mdwe, refuse_exec_gain = 65, 1
    return ctypes.CDLL(None).prctl(set_mdwe, *map(ctypes.c_ulong, (refuse_exec_gain, 0, 0, 0))) == 0


def square_without_executable_memory():
    if not deny_executable_memory():
        print("unsupported")
        return
    buffers.RUNS_WORTH_COMPILING = 0
    x = ring.decode(ring.encode(np.random.default_rng(0).normal(size=(80, 80))))
    run = run_parties(lambda engine, x: engine.release(0, engine.run(lambda x: {"y": x @ x}, x)), [x], [8])
    print(buffers.can_compile(), np.abs(run.opened()["y"] - x @ x).max() < 1e-4)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs prctl")
def test_numpy_takes_over_where_executable_memory_is_denied():
    here = Path(__file__).parent
    script = f"import sys; sys.path += {[str(here), str(here.parent / 'support')]}; import test_compiling as module\n"
    script += "module.square_without_executable_memory()"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    if output == "unsupported\n":
        pytest.skip("it needs Linux 6.3")
    assert output == "False True\n"
