"""What runs on the cluster without torch, and so starts at once."""

import asyncio
import os
from contextlib import suppress
from importlib.util import find_spec

import ray


@ray.remote(num_cpus=0)
class Relay:
    """Carries news from the workers to the driver, and holds the checkpoint to restart from.

    Not ray.train.report: that is a barrier, reaches Ray's controller and not the driver, and
    needs storage that all nodes share.
    """

    def __init__(self, checkpoint: bytes | None) -> None:
        self.checkpoint = checkpoint
        self.news: asyncio.Queue[bytes] = asyncio.Queue()

    async def last_checkpoint(self) -> bytes | None:
        return self.checkpoint

    async def put(self, news: bytes, checkpoint: bytes | None = None) -> None:
        self.checkpoint = checkpoint or self.checkpoint
        self.news.put_nowait(news)

    async def take(self, timeout: float) -> bytes | None:
        with suppress(TimeoutError):
            return await asyncio.wait_for(self.news.get(), timeout)
        return None


@ray.remote(num_cpus=0, max_retries=0)
def find_fault(paths: dict[str, str]) -> str | None:
    """Why this node cannot train on the files at `paths`, which are keyed by their settings."""
    if find_spec("torch") is None:
        return "has no torch installed"
    for setting, path in paths.items():
        if not os.access(path, os.R_OK):
            return f"cannot read {path} ({setting}). Put it on storage that all nodes share"
    return None
