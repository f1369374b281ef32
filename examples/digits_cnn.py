"""A small convolutional network, for gateways that each hold part of scikit-learn's handwritten digits.

    cd examples
    warifu offer ../cluster/gateway-1 digits --client digits_cnn:first --allow-exact
    warifu offer ../cluster/gateway-2 digits --client digits_cnn:second --allow-exact
    warifu offer ../cluster/gateway-3 digits --client digits_cnn:third --allow-exact
    warifu --profile ../cluster/admin federate digits --exact --merges 10 --out cnn.safetensors

Then `network().load_state_dict(safetensors.torch.load_file("cnn.safetensors"))`.
"""

from functools import partial

import torch
from sklearn.datasets import load_digits
from torch import nn

from warifu.client.pytorch import TorchTrainer

torch.set_num_threads(1)  # the gateways of this example share one machine


def network() -> nn.Module:
    """Return an untrained network for images of 8 by 8 pixels."""
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(8 * 4 * 4, 10),
    )


def site(number: int) -> TorchTrainer:
    """Return a trainer with a third of the digits. A real gateway would load its own images here."""
    digits = load_digits()
    images = torch.tensor(digits.images[number::3, None] / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target[number::3])
    held_out = torch.arange(len(labels)) % 5 == 0
    training_rows = (images[~held_out], labels[~held_out])
    held_out_rows = (images[held_out], labels[held_out])
    return TorchTrainer(network(), training_rows, held_out_rows)


# The factories that the three offers name.
first = partial(site, 0)
second = partial(site, 1)
third = partial(site, 2)
