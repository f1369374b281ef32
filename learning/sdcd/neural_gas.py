"""Neural gas and k-means under the papers' protocol: Table VI of the HPSO paper.

Records and reference vectors, w, are in sum shares. With a range of zero, neural gas is k-means.
"""

import numpy as np

from .parties import Link, Reply, SdcdServer, SdcdWorker

RANGE = 0.1


class NeuralGasWorker(SdcdWorker):
    """A worker's column of Table VI."""

    def step_initialise(self, records: np.ndarray) -> None:
        """Start each reference vector at a record. `records` is [1, vectors, particles, data sets]."""
        chosen = self.x[:, records[0].astype(int), :, 0, np.arange(records.shape[-1])]
        self.parameters = {"w": np.ascontiguousarray(chosen.transpose(3, 0, 4, 1, 2))}

    def step_2(self, first: int, end: int) -> Reply:
        """Return each record less each reference vector (Eq. 19)."""
        return (self.x[:, first:end, None] - self.parameters["w"][:, None],)

    def step_4(self, change: np.ndarray) -> None:
        self.parameters["w"] += change


class NeuralGasServer(SdcdServer):
    """Server 0's column of Table VI."""

    def __init__(
        self, link: Link, rows: int, data_sets: int, seed: int, vectors: int, gas: bool, rate: float = 0.1
    ) -> None:
        super().__init__(link, rows, data_sets, seed)
        self._first_rate = rate
        self._fall = 0.5 if gas else 0.8
        self.pulls = np.exp(-np.arange(vectors) / RANGE) if gas else np.eye(vectors)[0]
        """How hard a record pulls at the vector of each rank."""

    def start(self, particles: int) -> None:
        vectors = len(self.pulls)
        models = (particles, self.data_sets)
        records = [self.choices.choice(self.rows, vectors, replace=False) for _ in np.ndindex(models)]
        self.link.tell("initialise", np.transpose(records).reshape(1, vectors, *models).astype(float))
        self.size = self.link.ask("2", 0, 1)[0][0].size

    def rate(self, progress: float) -> float:
        """Return the learning rate when this fraction of the steps is done."""
        return self._first_rate * self._fall**progress

    def _ranked(self, first: int, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the differences of Eq. 19, their squared lengths, and the vectors' ranks by those."""
        differences = self.link.ask("2", first, end)[0].sum(0)
        distances = np.square(differences).sum(2)  # Eq. 20
        return differences, distances, distances.argsort(1).argsort(1)

    def learn(self, record: int, progress: float, active: np.ndarray | float) -> None:
        # Step 3. As printed every worker adds the whole change, which makes the step Q times too long.
        differences, _, ranks = self._ranked(record, record + 1)
        weights = self.rate(progress) / self.link.count * active * self.pulls[ranks]
        self.link.tell("4", weights[:, :, None] * differences)

    def sums(self, first: int, end: int) -> dict[str, np.ndarray]:
        """Return the sums of Eq. 7."""
        _, distances, ranks = self._ranked(first, end)
        energy = (self.pulls[ranks] * distances).sum((0, 1)) / len(self.pulls)
        return {"E": energy, "error": distances.min(1).sum(0), "shares": (ranks == 0).sum(0)}
