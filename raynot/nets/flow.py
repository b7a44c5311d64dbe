"""A map with an exact density, as the entropic cost needs: a conditional normalising flow.

Training only ever goes from z to y. So the layers need no inverse, and can be simpler and quicker
than a flow library's splines.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from raynot.core.gaussian import GaussianFit
from raynot.core.transport import DensityMap
from raynot.nets.maps import ResidualMap
from raynot.nets.mlp import MLP, Trunk

LAYERS = 4


class Coupling(nn.Module):
    """Moves the first `moved` coordinates of u, each by an increasing function, and puts them last.

    The function is a smooth step followed by an affine map, chosen from x and the other
    coordinates. The step can open a gap between modes, or gather mass into one.
    """

    def __init__(self, dim: int, trunk: Trunk) -> None:
        super().__init__()
        self.moved = (dim + 1) // 2
        self.mlp = MLP(2 * dim - self.moved, 5 * self.moved, trunk)

    def forward(self, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        u, rest = u[:, : self.moved], u[:, self.moved :]
        raw = self.mlp(torch.cat([x, rest], 1))
        shift, centre, log_scale, log_slope, log_sharpness = (4 * (raw / 4).tanh()).chunk(5, 1)
        sharpness, extra_slope = 2 * log_sharpness.exp(), log_slope.exp() - 1
        step = (sharpness * (u - centre)).tanh()
        moved = shift + log_scale.exp() * (u + extra_slope / sharpness * step)
        log_derivative = log_scale + (1 + extra_slope * (1 - step.square())).log()
        return torch.cat([rest, moved], 1), log_derivative.sum(1)


class FlowMap(DensityMap):
    """y = centre(x) + flow(z | x) · L, for z of the data's dimension."""

    def __init__(self, fit: GaussianFit, trunk: Trunk) -> None:
        super().__init__()
        dim = len(fit.variances)
        self.centre = ResidualMap(fit, 0, trunk)
        small = replace(trunk, width=max(1, trunk.width // 2), depth=max(1, trunk.depth - 1))
        self.couplings = nn.ModuleList(Coupling(dim, small) for _ in range(LAYERS))
        self.mixing = nn.Parameter(torch.eye(dim))
        self.log_spread = nn.Parameter(-fit.target_std.float().log().clamp_min(0))

    def with_log_volume(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        features, u = x * self.centre.input_scale, z
        spread = self.log_spread.exp() * self.centre.output_scale
        log_volume = torch.linalg.slogdet(self.mixing).logabsdet + spread.log().sum()
        for coupling in self.couplings:
            u, log_derivative = coupling(features, u)
            log_volume = log_volume + log_derivative
        return self.centre(x, z[:, :0]) + u @ self.mixing * spread, log_volume
