"""Joins a Ray cluster, or starts one that is private to this process."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants, state
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raynot.config.job import ClusterSettings
from raynot.data.dataset import Dataset
from raynot.distributed.relay import find_fault
from raynot.errors import InputError
from raynot.storage import without_secrets

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
CHECK_SECONDS = 20
# Ray Train's own intervals make every start, stop and recovery take many seconds longer.
PROMPT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "20",
}
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@dataclass(frozen=True)
class Cluster:
    use_gpu: bool
    embedded: bool
    elastic: bool  # whether a run may go on with fewer workers
    cpus_per_worker: int
    most: dict[str, float]  # the CPUs and GPUs that it has, or can grow to

    @property
    def per_worker(self) -> dict[str, float]:
        return {"CPU": self.cpus_per_worker, "GPU": int(self.use_gpu)}

    def shipped(self, data: Dataset) -> Dataset:
        return data if self.embedded else data.for_other_machines()


@contextmanager
def connect(settings: ClusterSettings, paths: dict[str, str]) -> Iterator[Cluster]:
    """Use the caller's own Ray session, else the cluster at the address, else an embedded one.

    `paths` are the files that every worker must be able to read, by setting.
    """
    address = settings.address or os.environ.get("RAY_ADDRESS") or "local"
    private = address == "local" and not ray.is_initialized()
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, PROMPT | os.environ))
        if private:
            stack.enter_context(embedded(settings.workers))
        elif not ray.is_initialized():
            stack.callback(ray.shutdown)
            join(address, "cluster.address" if settings.address else "RAY_ADDRESS")
        present = ray.cluster_resources()
        scalable = state.state.get_max_resources_from_cluster_config() or {}
        most = {name: max(present.get(name, 0), scalable.get(name, 0)) for name in ("CPU", "GPU")}
        use_gpu = settings.device == "cuda" or (settings.device == "auto" and most["GPU"] > 0)
        needed = "GPU" if use_gpu else "CPU"
        if most[needed] < settings.workers:  # Ray would wait for ever.
            raise InputError(
                f"cluster.workers is {settings.workers}, and each needs a {needed}, but the "
                f"cluster has {most[needed]:g} at most."
            )
        if not private:
            check_nodes(needed, paths)
        cpus = int(most["CPU"]) // settings.workers if private else 1
        yield Cluster(use_gpu, private, not private, cpus, most)


def join(address: str, setting: str) -> None:
    where = f"{without_secrets(address)} ({setting})"
    if "://" in address:
        raise InputError(
            f"{where} is not a Ray head's HOST:PORT. To reach a cluster from outside it, use "
            "`ray job submit`."
        )
    host, _, port = address.rpartition(":")
    try:
        if host:  # Ray would knock for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        with kept_signals():
            ray.init(address, **QUIET)
    except (OSError, ValueError, RayError) as error:
        raise InputError(f"Cannot join the Ray cluster at {where}: {error}") from error


def on_node(node_id: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


def check_nodes(resource: str, paths: dict[str, str]) -> None:
    """Every node that could host a worker must have raynot, and be able to read `paths`."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]
    checks = [find_fault.options(**on_node(node["NodeID"])).remote(paths) for node in nodes]
    ray.wait(checks, num_returns=len(checks), timeout=CHECK_SECONDS)
    for node, check in zip(nodes, checks, strict=True):
        try:
            fault = ray.get(check, timeout=0.1)
        except TimeoutError:
            fault = f"did not answer within {CHECK_SECONDS} s"
        except RayError as error:
            fault = f"cannot run raynot: {str(error).strip().splitlines()[-1]}"
        if fault:
            raise InputError(f"The node {node['NodeName']} ({node['NodeID'][:8]}) {fault}.")


@contextmanager
def kept_signals() -> Iterator[None]:
    """Ray takes over SIGTERM and Ctrl-C, on which a run must still record how it ended."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)


@contextmanager
def embedded(workers: int) -> Iterator[None]:
    """A one-node Ray that listens on loopback only, wants a token, and calls nobody.

    Ray documents none of this; tests/test_install.py watches the sockets to hold it to it.
    """
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": LOOPBACK,
        "NCCL_SOCKET_IFNAME": LOOPBACK,
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # One process less: no node is drained here.
        "RAY_worker_niceness": "0",  # Or any other program starves the run.
        # Workers started ahead lack our runtime_env, and so would never be used.
        "RAY_prestart_worker_first_driver": "0",
        "RAY_enable_worker_prestart": "0",
    }
    tokens = AuthenticationTokenLoader.instance()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="raynot-")))
        stack.callback(tokens.reset_cache)
        stack.enter_context(patch.dict(os.environ, private))
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.callback(ray.shutdown)
        tokens.reset_cache()
        # A head asks the cloud metadata addresses for its provider, unless its home names one.
        (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        for_workers = {
            "env_vars": {"HOME": str(Path.home())},
            "worker_process_setup_hook": "raynot.startup.spare_the_collector",
        }
        at_home = patch.dict(os.environ, HOME=str(scratch), PYTHONPATH=os.pathsep.join(sys.path))
        with at_home, kept_signals():
            ray.init(
                address="local",
                num_cpus=max(workers, usable_cpus()),
                include_dashboard=False,
                runtime_env=for_workers,
                **QUIET,
            )
        yield


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
