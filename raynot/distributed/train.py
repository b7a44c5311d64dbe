"""Runs the training loop on every worker of a Ray Train job, and relays the leader's reports."""

import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import ray
import ray.train
import torch
from ray import cloudpickle
from ray.exceptions import RayActorError
from ray.train.backend import BackendConfig
from ray.train.torch import TorchConfig, get_device
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from raynot.core.team import PeerLost, Team
from raynot.distributed.cluster import Cluster, on_node
from raynot.distributed.relay import Relay
from raynot.distributed.rendezvous import FileRendezvous
from raynot.run.build import Task
from raynot.run.loop import train
from raynot.run.report import Report

MOST_FRUITLESS_STARTS = 5
STARTED = "started"


class Trainer(DataParallelTrainer):
    """Without the helper processes that serve us nothing, each of which takes seconds to start."""

    embedded = False

    def _create_default_callbacks(self) -> list[Any]:
        idle = {"DatasetsCallback"}
        if self.embedded:  # What the run reserves goes with the cluster.
            idle.add("PlacementGroupCleanerCallback")
        return [c for c in super()._create_default_callbacks() if type(c).__name__ not in idle]


def meeting(cluster: Cluster, workers: int, scratch: str) -> BackendConfig:
    """How workers form torch's process group. Only the last way has the controller import torch."""
    backend = "nccl" if cluster.use_gpu else "gloo"
    if workers == 1:
        return BackendConfig()
    return FileRendezvous(scratch, backend) if cluster.embedded else TorchConfig(backend)


@contextmanager
def train_on(cluster: Cluster, task: Task, checkpoint: bytes | None) -> Iterator[Iterator[Report]]:
    """The run's reports. Leaving the context ends the run and frees its workers."""
    settings, here = task.job.cluster, ray.get_runtime_context().get_node_id()
    relay = Relay.options(**on_node(here)).remote(checkpoint)  # type: ignore[attr-defined]
    fewest = min(settings.min_workers, settings.workers) if cluster.elastic else settings.workers
    workers: Any = fewest if fewest == settings.workers else (fewest, settings.workers)
    with tempfile.TemporaryDirectory(prefix="raynot-", ignore_cleanup_errors=True) as scratch:
        trainer = Trainer(
            work,
            train_loop_config={
                "task": ray.put(replace(task, data=cluster.shipped(task.data))),
                "relay": relay,
            },
            backend_config=meeting(cluster, settings.workers, scratch),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                use_gpu=cluster.use_gpu,
                resources_per_worker=cluster.per_worker,
            ),
            # Ray restarts for ever. `relayed` decides when that is in vain.
            run_config=ray.train.RunConfig(
                storage_path=scratch, failure_config=ray.train.FailureConfig(max_failures=-1)
            ),
        )
        trainer.embedded = cluster.embedded
        ended = in_background(trainer)
        try:
            yield relayed(relay, ended, settings.patience_seconds)
        finally:
            ray.kill(relay)  # Workers that find no relay go home.
            wait([ended], timeout=10)


def relayed(relay: Any, ended: Future[Any], patience: float) -> Iterator[Report]:
    starts, heard = 0, time.monotonic()
    while time.monotonic() - heard < patience:
        over = ended.done()
        if (packed := ray.get(relay.take.remote(0.2))) is None:
            if over:
                raise RuntimeError(f"Ray Train ended without a result: {ended.exception()}")
            continue
        heard, news = time.monotonic(), cloudpickle.loads(packed)
        if isinstance(news, Report):
            starts = 1 if news.checkpoint else starts
            yield news
            if news.outcome:
                return
        elif news != STARTED:
            raise news
        elif (starts := starts + 1) > MOST_FRUITLESS_STARTS:
            raise ChildProcessError(
                f"Workers died {MOST_FRUITLESS_STARTS} times without reaching a new checkpoint. "
                "Are the nodes short of memory?"
            )
    raise TimeoutError(
        f"No word from the workers for {patience:g} s (cluster.patience_seconds). "
        f"The cluster's free resources are {free_resources()}."
    )


def free_resources() -> dict[str, float]:
    return {name: ray.available_resources().get(name, 0.0) for name in ("CPU", "GPU")}


def in_background(trainer: Trainer) -> Future[Any]:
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
    context, relay = ray.train.get_context(), config["relay"]
    team = Team(get_device(), context.get_world_rank(), context.get_world_size())
    if team.device.type == "cuda":
        torch.cuda.set_device(team.device)

    def tell(news: object, checkpoint: bytes | None = None) -> bool:
        """Whether anyone is still listening."""
        with suppress(RayActorError):
            ray.get(relay.put.remote(cloudpickle.dumps(news), checkpoint))
            return True
        return False

    try:
        checkpoint = ray.get(relay.last_checkpoint.remote())
        if not team.agree(team.leads and tell(STARTED)):
            return
        for report in train(ray.get(config["task"]), team, checkpoint):
            heard = team.leads and tell(report, report.checkpoint)
            if report.outcome or not team.agree(heard):
                return
    except RayActorError:
        return
    except PeerLost:
        raise  # Ray starts all workers again.
    except Exception as error:  # A restart would only meet it again.
        fault = RuntimeError(f"Worker {team.rank} failed with {type(error).__name__}: {error}")
        fault.add_note(traceback.format_exc())
        tell(fault)
