"""Turns a user's options and a table's size into a learner with exact settings. The learner supplies the defaults."""

from contextlib import suppress

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_STEPS, ReleasePolicy
from ...schemas.wording import phrase
from ..columns import TableShape
from ..learners.base import MAX_UNITS_PER_STEP, Learner
from ..learners.options import ClassWeightOptions, LearnerOptions, RestartOptions, SearchOptions

USUAL_PARTICLES = 10
USUAL_ITERATIONS = {"pso": 200, "hpso": 10}


def plan_learner(kind: type[Learner], options: LearnerOptions, shape: TableShape, policy: ReleasePolicy) -> Learner:
    """Return the learner that a job will run, with every default filled in."""
    kind = kind.for_task(shape.task)
    own_settings = kind.own_settings(options, shape, policy)
    learner = kind.for_settings(own_settings)(
        task=shape.task,
        rows=shape.rows,
        features=shape.features,
        outputs=shape.outputs,
        patience=options.patience or 0,
        seed=options.seed,
        balanced=isinstance(options, ClassWeightOptions) and options.class_weight == "balanced",
        **own_settings,
    )
    learner = with_copies(learner, options)

    affordable_rows = max(1, MAX_UNITS_PER_STEP // learner.batch_work_per_row)
    batch_size = options.batch_size or min(learner.default_batch_size(), affordable_rows)
    learner = learner.replace(batch_size=min(shape.rows, batch_size))

    learner = learner.replace(
        steps=total_steps(_steps_per_iteration(learner, options), learner.iterations),
        learning_rate=options.learning_rate or learner.default_learning_rate(),
    )
    learner.check()
    # Folds come last, so that they change no default.
    return (
        _with_folds(learner, options.folds, stops_early=bool(options.patience or options.stop_at))
        if options.folds
        else learner
    )


def _with_folds(learner: Learner, folds: int, stops_early: bool) -> Learner:
    """Return the learner with its folds, in the fewest further passes that keep a step within the limits."""
    # Models that train together stop together, and the folds must not decide when the returned one does.
    fewest = 0 if learner.trains_folds_alongside and not stops_early else 1
    for passes in range(fewest, folds):
        with suppress(InputError):
            planned = learner.replace(folds=folds, fold_passes=passes)
            planned.check()
            return planned
    planned = learner.replace(folds=folds, fold_passes=folds)
    planned.check()
    return planned


def with_copies(learner: Learner, options: LearnerOptions) -> Learner:
    """Return the learner with its swarm, or else its number of restarts."""
    if isinstance(options, SearchOptions) and options.search:
        return learner.replace(
            search=options.search,
            copies=options.particles or USUAL_PARTICLES,
            iterations=options.iterations or USUAL_ITERATIONS[options.search],
        )
    if isinstance(options, RestartOptions) and options.restarts:
        return learner.replace(copies=options.restarts)
    return learner.replace(copies=learner.default_copies())


def _steps_per_iteration(learner: Learner, options: LearnerOptions) -> int:
    if options.step_count:
        return options.step_count
    if options.epochs:
        return options.epochs * learner.steps_per_epoch
    return 1 if learner.search == "pso" else learner.default_steps()


def total_steps(steps_per_iteration: int, iterations: int) -> int:
    """Return the steps of all iterations, or refuse that many."""
    steps = steps_per_iteration * iterations
    if steps > MAX_STEPS:
        raise InputError(
            f"That is {steps:,} steps, and the limit is {MAX_STEPS:,}.",
            field="epochs",
            remedy=phrase("Lower {epochs}."),
        )
    return steps
