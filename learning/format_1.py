"""How version 0.1 stored a job's settings. Finished jobs, model files and the seals of kept models still hold them.

Format 1 has one flat record of settings for all learners. Nothing here may change.
"""

from ..schemas.jobs import LearnerSettings

TRAINING_DEFAULTS: LearnerSettings = {
    "learner": None,
    "task": None,
    "rows": None,
    "features": None,
    "outputs": None,
    "hidden": (),
    "clusters": 1,
    "rules": (),
    "grid": False,
    "search": None,
    "copies": 1,
    "iterations": 1,
    "steps": None,
    "batch_size": None,
    "learning_rate": None,
    "momentum": 0.9,
    "decay": 0.0,
    "patience": 0,
    "folds": None,
    "keep_shared": False,
    "guarded": False,
    "divided": False,
    "stop_at": 0.0,
    "seed": 0,
}
"""Every setting in the order in which it was packed, with its value for a learner that does not use it."""
