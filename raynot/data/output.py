"""Writes moved rows, a piece at a time, in the format that a file's name gives."""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from raynot.data.annotated import write_h5ad
from raynot.data.table import (
    NO_CELLS,
    Piece,
    Rows,
    Table,
    as_floats,
    embedding_size,
    index_columns,
    listing,
)
from raynot.errors import InputError

WRITTEN = (".npy", ".csv", ".tsv", ".parquet", ".h5ad")
Moved = Iterable[tuple[Piece, Rows]]  # each piece, and its features moved: [n, D] or [n, K, D]


def write_npy(path: Path, arrays: Iterable[NDArray[Any]]) -> None:
    """NumPy leaves room in the header for the number of rows, which we know only at the end."""
    first = next(arrays := iter(arrays))
    header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(first[:0]))
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        rows = 0
        for array in itertools.chain([first], arrays):
            np.ascontiguousarray(array, first.dtype).tofile(file)
            rows += len(array)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, *first.shape[1:])})


def write_table(path: Path, moved: Moved, original: Table, columns: list[str] | None) -> None:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return write_npy(path, (rows for _, rows in moved))
    if suffix == ".h5ad":
        return write_h5ad(path, (as_block(*pair, columns) for pair in moved), original)
    tables: Iterator[pa.Table] = (as_cells(*pair, columns) for pair in moved)
    if suffix != ".parquet":
        tables = map(flat, tables)
    first = next(tables)
    if suffix == ".parquet":
        writer = pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=False)
    else:
        named = columns or original.head.features or original.head.cells.num_columns
        named = named or "draw" in first.column_names
        options = pyarrow.csv.WriteOptions(
            include_header=bool(named), delimiter="\t" if suffix == ".tsv" else ","
        )
        writer = pyarrow.csv.CSVWriter(path, first.schema, write_options=options)
    with writer:
        for table in itertools.chain([first], tables):
            writer.write_table(conformed(table, first.schema, original.origin))
    return None


def conformed(table: pa.Table, schema: pa.Schema, origin: str) -> pa.Table:
    """The files of a folder may order their columns differently, or type them so."""
    if table.schema == schema:
        return table
    with suppress(pa.ArrowException):
        if sorted(table.column_names) == sorted(schema.names):
            return table.select(schema.names).cast(schema)
    odd = [f"{c.name} ({c.type})" for c in set(table.schema).symmetric_difference(schema)]
    raise InputError(f"The files of {origin} differ in the columns {listing(sorted(odd))}.")


def repeated(piece: Piece, moved: Rows) -> pa.Table:
    """The piece's cells as they were. K draws take K rows, numbered in a column `draw`."""
    cells = piece.cells if piece.typed is None else piece.typed
    if moved.ndim == 2:
        return cells
    rows, draws = moved.shape[:2]
    label = next(
        n for n in ("draw" + "_" * i for i in itertools.count()) if n not in cells.column_names
    )
    numbers = pa.array(np.tile(np.arange(draws), rows))
    if cells.num_columns == 0:
        return pa.table({label: numbers})
    return cells.take(np.arange(rows).repeat(draws)).append_column(label, numbers)


def as_block(piece: Piece, moved: Rows, columns: list[str] | None) -> Piece:
    """The moved numbers as one matrix, beside the columns that describe its rows."""
    cells, block = repeated(piece, moved), moved.reshape(-1, moved.shape[-1])
    names = columns or piece.features
    if piece.block is None:
        holders = {piece.numbers[name][0] for name in names or ()}
        cells = cells.select([i for i, n in enumerate(cells.column_names) if n not in holders])
        cells = cells.replace_schema_metadata() if cells.num_columns else NO_CELLS
    elif names and piece.block_names and names != piece.block_names:
        whole = piece.block.astype(block.dtype).repeat(len(block) // len(piece), 0)
        whole[:, piece.places(names)] = block
        block, names = whole, piece.block_names
    return replace(piece, cells=cells, block=block, block_names=names, typed=None)


def as_cells(piece: Piece, moved: Rows, columns: list[str] | None) -> pa.Table:
    """The input's columns in their order, with the features moved."""
    if piece.block is not None:
        whole = as_block(piece, moved, columns)
        assert whole.block is not None
        names = whole.block_names or [f"x{n + 1}" for n in range(whole.block.shape[1])]
        features = list(np.ascontiguousarray(whole.block.T))
        return pa.table(features + whole.cells.columns, names=names + whole.cells.column_names)
    cells, values = repeated(piece, moved), moved.reshape(-1, moved.shape[-1])
    fresh: dict[str, Any] = {}
    for name, column in zip(
        columns or piece.features or [], np.ascontiguousarray(values.T), strict=True
    ):
        holder, old, place = piece.numbers[name]
        if place is None:
            fresh[holder] = column
            continue
        if holder not in fresh:
            fresh[holder] = as_floats(old).repeat(len(values) // len(piece), 0)
        fresh[holder][:, place] = column
    arrays = {
        name: new if new.ndim == 1 else pa.FixedSizeListArray.from_arrays(new.ravel(), new.shape[1])
        for name, new in fresh.items()
    }
    pairs = zip(cells.column_names, cells.columns, strict=True)
    table = pa.table([arrays.get(name, old) for name, old in pairs], names=cells.column_names)
    if not (index := index_columns(cells)):
        return table
    # pandas is told of its index again, but not of the old types of the features.
    about = cells.schema.pandas_metadata
    about |= {
        "index_columns": index,
        "columns": [c for c in about["columns"] if c["field_name"] not in arrays],
    }
    return table.replace_schema_metadata({"pandas": json.dumps(about)})


def flat(table: pa.Table) -> pa.Table:
    """For a text file, in which an embedding takes a column for each of its places."""
    columns: list[tuple[str, Any]] = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if embedding_size(column):
            columns += [(f"{name}[{i}]", part.copy()) for i, part in enumerate(as_floats(column).T)]
        elif pa.types.is_nested(column.type):
            raise InputError(f"A text file cannot hold the column {name!r}. Write to .parquet.")
        else:
            columns.append((name, column))
    return pa.table([column for _, column in columns], names=[name for name, _ in columns])
