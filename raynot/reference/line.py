"""Exact transport on the line, where the optimal map matches quantiles."""

import numpy as np
import scipy

from raynot.reference.gaussian import Array


def normal_to_mixture(x: Array, centres: Array, std: float) -> Array:
    """The increasing map from N(0, 1) to an equal mixture of N(centre, std²), elementwise."""
    grid = np.linspace(centres.min() - 7 * std, centres.max() + 7 * std, 40_001)
    cumulative = scipy.special.ndtr((grid[:, None] - centres) / std).mean(1)
    return np.interp(scipy.special.ndtr(x), cumulative, grid)
