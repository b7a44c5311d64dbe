"""A trained model as users hold it."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raynot.core.costs import Cost, GroundCost
from raynot.core.pool import as_points
from raynot.core.steps import check_domain
from raynot.data.dataset import tensor
from raynot.data.files import open_data
from raynot.data.images import Images, in_array
from raynot.data.table import CELLS_PER_PIECE, Piece, Table
from raynot.errors import InputError
from raynot.evaluation.assess import Assessment, assess
from raynot.run.saving import Saved

MOST_DRAWS = 1_000_000
MOST_CELLS_FOR_A_ROW = 2**27
MEAN_DRAWS, MEAN_DRAWS_OF_IMAGES = 256, 32
MOST_SCORED_CELLS = 2**25


@dataclass(frozen=True)
class Request:
    """What to make of each row: `draws` draws, or with `mean` their mean, `time` of the way."""

    draws: int | None = None  # None is one draw, without an axis for it
    mean: bool = False
    seed: int = 0
    time: float = 1.0
    keep_missing: bool = False

    def __post_init__(self) -> None:
        if self.draws is not None and not 1 <= self.draws <= MOST_DRAWS:
            raise InputError(
                f"The number of draws must be from 1 to {MOST_DRAWS:,}, not {self.draws}."
            )
        if not 0 <= self.seed < 2**63:
            raise InputError(f"The seed must be from 0 to 2**63 - 1, not {self.seed}.")
        if not 0 <= self.time <= 1:
            raise InputError(f"The time must be from 0 to 1, not {self.time}.")

    @property
    def copies(self) -> int:
        """How many rows are written for each that is read."""
        return 1 if self.mean else self.draws or 1


class Parcel(NamedTuple):
    """Consecutive rows or images of an input, checked and in the model's order of columns."""

    first_row: int
    values: NDArray[Any]
    piece: Piece | None = None


class Model(Saved):
    """Takes arrays, tensors, frames or paths. Gives a tensor for a tensor, else a NumPy array."""

    def sample(self, x: Any, draws: int = 1, seed: int = 0, time: float = 1.0) -> Any:
        """Draws of π(·|x) in the data's own units: [n, *S] → [n, draws, *S]."""
        return self.move_all(x, Request(draws, False, seed, time))

    def mean(self, x: Any, draws: int | None = None, seed: int = 0, time: float = 1.0) -> Any:
        """The barycentric projection, estimated from `draws` draws: [n, *S] → [n, *S]."""
        return self.move_all(x, Request(draws, True, seed, time))

    def pairs(self, w: Any, draws: int = 1, seed: int = 0) -> tuple[Any, Any]:
        """A stochastic Kantorovich model's draws of μ and of ν, each [n, draws, D].

        The source rows w [n, D] are the latents, and each stands for one pair of measures.
        """
        if not self.transport.has_pairs:
            raise InputError("Only a stochastic_kantorovich model draws pairs.")
        with ExitStack() as stack:
            parcels = self.parcels(self.open(stack, w, "the input"), Request(draws, seed=seed))
            rows = tensor(np.concatenate([parcel.values for parcel in parcels]))
        sides = self.transport.pairs(self.steps.apply(rows.double()), draws, seed)
        xs, ys = (self.steps.undo(side, rows.double()).to(rows.dtype).numpy() for side in sides)
        return like(w, xs), like(w, ys)

    def inverse(self) -> "Model":
        """The model from the target back to the source."""
        if not self.transport.has_inverse:
            raise InputError(
                "This model has no inverse: only solver.method=expectile learns one, which is the "
                "default for the strong quadratic cost on tables. "
                "Train another with source and target swapped."
            )
        return replace(self, transport=self.transport.inverse())

    def evaluate(
        self, source: Any, target: Any, cost: GroundCost | Cost | None = None
    ) -> Assessment:
        """Score on unpaired rows. Use rows that training did not see, and your own cost if any."""
        x, y = self.scored(source, "the source"), self.scored(target, "the target")
        if min(len(x), len(y)) < 4 or (y == y[0]).all():
            raise InputError(
                "Scoring needs at least 4 rows on each side, and a target that varies."
            )
        network = self.job.evaluation.network
        return assess(self.transport, self.job.cost.build(cost), x, y, network=network)

    def scored(self, data: Any, role: str) -> Tensor:
        """A random sample in random order: the rows with the least of a random key each."""
        most = min(2_048 if self.is_images else 65_536, MOST_SCORED_CELLS // math.prod(self.shape))
        generator, keys = np.random.default_rng(0), np.empty(0)
        kept: list[NDArray[Any]] = []
        with ExitStack() as stack:
            for parcel in self.parcels(self.open(stack, data, role), Request()):
                keys = np.concatenate([keys, generator.random(len(parcel.values))])
                order = keys.argsort()[:most]
                keys, kept = keys[order], [np.concatenate([*kept, parcel.values])[order]]
        return self.steps.apply(as_points(tensor(kept[0])).double())

    @property
    def is_images(self) -> bool:
        return len(self.shape) == 3

    def open(self, stack: ExitStack, data: Any, role: str) -> Table | Images:
        opened = open_data(stack, data, role, self.job.data.matrix)
        if isinstance(opened, Images) != self.is_images:
            kinds = ("images", "a table") if self.is_images else ("tables", "images")
            raise InputError(f"This model is for {kinds[0]}, and {opened.origin} holds {kinds[1]}.")
        if isinstance(opened, Images) and opened.array is not None and self.steps.signed_images:
            return in_array(opened.array, opened.origin, signed=True)
        return opened

    def parcels(self, data: Table | Images, request: Request) -> Iterator[Parcel]:
        """Small enough that their draws take little memory."""
        cells = request.copies * math.prod(self.shape)
        if cells > MOST_CELLS_FOR_A_ROW:
            most = MOST_CELLS_FOR_A_ROW // math.prod(self.shape)
            raise InputError(f"Data of this size may have at most {most:,} draws at a time.")
        if isinstance(data, Images):
            channels, height, width = self.shape
            yield from (
                Parcel(*at) for at in data.pieces((channels, height, width), request.copies)
            )
            return
        columns, step = self.columns or data.head.features, max(1, CELLS_PER_PIECE // cells)
        row, [width] = 0, self.shape
        for whole in data:
            for piece in (whole.slice(at, at + step) for at in range(0, len(whole), step)):
                rows = piece.rows(columns, request.keep_missing)
                if rows.shape[1:] != self.shape:
                    raise InputError(
                        f"{data.origin} has {rows.shape[1]} columns; the model takes {width}."
                    )
                check_domain(self.steps.transform, rows, data.origin)
                yield Parcel(row, rows, piece)
                row += len(rows)
        if row == 0:
            raise InputError(f"{data.origin} has no rows.")

    def move(self, first_row: int, values: NDArray[Any], request: Request) -> NDArray[Any]:
        """[n, *S] → [n, draws, *S] or [n, *S]. A row's noise depends on its number and the seed."""
        points = as_points(tensor(values))
        usual = MEAN_DRAWS_OF_IMAGES if self.is_images else MEAN_DRAWS
        draws = request.draws or (usual if request.mean else 1)
        draws = 1 if request.mean and self.transport.is_deterministic else draws
        has_axis = request.draws is not None and not request.mean
        moved = points.new_empty(len(points), *[draws] * has_axis, *points.shape[1:])
        start = self.steps.apply(points)
        for rows, ends in self.transport.passes(start, draws, request.seed, first_row):
            ends = (
                ends if request.time == 1 else start[rows, None].double().lerp(ends, request.time)
            )
            ends = self.steps.undo(ends, points[rows])
            moved[rows] = ends if has_axis else ends.mean(1) if draws > 1 else ends[:, 0]
        if not moved.sum().isfinite():
            whole = points.flatten(1).isfinite().all(1)
            moved[~whole] = math.nan
            for row in (whole & ~moved.flatten(1).isfinite().all(1)).nonzero()[:1]:
                raise InputError(
                    f"Row {first_row + int(row) + 1} is too far from the training data."
                )
        return moved.numpy()

    def move_all(self, x: Any, request: Request) -> Any:
        with ExitStack() as stack:
            data = self.open(stack, x, "the input")
            moved = [self.move(*parcel[:2], request) for parcel in self.parcels(data, request)]
        restore: Callable[[Any], Any] = data.restore if isinstance(data, Images) else np.asarray
        return like(x, restore(np.concatenate(moved)))


def like(given: Any, rows: NDArray[Any]) -> Tensor | NDArray[Any]:
    return torch.from_numpy(rows).to(given.device) if isinstance(given, Tensor) else rows
