"""What training leaves behind: maps that move points, in the data's own units."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from raynot.core.noise import Noise
from raynot.core.scaling import Scaling

POINTS_PER_PASS = 8192


def push(transport_map: nn.Module, x: Tensor, z: Tensor) -> Tensor:
    """T(x, z) for x [B, *S] and z [B, K, Z], as [B, K, *S]."""
    rows, count = z.shape[:2]
    moved: Tensor = transport_map(x.repeat_interleave(count, 0), z.flatten(0, 1))
    return moved.unflatten(0, (rows, count))


def value_and_gradient(
    potential: nn.Module, x: Tensor, differentiable: bool = True
) -> tuple[Tensor, Tensor]:
    """ψ(x) [N] and ∇ψ(x) [N, *S]. torch.compile can trace this; it cannot trace autograd.grad."""
    value, pull_back = torch.func.vjp(potential, x)[:2]
    keep_graph = differentiable and torch.is_grad_enabled()
    return value, pull_back(torch.ones_like(value), create_graph=keep_graph)[0]


class GradientMap(nn.Module):
    """The deterministic map T(x, z) = ∇ψ(x)."""

    def __init__(self, potential: nn.Module) -> None:
        super().__init__()
        self.potential = potential

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return value_and_gradient(self.potential, x)[1]


@dataclass(frozen=True)
class Transport:
    """A learned plan π(·|x). `maps` has "to_target", and "to_source" if there is an inverse."""

    maps: nn.ModuleDict
    noise: Noise
    scaling: Scaling
    linear: Tensor  # the linear map of the training rows, [D, D]: the baseline to beat

    @property
    def is_deterministic(self) -> bool:
        return self.noise.dim == 0

    @property
    def has_inverse(self) -> bool:
        return "to_source" in self.maps

    def inverse(self) -> "Transport":
        maps = {"to_target": self.maps["to_source"], "to_source": self.maps["to_target"]}
        linear = torch.linalg.inv(self.linear)
        return Transport(nn.ModuleDict(maps), self.noise, self.scaling.reversed(), linear)

    def sample(self, x: Tensor, draws: int = 1, seed: int = 0) -> Tensor:
        """Draws of π(·|x): x [n, *S] → float64 [n, draws, *S]."""
        return torch.cat(list(self.passes(x, draws, seed)))

    def mean(self, x: Tensor, draws: int = 256, seed: int = 0) -> Tensor:
        """The barycentric projection, from `draws` draws: x [n, *S] → float64 [n, *S]."""
        count = 1 if self.is_deterministic else draws
        return torch.cat([part.mean(1) for part in self.passes(x, count, seed)])

    @torch.no_grad()
    def passes(self, x: Tensor, draws: int, seed: int) -> Iterator[Tensor]:
        """`sample`, a few rows at a time."""
        device = next(self.maps.parameters()).device
        generator = torch.Generator().manual_seed(seed)  # On the CPU: one seed, one result.
        distinct = 1 if self.is_deterministic else draws
        for rows in x.split(max(1, POINTS_PER_PASS // distinct)):
            z = self.noise.sample(len(rows), distinct, generator)
            scaled = self.scaling.shrink_source(rows)
            moved = push(self.maps["to_target"], scaled.to(device), z.to(device))
            yield self.scaling.restore_target(moved.cpu()).expand(-1, draws, *rows.shape[1:])
