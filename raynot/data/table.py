"""Rows of numbers, from a file or from memory, checked on the way in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raynot.errors import InputError

Rows = NDArray[np.floating[Any]]

MOST_COLUMNS = 4096
LARGEST_VALUE = 1e100
# Row numbers as pandas and R save them, and columns named as identifiers.
IDENTIFIER = re.compile(r"|Unnamed: \d+|__index_level_\d+__|(?i:index|(.*[_. ])?id)")


@dataclass(frozen=True)
class Table:
    """An array [n, D], or an Arrow table if the columns have names. `origin` goes in messages."""

    origin: str
    content: Rows | pa.Table
    typed: pa.Table | None = None  # a text file's cells as they were typed
    faults: dict[str, str] = field(default_factory=dict)  # why a column cannot be a feature

    @classmethod
    def of_array(cls, origin: str, array: NDArray[Any]) -> "Table":
        if array.dtype.kind not in "fiub":
            raise InputError(f"{origin} holds {array.dtype} values, not real numbers.")
        if array.ndim not in (1, 2):
            raise InputError(f"{origin} has shape {array.shape}; it must be [rows, columns].")
        rows = array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
        return cls(origin, rows[:, None] if rows.ndim == 1 else rows)

    @property
    def names(self) -> list[str]:
        return list(self.content.column_names) if isinstance(self.content, pa.Table) else []

    @property
    def features(self) -> list[str] | None:
        """The named columns that hold numbers and are no identifiers."""
        if not isinstance(self.content, pa.Table):
            return None
        numeric = [column.name for column in self.content.schema if is_numeric(column.type)]
        return [name for name in numeric if not IDENTIFIER.fullmatch(name)]

    def rows(self, columns: Sequence[str] | None = None) -> Rows:
        """Finite numbers [n, D]: `columns` by name if this table has names, else by position."""
        if isinstance(self.content, pa.Table):
            names = list(columns or self.features or [])
            values = self.gather(self.content, names)
        else:
            values = self.content
            names = [str(number + 1) for number in range(values.shape[1])]
        if values.size == 0:
            raise InputError(
                f"{self.origin} has no {'numeric columns' if len(values) else 'rows'}."
            )
        if len(names) > MOST_COLUMNS:
            raise InputError(
                f"{self.origin} has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}. "
                "Reduce them first, for example to principal components."
            )
        if not -LARGEST_VALUE < float(values.min()) <= float(values.max()) < LARGEST_VALUE:
            row, column = np.argwhere(~(np.abs(values, dtype=np.float64) < LARGEST_VALUE))[0]
            value = values[row, column]
            what = "a missing value (NaN)" if np.isnan(value) else f"the unusable value {value}"
            raise InputError(f"{self.origin} has {what} in row {row + 1}, column {names[column]}.")
        return values

    def gather(self, table: pa.Table, names: list[str]) -> Rows:
        present = self.names
        if missing := [name for name in names if name not in present]:
            raise InputError(f"{self.origin} lacks the columns {listing(missing)}.")
        if repeated := sorted({name for name in names if present.count(name) > 1}):
            raise InputError(f"{self.origin} has more than one column named {listing(repeated)}.")
        if text := [name for name in names if not is_numeric(table[name].type)]:
            raise InputError(f"{self.origin} has no numbers in the columns {listing(text)}.")
        if faults := [self.faults[name] for name in names if name in self.faults]:
            raise InputError(faults[0])
        single = all(table[name].type == pa.float32() for name in names)
        values = np.empty((len(table), len(names)), np.float32 if single else np.float64)
        for number, name in enumerate(names):
            values[:, number] = table[name].cast(pa.float64(), safe=False).to_numpy()
        return values


def is_numeric(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    )


def listing(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(name) for name in names[:most]) + more
