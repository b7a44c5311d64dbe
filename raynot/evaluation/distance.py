"""The energy distance from a sample to the target, and how much of it is chance."""

import torch
from torch import Tensor

from raynot.core.energy import distance_between, distance_within, squared_distances

MOST_ROWS = 4096


class EnergyDistance:
    """2E‖a − y‖ − E‖a − a′‖ − E‖y − y′‖ to fixed target rows y [m, *S], of about unit scale.

    The estimate is unbiased, so it can come out slightly below zero.
    """

    def __init__(self, y: Tensor) -> None:
        self.y = as_group(y)
        self.spread = float(distance_within(self.y))

    def __call__(self, sample: Tensor) -> float:
        a = as_group(sample)
        return float(2 * distance_between(a, self.y) - distance_within(a)) - self.spread

    def noise(self, rows: int) -> float:
        """The estimate's standard deviation, for a sample of `rows` from the target's own law.

        It is √2 (1/n + 1/m) times the root mean square of the doubly centred distances.
        """
        y = self.y[:, :1024]
        distances = squared_distances(y, y)[0].sqrt()
        row_means = distances.mean(1, keepdim=True)
        centred = (distances - row_means - row_means.T + row_means.mean()).fill_diagonal_(0)
        size = 1 / min(rows, MOST_ROWS) + 1 / self.y.shape[1]
        return float(torch.sqrt(2 * centred.square().mean()) * size)

    def noise_of_difference(self, first: Tensor, second: Tensor) -> float:
        """The standard error of self(first) − self(second), for two maps of the same source rows.

        Shared rows cancel most of the noise. What is left is the spread of each row's influence.
        """
        of_sources, of_targets = [], []
        for a in (as_group(first), as_group(second)):
            across = squared_distances(a, self.y)[0].sqrt_()
            of_sources.append(across.mean(1) - squared_distances(a, a)[0].sqrt_().mean(1))
            of_targets.append(across.mean(0))
        variances = [(one - two).var() / len(one) for one, two in (of_sources, of_targets)]
        return 2 * float(sum(variances)) ** 0.5


def as_group(rows: Tensor) -> Tensor:
    return rows[None, :MOST_ROWS].flatten(2).float()
