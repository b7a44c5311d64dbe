"""Costs, distances and noise against naive loops and known expectations."""

import itertools

import numpy as np
import pytest
import torch
from conftest import small_solver
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch.testing import assert_close

from raynot.config.resolve import resolve
from raynot.core.energy import marginal_term
from raynot.core.games import Batch
from raynot.core.noise import LAWS, Noise
from raynot.evaluation.distance import EnergyDistance
from raynot.evaluation.entropy import nearest_neighbour_kl

seeds, sizes = st.integers(0, 2**31), st.integers(2, 5)


def mean(terms):
    terms = list(terms)
    return sum(terms) / len(terms)


def naive_weak(gamma):
    def cost(x, draws):
        spread = mean((a - b).square().sum() / 2 for a, b in itertools.permutations(draws, 2))
        return mean((x - y).square().sum() / 2 for y in draws) - gamma / 2 * spread

    return cost


def naive_kernel(x, draws):
    spread = mean((a - b).norm() for a, b in itertools.permutations(draws, 2))
    return mean((x - y).norm() for y in draws) - 0.35 * spread


def naive_norm(p, power):
    return lambda x, draws: mean((x - y).abs().pow(p).sum() ** (power / p) / power for y in draws)


def built(**given):
    return resolve({f"cost.{name}": value for name, value in given.items()}).cost.build()


COSTS = {
    "strong": (built(), naive_weak(0)),
    "weak": (built(kind="weak", gamma=0.7), naive_weak(0.7)),
    "variance_penalty": (built(kind="variance_penalty", gamma=0.7), naive_weak(-1.4)),
    "kernel": (built(kind="kernel", gamma=0.7), naive_kernel),
    "euclidean": (built(ground="euclidean"), naive_norm(2, 1)),
    "p_norm": (built(ground="p_norm", p=3, power=1.5), naive_norm(3, 1.5)),
}
TWO_SIDED = built(kind="stochastic_kantorovich", source_gamma=0.3, gamma=0.7)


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


@given(seeds, sizes, sizes, st.integers(1, 4))
def test_two_sided_cost_and_gradient_match_a_naive_loop(seed, rows, count, dim):
    _, both = random_batch(seed, rows, 2 * count, dim)
    xs, ys = both.chunk(2, 1)

    def naive(mu, nu):
        def spread(draws):
            return mean((a - b).square().sum() / 2 for a, b in itertools.permutations(draws, 2))

        across = mean((a - b).square().sum() / 2 for a, b in zip(mu, nu, strict=True))
        return across - 0.15 * spread(mu) - 0.35 * spread(nu)

    expected = torch.stack([naive(mu, nu) for mu, nu in zip(xs, ys, strict=True)])
    assert_same_with_gradient(TWO_SIDED.between(xs, ys), expected, both)


@given(seeds, st.integers(2, 4))
def test_mean_two_sided_cost_is_the_formula_for_any_number_of_draws(seed, count):
    mu, nu = random_batch(seed, 2, 2, 2)[1]
    picks = torch.tensor(list(itertools.product(range(2), repeat=2 * count)))
    estimates = TWO_SIDED.between(mu[picks[:, :count]], nu[picks[:, count:]])
    across = mean((a - b).square().sum() / 2 for a in mu for b in nu)
    spreads = [side.var(0, correction=0).sum() for side in (mu, nu)]
    assert_close(estimates.mean(), across - 0.15 * spreads[0] - 0.35 * spreads[1])


def entropic_game(dim, draws=2, jolt=0.1):
    """In float64, with weights moved from their start."""
    entropic = {"cost.kind": "entropic", "problem.dim": dim, "solver.draws": draws}
    game = small_solver(entropic).game.double().eval()
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in game.maps.parameters():
            weight += jolt * torch.randn(weight.shape, generator=generator)
    return game


def entropic_term(game, x, z):
    on, off = (game.map_loss(Batch(x, x, z, x, *torch.tensor([1, s]))) for s in (1.0, 0.0))
    return (on - off) / game.epsilon


@pytest.mark.parametrize("dim", [1, 2, 3])
@settings(max_examples=4)
@given(seeds)
def test_entropic_term_and_gradient_match_a_loop_over_jacobians(dim, seed):
    game, (x, z) = entropic_game(dim), random_batch(seed, 3, 2, dim)
    flow = game.maps["to_target"]

    def naive(point, noise):
        def move(noise):
            return flow(point[None], noise[None])[0]

        jacobian = torch.autograd.functional.jacobian(move, noise, create_graph=True)
        return (move(noise) @ game.whitening).square().sum() / 2 - jacobian.det().abs().log()

    expected = mean(naive(point, noise) for point, own in zip(x, z, strict=True) for noise in own)
    assert_same_with_gradient(entropic_term(game, x, z), expected, z)


def test_mean_entropic_term_does_not_depend_on_the_number_of_draws():
    x, generator = torch.randn(20_000, 2).double(), torch.Generator().manual_seed(1)
    games = [entropic_game(2, draws, jolt=0.01) for draws in (1, 2, 3)]
    with torch.no_grad():
        terms = [entropic_term(g, x, g.sample_noise(len(x), generator).double()) for g in games]
    assert_close(torch.stack(terms), terms[0].expand(3), atol=0.04, rtol=0)


def test_nearest_neighbour_kl_nears_the_gaussian_formula():
    p, q = 0.5 * torch.randn(3000, 2).double() + 0.5, torch.randn(4000, 2).double()
    assert nearest_neighbour_kl(p, q) == pytest.approx(0.25 + 0.25 - 1 - np.log(0.25), abs=0.06)


@pytest.mark.parametrize("name", COSTS)
def test_gradients_are_finite_where_draws_coincide(name):
    draws = torch.zeros(2, 3, 2, requires_grad=True)
    value = COSTS[name][0](torch.zeros(2, 2), draws).sum() + marginal_term(draws, torch.zeros(2, 2))
    assert torch.autograd.grad(value, draws)[0].isfinite().all()


@given(seeds, sizes, sizes, st.integers(2, 4), st.sampled_from([0, 0.3]))
def test_marginal_term_and_gradient_match_a_naive_loop(seed, rows, count, dim, detail):
    def apart(a, b):
        return (a - b).norm() + detail / 2 * ((a - b).square().sum() / 0.03**2).log1p()

    y, draws = random_batch(seed, rows, count, dim)
    by_draw = draws.unbind(1)
    across = mean(apart(a, b) for own in by_draw for a in own for b in y)
    within = mean(apart(a, b) for own in by_draw for a, b in itertools.permutations(own, 2))
    assert_same_with_gradient(marginal_term(draws, y, detail), 2 * across - within, draws)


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


@pytest.mark.parametrize("rows", [2, 127, 128, 129, 300])
def test_energy_distance_meets_each_pair_once(rows):
    a, y = torch.randn(rows, 3) + 1, torch.randn(200, 3)
    expected = 2 * torch.cdist(a, y).mean() - torch.pdist(a).mean() - torch.pdist(y).mean()
    assert EnergyDistance(y)(a) == pytest.approx(float(expected), abs=1e-4)


def test_stated_noise_matches_the_scatter_of_repeats():
    nulls, differences, noises, margins = [], [], [], []
    for _ in range(400):
        x, distance = torch.randn(150, 5), EnergyDistance(torch.randn(200, 5))
        nulls.append(distance(x))
        noises.append(distance.noise(150))
        shifted, stretched = distance.estimate(x + 0.4), distance.estimate(1.2 * x)
        differences.append(shifted.value - stretched.value)
        margins.append(shifted.noise_against(stretched))
    assert np.mean(nulls) == pytest.approx(0, abs=0.2 * np.std(nulls))
    assert np.mean(noises) == pytest.approx(np.std(nulls), rel=0.15)
    assert np.mean(margins) == pytest.approx(np.std(differences), rel=0.15)


@pytest.mark.parametrize("kind", LAWS)
def test_noise_has_the_stated_scale(kind):
    z = Noise(kind, dim=3, scale=0.5).sample(20_000, 2, torch.Generator().manual_seed(0))
    assert_close(z.mean((0, 1)), torch.zeros(3), atol=0.01, rtol=0)
    assert_close(z.std((0, 1)), torch.full((3,), 0.5), atol=0.01, rtol=0)
