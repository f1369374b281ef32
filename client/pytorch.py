"""Offers a PyTorch module for federated training. The factory that a gateway offers can return a `TorchTrainer`."""

from collections.abc import Callable

import numpy as np
import torch

from ..learning.federated.arrays import Arrays
from ..learning.federated.trainers import Lesson

Rows = tuple[torch.Tensor, torch.Tensor]
"""Inputs and targets."""

_SCORING_BATCH_ROWS = 512


class TorchTrainer:
    """Trains a module with plain SGD. Buffers, such as batch normalisation's, travel with the parameters."""

    def __init__(
        self,
        module: torch.nn.Module,
        training: Rows,
        held_out: Rows | None = None,
        loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = torch.nn.functional.cross_entropy,
    ) -> None:
        """Wrap a module and its rows. `loss` takes outputs and targets, and returns the batch's mean."""
        self.module = module
        self.rows = len(training[0])
        self.averaged = {name for name, _ in module.named_buffers()}
        self._training = training
        self._held_out = held_out
        self._loss = loss
        self._device = next(module.parameters()).device
        # Infinity cannot be averaged, so a constant buffer that holds it, such as a causal mask, stays here.
        self._masks = {
            name: tensor.clone()
            for name, tensor in module.state_dict().items()
            if name in self.averaged and tensor.isinf().any()
        }

    def parameters(self) -> Arrays:
        """Return a copy of the module's state, without its masks."""
        state = self.module.state_dict()
        constant = {name for name, mask in self._masks.items() if torch.equal(state[name], mask)}
        return {name: _as_array(tensor) for name, tensor in state.items() if name not in constant}

    def load(self, arrays: Arrays) -> None:
        """Set the module's state."""
        self.module.load_state_dict(self._masks | {name: torch.from_numpy(array) for name, array in arrays.items()})

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays:
        """Train from the given state for one lesson, and return the new state."""
        self.load(arrays)
        self.module.train()
        optimiser = torch.optim.SGD(self.module.parameters(), lesson.learning_rate)
        inputs, targets = self._training
        for batch in lesson.batches():
            rows = torch.from_numpy(batch)
            optimiser.zero_grad()
            outputs = self.module(inputs[rows].to(self._device))
            self._loss(outputs, targets[rows].to(self._device)).backward()
            optimiser.step()
        return self.parameters()

    def evaluate(self, arrays: Arrays) -> dict[str, float]:
        """Return the loss on the held-out rows, and the accuracy if the targets are class numbers."""
        if not self._held_out or not len(self._held_out[1]):
            return {"rows": 0}
        inputs, targets = self._held_out
        targets = targets.to(self._device)
        self.load(arrays)
        self.module.eval()
        with torch.no_grad():
            outputs = torch.cat([self.module(batch.to(self._device)) for batch in inputs.split(_SCORING_BATCH_ROWS)])
        scores = {"rows": len(targets), "loss": self._loss(outputs, targets).item()}
        classifies = targets.ndim == 1 and outputs.ndim == 2 and not targets.is_floating_point()
        if classifies:
            scores["accuracy"] = (outputs.argmax(1) == targets).float().mean().item()
        return scores


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:  # numpy lacks it, and float32 holds each of its values
        tensor = tensor.float()
    return tensor.numpy(force=True).copy()
