"""Closed forms between centred Gaussians whose covariances share their axes.

`a` and `b` are the source's and the target's standard deviations along those axes, [D]. If the
means differ, add half their squared distance to the value.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from raynot.reference.answer import Array


@dataclass(frozen=True)
class GaussianPlan:
    """Along each axis, y given x has mean `slope` · x and variance `conditional_variance`."""

    value: float
    slope: Array
    conditional_variance: Array


def gaussian_weak(a: ArrayLike, b: ArrayLike, gamma: float = 0.0) -> GaussianPlan:
    """Minimise E ½‖x − y‖² − (γ/2) E Var(y|x). γ = 0 is the strong cost.

    The conditional means have standard deviation t = min(b, a/γ), or b when γ ≤ 0.
    """
    a, b = np.asarray(a, float), np.asarray(b, float)
    t = np.minimum(b, a / gamma) if gamma > 0 else b
    value = 0.5 * np.sum(a**2 + gamma * t**2 - 2 * a * t + (1 - gamma) * b**2)
    return GaussianPlan(float(value), t / a, b**2 - t**2)
