"""Using a trained model on new rows and files."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import COLUMNS, bent_pair

import raynot
from raynot import InputError

X, Y = bent_pair(500, seed=1)


def test_shapes_types_and_seeds(weak):
    model = weak.model
    draws = model.sample(X, draws=64, seed=3)
    assert draws.shape == (500, 64, 3)
    np.testing.assert_array_equal(draws, model.sample(X, draws=64, seed=3))
    assert not np.allclose(draws, model.sample(X, draws=64, seed=4))
    assert np.abs(draws.mean(1) - model.mean(X)).mean() < 0.15
    assert model.sample(torch.tensor(X).float()).dtype == torch.float32


def test_apply_keeps_other_columns_and_realigns_shuffled_ones(strong, tmp_path):
    frame = pd.DataFrame(X, columns=COLUMNS).assign(id=[f"{row:04}" for row in range(500)])
    frame[["dose", "id", "weight", "height"]].to_csv(tmp_path / "in.csv", index=False)
    strong.model.apply(tmp_path / "in.csv", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype={"id": str})
    assert list(written) == ["dose", "id", "weight", "height"]
    assert list(written["id"]) == list(frame["id"])
    np.testing.assert_allclose(written[COLUMNS], strong.model.mean(X))


def test_several_draws_in_a_table_take_several_rows(weak, tmp_path):
    np.save(tmp_path / "in.npy", X)
    weak.model.apply(tmp_path / "in.npy", tmp_path / "out.parquet", draws=3)
    written = pd.read_parquet(tmp_path / "out.parquet")
    np.testing.assert_array_equal(
        written[written.draw == 2][COLUMNS], weak.model.sample(X, 3)[:, 2]
    )


def test_misuse_is_refused(strong, weak, tmp_path):
    np.save(tmp_path / "in.npy", X)
    with pytest.raises(InputError, match="would be overwritten"):
        strong.model.apply(tmp_path / "in.npy", tmp_path / "in.npy")
    with pytest.raises(InputError, match="lacks the columns 'dose'"):
        strong.model.mean(pd.DataFrame(X[:, :2], columns=COLUMNS[:2]))
    with pytest.raises(InputError, match="has 2 columns; the model takes 3"):
        strong.model.mean(X[:, :2])
    with pytest.raises(InputError, match="no inverse"):
        weak.model.inverse()


def test_a_copied_model_works_alone_until_it_is_damaged_or_too_new(strong, tmp_path):
    copy = shutil.copytree(strong.folder / "model", tmp_path / "copy")
    np.testing.assert_array_equal(raynot.load(copy).mean(X), strong.model.mean(X))
    (copy / "weights.safetensors").write_bytes(b"half")
    with pytest.raises(InputError, match="damaged"):
        raynot.load(copy)
    (copy / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer raynot"):
        raynot.load(copy)


def test_evaluate_does_not_trust_the_order_of_rows(strong):
    x, y = bent_pair(20_000, seed=2)
    scores = strong.model.evaluate(x[x[:, 0].argsort()], y)
    assert scores.metrics["energy_distance"] < scores.baselines["linear"] / 3
