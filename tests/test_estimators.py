"""Costs, distances and noise against naive loops and known expectations."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.testing import assert_close

from raynot.core.costs import Cost
from raynot.core.energy import marginal_term
from raynot.core.noise import LAWS, Noise
from raynot.evaluation.distance import EnergyDistance

seeds, sizes = st.integers(0, 2**31), st.integers(2, 5)


def mean(terms):
    terms = list(terms)
    return sum(terms) / len(terms)


def naive_weak(gamma):
    def cost(x, draws):
        spread = mean((a - b).square().sum() / 2 for a, b in itertools.permutations(draws, 2))
        return mean((x - y).square().sum() / 2 for y in draws) - gamma / 2 * spread

    return cost


COSTS = {
    "strong": (Cost(), naive_weak(0)),
    "weak": (Cost(gamma=0.7), naive_weak(0.7)),
}


def random_batch(seed, rows, count, dim):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rows, dim, generator=generator, dtype=torch.float64)
    draws = torch.randn(rows, count, dim, generator=generator, dtype=torch.float64)
    return x, draws.requires_grad_()


def assert_same_with_gradient(ours, naive, draws):
    assert_close(ours, naive)
    assert_close(*(torch.autograd.grad(value.sum(), draws)[0] for value in (ours, naive)))


@pytest.mark.parametrize("name", COSTS)
@given(seeds, sizes, sizes, st.integers(1, 4))
def test_cost_and_gradient_match_a_naive_loop(name, seed, rows, count, dim):
    cost, naive = COSTS[name]
    x, draws = random_batch(seed, rows, count, dim)
    expected = torch.stack([naive(point, own) for point, own in zip(x, draws, strict=True)])
    assert_same_with_gradient(cost(x, draws), expected, draws)


@pytest.mark.parametrize("name", COSTS)
@given(seeds, st.integers(2, 4))
def test_mean_cost_does_not_depend_on_the_number_of_draws(name, seed, count):
    """Exactly: μ has three atoms, and every sequence of draws from it is tried."""
    cost, _ = COSTS[name]
    x, atoms = random_batch(seed, 1, 3, 2)

    def expectation(count):
        draws = atoms[0, torch.tensor(list(itertools.product(range(3), repeat=count)))]
        return cost(x.expand(len(draws), -1), draws).mean()

    assert_close(expectation(count + 1), expectation(2))


@given(seeds, sizes, sizes, st.integers(2, 4))
def test_marginal_term_and_gradient_match_a_naive_loop(seed, rows, count, dim):
    y, draws = random_batch(seed, rows, count, dim)
    by_draw = draws.unbind(1)
    across = mean((a - b).norm() for own in by_draw for a in own for b in y)
    within = mean((a - b).norm() for own in by_draw for a, b in itertools.permutations(own, 2))
    assert_same_with_gradient(marginal_term(draws, y), 2 * across - within, draws)


@pytest.mark.parametrize(("rows", "count"), [(4, 1), (4, 8), (300, 2)])
def test_marginal_term_is_unbiased_though_draws_share_a_source_point(rows, count):
    def estimate():
        draws = 0.99**0.5 * torch.randn(rows, 1, 1) + 0.1 * torch.randn(rows, count, 1)
        return marginal_term(draws, torch.randn(rows, 1))

    # Both laws are N(0, 1), so the term is E|y − y′| = 2/√π.
    assert mean(estimate() for _ in range(20_000 // rows)) == pytest.approx(
        2 / np.pi**0.5, abs=0.03
    )


def test_energy_distance_matches_scipy():
    a, y = torch.randn(3000, 1) * 2 + 1, torch.randn(2000, 1)
    expected = stats.energy_distance(a[:, 0], y[:, 0]) ** 2
    assert EnergyDistance(y)(a) == pytest.approx(expected, abs=0.003)


def test_stated_noise_matches_the_scatter_of_repeats():
    nulls, differences, noises, margins = [], [], [], []
    for _ in range(400):
        x, distance = torch.randn(150, 5), EnergyDistance(torch.randn(200, 5))
        nulls.append(distance(x))
        noises.append(distance.noise(150))
        differences.append(distance(x + 0.4) - distance(1.2 * x))
        margins.append(distance.noise_of_difference(x + 0.4, 1.2 * x))
    assert np.mean(nulls) == pytest.approx(0, abs=0.2 * np.std(nulls))
    assert np.mean(noises) == pytest.approx(np.std(nulls), rel=0.15)
    assert np.mean(margins) == pytest.approx(np.std(differences), rel=0.15)


@pytest.mark.parametrize("kind", LAWS)
def test_noise_has_the_stated_scale(kind):
    z = Noise(kind, dim=3, scale=0.5).sample(20_000, 2, torch.Generator().manual_seed(0))
    assert_close(z.mean((0, 1)), torch.zeros(3), atol=0.01, rtol=0)
    assert_close(z.std((0, 1)), torch.full((3,), 0.5), atol=0.01, rtol=0)
