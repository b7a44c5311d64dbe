"""Images from folders, idx files and arrays, read as uint8 [n, C, H, W] of any wanted shape."""

import gzip
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from raynot import storage
from raynot.errors import InputError
from raynot.storage import Place

Pixels = NDArray[np.uint8]
Shape = tuple[int, int, int]  # channels, height, width

PUBLISHED = {"mnist": "MNIST", "kmnist": "KMNIST", "fashion_mnist": "FashionMNIST"}
SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif")
OTHER_PICTURES = tuple(
    f".{suffix}"
    for suffix in [
        "avif",
        "bmp",
        "dcm",
        "gif",
        "heic",
        "heif",
        "jp2",
        "jxl",
        "pbm",
        "pgm",
        "pnm",
        "ppm",
        "psd",
        "tga",
        "tif",
        "tiff",
        "webp",
    ]
)
IDX_MAGIC = b"\0\0\x08\x03"
RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0), (0.0, 65535.0))
PIXELS_PER_PIECE = 2**21


@dataclass(frozen=True)
class Images:
    origin: str
    count: int
    read: Callable[[int, int, Shape], Pixels]
    shapes: Callable[[], Counter[Shape]]  # how many there are of each
    names: list[str] | None = None  # of the files in a folder
    # From [..., C, H, W] in [−1, 1] to the layout and the range that these images came in.
    restore: Callable[[NDArray[Any]], NDArray[Any]] = lambda values: (values + 1) * 127.5
    place: Place | None = None
    array: NDArray[Any] | None = None
    signed: bool = False  # whether they came in [−1, 1]

    def pieces(self, shape: Shape, copies: int = 1) -> Iterator[tuple[int, Pixels]]:
        step = max(1, PIXELS_PER_PIECE // (copies * int(np.prod(shape))))
        for start in range(0, self.count, step):
            yield start, self.read(start, min(start + step, self.count), shape)


def published(name: object) -> Path | None:
    """The training images of a data set that torchvision knows, downloaded once."""
    if not isinstance(name, str) or name not in PUBLISHED:
        return None
    from torchvision import datasets

    try:
        with storage.cache_lock(name):
            dataset = getattr(datasets, PUBLISHED[name])(storage.cache(), download=True)
    except (RuntimeError, OSError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"Cannot download {name}: {cause} Give its idx file instead.") from error
    return Path(dataset.raw_folder, "train-images-idx3-ubyte")


def is_idx(name: str) -> bool:
    return re.search(r"(?i)(idx\d?[-.]ubyte|\.idx\d?)(\.gz)?$", name) is not None


def in_idx(place: Place) -> Images:
    content = place.read_bytes()
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    if not content.startswith(IDX_MAGIC):
        raise InputError(f"{place} is not an idx file of images. Is it the file of labels?")
    shape = np.frombuffer(content, ">u4", count=3, offset=4).tolist()
    return in_array(np.frombuffer(content, np.uint8, offset=16).reshape(shape), str(place))


def in_array(array: NDArray[Any], origin: str, signed: bool = False) -> Images:
    """[n, H, W], [n, C, H, W] or [n, H, W, C], with 1, 3 or (with alpha) 4 channels.

    With `signed`, values that would fit in [0, 1] too are taken to be in [−1, 1].
    """
    last = array.ndim == 4 and array.shape[1] not in (1, 3, 4)
    planes = array[:, None] if array.ndim == 3 else np.moveaxis(array, 3, 1) if last else array
    channels, height, width = planes.shape[1:]
    if channels not in (1, 3, 4) or min(height, width) < 5 or len(array) == 0:
        raise InputError(
            f"{origin} has shape {array.shape}. A table is [rows, columns]; images are [n, H, W], "
            "[n, C, H, W] or [n, H, W, C], with 1, 3 or 4 channels."
        )
    low, high = value_range(array, origin)
    low = -1.0 if signed and high == 1 else low

    def read(start: int, stop: int, shape: Shape) -> Pixels:
        values = planes[start:stop]
        if values.dtype != np.uint8:
            values = np.rint(((values - np.float32(low)) / (high - low)).clip(0, 1) * 255)
        pixels = values.astype(np.uint8)
        if pixels.shape[1:] == shape:
            return pixels
        pictures = (Image.fromarray(np.moveaxis(one, 0, 2).squeeze()) for one in pixels)
        return np.stack([conformed(picture, shape) for picture in pictures])

    def restore(values: NDArray[Any]) -> NDArray[Any]:
        values = low + (values + 1) * ((high - low) / 2)
        if array.ndim == 3 and values.shape[-3] == 1:
            return values.squeeze(-3)
        return np.moveaxis(values, -3, -1) if last or array.ndim == 3 else values

    shapes = Counter({(min(channels, 3), height, width): len(array)})
    return Images(
        origin, len(array), read, lambda: shapes, restore=restore, array=array, signed=low < 0
    )


def value_range(array: NDArray[Any], origin: str) -> tuple[float, float]:
    """Black and white: those of the type, or else the first usual pair that holds the values."""
    if array.dtype in (np.uint8, np.uint16):
        return 0.0, float(np.iinfo(array.dtype).max)
    lowest, highest = float(array.min()), float(array.max())
    for low, high in RANGES:
        if (
            low - 0.01 <= lowest
            and highest <= high + 0.01
            and (high < 255 or highest > 16 or array.dtype.kind != "f")
        ):
            return low, high
    raise InputError(
        f"{origin} has values from {lowest:g} to {highest:g}, so it is not clear what is black and "
        "what is white. Scale them to [0, 1], [−1, 1] or [0, 255]."
    )


def in_folder(folder: Place, files: list[storage.Entry]) -> Images:
    names = [file.name for file in files if file.name.lower().endswith(SUFFIXES)]
    if others := [file.name for file in files if file.name.lower().endswith(OTHER_PICTURES)]:
        raise InputError(f"Cannot read {folder / others[0]}: images must be PNG or JPEG.")
    if not names:
        raise InputError(f"{folder} holds no PNG or JPEG images, and no Parquet files.")

    def decoded(name: str, shape: Shape) -> Pixels:
        with opened(folder / name) as picture:
            picture.draft(None, (2 * max(shape[1:]),) * 2)  # A JPEG decodes faster when smaller.
            return conformed(ImageOps.exif_transpose(picture), shape)

    def shape_of(name: str) -> Shape:
        with opened(folder / name) as picture:
            # The base class's: a PNG's own method decodes the whole image to look further.
            turned = Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1) > 4
            width, height = picture.size[::-1] if turned else picture.size
            grey = picture.mode != "P" and Image.getmodebase(picture.mode) == "L"
            return 1 if grey else 3, height, width

    def each(function: Callable[[str], Any], chosen: list[str]) -> list[Any]:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(function, chosen))

    def read(start: int, stop: int, shape: Shape) -> Pixels:
        return np.stack(each(lambda name: decoded(name, shape), names[start:stop]))

    def shapes() -> Counter[Shape]:
        return Counter(each(shape_of, names))

    return Images(str(folder), len(names), read, shapes, names, place=folder)


@contextmanager
def opened(file: Place) -> Iterator[Image.Image]:
    try:
        content = file if isinstance(file, Path) else io.BytesIO(file.read_bytes())
        with Image.open(content, formats=("PNG", "JPEG")) as picture:
            yield picture
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {file}: {error}") from error


def conformed(picture: Image.Image, shape: Shape) -> Pixels:
    """Laid on white, cut at its centre to the proportions of `shape`, and resized to it."""
    channels, height, width = shape
    if picture.mode.startswith("I"):  # 16 bits, which Pillow's own conversion would clip.
        picture = Image.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    picture = ImageOps.fit(picture.convert("L" if channels == 1 else "RGB"), (width, height))
    return np.moveaxis(np.atleast_3d(np.asarray(picture)), 2, 0)


def write_image(path: Path, values: NDArray[Any]) -> None:
    """One image [C, H, W] in [−1, 1]."""
    pixels = np.rint((np.moveaxis(values, 0, 2).clip(-1, 1) + 1) * 127.5).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.squeeze()).save(path, quality=95)
