"""Every exact answer, reached by a second route."""

import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment, minimize
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from raynot import reference
from raynot.data.problems import AtomsToCircles, GaussianToMixture
from raynot.reference.answer import Terms

A, B = [2.0, 0.5], [0.6, 1.5]
seeds, stds, gammas = st.integers(0, 2**31), st.floats(0.3, 3), st.floats(0, 1.5)


def normal_cloud(std, size=200):
    quantiles = ndtri((np.arange(size) + 0.5) / size)[:, None]
    return std * quantiles / quantiles.std()


def clouds(seed, n, m):
    generator = np.random.default_rng(seed)
    return generator.normal(size=(n, 2)), generator.normal(size=(m, 2))


@pytest.mark.parametrize("gamma", [0.5, 2.0])
def test_weak_closed_form_and_discrete_solver_agree(gamma):
    closed = reference.gaussian_weak([0.8], [1.1], gamma)
    x = normal_cloud(0.8, 60)
    discrete = reference.discrete_weak(x, normal_cloud(1.1, 60), gamma)
    assert discrete.value == pytest.approx(closed.value, abs=1e-3)
    np.testing.assert_allclose(discrete.means, closed.slope * x, atol=0.01)


@pytest.mark.parametrize("epsilon", [0.1, 1, 10])
def test_entropic_closed_form_and_sinkhorn_agree(epsilon):
    closed = reference.gaussian_entropic([0.8], [1.1], epsilon)
    discrete = reference.discrete_entropic(normal_cloud(0.8), normal_cloud(1.1), epsilon)
    assert discrete.value == pytest.approx(closed.value, rel=0.01)
    assert discrete.transport_cost == pytest.approx(closed.transport_cost, rel=0.01)


@pytest.mark.parametrize(
    ("source_gamma", "gamma", "value"), [(0, 0.5, 1.4175), (0.5, 0.5, 1.2575), (0.9, 0.9, 0.2786)]
)
def test_stochastic_kantorovich_examples_worked_by_hand(source_gamma, gamma, value):
    plan = reference.gaussian_stochastic_kantorovich(A, B, source_gamma, gamma)
    assert plan.value == pytest.approx(value, abs=1e-4)


@given(stds, stds, gammas, gammas)
def test_stochastic_kantorovich_is_the_least_on_a_grid_and_at_most_weak(a, b, source_gamma, gamma):
    s, t = np.meshgrid(np.linspace(0, a, 300), np.linspace(0, b, 300))
    form = source_gamma * s**2 + gamma * t**2 - 2 * s * t
    least = 0.5 * (form.min() + (1 - source_gamma) * a**2 + (1 - gamma) * b**2)
    value = reference.gaussian_stochastic_kantorovich([a], [b], source_gamma, gamma).value
    assert value == pytest.approx(least, abs=1e-3)
    assert value <= reference.gaussian_weak([a], [b], gamma).value + 1e-9


@given(seeds, st.sampled_from([(2, 2), (2, 1), (1, 1), (3, 1.5)]))
def test_strong_matches_an_assignment(seed, norm):
    (x, y), (p, power) = clouds(seed, 6, 6), norm
    costs = np.linalg.norm(x[:, None] - y, p, axis=2) ** power / power
    plan = reference.discrete_strong(x, y, p=p, power=power)
    assert plan.value == pytest.approx(costs[linear_sum_assignment(costs)].mean())


def test_weak_matches_pots_own_solver():
    x, y = clouds(0, 7, 9)
    theirs = 7 * ot.weak_optimal_transport(x / 1.5, y, numItermax=3000) @ y
    np.testing.assert_allclose(reference.discrete_weak(x, y, 1.5).means, theirs, atol=0.01)


def test_kernel_matches_a_general_optimiser():
    x, y = clouds(0, 3, 4)

    def value(flat):
        rows = 3 * flat.reshape(3, 4)
        return np.mean(
            [r @ c - 0.4 * r @ cdist(y, y) @ r for r, c in zip(rows, cdist(x, y), strict=True)]
        )

    def marginals(flat):
        coupling = flat.reshape(3, 4)
        return np.append(coupling.sum(1) - 1 / 3, coupling.sum(0)[1:] - 1 / 4)

    equal = {"type": "eq", "fun": marginals}
    best = minimize(value, np.full(12, 1 / 12), bounds=[(0, 1)] * 12, constraints=equal, tol=1e-12)
    assert reference.discrete_kernel(x, y, 0.8).value == pytest.approx(best.fun, rel=1e-3)


def test_the_linear_programme_is_weak_transport_until_the_source_may_spread():
    x, y = clouds(1, 2, 3)
    weak = reference.discrete_weak(3 * x, y, 0.5).value
    tight = reference.discrete_stochastic_kantorovich(3 * x, y, 0, 0.5)
    assert tight.value == pytest.approx(weak, abs=1e-3)
    assert reference.discrete_stochastic_kantorovich(3 * x, y, 0.9, 0.5).value < weak - 0.01


def test_the_linear_programme_on_two_atoms_a_side_has_the_gaussian_form():
    """Means of ±s and ±t are then within reach for all s ≤ a and t ≤ b, as for Gaussians."""
    signs = np.array([[-1.0], [1.0]])
    plan = reference.discrete_stochastic_kantorovich(2 * signs, 0.5 * signs, 0.5, 0.5)
    closed = reference.gaussian_stochastic_kantorovich([2], [0.5], 0.5, 0.5)
    assert plan.value == pytest.approx(closed.value)


def test_atoms_to_circles_has_its_known_answer():
    answer = AtomsToCircles().answer(Terms(gamma=1), np.zeros((1, 2)))
    assert answer.values["objective"] == pytest.approx(0.417, abs=5e-4)
    means = [(-0.91, -0.33), (-0.01, 0.60), (0.49, 0.69), (0.75, 1.14), (0.79, 1.57)]
    np.testing.assert_allclose(answer.means, means, atol=0.01)
    strong, penalised = (AtomsToCircles().answer(Terms(gamma=g), answer.points) for g in (0, -2))
    assert penalised.values == {"objective": strong.values["objective"]}


def test_the_quantile_map_matches_sorting_a_sample():
    generator = np.random.default_rng(0)
    x = np.sort(generator.normal(size=200_000))
    y = np.sort(generator.normal(generator.choice([-2, 2], len(x)), 0.6))
    answer = GaussianToMixture().answer(Terms(), x[:, None])
    assert np.abs(answer.means[:, 0] - y).mean() < 0.01
    assert answer.values["objective"] == pytest.approx(0.5 * np.mean((x - y) ** 2), rel=0.01)
