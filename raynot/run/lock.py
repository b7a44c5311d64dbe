"""Keeps a second process out of a run folder, and lets go by itself when the first one dies."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from raynot import storage
from raynot.errors import InputError
from raynot.storage import Place, Remote

BEAT_SECONDS = 2.0
DEAD_AFTER_BEATS = 7


class InUse(InputError):
    """Another process is at work in the folder."""


@contextmanager
def hold(lock: Place, folder: Place, wait: float = 0.0) -> Iterator[None]:
    in_use = InUse(f"{folder} is in use by another raynot process. Wait for it, or stop it.")
    with on_disk(lock, in_use, wait) if isinstance(lock, Path) else by_lease(lock, in_use):
        yield


@contextmanager
def on_disk(lock: Path, in_use: InUse, wait: float) -> Iterator[None]:
    try:
        held = FileLock(lock).acquire(timeout=wait)
    except Timeout:
        raise in_use from None
    with held:
        yield


@contextmanager
def by_lease(lease: Remote, in_use: InUse) -> Iterator[None]:
    """Object stores have no locks. The holder keeps rewriting a file; one that stands still is
    a dead process's. That needs no agreement between clocks."""

    def beat() -> bytes:
        storage.write(lease, mark := secrets.token_bytes(16))
        return mark

    def stands_still(mark: bytes, beats: int) -> bool:
        for _ in range(beats):
            time.sleep(BEAT_SECONDS)
            if not lease.exists() or lease.read_bytes() != mark:
                return False
        return True

    def keep_beating() -> None:
        while not released.wait(BEAT_SECONDS):
            with suppress(OSError):  # The run's own next write reports a lasting fault.
                beat()

    if lease.exists() and not stands_still(lease.read_bytes(), DEAD_AFTER_BEATS):
        raise in_use
    if not stands_still(beat(), 1):  # Of two that start at once, the later writer stays.
        raise in_use
    released = threading.Event()
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        with suppress(OSError):
            storage.remove(lease)
