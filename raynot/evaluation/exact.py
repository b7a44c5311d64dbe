"""How far a transport is from the exact answer."""

import torch
from torch import Tensor

from raynot.core.transport import Transport
from raynot.reference.answer import Answer, Covariances

# Enough points in all for the conditional means, however few distinct ones there are.
MEAN_POINTS = 2**18
COVARIANCE_ROWS, COVARIANCE_DRAWS = 16_384, 32


def errors(
    transport: Transport, answer: Answer, metrics: dict[str, float], x: Tensor, variance: float
) -> dict[str, float]:
    """`x` holds source rows, and `variance` is the target's total variance."""
    found = {f"{k}_error": metrics[k] - v for k, v in answer.values.items() if k in metrics}
    if answer.points is not None and answer.means is not None:
        error = mean_error(transport, torch.tensor(answer.points), torch.tensor(answer.means))
        found["l2_uvp"] = 100 * error / variance
    if answer.covariances is not None:
        found |= covariance_errors(transport, x[:COVARIANCE_ROWS].double(), answer.covariances)
    return found


def mean_error(transport: Transport, points: Tensor, means: Tensor) -> float:
    """E‖mean T(x) − m(x)‖². Two independent estimates multiply to a square without their noise."""
    draws = MEAN_POINTS // len(points) // 2
    first, second = (transport.mean(points, draws, seed) - means for seed in (1, 2))
    return max(0.0, float((first * second).sum(1).mean()))


def covariance_errors(transport: Transport, x: Tensor, exact: Covariances) -> dict[str, float]:
    """Relative errors, in the Frobenius norm, of Cov(x, y) and E Cov(y|x)."""
    source, cross, conditional = map(torch.tensor, exact)
    # Differences between two rows under the same noise, regressed on x: a plain sample
    # covariance would be mostly sampling error in many dimensions.
    other = x.roll(1, 0)
    change = transport.mean(x, 2, seed=3) - transport.mean(other, 2, seed=3)
    slope = torch.linalg.lstsq(x - other, change).solution
    scatter = torch.zeros_like(conditional)
    for _, draws in transport.passes(x, COVARIANCE_DRAWS, seed=4):
        centred = (draws - draws.mean(1, keepdim=True)).flatten(0, 1)
        scatter += centred.T @ centred / (len(x) * (COVARIANCE_DRAWS - 1))
    return {
        "cross_covariance_error": float((source @ slope - cross).norm() / cross.norm()),
        "conditional_covariance_error": float((scatter - conditional).norm() / conditional.norm()),
    }
