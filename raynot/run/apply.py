"""Streams a file or a folder through a model. The output appears whole or not at all."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import Any

from numpy.typing import NDArray

from raynot import storage
from raynot.data.images import SUFFIXES, Images, write_image
from raynot.data.output import WRITTEN, write_npy, write_table
from raynot.data.table import Table
from raynot.errors import InputError
from raynot.run.model import Model, Parcel, Request
from raynot.storage import Place

Moved = Iterator[tuple[Parcel, NDArray[Any]]]
Mover = Callable[[Model, Iterable[Parcel], Request], Moved]


def move_here(model: Model, parcels: Iterable[Parcel], request: Request) -> Moved:
    return ((parcel, model.move(parcel.first_row, parcel.values, request)) for parcel in parcels)


def apply(
    model: Model, source: Any, out: Place, request: Request, mover: Mover = move_here
) -> None:
    with ExitStack() as stack:
        check_output(model, storage.locate(source), out)
        data = model.open(stack, source, "the input")
        moved = mover(model, model.parcels(data, request), request)
        path = stack.enter_context(storage.replacing(out))
        if isinstance(data, Table):
            pieces = ((parcel.piece, rows) for parcel, rows in moved if parcel.piece is not None)
            write_table(path, pieces, data, model.columns)
        elif out.suffix.lower() == ".npy":
            write_npy(path, (data.restore(images) for _, images in moved))
        else:
            write_folder(path, moved, data)


def check_output(model: Model, source: Place, out: Place) -> None:
    suffix = out.suffix.lower()
    if is_within(out, source):
        raise InputError(f"{out} is the input or lies inside it, and would be overwritten.")
    if model.is_images and suffix != ".npy":
        if suffix in WRITTEN + SUFFIXES or out.is_file() or storage.children(out):
            raise InputError(f"Cannot write {out}: images go to a new or empty folder, or to .npy.")
    elif suffix not in WRITTEN:
        raise InputError(f"Cannot write {out}: its name must end in {', '.join(WRITTEN)}.")
    elif out.is_dir():
        raise InputError(f"Cannot write {out}: it is a folder.")


def is_within(inner: Place, outer: Place) -> bool:
    if isinstance(inner, Path) and isinstance(outer, Path):
        around = (place for place in (inner, *inner.resolve().parents) if place.exists())
        return outer.exists() and any(map(outer.samefile, around))
    if isinstance(inner, Path) or isinstance(outer, Path):
        return False
    return PurePath(inner.key).is_relative_to(outer.key)


def write_folder(folder: Path, moved: Moved, original: Images) -> None:
    """Each image keeps its name. Its draws are NAME-0, NAME-1, and so on."""
    for parcel, images in moved:
        for number, image in enumerate(images, parcel.first_row):
            path = folder / (original.names[number] if original.names else f"{number:06}.png")
            if image.ndim == 3:
                write_image(path, image)
            for draw, one in enumerate(image if image.ndim == 4 else ()):
                write_image(path.with_stem(f"{path.stem}-{draw}"), one)
