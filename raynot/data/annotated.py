"""AnnData, in memory and in .h5ad files. anndata is an extra, imported only for a file."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raynot.data.table import NO_CELLS, Piece, Table, listing, spans
from raynot.errors import InputError

SECTIONS = ("layers", "obsm")


def library() -> Any:
    try:
        import anndata
    except ImportError:
        raise InputError(".h5ad files need anndata: install raynot's `anndata` extra.") from None
    return anndata


def slot(origin: str, matrix: str | None, present: list[str]) -> str:
    """`matrix` is X, layers/NAME, obsm/NAME, or a NAME that is in only one of the two."""
    wanted = matrix or "X"
    found = [name for name in present if wanted in (name, name.partition("/")[2])]
    if len(found) != 1:
        raise InputError(
            f"{origin} needs one matrix {wanted!r} (data.matrix), and has {listing(present)}."
        )
    return found[0]


def of_anndata(data: Any, origin: str, matrix: str | None) -> Table:
    named = {
        f"{s}/{key}": value for s in SECTIONS for key, value in getattr(data, s).items() if key
    }
    present = named | ({} if data.X is None else {"X": data.X})
    name = slot(origin, matrix, list(present))
    return of_matrix(origin, present[name], data.obs, data.var, name)


def read_h5ad(path: Path, origin: str, matrix: str | None) -> Table:
    io = library().io
    import h5py

    file = h5py.File(path, "r")  # It closes when the table is dropped.
    present = ["X"] * ("X" in file) + [f"{s}/{key}" for s in SECTIONS for key in file.get(s, ())]
    name = slot(origin, matrix, present)

    values = file[name]
    if values.attrs.get("encoding-type") == "csr_matrix":
        values = io.sparse_dataset(values)
    elif not isinstance(values, h5py.Dataset):  # Stored by column, so read whole.
        values = io.read_elem(values)
    return of_matrix(origin, values, io.read_elem(file["obs"]), io.read_elem(file["var"]), name)


def of_matrix(origin: str, values: Any, obs: Any = None, var: Any = None, name: str = "X") -> Table:
    """A dense or sparse matrix, made dense a piece at a time."""
    values = values.tocsr() if hasattr(values, "tocsr") else getattr(values, "values", values)
    cells = NO_CELLS if obs is None else pa.Table.from_pandas(obs, preserve_index=True)
    names = None if var is None or name.startswith("obsm/") else [str(n) for n in var.index]
    if len(values.shape) != 2:
        raise InputError(f"{origin} has shape {values.shape} in {name}; it must be a matrix.")

    def pieces() -> Iterator[Piece]:
        for start, stop in spans(origin, *values.shape):
            block = values[start:stop]
            block = block.toarray() if hasattr(block, "toarray") else np.asarray(block)
            yield Piece(origin, start, cells[start:stop], block, names)

    return Table(origin, pieces, var, name)


def write_h5ad(path: Path, pieces: Iterable[Piece], like: Table) -> None:
    """The pieces' blocks go where `like` had its matrix, and their cells become `obs`.

    Other matrices are left out: they describe the cells as they were before they moved.
    """
    anndata = library()
    import h5py
    import pandas as pd

    described = []
    with h5py.File(path, "w") as file:
        for piece in pieces:
            matrix = append(file, like.slot, piece.block)
            described.append(piece.cells)
        obs = pa.concat_tables(described).to_pandas()
        obs = obs if len(obs) else pd.DataFrame(index=range(len(matrix)))
        obs = obs.set_index("").rename_axis(None) if "" in obs else obs  # A saved row index.
        unheld = obs.select_dtypes(["datetime", "datetimetz", "timedelta", "object"]).columns
        obs[unheld] = obs[unheld].astype("string")  # The format has no times, and no lists.
        obs.index = anndata.utils.make_index_unique(obs.index.astype(str))
        var = like.variables
        if var is None:
            var = pd.DataFrame(index=piece.block_names or list(map(str, range(matrix.shape[1]))))
        whole = anndata.AnnData(obs=obs, var=var)
        whole.strings_to_categoricals()
        with anndata.settings.override(allow_write_nullable_strings=True):
            anndata.io.write_elem(file, "obs", whole.obs)
            anndata.io.write_elem(file, "var", whole.var)
        mark(file, "anndata", "0.1.0")
        mark(matrix, "array", "0.2.0")
        for section in SECTIONS:
            mark(file.require_group(section), "dict", "0.1.0")


def append(file: Any, name: str, block: Any) -> Any:
    width = block.shape[1]
    if name not in file:
        chunks = (max(1, 2**15 // width), width)
        file.create_dataset(name, (0, width), block.dtype, chunks=chunks, maxshape=(None, width))
    file[name].resize(len(file[name]) + len(block), axis=0)
    file[name][-len(block) :] = block
    return file[name]


def mark(element: Any, kind: str, version: str) -> None:
    element.attrs.update({"encoding-type": kind, "encoding-version": version})
