"""Reading and writing tables, in the format that a file's name gives."""

import os
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import torch

from raynot import storage
from raynot.data.delimited import read_delimited
from raynot.data.table import Rows, Table
from raynot.errors import InputError


def read_npy(path: Path) -> Table:
    return Table.of_array(str(path), np.lib.format.open_memmap(path, mode="r"))


def read_parquet(path: Path) -> Table:
    return Table(str(path), pyarrow.parquet.read_table(path))


READERS = {
    ".npy": read_npy,
    ".parquet": read_parquet,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
}
WRITTEN = (".npy", ".csv", ".tsv", ".parquet")


def as_table(data: Any, role: str) -> Table:
    """A path, an array, a tensor, a data frame or an Arrow table."""
    if isinstance(data, str | os.PathLike | storage.Remote):
        with storage.fetched(storage.locate(data)) as path:
            return read_table(path)
    if isinstance(data, torch.Tensor):
        data = data.detach().cpu()
        data = data.float() if data.dtype == torch.bfloat16 else data
    try:
        if hasattr(data, "columns") and not all(isinstance(name, int) for name in data.columns):
            return Table(role, pa.table(data))
        array = np.asarray(data)
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read {role} as a table: {error}") from error
    return Table.of_array(role, array)


def read_table(path: Path) -> Table:
    if path.suffix.lower() not in READERS:
        raise InputError(f"Cannot read {path}: its name must end in {', '.join(READERS)}.")
    try:
        return READERS[path.suffix.lower()](path)
    except InputError:
        raise
    except (OSError, ValueError, pa.ArrowException, duckdb.Error) as error:
        cause = str(error).split("\nPossible")[0].split("\nThe search space")[0]
        raise InputError(f"Cannot read {path}: {' '.join(cause.split())[:400]}") from error


def check_output(path: Path) -> None:
    if path.suffix.lower() not in WRITTEN:
        raise InputError(f"Cannot write {path}: its name must end in {', '.join(WRITTEN)}.")
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")


def write_moved(path: Path, moved: Rows, original: Table, columns: list[str] | None) -> None:
    """Write `moved`, [n, D] or [n, K, D], in place of the features of `original`.

    The file appears whole or not at all.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    suffix = path.suffix.lower()
    try:
        with partial.open("wb") as file:
            if suffix == ".npy":
                np.save(file, moved)
            elif suffix == ".parquet":
                pyarrow.parquet.write_table(moved_table(moved, original, columns), file)
            else:
                options = pyarrow.csv.WriteOptions(
                    include_header=bool(columns or original.names or moved.ndim == 3),
                    delimiter="\t" if suffix == ".tsv" else ",",
                )
                pyarrow.csv.write_csv(moved_table(moved, original, columns), file, options)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def moved_table(moved: Rows, original: Table, columns: list[str] | None) -> pa.Table:
    """Other columns stay as they were. K draws take K rows, numbered in a column `draw`."""
    rows, dim = len(moved), moved.shape[-1]
    draws = moved.shape[1] if moved.ndim == 3 else 1
    names = columns or original.features or [f"x{number + 1}" for number in range(dim)]
    features = dict(zip(names, moved.reshape(-1, dim).T, strict=True))
    if isinstance(original.content, pa.Table):
        kept = (original.typed or original.content).take(np.arange(rows).repeat(draws))
        pairs = zip(original.names, kept.columns, strict=True)
        table = pa.table([features.get(name, old) for name, old in pairs], names=original.names)
    else:
        table = pa.table(features)
    if moved.ndim == 2:
        return table
    label = "draw"
    while label in table.column_names:
        label += "_"
    return table.append_column(label, pa.array(np.tile(np.arange(draws), rows)))
