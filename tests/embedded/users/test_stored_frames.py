"""Tables in memory and very wide ones, from storing to predicting."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from community import Community


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    with closing(Community(tmp_path_factory.mktemp("frames"))) as community:
        yield community.user()


def test_frame_is_stored_with_its_types_and_comes_back_as_parquet(owner, tmp_path):
    dose = np.random.default_rng(0).normal(50, 10, 40).round(1)
    frame = pd.DataFrame({"dose": dose, "band": pd.cut(dose, [0, 50, 100])})
    added = owner.data.add(frame, f"{owner.name}/doses", secret=True)
    assert owner.data.card(added.path).columns[1].categories.spellings == ("(0, 50]", "(50, 100]")
    owner.data.get(added.path, tmp_path / "doses.parquet")
    assert pd.read_parquet(tmp_path / "doses.parquet").astype(str).equals(frame.astype(str))


@pytest.mark.slow
def test_table_of_20_000_genes_is_stored_trained_on_and_predicted(owner):
    is_ill = np.arange(40) % 2
    levels = np.random.default_rng(0).normal(size=(40, 20_000)) + is_ill[:, None]
    frame = pd.DataFrame(levels).add_prefix("gene").assign(ill=is_ill)
    added = owner.data.add(frame, f"{owner.name}/genes", secret=True)
    job = owner.train(f"warifu://{added.path}", "ill", hidden=(4,), steps=30)
    assert len(job.summary.columns) == 20_001
    assert (job.result().predict(frame) == is_ill).mean() > 0.9
