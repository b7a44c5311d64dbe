"""Runs a study's trials on Ray Tune. What to run, and when to stop, is a `Director`'s to say."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, Protocol
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.search import Searcher

from raynot.config.space import Space
from raynot.core.team import Team
from raynot.distributed.cluster import Cluster, kept_signals
from raynot.run.build import Task, pick_device
from raynot.run.loop import train
from raynot.run.report import Report, interrupted

# Each delivery makes the trial wait for the driver, so reports travel together.
SECONDS_PER_DELIVERY = 10.0
QUIETLY = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


@dataclass(frozen=True)
class Order:
    """One trial to run. Its reports are delivered at once when `progress` passes a milestone."""

    name: str
    task: Task
    checkpoint: bytes | None
    milestones: tuple[float, ...]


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
    dispatcher = Dispatcher(director, replace(cluster, elastic=False))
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
        raise KeyboardInterrupt


class Sealed:
    """A value that Tune passes on without copying it or looking inside."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: object) -> "Sealed":
        return self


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
        light = replace(order, task=replace(task, data=self.shared[id(task.data)][1]))  # type: ignore[arg-type]
        return {"order": Sealed((ray.put(light), self.cluster))}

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
        open(checkpoint_path, "wb").close()  # noqa: PTH123


@dataclass
class Listener(tune.Stopper):
    dispatcher: Dispatcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return not self.dispatcher.hear(trial_id, result.pop("reports").value)

    def stop_all(self) -> bool:
        return self.dispatcher.must_end()


class TrialRunner(tune.Trainable):
    """Runs trial after trial in one process, which keeps its imports and its compiled code."""

    def setup(self, config: dict[str, Any]) -> None:
        self.running = ExitStack()
        reference, cluster = config["order"].value
        self.order: Order = ray.get(reference)
        self.reports = self.running.enter_context(closing(self.run(cluster)))
        self.progress = 0.0

    def run(self, cluster: Cluster) -> Any:
        order, last = self.order, Report(0, 0.0, 0.0)
        try:
            with ExitStack() as stack:
                task = replace(order.task, data=ray.get(order.task.data))  # type: ignore[call-overload]
                reports: Iterator[Report]
                if task.job.cluster.workers > 1:
                    from raynot.distributed.train import train_on

                    reports = stack.enter_context(train_on(cluster, task, order.checkpoint))
                else:
                    team = Team(pick_device(task.job.cluster.device))
                    reports = train(task, team, order.checkpoint)
                for last in reports:
                    yield last
        except Exception as error:
            yield Report(last.step, last.progress, last.seconds, outcome=interrupted(error))

    def step(self) -> dict[str, Any]:
        deadline, delivery = time.monotonic() + SECONDS_PER_DELIVERY, []
        for report in self.reports:
            delivery.append(report)
            before, self.progress = (
                self.progress,
                report.progress if report.metrics else self.progress,
            )
            passed = any(before < mark <= self.progress for mark in self.order.milestones)
            if passed or report.outcome or time.monotonic() > deadline:
                break
        return {"reports": Sealed(delivery)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self.running.close()
