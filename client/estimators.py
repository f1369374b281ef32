"""scikit-learn estimators that train on shares. They scale their input themselves.

An estimator's parameters are its learner's options, some under scikit-learn's names. None leaves one to warifu.
As in scikit-learn, they predict for any finite value. `profile` names a cluster,
and without it all parties run in this process. With `epsilon`, the fitted model is differentially private.
"""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.metrics import euclidean_distances
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ..learning.learners.registry import learner_named
from ..tables import explaining
from .api import connect

__all__ = [
    "FuzzyRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "KMeans",
    "LogisticRegression",
    "MLPClassifier",
    "MLPRegressor",
    "NeuralGas",
]

_PARAMETER_NAMES = {
    "hidden": "hidden_layer_sizes",
    "clusters": "n_clusters",
    "restarts": "n_init",
    "rules": "n_rules",
    "trees": "n_estimators",
    "depth": "max_depth",
    "bins": "max_bins",
    "seed": "random_state",
}
_OPTION_NAMES = {parameter: option for option, parameter in _PARAMETER_NAMES.items()}
_NOT_OFFERED = ("folds", "positive", "keep_shared", "class_weight")
"""scikit-learn cross-validates and scores by itself, and a fitted estimator must predict without servers. Its own
`class_weight` also takes a dict, which warifu's does not."""
_COMMON_DEFAULTS = {"random_state": 0, "epsilon": None, "protocol": "secure", "profile": None, "workers": None}
_validate_data: Any = validate_data  # its own annotations refuse arrays


def _as_table(x: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{index}": column for index, column in enumerate(x.T)}


class _Estimator(BaseEstimator):
    _fixed_options: ClassVar[dict[str, Any]]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        """`_takes_options_of` replaces this in each estimator."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.get_params()["protocol"] == "secure"  # shares round at random
        return tags

    def _options(self, rows: int) -> dict[str, Any]:
        """Return the estimator's parameters as keywords of `connect` and `Client.train`."""
        options = {_OPTION_NAMES.get(name, str(name)): value for name, value in self.get_params().items()}
        if not isinstance(options["seed"], int):
            options["seed"] = int(check_random_state(options["seed"]).randint(2**31))
        return options | self._fixed_options

    def _train(self, x: np.ndarray, y: np.ndarray | None = None) -> None:
        options = self._options(len(x))
        table = _as_table(x)
        if y is not None:
            table["y"] = y
            options["target"] = "y"
        with connect(options.pop("profile"), workers=options.pop("workers")) as client:
            self.model_ = client.train(table, **options).result()
        self.n_iter_ = self.model_.report.steps

    def _checked_for_fit(self, x: Any, *y: Any, **checks: Any) -> Any:
        return self._validated(x, *y, ensure_min_samples=2, **checks)

    def _checked(self, x: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._validated(x, reset=False)

    def _validated(self, *arrays: Any, **checks: Any) -> Any:
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        return _validate_data(self, *arrays, dtype=np.float64, ensure_all_finite=finite, **checks)

    def predict(self, X: Any) -> np.ndarray:
        table = _as_table(self._checked(X))
        return self.model_.predict(table, extrapolate=True)


EstimatorT = TypeVar("EstimatorT", bound=_Estimator)


def _takes_options_of(
    learner: str, first: str, default: Any = None, **fixed: Any
) -> Callable[[type[EstimatorT]], type[EstimatorT]]:
    """Give an estimator a constructor with its learner's options, less those that are `fixed`.

    `first` is the one parameter that may be given by position. scikit-learn reads the rest from the signature.
    """
    options = [name for name in learner_named(learner).options.model_fields if name not in (*fixed, *_NOT_OFFERED)]
    defaults = dict.fromkeys(_PARAMETER_NAMES.get(name, name) for name in options) | _COMMON_DEFAULTS
    signature = Signature(
        [
            Parameter("self", Parameter.POSITIONAL_OR_KEYWORD),
            Parameter(first, Parameter.POSITIONAL_OR_KEYWORD, default=default),
            *(Parameter(name, Parameter.KEYWORD_ONLY, default=defaults[name]) for name in defaults if name != first),
        ]
    )

    def __init__(self: _Estimator, *arguments: Any, **keywords: Any) -> None:
        parameters = signature.bind(self, *arguments, **keywords)
        parameters.apply_defaults()
        del parameters.arguments["self"]
        vars(self).update(parameters.arguments)

    vars(__init__)["__signature__"] = signature

    def decorate(estimator: type[EstimatorT]) -> type[EstimatorT]:
        estimator.__init__ = __init__
        estimator._fixed_options = {"learner": learner} | fixed
        return estimator

    return decorate


class _Classifier(ClassifierMixin, _Estimator):
    def fit(self, X: Any, y: Any) -> Self:
        x, y = self._checked_for_fit(X, y)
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
        table = _as_table(self._checked(X))
        return self.model_.predict_proba(table, extrapolate=True)


class _Regressor(RegressorMixin, _Estimator):
    def fit(self, X: Any, y: Any) -> Self:
        self._train(*self._checked_for_fit(X, y, y_numeric=True))
        return self


@_takes_options_of("mlp", "hidden_layer_sizes", task="classification")
class MLPClassifier(_Classifier):
    """A network of ReLU units beside a logistic regression, or with `activation="sigmoid"` one of sigmoid units."""


@_takes_options_of("mlp", "hidden_layer_sizes", task="regression")
class MLPRegressor(_Regressor):
    """A network of ReLU units beside a linear model, or with `activation="sigmoid"` one of sigmoid units."""


@_takes_options_of("linear", "C", 1.0, task="classification", decay=None)
class LogisticRegression(_Classifier):
    """Logistic regression, which is multinomial for more than two classes.

    `C` applies to standardised columns, and `coef_` to the columns as given.
    """

    def _options(self, rows: int) -> dict[str, Any]:
        options = super()._options(rows)
        inverse_penalty = options.pop("C")
        if not inverse_penalty > 0:
            raise ValueError("C must be positive.")
        return options | {"decay": 1 / (inverse_penalty * rows)}

    def fit(self, X: Any, y: Any) -> Self:
        super().fit(X, y)
        by_class = list(explaining.coefficients(self.model_).values())
        if len(by_class) == 2:
            by_class = by_class[1:]
        self.coef_ = np.array([list(each["slopes"].values()) for each in by_class])
        self.intercept_ = np.array([each["intercept"] for each in by_class])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each class's score, or of two classes the second's log-odds."""
        scores = self._checked(X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores


class _Boosted(_Estimator):
    """Takes NaN for a missing cell."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's part of all that the splits change. They add up to one, unless no tree has a split."""
        check_is_fitted(self)
        importance = explaining.forest(self.model_).importance()
        return np.array([importance.get(name, 0.0) for name in _as_table(np.empty((0, self.n_features_in_)))])  # pyright: ignore[reportAttributeAccessIssue]


_NOT_FOR_TREES = dict.fromkeys(("epochs", "steps", "batch_size"))


@_takes_options_of("trees", "n_estimators", task="classification", **_NOT_FOR_TREES)
class GradientBoostingClassifier(_Classifier, _Boosted):
    """Boosted symmetric trees. Of more than two classes, each has `n_estimators` of its own."""


@_takes_options_of("trees", "n_estimators", task="regression", **_NOT_FOR_TREES)
class GradientBoostingRegressor(_Regressor, _Boosted):
    """Boosted symmetric trees, fitted by least squares."""


@_takes_options_of("fuzzy", "n_rules", task="regression")
class FuzzyRegressor(_Regressor):
    """Gaussian fuzzy rules. With `stop_at`, a mean squared error, they grow in number until it is reached."""


class _Clusterer(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, _Estimator):
    """Clusters by the distances of the columns as given, as in scikit-learn."""

    def fit(self, X: Any, y: Any = None) -> Self:
        x = self._checked_for_fit(X)
        self._train(x)
        # A centre leaves out the columns that are constant, or nearly so.
        usual = {name: np.median(column) for name, column in _as_table(x).items()}
        centres = explaining.centres(self.model_)
        self.cluster_centers_ = np.array([list((usual | centre).values()) for centre in centres])
        self._n_features_out = len(self.cluster_centers_)
        self.labels_ = self.model_.predict(_as_table(x), extrapolate=True)
        self.inertia_ = float(np.square(x - self.cluster_centers_[self.labels_]).sum())
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return each row's distance from each centre."""
        return euclidean_distances(self._checked(X), self.cluster_centers_)

    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the rows' summed squared distances from their nearest centres."""
        return -float(np.square(self.transform(X).min(1)).sum())


@_takes_options_of("kmeans", "n_clusters", 8, same_units=True)
class KMeans(_Clusterer):
    """k-means, seeded by k-means++."""


@_takes_options_of("neural-gas", "n_clusters", 8, same_units=True)
class NeuralGas(_Clusterer):
    """Neural gas, which ends as k-means but depends less on its start."""
