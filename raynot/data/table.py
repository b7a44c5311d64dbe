"""Tables, a piece at a time, so that one of any length can be read. Numbers are checked here."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raynot.errors import InputError

Rows = NDArray[np.floating[Any]]

CELLS_PER_PIECE = 2**21
WIDEST_FILE = 65_536
LARGEST_VALUE = 1e100
# Row numbers as pandas and R save them, and columns named as identifiers.
IDENTIFIER = re.compile(r"|Unnamed: \d+|__index_level_\d+__|(?i:index|(.*[_. ])?id)")
NO_CELLS = pa.table({})


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of a table. `origin` and `first_row` go in messages.

    Its numbers are the `block` [n, D] if it has one, and `cells` then only describes the rows.
    Otherwise they are the numeric columns of `cells`.
    """

    origin: str
    first_row: int = 0
    cells: pa.Table = field(default_factory=lambda: NO_CELLS)
    block: NDArray[Any] | None = None
    block_names: list[str] | None = None
    typed: pa.Table | None = None  # a text file's cells as they were typed
    faults: dict[str, str] = field(default_factory=dict)  # why a column cannot be a feature

    def __len__(self) -> int:
        return len(self.cells if self.block is None else self.block)

    def slice(self, start: int, stop: int) -> "Piece":
        block = None if self.block is None else self.block[start:stop]
        typed = None if self.typed is None else self.typed[start:stop]
        cells, first_row = self.cells[start:stop], self.first_row + start
        return replace(self, first_row=first_row, cells=cells, block=block, typed=typed)

    @cached_property
    def numbers(self) -> dict[str, tuple[str, pa.ChunkedArray, int | None]]:
        """For each name: the column that holds it, its values, and its place in an embedding."""
        found: dict[str, tuple[str, pa.ChunkedArray, int | None]] = {}
        for name, column in zip(self.cells.column_names, self.cells.columns, strict=True):
            if is_numeric(column.type):
                found[name] = (name, column, None)
            for place in range(embedding_size(column)):
                found[f"{name}[{place}]"] = (name, column, place)
        return found

    @property
    def features(self) -> list[str] | None:
        """The named columns that hold numbers and are no identifiers."""
        if self.block is not None:
            return self.block_names
        index = index_columns(self.cells)
        return [n for n in self.numbers if not IDENTIFIER.fullmatch(n) and n not in index]

    def expanded(self, names: Sequence[str]) -> list[str]:
        """An embedding's name stands for all of its places."""
        places: dict[str, list[str]] = {}
        for name, (column, _, _) in self.numbers.items() if self.block is None else ():
            places.setdefault(column, []).append(name)
        return [place for name in names for place in places.get(name, [name])]

    def rows(self, columns: Sequence[str] | None = None, gaps: bool = False) -> Rows:
        """Numbers [n, D]: `columns` by name if there are names, else by position.

        They are finite, unless `gaps` lets missing values through as NaN.
        """
        names = list(columns or self.features or []) if self.features is not None else None
        values = self.gather(names) if names is not None else self.block
        assert values is not None
        if values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float32 if values.itemsize <= 2 else np.float64)
        if (
            values.size
            and not -LARGEST_VALUE < float(values.min()) <= float(values.max()) < LARGEST_VALUE
        ):
            unusable = ~(np.abs(values, dtype=np.float64) < LARGEST_VALUE)
            for row, column in np.argwhere(unusable & ~np.isnan(values) if gaps else unusable)[:1]:
                value, name = values[row, column], names[column] if names else column + 1
                what = "a missing value (NaN)" if np.isnan(value) else f"the unusable value {value}"
                where = f"row {self.first_row + row + 1}, column {name}"
                raise InputError(f"{self.origin} has {what} in {where}.")
        return values

    def gather(self, names: list[str]) -> NDArray[Any]:
        present = Counter(self.cells.column_names if self.block is None else self.block_names)
        known = self.numbers if self.block is None else present
        if not names:
            kinds = [f"{column.name} ({column.type})" for column in self.cells.schema]
            raise InputError(
                f"{self.origin} has no columns of numbers, or of lists of equally many numbers: "
                f"only {listing(kinds)}."
            )
        if missing := [name for name in names if name not in known and name not in present]:
            raise InputError(f"{self.origin} lacks the columns {listing(missing)}.")
        if repeated := sorted({name for name in names if present[name] > 1}):
            raise InputError(f"{self.origin} has more than one column named {listing(repeated)}.")
        if text := [name for name in names if name not in known]:
            raise InputError(f"{self.origin} has no numbers in the columns {listing(text)}.")
        if faults := [self.faults[name] for name in names if name in self.faults]:
            raise InputError(faults[0])
        if self.block is not None:
            return self.block if names == self.block_names else self.block[:, self.places(names)]
        chosen = [self.numbers[name] for name in names]
        arrays = {name: as_floats(column) for name, column in {c[0]: c[1] for c in chosen}.items()}
        columns = [arrays[name] if at is None else arrays[name][:, at] for name, _, at in chosen]
        return np.stack(columns).T

    def places(self, names: list[str]) -> list[int]:
        place = {name: index for index, name in enumerate(self.block_names or [])}
        return [place[name] for name in names]

    def labels(self, name: str) -> pa.ChunkedArray:
        """A column that describes the rows, as it was typed."""
        if self.cells.column_names.count(name) != 1:
            raise InputError(
                f"{self.origin} needs one column named {name!r}, and has "
                f"{listing(self.cells.column_names) or 'none'}."
            )
        return (self.cells if self.typed is None else self.typed)[name]


@dataclass(frozen=True)
class Table:
    """`read` gives the pieces afresh at each call."""

    origin: str
    read: Callable[[], Iterator[Piece]]
    variables: Any = None  # AnnData's `var`
    slot: str = "X"  # and which of its matrices this is

    def __iter__(self) -> Iterator[Piece]:
        return self.read()

    @cached_property
    def head(self) -> Piece:
        piece = next((piece for piece in self if len(piece)), None)
        if piece is None:
            raise InputError(f"{self.origin} has no rows.")
        return piece

    def rows(self, columns: Sequence[str] | None = None) -> Rows:
        columns = columns or self.head.features
        return np.concatenate([piece.rows(columns) for piece in self])


def spans(origin: str, length: int, width: int) -> Iterator[tuple[int, int]]:
    """The first and one past the last row of each piece."""
    if not 0 < width <= WIDEST_FILE:
        raise InputError(f"{origin} has {width:,} columns; it may have 1 to {WIDEST_FILE:,}.")
    step = max(1, CELLS_PER_PIECE // width)
    return ((start, min(start + step, length)) for start in range(0, length, step))


def index_columns(cells: pa.Table) -> list[str]:
    """Those that were a pandas frame's index."""
    described = (cells.schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in described if isinstance(name, str)]


def is_numeric(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    )


def embedding_size(column: pa.ChunkedArray) -> int:
    """The length of the lists of numbers in a column, if they all have one length, or else 0."""
    kind = column.type
    if pa.types.is_dictionary(kind) or not is_numeric(getattr(kind, "value_type", pa.null())):
        return 0
    with suppress(pa.ArrowException):
        lengths = pc.unique(pc.list_value_length(column).drop_null())
        return int(lengths[0].as_py()) if len(lengths) == 1 else getattr(kind, "list_size", 0)
    return 0


def as_floats(column: pa.ChunkedArray) -> Rows:
    """[n], or [n, size] for an embedding. What is missing becomes NaN."""
    if size := embedding_size(column):
        present = as_floats(pc.list_flatten(column)).reshape(-1, size)
        values = np.full((len(column), size), np.nan, present.dtype)
        values[column.is_valid().to_numpy()] = present
        return values
    single = column.type in (pa.float16(), pa.float32())
    return np.asarray(column.cast(pa.float32() if single else pa.float64(), safe=False))


def listing(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(name) for name in names[:most]) + more
