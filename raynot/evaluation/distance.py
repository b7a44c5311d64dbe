"""The energy distance from a sample to the target, and how much of it is chance."""

from typing import NamedTuple

import torch
from torch import Tensor

from raynot.core.energy import RESOLUTION, squared_distances

MOST_ROWS = 4096
MOST_PIXELS, FEWEST_IMAGES = 2**22, 512
ROWS_PER_PASS = 128  # So that the distances stay in the cache.


class Estimate(NamedTuple):
    """An energy distance, and the influence on it of each row: of the sample, and of the target."""

    value: float
    influences: tuple[Tensor, Tensor]

    def noise_against(self, other: "Estimate") -> float:
        """The standard error of the difference, for two maps of the same source rows.

        Shared rows cancel most of the noise. What is left is the spread of each row's influence.
        """
        pairs = zip(self.influences, other.influences, strict=True)
        return 2 * float(sum((one - two).var() / len(one) for one, two in pairs)) ** 0.5


class EnergyDistance:
    """2E‖a − y‖ − E‖a − a′‖ − E‖y − y′‖ to fixed target rows y [m, *S], of about unit scale.

    The estimate is unbiased, so it can come out slightly below zero.
    """

    def __init__(self, y: Tensor) -> None:
        self.most = most_rows(y)
        self.y = y[: self.most].flatten(1).float()
        self.spread = float(within(self.y).mean())

    def __call__(self, sample: Tensor) -> float:
        return self.estimate(sample).value

    def estimate(self, sample: Tensor) -> Estimate:
        a = sample[: self.most].flatten(1).float()
        (of_a, of_y), own = between(a, self.y), within(a)
        return Estimate(float((2 * of_a - own).mean()) - self.spread, (of_a - own, of_y))

    def noise(self, rows: int) -> float:
        """The estimate's standard deviation, for a sample of `rows` from the target's own law.

        It is √2 (1/n + 1/m) times the root mean square of the doubly centred distances.
        """
        y = self.y[None, :1024]
        distances = squared_distances(y, y)[0].sqrt()
        row_means = distances.mean(1, keepdim=True)
        centred = (distances - row_means - row_means.T + row_means.mean()).fill_diagonal_(0)
        size = 1 / min(rows, self.most) + 1 / len(self.y)
        return float(torch.sqrt(2 * centred.square().mean()) * size)


def most_rows(rows: Tensor) -> int:
    """Distances between pixels say little of images, and cost much, so large ones are fewer."""
    if rows.ndim == 2:
        return MOST_ROWS
    return min(MOST_ROWS, max(FEWEST_IMAGES, MOST_PIXELS // rows[0].numel()))


def between(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's mean distance to the other sample, [n] and [m], for a [n, D] and b [m, D]."""
    of_a, of_b = [], b.new_zeros(len(b), dtype=torch.float64)
    norms = b.square().sum(1)
    for part in a.split(ROWS_PER_PASS):
        block = distances_to(b, norms, part)
        of_a.append(block.sum(1))
        of_b += block.sum(0)
    return torch.cat(of_a).double() / len(b), of_b / len(a)


def within(a: Tensor) -> Tensor:
    """Each row's mean distance to the other rows of a [n, D]. Each pair is measured once."""
    totals, norms = a.new_zeros(len(a), dtype=torch.float64), a.square().sum(1)
    for start in range(0, len(a), ROWS_PER_PASS):
        here = slice(start, start + ROWS_PER_PASS)
        block = distances_to(a[start:], norms[start:], a[here])
        block[:, :ROWS_PER_PASS].triu_(1)
        totals[here] += block.sum(1)
        totals[start:] += block.sum(0)
    return totals / (len(a) - 1)


def distances_to(b: Tensor, squared_norms: Tensor, a: Tensor) -> Tensor:
    """[n, m], for b [m, D] with its rows' squared norms, and a [n, D]."""
    squares = torch.addmm(squared_norms, a, b.T, alpha=-2).add_(a.square().sum(1, True))
    return squares.clamp_min_(RESOLUTION).mul_(squares.rsqrt())  # sqrt is the slower.
