"""The workers that train one model together."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Team:
    """This worker's place in torch's default process group. The default is a team of one."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, rows: Tensor) -> Tensor:
        """This worker's part of a global batch."""
        return rows.chunk(self.size)[self.rank]

    def average(self, values: Tensor) -> Tensor:
        """Replace `values` by their mean over the workers."""
        if self.size > 1:
            dist.all_reduce(values)
            values /= self.size
        return values

    def agree(self, value: float) -> float:
        """The leader's value. Workers that decided by their own clocks would deadlock."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.broadcast(shared, src=0)
        return shared.item()
