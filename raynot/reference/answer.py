"""A cost described by plain numbers, and what is known of its optimal plan."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Terms:
    """C(x, μ) = ∫ ½‖x − y‖² dμ(y) − (γ/2) Var μ."""

    gamma: float = 0.0


@dataclass(frozen=True)
class Answer:
    """The optimal value, and what else every optimal plan has in common."""

    objective: float
    points: Array | None = None  # source points, [n, D]
    means: Array | None = None  # the mean of π(·|x) at each, [n, D]
    conditional_variance: float | None = None
