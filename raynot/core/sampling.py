"""Batches with less noise than independent rows have, from rows that lie along a curve.

Each row of a batch is still uniform over the data, so no mean is biased.
"""

import random

import torch
from torch import Tensor

from raynot.core.steps import principal_axes

AXES, BITS = 4, 15
# No whole multiples of these add up to a whole number, so the sides do not move in step.
STRIDES = ((5**0.5 - 1) / 2, 2**0.5 - 1, 3**0.5 - 1)
TURNS_PER_LAP = 256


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


def rotating(rows: int, size: int, turn: int, side: int, key: str, device: torch.device) -> Tensor:
    """Independent rows, each of which moves on by an irrational stride at every turn.

    So the noise of one batch is largely undone by the next few. Each lap starts from new places.
    """
    seed = random.Random(f"{key} {side} {turn // TURNS_PER_LAP}").getrandbits(32)
    generator = torch.Generator(device).manual_seed(seed)
    starts = torch.randint(rows, (size,), generator=generator, device=device)
    return (starts + int(turn * STRIDES[side] % 1 * rows)) % rows
