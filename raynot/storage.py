"""Files and folders, at a local path or at a URI that one of PyArrow's file systems opens."""

import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from filelock import FileLock
from platformdirs import user_cache_path
from pyarrow import ArrowException, fs

from raynot.errors import InputError

PARTIAL = ".partial-"
HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/|_temporary/)")
USER_INFO = re.compile(r"(?<=://)[^\s@'\"]*@")
SECRET_OPTION = re.compile(r"(?i)(?<=[?&])([\w-]*(?:key|token|secret|password|sig)\w*)=[^&\s]*")


def without_secrets(text: str) -> str:
    """`text` with the credentials of any URI in it blanked."""
    return SECRET_OPTION.sub(r"\1=***", USER_INFO.sub("***@", text))


@dataclass(frozen=True)
class Remote:
    """The part of `pathlib.Path` that raynot uses, for a URI."""

    uri: SplitResult

    def __str__(self) -> str:
        return self.uri.geturl()

    def __truediv__(self, name: str) -> "Remote":
        return self.at(self.pure / name)

    def at(self, path: PurePosixPath) -> "Remote":
        return Remote(self.uri._replace(path=quote(str(path))))

    @property
    def pure(self) -> PurePosixPath:
        return PurePosixPath("/", unquote(self.uri.path))

    @property
    def name(self) -> str:
        return self.pure.name

    @property
    def stem(self) -> str:
        return self.pure.stem

    @property
    def suffix(self) -> str:
        return self.pure.suffix

    @property
    def parent(self) -> "Remote":
        return self.at(self.pure.parent)

    @property
    def system(self) -> fs.FileSystem:
        return file_system(str(self.at(PurePosixPath("/"))))[0]

    @property
    def key(self) -> str:
        """The path inside `system`."""
        return file_system(str(self.at(PurePosixPath("/"))))[1].rstrip("/") + str(self.pure)

    def exists(self) -> bool:
        return bool(self.system.get_file_info(self.key).type != fs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self.system.get_file_info(self.key).is_file)

    def is_dir(self) -> bool:
        return bool(self.system.get_file_info(self.key).type == fs.FileType.Directory)

    def iterdir(self) -> Iterator["Remote"]:
        entries = self.system.get_file_info(fs.FileSelector(self.key))
        return (self / entry.base_name for entry in entries)

    def read_bytes(self) -> bytes:
        with self.system.open_input_file(self.key) as file:
            return bytes(file.read())


Place = Path | Remote


@functools.cache
def file_system(root: str) -> tuple[fs.FileSystem, str]:
    try:
        return tuple(fs.FileSystem.from_uri(root))
    except (ArrowException, OSError) as error:
        raise InputError(f"Cannot open {root}: {error}") from error


def locate(given: "str | os.PathLike[str] | Remote") -> Place:
    """A URI, or an absolute path."""
    if isinstance(given, Remote):
        return given
    if not (isinstance(given, str) and re.match(r"\w[\w+.-]+://", given)):
        return Path(given).expanduser().absolute()
    if without_secrets(given) != given:
        raise InputError(
            f"{without_secrets(given)} holds credentials, which would be written to the run's "
            "files. Put them in the environment, as AWS_ACCESS_KEY_ID and the like."
        )
    uri = urlsplit(given)
    return Path(unquote(uri.path)) if uri.scheme == "file" else Remote(uri)


def children(folder: Place) -> list[Place]:
    return sorted(folder.iterdir(), key=str) if folder.is_dir() else []


class Entry(NamedTuple):
    name: str  # relative to the folder
    size: int
    modified: int | None


def walk(place: Place) -> list[Entry]:
    """The files under a folder by name, less hidden ones. A file gives itself, without a name."""
    local = isinstance(place, Path)
    system, key = (fs.LocalFileSystem(), str(place)) if local else (place.system, place.key)  # type: ignore[union-attr]
    under = fs.FileSelector(key, recursive=True) if place.is_dir() else [key]
    files = (info for info in system.get_file_info(under) if info.is_file)
    entries = (Entry(info.path[len(key) + 1 :], info.size, info.mtime_ns) for info in files)
    return sorted(entry for entry in entries if not HIDDEN.search(entry.name))


def cache() -> Path:
    """Where this machine keeps downloads and decoded images. It is always safe to delete."""
    folder = Path(os.environ.get("RAYNOT_CACHE") or user_cache_path("raynot"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def cache_lock(name: str) -> FileLock:
    return FileLock(cache() / f"{name}.lock")


@contextmanager
def replacing(place: Place) -> Iterator[Path]:
    """A local path to write a file or a new folder to. It then appears at `place`, whole."""
    try:
        if isinstance(place, Path):
            place.parent.mkdir(parents=True, exist_ok=True)
        beside = place.parent if isinstance(place, Path) else None
        with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=beside) as scratch:
            yield (partial := Path(scratch, place.name))
            if isinstance(place, Path):
                partial.replace(place)
            else:
                fs.copy_files(str(partial), place.key, destination_filesystem=place.system)
    except OSError as error:
        raise OSError(f"Cannot write {place}: {error.strerror or error}.") from error


def write(place: Place, content: bytes) -> None:
    """Replace the file at `place`. If that fails, or the power does, the old one is left whole."""
    with replacing(place) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def remove(place: Place) -> None:
    if isinstance(place, Remote):
        if place.exists():
            (place.system.delete_dir if place.is_dir() else place.system.delete_file)(place.key)
    elif place.is_dir():
        shutil.rmtree(place)
    else:
        place.unlink(missing_ok=True)


def copy(source: Place, destination: Place) -> None:
    if source.is_file():
        write(destination, source.read_bytes())
    for child in children(source):
        copy(child, destination / child.name)


@contextmanager
def fetched(place: Place) -> Iterator[Path]:
    """The file or folder on this machine: itself, or a copy that lasts as long as the context."""
    if not place.exists():
        raise InputError(f"{place} does not exist.")
    if isinstance(place, Path):
        yield place
        return
    with tempfile.TemporaryDirectory(prefix="raynot-") as scratch:
        local = Path(scratch, place.name)
        if place.is_dir():
            local.mkdir()
        fs.copy_files(place.key, str(local), source_filesystem=place.system)
        yield local
