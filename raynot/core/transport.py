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


def push_pairs(maps: nn.ModuleDict, w: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """S(w, z) and T(w, z′), each [B, K, *S], for latents w [B, *S] and noise z [B, K, 3Z]."""
    for_source, for_target, shared = z.chunk(3, -1)
    shared = shared[:, :1].expand_as(shared)
    xs = push(maps["pair_source"], w, torch.cat([shared, for_source], -1))
    return xs, push(maps["pair_target"], w, torch.cat([shared, for_target], -1))


def value_and_gradient(
    potential: nn.Module, x: Tensor, differentiable: bool = True
) -> tuple[Tensor, Tensor]:
    """ψ(x) [N] and ∇ψ(x) [N, *S]. torch.compile can trace this; it cannot trace autograd.grad."""
    value, pull_back = torch.func.vjp(potential, x)[:2]
    keep_graph = differentiable and torch.is_grad_enabled()
    return value, pull_back(torch.ones_like(value), create_graph=keep_graph)[0]


class GradientMap(nn.Module):
    """The deterministic map T(x, z) = ∇ψ(x), which reads only the columns in `heeded`."""

    heeded: Tensor

    def __init__(self, potential: nn.Module, heeded: Tensor) -> None:
        super().__init__()
        self.register_buffer("heeded", heeded)
        self.potential = potential

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return value_and_gradient(self.potential, x * self.heeded)[1]


class DensityMap(nn.Module):
    """A map that is invertible in z, so that π(·|x) has the density of z over the volume."""

    def with_log_volume(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """T(x, z) [N, *S] and log |det ∂T/∂z| [N]."""
        raise NotImplementedError

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return self.with_log_volume(x, z)[0]

    def push(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The same for x [B, *S] and z [B, K, Z], as [B, K, *S] and [B, K]."""
        y, log_volume = self.with_log_volume(x.repeat_interleave(z.shape[1], 0), z.flatten(0, 1))
        return y.unflatten(0, z.shape[:2]), log_volume.view(z.shape[:2])


@dataclass(frozen=True)
class Transport:
    """A learned plan π(·|x), which `maps["to_target"]` draws from.

    `maps` also has "to_source" if there is an inverse, and "pair_source" and "pair_target" if the
    plan is a stochastic Kantorovich one.
    """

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

    @property
    def has_pairs(self) -> bool:
        return "pair_source" in self.maps

    def inverse(self) -> "Transport":
        maps = {"to_target": self.maps["to_source"], "to_source": self.maps["to_target"]}
        linear = torch.linalg.pinv(self.linear)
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
        distinct = 1 if self.is_deterministic else draws
        for rows, z in self.inputs(x, self.noise, distinct, seed):
            moved = push(self.maps["to_target"], rows, z)
            yield self.scaling.restore_target(moved.cpu()).expand(-1, draws, *rows.shape[1:])

    @torch.no_grad()
    def pairs(self, w: Tensor, draws: int = 1, seed: int = 0) -> tuple[Tensor, Tensor]:
        """Draws of μ and of ν for source rows w [n, *S] as latents, each [n, draws, *S]."""
        inputs = self.inputs(w, self.noise.tripled(), draws, seed)
        xs, ys = zip(*(push_pairs(self.maps, rows, z) for rows, z in inputs), strict=True)
        restore_source, restore_target = self.scaling.restore_source, self.scaling.restore_target
        return restore_source(torch.cat(xs).cpu()), restore_target(torch.cat(ys).cpu())

    def inputs(
        self, x: Tensor, noise: Noise, draws: int, seed: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        device = next(self.maps.parameters()).device
        generator = torch.Generator().manual_seed(seed)  # On the CPU: one seed, one result.
        for rows in x.split(max(1, POINTS_PER_PASS // draws)):
            z = noise.sample(len(rows), draws, generator)
            yield self.scaling.shrink_source(rows).to(device), z.to(device)
