"""The learners by name."""

from ...schemas.jobs import Training
from .base import Learner
from .fuzzy import Fuzzy
from .kmeans import KMeans
from .linear import LeastSquares, Logistic
from .mlp import Network
from .neural_gas import NeuralGas

_LEARNERS: dict[str, type[Learner]] = {
    "mlp": Network,
    "linear": Logistic,
    "fuzzy": Fuzzy,
    "kmeans": KMeans,
    "neural-gas": NeuralGas,
}


def learner_for(training: Training) -> Learner:
    return (LeastSquares if training.is_least_squares else _LEARNERS[training.learner])(training)


def stages(training: Training) -> list[Training]:
    """The settings for each size that a fuzzy system may grow to. Other learners have one stage."""
    return [training.replace(rules=(rules,)) for rules in training.rules] or [training]
