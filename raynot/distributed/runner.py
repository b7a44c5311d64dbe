"""The actor that runs a study's trials."""

import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray import tune

from raynot.core.team import Team
from raynot.distributed.cluster import Cluster
from raynot.run.build import Task, pick_device
from raynot.run.loop import train
from raynot.run.report import Report, interrupted

# Each delivery makes the trial wait for the driver, so reports travel together.
SECONDS_PER_DELIVERY = 10.0


@dataclass(frozen=True)
class Order:
    """One trial to run. Its reports are delivered at once when `progress` passes a milestone."""

    name: str
    task: Task
    checkpoint: bytes | None
    milestones: tuple[float, ...]


class Sealed:
    """A value that Tune passes on without copying it or looking inside."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: object) -> "Sealed":
        return self


class TrialRunner(tune.Trainable):
    """Runs trial after trial in one process, which keeps its imports and its compiled code."""

    def setup(self, config: dict[str, Any]) -> None:
        order, data, cluster = config["order"].value
        self.order: Order = ray.get(order)
        self.ahead = list(self.order.milestones)
        self.reports = self.run(replace(self.order.task, data=ray.get(data)), cluster)

    def run(self, task: Task, cluster: Cluster) -> Generator[Report]:
        last = Report(0, 0.0, 0.0)
        try:
            with ExitStack() as stack:
                for last in start(stack, cluster, task, self.order.checkpoint):
                    yield last
        except Exception as error:
            yield Report(last.step, last.progress, last.seconds, outcome=interrupted(error))

    def step(self) -> dict[str, Any]:
        deadline, delivery = time.monotonic() + SECONDS_PER_DELIVERY, []
        for report in self.reports:
            delivery.append(report)
            passed = [mark for mark in self.ahead if report.metrics and mark <= report.progress]
            self.ahead = self.ahead[len(passed) :]
            if passed or report.outcome or time.monotonic() > deadline:
                break
        return {"reports": Sealed(delivery)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self.reports.close()


def start(
    stack: ExitStack, cluster: Cluster, task: Task, checkpoint: bytes | None
) -> Iterator[Report]:
    if task.job.cluster.workers == 1:
        team = Team(pick_device(task.job.cluster.device))
        return stack.enter_context(closing(train(task, team, checkpoint)))
    from raynot.distributed.train import train_on  # Ray Train takes seconds to import.

    return stack.enter_context(train_on(cluster, task, checkpoint))
