"""Runs the training loop on every worker of a Ray Train job, and relays the leader's reports."""

import threading
from collections.abc import Generator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import ray
import ray.train
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Empty, Queue

from raynot.core.team import Team
from raynot.distributed.cluster import Cluster
from raynot.run.build import Task
from raynot.run.folder import RunFolder
from raynot.run.loop import Report, train


def train_on(cluster: Cluster, task: Task, folder: RunFolder) -> Generator[Report]:
    # Not ray.train.report: that is a barrier, and reaches Ray's controller, not this process.
    reports = Queue(actor_options={"num_cpus": 0})
    resources = {"CPU": cluster.cpus_per_worker} | ({"GPU": 1} if cluster.use_gpu else {})
    trainer = TorchTrainer(
        work,
        train_loop_config={"task": ray.put(task), "folder": folder, "reports": reports},
        torch_config=FileRendezvous(url=(cluster.scratch / "rendezvous").as_uri())
        if cluster.scratch
        else None,
        scaling_config=ray.train.ScalingConfig(
            num_workers=task.job.cluster.workers,
            use_gpu=cluster.use_gpu,
            resources_per_worker=resources,
        ),
        run_config=ray.train.RunConfig(name="ray", storage_path=str(folder.checkpoints)),
    )
    ended = in_background(trainer)
    try:
        while not (ended.done() and reports.empty()):
            try:
                yield reports.get(timeout=0.2)
            except Empty:
                continue
        ended.result()
    finally:
        # If we were interrupted, this fails the leader's next report, which frees the workers.
        reports.shutdown(force=True)
        wait([ended], timeout=5)


def in_background(trainer: TorchTrainer) -> Future[Any]:
    """trainer.fit(), on a thread that does not keep an interrupted process alive."""
    ended: Future[Any] = Future()

    def fit() -> None:
        try:
            ended.set_result(trainer.fit())
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    return ended


def work(config: dict[str, Any]) -> None:
    context = ray.train.get_context()
    team = Team(get_device(), context.get_world_rank(), context.get_world_size())
    for report in train(ray.get(config["task"]), config["folder"], team):
        if team.leads:
            config["reports"].put(report)


@dataclass
class FileRendezvous(TorchConfig):
    """Workers on one machine meet through a file. torch's TCP store listens on every interface."""

    url: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return FileBackend


class FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size, backend, url = len(worker_group), backend_config.backend, backend_config.url

        def join(rank: int) -> None:
            dist.init_process_group(backend, url, world_size=size, rank=rank)

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])
