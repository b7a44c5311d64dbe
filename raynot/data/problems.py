"""Built-in problems: two laws to draw from, and the exact answer where one is known."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.random import Generator
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from raynot import reference
from raynot.reference import Answer, Terms
from raynot.reference.answer import Array
from raynot.reference.line import normal_to_mixture


class Problem(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def source(self, rows: int, generator: Generator) -> Array:
        raise NotImplementedError

    def target(self, rows: int, generator: Generator) -> Array:
        raise NotImplementedError

    def answer(self, terms: Terms, points: Array) -> Answer | None:
        """The optimum for this cost, with conditional means at source `points` [n, D]."""
        raise NotImplementedError


class Gaussians(Problem):
    """Two centred Gaussians, given by their standard deviations along shared axes."""

    kind: Literal["gaussians"] = "gaussians"
    source_std: tuple[PositiveFloat, ...] = Field((2.0, 0.5), min_length=1, max_length=256)
    target_std: tuple[PositiveFloat, ...] = (0.6, 1.5)
    rotate: bool = False  # turns the axes away from the columns

    @model_validator(mode="after")
    def same_dimension(self) -> Self:
        if len(self.source_std) != len(self.target_std):
            raise ValueError("source_std and target_std need the same length")
        return self

    @property
    def axes(self) -> Array:
        dim = len(self.source_std)
        turn = np.linalg.qr(np.random.default_rng(0).normal(size=(dim, dim))).Q
        return turn if self.rotate else np.eye(dim)

    def source(self, rows: int, generator: Generator) -> Array:
        return generator.normal(size=(rows, len(self.source_std))) * self.source_std @ self.axes

    def target(self, rows: int, generator: Generator) -> Array:
        return generator.normal(size=(rows, len(self.target_std))) * self.target_std @ self.axes

    def answer(self, terms: Terms, points: Array) -> Answer:
        plan = reference.gaussian_weak(self.source_std, self.target_std, terms.gamma)
        means = points @ self.axes.T * plan.slope @ self.axes
        return Answer(plan.value, points, means, float(plan.conditional_variance.sum()))


class GaussianToMixture(Problem):
    """A standard Gaussian to a law whose every coordinate is the same mixture of Gaussians."""

    kind: Literal["gaussian_to_mixture"] = "gaussian_to_mixture"
    dim: int = Field(1, ge=1, le=256)
    centres: tuple[float, ...] = Field((-2.0, 2.0), min_length=1, max_length=256)
    std: PositiveFloat = 0.6

    def source(self, rows: int, generator: Generator) -> Array:
        return generator.normal(size=(rows, self.dim))

    def target(self, rows: int, generator: Generator) -> Array:
        return generator.normal(generator.choice(self.centres, (rows, self.dim)), self.std)

    def answer(self, terms: Terms, points: Array) -> Answer | None:
        if terms.gamma > 0:
            return None
        centres = np.array(self.centres)
        grid = np.linspace(-7, 7, 100_001)
        costs = 0.5 * (grid - normal_to_mixture(grid, centres, self.std)) ** 2
        value = self.dim * np.average(costs, weights=np.exp(-(grid**2) / 2))
        return Answer(float(value), points, normal_to_mixture(points, centres, self.std), 0.0)


BuiltIn = Annotated[Gaussians | GaussianToMixture, Field(discriminator="kind")]
