"""Potentials: a fixed quadratic from the Gaussian fit, and a learned correction."""

import torch
from torch import Tensor, nn

from raynot.core.brenier import Potentials
from raynot.core.gaussian import GaussianFit
from raynot.nets.mlp import MLP, Trunk

# The quadratic part sets the variances and cannot wall modes in, so it may learn sooner.
QUADRATIC_HASTE = 2.0


class Potential(nn.Module):
    """y [N, D] ↦ ½ yᵀHy + unit · (½ vᵀQv + MLP(v)) [N], with v = y · frame.

    H, the frame and the unit are fixed. Q and the MLP start at zero and are learned, Q `haste`
    times as fast.
    """

    curvature: Tensor
    frame: Tensor
    unit: Tensor

    def __init__(
        self, curvature: Tensor, frame: Tensor, unit: float, trunk: Trunk, haste: float = 1.0
    ) -> None:
        super().__init__()
        dim = len(frame)
        self.register_buffer("curvature", curvature.float().contiguous())
        self.register_buffer("frame", frame.float().contiguous())
        self.register_buffer("unit", torch.tensor(unit))
        self.haste = haste
        self.quadratic = nn.Parameter(torch.zeros(dim, dim))
        self.mlp = MLP(dim, 1, trunk)

    def forward(self, y: Tensor) -> Tensor:
        v = y @ self.frame
        learned = self.haste / 2 * (v @ self.quadratic * v).sum(1) + self.mlp(v).squeeze(1)
        return 0.5 * (y @ self.curvature * y).sum(1) + self.unit * learned

    def beside(self, *others: "Potential") -> Potentials:
        """This potential and others of its shape, in the form that gives gradients too."""
        columns = zip(*(potential.tensors() for potential in (self, *others)), strict=True)
        curvature, frame, unit, quadratic, *weights = map(torch.stack, columns)
        quadratic = self.haste / 2 * (quadratic + quadratic.mT)
        weights = self.mlp.in_effect(weights, frame.dtype)
        return Potentials(self.mlp.activation.jet, curvature, frame, unit, quadratic, weights)

    def tensors(self) -> list[Tensor]:
        parts = [self.curvature, self.frame, self.unit, self.quadratic, *self.mlp.weights()]
        return [part if part.ndim == 2 else part.view(1, -1) for part in parts]


def brenier_potential(fit: GaussianFit, trunk: Trunk) -> Potential:
    """A ψ whose gradient starts as the linear map.

    Directions of little variance enter the network damped, so that its gradient moves them in
    proportion to their size. Otherwise a column in small units would drown in the network's noise.
    """
    unit = fit.variances.mean()
    damping = ((fit.variances / unit).sqrt() / 0.3).clamp_max(1)
    potential = Potential(fit.matrix, fit.source_frame * damping / unit.sqrt(), float(unit), trunk)
    with torch.no_grad():  # Wider biases spread the units' bends over the data.
        for layer in potential.mlp.hidden:
            layer.get_parameter("bias").mul_(2)
    return potential


def dual_potential(fit: GaussianFit, gamma: float, other_gamma: float, trunk: Trunk) -> Potential:
    """An f for the quadratic costs: it starts as ½‖y‖² − ½ yᵀHy, with H the inverse linear map.

    H is raised to at least γ: below that, spreading draws out would lower the map's loss without
    bound. If the other side spreads too, its H is raised too, and this one lowered to match.
    """
    slopes, axes = torch.linalg.eigh(fit.reversed().matrix)
    slopes = slopes.clamp_max(1 / other_gamma) if other_gamma > 0 else slopes
    curvature = axes * (1 - slopes.clamp_min(gamma)) @ axes.T
    return Potential(curvature, torch.eye(len(axes)), 1.0, trunk, QUADRATIC_HASTE)


def flat_potential(dim: int, trunk: Trunk) -> Potential:
    """An f for other costs. It has no quadratic part, which could outgrow the cost."""
    return Potential(torch.zeros(dim, dim), torch.eye(dim), 1.0, trunk, haste=0.0)


class PlainPotential(nn.Module):
    """y [N, D] ↦ MLP(y) [N], with no help from the Gaussian fit."""

    def __init__(self, dim: int, trunk: Trunk) -> None:
        super().__init__()
        self.mlp = MLP(dim, 1, trunk, silent=False)

    def forward(self, y: Tensor) -> Tensor:
        return self.mlp(y).squeeze(1)
