"""Mean pairwise distances, and the energy distance made from them."""

from typing import Any

import torch
from torch import Tensor

# Matrix products give squared distances to about this accuracy, on data of unit scale.
RESOLUTION = 1e-8
BLOCK = 128
GRAIN = 0.03


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """‖a_i − b_j‖² for a [G, n, D] and b [G, m, D], as [G, n, m], in one matrix product."""
    a_norm, b_norm = a.square().sum(-1, keepdim=True), b.square().sum(-1, keepdim=True)
    left = torch.cat([-2 * a, a_norm, torch.ones_like(a_norm)], -1)
    right = torch.cat([b, torch.ones_like(b_norm), b_norm], -1)
    return (left @ right.mT).clamp_min_(RESOLUTION)


class MeanDistance(torch.autograd.Function):
    """The mean of r + detail · ½ log(1 + r²/GRAIN²) over r = ‖a_i − b_j‖, differentiable in a.

    Autograd's own route is three times slower.
    """

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, skip_diagonal: bool, detail: float) -> Tensor:
        groups, n, m = len(a), a.shape[1], b.shape[1]
        squares = squared_distances(a, b)
        inverses = squares.rsqrt()
        if skip_diagonal:
            inverses.diagonal(dim1=1, dim2=2).zero_()
            squares.diagonal(dim1=1, dim2=2).zero_()
        ctx.pairs = groups * n * (m - int(skip_diagonal))
        blurred = squares / GRAIN**2 + 1 if detail else squares
        total = squares.mul_(inverses).sum()
        if detail:
            total = total + detail / 2 * blurred.log().sum()
            inverses.add_(blurred.reciprocal_(), alpha=detail / GRAIN**2)
        ctx.save_for_backward(a, b, inverses)
        return total / ctx.pairs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None, None]:
        a, b, inverses = ctx.saved_tensors
        directions = a * inverses.sum(-1, keepdim=True) - inverses @ b
        return directions * (upstream[0] / ctx.pairs), None, None, None


def distance_between(a: Tensor, b: Tensor, detail: float = 0.0) -> Tensor:
    """E‖a − b‖ over all pairs within each group, for a [G, n, D] and a fixed b [G, m, D]."""
    return MeanDistance.apply(a, b.detach(), False, detail)


def distance_within(a: Tensor, detail: float = 0.0) -> Tensor:
    """E‖a − a′‖ over pairs of different rows within each group of a [G, n, D]."""
    half = MeanDistance.apply(a, a.detach(), True, detail)
    return 2 * half - half.detach()  # Both ends of a pair move, by symmetry equally.


def marginal_term(draws: Tensor, y: Tensor, detail: float = 0.0) -> Tensor:
    """2E‖T − y‖ − E‖T − T′‖, for draws [B, K, *S] and y [B, *S].

    That is the energy distance between T#α and β, less a constant. Pairs are formed inside blocks
    of rows and never between draws of one x, so it is unbiased and its cost is linear in B.

    The energy distance barely sees the shape of a small mode. `detail` adds a logarithmic kernel
    that does, and that also gives zero only for equal laws.
    """
    rows, count = draws.shape[:2]
    blocks = max(1, rows // BLOCK)
    size = rows // blocks
    used = blocks * size
    generated = draws[:used].flatten(2).transpose(0, 1).reshape(count * blocks, size, -1)
    real = y[:used].reshape(blocks, size, -1).repeat(count, 1, 1)
    return 2 * distance_between(generated, real, detail) - distance_within(generated, detail)
