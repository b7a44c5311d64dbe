"""The outsourcing distribution ζ, whose draws make a map T(x, z) one-to-many."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

Shape = tuple[int, ...]


def normal(shape: Shape, generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def uniform(shape: Shape, generator: torch.Generator) -> Tensor:
    return (torch.rand(shape, generator=generator, device=generator.device) - 0.5) * 12**0.5


def sphere(shape: Shape, generator: torch.Generator) -> Tensor:
    return torch.nn.functional.normalize(normal(shape, generator), dim=-1) * shape[-1] ** 0.5


LAWS = {"normal": normal, "uniform": uniform, "sphere": sphere}


@dataclass(frozen=True)
class Noise:
    """Noise whose coordinates have mean 0 and standard deviation `scale`, whatever its kind."""

    kind: str = "normal"
    dim: int = 0
    scale: float = 1.0

    def tripled(self) -> "Noise":
        """Noise for a pair of maps: a part for each, and a part that they share."""
        return replace(self, dim=3 * self.dim)

    def sample(self, rows: int, draws: int, generator: torch.Generator) -> Tensor:
        """Return z [rows, draws, dim]."""
        return self.scale * LAWS[self.kind]((rows, draws, self.dim), generator)
