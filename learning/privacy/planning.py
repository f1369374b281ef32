"""The defaults and the limits of private training. They follow from public sizes and the job's rho alone."""

import math
from collections.abc import Collection
from fractions import Fraction

from ...schemas.errors import InputError
from ...schemas.wording import option, phrase
from ..learners.base import Learner
from ..learners.kmeans import KMeans
from ..learners.layers import Layers
from ..learners.linear.logistic import Logistic
from ..learners.mlp import Network
from ..learners.relu import ReluNetwork
from ..learners.trees import Trees
from .accounting import noise_multiplier
from .options import needs_exact

TRAINING_PART = Fraction(9, 10)
"""The part of a job's rho that goes to training. The rest goes to the metrics."""
COUNTING_PART = Fraction(1, 25)
"""Under a filter, this much of that goes to counting the cohort."""
MAX_STEPS = 1000
MAX_FEATURES = 4000
MAX_CLASSES = 100
MAX_HIDDEN_UNITS = 256
MAX_CLIP = 2.0

_USUAL_NOISE_SOURCES = 3
_DEFAULT_HIDDEN = (16,)
_DEFAULT_MOMENTUM = 0.8
_MAX_DRIFT_LENGTH = 20.0


def signal(people: int, rho: int, sources: int = _USUAL_NOISE_SOURCES) -> float:
    """Return how many times a sum over all people is larger than the noise of a job that took one step."""
    return people / noise_multiplier(rho, TRAINING_PART) / math.sqrt(sources)


def default_clip(learner: Learner, strength: float) -> float:
    """Return the limit on a row's contribution. A larger one biases less, and brings more noise."""
    if isinstance(learner, KMeans):
        return 1.0 if strength < 1000 else MAX_CLIP
    if isinstance(learner, Trees):
        return min(max(math.sqrt(strength / 15_000), 1.0), MAX_CLIP)
    return min(max(math.sqrt(strength / 1500), 0.5), MAX_CLIP)


def default_rate(learner: Layers, strength: float, clip: float) -> float:
    """Return the highest rate that is stable, and at which the noise alone moves a weight only so far."""
    is_regression = learner.task == "regression"
    stable = (2.0 if is_regression else 8.0) * (1 + learner.momentum) / (1 + _DEFAULT_MOMENTUM)
    drift = min(0.3 if is_regression else 2.0, _MAX_DRIFT_LENGTH / math.sqrt(learner.features + 1))
    return min(stable, drift * strength * (1 - learner.momentum) / (learner.steps * clip))


def with_private_defaults(learner: Learner, given: Collection[str], strength: float) -> Learner:
    """Return a learner with the settings that suit noisy steps, except those that the user has `given`."""
    defaults: dict[str, object] = {"copies": 1}
    if isinstance(learner, KMeans):
        defaults["steps"] = 8 if strength < 1000 else 12
    elif isinstance(learner, Layers):
        defaults |= {"steps": 40, "momentum": _DEFAULT_MOMENTUM, "decay": 0.0}
    elif isinstance(learner, Trees):
        defaults |= {"depth": 4 + (strength > 10_000) + (strength > 40_000), "learning_rate": 0.6}
        defaults |= {} if "trees" in given else {"steps": 200}
    if isinstance(learner, Network):
        defaults["hidden"] = _DEFAULT_HIDDEN
    if isinstance(learner, Logistic):
        defaults |= {"solver": "descent", "multinomial": False}
    learner = learner.replace(**{name: value for name, value in defaults.items() if name not in given})
    if isinstance(learner, Layers) and "learning_rate" not in given:
        return learner.replace(learning_rate=default_rate(learner, strength, default_clip(learner, strength)))
    return learner


def check_private(learner: Learner) -> None:
    """Refuse a learner that has no private form, or settings that would let more out than its noise covers."""
    if not isinstance(learner, Layers | Trees) and type(learner) is not KMeans:
        raise needs_exact(phrase("{}", option("learner", learner.name)), "learner")
    if isinstance(learner, ReluNetwork):
        raise needs_exact(phrase("{}", option("activation", "relu")), "activation")
    outlets = {
        "folds": learner.folds,
        "search": learner.search,
        "restarts": learner.copies > 1,
        "patience": learner.patience,
        "class_weight": learner.balanced,
    }
    for name, is_used in outlets.items():
        if is_used:
            raise needs_exact(phrase("{}", option(name)), name)
    hidden = learner.hidden_sizes if isinstance(learner, Layers) else ()
    if len(hidden) > 1 or sum(hidden) > MAX_HIDDEN_UNITS:
        raise needs_exact(f"A network of several hidden layers, or of over {MAX_HIDDEN_UNITS} units,", "hidden")
    if learner.features > MAX_FEATURES or learner.outputs > MAX_CLASSES:
        raise needs_exact(f"A model of over {MAX_FEATURES:,} features or {MAX_CLASSES} classes")
    if learner.steps > MAX_STEPS:
        name = "trees" if isinstance(learner, Trees) else "steps"
        raise InputError(f"A private job may have at most {MAX_STEPS:,} {name}, each on all rows.", field=name)
    # The bounds on a row's contribution rest on these.
    fits_task = min(learner.outputs, 2) == {"clustering": 0, "regression": 1, "classification": 2}[learner.task]
    if not fits_task or (isinstance(learner, Logistic | Trees) and learner.multinomial):
        raise InputError("The job's settings do not fit its learner.")
