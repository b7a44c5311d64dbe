"""Runs a study's trials on Ray Tune. What to run, and when to stop, is a `Director`'s to say."""

import os
import signal
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.search import Searcher

from raynot.config.space import Space
from raynot.distributed.cluster import Cluster, kept_signals
from raynot.distributed.runner import Order, Sealed, TrialRunner
from raynot.run.report import Report

QUIETLY = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new reporter prints a banner at any verbosity.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class Director(Protocol):
    @property
    def is_over(self) -> bool:
        """Whether no further order will come."""

    def next(self) -> Order | None:
        """None while it waits for running trials."""

    def hear(self, name: str, reports: list[Report]) -> bool:
        """Whether the trial is to go on."""

    def lose(self, name: str) -> None:
        """The trial's process died."""


def run_trials(cluster: Cluster, space: Space, workers: int, director: Director) -> None:
    """Return when the director is content. Its errors, and Ctrl-C, are raised here."""
    nested = workers > 1
    if nested:  # A driver that held a CPU could leave too few for any trial's workers.
        resources: dict[str, float] = {"memory": 2**20}
        places = cluster.most["GPU" if cluster.use_gpu else "CPU"] // workers
    else:
        resources = {"CPU": 1, "GPU": (10_000 // space.trials_per_gpu) / 10_000 * cluster.use_gpu}
        on_gpus = cluster.most["GPU"] * space.trials_per_gpu
        places = min(cluster.most["CPU"], on_gpus) if cluster.use_gpu else cluster.most["CPU"]
    running = int(min(places, space.concurrency or min(places, 256)))
    # Tune keeps an actor only for a trial that is already waiting.
    waiting = int(not nested and running == places)
    cpus = max(1, cluster.cpus_per_worker // running)  # Those were counted for one run alone.
    dispatcher = Dispatcher(director, replace(cluster, elastic=False, cpus_per_worker=cpus))
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.enter_context(patch.dict(os.environ, QUIETLY))
        stack.enter_context(kept_signals())
        tune.Tuner(
            tune.with_resources(TrialRunner, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=dispatcher,
                num_samples=-1,
                max_concurrent_trials=running + waiting,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                stop=Listener(dispatcher),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if dispatcher.error:
        raise dispatcher.error
    if dispatcher.live or not director.is_over:  # Tune takes Ctrl-C as a wish to return.
        signal.raise_signal(signal.SIGINT)  # For the caller's own handler, which is back in place.
        raise KeyboardInterrupt


class Dispatcher(Searcher):
    def __init__(self, director: Director, cluster: Cluster) -> None:
        super().__init__()
        self.director, self.cluster = director, cluster
        self.live: dict[str, str] = {}
        self.shared: dict[int, tuple[object, ray.ObjectRef[Any]]] = {}
        self.error: Exception | None = None
        self.heard, self.patience = time.monotonic(), float("inf")

    def suggest(self, trial_id: str) -> Any:
        try:
            order = None if self.director.is_over else self.director.next()
        except Exception as error:
            self.error, order = error, None
        if order is None:
            return Searcher.FINISHED if self.error or self.director.is_over else None
        self.live[trial_id], task = order.name, order.task
        self.patience = task.job.cluster.patience_seconds
        if id(task.data) not in self.shared:  # One copy for each node, whatever the trials.
            self.shared[id(task.data)] = (task.data, ray.put(self.cluster.shipped(task.data)))
        absent: Any = None
        light = ray.put(replace(order, task=replace(task, data=absent)))
        return {"order": Sealed((light, self.shared[id(task.data)][1], self.cluster))}

    def hear(self, trial_id: str, reports: list[Report]) -> bool:
        self.heard = time.monotonic()
        try:
            if self.director.hear(self.live[trial_id], reports):
                return True
            del self.live[trial_id]
        except Exception as error:  # Tune would blame the trial, and carry on.
            self.error = error
        return False

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if error and trial_id in self.live:
            try:
                self.director.lose(self.live.pop(trial_id))
            except Exception as fault:
                self.error = fault

    def must_end(self) -> bool:
        if self.error is None and time.monotonic() - self.heard > self.patience:
            self.error = TimeoutError(
                f"No word from any trial for {self.patience:g} s (cluster.patience_seconds)."
            )
        return self.error is not None

    # Tune saves its searcher and stopper in order to resume. A study resumes from its own folder.
    def __getstate__(self) -> dict[str, Any]:
        return {}

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


@dataclass
class Listener(tune.Stopper):
    dispatcher: Dispatcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return not self.dispatcher.hear(trial_id, result.pop("reports").value)

    def stop_all(self) -> bool:
        return self.dispatcher.must_end()
