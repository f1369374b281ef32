"""Offers a PyTorch module for federated training. A gateway's --client factory can return a `TorchTrainer`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..learning.federated.arrays import Arrays
from ..learning.federated.trainers import Lesson

Rows = tuple[torch.Tensor, torch.Tensor]
"""Inputs and targets."""

_SCORED_AT_ONCE = 512


class TorchTrainer:
    """Plain SGD. Buffers, such as batch normalisation's, travel with the parameters."""

    def __init__(
        self,
        module: torch.nn.Module,
        training: Rows,
        held_out: Rows | None = None,
        loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = torch.nn.functional.cross_entropy,
    ) -> None:
        """`loss` gives a batch's mean."""
        self.module, self._training, self._held_out, self._loss = module, training, held_out, loss
        self.rows = len(training[0])
        self.averaged = {name for name, _ in module.named_buffers()}
        self._device = next(module.parameters()).device

    def parameters(self) -> Arrays:
        return {name: _as_array(tensor) for name, tensor in self.module.state_dict().items()}

    def load(self, arrays: Arrays) -> None:
        self.module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays:
        self.load(arrays)
        self.module.train()
        optimiser = torch.optim.SGD(self.module.parameters(), lesson.learning_rate)
        for batch in lesson.batches():
            inputs, targets = (each[torch.from_numpy(batch)].to(self._device) for each in self._training)
            optimiser.zero_grad()
            self._loss(self.module(inputs), targets).backward()
            optimiser.step()
        return self.parameters()

    def evaluate(self, arrays: Arrays) -> dict[str, Any]:
        if not self._held_out or not len(targets := self._held_out[1].to(self._device)):
            return {"rows": 0}
        self.load(arrays)
        self.module.eval()
        with torch.no_grad():
            outputs = torch.cat(
                [self.module(each.to(self._device)) for each in self._held_out[0].split(_SCORED_AT_ONCE)]
            )
        scores = {"rows": len(targets), "loss": self._loss(outputs, targets).item()}
        if targets.ndim == 1 and outputs.ndim == 2 and not targets.is_floating_point():
            scores["accuracy"] = (outputs.argmax(1) == targets).float().mean().item()
        return scores


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    """numpy has no bfloat16, and float32 holds each of its values."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()
