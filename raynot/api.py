"""The Python interface, which wires the floors below together."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from raynot.config.dotted import Settings, flatten, read_settings
from raynot.core.costs import Cost, GroundCost
from raynot.core.team import Team
from raynot.run.build import Networks, Task, pick_device
from raynot.run.folder import RunFolder, is_free, taken
from raynot.run.loop import Outcome, Report, train
from raynot.run.model import Model
from raynot.run.result import Record, Result, interrupted
from raynot.run.task import as_name, make_task

PathLike = str | os.PathLike[str]
Watcher = Callable[[Report], None]


def fit(
    source: Any = None,
    target: Any = None,
    settings: Mapping[str, Any] | PathLike | None = None,
    *,
    out: PathLike | None = None,
    cost: GroundCost | Cost | None = None,
    networks: Networks | None = None,
    watch: Watcher | None = None,
) -> Result:
    """Learn a transport from `source` to `target`, as `raynot train` does.

    Each side is an array, a tensor, a frame, a path, or a function that draws n rows. `settings`
    holds dotted or nested names, or is the path of a job file. `cost` replaces the ground cost,
    as a function of paired rows in the data's units. `watch` is given every `Report`.

    Bad input raises `InputError` before anything starts. Check `result.status`: a run that
    diverged returns too, without a model.
    """
    given = flatten(settings) if isinstance(settings, Mapping) else job_settings(settings)
    return launch(
        make_task(given, source, target, networks, cost), Path(out) if out else None, watch
    )


def load(path: PathLike, map: nn.Module | None = None) -> Model:
    """Open a saved model. If it was trained with your own networks, pass a fresh `map`."""
    return Model.load(Path(path).expanduser(), map)


def job_settings(path: PathLike | None) -> Settings:
    """A job file's settings. The job takes the file's name unless it has its own."""
    return {"name": as_name(Path(path).stem)} | read_settings(Path(path)) if path else {}


def launch(task: Task, out: Path | None, watch: Watcher | None) -> Result:
    if out and not is_free(out):
        raise taken(out)
    cluster = task.job.cluster
    with ExitStack() as stack:
        # Ray and MLflow take seconds to import, so only runs that use them pay for it.
        if cluster.workers > 1 or cluster.address or os.environ.get("RAY_ADDRESS"):
            from raynot.distributed.cluster import connect
            from raynot.distributed.train import train_on

            start = partial(train_on, stack.enter_context(connect(cluster)))
        else:
            start = partial(train, team=Team(pick_device(cluster.device)))
        folder = RunFolder.create(task.job, out)
        return follow(stack.enter_context(closing(start(task, folder))), task, folder, watch)


def follow(
    reports: Iterator[Report], task: Task, folder: RunFolder, watch: Watcher | None
) -> Result:
    """Pass each report to its readers, and leave a true status whatever happens."""
    record, tracker = Record(folder, task.networks.map if task.networks else None), None
    outcome = Outcome("failed", "Training ended without a word.")
    try:
        from raynot.tracking.tracker import Tracker

        tracker = Tracker(task.job, folder.path)
        tracker.log_settings()
        for report in reports:
            record.add(report)
            if report.metrics:
                tracker.log(report.step, report.metrics)
            if watch:
                watch(report)
            outcome = report.outcome or outcome
    except BaseException as error:
        outcome = interrupted(error)
        raise
    finally:
        result = record.close(outcome, tracker.run_id if tracker else None)
        if tracker:
            tracker.close(result)
    return result
