"""From the options that a user gave, and a table's size, to a job's exact settings."""

import math
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from ..schemas.errors import InputError
from ..schemas.jobs import MOST_CELLS, MOST_STEPS, Count, Hidden, Job, Learner, Rate, Seed, Steps, Task, Training
from .training import learner_for

MOST_PARAMETERS = 2_000_000
MOST_UNITS_A_STEP = 600_000


class Options(BaseModel):
    """None leaves the choice to `settle`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    learner: Learner = "mlp"
    task: Task | None = None
    hidden: Hidden | None = None
    epochs: Count | None = None
    steps: Steps | None = None
    batch_size: Count | None = None
    learning_rate: Rate | None = None
    seed: Seed = 0

    @classmethod
    def checked(cls, **given: Any) -> "Options":
        if isinstance(given.get("hidden"), int):
            given["hidden"] = (given["hidden"],)
        try:
            options = cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            option = "--" + str(problem["loc"][0]).replace("_", "-")
            raise InputError(f"{option} cannot be {problem['input']!r}. {problem['msg']}.") from None
        if options.epochs and options.steps:
            raise InputError("Give --epochs or --steps, not both.")
        if options.hidden == ():
            raise InputError("--hidden needs at least one layer.")
        return options


def settle(options: Options, task: Task, rows: int, features: int, outputs: int) -> Training:
    batch_size = min(rows, options.batch_size or (128 if rows <= 200_000 else 512))
    steps_a_pass = rows // batch_size
    # Small tables need many passes and large ones few, but every row should be seen once.
    steps = max(400, steps_a_pass, min(40 * steps_a_pass, 2000))
    steps = options.steps or (options.epochs * steps_a_pass if options.epochs else steps)
    if steps > MOST_STEPS:
        raise InputError(f"That is {steps:,} steps, and the limit is {MOST_STEPS:,}. Lower --epochs.")
    hidden = options.hidden or (32,)
    training = Training(
        learner=options.learner,
        task=task,
        features=features,
        outputs=outputs,
        hidden=hidden,
        steps=steps,
        batch_size=batch_size,
        learning_rate=1.0,
        decay=0.1 / rows,
        seed=options.seed,
    )
    check_size(training)
    return training.but(learning_rate=options.learning_rate or usual_rate(training))


def usual_rate(training: Training) -> float:
    # The loss curves more sharply the more units feed an output, and small batches are noisy.
    caution = min(1.0, 32 / max(training.hidden)) * min(1.0, training.batch_size / 16)
    return (0.5 if training.task == "classification" else 0.05) * caution


def check_size(training: Training) -> None:
    """Refuse, before anything is allocated, a job that no server should be asked to hold."""
    learner = learner_for(training)
    parameters = sum(map(math.prod, learner.layout.values()))
    if parameters > MOST_PARAMETERS:
        raise InputError(
            f"The model would have {parameters:,} parameters, and the limit is {MOST_PARAMETERS:,}. Lower --hidden."
        )
    units = training.batch_size * learner.work_a_row
    if units > MOST_UNITS_A_STEP:
        raise InputError(
            f"One step would compute {units:,} units, and the limit is {MOST_UNITS_A_STEP:,}. Lower --batch-size."
        )


def check_job(job: Job) -> None:
    training = job.training
    if any(len(use.columns) != training.features + training.outputs for use in job.tables):
        raise InputError("The job's tables do not have the columns that its settings need.")
    if job.rows * (training.features + training.outputs) > MOST_CELLS:
        raise InputError(f"A job's tables may hold {MOST_CELLS:,} numbers in all.")
    check_size(training)
