"""Using a trained model on new rows and files."""

import json
import shutil
import subprocess

import anndata
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
import torch
from conftest import COLUMNS, ROOT, bent_pair, command
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import raynot
from raynot import InputError
from raynot.core.steps import Steps
from raynot.data import table
from raynot.run.export import export
from raynot.tracking.pyfunc import Predictor
from raynot.tracking.store import local_uri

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
    raynot.apply(strong.model, tmp_path / "in.csv", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype={"id": str})
    assert list(written) == ["dose", "id", "weight", "height"]
    assert list(written["id"]) == list(frame["id"])
    np.testing.assert_allclose(written[COLUMNS], strong.model.mean(X))


def test_several_draws_in_a_table_take_several_rows(weak, tmp_path):
    np.save(tmp_path / "in.npy", X)
    raynot.apply(weak.model, tmp_path / "in.npy", tmp_path / "out.parquet", draws=3)
    written = pd.read_parquet(tmp_path / "out.parquet")
    np.testing.assert_array_equal(
        written[written.draw == 2][COLUMNS], weak.model.sample(X, 3)[:, 2]
    )


def test_misuse_is_refused(strong, weak, tmp_path):
    np.save(tmp_path / "in.npy", X)
    with pytest.raises(InputError, match="would be overwritten"):
        raynot.apply(strong.model, tmp_path / "in.npy", tmp_path / "in.npy")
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


def test_the_output_does_not_depend_on_how_the_input_is_cut(weak, tmp_path, monkeypatch):
    x = bent_pair(3000)[0]
    np.save(tmp_path / "in.npy", x)
    whole = weak.model.sample(x, draws=3, seed=5)
    monkeypatch.setattr(table, "CELLS_PER_PIECE", 3 * 77)
    raynot.apply(weak.model, tmp_path / "in.npy", tmp_path / "out.npy", draws=3, seed=5)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), whole, atol=1e-5)


def test_a_fault_in_a_late_row_leaves_the_old_output(strong, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "CELLS_PER_PIECE", 300)
    np.save(tmp_path / "in.npy", np.vstack([X, [0, np.nan, 0]]))
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(InputError, match="row 501"):
        raynot.apply(strong.model, tmp_path / "in.npy", tmp_path / "out.csv")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in.npy", "out.csv"]
    assert (tmp_path / "out.csv").read_text() == "old"
    raynot.apply(strong.model, tmp_path / "in.npy", tmp_path / "out.npy", keep_missing=True)
    assert np.isnan(np.load(tmp_path / "out.npy")).sum(1).tolist() == [0] * 500 + [3]


def test_text_cells_stay_as_they_were(strong, tmp_path):
    notes = ["=1+1", 'a "b", c', " 007", "two\nlines", "NA", ""]
    pd.DataFrame(X[:6], columns=COLUMNS).assign(note=notes).to_csv(tmp_path / "in.csv", index=False)
    raynot.apply(strong.model, tmp_path / "in.csv", tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv", keep_default_na=False)["note"]) == notes


def test_time_runs_from_the_input_to_its_image(strong):
    np.testing.assert_allclose(strong.model.mean(X, time=0), X)
    np.testing.assert_allclose(
        strong.model.mean(X, time=0.25), 0.75 * X + 0.25 * strong.model.mean(X)
    )


def test_an_embedding_stays_one_column(fit, tmp_path):
    frames = [
        pd.DataFrame({"key": [f"k{n}" for n in range(500)], "e": list(side)}) for side in (X, Y)
    ]
    model = fit(*frames, {"solver.steps": 5, "data.columns": "e"}).model
    frames[0].to_parquet(tmp_path / "in.parquet")
    raynot.apply(model, tmp_path / "in.parquet", tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert list(written["key"]) == list(frames[0]["key"])
    np.testing.assert_allclose(np.stack(written["e"]), model.mean(X))


@pytest.fixture(scope="module")
def cells(fit, tmp_path_factory):
    """Counts of 12 genes, of which the treatment makes the first five times as common."""
    generator, treated = np.random.default_rng(0), np.arange(1200) % 2 == 1
    rates = 20 * generator.lognormal(0, 0.3, (1200, 1)) * np.ones(12)
    rates[treated, 0] *= 5
    obs = pd.DataFrame({"arm": np.where(treated, "drug", "none")}, [f"c{n}" for n in range(1200)])
    var = pd.DataFrame({"kind": "rna"}, [f"g{n}" for n in range(12)])
    path = tmp_path_factory.mktemp("cells") / "cells.h5ad"
    anndata.AnnData(scipy.sparse.csr_matrix(generator.poisson(rates)), obs, var).write_h5ad(path)
    data = {"split_by": "arm", "source_group": "none", "target_group": "drug"}
    data |= {"transform": "log1p", "standardize": True, "pca": 3}
    return path, fit(path, None, {"data": data, "solver.steps": 50})


def test_from_one_h5ad_to_another_in_counts(cells, tmp_path):
    path, result = cells
    raynot.apply(result.model, path, tmp_path / "out.h5ad")
    before, after = anndata.read_h5ad(path), anndata.read_h5ad(tmp_path / "out.h5ad")
    pd.testing.assert_frame_equal(after.obs, before.obs)
    pd.testing.assert_frame_equal(after.var, before.var)
    real = before.X[1::2].toarray()
    np.testing.assert_allclose(after.X[::2].mean(0), real.mean(0), rtol=0.1)
    np.testing.assert_allclose(result.model.mean(before, time=0), before.X.toarray(), atol=1e-6)
    raynot.apply(result.model, path, tmp_path / "draws.h5ad", draws=2)
    assert anndata.read_h5ad(tmp_path / "draws.h5ad").obs["draw"].tolist() == [0, 1] * 1200


@given(st.sampled_from(["none", "log1p", "arcsinh"]), st.booleans(), st.sampled_from([None, 2, 3]))
def test_steps_are_undone(transform, standardize, pca):
    x, y = (torch.tensor(side).exp() for side in (X, Y - 5))
    steps = Steps.fit(x, y, transform, 5.0, standardize, pca)
    assert_close(steps.undo(steps.apply(x)[:, None], x)[:, 0], x)
    if pca != 2:
        assert_close(steps.undo(steps.apply(y)[:, None], x)[:, 0], y)
    if standardize and not pca:
        both = steps.apply(torch.cat([x, y]))
        assert_close(both.std(0, correction=0), torch.ones(3).double())


def test_onnx_gives_what_the_model_gives(strong, weak, cells, tmp_path):
    counts = anndata.read_h5ad(cells[0]).X[:50].toarray()
    for result, x in ((strong, X), (weak, X), (cells[1], counts)):
        model, x = result.model, x.astype(np.float32)
        export(model, tmp_path / "model.onnx")
        z = next(
            model.transport.inputs(model.steps.apply(torch.tensor(x)), model.transport.noise, 1, 0)
        )[2]
        feed = {"x": x} | ({"z": z[:, 0].numpy()} if z.numel() else {})
        [y] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
        np.testing.assert_allclose(y, model.sample(x)[:, 0], rtol=1e-3, atol=1e-4)


def test_the_logged_model_predicts_on_a_frame(weak, runs, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", local_uri(runs))
    logged = mlflow.pyfunc.load_model(f"runs:/{weak.mlflow_run_id}/model")
    frame = pd.DataFrame(X, range(500, 0, -1), COLUMNS).assign(site="a")[["site", *COLUMNS[::-1]]]
    predicted = logged.predict(frame, params={"mean": True})
    assert (list(predicted), list(predicted.index)) == (list(frame), list(frame.index))
    np.testing.assert_allclose(predicted[COLUMNS], weak.model.mean(X))


@pytest.mark.parametrize("folder", sorted((ROOT / "tests/models").iterdir()), ids=lambda f: f.name)
def test_a_saved_model_of_each_format_version_gives_what_it_gave(folder):
    recorded = json.loads((folder / "recorded.json").read_text())
    np.testing.assert_allclose(
        raynot.load(folder).sample(recorded["x"], 2), recorded["y"], 1e-3, 1e-4
    )


def test_apply_imports_neither_ray_nor_mlflow(strong, tables, tmp_path):
    arguments = command("apply", strong.folder, tables[0], "--out", tmp_path / "out.csv")
    timed = [arguments[0], "-X", "importtime", *arguments[1:]]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"ray", "mlflow"}


def test_a_table_with_times_can_be_written_as_h5ad(strong, tmp_path):
    frame = pd.DataFrame(X, columns=COLUMNS).assign(when=pd.Timestamp("2020-01-02"))
    frame.to_parquet(tmp_path / "in.parquet")
    written = anndata.read_h5ad(
        raynot.apply(strong.model, tmp_path / "in.parquet", tmp_path / "out.h5ad")
    )
    assert set(written.obs["when"]) == {"2020-01-02"}
    np.testing.assert_allclose(written[:, COLUMNS].X, strong.model.mean(X))


def test_a_saved_index_stays_the_index(strong, tmp_path):
    frame = pd.DataFrame(X, [f"r{n}" for n in range(500)], COLUMNS)
    (tmp_path / "in").mkdir()
    frame[:200].to_parquet(tmp_path / "in/0.parquet")
    frame[200:][COLUMNS[::-1]].to_parquet(tmp_path / "in/1.parquet")
    frame.to_csv(tmp_path / "in.csv")
    written = pd.read_parquet(raynot.apply(strong.model, tmp_path / "in", tmp_path / "out.parquet"))
    assert list(written.index) == list(frame.index)
    np.testing.assert_allclose(written, strong.model.mean(X), atol=1e-5)
    cells = anndata.read_h5ad(
        raynot.apply(strong.model, tmp_path / "in.csv", tmp_path / "out.h5ad")
    )
    assert list(cells.obs_names) == list(frame.index)


def test_pyfunc_moves_columns_whose_labels_are_numbers():
    model = raynot.load(ROOT / "tests/models/v1-gradient")
    predicted = Predictor(model).predict(pd.DataFrame(X, columns=[400.5, 410.5, 420.5]))
    np.testing.assert_allclose(predicted, model.mean(X))
