"""scikit-learn estimators that train on shares. They scale their input themselves.

`profile` names a cluster, and without it all parties run in this process. None leaves a setting to warifu.
"""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, ClusterMixin, RegressorMixin, TransformerMixin
from sklearn.metrics import euclidean_distances
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ..tables import explaining
from .api import connect

__all__ = ["FuzzyRegressor", "KMeans", "LogisticRegression", "MLPClassifier", "MLPRegressor", "NeuralGas"]

_OPTION_NAMES = {"hidden_layer_sizes": "hidden", "n_clusters": "clusters", "n_init": "restarts", "n_rules": "rules"}
_validated: Any = validate_data


def _columns(x: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{index}": column for index, column in enumerate(x.T)}


class _Estimator(BaseEstimator):
    _fixed: ClassVar[dict[str, Any]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.get_params()["protocol"] == "secure"  # shares round at random
        return tags

    def _train(self, x: np.ndarray, y: np.ndarray | None = None) -> None:
        settings: dict[str, Any] = {
            _OPTION_NAMES.get(name, str(name)): value for name, value in self.get_params().items()
        }
        profile, workers, seed = (settings.pop(name) for name in ("profile", "workers", "random_state"))
        seed = seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31))
        if "C" in settings:
            if not settings["C"] > 0:
                raise ValueError("C must be positive.")
            settings["decay"] = 1 / (settings.pop("C") * len(x))
        table, target = (_columns(x), None) if y is None else (_columns(x) | {"y": y}, "y")
        with connect(profile, workers=workers) as client:
            self.model_ = client.train(table, target, seed=seed, **settings, **self._fixed).result()
        self.n_iter_ = self.model_.report.steps

    def _checked(self, x: Any, *y: Any, fitting: bool = False, **checks: Any) -> Any:
        if not fitting:
            check_is_fitted(self)
        return _validated(self, x, *y, reset=fitting, dtype=np.float64, ensure_min_samples=1 + fitting, **checks)

    def predict(self, X: Any) -> np.ndarray:
        columns = _columns(self._checked(X))
        return self.model_.predict(columns)


class _Classifier(ClassifierMixin, _Estimator):
    def fit(self, X: Any, y: Any) -> Self:
        x, y = self._checked(X, y, fitting=True)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, so there is nothing to learn.")
        self._train(x, codes)
        return self

    def predict(self, X: Any) -> np.ndarray:
        codes = super().predict(X)
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        columns = _columns(self._checked(X))
        return self.model_.predict_proba(columns)


class _Regressor(RegressorMixin, _Estimator):
    def fit(self, X: Any, y: Any) -> Self:
        self._train(*self._checked(X, y, fitting=True, y_numeric=True))
        return self


class _Network(_Estimator):
    def __init__(
        self,
        hidden_layer_sizes: int | tuple[int, ...] | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        decay: float | None = None,
        patience: int | None = None,
        search: str | None = None,
        random_state: Any = 0,
        protocol: str = "secure",
        profile: str | None = None,
        workers: int | None = None,
    ) -> None:
        self.hidden_layer_sizes, self.epochs, self.batch_size = hidden_layer_sizes, epochs, batch_size
        self.learning_rate, self.decay, self.patience, self.search = learning_rate, decay, patience, search
        self.random_state, self.protocol, self.profile, self.workers = random_state, protocol, profile, workers


class MLPClassifier(_Classifier, _Network):
    """A network of sigmoid units, with one output for each class."""

    _fixed: ClassVar[dict[str, Any]] = {"learner": "mlp", "task": "classification"}


class MLPRegressor(_Regressor, _Network):
    """A network of sigmoid units, with one linear output."""

    _fixed: ClassVar[dict[str, Any]] = {"learner": "mlp", "task": "regression"}


class LogisticRegression(_Classifier):
    """One class against the rest. `C` applies to standardised columns, and `coef_` to the columns as given."""

    _fixed: ClassVar[dict[str, Any]] = {"learner": "linear", "task": "classification"}

    def __init__(
        self,
        C: float = 1.0,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        random_state: Any = 0,
        protocol: str = "secure",
        profile: str | None = None,
        workers: int | None = None,
    ) -> None:
        self.C, self.epochs, self.batch_size = C, epochs, batch_size
        self.random_state, self.protocol, self.profile, self.workers = random_state, protocol, profile, workers

    def fit(self, X: Any, y: Any) -> Self:
        super().fit(X, y)
        by_class = list(explaining.coefficients(self.model_).values())[len(self.classes_) == 2 :]
        self.coef_ = np.array([list(each["slopes"].values()) for each in by_class])
        self.intercept_ = np.array([each["intercept"] for each in by_class])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._checked(X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores


class FuzzyRegressor(_Regressor):
    """Gaussian rules. With `stop_at`, a mean squared error, they grow in number until it is reached."""

    _fixed: ClassVar[dict[str, Any]] = {"learner": "fuzzy", "task": "regression"}

    def __init__(
        self,
        n_rules: int | None = None,
        *,
        stop_at: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        random_state: Any = 0,
        protocol: str = "secure",
        profile: str | None = None,
        workers: int | None = None,
    ) -> None:
        self.n_rules, self.stop_at, self.epochs = n_rules, stop_at, epochs
        self.batch_size, self.learning_rate = batch_size, learning_rate
        self.random_state, self.protocol, self.profile, self.workers = random_state, protocol, profile, workers


class _Clusterer(ClusterMixin, TransformerMixin, _Estimator):
    """Distances are those of the columns as given, as in scikit-learn."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_init: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        search: str | None = None,
        random_state: Any = 0,
        protocol: str = "secure",
        profile: str | None = None,
        workers: int | None = None,
    ) -> None:
        self.n_clusters, self.n_init, self.epochs = n_clusters, n_init, epochs
        self.batch_size, self.search = batch_size, search
        self.random_state, self.protocol, self.profile, self.workers = random_state, protocol, profile, workers

    def fit(self, X: Any, y: Any = None) -> Self:
        x = self._checked(X, fitting=True)
        self._train(x)
        constants = {name: column[0] for name, column in _columns(x).items()}
        self.cluster_centers_ = np.array(
            [list((constants | centre).values()) for centre in explaining.centres(self.model_)]
        )
        self.labels_ = self.model_.predict(_columns(x))
        self.inertia_ = float(np.square(x - self.cluster_centers_[self.labels_]).sum())
        return self

    def transform(self, X: Any) -> np.ndarray:
        return euclidean_distances(self._checked(X), self.cluster_centers_)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the inertia."""
        return -float(np.square(self.transform(X).min(1)).sum())


class KMeans(_Clusterer):
    """k-means, seeded by k-means++."""

    _fixed: ClassVar[dict[str, Any]] = {"learner": "kmeans", "same_units": True}


class NeuralGas(_Clusterer):
    """Neural gas, which ends as k-means but depends less on its start."""

    _fixed: ClassVar[dict[str, Any]] = {"learner": "neural-gas", "same_units": True}
