"""Solvers between points x [n, D] with weights a and points y [m, D] with weights b.

Weights sum to 1, and are equal if left out. Each solver builds n × m matrices.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import scipy

from raynot.reference.gaussian import Array

MOST_PAIRS_OF_MEASURES = 500_000

# POT is imported where it is used: it takes a second, and loads every array library it finds.


@dataclass(frozen=True)
class DiscretePlan:
    value: float
    transport_cost: float
    coupling: Array  # [n, m]
    means: Array  # the mean of y given each x, [n, D]


def plan(coupling: Array, costs: Array, y: Array, regulariser: float = 0.0) -> DiscretePlan:
    transport_cost = float(np.sum(coupling * costs))
    means = coupling @ y / coupling.sum(1, keepdims=True)
    return DiscretePlan(transport_cost + float(regulariser), transport_cost, coupling, means)


def weights(given: Array | None, points: Array) -> Array:
    return np.full(len(points), 1 / len(points)) if given is None else np.asarray(given, float)


def half_squares(x: Array, y: Array) -> Array:
    return 0.5 * scipy.spatial.distance.cdist(x, y, "sqeuclidean")


def variances(measures: Array, points: Array) -> Array:
    """The total variance of each row of `measures`, a law on `points`."""
    return np.sum(measures @ half_squares(points, points) * measures, 1)


def discrete_strong(
    x: Array,
    y: Array,
    a: Array | None = None,
    b: Array | None = None,
    p: float = 2.0,
    power: float = 2.0,
) -> DiscretePlan:
    """Minimise E ‖x − y‖ₚ^power / power, by the network simplex."""
    import ot

    costs = scipy.spatial.distance.cdist(x, y, "minkowski", p=p) ** power / power
    return plan(ot.emd(weights(a, x), weights(b, y), costs, numItermax=10**8), costs, y)


def discrete_weak(
    x: Array,
    y: Array,
    gamma: float,
    a: Array | None = None,
    b: Array | None = None,
    steps: int = 100,
) -> DiscretePlan:
    """Minimise E ½‖x − y‖² − (γ/2) E Var(y|x), for γ > 0.

    That is to bring the conditional means as near as possible to x/γ. Each step finds the most
    helpful extreme plan by the network simplex, and then the best blend of all found so far.
    """
    import ot

    a, b = weights(a, x), weights(b, y)
    miss = -x / gamma
    misses: list[Array] = []
    extremes: list[scipy.sparse.csr_array] = []
    for _ in range(steps):
        slopes = miss @ y.T
        extreme = ot.emd(a, b, slopes - slopes.min(), numItermax=10**8)
        new_miss = extreme @ y / a[:, None] - x / gamma
        if misses and a @ np.sum(miss * (miss - new_miss), 1) <= 1e-9 * a @ np.sum(miss**2, 1):
            break
        extremes.append(scipy.sparse.csr_array(extreme))
        misses.append(new_miss)
        blend = nearest_blend(np.reshape(misses * np.sqrt(a)[:, None], (len(misses), -1)))
        miss = np.tensordot(blend, misses, 1)
    coupling = np.zeros((len(x), len(y)))
    for share, extreme in zip(blend, extremes, strict=True):
        coupling += share * extreme.toarray()
    spread = float(a @ variances(coupling / a[:, None], y))
    return plan(coupling, half_squares(x, y), y, -gamma / 2 * spread)


def nearest_blend(points: Array) -> Array:
    """The weights of the point nearest to 0 in the convex hull of the rows."""
    system = np.vstack([points.T / (np.abs(points).max() or 1), np.ones(len(points))])
    goal = np.append(np.zeros(points.shape[1]), 1)
    blend = scipy.optimize.nnls(system, goal, maxiter=100 * len(points))[0]
    return np.asarray(blend / blend.sum())


def discrete_entropic(
    x: Array, y: Array, epsilon: float, a: Array | None = None, b: Array | None = None
) -> DiscretePlan:
    """Minimise E ½‖x − y‖² + ε KL(π‖a ⊗ b), for ε > 0, by Sinkhorn's iterations."""
    import ot

    a, b, costs = weights(a, x), weights(b, y), half_squares(x, y)
    # Less the unregularised duals, the costs have the same plan and a kernel that cannot vanish.
    duals = ot.emd(a, b, costs, numItermax=10**8, log=True)[1]
    reduced = costs - duals["u"][:, None] - duals["v"]
    coupling = ot.sinkhorn(a, b, reduced, epsilon, numItermax=10_000, stopThr=1e-7, warn=False)
    return plan(
        coupling, costs, y, epsilon * scipy.special.rel_entr(coupling, np.outer(a, b)).sum()
    )


def discrete_kernel(
    x: Array,
    y: Array,
    gamma: float,
    a: Array | None = None,
    b: Array | None = None,
    steps: int = 300,
) -> DiscretePlan:
    """Minimise E‖x − y‖ − (γ/2) E‖y − y′‖, with y and y′ drawn for one x and 0 < γ ≤ 1.

    The problem is convex and its plan dense, which suits mirror descent: multiply the coupling by
    the exponential of its gradient, then restore the marginals.
    """
    import ot

    a, b = weights(a, x), weights(b, y)
    costs, apart = scipy.spatial.distance.cdist(x, y), scipy.spatial.distance.cdist(y, y)
    rate = 4 / (gamma * apart.max())
    coupling = np.outer(a, b)
    for _ in range(steps):
        gradient = costs - gamma * (coupling / a[:, None]) @ apart
        energy = rate * gradient - np.log(coupling + 1e-200)
        energy -= energy.min(1, keepdims=True)
        coupling = ot.sinkhorn(a, b, energy - energy.min(0), 1.0, stopThr=1e-7, warn=False)
    spread = np.sum((coupling / a[:, None]) @ apart * coupling)
    return plan(coupling, costs, y, -gamma / 2 * spread)


def discrete_stochastic_kantorovich(
    x: Array,
    y: Array,
    source_gamma: float,
    gamma: float,
    a: Array | None = None,
    b: Array | None = None,
    resolution: int = 24,
) -> DiscretePlan:
    """The stochastic Kantorovich problem for a few points, as a linear programme.

    Its unknown is a law on pairs (μ, ν) whose weights are multiples of 1/`resolution`, so the
    value is an upper bound that tightens as the resolution grows.
    """
    pairs = math.prod(math.comb(resolution + len(side) - 1, resolution) for side in (x, y))
    if pairs > MOST_PAIRS_OF_MEASURES:
        raise ValueError(f"{pairs:,} pairs of measures are too many. Lower the resolution.")
    mus, nus = simplex_grid(len(x), resolution), simplex_grid(len(y), resolution)
    costs = half_squares(x, y)
    rewards = source_gamma / 2 * variances(mus, x)[:, None] + gamma / 2 * variances(nus, y)
    averages = np.vstack([mus.repeat(len(nus), 0).T, np.tile(nus, (len(mus), 1)).T])
    marginals = np.concatenate([weights(a, x), weights(b, y)])
    solution = scipy.optimize.linprog(
        (mus @ costs @ nus.T - rewards).ravel(), A_eq=averages, b_eq=marginals
    )
    law = solution.x.reshape(rewards.shape)
    return plan(mus.T @ law @ nus, costs, y, -np.sum(law * rewards))


def simplex_grid(size: int, resolution: int) -> Array:
    picks = itertools.combinations_with_replacement(range(size), resolution)
    return np.array([np.bincount(pick, minlength=size) for pick in picks]) / resolution
