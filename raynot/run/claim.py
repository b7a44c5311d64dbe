"""Finds the folder for a piece of work: a new one, or the one where the same work was begun."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raynot import storage
from raynot.config.dotted import flatten, parse_yaml, to_yaml
from raynot.errors import InputError
from raynot.run.folder import PRIVATE, RESULT, RunFolder
from raynot.run.lock import InUse
from raynot.storage import Place

FINGERPRINT = f"{PRIVATE}/data"
# These say where and how fast the work is done, not what it is. Data is known by its content.
MAY_CHANGE = (
    "name",
    "experiment",
    "cluster",
    "checkpoints",
    "solver.compile",
    "solver.cuda_graphs",
    "data.source",
    "data.target",
    "trials",
    "seeds",
    "winners",
    "reruns",
    "figure",
    "concurrency",
    "trials_per_gpu",
)
ENDED = ("finished", "diverged")


@dataclass(frozen=True)
class Work:
    """A job or a study: what its folder's `file` holds, and the fingerprint of its data."""

    name: str
    file: str
    settings: dict[str, Any]
    fingerprint: str
    extensible: bool = False

    def begin(self, folder: RunFolder) -> None:
        folder.tidy()
        folder.write(FINGERPRINT, self.fingerprint)
        folder.write(self.file, to_yaml(self.settings))
        storage.remove(folder.path / RESULT)

    def check(self, folder: RunFolder) -> None:
        """Refuse a folder that holds anything but this very work."""
        names = [file.name for file in storage.children(folder.path)]
        if not folder.path.is_file() and all(
            n.startswith((PRIVATE, storage.PARTIAL)) for n in names
        ):
            return
        stored = folder.text(self.file) if PRIVATE in names else None
        if stored is None:
            raise InputError(
                f"{folder.path} already exists, and is left as it is. Choose another --out."
            )
        before, now = comparable(parse_yaml(stored, self.file)), comparable(self.settings)
        differences = [
            f"{key} was {before.get(key)} and is now {now.get(key)}"
            for key in sorted(before | now)
            if before.get(key) != now.get(key) and not may_change(key)
        ]
        if folder.text(FINGERPRINT) != self.fingerprint:
            differences.append("the data is not the same")
        if differences:
            raise InputError(
                f"{folder.path} holds other work, and is left as it is: {'; '.join(differences)}. "
                "Choose another --out."
            )


def comparable(settings: dict[str, Any]) -> dict[str, Any]:
    """An arm that changes nothing has no dotted setting, and is still a difference."""
    return flatten(settings) | {"the set of arms": sorted(settings.get("arms", ()))}


def may_change(key: str) -> bool:
    return any(f"{key.removeprefix('job.')}.".startswith(f"{name}.") for name in MAY_CHANGE)


def has_ended(folder: RunFolder) -> bool:
    is_ours = (folder.path / PRIVATE).exists()
    return is_ours and (folder.read_json(RESULT) or {}).get("status") in ENDED


def lasting(out: "str | Place") -> Place:
    """Where `out` is. Ray deletes a job's working directory, so the home takes its place."""
    place = storage.locate(out)
    if not isinstance(place, Path):
        return place
    parts = (place := place.resolve()).parts
    for index in range(len(parts)):
        if parts[index : index + 2] == ("runtime_resources", "working_dir_files"):
            return Path.home().joinpath(*parts[index + 3 :])
    return place


@contextmanager
def claim(work: Work, out: "str | Place | None") -> Iterator[RunFolder]:
    """Hold `out`, or else the first of runs/NAME, runs/NAME-2, ... that is free or resumable."""
    with ExitStack() as stack:
        if out is not None:
            yield stack.enter_context(taken(work, RunFolder(lasting(out)), wait=3))
            return
        for number in itertools.count(1):
            folder = RunFolder(lasting("runs") / (work.name + f"-{number}" * (number > 1)))
            if work.extensible or not has_ended(folder):
                try:
                    stack.enter_context(taken(work, folder, wait=0))
                    break
                except InputError as error:
                    if not folder.path.exists() or (work.extensible and isinstance(error, InUse)):
                        raise
        yield folder


@contextmanager
def taken(work: Work, folder: RunFolder, wait: float) -> Iterator[RunFolder]:
    """If the work is never begun, this leaves nothing behind."""
    path = folder.path
    local = [path, *path.parents] if isinstance(path, Path) else []
    new = [place for place in local if not place.exists()]
    with ExitStack() as stack:
        try:
            work.check(folder)
            stack.enter_context(folder.held(wait))
            work.check(folder)  # Another process may have come and gone in between.
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"Cannot write the run folder {path} (--out): {cause}") from error
        try:
            yield folder
        finally:
            if local and not (path / work.file).exists():
                storage.remove(path / PRIVATE)
                for place in new:
                    with suppress(OSError):
                        place.rmdir()
