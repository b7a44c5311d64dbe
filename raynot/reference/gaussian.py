"""Closed forms between centred Gaussians whose covariances share their axes.

`a` and `b` are the source's and the target's standard deviations along those axes, [D]. If the
means differ, add half their squared distance to the value.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class GaussianPlan:
    """Along each axis, y given x has mean `slope` · x and variance `conditional_variance`."""

    value: float
    transport_cost: float
    slope: Array
    conditional_variance: Array


def plan(a: Array, b: Array, covariance: Array, regulariser: Array) -> GaussianPlan:
    transport_cost = float(np.sum(0.5 * (a**2 + b**2) - covariance))
    value = transport_cost + float(regulariser.sum())
    left_over = np.maximum(b**2 - (covariance / a) ** 2, 0)
    return GaussianPlan(value, transport_cost, covariance / a**2, left_over)


def gaussian_weak(a: ArrayLike, b: ArrayLike, gamma: float = 0.0) -> GaussianPlan:
    """Minimise E ½‖x − y‖² − (γ/2) E Var(y|x). γ = 0 is the strong cost.

    The conditional means have standard deviation t = min(b, a/γ), or b when γ ≤ 0.
    """
    a, b = np.asarray(a, float), np.asarray(b, float)
    t = np.minimum(b, a / gamma) if gamma > 0 else b
    return plan(a, b, a * t, -gamma / 2 * (b**2 - t**2))


def gaussian_entropic(a: ArrayLike, b: ArrayLike, epsilon: float) -> GaussianPlan:
    """Minimise E ½‖x − y‖² + ε E KL(π(·|x)‖β), for ε > 0.

    Cov(x, y) is k = (√(4a²b² + ε²) − ε)/2, and the KL is −½ log(1 − k²/a²b²).
    """
    a, b = np.asarray(a, float), np.asarray(b, float)
    k = 2 * (a * b) ** 2 / (np.hypot(2 * a * b, epsilon) + epsilon)
    return plan(a, b, k, -epsilon / 2 * np.log(epsilon * k / (a * b) ** 2))


def gaussian_stochastic_kantorovich(
    a: ArrayLike, b: ArrayLike, source_gamma: float, gamma: float
) -> GaussianPlan:
    """Minimise E [∬ ½‖x − y‖² dμ dν − (γ_s/2) Var μ − (γ/2) Var ν] over laws of pairs (μ, ν).

    With s ≤ a and t ≤ b the standard deviations of the means of μ and ν, that is to minimise
    γ_s s² + γt² − 2st. The form is homogeneous, so its least value is at 0, or s = a, or t = b.
    """
    a, b = np.asarray(a, float), np.asarray(b, float)
    with np.errstate(divide="ignore"):
        s = np.stack([0 * a, a, np.minimum(a, b / source_gamma)])
        t = np.stack([0 * b, np.minimum(b, a / gamma), b])
    best = (source_gamma * s**2 + gamma * t**2 - 2 * s * t).argmin(0)
    s, t = best.choose(s), best.choose(t)
    return plan(a, b, s * t, -source_gamma / 2 * (a**2 - s**2) - gamma / 2 * (b**2 - t**2))
