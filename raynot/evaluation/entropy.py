"""Two estimates of E KL(π(·|x)‖β), the term that the entropic cost adds."""

import math

import scipy
import torch
from torch import Tensor

from raynot.core.transport import DensityMap, Transport

NEIGHBOUR = 3
TREE_DIMENSIONS = 4  # Up to here a tree is quick, so every row can be used.
POINTS, DRAWS, TARGET_ROWS = 64, 1024, 4096


def nearest_neighbour_kl(p: Tensor, q: Tensor) -> float:
    """KL(P‖Q) from samples p [n, D] and q [m, D], by Wang, Kulkarni and Verdú's estimator.

    It is D · mean log(ν/ρ) + log(m/(n − 1)), with ρ and ν the distances from each point of p to
    its k-th neighbour in p and in q. Its bias grows with the dimension and with the KL.
    """
    (n, dim), m = p.shape, len(q)
    k = min(NEIGHBOUR, n - 1, m)
    within, across = distance_to_neighbour(p, p, k + 1), distance_to_neighbour(p, q, k)
    ratios = across.clamp_min(1e-30) / within.clamp_min(1e-30)
    return dim * float(ratios.log().mean()) + math.log(m / (n - 1))


def distance_to_neighbour(points: Tensor, others: Tensor, k: int) -> Tensor:
    if points.shape[1] > TREE_DIMENSIONS:
        return torch.cdist(points, others).topk(k, largest=False).values[:, -1]
    return torch.tensor(scipy.spatial.KDTree(others).query(points, [k])[0][:, 0])


def kl_by_neighbours(transport: Transport, x: Tensor, y: Tensor) -> float:
    """From draws alone, for rows x and y in the data's units."""
    centre = transport.scaling.target_mean
    points = POINTS if x.shape[1] <= TREE_DIMENSIONS else POINTS // 4  # There, bias rules anyway.
    fans, target = transport.sample(x[:points], DRAWS) - centre, y[:TARGET_ROWS] - centre
    return sum(nearest_neighbour_kl(fan, target) for fan in fans) / len(fans)


@torch.no_grad()
def kl_by_density(transport: Transport, x: Tensor, y: Tensor) -> float:
    """E KL(π(·|x)‖N) − KL(β‖N), with N a Gaussian fit of β.

    The first term is exact, from the map's density. Neighbours estimate the second well, since
    it is small.
    """
    flow, scaling = transport.maps["to_target"], transport.scaling
    assert isinstance(flow, DensityMap)
    y = scaling.shrink_target(y).double()
    variances, axes = torch.linalg.eigh(torch.atleast_2d(y.T.cov()))
    variances = variances.clamp_min(1e-16)

    def whiten(rows: Tensor) -> Tensor:
        return (rows.cpu() - y.mean(0)) @ axes / variances.sqrt()

    kls = []
    for _, rows, z in transport.inputs(x, transport.noise, draws=1, seed=0):
        draws, log_volume = flow.push(rows, z)
        own = -0.5 * (z / transport.noise.scale).square().sum(2) - log_volume
        gaussian = -0.5 * (whiten(draws).square() + variances.log()).sum(2)
        kls.append(own.cpu() - x.shape[1] * math.log(transport.noise.scale) - gaussian)
    white = whiten(y[:TARGET_ROWS] if y.shape[1] > TREE_DIMENSIONS else y).unique(dim=0)
    normal = torch.randn(white.shape, generator=torch.Generator().manual_seed(1), dtype=y.dtype)
    return float(torch.cat(kls).mean()) - nearest_neighbour_kl(white, normal)
