"""Batches with less noise than independent rows have, from rows that lie along a curve.

Each row of a batch is still uniform over the data, so no mean is biased.
"""

import random

import torch
from torch import Tensor

from raynot.core.steps import principal_axes

AXES, BITS = 4, 15
TURNS_PER_LAP = 64  # A power of two, so that every odd stride visits every station.


class Cells:
    """A grid of quantiles on the leading principal axes of a sample [n, D], numbered in Z-order."""

    def __init__(self, sample: Tensor) -> None:
        count = min(AXES, *sample.shape)
        self.axes = principal_axes((sample - sample.mean(0)).cpu(), count).to(sample.device)
        bits = BITS // count
        levels = torch.arange(2**bits, device=sample.device)
        self.edges = (sample @ self.axes).quantile(levels[1:] / 2**bits, 0).T.contiguous()
        spaced = torch.stack([(levels >> bit & 1) << bit * count for bit in range(bits)]).sum(0)
        self.codes = torch.stack([spaced << shift for shift in reversed(range(count))]).short()

    def of(self, rows: Tensor) -> Tensor:
        levels = torch.searchsorted(self.edges, self.axes.T @ rows.T)
        return self.codes.gather(1, levels).sum(0, dtype=torch.int16)


def stratified(rows: int, size: int, generator: torch.Generator) -> Tensor:
    """One row from each of `size` equal stretches, shuffled.

    Such rows keep apart, which would bias a loss that compares them with each other.
    """
    device = generator.device
    within = torch.rand(size, generator=generator, device=device, dtype=torch.float64)
    stretches = torch.randperm(size, generator=generator, device=device)
    return ((stretches + within) * (rows / size)).long() % rows


def rotating(rows: int, size: int, turn: int, key: str, device: torch.device) -> Tensor:
    """Independent rows, each of which visits evenly spaced stations in the turns of one lap.

    So the noise of a lap's batches largely cancels. Each row has a stride of its own: with one
    for all, the noise would be periodic, and the game would swing in resonance with it.
    """
    seed = random.Random(f"{key} {turn // TURNS_PER_LAP}").getrandbits(32)
    generator = torch.Generator(device).manual_seed(seed)
    starts = torch.randint(rows, (size,), generator=generator, device=device)
    strides = torch.randint(TURNS_PER_LAP, (size,), generator=generator, device=device) | 1
    return (starts + turn * strides % TURNS_PER_LAP * rows // TURNS_PER_LAP) % rows
