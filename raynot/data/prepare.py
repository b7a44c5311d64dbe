"""From two tables, or two sets of images, to a `Dataset`. It holds one float32 copy at most."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raynot.core.gaussian import GaussianFit
from raynot.core.pool import as_points
from raynot.core.scaling import Scaling
from raynot.core.steps import Steps
from raynot.data.dataset import Dataset, Numbers, Split, split_rows, tensor
from raynot.data.images import Images, Shape
from raynot.data.selection import Selection, choose_features, select
from raynot.data.settings import LARGEST_SIDE, MOST_FEATURES, SMALLEST_SIDE, DataSettings
from raynot.data.shared import allocate, as_array, decoded, shapes_of
from raynot.data.table import Table, listing
from raynot.errors import InputError

MOST_HELD_OUT_ROWS = (2_048, 65_536)  # for validation, and for the test
MOST_HELD_OUT_IMAGES = (1_024, 2_048)
MOST_HELD_OUT_PIXELS = 2**25
MOST_FITTED_ROWS, MOST_FITTED_CELLS = 2**20, 2**24
USUAL_LARGEST_SIDE = 128


def prepare(source: Table | Images, target: Table | Images, settings: DataSettings) -> Dataset:
    if isinstance(source, Table) and isinstance(target, Table):
        with ExitStack() as stack:
            return prepare_tables(stack, source, target, settings)
    if isinstance(source, Images) and isinstance(target, Images):
        return prepare_images(source, target, settings)
    raise InputError(f"Of {source.origin} and {target.origin}, one holds images and one a table.")


@dataclass(frozen=True)
class Side:
    rows: Selection
    parts: list[Numbers]  # row numbers for training, validation and test

    @classmethod
    def of(cls, rows: Selection, held_out: float, generator: np.random.Generator) -> "Side":
        if rows.reserved is None:
            return cls(
                rows, split_rows(rows.origin, rows.length, held_out, MOST_HELD_OUT_ROWS, generator)
            )
        others, reserved = np.flatnonzero(~rows.reserved), np.flatnonzero(rows.reserved)
        if len(reserved) < 4:
            raise InputError(
                f"{rows.origin} has {len(reserved)} rows in data.test_group; it needs 4."
            )
        most = (MOST_HELD_OUT_ROWS[0], 0)
        train, validation, _ = split_rows(rows.origin, len(others), held_out, most, generator)
        test = generator.permutation(reserved)[: MOST_HELD_OUT_ROWS[1]]
        return cls(rows, [others[train], others[validation], test])

    def placed(self, chosen: Numbers) -> Iterator[tuple[NDArray[np.int32], Tensor]]:
        """The chosen rows in the table's order, each with its place in `chosen`."""
        places = np.full(self.rows.length, -1, np.int32)
        places[chosen] = np.arange(len(chosen), dtype=np.int32)
        start = 0
        for rows in self.rows.read():
            here, start = places[start : start + len(rows)], start + len(rows)
            if (wanted := here >= 0).any():
                yield (here, tensor(rows)) if wanted.all() else (here[wanted], tensor(rows[wanted]))

    def sample(self) -> Tensor:
        """Enough of the training rows to fit means and covariances to."""
        width = self.rows.width
        count = max(MOST_FITTED_CELLS // width, min(4 * width, 2**27 // width))
        chosen = self.parts[0][: min(count, MOST_FITTED_ROWS)]
        sample, filled = torch.empty(len(chosen), width, dtype=torch.float64), 0
        for _, rows in self.placed(chosen):
            sample[filled : filled + len(rows)] = rows
            filled += len(rows)
        if sample.equal(sample[0].expand_as(sample)):
            raise InputError(f"The training rows of {self.rows.origin} are all the same point.")
        return sample

    def split(self, steps: Steps, scaling: Scaling) -> Split:
        width, sizes = len(scaling.source_mean), [len(part) for part in self.parts]
        stored, held_out = (
            allocate((sizes[0], width)),
            np.empty((sum(sizes[1:]), width), np.float32),
        )
        train = as_array(stored)
        for places, rows in self.placed(np.concatenate(self.parts)):
            scaled = scaling.shrink_source(steps.apply(rows)).numpy()
            trained = places < sizes[0]
            train[places[trained]] = scaled[trained]
            held_out[places[~trained] - sizes[0]] = scaled[~trained]
        return Split(stored, held_out[: sizes[1]], held_out[sizes[1] :])


def prepare_tables(
    stack: ExitStack, source: Table, target: Table, settings: DataSettings
) -> Dataset:
    if settings.image_size:
        raise InputError(f"data.image_size is for images, and {source.origin} is a table.")
    names, unused = choose_features(source.head, target.head, settings)
    widths = [table.head.rows(names, gaps=True).shape[1] for table in (source, target)]
    if widths[0] != widths[1]:
        raise InputError(
            f"{source.origin} has {widths[0]} columns and {target.origin} has {widths[1]}. "
            "Both sides need the same columns."
        )
    if (settings.pca or widths[0]) > min(MOST_FEATURES, widths[0]):
        raise InputError(
            f"{source.origin} has {widths[0]:,} features. At most {MOST_FEATURES:,} can be moved: "
            "data.pca reduces them, to any smaller number."
        )
    generator = np.random.default_rng(settings.seed)
    x, y = (
        Side.of(select(stack, table, names, group, settings), settings.held_out, generator)
        for table, group in ((source, settings.source_group), (target, settings.target_group))
    )
    steps, scaling, fit = fit_to(x.sample(), y.sample(), settings)
    notes = [f"Not used as features: {listing(unused)}."] * bool(unused)
    notes += [
        f"Dropped {side.rows.dropped:,} rows with missing values from {side.rows.origin}."
        for side in (x, y)
        if side.rows.dropped
    ]
    splits = x.split(steps, scaling), y.split(steps, scaling.reversed())
    return Dataset(*splits, scaling, fit, steps, names, tuple(notes))


def fit_to(x: Tensor, y: Tensor, settings: DataSettings) -> tuple[Steps, Scaling, GaussianFit]:
    steps = Steps.fit(
        x, y, settings.transform, settings.cofactor, settings.standardize, settings.pca
    )
    x, y = steps.apply(x), steps.apply(y)
    means = x.mean(0), y.mean(0)
    x, y = x.sub_(means[0]), y.sub_(means[1])  # In place, since the samples are large and our own.
    scale = float(y.norm()) / math.sqrt(y.numel() - y.shape[1])
    return steps, Scaling(*means, scale), GaussianFit.of(x.div_(scale), y.div_(scale))


def prepare_images(source: Images, target: Images, settings: DataSettings) -> Dataset:
    for name in settings.for_tables_only():
        raise InputError(f"data.{name} is for tables, and {source.origin} holds images.")
    shape, notes = common_shape(source, target, settings.image_size)
    bound = MOST_HELD_OUT_PIXELS // math.prod(shape)
    most = (min(MOST_HELD_OUT_IMAGES[0], bound), min(MOST_HELD_OUT_IMAGES[1], bound))
    generator = np.random.default_rng(settings.seed)

    def split(images: Images) -> Split:
        train, *held_out = split_rows(
            images.origin, images.count, settings.held_out, most, generator
        )
        stored = decoded(images, shape)
        validation, test = (as_points(tensor(as_array(stored)[part])).numpy() for part in held_out)
        if (test == test[0]).all():
            raise InputError(f"The images of {images.origin} are all the same.")
        return Split(stored, validation, test, train)

    return Dataset(
        split(source),
        split(target),
        Scaling.none(shape),
        steps=Steps(signed_images=source.signed),
        notes=notes,
    )


def common_shape(
    source: Images, target: Images, size: tuple[int, int] | None
) -> tuple[Shape, tuple[str, ...]]:
    """Colour if any image has it, and unless told otherwise the most common size, up to a bound."""
    shapes = shapes_of(source) + shapes_of(target)
    if size is None:
        _, height, width = shapes.most_common(1)[0][0]
        shrink = min(1.0, USUAL_LARGEST_SIDE / max(height, width))
        size = (round(height * shrink), round(width * shrink))
    if min(size) < SMALLEST_SIDE:
        raise InputError(
            f"The images would be {size[0]} × {size[1]}. Set data.image_size, with sides from "
            f"{SMALLEST_SIDE} to {LARGEST_SIDE}."
        )
    resized = sum(count for shape, count in shapes.items() if shape[1:] != size)
    note = f"Cropped and resized {resized:,} images to {size[0]} × {size[1]}."
    return (max(shape[0] for shape in shapes), *size), (note,) * bool(resized)
