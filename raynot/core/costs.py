"""Weak transport costs C(x, μ), estimated without bias from draws of μ."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

GroundCost = Callable[[Tensor, Tensor], Tensor]  # x [N, *S], y [N, *S] → [N]
Spread = Callable[[Tensor], Tensor]  # draws [B, K, *S] → [B]


def half_square(x: Tensor, y: Tensor) -> Tensor:
    """½‖x − y‖², summed over coordinates."""
    return 0.5 * (x - y).flatten(1).square().sum(1)


@dataclass(frozen=True)
class Norm:
    """‖x − y‖ₚ^power / power. The default is the Euclidean distance."""

    p: float = 2.0
    power: float = 1.0

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        distance: Tensor = torch.linalg.vector_norm((x - y).flatten(1), self.p, dim=1)
        return distance**self.power / self.power


def mean_distance(draws: Tensor) -> Tensor:
    """E‖y − y′‖ over the pairs of different draws in each row."""
    first, second = torch.triu_indices(draws.shape[1], draws.shape[1], 1, device=draws.device)
    gaps = draws.index_select(1, first) - draws.index_select(1, second)
    distances: Tensor = torch.linalg.vector_norm(gaps.flatten(2), dim=2)
    return distances.mean(1)


def variance(draws: Tensor) -> Tensor:
    """The unbiased total variance of each row's K ≥ 2 draws."""
    centred = draws - draws.mean(1, keepdim=True)
    return centred.flatten(1).square().sum(1) / (draws.shape[1] - 1)


@dataclass(frozen=True)
class Cost:
    """C(x, μ) = ∫ ground(x, y) dμ(y) − (γ/2) spread(μ).

    With the defaults this is the strong quadratic cost. γ > 0 makes it the weak one, and γ < 0
    a variance penalty.
    """

    ground: GroundCost = half_square
    gamma: float = 0.0
    spread: Spread = variance

    def transport(self, x: Tensor, draws: Tensor) -> Tensor:
        """The ground-cost part alone: x [B, *S], draws [B, K, *S] → [B]."""
        rows, count = draws.shape[:2]
        costs = self.ground(x.repeat_interleave(count, 0), draws.flatten(0, 1))
        return costs.view(rows, count).mean(1)

    def __call__(self, x: Tensor, draws: Tensor, strength: Tensor | float = 1.0) -> Tensor:
        """The whole cost [B], with γ multiplied by `strength` while it ramps up."""
        if self.gamma == 0:
            return self.transport(x, draws)
        return self.transport(x, draws) - strength * self.gamma / 2 * self.spread(draws)

    @property
    def is_quadratic(self) -> bool:
        """Whether the plan survives shifting either side and scaling both by one number."""
        return self.ground is half_square and self.spread is variance


@dataclass(frozen=True)
class EntropicCost(Cost):
    """Adds ε KL(μ‖β). That takes a density, so the game adds it, and calling this does not."""

    epsilon: float = 1.0


@dataclass(frozen=True)
class TwoSidedCost(Cost):
    """C(μ, ν) = ∬ ground dμ dν − (γ_s/2) spread(μ) − (γ/2) spread(ν)."""

    source_gamma: float = 0.0

    def transport_between(self, xs: Tensor, ys: Tensor) -> Tensor:
        """The ground-cost part alone, for independent draws xs and ys [B, K, *S] → [B]."""
        return self.ground(xs.flatten(0, 1), ys.flatten(0, 1)).view(xs.shape[:2]).mean(1)

    def between(self, xs: Tensor, ys: Tensor, strength: Tensor | float = 1.0) -> Tensor:
        reward = self.source_gamma * self.spread(xs) + self.gamma * self.spread(ys)
        return self.transport_between(xs, ys) - strength / 2 * reward


# The kernel cost at γ = 1 is the energy score of a forecast μ for an outcome x.
KERNEL_SCORE = Cost(Norm(), 1.0, mean_distance)
