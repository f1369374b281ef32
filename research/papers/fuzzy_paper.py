"""The fuzzy paper's Table IV and its obstacle avoidance, run on the code of its own protocol, without a bus."""

from functools import partial

import numpy as np

from ...learning.sdcd.fuzzy import FuzzyServer, FuzzyWorker
from ...learning.sdcd.parties import Together, opened
from ...learning.sdcd.shares import in_sum
from . import obstacles
from .experiments import Budget, Result, Results, Rows, error_results, function_rows
from .figures import FUNCTIONS_IV
from .functions import FUZZY

_EPOCHS_AT_EFFORT_1 = {1: 150, 3: 100, 10: 50}
"""Table IV's, by the number of servers. An epoch costs more with more servers."""
_THRESHOLD = 1e-5
"""The error at which training stops. Table IV prints it as 0.10."""
_MIN_EPOCHS_TO_STOP_EARLY = 1001
"""Only a long run can reach the threshold, so a shorter one is spared computing the error in every epoch."""


def table_iv(servers: int, budget: Budget) -> Results:
    """Yield the errors of fuzzy systems that approximate Eqs. 19 to 22."""
    rows = function_rows(FUNCTIONS_IV, budget.trials)
    learn = rows["learn"]
    lowest_inputs = np.repeat([FUZZY[equation].lowest_input for equation in FUNCTIONS_IV], budget.trials)
    lows = np.broadcast_to(lowest_inputs, learn.inputs.shape[1:])
    domains = np.stack([lows, np.ones(lows.shape)])
    epochs = budget.steps(_EPOCHS_AT_EFFORT_1[servers], 50_000)
    threshold = _THRESHOLD if epochs >= _MIN_EPOCHS_TO_STOP_EARLY else 0.0
    parameters = _train(learn, domains, servers, epochs, threshold)
    for measure, part in rows.items():
        errors = [
            np.square(_predict(parameters, problem, part.inputs[..., problem]) - part.targets[:, 0, problem]).mean()
            for problem in range(part.problems)
        ]
        yield from error_results(FUNCTIONS_IV, measure, np.array(errors))


def obstacle_avoidance(servers: int, budget: Budget) -> Results:
    """Yield, for each scenario of the paper's Table V, 100 for a trial that succeeds and 0 for one that fails."""
    table = np.column_stack(list(obstacles.training_table().values()))
    random = np.random.default_rng(0)
    rows = Rows.split(np.stack([random.permutation(table) for _ in range(budget.trials)], -1))
    domains = obstacles.DOMAINS[..., None].repeat(budget.trials, -1)
    epochs = budget.steps(150, 5000 if servers == 1 else 1000)
    parameters = _train(rows, domains, servers, epochs, threshold=0, rate=0.05, pace=0.02, spread=0.0)

    def steer(trial: int, seen: dict[str, np.ndarray]) -> np.ndarray:
        return _predict(parameters, trial, np.column_stack(list(seen.values())))

    for scenario in obstacles.SCENARIOS:
        successes = [obstacles.drive(partial(steer, trial), scenario).succeeded for trial in range(budget.trials)]
        yield Result(scenario, "success", 100.0 * np.array(successes))


def _train(
    rows: Rows, domains: np.ndarray, servers: int, epochs: int, threshold: float, **rates: float
) -> dict[str, np.ndarray]:
    """Train a fuzzy system for each problem, and return the opened parameters."""
    random = np.random.default_rng(0)
    worker = FuzzyWorker(in_sum(rows.inputs, servers, random), in_sum(rows.targets, servers, random))
    server = FuzzyServer(Together(worker), rows.length, 0, domains, **rates)
    server.start(1)
    server.train(epochs * rows.length, threshold)
    return opened(FuzzyWorker, worker.parameters)


def _predict(parameters: dict[str, np.ndarray], problem: int, inputs: np.ndarray) -> np.ndarray:
    """Return the outputs of one problem's fuzzy system. The paper calls its parameters a, b and c."""
    centres, widths, consequents = (parameters[name][..., 0, problem] for name in "abc")
    strengths = np.exp(-0.5 * np.square((inputs[:, None] - centres) / widths).sum(-1))
    return strengths @ consequents / strengths.sum(1)
