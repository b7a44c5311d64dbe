"""Whole runs through `raynot.fit`, with real MLflow."""

import json

import numpy as np
import pyarrow.parquet
import pytest
from conftest import ROOT, bent_pair, mlflow_runs
from torch import nn

import raynot
from raynot import reference
from raynot.config.dotted import read_settings
from raynot.evaluation.assess import Assessment

A, B = np.array([2.0, 0.5]), np.array([0.6, 1.5])


@pytest.mark.parametrize("gamma", [0.5, pytest.param(2.0, marks=pytest.mark.slow)])
def test_weak_matches_the_gaussian_closed_form(fit, gamma):
    settings = {"problem.kind": "gaussians", "cost.kind": "weak", "cost.gamma": gamma}
    result = fit(None, None, settings | {"solver.steps": 1000, "networks.width": 64})
    exact = reference.gaussian_weak(A, B, gamma)
    draws = result.model.sample(np.random.default_rng(0).normal(size=(50_000, 2)) * A, draws=4)
    np.testing.assert_allclose(draws.std((0, 1)), B, rtol=0.02)
    tolerance = 0.02 * np.sum(B**2)
    np.testing.assert_allclose(
        draws.var(1, ddof=1).mean(0), exact.conditional_variance, 0, tolerance
    )
    assert result.metrics["objective"] == pytest.approx(exact.value, abs=tolerance)


def test_strong_finds_the_exact_map_and_its_inverse(fit):
    result = fit(None, None, {"problem.kind": "gaussian_to_mixture", "solver.steps": 500})
    assert result.metrics["l2_uvp"] < 0.3
    assert result.metrics["objective"] == pytest.approx(result.exact["objective"], rel=0.03)
    x = np.linspace(-2, 2, 50)[:, None]
    np.testing.assert_allclose(result.model.inverse().mean(result.model.mean(x)), x, atol=0.1)


def test_the_run_folder_and_mlflow_tell_the_same_story(strong, runs):
    saved = json.loads((strong.folder / "result.json").read_text())
    assert (saved["status"], saved["step"]) == ("finished", 300)
    assert saved["metrics"]["energy_distance"] < saved["baselines"]["linear"] / 3
    assert saved["verdict"].startswith("Beat the linear map")

    client, _ = mlflow_runs(runs)
    run = client.get_run(saved["mlflow_run_id"])
    assert run.info.status == "FINISHED"
    assert run.data.params["solver.steps"] == "300"
    assert run.data.metrics["energy_distance"] == saved["metrics"]["energy_distance"]
    logged = client.get_metric_history(run.info.run_id, "validation/energy_distance")
    history = pyarrow.parquet.read_table(strong.folder / "metrics.parquet")
    assert [point.value for point in logged] == history["validation/energy_distance"].to_pylist()
    files = {
        f.path for d in ("figures", "model") for f in client.list_artifacts(run.info.run_id, d)
    }
    assert {"figures/transport.png", "model/weights.safetensors"} <= files


def test_job_yaml_reruns_the_job_exactly(fit, weak):
    assert fit(None, None, weak.folder / "job.yaml").metrics == weak.metrics


def test_units_change_nothing_but_the_units(fit):
    x, y = bent_pair(1000)
    plain, moved = (
        fit(k * x + c, k * y + c, {"solver.steps": 50}) for k, c in ((1, 0), (1e3, 1e4))
    )
    expected = 1e3 * plain.model.mean(x) + 1e4
    np.testing.assert_allclose(moved.model.mean(1e3 * x + 1e4), expected, atol=1)
    assert moved.baselines["linear"] == pytest.approx(1e3 * plain.baselines["linear"], rel=1e-3)


@pytest.mark.parametrize("kind", ["strong", "weak"])
def test_tiny_and_constant_columns_keep_their_size(fit, kind):
    x, y = (side * [1, 1e-4, 0] + [0, 0, 7] for side in bent_pair(4000))
    moved = fit(x, y, {"cost.kind": kind, "solver.steps": 200}).model.sample(x)[:, 0]
    assert moved[:, 1].std() == pytest.approx(1e-4, rel=0.15)
    np.testing.assert_allclose(moved[:, 2], 7, atol=1e-6)


@pytest.mark.parametrize("kind", ["strong", "weak"])
def test_a_column_that_never_varied_in_training_is_not_magnified(fit, kind):
    x, y = bent_pair(500)
    model = fit(x * [1, 1, 0], y, {"cost.kind": kind, "solver.steps": 25}).model
    np.testing.assert_array_equal(model.sample(x), model.sample(x * [1, 1, 0]))


@pytest.mark.parametrize("kind", ["strong", "weak"])
def test_more_columns_than_rows(fit, kind):
    x, y, new = np.random.default_rng(0).normal(size=(3, 30, 80))
    model = fit(x, 2 * y, {"cost.kind": kind, "solver.steps": 25}).model
    assert model.sample(new).std() == pytest.approx(2, rel=0.3)


def test_a_time_budget_ends_the_run(fit, tables):
    result = fit(*tables, {"solver.max_seconds": 1})
    assert result.status == "finished"
    assert result.seconds >= 1


def test_a_blow_up_is_undone(fit, tables):
    reports = []
    result = fit(*tables, {"solver.learning_rate": 1, "solver.steps": 250}, watch=reports.append)
    assert any(report.note for report in reports)
    assert result.status == "finished"
    assert (
        result.metrics["energy_distance"] < result.baselines["linear"] + result.baselines["floor"]
    )


def test_a_hopeless_run_ends_as_diverged(fit, tables, runs):
    result = fit(*tables, {"solver.learning_rate": 1e6, "solver.steps": 100})
    assert result.status == "diverged"
    assert not (result.folder / "model").exists()
    assert mlflow_runs(runs)[0].get_run(result.mlflow_run_id).info.status == "FAILED"
    with pytest.raises(RuntimeError, match="diverged"):
        _ = result.model


def test_an_error_is_recorded_as_failed(tables, runs):
    def fail(report):
        raise OSError("no luck")

    with pytest.raises(OSError, match="no luck"):
        raynot.fit(*tables, out=runs / "failing", watch=fail)
    saved = json.loads((runs / "failing/result.json").read_text())
    assert saved["status"] == "failed"
    assert mlflow_runs(runs)[0].get_run(saved["mlflow_run_id"]).info.status == "FAILED"


@pytest.mark.parametrize(
    ("ours", "words"), [(0.5, "Beat"), (0.95, "a tie"), (1.05, "a tie"), (1.5, "is worse")]
)
def test_the_verdict_weighs_the_gap_against_its_noise(ours, words):
    verdict = Assessment({"energy_distance": ours}, {"linear": 1, "floor": 0.01}, 0.1).verdict
    assert words in verdict
    assert verdict.startswith("Did not beat the linear map") == (words != "Beat")


def test_the_published_recipe_learns(fit):
    settings = read_settings(ROOT / "jobs/published_recipe.yaml")
    result = fit(*bent_pair(2000), settings | {"solver.steps": 150})
    assert result.metrics["energy_distance"] < result.baselines["mean_shift"]


class OwnMap(nn.Linear):
    def forward(self, x, z):
        return super().forward(x)


def test_own_sampler_and_networks(fit):
    generator = np.random.default_rng(0)
    potential = nn.Sequential(nn.Linear(1, 16), nn.SiLU(), nn.Linear(16, 1), nn.Flatten(0))
    result = fit(
        lambda rows: generator.normal(size=rows),
        lambda rows: generator.normal(3, 2, size=rows),
        {"data.rows": 20_000, "solver.steps": 600, "solver.learning_rate": 0.05},
        networks=raynot.Networks(OwnMap(1, 1), potential),
    )
    moved = raynot.load(result.folder, map=OwnMap(1, 1)).mean(np.array([-1.0, 1.0]))
    np.testing.assert_allclose(np.sort(moved[:, 0]), [1, 5], atol=0.2)
    np.testing.assert_array_equal(result.model.mean([-1.0, 1.0]), moved)
    with pytest.raises(raynot.InputError, match="your own networks"):
        raynot.load(result.folder)
