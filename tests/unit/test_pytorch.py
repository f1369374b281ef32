"""The trainer of PyTorch modules."""

import numpy as np
import pytest

from warifu.learning.federated import arrays
from warifu.schemas.errors import WarifuError

pytestmark = pytest.mark.slow


def test_causal_mask_stays_with_the_module_while_it_is_constant():
    torch = pytest.importorskip("torch")
    from warifu.client.pytorch import TorchTrainer

    module = torch.nn.Linear(2, 2)
    mask = torch.nn.Transformer.generate_square_subsequent_mask(3)
    module.register_buffer("mask", mask.clone())
    trainer = TorchTrainer(module, (torch.zeros(5, 2), torch.zeros(5, dtype=torch.long)))
    layout = arrays.layout_of(trainer.parameters(), trainer.averaged)
    trainer.load({name: np.ones_like(array) for name, array in trainer.parameters().items()})
    assert sorted(arrays.validated(layout, trainer.parameters())) == ["bias", "weight"]
    assert module.weight.eq(1).all()
    assert module.mask.equal(mask)
    module.mask[0, 0] = 1
    with pytest.raises(WarifuError, match="'mask'"):
        arrays.validated(layout, trainer.parameters())
