"""Maps T(x, z) for tables: x [N, D], z [N, Z] → [N, D]."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from raynot.core.brenier import GradientMap
from raynot.core.gaussian import GaussianFit
from raynot.nets.mlp import MLP, Trunk
from raynot.nets.potentials import brenier_potential


class ResidualMap(nn.Module):
    """The linear map, plus a learned correction in units of each target column's spread.

    With `independent`, it starts from noise of that spread instead of the linear map.
    """

    matrix: Tensor
    input_scale: Tensor
    output_scale: Tensor

    def __init__(
        self, fit: GaussianFit, noise_dim: int, trunk: Trunk, independent: bool = False
    ) -> None:
        super().__init__()
        dim = len(fit.variances)
        self.register_buffer("matrix", fit.linear_map.float() * (not independent))
        scale = torch.where(fit.source_varies, fit.source_std.reciprocal(), 0)
        self.register_buffer("input_scale", scale.float())
        self.register_buffer("output_scale", fit.target_std.float())
        self.mlp = MLP(dim + noise_dim, dim, trunk)
        of_noise = independent * normalize(torch.randn(noise_dim, dim), dim=0)
        self.skip = nn.Parameter(torch.cat([torch.zeros(dim, dim), of_noise]))

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        features = torch.cat([x * self.input_scale, z], 1)
        return x @ self.matrix + self.output_scale * (features @ self.skip + self.mlp(features))


class PlainMap(nn.Module):
    """MLP(x, z) from a random start, as published."""

    def __init__(self, dim: int, noise_dim: int, trunk: Trunk) -> None:
        super().__init__()
        self.mlp = MLP(dim + noise_dim, dim, trunk, silent=False)

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return self.mlp(torch.cat([x, z], 1))


def gradient_map(fit: GaussianFit, trunk: Trunk) -> GradientMap:
    return GradientMap(brenier_potential(fit, trunk), fit.source_varies)


def two_sided_maps(fit: GaussianFit, noise_dim: int, trunk: Trunk) -> nn.ModuleDict:
    """The maps of the stochastic Kantorovich game. Each of the pair also takes the shared noise.

    They start as noise that ignores the input. A gradient can shift the border between two
    modes, but cannot split a measure that sits wholly in one.
    """
    source_to_source = replace(fit, target_std=fit.source_std)
    maps = {
        "pair_source": ResidualMap(source_to_source, 2 * noise_dim, trunk, independent=True),
        "pair_target": ResidualMap(fit, 2 * noise_dim, trunk, independent=True),
        "to_target": ResidualMap(fit, noise_dim, trunk, independent=True),
    }
    return nn.ModuleDict(maps)
