"""What training leaves behind: maps that move points, in the data's own units."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from raynot.core.noise import Noise
from raynot.core.scaling import Scaling

POINTS_PER_PASS = 4096
PIXELS_PER_PASS = 2**17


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
    linear: Tensor | None  # for tables, the linear map of the training rows: the baseline to beat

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
        linear = None if self.linear is None else torch.linalg.pinv(self.linear)
        return Transport(nn.ModuleDict(maps), self.noise, self.scaling.reversed(), linear)

    def sample(self, x: Tensor, draws: int = 1, seed: int = 0) -> Tensor:
        """Draws of π(·|x): x [n, *S] → float64 [n, draws, *S]."""
        return torch.cat([part for _, part in self.passes(x, draws, seed)])

    def mean(self, x: Tensor, draws: int = 256, seed: int = 0) -> Tensor:
        """The barycentric projection, from `draws` draws: x [n, *S] → float64 [n, *S]."""
        count = 1 if self.is_deterministic else draws
        return torch.cat([part.mean(1) for _, part in self.passes(x, count, seed)])

    @torch.no_grad()
    def passes(
        self, x: Tensor, draws: int, seed: int, first_row: int = 0
    ) -> Iterator[tuple[slice, Tensor]]:
        """`sample`, a few rows at a time: which rows, and their draws."""
        distinct = 1 if self.is_deterministic else draws
        for which, rows, z in self.inputs(x, self.noise, distinct, seed, first_row):
            parts = [
                push(self.maps["to_target"], rows, part)
                for part in z.split(self.points_per_pass, 1)
            ]
            moved = self.scaling.restore_target(torch.cat(parts, 1).cpu())
            yield which, moved.expand(-1, draws, *rows.shape[1:])

    @torch.no_grad()
    def pairs(self, w: Tensor, draws: int = 1, seed: int = 0) -> tuple[Tensor, Tensor]:
        """Draws of μ and of ν for source rows w [n, *S] as latents, each [n, draws, *S]."""
        inputs = self.inputs(w, self.noise.tripled(), draws, seed)
        xs, ys = zip(*(push_pairs(self.maps, rows, z) for _, rows, z in inputs), strict=True)
        restore_source, restore_target = self.scaling.restore_source, self.scaling.restore_target
        return restore_source(torch.cat(xs).cpu()), restore_target(torch.cat(ys).cpu())

    @property
    def points_per_pass(self) -> int:
        point = self.scaling.source_mean
        return POINTS_PER_PASS if point.ndim == 1 else max(1, PIXELS_PER_PASS // point[0].numel())

    def inputs(
        self, x: Tensor, noise: Noise, draws: int, seed: int, first_row: int = 0
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Blocks of scaled rows with their noise, for rows x that are numbered from `first_row`.

        Each block of row numbers has a seed of its own, so a row's noise does not depend on which
        others come with it. The noise is drawn on the CPU: one seed, one result.
        """
        device, size = next(self.maps.parameters()).device, max(1, self.points_per_pass // draws)
        for block in range(first_row // size, -(-(first_row + len(x)) // size)):
            mixed = random.Random(f"{seed} {block}").getrandbits(32)
            z = noise.sample(size, draws, torch.Generator().manual_seed(mixed))
            start = block * size - first_row
            which = slice(max(start, 0), min(start + size, len(x)))
            z = z[which.start - start : which.stop - start]
            yield which, self.scaling.shrink_source(x[which]).to(device), z.to(device)
