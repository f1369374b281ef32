"""The workloads that every engine is timed on. Data, labels and weights are secret throughout."""

from dataclasses import dataclass

import numpy as np

RATE, MOMENTUM = 0.3, 0.9


@dataclass(frozen=True)
class Workload:
    name: str
    steps: int
    batch_size: int
    hidden: int = 0
    clusters: int = 0

    def split(self) -> list[np.ndarray]:
        """Training rows, test rows, training labels and test labels. Rows are scaled to [0, 1]."""
        from sklearn import datasets, model_selection, preprocessing

        x, y = getattr(datasets, f"load_{self.name}")(return_X_y=True)
        return model_selection.train_test_split(
            preprocessing.minmax_scale(x), y, test_size=0.2, stratify=y, random_state=0
        )


def cluster_accuracy(
    clusters: np.ndarray, labels: np.ndarray, test_clusters: np.ndarray, test_labels: np.ndarray
) -> float:
    """Each cluster takes the commonest label of its training rows."""
    commonest = np.array(
        [np.bincount(labels[clusters == each], minlength=1).argmax() for each in range(clusters.max() + 1)]
    )
    return float((commonest[test_clusters] == test_labels).mean())


WORKLOADS = {
    "iris": Workload("iris", steps=200, batch_size=120, hidden=10),
    "digits": Workload("digits", steps=110, batch_size=128, hidden=32),
    "wine": Workload("wine", steps=20, batch_size=142, clusters=3),
}
