"""Batches that are less noisy than independent rows, and no more biased."""

import numpy as np
import pytest
import torch
from conftest import small_solver
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from raynot import InputError
from raynot.config.resolve import resolve
from raynot.core.pool import Pool
from raynot.core.sampling import TURNS_PER_LAP, rotating, stratified

CPU = torch.device("cpu")


@given(rows=st.integers(1, 300), dim=st.integers(1, 9), ties=st.booleans())
def test_the_curve_visits_each_chosen_row_once(rows, dim, ties):
    points = torch.randn(2 * rows, dim)
    chosen = torch.randperm(2 * rows)[:rows]
    ordered = Pool(points.sign() if ties else points, chosen).along_a_curve()
    assert sorted(ordered.chosen.tolist()) == sorted(chosen.tolist())


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_neighbours_on_the_curve_are_close(dim):
    points = torch.randn(20_000, dim)
    ordered = Pool(points).along_a_curve().first(len(points), CPU)
    assert ordered.diff(dim=0).norm(dim=1).mean() < 0.2 * points.diff(dim=0).norm(dim=1).mean()


@pytest.mark.parametrize(("rows", "size"), [(7, 16), (50, 8)])
def test_each_place_in_a_batch_is_uniform_over_the_rows(rows, size):
    generator = torch.Generator().manual_seed(0)
    for pick in (
        lambda _: stratified(rows, size, generator),
        lambda lap: rotating(rows, size, lap * TURNS_PER_LAP + 5, "", CPU),
    ):
        firsts = [int(pick(lap)[0]) for lap in range(2000)]
        assert chisquare(np.bincount(firsts, minlength=rows)).pvalue > 1e-3


def test_rotating_rows_are_independent_within_a_batch():
    picks = torch.stack([rotating(1000, 2, 3, str(key), CPU) for key in range(2000)])
    assert (picks[:, 0] - picks[:, 1]).abs().float().mean() == pytest.approx(1000 / 3, rel=0.05)


def test_the_noise_of_rotating_rows_has_no_period():
    picks = torch.stack([rotating(1000, 256, turn, "", CPU) for turn in range(8 * TURNS_PER_LAP)])
    power = torch.fft.rfft((picks < 500).float().mean(1) - 0.5).abs().square()
    assert power.max() < 0.1 * power.sum()


def test_the_mean_over_some_batches_is_far_nearer_than_by_independent_rows():
    def error(sampling):
        solver = small_solver({"solver.sampling": sampling})
        means = []
        for turn in range(10 * TURNS_PER_LAP):
            solver.optimizers["potentials"].count = turn
            means.append(solver.draw(1.0).y.mean(0))
        laps = torch.stack(means).view(10, TURNS_PER_LAP, -1)
        return (laps.mean(1) - solver.y.rows.mean(0)).norm()

    assert max(error("rotating"), error("stratified")) < error("independent") / 2


def test_the_batch_doubles_up_to_its_size():
    solver = small_solver({"solver.batch_size": 64, "solver.batch_doublings": 2})
    assert [len(solver.draw(progress).x) for progress in (0, 0.5, 0.7, 1)] == [16, 32, 64, 64]


def test_a_batch_size_that_is_asked_for_holds_throughout():
    assert resolve({}, (2,), 10**6).solver.batch_doublings > 0
    assert resolve({"solver.batch_size": 300}, (2,), 10**6).solver.batch_doublings == 0


def test_typing_a_default_or_a_speed_setting_changes_no_other():
    for rows in (20_000, 10**6):
        usual = resolve({}, (8,), rows).solver
        typed = {"solver.steps": usual.steps, "solver.compile": True, "cluster.workers": 32}
        assert resolve(typed, (8,), rows).solver.model_copy(update={"compile": False}) == usual


def test_stratified_rows_are_refused_beside_the_marginal_term():
    with pytest.raises(InputError, match="would bias"):
        resolve({"cost.kind": "weak", "solver.sampling": "stratified"})
