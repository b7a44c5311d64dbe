"""Mean pairwise distances, and the energy distance made from them."""

from typing import Any

import torch
from torch import Tensor

# Matrix products give squared distances to about this accuracy, on data of unit scale.
RESOLUTION = 1e-8
BLOCK = 128


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """‖a_i − b_j‖² for a [G, n, D] and b [G, m, D], as [G, n, m], in one matrix product."""
    a_norm, b_norm = a.square().sum(-1, keepdim=True), b.square().sum(-1, keepdim=True)
    left = torch.cat([-2 * a, a_norm, torch.ones_like(a_norm)], -1)
    right = torch.cat([b, torch.ones_like(b_norm), b_norm], -1)
    return (left @ right.mT).clamp_min_(RESOLUTION)


class MeanDistance(torch.autograd.Function):
    """The mean of ‖a_i − b_j‖, differentiable in a. Autograd's own route is three times slower."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, skip_diagonal: bool) -> Tensor:
        groups, n, m = len(a), a.shape[1], b.shape[1]
        squares = squared_distances(a, b)
        inverses = squares.rsqrt()
        if skip_diagonal:
            inverses.diagonal(dim1=1, dim2=2).zero_()
        ctx.pairs = groups * n * (m - int(skip_diagonal))
        ctx.save_for_backward(a, b, inverses)
        return squares.mul_(inverses).sum() / ctx.pairs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        a, b, inverses = ctx.saved_tensors
        directions = a * inverses.sum(-1, keepdim=True) - inverses @ b
        return directions * (upstream[0] / ctx.pairs), None, None


def distance_between(a: Tensor, b: Tensor) -> Tensor:
    """E‖a − b‖ over all pairs within each group, for a [G, n, D] and a fixed b [G, m, D]."""
    return MeanDistance.apply(a, b.detach(), False)


def distance_within(a: Tensor) -> Tensor:
    """E‖a − a′‖ over pairs of different rows within each group of a [G, n, D]."""
    half = MeanDistance.apply(a, a.detach(), True)
    return 2 * half - half.detach()  # Both ends of a pair move, by symmetry equally.


def marginal_term(draws: Tensor, y: Tensor) -> Tensor:
    """2E‖T − y‖ − E‖T − T′‖, for draws [B, K, *S] and y [B, *S].

    That is the energy distance between T#α and β, less a constant. Pairs are formed inside blocks
    of rows and never between draws of one x, so it is unbiased and its cost is linear in B.
    """
    rows, count = draws.shape[:2]
    blocks = max(1, rows // BLOCK)
    size = rows // blocks
    used = blocks * size
    generated = draws[:used].flatten(2).transpose(0, 1).reshape(count * blocks, size, -1)
    real = y[:used].reshape(blocks, size, -1).repeat(count, 1, 1)
    return 2 * distance_between(generated, real) - distance_within(generated)
