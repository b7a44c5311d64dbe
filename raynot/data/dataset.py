"""Data that is ready for training: matched, scaled and split."""

import math
import warnings
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raynot.core.gaussian import GaussianFit
from raynot.core.pool import Pool
from raynot.core.scaling import Scaling
from raynot.core.steps import Steps
from raynot.data.shared import Decoded, InMemory, Mapped, as_array
from raynot.errors import InputError

FEWEST_ROWS = 20
Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Split:
    """Validation rows choose the state to keep. Test rows are seen once, for the verdict."""

    stored: NDArray[Any] | Mapped  # scaled float32 rows, or uint8 images
    validation: NDArray[np.float32]
    test: NDArray[np.float32]
    chosen: Numbers | None = None  # which of the stored rows are for training, if not all

    @property
    def train(self) -> NDArray[Any]:
        return as_array(self.stored)

    def __len__(self) -> int:
        return len(self.train if self.chosen is None else self.chosen)

    def pool(self, device: torch.device) -> Pool:
        chosen = None if self.chosen is None else tensor(self.chosen)
        return Pool(tensor(self.train), chosen).on(device)


@dataclass(frozen=True)
class Dataset:
    """NumPy arrays, not tensors, so that Ray's workers share one copy on each node."""

    source: Split
    target: Split
    scaling: Scaling
    fit: GaussianFit | None = None  # for tables
    steps: Steps = field(default_factory=Steps)
    columns: list[str] | None = None
    notes: tuple[str, ...] = ()  # what the user should know of how the data was read

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.test.shape[1:]

    @property
    def dim(self) -> int:
        return math.prod(self.shape)

    @property
    def is_images(self) -> bool:
        return len(self.shape) == 3

    @property
    def rows(self) -> int:
        """Training rows on the smaller side."""
        return min(len(self.source), len(self.target))

    @property
    def paths(self) -> dict[str, str]:
        """The files that each node opens for itself, by setting."""
        sides = {"data.source": self.source.stored, "data.target": self.target.stored}
        sources = {key: side.source for key, side in sides.items() if isinstance(side, Decoded)}
        return {key: source for key, source in sources.items() if "://" not in source}

    def for_other_machines(self) -> "Dataset":
        source, target = (
            replace(side, stored=side.train) if isinstance(side.stored, InMemory) else side
            for side in (self.source, self.target)
        )
        return replace(self, source=source, target=target)

    def without_test_rows(self) -> "Dataset":
        """For a search, which is scored on the validation rows and so leaves the rest unseen."""
        source, target = (
            replace(side, test=side.validation) for side in (self.source, self.target)
        )
        return replace(self, source=source, target=target)

    def fingerprint(self) -> str:
        """Tells this data from any other, wherever its files are."""
        scaling = self.scaling
        checksum = zlib.crc32(repr((self.columns, f"{scaling.scale:.9g}")).encode())
        arrays = [scaling.source_mean.float().numpy(), scaling.target_mean.float().numpy()]
        arrays += [a for s in (self.source, self.target) for a in (s.train, s.validation, s.test)]
        for array in arrays:
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return f"{checksum:08x}"


def tensor(rows: NDArray[Any]) -> Tensor:
    """A view for reading. torch warns of read-only arrays, as mapped files and Ray's are."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(np.ascontiguousarray(rows))


def split_rows(
    origin: str, rows: int, held_out: float, most: tuple[int, int], generator: np.random.Generator
) -> list[Numbers]:
    """Row numbers for training, validation and test. `most` bounds the last two."""
    if rows < FEWEST_ROWS:
        raise InputError(f"{origin} has {rows} rows, and training needs at least {FEWEST_ROWS}.")
    validation, test = (min(max(4, round(rows * held_out)), bound) for bound in most)
    return np.split(generator.permutation(rows), [rows - validation - test, rows - test])
