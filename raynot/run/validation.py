"""Watches training on the validation rows: has it blown up, and which state is worth keeping?"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from raynot.config.defaults import PLENTY_OF_ROWS
from raynot.core.costs import variance
from raynot.core.solver import Solver
from raynot.core.transport import push
from raynot.data.dataset import Dataset, tensor
from raynot.evaluation.distance import EnergyDistance
from raynot.evaluation.gallery import sheet, with_draws
from raynot.run.report import DISTANCE, DIVERSITY

# Output this many times wider than both the target and the untrained map's has blown up.
BLOWN_WIDTH = 3.0
WATCHED_PIXELS, FEWEST_WATCHED, MOST_WATCHED = 2**17, 32, 128
GLIMPSED_IMAGES = 16


class Validator:
    """Scores the averaged map, always on the same rows and the same noise."""

    def __init__(self, solver: Solver, data: Dataset) -> None:
        self.solver, self.scale = solver, data.scaling.scale
        device = solver.team.device
        self.x, y = (rows.to(device) for rows in watched(data))
        noise = solver.game.noise
        generator = torch.Generator(device).manual_seed(0)
        self.z = noise.sample(len(self.x), 2 if noise.dim else 1, generator)
        self.distance = EnergyDistance(y)
        self.noise = self.scale * self.distance.noise(len(self.x))
        self.latest = self.draws()
        self.widest = BLOWN_WIDTH * max(1.0, width(y), width(self.latest))

    @torch.no_grad()
    def draws(self) -> Tensor:
        return push(self.solver.averaged.maps["to_target"], self.x, self.z)

    @torch.no_grad()
    def glimpse(self) -> Tensor:
        """A draw by the live weights, which blow up before their average does."""
        rows = GLIMPSED_IMAGES if self.x.ndim > 2 else None
        return push(self.solver.game.maps["to_target"], self.x[:rows], self.z[:rows, :1])

    def picture(self) -> bytes:
        """The first few images, and what the averaged map made of them when last scored."""
        return sheet(with_draws(self.x, self.latest))

    def scores(self) -> dict[str, float] | None:
        """The scores in the data's units, or None after a blow-up. All workers get the same."""
        draws = self.latest = self.draws()
        sound = (
            all(weight.isfinite().all() for weight in self.solver.weights)
            and width(draws) < self.widest
            and width(self.glimpse()) < BLOWN_WIDTH * self.widest
        )
        distance = self.solver.team.agree(self.distance(draws[:, 0]) if sound else math.nan)
        if not math.isfinite(distance):
            return None
        spread = float(variance(draws).mean()) if draws.shape[1] > 1 else 0.0
        return {
            DISTANCE: self.scale * distance,
            DIVERSITY: spread / self.x[0].numel(),
        }


def watched(data: Dataset) -> tuple[Tensor, Tensor]:
    """Each check moves these rows, so large images are fewer."""
    fitting = WATCHED_PIXELS // math.prod(data.shape[1:])
    most = min(max(FEWEST_WATCHED, fitting), MOST_WATCHED) if data.is_images else None
    return tensor(data.source.validation[:most]), tensor(data.target.validation[:most])


def validation_noise(data: Dataset) -> float:
    """The standard deviation of a perfect map's score."""
    x, y = watched(data)
    return data.scaling.scale * EnergyDistance(y).noise(len(x))


def width(points: Tensor) -> float:
    return float(points.square().mean().sqrt())


@dataclass
class Keeper:
    """Keeps the latest state whose score is within `tolerance` of the best so far.

    Later states have the lower cost, so an earlier one must win by more than chance.
    """

    tolerance: float
    best: float = math.inf
    step: int = -1

    @classmethod
    def suited_to(cls, validator: Validator, data: Dataset) -> "Keeper":
        """With plenty of rows, the validation's own noise is far more than overfitting costs.

        Between pixels the distance favours blur, so it overrules a later state only by far.
        """
        return cls(
            validator.noise * (5.0 if data.rows >= PLENTY_OF_ROWS or data.is_images else 0.5)
        )

    def accepts(self, step: int, score: float) -> bool:
        self.best = min(self.best, score)
        if score <= self.best + self.tolerance:
            self.step = step
        return self.step == step
