"""The workers that train one model together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


class PeerLost(RuntimeError):
    """Another worker is gone."""


@contextmanager
def together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # All that gloo raises.
        raise PeerLost(str(error)) from error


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
        return rows.tensor_split(self.size)[self.rank] if self.size > 1 else rows

    def average(self, values: Tensor, weight: float) -> Tensor:
        """Replace `values` by their mean over the workers, whose weights sum to 1."""
        if self.size > 1:
            with together():
                dist.all_reduce(values.mul_(weight))
        return values

    def agree(self, value: float) -> float:
        """The leader's value. Workers that decided by their own clocks would deadlock."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        with together():
            dist.broadcast(shared, src=0)
            return shared.item()
