"""From the options that a user gave, and a table's size, to a job's exact settings."""

from typing import Any

from ..schemas.errors import InputError
from ..schemas.jobs import MAX_STEPS, Task, Training
from .learners.registry import learner_for
from .limits import MAX_UNITS_PER_STEP, check_size
from .options import CLUSTERING, Options
from .privacy.disclosure import MIN_GROUP_ROWS, fewest_rows

_USUAL_GRID_RULES, _MAX_GRID_RULES, _MAX_SETS = 81, 625, 16
_USUAL_SCATTERED_RULES, _MAX_SCATTERED_RULES = 24, 128
_CLUSTERING_WORK = 300_000


def settle(
    options: Options, task: Task, rows: int, features: int, outputs: int, numeric: bool = True, guarded: bool = False
) -> Training:
    """`numeric` says that every feature is a number, as a grid of fuzzy rules needs."""
    draft = Training(
        learner=options.learner, task=task, rows=rows, features=features, outputs=outputs, search=options.search,
        patience=options.patience or 0, folds=options.folds, keep_shared=options.keep_shared, seed=options.seed,
        momentum=0.9 if options.momentum is None else options.momentum, steps=1, batch_size=1, learning_rate=1.0,
        guarded=guarded,
    )  # fmt: skip
    draft = draft.replace(**_shape(options, draft, numeric))
    draft = draft.replace(copies=options.particles or options.restarts or _copies(draft))
    if draft.is_least_squares and options.batch_size:
        raise InputError("Least squares uses all rows in every step. Leave out --batch-size.")
    work = draft.models * learner_for(draft.replace(rules=draft.rules[-1:])).work_a_row
    usual_batch_size = min(_batch_size(draft, work), max(1, MAX_UNITS_PER_STEP // work))
    draft = draft.replace(batch_size=min(rows, options.batch_size or usual_batch_size))
    steps_a_pass = 1 if draft.is_least_squares else rows // draft.batch_size
    steps = options.steps or (options.epochs * steps_a_pass if options.epochs else _steps(draft, steps_a_pass))
    iterations = options.iterations or {None: 1, "pso": 200, "hpso": 10}[options.search]
    if steps * iterations > MAX_STEPS:
        raise InputError(f"That is {steps * iterations:,} steps, and the limit is {MAX_STEPS:,}. Lower --epochs.")
    training = draft.replace(
        iterations=iterations,
        steps=steps * iterations,
        learning_rate=options.learning_rate or usual_rate(draft),
        decay=_decay(draft) if options.decay is None else options.decay,
    )
    check_size(training)
    return training


def _shape(options: Options, draft: Training, numeric: bool) -> dict[str, Any]:
    if draft.learner == "mlp":
        return {"hidden": options.hidden or (10 if draft.search else 32,)}
    if draft.learner != "fuzzy":
        return {"clusters": options.clusters or 1}
    grids = [sets**draft.features for sets in range(2, _MAX_SETS + 1)] if numeric else []
    usual_grids = [rules for rules in grids[1:4] if rules <= _USUAL_GRID_RULES]
    # With a threshold the system starts small, because fewer rules are easier to read.
    if options.rules in grids or (usual_grids and not options.rules):
        first = options.rules or (grids[0] if options.stop_at else usual_grids[-1])
        larger, grid = [rules for rules in grids if first < rules <= _MAX_GRID_RULES][:5], True
    else:
        most = min(_MAX_SCATTERED_RULES, fewest_rows(draft) // MIN_GROUP_ROWS if draft.guarded else draft.rows // 4)
        first = options.rules or max(2, min(8 if options.stop_at else _USUAL_SCATTERED_RULES, most))
        larger, grid = [first << doublings for doublings in range(1, 6) if first << doublings <= most], False
    return {"rules": (first, *larger) if options.stop_at else (first,), "grid": grid}


def _copies(draft: Training) -> int:
    if draft.search:
        return 10
    # Comparisons grow with the square of the clusters, so many clusters get fewer restarts.
    return min(10, max(2, 120 // draft.clusters)) if draft.learner in CLUSTERING else 1


def _batch_size(draft: Training, work: int) -> int:
    if draft.is_least_squares:
        return 64  # only the scale of its sums
    if draft.learner in CLUSTERING:
        return max(64, min(1000, _CLUSTERING_WORK // work))
    if draft.learner == "linear":
        return max(128, min(4096, 100_000 // work))
    return 32 if draft.search else 128 if draft.rows <= 200_000 else 512


def _steps(draft: Training, steps_a_pass: int) -> int:
    """With a search, those of one iteration."""
    if draft.search == "pso":
        return 1
    if draft.learner in CLUSTERING:
        steps = (30 if draft.batch_size == draft.rows else 60) * (2 if draft.learner == "neural-gas" else 1)
        return steps // 5 if draft.search else steps
    if draft.search:
        return 100 if draft.task == "classification" else 300
    if draft.learner == "linear":
        return max(300, 4 * steps_a_pass)
    # Small tables need many passes and large ones few, but every row should be seen once.
    return max(200 if draft.learner == "fuzzy" else 400, steps_a_pass, min(40 * steps_a_pass, 2000))


def usual_rate(training: Training) -> float:
    classifying = training.task == "classification"
    if training.learner in CLUSTERING:
        return 1.0
    if training.is_least_squares:
        return 0.5
    # Small batches are noisy.
    if training.learner == "linear":
        caution = min(1.0, training.batch_size / min(training.rows, 8 * training.features))
        return 6.0 * max(0.2, training.batch_size / training.rows) * caution
    caution = min(1.0, training.batch_size / 16)
    if training.learner == "fuzzy":
        # Scattered rules overlap widely, and at a grid's rate they soon learn the noise.
        return (0.5 if training.grid else 0.05) * caution
    # The loss curves more sharply the more units feed an output.
    return (0.5 if classifying else 0.05) * caution * min(1.0, 32 / max(training.hidden))


def _decay(draft: Training) -> float:
    if draft.learner == "mlp":
        return (0.5 if draft.search and draft.task == "classification" else 0.1) / draft.rows
    # This is scikit-learn's C = 1. Without it, separable classes have no finite coefficients.
    return 1 / draft.rows if (draft.learner, draft.task) == ("linear", "classification") else 0.0
