"""Table VI of the HPSO paper. Records and reference vectors are in sum shares. With a range of zero it is k-means."""

import numpy as np

from .parties import Link, Reply, SdcdServer, SdcdWorker

RANGE = 0.1


class NeuralGasWorker(SdcdWorker):
    def step_initialise(self, records: np.ndarray) -> None:
        """Each reference vector starts at a record. `records` is [1, vectors, particles, data sets]."""
        chosen = self.x[:, records[0].astype(int), :, 0, np.arange(records.shape[-1])]
        self.parameters = {"w": np.ascontiguousarray(chosen.transpose(3, 0, 4, 1, 2))}

    def step_2(self, first: int, end: int) -> Reply:
        """Eq. 19"""
        return (self.x[:, first:end, None] - self.parameters["w"][:, None],)

    def step_4(self, change: np.ndarray) -> None:
        self.parameters["w"] += change


class NeuralGas(SdcdServer):
    def __init__(
        self, link: Link, rows: int, data_sets: int, seed: int, vectors: int, gas: bool, rate: float = 0.1
    ) -> None:
        super().__init__(link, rows, data_sets, seed)
        self._first_rate, self._fall = rate, 0.5 if gas else 0.8
        self.pulls = np.exp(-np.arange(vectors) / RANGE) if gas else np.eye(vectors)[0]
        """By rank."""

    def start(self, particles: int) -> None:
        vectors, models = len(self.pulls), (particles, self.data_sets)
        records = [self.choices.choice(self.rows, vectors, replace=False) for _ in np.ndindex(models)]
        self.link.tell("initialise", np.transpose(records).reshape(1, vectors, *models).astype(float))
        self.size = self.link.ask("2", 0, 1)[0][0].size

    def rate(self, progress: float) -> float:
        return self._first_rate * self._fall**progress

    def _ranked(self, first: int, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        differences = self.link.ask("2", first, end)[0].sum(0)
        distances = np.square(differences).sum(2)  # Eq. 20
        return differences, distances, distances.argsort(1).argsort(1)

    def learn(self, record: int, progress: float, active: np.ndarray | float) -> None:
        # Step 3. As printed every worker adds the whole change, which makes the step Q times too long.
        differences, _, ranks = self._ranked(record, record + 1)
        self.link.tell(
            "4", (self.rate(progress) / self.link.count * active * self.pulls[ranks])[:, :, None] * differences
        )

    def sums(self, first: int, end: int) -> dict[str, np.ndarray]:
        """Eq. 7"""
        _, distances, ranks = self._ranked(first, end)
        energy = (self.pulls[ranks] * distances).sum((0, 1)) / len(self.pulls)
        return {"E": energy, "error": distances.min(1).sum(0), "shares": (ranks == 0).sum(0)}
