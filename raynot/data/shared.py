"""Large arrays that the workers of one node map, each for itself, so that there is one copy."""

import hashlib
import json
import math
import os
import weakref
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raynot import storage
from raynot.data.files import open_data
from raynot.data.images import Images, Pixels, Shape
from raynot.data.output import write_npy
from raynot.errors import InputError

SHARED_FROM_BYTES = 2**26


@dataclass(frozen=True)
class Mapped:
    """Is sent to a worker without its array."""

    @cached_property
    def array(self) -> NDArray[Any]:
        return self.open()

    def open(self) -> NDArray[Any]:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "array"}


@dataclass(frozen=True)
class InMemory(Mapped):
    """Float32 rows in a file that is only memory, and goes when its maker does."""

    path: str
    shape: tuple[int, ...]

    def open(self) -> NDArray[Any]:
        return np.asarray(np.memmap(self.path, np.float32, "r+", shape=self.shape))


def allocate(shape: tuple[int, ...]) -> NDArray[np.float32] | InMemory:
    if 4 * math.prod(shape) < SHARED_FROM_BYTES or not hasattr(os, "memfd_create"):
        return np.empty(shape, np.float32)
    descriptor = os.memfd_create("raynot")
    os.ftruncate(descriptor, 4 * math.prod(shape))
    rows = InMemory(f"/proc/{os.getpid()}/fd/{descriptor}", shape)
    weakref.finalize(rows, os.close, descriptor)
    return rows


@dataclass(frozen=True)
class Decoded(Mapped):
    """The images at `source`, in this node's cache. The first worker to need them decodes them."""

    source: str
    version: str
    shape: Shape

    def open(self) -> Pixels:
        name = f"{self.version}-{'x'.join(map(str, self.shape))}.npy"
        with storage.cache_lock(name), ExitStack() as stack:
            if not (storage.cache() / name).exists():
                images = open_data(stack, self.source, "the images")
                if not isinstance(images, Images) or version_of(images) != self.version:
                    raise InputError(f"{self.source} has changed since the run began.")
                with storage.replacing(storage.cache() / name) as partial:
                    write_npy(partial, (pixels for _, pixels in images.pieces(self.shape)))
        return np.asarray(np.load(storage.cache() / name, mmap_mode="r"))


def version_of(images: Images) -> str:
    """Changes when any file is added, removed or written to."""
    assert images.place is not None
    listed = repr((str(images.place), storage.walk(images.place)))
    return hashlib.sha256(listed.encode()).hexdigest()[:24]


def decoded(images: Images, shape: Shape) -> Pixels | Decoded:
    if images.place is None:
        return np.concatenate([pixels for _, pixels in images.pieces(shape)])
    return Decoded(str(images.place), version_of(images), shape)


def shapes_of(images: Images) -> Counter[Shape]:
    """A folder's are remembered, since finding them opens every file."""
    if images.names is None:
        return images.shapes()
    memo = storage.cache() / f"{version_of(images)}.json"
    if not memo.exists():
        storage.write(memo, json.dumps(list(images.shapes().items())).encode())
    return Counter({tuple(shape): count for shape, count in json.loads(memo.read_bytes())})


def as_array(rows: NDArray[Any] | Mapped) -> NDArray[Any]:
    return rows.array if isinstance(rows, Mapped) else rows
