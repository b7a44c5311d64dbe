"""Built-in problems: two laws to draw from, and the exact answer where one can be had.

Each law is a function of uniform numbers. Random ones give training data, and evenly spread ones
give the discrete solvers a far more faithful cloud than a sample of the same size.
"""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import scipy
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from raynot.reference.answer import Answer, Terms, between_clouds, between_gaussians
from raynot.reference.gaussian import Array
from raynot.reference.line import normal_to_mixture

CLOUD_POINTS = 512
Points = Annotated[tuple[tuple[float, float], ...], Field(min_length=1, max_length=256)]


class Problem(BaseModel):
    """By default the source is a standard Gaussian in the plane."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    target_has_density: ClassVar[bool] = True

    @property
    def uniforms(self) -> int:
        """How many uniform numbers make one point."""
        return 3

    def source(self, u: Array) -> Array:
        return scipy.special.ndtri(u[:, :2])

    def target(self, u: Array) -> Array:
        raise NotImplementedError

    def draw(self, rows: int, generator: np.random.Generator) -> tuple[Array, Array]:
        shape = (rows, self.uniforms)
        return self.source(generator.random(shape)), self.target(generator.random(shape))

    def answer(self, terms: Terms, points: Array) -> Answer | None:
        """The optimum for this cost. A closed form gives its means at the source `points`."""
        if points.shape[1] > 2:
            return None  # A cloud small enough to solve would be too coarse.
        first, second = (
            scipy.stats.qmc.Sobol(self.uniforms, seed=s).random(CLOUD_POINTS) for s in (0, 1)
        )
        return between_clouds(terms, self.source(first), self.target(second))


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
    def uniforms(self) -> int:
        return len(self.source_std)

    @property
    def axes(self) -> Array:
        turn = np.linalg.qr(np.random.default_rng(0).normal(size=(self.uniforms,) * 2)).Q
        return turn if self.rotate else np.eye(self.uniforms)

    def source(self, u: Array) -> Array:
        return scipy.special.ndtri(u) * self.source_std @ self.axes

    def target(self, u: Array) -> Array:
        return scipy.special.ndtri(u) * self.target_std @ self.axes

    def answer(self, terms: Terms, points: Array) -> Answer | None:
        if not terms.is_quadratic:
            return super().answer(terms, points)
        a, b = np.array(self.source_std), np.array(self.target_std)
        return between_gaussians(terms, a, b, self.axes, points)


class GaussianToMixture(Problem):
    """A standard Gaussian to a law whose every coordinate is the same mixture of Gaussians."""

    kind: Literal["gaussian_to_mixture"] = "gaussian_to_mixture"
    dim: int = Field(1, ge=1, le=256)
    centres: tuple[float, ...] = Field((-2.0, 2.0), min_length=1, max_length=256)
    std: PositiveFloat = 0.6

    @property
    def uniforms(self) -> int:
        return self.dim

    def source(self, u: Array) -> Array:
        return scipy.special.ndtri(u)

    def target(self, u: Array) -> Array:
        return self.monge_map(scipy.special.ndtri(u))

    def monge_map(self, x: Array) -> Array:
        return normal_to_mixture(x, np.array(self.centres), self.std)

    def answer(self, terms: Terms, points: Array) -> Answer | None:
        if terms != Terms(gamma=min(terms.gamma, 0)):
            return super().answer(terms, points)
        grid = np.linspace(-7, 7, 100_001)
        costs = 0.5 * (grid - self.monge_map(grid)) ** 2
        value = self.dim * float(np.average(costs, weights=np.exp(-(grid**2) / 2)))
        values = {"objective": value, "transport_cost": value, "conditional_variance": 0.0}
        return Answer(values, points, self.monge_map(points))


class AtomsToCircles(Problem):
    """Equal atoms to equal circles, or to atoms if the radius is 0. No map can do it.

    The default layout is read off the figure of Hardion and Olivier's presentation.
    """

    target_has_density: ClassVar[bool] = False
    kind: Literal["atoms_to_circles"] = "atoms_to_circles"
    atoms: Points = ((-1.64, -1.48), (-0.77, 0.53), (-0.17, 0.52), (-0.01, 1.07), (-0.03, 1.59))
    centres: Points = ((-0.91, -0.33), (-0.35, 0.12), (0.40, 0.60), (0.18, 1.07), (1.80, 2.20))
    radius: float = Field(0.1, ge=0)

    def source(self, u: Array) -> Array:
        return choose(np.array(self.atoms), u[:, 0])

    def target(self, u: Array) -> Array:
        return choose(np.array(self.centres), u[:, 0]) + self.radius * on_circle(u[:, 1])

    def answer(self, terms: Terms, points: Array) -> Answer | None:
        spokes = np.arange(96) / 96
        circles = np.array(self.centres)[:, None] + self.radius * on_circle(spokes)
        return between_clouds(terms, np.tile(self.atoms, (2, 1)), circles.reshape(-1, 2))


class GaussianToSwissRoll(Problem):
    """A standard Gaussian to a blurred spiral of one and a half turns."""

    kind: Literal["gaussian_to_swiss_roll"] = "gaussian_to_swiss_roll"
    std: PositiveFloat = 0.1

    def target(self, u: Array) -> Array:
        turns = 0.75 + 1.5 * u[:, 0]
        return turns[:, None] * on_circle(turns) + self.std * scipy.special.ndtri(u[:, 1:])


class GaussianToEightGaussians(Problem):
    """A standard Gaussian to eight equal clusters on a circle."""

    kind: Literal["gaussian_to_eight_gaussians"] = "gaussian_to_eight_gaussians"
    radius: PositiveFloat = 3.0
    std: PositiveFloat = 0.3

    @property
    def centres(self) -> Array:
        return self.radius * on_circle(np.arange(8) / 8)

    def target(self, u: Array) -> Array:
        return choose(self.centres, u[:, 0]) + self.std * scipy.special.ndtri(u[:, 1:])


def choose(options: Array, u: Array) -> Array:
    return options[(u * len(options)).astype(int)]


def on_circle(turns: Array) -> Array:
    return np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], -1)


BuiltIn = Annotated[
    Gaussians | GaussianToMixture | AtomsToCircles | GaussianToSwissRoll | GaussianToEightGaussians,
    Field(discriminator="kind"),
]
