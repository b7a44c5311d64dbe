"""The energy distance from a sample to the target, and how much of it is chance."""

import torch
from torch import Tensor

from raynot.core.energy import RESOLUTION, squared_distances

MOST_ROWS = 4096
ROWS_PER_PASS = 128  # So that the distances stay in the cache.


class EnergyDistance:
    """2E‖a − y‖ − E‖a − a′‖ − E‖y − y′‖ to fixed target rows y [m, *S], of about unit scale.

    The estimate is unbiased, so it can come out slightly below zero.
    """

    def __init__(self, y: Tensor) -> None:
        self.y = as_rows(y)
        self.spread = float(within(self.y).mean())

    def __call__(self, sample: Tensor) -> float:
        a = as_rows(sample)
        return float(2 * between(a, self.y)[0].mean() - within(a).mean()) - self.spread

    def noise(self, rows: int) -> float:
        """The estimate's standard deviation, for a sample of `rows` from the target's own law.

        It is √2 (1/n + 1/m) times the root mean square of the doubly centred distances.
        """
        y = self.y[None, :1024]
        distances = squared_distances(y, y)[0].sqrt()
        row_means = distances.mean(1, keepdim=True)
        centred = (distances - row_means - row_means.T + row_means.mean()).fill_diagonal_(0)
        size = 1 / min(rows, MOST_ROWS) + 1 / len(self.y)
        return float(torch.sqrt(2 * centred.square().mean()) * size)

    def noise_of_difference(self, first: Tensor, second: Tensor) -> float:
        """The standard error of self(first) − self(second), for two maps of the same source rows.

        Shared rows cancel most of the noise. What is left is the spread of each row's influence.
        """
        of_sources, of_targets = [], []
        for a in (as_rows(first), as_rows(second)):
            of_a, of_y = between(a, self.y)
            of_sources.append(of_a - within(a))
            of_targets.append(of_y)
        variances = [(one - two).var() / len(one) for one, two in (of_sources, of_targets)]
        return 2 * float(sum(variances)) ** 0.5


def between(a: Tensor, b: Tensor, own: bool = False) -> tuple[Tensor, Tensor]:
    """Each row's mean distance to the other sample, [n] and [m], for a [n, D] and b [m, D].

    With `own`, b is a, and no row is compared with itself.
    """
    of_a, of_b = [], b.new_zeros(len(b), dtype=torch.float64)
    norms = b.square().sum(1)
    for start in range(0, len(a), ROWS_PER_PASS):
        part = a[start : start + ROWS_PER_PASS]
        squares = torch.addmm(norms, part, b.T, alpha=-2).add_(part.square().sum(1, True))
        distances = squares.clamp_min_(RESOLUTION).mul_(squares.rsqrt())  # sqrt is the slower.
        if own:
            distances.diagonal(start).zero_()
        of_a.append(distances.sum(1))
        of_b += distances.sum(0)
    return torch.cat(of_a).double() / (len(b) - own), of_b / (len(a) - own)


def within(a: Tensor) -> Tensor:
    return between(a, a, own=True)[0]


def as_rows(rows: Tensor) -> Tensor:
    return rows[:MOST_ROWS].flatten(1).float()
