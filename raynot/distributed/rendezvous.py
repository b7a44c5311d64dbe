"""How workers on one machine find each other. Ray's controller imports this, so it is light."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig


@dataclass
class FileRendezvous(BackendConfig):
    """Workers meet through a file, since torch's TCP store listens on every interface."""

    folder: str
    backend: str = "gloo"

    @property
    def backend_cls(self) -> type[Backend]:
        return FileBackend


class FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size, backend = len(worker_group), backend_config.backend
        url = Path(tempfile.mkdtemp(dir=backend_config.folder), "rendezvous").as_uri()

        def join(rank: int) -> None:
            import torch.distributed as dist

            dist.init_process_group(backend, url, world_size=size, rank=rank)

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])
