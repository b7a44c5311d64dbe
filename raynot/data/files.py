"""Opens what users pass as data: a file in the format that its name gives, or a thing in memory."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import torch
from numpy.typing import NDArray

from raynot import storage
from raynot.data import annotated, images
from raynot.data.delimited import read_delimited
from raynot.data.images import Images
from raynot.data.table import Piece, Table, embedding_size, listing, spans
from raynot.errors import InputError

TEXT = (".csv", ".tsv", ".txt")
FORMATS = (*TEXT, ".parquet", ".npy", ".npz", ".h5ad")
UNREADABLE = (OSError, ValueError, EOFError, BadZipFile, pa.ArrowException, duckdb.Error)


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike | storage.Remote)


def open_data(stack: ExitStack, data: Any, role: str, matrix: str | None = None) -> Table | Images:
    """`matrix` chooses among those of an AnnData or an .npz. `stack` holds any download."""
    if not is_path(data):
        return in_memory(data, role, matrix)
    place = images.published(data) or storage.locate(data)
    with reading(str(place)):
        files = storage.walk(place) if place.is_dir() else []
        if files and not any(file.name.lower().endswith(".parquet") for file in files):
            return images.in_folder(place, files)
        if images.is_idx(place.name) and place.exists():
            return replace(images.in_idx(place), place=place)
        opened = read_file(stack.enter_context(storage.fetched(place)), str(place), matrix)
    if isinstance(opened, Images):
        return replace(opened, place=place)

    def pieces() -> Iterator[Piece]:
        with reading(opened.origin):
            yield from opened

    return replace(opened, read=pieces)


@contextmanager
def reading(origin: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UNREADABLE as error:
        cause = str(error).split("\nPossible")[0].split("\nThe search space")[0]
        raise InputError(f"Cannot read {origin}: {' '.join(cause.split())[:400]}") from error


def read_file(path: Path, origin: str, matrix: str | None) -> Table | Images:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir() or suffix == ".parquet":
        return read_parquet(path, origin)
    if suffix in TEXT:
        return Table(origin, lambda: read_delimited(path, origin))
    if suffix == ".npy":
        return read_npy(path, origin)
    if suffix == ".npz":
        return read_npz(path, origin, matrix)
    if suffix == ".h5ad":
        return annotated.read_h5ad(path, origin, matrix)
    raise InputError(
        f"Cannot read {origin}: give a file whose name ends in {', '.join(FORMATS)}, an idx file, "
        "or a folder of images or of Parquet files."
    )


def read_npy(path: Path, origin: str) -> Table | Images:
    def mapped() -> NDArray[Any]:
        return np.lib.format.open_memmap(path, mode="r")

    if isinstance(opened := of_array(mapped(), origin), Images):
        return opened

    def pieces() -> Iterator[Piece]:
        # A mapping for each piece, since pages count as our memory for as long as one lasts.
        for start, stop in spans(origin, len(mapped()), mapped()[:1].size or 1):
            yield Piece(origin, start, block=np.array(as_columns(mapped())[start:stop]))

    return Table(origin, pieces)


def read_npz(path: Path, origin: str, matrix: str | None) -> Table | Images:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        names = arrays.files
        if {"indptr", "indices", "format"} <= set(names):
            from scipy.sparse import load_npz

            return annotated.of_matrix(origin, load_npz(path))
        if len(names) != 1 and matrix not in names:
            raise InputError(f"{origin} holds {listing(names)}. Choose one with data.matrix.")
        return of_array(arrays[matrix if matrix in names else names[0]], origin)


def read_parquet(path: Path, origin: str) -> Table:
    """A folder's files follow each other in the order of their names."""
    names = [file.name for file in storage.walk(path)] if path.is_dir() else []
    files = [str(path / name) for name in names if name.lower().endswith(".parquet")]
    if path.is_dir() and not files:
        raise InputError(f"{origin} holds no images and no Parquet files.")
    dataset = pyarrow.dataset.dataset(
        files or str(path), partitioning="hive" if files else None, partition_base_dir=str(path)
    )

    def pieces() -> Iterator[Piece]:
        row = 0
        for fragment in dataset.get_fragments():
            # Hive's folder names, such as day=2, describe the rows. They are never features.
            keys = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
            file = pyarrow.parquet.ParquetFile(fragment.path, pre_buffer=False, buffer_size=2**16)
            for first in file.iter_batches(1):
                _, size = next(spans(origin, 2**16, width(pa.table(first))))
                for batch in file.iter_batches(size):
                    cells = pa.table(batch)
                    for key in sorted(keys.keys() - cells.column_names):
                        cells = cells.append_column(key, pa.repeat(str(keys[key]), len(cells)))
                    yield Piece(origin, row, cells)
                    row += len(cells)
                break

    return Table(origin, pieces)


def width(cells: pa.Table) -> int:
    return sum(embedding_size(column) or 1 for column in cells.columns)


def in_memory(data: Any, origin: str, matrix: str | None) -> Table | Images:
    if hasattr(data, "var_names"):
        return annotated.of_anndata(data, origin, matrix)
    if hasattr(data, "tocsr"):
        return annotated.of_matrix(origin, data)
    if isinstance(data, torch.Tensor):
        data = data.detach().cpu()
        data = data.float() if data.dtype == torch.bfloat16 else data
    try:
        if not hasattr(data, "columns") or all(isinstance(name, int) for name in data.columns):
            return of_array(np.asarray(data), origin)
        cells = (
            pa.Table.from_pandas(data, preserve_index=False)
            if hasattr(data, "iloc")
            else pa.table(data)
        )
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read {origin} as a table: {error}") from error
    return in_pieces(Piece(origin, cells=cells), width(cells[:1]))


def of_array(array: NDArray[Any], origin: str) -> Table | Images:
    if array.dtype.kind not in "fiub":
        raise InputError(f"{origin} holds {array.dtype} values, not real numbers.")
    if array.ndim in (3, 4):
        return images.in_array(array, origin)
    if array.ndim not in (1, 2):
        raise InputError(f"{origin} has shape {array.shape}; it must be [rows, columns].")
    return in_pieces(Piece(origin, block=as_columns(array)), as_columns(array).shape[1])


def as_columns(array: NDArray[Any]) -> NDArray[Any]:
    return array[:, None] if array.ndim == 1 else array


def in_pieces(whole: Piece, columns: int) -> Table:
    bounds = list(spans(whole.origin, len(whole), columns))
    return Table(whole.origin, lambda: (whole.slice(*span) for span in bounds))
