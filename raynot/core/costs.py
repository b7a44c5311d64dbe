"""Weak transport costs C(x, μ), estimated without bias from draws of μ."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

GroundCost = Callable[[Tensor, Tensor], Tensor]  # x [N, *S], y [N, *S] → [N]
Spread = Callable[[Tensor], Tensor]  # draws [B, K, *S] → [B]


def half_square(x: Tensor, y: Tensor) -> Tensor:
    """½‖x − y‖², summed over coordinates."""
    return 0.5 * (x - y).flatten(1).square().sum(1)


def variance(draws: Tensor) -> Tensor:
    """The unbiased total variance of each row's K ≥ 2 draws."""
    centred = draws - draws.mean(1, keepdim=True)
    return centred.flatten(1).square().sum(1) / (draws.shape[1] - 1)


@dataclass(frozen=True)
class Cost:
    """C(x, μ) = ∫ ground(x, y) dμ(y) − (γ/2) spread(μ).

    With the defaults this is the strong quadratic cost; with γ > 0, the weak one.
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
        return type(self) is Cost and self.ground is half_square and self.spread is variance
