"""Rounds that are large enough for one worker to add them up, over a real broker."""

import numpy as np
import pytest

from warifu.client import connect


@pytest.mark.slow
def test_large_rounds_over_rabbitmq(profile, plain):
    random = np.random.default_rng(0)
    table = {f"x{index}": random.normal(size=300) for index in range(600)}
    table["y"] = (table["x0"] > 0).astype(int)
    with connect(profile) as client:
        secure = client.train(table, "y", hidden=128, steps=6, activation="sigmoid").result()
    assert (
        np.abs(secure.parameters - plain(table, "y", hidden=128, steps=6, activation="sigmoid").parameters).max() < 0.01
    )
