"""Two tables made ready for training: matched, shuffled, scaled and split."""

import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raynot.core.gaussian import GaussianFit
from raynot.core.scaling import Scaling
from raynot.data.table import Rows, Table, listing
from raynot.errors import InputError

FEWEST_ROWS = 20
MOST_TEST_ROWS = 65_536
MOST_VALIDATION_ROWS = 2_048
MOST_FITTED_CELLS = 2**24
CELLS_PER_PASS = 2**22


class Split(NamedTuple):
    """Validation rows choose the state to keep. Test rows are seen once, for the verdict."""

    train: NDArray[np.float32]
    validation: NDArray[np.float32]
    test: NDArray[np.float32]


@dataclass(frozen=True)
class Dataset:
    """Scaled rows, as NumPy arrays so that Ray's workers share one copy on each node."""

    source: Split
    target: Split
    scaling: Scaling
    fit: GaussianFit
    columns: list[str] | None
    left_out: list[str]

    @property
    def dim(self) -> int:
        return int(self.source.train.shape[1])

    @property
    def rows(self) -> int:
        """Training rows on the smaller side."""
        return min(len(self.source.train), len(self.target.train))

    @property
    def paths(self) -> dict[str, str]:
        """The files that each node opens for itself, by setting."""
        return {}

    def without_test_rows(self) -> "Dataset":
        """For a search, which is scored on the validation rows and so leaves the rest unseen."""
        source, target = (
            side._replace(test=side.validation) for side in (self.source, self.target)
        )
        return replace(self, source=source, target=target)

    def fingerprint(self) -> str:
        """Tells this data from any other, wherever its files are."""
        means = (self.scaling.source_mean.numpy(), self.scaling.target_mean.numpy())
        checksum = zlib.crc32(repr((self.columns, self.scaling.scale)).encode())
        for array in (*self.source, *self.target, *means):
            checksum = zlib.crc32(array.data, checksum)
        return f"{checksum:08x}"


def tensor(rows: Rows) -> Tensor:
    """A view for reading. torch warns of read-only arrays, as mapped files and Ray's are."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(np.ascontiguousarray(rows))


def prepare(
    source: Table, target: Table, columns: Sequence[str] | None, held_out: float, seed: int
) -> Dataset:
    names = list(columns) if columns else shared_features(source, target)
    if columns and not (source.names and target.names):
        raise InputError("data.columns chooses by name, so both tables need column names.")
    x, y = source.rows(names), target.rows(names)
    if x.shape[1] != y.shape[1]:
        raise InputError(
            f"{source.origin} has {x.shape[1]} columns and {target.origin} has {y.shape[1]}. "
            "Both sides need the same columns."
        )
    generator = np.random.default_rng(seed)
    x_parts = split_rows(source.origin, len(x), held_out, generator)
    y_parts = split_rows(target.origin, len(y), held_out, generator)
    fitted = max(MOST_FITTED_CELLS // x.shape[1], 4 * x.shape[1])
    x_fitted = varied(source.origin, x[x_parts[0][:fitted]])
    y_fitted = varied(target.origin, y[y_parts[0][:fitted]])
    scaling = Scaling(x_fitted.mean(0), y_fitted.mean(0), float(y_fitted.var(0).mean().sqrt()))
    unused = [name for name in source.names + target.names if name not in (names or [])]
    return Dataset(
        source=Split(*(shrink(x, part, scaling) for part in x_parts)),
        target=Split(*(shrink(y, part, scaling.reversed()) for part in y_parts)),
        scaling=scaling,
        fit=GaussianFit.of(scaling.shrink_source(x_fitted), scaling.shrink_target(y_fitted)),
        columns=names,
        left_out=list(dict.fromkeys(unused)),
    )


def shared_features(source: Table, target: Table) -> list[str] | None:
    ours, theirs = source.features, target.features
    if ours is None or theirs is None or set(ours) == set(theirs):
        return ours or theirs
    differences = [
        f"only {table.origin} has {listing(extra)}"
        for table, own, other in ((source, ours, theirs), (target, theirs, ours))
        if (extra := [name for name in own if name not in other])
    ]
    raise InputError(
        f"The two sides have different numeric columns: {'; '.join(differences)}. "
        "Rename them, or choose the shared ones with data.columns."
    )


def split_rows(
    origin: str, rows: int, held_out: float, generator: np.random.Generator
) -> list[NDArray[np.int64]]:
    """Row numbers for training, validation and test."""
    if rows < FEWEST_ROWS:
        raise InputError(f"{origin} has {rows} rows, and training needs at least {FEWEST_ROWS}.")
    each = max(4, round(rows * held_out))
    validation, test = min(each, MOST_VALIDATION_ROWS), min(each, MOST_TEST_ROWS)
    return np.split(generator.permutation(rows), [rows - validation - test, rows - test])


def varied(origin: str, rows: Rows) -> Tensor:
    if (rows == rows[0]).all():
        raise InputError(f"The training rows of {origin} are all the same point.")
    return tensor(rows).double()


def shrink(rows: Rows, chosen: NDArray[np.int64], scaling: Scaling) -> NDArray[np.float32]:
    """The chosen rows, scaled a piece at a time so that no float64 copy of them all is made."""
    scaled = np.empty((len(chosen), rows.shape[1]), np.float32)
    step = max(1, CELLS_PER_PASS // rows.shape[1])
    for start in range(0, len(chosen), step):
        piece = tensor(rows.take(chosen[start : start + step], axis=0))
        scaled[start : start + step] = scaling.shrink_source(piece).numpy()
    return scaled
