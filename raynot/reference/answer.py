"""A cost described by plain numbers, and what is known of its optimal plan."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raynot.reference import discrete, gaussian
from raynot.reference.gaussian import Array

MOST_ATOMS_FOR_SK = 3


@dataclass(frozen=True)
class Terms:
    """∫c dμ − (γ/2) spread μ − (γ_s/2) Var(source side) + ε KL(μ‖β).

    c is ‖x − y‖ₚ^power / power. The spread is the variance, or with `kernel` the mean
    distance between draws.
    """

    p: float = 2.0
    power: float = 2.0
    gamma: float = 0.0
    source_gamma: float = 0.0
    epsilon: float = 0.0
    kernel: bool = False

    @property
    def is_quadratic(self) -> bool:
        return self.p == self.power == 2


class Covariances(NamedTuple):
    source: Array  # Cov(x), [D, D]
    cross: Array  # Cov(x, y)
    conditional: Array  # E Cov(y | x)


@dataclass(frozen=True)
class Answer:
    """What every optimal plan has in common. `values` are named as a run's metrics are."""

    values: dict[str, float]
    points: Array | None = None  # source points, [n, D]
    means: Array | None = None  # the mean of π(·|x) at each, [n, D]
    covariances: Covariances | None = None


def between_gaussians(terms: Terms, a: Array, b: Array, axes: Array, points: Array) -> Answer:
    """For a quadratic cost, and standard deviations a and b along the rows of `axes`."""

    def matrix(along_axes: Array) -> Array:
        return axes.T * along_axes @ axes

    if terms.source_gamma > 0:
        pairs = gaussian.gaussian_stochastic_kantorovich(a, b, terms.source_gamma, terms.gamma)
        return Answer({"objective": pairs.value})
    if terms.epsilon > 0:
        plan = gaussian.gaussian_entropic(a, b, terms.epsilon)
    else:
        plan = gaussian.gaussian_weak(a, b, terms.gamma)
    values = {
        "objective": plan.value,
        "transport_cost": plan.transport_cost,
        "conditional_variance": float(plan.conditional_variance.sum()),
    }
    means = points @ matrix(plan.slope)
    if terms.epsilon == 0:
        return Answer(values, points, means)
    values["kl"] = (plan.value - plan.transport_cost) / terms.epsilon
    blocks = (a**2, plan.slope * a**2, plan.conditional_variance)
    return Answer(values, points, means, Covariances(*map(matrix, blocks)))


def between_clouds(terms: Terms, x: Array, y: Array) -> Answer | None:
    """For laws given as equally likely points. A point that repeats is an atom."""
    rows = len(x)
    (x, a), (y, b) = atoms(x), atoms(y)
    if terms.source_gamma > 0:
        if max(len(x), len(y)) > MOST_ATOMS_FOR_SK:
            return None
        pairs = discrete.discrete_stochastic_kantorovich(
            x, y, terms.source_gamma, terms.gamma, a, b
        )
        return Answer({"objective": pairs.value})
    if terms.epsilon > 0:
        plan = discrete.discrete_entropic(x, y, terms.epsilon, a, b)
    elif terms.kernel and terms.gamma > 0:
        plan = discrete.discrete_kernel(x, y, terms.gamma, a, b)
    elif terms.gamma > 0:
        plan = discrete.discrete_weak(x, y, terms.gamma, a, b)
    else:
        plan = discrete.discrete_strong(x, y, a, b, terms.p, terms.power)
        if terms.gamma < 0 and len(x) < rows:
            # No map splits atoms. The game's value is still Kantorovich's, at every penalty.
            return Answer({"objective": plan.value})
    values = {"objective": plan.value, "transport_cost": plan.transport_cost}
    if terms.epsilon > 0:
        values["kl"] = (plan.value - plan.transport_cost) / terms.epsilon
    unique = terms.is_quadratic or terms.gamma > 0 or (terms.p > 1 and terms.power > 1)
    return Answer(values, x, plan.means) if unique else Answer(values)


def atoms(points: Array) -> tuple[Array, Array]:
    """The distinct points in their first order, and their weights."""
    _, first, counts = np.unique(points, axis=0, return_index=True, return_counts=True)
    order = first.argsort()
    return points[first[order]], counts[order] / len(points)
