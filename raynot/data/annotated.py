"""AnnData, in memory and in .h5ad files. anndata is an extra, imported only for a file."""

from collections.abc import Callable, Iterable, Iterator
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
    return of_matrix(origin, lambda: present[name], data.obs, data.var, name)


def read_h5ad(path: Path, origin: str, matrix: str | None) -> Table:
    io = library().io
    import h5py

    file = h5py.File(path, "r")  # It closes when the table is dropped.
    present = ["X"] * ("X" in file) + [f"{s}/{key}" for s in SECTIONS for key in file.get(s, ())]
    name = slot(origin, matrix, present)

    def values() -> Any:
        if file[name].attrs.get("encoding-type") == "csr_matrix":
            return io.sparse_dataset(file[name])
        return file[name] if isinstance(file[name], h5py.Dataset) else io.read_elem(file[name])

    return of_matrix(origin, values, io.read_elem(file["obs"]), io.read_elem(file["var"]), name)


def of_matrix(
    origin: str, load: Callable[[], Any], obs: Any = None, var: Any = None, name: str = "X"
) -> Table:
    """A dense or sparse matrix, made dense a piece at a time."""
    values = load()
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

    return Table(origin, pieces, values.shape[0], var, name)


def write_h5ad(path: Path, pieces: Iterable[Piece], like: Table) -> None:
    """The pieces' blocks go where `like` had its matrix, and their cells become `obs`.

    Other matrices are left out: they describe the cells as they were before they moved.
    """
    anndata = library()
    import h5py
    import pandas as pd

    described, names = [], None
    with h5py.File(path, "w") as file:
        for piece in pieces:
            assert piece.block is not None
            width, names = piece.block.shape[1], piece.block_names
            if like.slot not in file:
                chunks = (max(1, 2**17 // width), width)
                file.create_dataset(
                    like.slot, (0, width), piece.block.dtype, chunks=chunks, maxshape=(None, width)
                )
            matrix = file[like.slot]
            matrix.resize(len(matrix) + len(piece), axis=0)
            matrix[-len(piece) :] = piece.block
            described.append(piece.cells)
        obs = (
            pa.concat_tables(described).to_pandas().reset_index(drop=True)
            if like.variables is None
            else pa.concat_tables(described).to_pandas()
        )
        obs = obs.reindex(range(len(matrix))) if len(obs) == 0 else obs
        obs.index = anndata.utils.make_index_unique(obs.index.astype(str))
        var = like.variables
        if var is None:
            var = pd.DataFrame(index=names or [str(number) for number in range(width)])
        for frame in (obs, var):
            for column in frame.select_dtypes(["object", "string"]):
                frame[column] = frame[column].astype(object).astype("category")
        with anndata.settings.override(allow_write_nullable_strings=True):
            anndata.io.write_elem(file, "obs", obs)
            anndata.io.write_elem(file, "var", var)
        kinds = [(file, "anndata", "0.1.0"), (matrix, "array", "0.2.0")]
        for element, kind, version in kinds + [
            (file.require_group(s), "dict", "0.1.0") for s in SECTIONS
        ]:
            element.attrs.update({"encoding-type": kind, "encoding-version": version})
