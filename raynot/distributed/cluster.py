"""Joins a Ray cluster, or starts one that is private to this process."""

import logging
import os
import secrets
import signal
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
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from raynot.config.job import ClusterSettings
from raynot.errors import InputError

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@dataclass(frozen=True)
class Cluster:
    use_gpu: bool
    cpus_per_worker: int
    scratch: Path | None  # a folder that all workers see, when they are all on this machine


@contextmanager
def connect(settings: ClusterSettings) -> Iterator[Cluster]:
    """Use the caller's own Ray session, else the cluster at the address, else an embedded one."""
    address = settings.address or os.environ.get("RAY_ADDRESS")
    scratch = None
    with ExitStack() as stack:
        if not ray.is_initialized():
            if address in (None, "", "local"):
                scratch = stack.enter_context(embedded(settings.workers))
            else:
                stack.callback(ray.shutdown)
                init(address=address)
        resources = ray.cluster_resources()
        use_gpu = settings.device == "cuda" or (settings.device == "auto" and "GPU" in resources)
        needed = "GPU" if use_gpu else "CPU"
        if (
            present := int(resources.get(needed, 0))
        ) < settings.workers:  # Ray would wait for ever.
            raise InputError(
                f"cluster.workers is {settings.workers}, and each needs a {needed}, but the "
                f"cluster has {present}."
            )
        cpus = int(resources["CPU"]) // settings.workers if scratch else 1
        yield Cluster(use_gpu, cpus, scratch)


def init(**options: Any) -> None:
    """ray.init, without its taking over SIGTERM, on which a run must still record how it ended."""
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(**QUIET, **options)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def embedded(workers: int) -> Iterator[Path]:
    """A one-node Ray that listens on loopback only, wants a token, and calls nobody.

    Ray documents none of this; tests/test_distributed.py watches the sockets to hold it to it.
    """
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
        "GLOO_SOCKET_IFNAME": LOOPBACK,
        "NCCL_SOCKET_IFNAME": LOOPBACK,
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
        real_home = {"env_vars": {"HOME": str(Path.home())}}
        with patch.dict(os.environ, HOME=str(scratch), PYTHONPATH=os.pathsep.join(sys.path)):
            init(
                address="local",
                num_cpus=max(workers, usable_cpus()),
                include_dashboard=False,
                runtime_env=real_home,
            )
        yield scratch


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
