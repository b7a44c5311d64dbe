"""Exact answers to transport problems. They share no formula with the solver.

The `gaussian_*` functions are closed forms, and the `discrete_*` ones solve the problem between
two weighted point clouds. docs/reference.md has examples.
"""

from raynot.reference.discrete import (
    DiscretePlan,
    discrete_entropic,
    discrete_kernel,
    discrete_stochastic_kantorovich,
    discrete_strong,
    discrete_weak,
)
from raynot.reference.gaussian import (
    GaussianPlan,
    gaussian_entropic,
    gaussian_stochastic_kantorovich,
    gaussian_weak,
)

__all__ = [
    "DiscretePlan",
    "GaussianPlan",
    "discrete_entropic",
    "discrete_kernel",
    "discrete_stochastic_kantorovich",
    "discrete_strong",
    "discrete_weak",
    "gaussian_entropic",
    "gaussian_stochastic_kantorovich",
    "gaussian_weak",
]
