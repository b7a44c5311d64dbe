"""Stochastic maps T(x, z) for tables: x [N, D], z [N, Z] → [N, D]."""

import torch
from torch import Tensor, nn

from raynot.core.gaussian import GaussianFit
from raynot.nets.mlp import MLP, Trunk


class ResidualMap(nn.Module):
    """The linear map, plus a learned correction in units of each target column's spread."""

    matrix: Tensor
    input_scale: Tensor
    output_scale: Tensor

    def __init__(self, fit: GaussianFit, noise_dim: int, trunk: Trunk) -> None:
        super().__init__()
        dim = len(fit.variances)
        self.register_buffer("matrix", fit.matrix.float())
        # A column that never varied in training carries no information, and is ignored.
        scale = torch.where(fit.source_std > 1e-9, fit.source_std.reciprocal(), 0)
        self.register_buffer("input_scale", scale.float())
        self.register_buffer("output_scale", fit.target_std.float())
        self.mlp = MLP(dim + noise_dim, dim, trunk)
        self.skip = nn.Parameter(torch.zeros(dim + noise_dim, dim))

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
