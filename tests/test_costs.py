"""Short runs of each cost against its exact answer. The full ones are in benchmarks/."""

import numpy as np
import pytest
import torch
from conftest import ROOT, bent_pair

import raynot
from raynot import InputError, reference
from raynot.config.dotted import read_settings
from raynot.data.problems import AtomsToCircles


@pytest.fixture
def run(fit):
    def run(job, steps, changes=None):
        settings = read_settings(ROOT / f"jobs/{job}.yaml") | {"data.rows": 200_000}
        return fit(None, None, settings | {"solver.steps": steps} | (changes or {}))

    return run


def test_atoms_reach_every_circle(run):
    result = run("atoms_to_circles", 1500)
    assert result.metrics["objective"] == pytest.approx(0.417, rel=0.05)
    problem = AtomsToCircles()
    draws = result.model.sample(np.array(problem.atoms), 4000).reshape(-1, 1, 2)
    nearest = np.linalg.norm(draws - problem.centres, axis=2).argmin(1)
    np.testing.assert_allclose(np.bincount(nearest) / len(nearest), 0.2, atol=0.02)


@pytest.mark.parametrize("switched_on", [0.0, pytest.param(0.3, marks=pytest.mark.slow)])
def test_entropic_matches_the_closed_form(run, switched_on):
    entropic = {"cost.kind": "entropic", "cost.gamma": None, "solver.ramp_start": switched_on}
    result = run("gaussians", 700, entropic)
    exact = reference.gaussian_entropic([2, 0.5], [0.6, 1.5], 1)
    x = np.array([[1.0, 0.5], [-1.0, -0.5]])
    draws = result.model.sample(x, 50_000)
    np.testing.assert_allclose(draws.mean(1), exact.slope * x, atol=0.05)
    np.testing.assert_allclose(draws.var(1).mean(0), exact.conditional_variance, rtol=0.1)
    assert result.metrics["conditional_covariance_error"] < 0.08
    assert result.metrics["cross_covariance_error"] < 0.08
    assert result.metrics["objective"] == pytest.approx(exact.value, rel=0.03)
    assert result.metrics["kl"] == pytest.approx(result.exact["kl"], abs=0.2)


def test_stochastic_kantorovich_beats_the_weak_value_and_moves_new_points(run):
    result = run("stochastic_kantorovich", 700)
    for name in ("objective", "dual_estimate"):
        assert result.metrics[name] == pytest.approx(1.2575, rel=0.06)
    x = np.random.default_rng(0).normal(size=(50_000, 2)) * [2, 0.5]
    xs, ys = (side[:, 0] for side in result.model.pairs(x))
    moved = result.model.sample(x)[:, 0]
    np.testing.assert_allclose(xs.std(0), [2, 0.5], rtol=0.04)
    np.testing.assert_allclose([ys.std(0), moved.std(0)], [[0.6, 1.5]] * 2, rtol=0.04)
    np.testing.assert_allclose(np.mean(x * moved, 0), np.mean(xs * ys, 0), rtol=0.1)


def test_the_dual_estimate_is_in_the_datas_units(fit):
    x, y = bent_pair(2000)
    settings = {"cost.kind": "stochastic_kantorovich", "solver.steps": 100}
    metrics = fit(10 * x, 10 * y, settings).metrics
    assert metrics["dual_estimate"] == pytest.approx(metrics["objective"], rel=0.1)


def test_a_large_variance_penalty_gives_the_monge_map_where_there_is_one(run):
    metrics = run("monge_limit", 300).metrics
    assert metrics["diversity"] < 0.001
    assert metrics["l2_uvp"] < 0.5


def test_and_shows_the_marginal_error_where_there_is_none(run):
    result = run("atoms_to_circles", 300, {"cost.kind": "variance_penalty", "cost.gamma": 100})
    assert result.metrics["diversity"] < 0.001
    assert "still differs from the target" in result.verdict


def test_kernel_nears_the_discrete_solver(run):
    result = run("swiss_roll", 800)
    assert result.metrics["objective"] == pytest.approx(result.exact["objective"], rel=0.1)
    assert result.metrics["l2_uvp"] < 1


def test_a_p_norm_nears_the_discrete_solver(run):
    norm = {"cost.kind": "strong", "cost.gamma": None, "cost.ground": "p_norm", "cost.p": 1.5}
    result = run("gaussians", 600, norm | {"cost.power": 1.5})
    assert result.metrics["objective"] == pytest.approx(result.exact["objective"], rel=0.05)


def test_an_own_ground_cost_is_obeyed_in_the_datas_units(fit):
    """This cost is least for y = 300 − x, the reverse of what the quadratic one finds."""
    x, y = np.random.default_rng(0).normal([[100], [200]], 10, (2, 20_000))

    def mirrored(x, y):
        return (x + y - 300).square().sum(1)

    result = fit(x, y, {"solver.steps": 600}, cost=mirrored)
    np.testing.assert_allclose(result.model.mean([90, 110])[:, 0], [210, 190], atol=1.5)
    assert result.model.evaluate(x, y, mirrored).metrics["transport_cost"] < 10
    with pytest.raises(InputError, match="pass the function"):
        fit(x, y, result.folder / "job.yaml")


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"cost.kind": "entropic"}, {}, "constant in the columns '3'"),
        ({"cost.kind": "entropic", "noise.dim": 2}, {}, "noise.dim must be 3"),
        ({}, {"cost": lambda x, y: torch.cdist(x, y)}, r"to a tensor \[N\]"),
        ({}, {"cost": lambda x, y: (x - y).sum(1).detach()}, "differentiate"),
        ({}, {"cost": raynot.Cost(gamma=1.0)}, "set noise.dim"),
    ],
)
def test_a_cost_that_cannot_work_on_the_data_is_refused(fit, settings, options, message):
    x, y = bent_pair(100)
    with pytest.raises(InputError, match=message):
        fit(x, y * [1, 1, 0], settings, **options)
