"""Between the data's own units and the units of about 1 in which networks train."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from raynot.core.costs import Cost

ScaledCost = Callable[[Tensor, Tensor, Tensor], Tensor]  # x, draws, strength → [B]


@dataclass(frozen=True)
class Scaling:
    """Each side loses its own mean, and both are divided by one number.

    Scaling sides or columns separately would change the optimal plan. The means are float64, so
    a large offset costs no digits.
    """

    source_mean: Tensor
    target_mean: Tensor
    scale: float

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Scaling":
        zeros = torch.zeros(shape, dtype=torch.float64)
        return cls(zeros, zeros, 1.0)

    def shrink_source(self, x: Tensor) -> Tensor:
        return (x - self.source_mean.to(x.device)).div_(self.scale).float()

    def shrink_target(self, y: Tensor) -> Tensor:
        return self.reversed().shrink_source(y)

    def restore_source(self, x: Tensor) -> Tensor:
        return x.double() * self.scale + self.source_mean.to(x.device)

    def restore_target(self, y: Tensor) -> Tensor:
        return self.reversed().restore_source(y)

    def reversed(self) -> "Scaling":
        return Scaling(self.target_mean, self.source_mean, self.scale)

    def shrink_cost(self, cost: Cost, x: Tensor, y: Tensor) -> ScaledCost:
        """A cost on scaled points with the plan that `cost` has in the data's units.

        On the scaled, unpaired rows x and y, it pulls as the quadratic cost does: as hard, so that
        one set of learning rates serves every cost, and in no direction on average. Taking a
        linear function of y away changes no plan, and the potential would have had to learn it.
        """
        whole = with_gamma_as_input(cost, x.device)
        if cost.is_quadratic:
            return whole
        here = Scaling(self.source_mean.to(x.device), self.target_mean.to(x.device), self.scale)
        probe = y.clone().requires_grad_()
        total = cost.ground(here.restore_source(x), here.restore_target(probe)).sum()
        pulls = torch.autograd.grad(total, probe)[0].double()
        drift = pulls.mean(0)
        unit = float(max((pulls - drift).norm(), 0.1 * pulls.norm()) / (x - y).norm())

        def scaled(x: Tensor, draws: Tensor, strength: Tensor) -> Tensor:
            value = whole(here.restore_source(x), here.restore_target(draws), strength)
            return ((value - (draws.mean(1) * drift).flatten(1).sum(1)) / unit).float()

        return scaled


def with_gamma_as_input(cost: Cost, device: torch.device) -> ScaledCost:
    """The same cost with γ in a tensor, so that code compiled for one γ serves all."""
    if type(cost) is not Cost or cost.gamma == 0:
        return cost
    gamma, of_one = torch.tensor(cost.gamma, device=device), replace(cost, gamma=1.0)
    return lambda x, draws, strength: of_one(x, draws, strength * gamma)
